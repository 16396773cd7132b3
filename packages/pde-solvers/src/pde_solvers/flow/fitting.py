"""Values and derivatives next to obstacles, where the grid's own stencils reach into the solid."""

import functools
import itertools
import math
from collections.abc import Sequence

import numpy as np
import torch
from scipy.spatial import KDTree
from torch import Tensor
from torch.nn.functional import normalize, pad

from pde_core.errors import ProblemError
from pde_solvers.flow.surfaces import Surfaces
from pde_solvers.grids.grid import Grid

_WALL_WEIGHT = 3.0
"""On a wall's value, which is exact, against 1 on a node's."""

_RADIUS = 3.0
"""In cells, of the Gaussian weights. Narrower fits follow the staircase of the immersed wall."""
_NEIGHBOURS = {2: 64, 3: 160}
"""By dimension: several times as many as a cubic has terms."""
_OPPOSITE = -0.5
"""The cosine between the normals on two sides of a body."""
_AT_ONCE = 2048


def in_cells(grid: Grid, points: Tensor) -> Tensor:
    """`points` `(n, d)` in units of cells."""
    columns = [
        np.interp(column, axis.faces, np.arange(axis.cells + 1)).clip(0, axis.cells - 1e-9)
        for axis, column in zip(grid.axes, points.T, strict=True)
    ]
    return torch.from_numpy(np.stack(columns, 1))


def widths_at(grid: Grid, points: Tensor) -> Tensor:
    """`(n, d)`: those of the cells that hold `points` `(n, d)`."""
    own = in_cells(grid, points).long().T
    return torch.stack([axis.widths[i] for axis, i in zip(grid.axes, own, strict=True)], -1)


class Samples:
    """Rows `(n, d + 1)` of a point and the value there, to be found by their distance in cells."""

    def __init__(self, surfaces: Surfaces, grid: Grid, rows: Tensor) -> None:
        self._grid, self.points, self.values = grid, surfaces.wrap(rows[:, :-1]), rows[:, -1]
        periods = [axis.cells if axis.periodic else 0 for axis in grid.axes]
        self._tree = KDTree(in_cells(grid, self.points), boxsize=periods)

    def count(self, points: Tensor, reach: float) -> int:
        """The most samples that any of `points` `(n, d)` has within `reach` cells."""
        cells = in_cells(self._grid, points)
        return int(self._tree.query_ball_point(cells, reach, return_length=True).max())

    def nearest(self, points: Tensor, count: int) -> tuple[Tensor, Tensor, Tensor]:
        """Indices and distances in cells `(n, count)`, and offsets `(n, count, d)`."""
        ranks = range(1, min(count, len(self.points)) + 1)
        found = self._tree.query(in_cells(self._grid, points), ranks)
        distances, near = map(torch.from_numpy, found)
        offsets = self.points[near] - points[:, None]
        for a, axis in enumerate(self._grid.axes):
            if axis.periodic:
                offsets[..., a] -= axis.length * (offsets[..., a] / axis.length).round()
        return near, distances, offsets


class Monomials:
    """All products of the coordinates up to a total degree."""

    def __init__(self, dimensions: int, degree: int) -> None:
        exponents = itertools.product(range(degree + 1), repeat=dimensions)
        self.powers = torch.tensor([power for power in exponents if sum(power) <= degree])
        self.degree = degree

    def __call__(self, at: Tensor, orders: Sequence[int] = (0, 0, 0)) -> Tensor:
        """Their values `(..., terms)` at `(..., d)`, with so many derivatives along each axis."""
        if sum(orders) > self.degree:
            raise ProblemError(
                f"a derivative of order {sum(orders)} is not resolved near an obstacle"
            )
        factors = []
        for line, powers, order in zip(at.unbind(-1), self.powers.T, orders):
            rising = [torch.ones_like(line), *itertools.accumulate([line] * self.degree, torch.mul)]
            slopes = [math.perm(n, order) * rising[max(n - order, 0)] for n in range(len(rising))]
            factors.append(torch.stack(slopes)[powers])
        return functools.reduce(torch.mul, factors).movedim(0, -1)


