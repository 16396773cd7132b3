"""Given functions of space and time, as means over the cells."""

import math
from collections.abc import Callable, Sequence

import numpy as np
import sympy
import torch
from torch import Tensor

from pde_core.symbols import SPACE, coordinate
from pde_solvers.grids.grid import Grid
from pde_solvers.grids.pointwise import TIME, Evaluation, Pointwise, stacked
from pde_solvers.stepping import Options

_SPACE = tuple(map(coordinate, SPACE))


def cell_means(
    expressions: Pointwise, grid: Grid, options: Options, points: int | None = None
) -> Evaluation:
    """By a Gauss rule with `points` per axis: by default as many as are cheap if used once."""
    points = points or max(
        2, min(8, int((2**20 / math.prod(grid.cells)) ** (1 / max(len(grid.axes), 1))))
    )
    nodes, weights = map(torch.from_numpy, np.polynomial.legendre.leggauss(points))
    positions = [(a.centres[:, None] + a.widths[:, None] / 2 * nodes).flatten() for a in grid.axes]
    evaluation = expressions.on(grid, positions, options)
    weights = (weights / 2).to(options.device, options.dtype)

    def mean(values: Tensor) -> Tensor:
        for dim in range(-1, -1 - min(len(positions), values.ndim), -1):
            if values.shape[dim] > 1:
                values = values.unflatten(dim, (-1, points)).movedim(dim, -1) @ weights
        return values

    return lambda _, time: [mean(values) for values in evaluation({}, time)]


class Sources:
    """One field-free expression for each channel.

    Travelling waves a sin(f(x) + g(t)) are split by the addition theorem. Their shapes are then
    averaged once, and a step only weights them.
    """

    def __init__(self, expressions: Sequence[sympy.Expr]) -> None:
        steady, other = ([sympy.S.Zero] * len(expressions) for _ in range(2))
        self._rows, shapes, phases = [], [], []
        for row, expression in enumerate(expressions):
            for term in sympy.Add.make_args(expression):
                amplitude, wave = term.as_independent(TIME, as_Add=False)
                if not term.has(TIME):
                    steady[row] += term
                    continue
                if wave.func in (sympy.sin, sympy.cos):
                    fixed, moving = wave.args[0].as_independent(TIME, as_Add=True)
                    if not moving.has(*_SPACE):
                        self._rows += [row, row]
                        shapes += [amplitude * wave.func(fixed + n * sympy.pi / 2) for n in (0, 1)]
                        phases.append(moving)
                        continue
                other[row] += term
        self._count = len(expressions)
        self._steady, self._other, self._shapes, self._phases = (
            Pointwise(terms) if any(term != 0 for term in terms) else None
            for terms in (steady, other, shapes, phases)
        )

    def on(self, grid: Grid, options: Options) -> list[Callable[[float | Tensor], Tensor]]:
        """Parts that add up to the source: each from the time to `(batch, channels, *cells)`."""
        parts: list[Callable[[float | Tensor], Tensor]] = []
        if self._steady:
            steady = stacked(cell_means(self._steady, grid, options)({}, 0.0), grid.cells)
            parts.append(lambda _: steady)
        if self._other:
            other = cell_means(self._other, grid, options, 2)
            parts.append(lambda time: stacked(other({}, time), grid.cells))
        if self._shapes and self._phases:
            shapes = stacked(cell_means(self._shapes, grid, options, 3)({}, 0.0), grid.cells)
            owners = torch.eye(self._count)[:, self._rows].to(shapes)
            phases = self._phases.on(grid, [axis.centres for axis in grid.axes], options)

            def waves(time: float | Tensor) -> Tensor:
                angles = torch.stack(torch.broadcast_tensors(*phases({}, time)), -1)
                weights = torch.stack([angles.cos(), angles.sin()], -1).view(len(angles), 1, -1)
                total = (owners * weights) @ shapes.reshape(*shapes.shape[:2], -1)
                return total.view(*total.shape[:2], *grid.cells)

            parts.append(waves)
        return parts
