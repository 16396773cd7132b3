"""Grids whose faces lie on the planes where a coefficient jumps."""

import itertools
from collections.abc import Iterator

import sympy
import torch

from pde_core import Problem, Where, coordinate
from pde_core.analysis.grading import CELLS_PER_LAYER
from pde_core.analysis.locating import roots
from pde_core.language.operators import interfaces
from pde_solvers.grids.grid import Axis, Grid
from pde_solvers.stepping import Cells

_THINNEST = 2.0**-16
"""Of the axis: a thinner layer gets no cells."""
_EVENLY = 0.1
"""This share of the spare cells goes to the layers in equal parts, and the rest by thickness."""


def find_breaks(problem: Problem) -> dict[str, tuple[float, ...]]:
    """For each axis, where inside the box the equations change branch along that axis alone."""
    levels = [level for equation in problem.equations for level in interfaces(equation.written)]
    breaks = {}
    for axis in problem.domain.space:
        low, high = problem.domain.bounds[axis]
        parts = {part for level in levels for part in _along(level, coordinate(axis))}
        kept = [low]
        for root in sorted(root for part in parts for root in _roots(part, low, high)):
            if min(root - kept[-1], high - root) > 1e-9 * (high - low):
                kept.append(root)
        breaks[axis] = tuple(kept[1:])
    return breaks


def layered_grid(problem: Problem, breaks: dict[str, tuple[float, ...]], cells: Cells) -> Grid:
    """Uniform within each layer. Thin layers get more than their share, and never too few."""
    axes = []
    for axis in Grid.uniform(problem.domain, cells).axes:
        ends = torch.tensor(
            [axis.faces[0], *breaks[axis.name], axis.faces[-1]], dtype=torch.float64
        )
        spare = axis.cells - CELLS_PER_LAYER * (len(ends) - 1)
        if breaks[axis.name] and spare >= 0:
            even = torch.linspace(0, 1, len(ends), dtype=torch.float64)
            shares = torch.lerp((ends - ends[0]) / axis.length, even, _EVENLY)
            counts = (spare * shares).round().long().diff() + CELLS_PER_LAYER
            layers = [
                torch.linspace(low, high, count + 1, dtype=torch.float64)[1:]
                for (low, high), count in zip(itertools.pairwise(ends.tolist()), counts.tolist())
            ]
            axis = Axis(axis.name, torch.cat([ends[:1], *layers]), axis.periodic, breaks[axis.name])
        axes.append(axis)
    return Grid(tuple(axes))


def _along(level: sympy.Expr, symbol: sympy.Symbol) -> Iterator[sympy.Expr]:
    if level.free_symbols == {symbol}:
        yield level
    elif isinstance(level, Where):  # `and` and `or` are the least and greatest of two levels
        for branch in level.args[1:]:
            yield from _along(branch, symbol)


def _roots(level: sympy.Expr, low: float, high: float) -> list[float]:
    """A layer too thin for explicit steps gets no cells: its two sides cancel."""
    bins = itertools.groupby(
        roots(level, low, high), lambda x: (x - low) // ((high - low) * _THINNEST)
    )
    return [together[0] for _, group in bins if len(together := list(group)) % 2]
