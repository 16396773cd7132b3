"""The errors of the definitions in `show`.

They mostly hold slopes, which are infinite at sharp corners. So each is judged in L1, and a peak
that matters belongs in `[quantities]`.
"""

import math
from collections.abc import Sequence

import sympy
import torch
from torch import Tensor

from pde_core.analysis.features import Features
from pde_core.formulas import evaluate
from pde_core.language.shown import read_shown
from pde_core.running import Companion, Solution, frames_of
from pde_core.statement import Problem
from pde_core.symbols import partial, partials
from pde_core.verdict.norm import Probes
from pde_core.verdict.quantities import Amount

_POINTS = 1 << 12
_LEAST_SPREAD = 0.1
"""A stress that is nearly uniform is judged against this share of its size."""


def shown_errors(
    problem: Problem, solution: Solution, companions: Sequence[Companion], features: Features
) -> dict[str, float]:
    """The mean size of each one's error, over that of its departure from its mean."""
    if not (companions and (shown := read_shown(problem).expressions)):
        return {}
    probes = Probes.of(problem.domain, features, frames_of(solution), _POINTS)
    own, *others = (
        evaluate(problem, [*shown.values()], probes.points, each).detach()
        for each in (solution, *(companion.solution for companion in companions))
    )
    errors, levels = {}, {*map(partial, problem.floating_fields)}
    for column, (name, expression) in enumerate(shown.items()):
        values, misses = own[:, column], []
        for companion, other in zip(companions, others, strict=True):
            change = other[:, column] - values
            if levels & expression.free_symbols:
                change = change - probes.weights @ change
            misses.append(companion.factor * _size(probes, change))
        spread = _size(probes, values - probes.weights @ values)
        unit = max(spread, _LEAST_SPREAD * _size(probes, values))
        amount = Amount(unit, _gross(problem, solution, probes, expression))
        errors[name] = problem.tolerance * amount.excess(math.hypot(*misses), problem.tolerance)
    return errors


def _size(probes: Probes, values: Tensor) -> float:
    return float(probes.weights @ values.abs())


def _gross(problem: Problem, solution: Solution, probes: Probes, expression: sympy.Expr) -> float:
    """How large it would be if each field changed by its own size across the domain."""
    lengths = {axis: high - low for axis, (low, high) in problem.domain.bounds.items()}
    terms = [
        expression.diff(s) * partial(s.field) / math.prod(lengths[axis] for axis in s.axes)
        for s in partials(expression)
    ]
    with torch.no_grad():
        values = evaluate(problem, [sympy.S.Zero, *terms], probes.points, solution)
    return _size(probes, values.nan_to_num(0, 0, 0).abs().sum(1))
