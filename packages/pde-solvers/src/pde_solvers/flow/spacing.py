"""Where the cells go: thin at no-slip walls and around obstacles, and growing away from them.

Along each axis, the cells per length go as Σ 1 / (reach + distance) over the features. For two
walls that is the usual tanh mapping, whose parameter is `stretch`.
"""

import math
from collections.abc import Sequence

import attrs
import numpy as np
import torch
from numpy.typing import NDArray

from pde_core.analysis.grading import AxisFeatures, Grading, Span
from pde_solvers.flow.conditions import Robin
from pde_solvers.flow.narrows import flat_levels
from pde_solvers.flow.surfaces import Part, Surfaces
from pde_solvers.grids.grid import Axis, Grid
from pde_solvers.stepping import Cells

_OBSTACLE_REACH = 3.0
"""In thicknesses of an obstacle: the scale of the region that its cells crowd into."""
_LENGTHWISE = 0.6
"""Cells along an axis go as this power of its length, as long flows vary slowly along it."""
_GROWTH = 0.4
"""The logarithm of the ratio of neighbouring cells beside a feature, on the first grid."""
_CLEAR = 1e-3
"""A body nearer to a side than this share of its extent stands on it."""
_GAP = 0.02
"""Points of a part that are further apart than this share of the side lie in two slots."""
_TABLE = 1 << 15


@attrs.frozen(eq=False)
class _Density:
    """The share of an axis's cells that lies below each of some positions."""

    positions: NDArray[np.float64]
    shares: NDArray[np.float64]
    edges: list[float]
    """The positions of flat walls across the axis, and of changes of condition along it."""

    def faces(self, cells: int) -> NDArray[np.float64]:
        """Each edge takes the face nearest to it, and the cells between adjust."""
        anchors = {0: 0.0, cells: 1.0}
        for share in np.interp(self.edges, self.positions, self.shares):
            if all(abs(round(share * cells) - face) > 1 for face in anchors):
                anchors[round(share * cells)] = share
        faces = sorted(anchors)
        shares = np.interp(np.arange(cells + 1), faces, [anchors[face] for face in faces])
        return np.asarray(np.interp(shares, self.shares, self.positions))

    def between(self, low: float, high: float) -> float:
        return float(np.diff(np.interp([low, high], self.positions, self.shares))[0])

    def refined(self, cells: float, grading: Grading) -> tuple["_Density", float]:
        """With no fewer cells anywhere than `grading` asks for, and their number."""
        middles = (self.positions[1:] + self.positions[:-1]) / 2
        wanted = np.diff(self.positions) / grading.size_at(middles)
        counts = np.cumsum([0, *np.maximum(cells * np.diff(self.shares), wanted)])
        return attrs.evolve(self, shares=counts / counts[-1]), float(counts[-1])


