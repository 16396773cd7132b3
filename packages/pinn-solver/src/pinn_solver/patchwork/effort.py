"""Work is counted, in seconds of a nominal core, so that a run does not depend on the clock.

The rates were fitted to the benchmark problems on one core of an AMD EPYC.
"""

from collections.abc import Sequence

from pde_core.problem import Problem
from pinn_solver.patchwork.rows.sampled import Sampled
from scale_correction import SparseJacobian

_OPERATION, _NUMBER = 1 / 40e9, 1e-9
"""An operation in a dense product, and a number that passes through memory."""

_SITE, _FRONT = 4e-4, 3e-5
"""The interpreter's share of building a site, and of a solve with one front."""

_PROBES = 4096
"""About the points at which an answer is read for its error, or along an axis for a quantity."""


def of_sampling(sites: Sequence[Sampled], cut_boxes: int) -> float:
    numbers = sum(site.features.numel() * (1 + len(site.relations.symbols)) for site in sites)
    return len(sites) * _SITE + 7 * numbers * _NUMBER + 25 * _SITE * float(cut_boxes**0.3)


def of_reading(points: int, width: int) -> float:
    return _SITE + points * (100 + 6 * width) * _NUMBER


def of_factors(jacobian: SparseJacobian, cut_share: float) -> float:
    """Boxes that a wall cuts are mostly whitened twice."""
    plan, size = jacobian.plan, jacobian.links[0].slopes.shape[2]
    calls = 14 * _FRONT * len(plan.fronts) + _SITE * (3 + len(jacobian.rows))
    local = (
        (1 + 3 * cut_share) * size * (3 * jacobian.entries + 4 * size**2 * len(jacobian.positions))
    )
    numbers = 4 * jacobian.entries + 1.5 * plan.traffic
    return float(calls + (plan.operations + local) * _OPERATION + numbers * _NUMBER)


def of_solves(jacobian: SparseJacobian, sites: int) -> float:
    calls = _FRONT * (len(jacobian.plan.fronts) + 2 * len(jacobian.rows) + 4)
    sweep = calls + (jacobian.entries + jacobian.plan.kept) * _NUMBER
    return sum(jacobian.solves) * sweep + len(jacobian.solves) * sites * _SITE / 2


def of_correction(jacobian: SparseJacobian, sites: int) -> float:
    """One residual, and one back-substitution."""
    calls = _FRONT * (len(jacobian.plan.fronts) + len(jacobian.rows) + 4) + sites * _SITE / 2
    return calls + (jacobian.entries + jacobian.plan.kept) * _NUMBER


def of_passing(numbers: int) -> float:
    """A few sweeps over so many numbers."""
    return 3 * _SITE + 8 * numbers * _NUMBER


def of_probes(width: int) -> float:
    return 2 * of_reading(_PROBES, width)


def of_quantities(problem: Problem, width: int) -> float:
    """Each is read from an answer and its companion, on a rule that follows the features."""
    reading = of_reading(_PROBES * len(problem.domain.space), width)
    return 2 * len(problem.quantities) * (40 * _SITE + reading)
