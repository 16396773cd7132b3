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

from pde_solvers.flow.conditions import Robin
from pde_solvers.flow.surfaces import Part, Surfaces
from pde_solvers.grids.grid import Axis, Grid
from pde_solvers.stepping import Cells

_OBSTACLE_REACH = 3.0
_GAP = 0.02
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


class Spacing:
    def __init__(self, surfaces: Surfaces, stretch: float) -> None:
        self._surfaces, self._stretch = surfaces, stretch
        self._hulls = [
            (part.points.amin(0).numpy(), part.points.amax(0).numpy())
            for part in surfaces.obstacles
        ]
        self._densities = [self._density(a) for a in range(len(surfaces.low))]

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

    def cells(self, across_box: float, across_obstacle: float, least: Sequence[int]) -> Cells:
        """Cells for the given counts across the narrowest side of the box, and each obstacle.

        Every slot in a side gets a quarter of the latter.
        """
        lengths = (self._surfaces.high - self._surfaces.low).numpy()
        counts = []
        for a, density in enumerate(self._densities):
            wishes = [across_box * (lengths[a] / lengths.min()) ** 0.6, least[a]]
            for low, high in self._hulls:
                half, middle = _size(high - low) / 2, (low[a] + high[a]) / 2
                wishes.append(across_obstacle / density.between(middle - half, middle + half))
            wishes += [across_obstacle / 4 / density.between(*slot) for slot in self._slots(a)]
            counts.append(8 * math.ceil(max(wishes) / 8 - 0.25))
        return tuple(counts)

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

    def _density(self, a: int) -> _Density:
        surfaces = self._surfaces
        low, high = float(surfaces.low[a]), float(surfaces.high[a])
        positions = np.linspace(low, high, _TABLE + 1)
        if not self._stretch:
            return _Density(positions, np.linspace(0, 1, _TABLE + 1), [])
        middles, density = (positions[1:] + positions[:-1]) / 2, np.zeros(_TABLE)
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
        shares = np.concatenate([[0], np.cumsum(density if density.any() else density + 1)])
        return _Density(positions, shares / shares[-1], self._edges(a))

    def _edges(self, a: int) -> list[float]:
        edges = []
        for part in self._surfaces.obstacles:
            flat = part.normals[:, a].abs() > 1 - 1e-12
            levels, counts = part.points[flat, a].unique(return_counts=True)
            edges += levels[counts > len(flat) / 50].tolist()
        return edges + [line for slot in self._slots(a) for line in slot]


def _size(extents: NDArray[np.float64]) -> float:
    """The thickness of an obstacle, taken as at least an eighth of its length."""
    return float(max(extents.min(), extents.max() / 8))


def _is_wall(part: Part) -> bool:
    """Whether a part of a side lets nothing through, and holds the velocity along it."""
    return all(
        isinstance(rule, Robin) and rule.fixes and (rule.given == 0 or not normal)
        for rule, normal in zip(part.rules.channels, part.normals[0].round(), strict=False)
    )