class Spacing:
    """It has so many cells across the narrowest side of the box, and across each obstacle.

    With `narrows`, one for each axis, it adds what they ask for.
    """

    def __init__(
        self,
        surfaces: Surfaces,
        stretch: float,
        across_box: int,
        across_obstacle: int,
        narrows: Sequence[AxisFeatures] | None,
    ) -> None:
        self._surfaces, self._stretch = surfaces, stretch
        self._hulls = [
            (part.points.amin(0).numpy(), part.points.amax(0).numpy())
            for part in surfaces.obstacles
        ]
        lengths = (surfaces.high - surfaces.low).numpy()
        self._densities, counts = [], []
        for a, length in enumerate(lengths):
            density = self._density(a, narrows[a] if narrows else None)
            wishes = [across_box * (length / lengths.min()) ** _LENGTHWISE]
            for low, high in self._hulls:
                half, middle = _size(high - low) / 2, (low[a] + high[a]) / 2
                wishes.append(across_obstacle / density.between(middle - half, middle + half))
            count = max(wishes)
            if narrows and stretch:
                density, count = density.refined(count, Grading(narrows[a], 1, _GROWTH))
            self._densities.append(density)
            counts.append(8 * math.ceil(count / 8 - 0.25))
        self.first_cells: Cells = tuple(counts)

    def grid(self, cells: Cells) -> Grid:
        domain = self._surfaces.domain
        if not self._stretch:
            return Grid.uniform(domain, cells)
        return Grid(
            tuple(
                Axis(name, torch.from_numpy(density.faces(count)), name in domain.periodic)
                for name, density, count in zip(domain.space, self._densities, cells, strict=True)
            )
        )

    def moved(self, other: "Spacing", cells: Cells) -> Grid:
        """The grid of `other`, stretched in pieces so that its walls and shapes lie on these."""
        if not self._stretch:
            return self.grid(cells)
        axes = []
        for a, axis in enumerate(other.grid(cells).axes):
            knots = _matched(other._landmarks(a), self._landmarks(a))
            axes.append(attrs.evolve(axis, faces=torch.from_numpy(np.interp(axis.faces, *knots))))
        return Grid(tuple(axes))

    def _landmarks(self, a: int) -> NDArray[np.float64]:
        """The two ends of an axis, and then the ends of each obstacle and the edges."""
        ends = [float(each[a]) for each in (self._surfaces.low, self._surfaces.high)]
        hulls = [corner[a] for hull in self._hulls for corner in hull]
        return np.array([*ends, *hulls, *self._densities[a].edges])

    def _slots(self, a: int) -> list[tuple[float, float]]:
        """The intervals along axis `a` into which conditions split the sides."""
        surfaces, slots = self._surfaces, []
        low, high = float(surfaces.low[a]), float(surfaces.high[a])
        for part in surfaces.parts:
            others = [other.points[:, a] for other in surfaces.parts if other.side == part.side]
            if part.side is None or part.side[0] == a or len(others) == 1:
                continue
            # Each end lies midway between the slot's last point and the next point of the side.
            ticks = np.unique([low, *torch.cat(others).tolist(), high])
            lines = np.concatenate([[low], (ticks[1:-2] + ticks[2:-1]) / 2, [high]])
            own = np.unique(part.points[:, a])
            for run in np.split(own, 1 + np.flatnonzero(np.diff(own) > _GAP * (high - low))):
                first, last = np.searchsorted(ticks, run[[0, -1]]).clip(1, len(lines) - 1)
                slots.append((float(lines[first - 1]), float(lines[last])))
        return slots

    def _density(self, a: int, narrows: AxisFeatures | None) -> _Density:
        surfaces = self._surfaces
        low, high = float(surfaces.low[a]), float(surfaces.high[a])
        positions = np.linspace(low, high, _TABLE + 1)
        if not self._stretch:
            return _Density(positions, np.linspace(0, 1, _TABLE + 1), [])
        if narrows:  # the table must show what is finer than its own steps
            hulls = (Span(s[a], e[a], _size(e - s)) for s, e in self._hulls)
            marks = Grading(narrows.including(spans=hulls), 1, _GROWTH).faces(_TABLE)
            positions = np.union1d(positions, marks)
        middles, density = (positions[1:] + positions[:-1]) / 2, np.zeros(len(positions) - 1)
        reach = 1 / math.tanh(self._stretch) - 1
        for side, wall in enumerate((low, high)):
            if any(part.side == (a, side) and _is_wall(part) for part in surfaces.parts):
                density += 1 / (reach * (high - low) / 2 + abs(middles - wall))
        for start, stop in self._hulls:
            distance = abs(middles - (start[a] + stop[a]) / 2)
            if surfaces.domain.space[a] in surfaces.domain.periodic:
                distance = np.minimum(distance, high - low - distance)
            distance = np.maximum(distance - (stop[a] - start[a]) / 2, 0)
            density += 1 / (reach * _OBSTACLE_REACH * _size(stop - start) + distance)
        density = density if density.any() else density + 1
        edges = [level for part in surfaces.obstacles for level in flat_levels(part, a)]
        if narrows is None:
            edges += [line for slot in self._slots(a) for line in slot]
        else:
            edges += narrows.edges
            # Equal cells from end to end of a body keep its mirror symmetry. The staircase then
            # adds no force of its own across the stream, which would hide a small lift.
            for start, stop in self._hulls:
                if min(start[a] - low, high - stop[a]) > _CLEAR * (stop[a] - start[a]):
                    within = (start[a] < middles) & (middles < stop[a])
                    density[within] = density[within].mean()
                    edges += [start[a], stop[a]]
            density *= np.diff(positions)
        shares = np.cumsum([0, *density])
        return _Density(positions, shares / shares[-1], edges)


def _matched(
    old: NDArray[np.float64], new: NDArray[np.float64]
) -> tuple[NDArray[np.float64], NDArray[np.float64]]:
    """The landmarks in rising order, or only the two ends if the others have changed places."""
    if len(old) == len(new):
        order = np.argsort(old)
        apart = np.diff(old[order], prepend=-np.inf) > _CLEAR * (old[1] - old[0])
        kept = order[apart]
        kept[[0, -1]] = 0, 1
        if (np.diff(new[kept]) > _CLEAR * (new[1] - new[0])).all():
            return old[kept], new[kept]
    return old[:2], new[:2]


def _size(extents: NDArray[np.float64]) -> float:
    """The thickness of an obstacle, taken as at least an eighth of its length."""
    return float(max(extents.min(), extents.max() / 8))


def _is_wall(part: Part) -> bool:
    """Whether a part of a side lets nothing through, and holds the velocity along it."""
    return all(
        isinstance(rule, Robin) and rule.fixes and (rule.given == 0 or not normal)
        for rule, normal in zip(part.rules.channels, part.normals[0].round(), strict=False)
    )
