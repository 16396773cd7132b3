"""The pressure and the slopes of the velocity at a smooth obstacle, on which its forces rest.

Continuity sees an immersed wall as a staircase. That misplaces an amount of fluid of order h² in
each cut cell, which leaves noise of order 1 in the pressure there, however fine the grid. The noise
fades within a few cells. So this fit passes over the first cells, reaches over more of them as the
grid is refined, and bridges the gap to the wall with the equations:

    ∇·u = 0        Δu − ∇q = r        where q = p / ρν, and r is what the scheme finds at its nodes
"""

import functools
import math
from collections.abc import Iterator, Sequence

import torch
from torch import Tensor

from pde_solvers.flow.fitting import (
    Monomials,
    Samples,
    in_cells,
    least_squares,
    widths_at,
)
from pde_solvers.flow.staggering import points as lattice
from pde_solvers.flow.surfaces import Surfaces
from pde_solvers.grids.grid import Grid

# These were tuned on the forces of a cylinder in a channel, at 17 to 132 cells across it.
_DEGREE = 5
_REACH, _LEAST_REACH = 0.7, 5.0
"""In cells: times the root of the number along an axis, and the least that fixes the degree."""
_NARROW_REACH = 0.45
"""Of a second fit. On Couette flows it has 1.6 to 2.1 times the error, and so shows that."""
_NOISY = 0.5
"""The share of the reach, from the wall on, in which nodes count for less."""
_PRESSURE_WEIGHT, _CONTINUITY_WEIGHT, _MOMENTUM_WEIGHT = 0.07, 0.3, 0.03
_WALL_WEIGHT = 0.03
"""Light, as the staircase moves the wall by about 2% of a cell, and the nodes follow that one."""

_LEAST_COSINE = 0.6
"""Of the angle by which a smooth wall may turn within reach."""
_RIDGE = 1e-4
"""Against that of a `LocalFit`, whose coordinates are in cells and so about 10 times larger."""
_ENTRIES_AT_ONCE = 1 << 22


