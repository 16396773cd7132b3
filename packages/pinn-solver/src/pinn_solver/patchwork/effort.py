"""Work is counted, in seconds of a nominal core, so that a run does not depend on the clock.

The rates were fitted to the benchmark problems on one core of an AMD EPYC.
"""

from collections.abc import Sequence

from pde_core.problem import Problem
from scale_correction import SparseJacobian

_OPERATION, _NUMBER = 1 / 35e9, 1e-9
"""An operation in a dense product, and a number that passes through memory."""

_SITE, _FRONT = 4e-4, 3e-5
"""The interpreter's share of building a site, and of a solve with one front."""


def of_sampling(points: Sequence[int], width: int, cut_boxes: int) -> float:
    return len(points) * _SITE + 4 * sum(points) * width * _NUMBER + 50 * _SITE * cut_boxes**0.3


def of_reading(points: int, width: int) -> float:
    return _SITE + points * (100 + 6 * width) * _NUMBER


def of_factors(jacobian: SparseJacobian) -> float:
    plan, size = jacobian.plan, jacobian.links[0].slopes.shape[2]
    calls = 14 * _FRONT * len(plan.fronts) + _SITE * (3 + len(jacobian.rows))
    operations = (
        plan.operations + 4 * size * jacobian.entries + 5 * size**3 * len(jacobian.positions)
    )
    return calls + operations * _OPERATION + (5 * jacobian.entries + 2 * plan.traffic) * _NUMBER


def of_solves(jacobian: SparseJacobian, sites: int) -> float:
    calls = _FRONT * (len(jacobian.plan.fronts) + 2 * len(jacobian.rows) + 4)
    sweep = calls + (jacobian.entries + jacobian.plan.kept) * _NUMBER
    return sum(jacobian.solves) * sweep + len(jacobian.solves) * sites * _SITE / 4


def of_probes(width: int) -> float:
    return 2 * of_reading(4096, width)


def of_quantities(problem: Problem, width: int) -> float:
    """Each is read from an answer and its companion, on a rule that follows the features."""
    return (
        len(problem.quantities)
        * 2
        * (40 * _SITE + of_reading(3000 * len(problem.domain.space), width))
    )
