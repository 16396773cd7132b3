"""How finely a grid must sample the given data, so that no narrow feature slips between points.

Two resolutions that both miss a thin source or a short pulse agree, and are both wrong.
"""

from collections.abc import Mapping

import sympy
import torch
from torch import Tensor

from pde_core.formulas import Formulas, located_values
from pde_core.geometry import Stream
from pde_core.language.operators import Slope
from pde_core.problem import Problem
from pde_core.symbols import SPACE, Partial, coordinate, normal

_SAMPLES = 1 << 15
_FINEST = 1 << 14


def sampled(problem: Problem, expressions: list[sympy.Expr], points: Tensor) -> Tensor:
    """Field-free `expressions` at `points` `(n, d)`, as `(n, k)`, for one typical random draw."""
    values = located_values(problem.coordinates, points)
    values |= problem.drawn(torch.Generator().manual_seed(0), 1)
    return torch.stack(Formulas(expressions)(values), -1).nan_to_num(0, 0, 0)


def resolving(problem: Problem, least: Mapping[str, int]) -> dict[str, int]:
    """For each axis, `least` doubled until snapping points to its cells changes the data little."""
    counts = dict(least)
    relations = [(equation.written, None) for equation in problem.equations]
    for residual, place in [*relations, *((c.residual, c.place) for c in problem.conditions)]:
        if not (data := _data(residual)):
            continue
        source = problem.domain.interior(_SAMPLES, Stream(0)) if place is None else None
        points = place.sample(_SAMPLES, Stream(0))[0] if place is not None else source
        assert points is not None
        values = sampled(problem, data, points)
        spread = (values - values.mean(0)).norm(dim=0) + 1e-9 * values.norm(dim=0)
        for axis in counts:
            column = problem.coordinates.index(axis)
            low, high = problem.domain.bounds[axis]
            unit = (points[:, column] - low) / (high - low)
            while counts[axis] < _FINEST and any(each.has(coordinate(axis)) for each in data):
                middles = ((unit * counts[axis]).floor() + 0.5) / counts[axis]
                snapped = points.clone()
                snapped[:, column] = torch.where((unit > 0) & (unit < 1), middles, unit)
                snapped[:, column] = low + snapped[:, column] * (high - low)
                if ((sampled(problem, data, snapped) - values).norm(dim=0) <= 0.5 * spread).all():
                    break
                counts[axis] *= 2
    return counts


def _data(node: sympy.Expr) -> list[sympy.Expr]:
    """The largest parts of `node` that are given functions of the coordinates."""
    if isinstance(node, Slope):
        return _data(node.args[0])
    if node.has(Partial, *map(normal, SPACE)):
        return [part for argument in node.args for part in _data(argument)]
    # The 1/r of polar coordinates is steep near the axis, but is no feature of the solution.
    return [node] if node.free_symbols and not (node.is_Pow and node.base.is_Symbol) else []
