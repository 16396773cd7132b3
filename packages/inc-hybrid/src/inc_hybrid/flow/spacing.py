"""Where the cells go: thin at no-slip walls and around obstacles, and growing away from them.

Along each axis the number of cells per length is Σ 1 / (reach + distance) over the features. For two
walls that is the usual tanh mapping, whose parameter is `stretch`.
"""

import math

import attrs
import numpy as np
import torch
from numpy.typing import NDArray

from inc_hybrid.flow.conditions import Robin
from inc_hybrid.flow.surfaces import Surfaces
from inc_hybrid.grid import Axis, Grid
from inc_hybrid.stepping import Cells

_OBSTACLE_REACH = 3.0
_TABLE = 1 << 15


@attrs.frozen(eq=False)
class _Density:
    """The share of an axis's cells that lies below each of some positions."""

    positions: NDArray[np.float64]
    shares: NDArray[np.float64]
    edges: list[float]
    """The positions of flat walls across the axis."""

    def faces(self, cells: int) -> NDArray[np.float64]:
        """Each flat wall takes the face nearest to it, and the cells between adjust."""
        anchors = {0: 0.0, cells: 1.0}
        for share in np.interp(self.edges, self.positions, self.shares):
            if all(abs(round(share * cells) - face) > 1 for face in anchors):
                anchors[round(share * cells)] = share
        shares = np.interp(np.arange(cells + 1), *zip(*sorted(anchors.items()), strict=True))
        return np.asarray(np.interp(shares, self.shares, self.positions))


class Spacing:
    def __init__(self, surfaces: Surfaces, stretch: float) -> None:
        self._surfaces, self._stretch = surfaces, stretch
        self._hulls = [
            (stretch.points.amin(0).numpy(), stretch.points.amax(0).numpy())
            for stretch in surfaces.obstacles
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

    def cells(self, across_box: float, across_obstacle: float) -> Cells:
        """Cells for the given counts across the narrowest side of the box, and each obstacle."""
        lengths = (self._surfaces.high - self._surfaces.low).numpy()
        counts = []
        for a, density in enumerate(self._densities):
            count = across_box * (lengths[a] / lengths.min()) ** 0.6
            for low, high in self._hulls:
                size, middle = _size(high - low), (low[a] + high[a]) / 2
                ends = np.interp(
                    [middle - size / 2, middle + size / 2], density.positions, density.shares
                )
                count = max(count, across_obstacle / (ends[1] - ends[0]))
            counts.append(8 * math.ceil(count / 8 - 0.25))
        return tuple(counts)

    def _density(self, a: int) -> _Density:
        surfaces = self._surfaces
        low, high = float(surfaces.low[a]), float(surfaces.high[a])
        positions = np.linspace(low, high, _TABLE + 1)
        middles = (positions[1:] + positions[:-1]) / 2
        density, edges = np.zeros(_TABLE), []
        if self._stretch:
            reach = 1 / math.tanh(self._stretch) - 1
            for side in {
                s.side[1]
                for s in surfaces.stretches
                if s.side and s.side[0] == a and _grips(s.rules.channels, a, len(surfaces.low))
            }:
                density += 1 / (reach * (high - low) / 2 + abs(middles - (low, high)[side]))
            for start, stop in self._hulls:
                distance = abs(middles - (start[a] + stop[a]) / 2)
                if surfaces.domain.space[a] in surfaces.domain.periodic:
                    distance = np.minimum(distance, high - low - distance)
                distance = np.maximum(distance - (stop[a] - start[a]) / 2, 0)
                density += 1 / (reach * _OBSTACLE_REACH * _size(stop - start) + distance)
            for stretch in surfaces.obstacles:
                flat = stretch.normals[:, a].abs() > 1 - 1e-12
                levels, counts = stretch.points[flat, a].unique(return_counts=True)
                edges += levels[counts > len(flat) / 50].tolist()
        shares = np.concatenate([[0], np.cumsum(density if density.any() else density + 1)])
        return _Density(positions, shares / shares[-1], edges)


def _size(extents: NDArray[np.float64]) -> float:
    """The thickness of an obstacle, taken as at least an eighth of its length."""
    return float(max(extents.min(), extents.max() / 8))


def _grips(rules: tuple[object, ...], a: int, dimensions: int) -> bool:
    """Whether a side is a wall that holds the velocity along it."""
    return all(isinstance(rule, Robin) and rule.fixes for rule in rules[:dimensions]) and bool(
        isinstance(through := rules[a], Robin) and through.given == 0
    )