class StokesFit:
    """One set of polynomials, for the velocity and then q, in each cell that is asked for."""

    def __init__(
        self,
        surfaces: Surfaces,
        grid: Grid,
        nodes: Sequence[Tensor],
        walls: Sequence[Tensor],
        rests: Sequence[Tensor],
        reach: float,
    ) -> None:
        """Rows `(n, d + 1)` of a point and a value: of each velocity and q, at walls, and of r."""
        self._surfaces, self._grid, dimensions = surfaces, grid, len(grid.axes)
        self._reach = reach
        self._nodes, self._walls, self._rests, (self._outline,) = (
            [Samples(surfaces, grid, rows) for rows in group]
            for group in (nodes, walls, rests, [torch.cat([*walls])])
        )
        self._normals = surfaces.nearest_normals(self._outline.points)
        clearances = [self._outline.nearest(each.points, 1)[1][:, 0] for each in self._nodes]
        self._trust = [(each / (_NOISY * self._reach)).clamp(max=1) ** 3 for each in clearances]
        velocity = [Monomials(dimensions, _DEGREE)] * dimensions
        self._bases = [*velocity, Monomials(dimensions, _DEGREE - 1)]
        self._sizes = [len(basis.powers) for basis in self._bases]
        self._centres = lattice([axis.centres for axis in grid.axes]).flatten(0, -2)
        self._fitted: dict[int, Tensor] = {}

    def __call__(self, points: Tensor, field: int, orders: Sequence[int]) -> Tensor:
        """A derivative `(n,)` at `points` `(n, d)`: NaN where the wall is not smooth enough."""
        numbers = torch.arange(len(self._centres)).view(self._grid.cells)
        own = numbers[tuple(in_cells(self._grid, points).long().T)]
        cells, inverse = own.unique(return_inverse=True)
        if new := [cell for cell in cells.tolist() if cell not in self._fitted]:
            entries = (len(orders) + 1) * (2 * self._reach) ** len(orders) * sum(self._sizes)
            for chunk in torch.tensor(new).split(math.ceil(_ENTRIES_AT_ONCE / entries)):
                self._fitted.update(zip(chunk.tolist(), self._fit(self._centres[chunk])))
        fitted = torch.stack([self._fitted[cell] for cell in cells.tolist()])
        units = self._reach * widths_at(self._grid, points)
        terms = self._bases[field]((points - self._centres[own]) / units, orders)
        values: Tensor = (terms * fitted.split(self._sizes, 1)[field][inverse]).sum(1)
        return values.div((units ** torch.tensor(orders)).prod(1))

    def _fit(self, centres: Tensor) -> Tensor:
        fitted = centres.new_full((len(centres), sum(self._sizes)), torch.nan)
        if (smooth := self._smooth(centres)).any():
            units = self._reach * widths_at(self._grid, centres[smooth])
            length = units.amin(1, keepdim=True)
            gram = fitted.new_zeros(len(units), sum(self._sizes), sum(self._sizes))
            moments, numbers = torch.zeros_like(gram[..., :1]), torch.arange(gram.shape[1])
            for blocks, given, weights in self._rows(centres[smooth], units, length):
                own = torch.cat([numbers.split(self._sizes)[field] for field in blocks])
                rows = torch.cat([block.mT for block in blocks.values()], 1) * weights[:, None]
                gram[:, own[:, None], own] += rows @ rows.mT
                moments[:, own] += rows @ (given * weights)[..., None]
            degrees = torch.cat([basis.powers.sum(1) for basis in self._bases])
            found = least_squares(gram, moments, _RIDGE * degrees)
            found[:, -self._sizes[-1] :] /= length
            fitted[smooth] = found
        return fitted

    def _smooth(self, centres: Tensor) -> Tensor:
        """Where no corner, tight bend or second wall is within reach."""
        count = max(self._outline.count(centres, self._reach), 1)
        near, distances, _ = self._outline.nearest(centres, count)
        cosines = (self._normals[near] * self._normals[near[:, :1]]).sum(-1)
        return ((cosines > _LEAST_COSINE) | (distances > self._reach)).all(1)

    def _rows(
        self, centres: Tensor, units: Tensor, length: Tensor
    ) -> Iterator[tuple[dict[int, Tensor], Tensor, Tensor]]:
        """Terms `(n, k, terms)` by field, and values and weights `(n, k)`, in units of `length`."""
        dimensions = centres.shape[1]
        steps = torch.eye(dimensions, dtype=torch.int64)

        def around(samples: Samples) -> tuple[Tensor, Tensor, Tensor]:
            count = max(samples.count(centres, self._reach), 1)
            near, distances, offsets = samples.nearest(centres, count)
            weights = (1 - (distances / self._reach) ** 2).clamp(min=0) ** 3
            return near, offsets / units[:, None], weights

        def slope(field: int, at: Tensor, a: int, order: int = 1) -> Tensor:
            scale = (length / units)[:, a, None, None] ** order
            return self._bases[field](at, (order * steps[a]).tolist()) * scale

        for a, (nodes, walls, rests) in enumerate(zip(self._nodes, self._walls, self._rests)):
            near, at, weights = around(nodes)
            yield {a: self._bases[a](at)}, nodes.values[near], weights * self._trust[a][near]
            near, at, weights = around(walls)
            yield {a: self._bases[a](at)}, walls.values[near], weights * _WALL_WEIGHT
            near, at, weights = around(rests)
            laplacian = functools.reduce(torch.add, (slope(a, at, b, 2) for b in range(dimensions)))
            terms = {a: laplacian, dimensions: -slope(dimensions, at, a)}
            yield terms, rests.values[near] * length**2, weights * _MOMENTUM_WEIGHT
        near, at, weights = around(self._nodes[-1])
        pressures, trust = self._nodes[-1].values[near] * length, self._trust[-1][near]
        yield {dimensions: self._bases[-1](at)}, pressures, weights * trust * _PRESSURE_WEIGHT
        yield (
            {a: slope(a, at, a) for a in range(dimensions)},
            0 * pressures,
            weights * _CONTINUITY_WEIGHT,
        )


def reach_of(grid: Grid, narrow: bool = False) -> float:
    """In cells. As it grows with their root, both the noise and the error of the fit vanish."""
    along: float = math.prod(grid.cells) ** (1 / len(grid.axes))
    return max((_NARROW_REACH if narrow else _REACH) * math.sqrt(along), _LEAST_REACH)