def least_squares(gram: Tensor, moments: Tensor, degrees: Tensor) -> Tensor:
    """Coefficients `(n, terms)` from the normal equations `(n, terms, terms)`, `(n, terms, 1)`."""
    # The ridge only settles the terms that too few rows leave open, the highest degrees first.
    ridge = (1e-14 + 1e-8 * degrees).diag()
    fitted: Tensor = torch.linalg.solve(gram + ridge, moments)
    return fitted[..., 0]


class LocalFit:
    """A polynomial around each point, fitted by least squares to nearby nodes and wall values."""

    def __init__(
        self,
        surfaces: Surfaces,
        grid: Grid,
        nodes: Tensor,
        walls: Tensor,
        degree: int,
        insulated: Tensor,
    ) -> None:
        """`nodes` and `walls` have rows `(n, d + 1)` of a point and the value there.

        At the points `insulated` `(m, d)`, the slope along the normal is zero.
        """
        self._insulated = (
            Samples(surfaces, grid, pad(insulated, (0, 1))) if len(insulated) else None
        )
        self._grid, self._samples = grid, Samples(surfaces, grid, torch.cat([nodes, walls]))
        self._trust = torch.cat([torch.ones(len(nodes)), torch.full([len(walls)], _WALL_WEIGHT)])
        self._normals, self._monomials = surfaces.nearest_normals, Monomials(len(grid.axes), degree)

    def __call__(self, points: Tensor, orders: Sequence[int]) -> Tensor:
        """The derivative `(n,)` of these `orders` at `points` `(n, d)` of the bounding box."""
        return torch.cat([self._fit(chunk, orders) for chunk in points.split(_AT_ONCE)])

    def _fit(self, points: Tensor, orders: Sequence[int]) -> Tensor:
        monomials, widths = self._monomials, widths_at(self._grid, points)
        wanted = monomials(torch.zeros_like(points[0]), orders)
        near, offsets, weights = self._around(self._samples, points, _NEIGHBOURS[len(orders)])
        weights *= self._trust[near]
        matrix = monomials(offsets / widths[:, None]) * weights[..., None]
        values = self._samples.values[near] * weights
        if self._insulated:
            near, offsets, weights = self._around(self._insulated, points, len(monomials.powers))
            normals = normalize(
                self._normals(self._insulated.points[near]) / widths[:, None], dim=2
            )
            steps = torch.eye(len(orders), dtype=torch.int64).tolist()
            slopes = torch.stack([monomials(offsets / widths[:, None], step) for step in steps], 2)
            rows = torch.einsum(
                "nka,nkat,nk->nkt", normals, slopes, _WALL_WEIGHT * _RADIUS * weights
            )
            matrix, values = torch.cat([matrix, rows], 1), pad(values, (0, rows.shape[1]))
        degrees = monomials.powers.sum(1)
        fitted = least_squares(matrix.mT @ matrix, matrix.mT @ values[..., None], degrees)
        return fitted @ wanted / (widths ** torch.tensor(orders)).prod(1)

    def _around(
        self, samples: Samples, points: Tensor, count: int
    ) -> tuple[Tensor, Tensor, Tensor]:
        """Indices, offsets and weights. Those on the far side of a thin body have none."""
        near, distances, offsets = samples.nearest(points, count)
        used, inverse = near.unique(return_inverse=True)
        theirs = self._normals(samples.points[used])[inverse]
        ours = self._normals(points)[:, None]
        hidden = ((theirs * ours).sum(-1) < _OPPOSITE) & ((offsets * theirs).sum(-1) < 0)
        weights = torch.exp(-((distances / _RADIUS) ** 2) / 2)
        return near, offsets, weights.masked_fill(hidden, 0)
