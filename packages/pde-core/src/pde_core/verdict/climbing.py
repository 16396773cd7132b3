"""The maximum of an expression in many dimensions, where no cloud of points comes near it."""

from collections.abc import Collection

import sympy
import torch
from torch import Tensor

from pde_core.formulas import evaluate
from pde_core.geometry.arrays import Floats
from pde_core.running import Solution
from pde_core.statement import Problem
from pde_core.verdict.quadrature import Rule

_TICKS = 65
_REACHES = (1, 1, 1, 1 / 4, 1 / 4, 1 / 16, 1 / 16, 1 / 64, 1 / 256)
"""For each round: the share of an axis that is scanned on either side."""


def climbed(
    problem: Problem,
    solution: Solution,
    expression: sympy.Expr,
    start: Rule,
    fixed: Collection[str],
    times: Floats,
) -> Tensor:
    """Scan each axis in turn, from a point of `start` for each time. One on a wall stays on it."""
    domain, each = problem.domain, torch.arange(len(times))
    best = torch.cat([start.points, torch.from_numpy(times)[:, None]], 1)[:, : len(domain.bounds)]
    normals = torch.zeros_like(start.points) if start.normals is None else start.normals
    repeated, ticks = normals.repeat_interleave(_TICKS, 0), torch.linspace(-1, 1, _TICKS).to(best)
    for reach in _REACHES:
        for column, axis in enumerate(domain.space):
            (low, high), points = domain.bounds[axis], best[:, None].repeat(1, _TICKS, 1)
            free = (normals[:, column, None] == 0) & (axis not in fixed)
            points[..., column] += free * reach * (high - low) * ticks
            points[..., column].clamp_(low, high)
            found = evaluate(problem, [expression], points.flatten(0, 1), solution, repeated)
            highest, chosen = found.detach().view(len(times), _TICKS).max(1)
            best = points[each, chosen]
    return highest
