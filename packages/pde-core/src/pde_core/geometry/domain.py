"""Space and time together, and points drawn from their interior."""

from collections.abc import Iterable, Mapping

import attrs
import numpy as np
import torch
from torch import Tensor

from pde_core.axes import Names, side_name
from pde_core.geometry.arrays import Floats, as_floats, lattice
from pde_core.geometry.body import Body
from pde_core.geometry.mixtures import Mixture
from pde_core.geometry.patches import Patch
from pde_core.geometry.shapes import directions
from pde_core.geometry.streams import Stream

_NODES = 1 << 15


def is_wide(low: float, high: float) -> bool:
    """Whether a parameter's range is sampled by its logarithm."""
    return 0 < 5 * low <= high


@attrs.frozen(eq=False)
class Domain:
    """Points are rows of `coordinates`. Measures are those of the plane, also when axisymmetric."""

    space: tuple[str, ...]
    bounds: dict[str, tuple[float, float]]
    """The bounding box, then the range of each parameter, and last the interval of time."""
    periodic: frozenset[str]
    axisymmetric: bool
    body: Body = attrs.field(repr=False)
    walls: Mixture = attrs.field(repr=False)
    """The boundary, without periodic sides and the axis of symmetry."""
    cuts: tuple[Floats, ...] = attrs.field(default=(), repr=False)
    """If a place is narrow: along each axis, the positions at which places begin and end."""
    given_names: Names = attrs.field(factory=dict, kw_only=True)

    @property
    def coordinates(self) -> tuple[str, ...]:
        return tuple(self.bounds)

    @property
    def names(self) -> dict[str, str]:
        """For each of `coordinates`, its name in the file. All that a user sees has these."""
        return {axis: self.given_names.get(axis, axis) for axis in self.bounds}

    def point_text(self, point: Iterable[float]) -> str:
        """Such as "r = 0.5, t = 1", for as many coordinates as `point` has."""
        return ", ".join(f"{name} = {at:.4g}" for name, at in zip(self.names.values(), point))

    def pieces_text(self, *pieces: str) -> str:
        """Such as "r_min, rod"."""
        return ", ".join(side_name(piece, self.names) for piece in pieces)

    @property
    def parameters(self) -> tuple[str, ...]:
        return tuple(axis for axis in self.bounds if axis not in (*self.space, "t"))

    @property
    def logarithmic(self) -> tuple[str, ...]:
        """The parameters that span a factor of five or more."""
        return tuple(name for name in self.parameters if is_wide(*self.bounds[name]))

    @property
    def timed(self) -> bool:
        return "t" in self.bounds

    @property
    def is_box(self) -> bool:
        return self.body.is_box

    @property
    def volume(self) -> float:
        """The measure of the space alone; 1 if it has no dimensions."""
        return self.body.volume

    @property
    def pieces(self) -> tuple[str, ...]:
        """The named parts of the boundary: sides that are not periodic, and shapes."""
        seams = {f"{axis}_{end}" for axis in self.periodic for end in ("min", "max")}
        return tuple(dict.fromkeys(p.piece for p in self.body.patches if p.piece not in seams))

    def patches(self, piece: str) -> list[Patch]:
        return [patch for patch in self.body.patches if patch.piece == piece]

    def during(self, start: float, end: float) -> "Domain":
        return attrs.evolve(self, bounds={**self.bounds, "t": (start, end)})

    def over(self, parameters: Mapping[str, tuple[float, float]]) -> "Domain":
        space = {axis: self.bounds[axis] for axis in self.space}
        return attrs.evolve(self, bounds={**space, **parameters, **self.bounds})

    def beyond_space(self, unit: Floats) -> Floats:
        """Map `unit` `(n, parameters + timed)` onto their ranges, wide ones logarithmically."""
        values = np.empty(unit.shape)
        for column, axis in enumerate(self.coordinates[len(self.space) :]):
            (low, high), share = self.bounds[axis], unit[:, column].astype(float)
            wide = axis in self.logarithmic
            values[:, column] = low * (high / low) ** share if wide else low + share * (high - low)
        return values

    def contains(self, points: Tensor) -> Tensor:
        """Which `points` `(n, ≥ len(space))` lie in the closed space, to about six digits."""
        flags = self.body.contains(as_floats(points)[:, : len(self.space)])
        return torch.from_numpy(flags).to(points.device)

    def distance(self, points: Tensor) -> Tensor:
        """The distance `(n,)` of `points` `(n, ≥ len(space))` from the surface, negative inside.

        Periodic sides and the axis of symmetry count as surface.
        """
        spatial = as_floats(points)[:, : len(self.space)]
        sign = np.where(self.body.contains(spatial), -1.0, 1.0)
        return torch.from_numpy(sign * self.body.clearance(spatial)).to(points)

    def spread(self, unit: Floats) -> Floats:
        """Map `unit` `(n, len(coordinates))` onto `bounds`."""
        low, high = np.array(list(self.bounds.values())).reshape(-1, 2).T
        points: Floats = low + unit * (high - low)
        if self.logarithmic:
            points[:, len(self.space) :] = self.beyond_space(unit[:, len(self.space) :])
        return points

    def stretch(self, unit: Floats) -> Floats:
        """The same, without the points that fall outside."""
        points = self.spread(unit)
        return points if self.is_box else points[self.body.inside(points[:, : len(self.space)])]

    def interior(self, count: int, stream: Stream) -> Tensor:
        """Uniform float64 points `(count, len(coordinates))`."""
        points = stream.accepted(count, len(self.bounds), self.stretch, self.body.fill)
        return torch.from_numpy(points)

    def near_boundary(self, count: int, stream: Stream) -> Tensor:
        """Interior points `(count, len(coordinates))` that crowd towards the walls.

        Small pieces get a fair share, within a depth that follows their size. A third of the points
        surround the re-entrant corners, if there are any. With no walls they are uniform.
        """
        if not self.walls.patches:
            return self.interior(count, stream)
        dimensions, corners = len(self.space), self.body.reentrant
        sizes = np.array([patch.measure for patch in self.walls.patches])
        sizes = sizes ** (1 / (dimensions - 1)) if dimensions > 1 else sizes * self.body.size
        depths = np.minimum(sizes / 2, self.body.size / 4)

        def propose(unit: Floats) -> Floats:
            kind, depth, along = unit[:, 0], unit[:, 1:2] ** 2, unit[:, 3:columns]
            points, normals, patch, kept = self.walls.draw(along, balanced=True)
            points -= depth * depths[patch, None] * normals
            if len(corners):
                chosen = kind < 1 / 3
                steps = (
                    depth[chosen]
                    * depths[patch[chosen], None]
                    * directions(along[chosen] * 4093 % 1)
                )
                points[chosen] = corners[(3 * kind[chosen] * len(corners)).astype(int)] + steps
            rest = np.hstack([unit[:, columns:], unit[:, 2 : 2 + self.timed]])
            points = np.hstack([points, self.beyond_space(rest)])
            return points[kept & self.body.inside(points[:, :dimensions])]

        columns = 3 + max(dimensions - 1, 1)
        width = columns + len(self.parameters)
        return torch.from_numpy(stream.child("near").accepted(count, width, propose, 0.7))

    def meets(self, fixed: Mapping[str, float]) -> bool:
        """Whether the point, line or plane with these coordinates lies in part inside."""
        free = max(sum(axis not in fixed for axis in self.space), 1)
        count = round(_NODES ** (1 / free))
        ticks = (
            np.array([fixed[a]]) if a in fixed else np.linspace(*self.bounds[a], count)
            for a in self.space
        )
        return bool(self.body.contains(lattice(*ticks)).any())
