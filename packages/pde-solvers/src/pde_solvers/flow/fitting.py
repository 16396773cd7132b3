"""Values and derivatives next to obstacles, where the grid's own stencils reach into the solid."""

import functools
import itertools
import math

import numpy as np
import torch
from scipy.spatial import KDTree
from torch import Tensor

from pde_core.errors import ProblemError
from pde_solvers.flow.surfaces import Surfaces
from pde_solvers.grids.grid import Grid

_NEIGHBOURS = {2: 64, 3: 160}
_RADIUS = 3.0
_WALL_WEIGHT = 3.0
_AT_ONCE = 2048


class LocalFit:
    """A polynomial around each point, fitted by least squares to nearby nodes and wall values."""

    def __init__(
        self, surfaces: Surfaces, grid: Grid, nodes: Tensor, walls: Tensor, degree: int
    ) -> None:
        """`nodes` and `walls` have rows `(n, d + 1)` of a point and the value there."""
        self._grid, rows = grid, torch.cat([nodes, walls])
        self._points, self._values = surfaces.wrap(rows[:, :-1]), rows[:, -1]
        self._trust = torch.where(torch.arange(len(rows)) < len(nodes), 1.0, _WALL_WEIGHT)
        periods = [axis.cells * axis.periodic for axis in grid.axes]
        self._tree = KDTree(self._in_cells(self._points), boxsize=periods)
        self._normals = surfaces.nearest_normals
        exponents = itertools.product(range(degree + 1), repeat=len(grid.axes))
        self._powers = [power for power in exponents if sum(power) <= degree]

    def __call__(self, points: Tensor, axes: str) -> Tensor:
        """The derivative `(n,)` along `axes` at `points` `(n, d)` of the bounding box."""
        return torch.cat([self._fit(chunk, axes) for chunk in points.split(_AT_ONCE)])

    def _fit(self, points: Tensor, axes: str) -> Tensor:
        lines = self._grid.axes
        power = tuple(axes.count(axis.name) for axis in lines)
        if power not in self._powers:
            raise ProblemError(
                f"a derivative of order {len(axes)} is not resolved near an obstacle"
            )
        cells, count = self._in_cells(points), min(_NEIGHBOURS[len(lines)], len(self._points))
        distances, near = map(torch.from_numpy, self._tree.query(cells, count))
        offsets = self._points[near] - points[:, None]
        for a, axis in enumerate(lines):
            if axis.periodic:
                offsets[..., a] -= axis.length * (offsets[..., a] / axis.length).round()
        own = cells.long().T
        widths = torch.stack([axis.widths[i] for axis, i in zip(lines, own, strict=True)], -1)
        weights = self._trust[near] * torch.exp(-((distances / _RADIUS) ** 2) / 2)
        weights *= self._visible(points, near, offsets)
        scaled = (offsets / widths[:, None]).unbind(-1)
        basis = torch.stack(
            [functools.reduce(torch.mul, map(torch.pow, scaled, each)) for each in self._powers], -1
        )
        weighted = basis.mT * weights[:, None] ** 2
        # The ridge only settles the terms that too few nodes leave open.
        ridge = torch.tensor([1e-14 + 1e-8 * sum(each) for each in self._powers]).diag()
        fitted = torch.linalg.solve(weighted @ basis + ridge, weighted @ self._values[near, None])
        scale = math.prod(map(math.factorial, power)) / (widths ** torch.tensor(power)).prod(1)
        derivative: Tensor = fitted[:, self._powers.index(power), 0] * scale
        return derivative

    def _visible(self, points: Tensor, near: Tensor, offsets: Tensor) -> Tensor:
        """Which neighbours `(n, k)` are not on the far side of a thin body."""
        used, inverse = near.unique(return_inverse=True)
        theirs = self._normals(self._points[used])[inverse]
        ours = self._normals(points)[:, None]
        return ~(((theirs * ours).sum(-1) < -0.5) & ((offsets * theirs).sum(-1) < 0))

    def _in_cells(self, points: Tensor) -> Tensor:
        """`points` `(n, d)` in units of cells."""
        columns = [
            np.interp(column, axis.faces, np.arange(axis.cells + 1)).clip(0, axis.cells - 1e-9)
            for axis, column in zip(self._grid.axes, points.T, strict=True)
        ]
        return torch.from_numpy(np.stack(columns, 1))
