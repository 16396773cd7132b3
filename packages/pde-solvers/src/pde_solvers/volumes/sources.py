"""Given functions of space and time, as means over the cells."""

import math
from collections.abc import Callable, Sequence

import numpy as np
import sympy
import torch
from torch import Tensor

from pde_core.geometry.arrays import gauss
from pde_core.symbols import SPACE, Where, coordinate
from pde_solvers.grids.grid import Grid
from pde_solvers.grids.pointwise import TIME, Evaluation, Pointwise, stacked
from pde_solvers.stepping import Options

_SPACE = tuple(map(coordinate, SPACE))
_MOST_POINTS, _MOST_SAMPLES = 8, 1 << 20
"""Of a Gauss rule: along each axis of a cell, and on the whole grid."""


def cell_means(
    expressions: Pointwise, grid: Grid, options: Options, points: int | None = None
) -> Evaluation:
    """By a Gauss rule with `points` per axis: by default as many as are cheap if used once."""
    room = int((_MOST_SAMPLES / math.prod(grid.cells)) ** (1 / max(len(grid.axes), 1)))
    points = points or max(2, min(_MOST_POINTS, room))
    # A ramp weighs a jump rightly only from the middle of its part of the cell.
    parts, order = (points, 1) if expressions.blurred else (1, points)
    nodes, weights = map(torch.from_numpy, gauss(np.linspace(0, 1, parts + 1), order))
    positions = [(a.faces[:-1, None] + a.widths[:, None] * nodes).flatten() for a in grid.axes]
    widths = [torch.outer(axis.widths, weights).flatten() for axis in grid.axes]
    evaluation = expressions.on(grid, positions, options, widths)
    weights = weights.to(options.device, options.dtype)

    def mean(values: Tensor) -> Tensor:
        for dim in range(-1, -1 - min(len(positions), values.ndim), -1):
            if values.shape[dim] > 1:
                values = values.unflatten(dim, (-1, points)).movedim(dim, -1) @ weights
        return values

    return lambda _, time: [mean(values) for values in evaluation({}, time)]


class Sources:
    """One field-free expression for each channel.

    A term that is a shape times a function of time has its shape averaged once, and a step only
    weights it. A travelling wave a sin(f(x) + g(t)) is two such terms. Others are if `separate`.
    """

    def __init__(self, expressions: Sequence[sympy.Expr], separate: bool = False) -> None:
        steady, other = ([sympy.S.Zero] * len(expressions) for _ in range(2))
        self._rows, shapes, weights = [], [], []
        for row, expression in enumerate(expressions):
            for term in sympy.Add.make_args(expression):
                if not term.has(TIME):
                    steady[row] += term
                elif products := _products(term, separate):
                    self._rows += [row] * len(products)
                    shapes += [shape for shape, _ in products]
                    weights += [weight for _, weight in products]
                else:
                    other[row] += term
        self._count = len(expressions)
        self._steady, self._other, self._shapes, self._weights = (
            Pointwise(terms) if any(term != 0 for term in terms) else None
            for terms in (steady, other, shapes, weights)
        )

    def on(
        self, grid: Grid, options: Options, points: int | None = None
    ) -> list[Callable[[float | Tensor], Tensor]]:
        """Parts that add up to the source: each from the time to `(batch, channels, *cells)`."""
        parts: list[Callable[[float | Tensor], Tensor]] = []
        if self._steady:
            steady = stacked(cell_means(self._steady, grid, options, points)({}, 0.0), grid.cells)
            parts.append(lambda _: steady)
        if self._other:
            other = cell_means(self._other, grid, options, 2)
            parts.append(lambda time: stacked(other({}, time), grid.cells))
        if self._shapes and self._weights:
            shapes = stacked(
                cell_means(self._shapes, grid, options, points or 3)({}, 0.0), grid.cells
            )
            owners = torch.eye(self._count)[:, self._rows].to(shapes)
            weights = self._weights.on(grid, grid.centres, options)

            def weighted(time: float | Tensor) -> Tensor:
                factors = torch.stack(torch.broadcast_tensors(*weights({}, time)), -1)
                factors = owners * factors.view(len(factors), 1, -1)
                total = factors @ shapes.reshape(*shapes.shape[:2], -1)
                return total.view(*total.shape[:2], *grid.cells)

            parts.append(weighted)
        return parts


def _products(term: sympy.Expr, separate: bool) -> list[tuple[sympy.Expr, sympy.Expr]]:
    """`term` as a sum of shapes times functions of time, or nothing if it is none."""
    shape, wave = (_factored(term) if separate else term).as_independent(TIME, as_Add=False)
    if wave.func in (sympy.sin, sympy.cos):
        fixed, moving = wave.args[0].as_independent(TIME, as_Add=True)
        if not moving.has(*_SPACE):
            turned = shape * wave.func(fixed + sympy.pi / 2)
            return [(shape * wave.func(fixed), sympy.cos(moving)), (turned, sympy.sin(moving))]
    return [(shape, wave)] if separate and shape.has(*_SPACE) and not wave.has(*_SPACE) else []


def _factored(node: sympy.Expr) -> sympy.Expr:
    """With each test that switches something on or off as a factor of its own."""
    if node.is_Mul:
        return sympy.Mul(*map(_factored, node.args))
    if isinstance(node, Where) and node.has(TIME) and 0 in node.args[1:]:
        level, a, b = node.args
        return Where(level, 1, 0) * _factored(a) if b == 0 else Where(level, 0, 1) * _factored(b)
    return node
