"""Unknown numbers, from measurements, constraints or spare conditions.

With data, the fields are fitted for each trial, and so drop out.
"""

import functools
from collections.abc import Iterator, Sequence

import attrs
import numpy as np
import torch
from torch import Tensor

from pde_core.geometry.arrays import Flags, Floats
from pde_core.problem import Problem
from pde_core.symbols import variable
from pde_core.verdict.digits import with_error
from pinn_solver.patchwork.fitting import Fit, settle
from pinn_solver.patchwork.inverse.bordered import bordered, responses
from pinn_solver.patchwork.inverse.scatter import DRAWS, Scatter

_TRIALS, _STEPS, _COLD_STEPS, _SETTLED = 60, 12, 40, 1e-9
_UNDETERMINED = 300
"""An unknown is undetermined if it would magnify the data's relative noise this many times."""

_FREE, _SOFT, _SOFTENING = 2e-6, 0.05, 1.5
"""With no data, an unknown is free if its hold is under the first, or under the second and falls
by the third with two more degrees."""

_LEAST_ERROR = 5e-7
"""With no data, no bar claims more: a rule keeps this share of a box off a curved wall."""

_TINY = 1e-150


@attrs.frozen(eq=False)
class Steps:
    """How unknowns move away from `guesses`. One that must keep its sign moves by its logarithm."""

    guesses: Floats
    signed: Flags

    @classmethod
    def of(cls, fitted: Fit) -> "Steps":
        model = fitted.model
        guarded = {s for group in model.groups for s in group.sampled.relations.guards.symbols}
        signed = [variable(name) in guarded for name in model.system.problem.unknowns]
        return cls(np.array(fitted.unknowns), np.array(signed, bool))

    def values(self, steps: Sequence[float] | Floats) -> list[float]:
        grown = self.guesses * np.exp(np.clip(steps, -50, 50))
        return [*map(float, np.where(self.signed, grown, self.guesses + self._scales * steps))]

    def rates(self, values: Sequence[float]) -> Floats:
        """Of `values`, by the steps."""
        return np.where(self.signed, values, self._scales)

    @property
    def _scales(self) -> Floats:
        return np.where(self.guesses == 0, 1.0, self.guesses)


@attrs.frozen(eq=False)
class Uncertainty:
    """What the data's noise leaves open."""

    deviations: list[float] = attrs.field(factory=list)
    """The standard errors of the unknown numbers."""
    draws: list[Fit] = attrs.field(factory=list)
    """Other answers that it would allow."""
    doubts: list[str] = attrs.field(factory=list)
    of_fields: bool = False
    """Whether the data also fix what the conditions leave open. A finer tree leaves more open."""


def estimate(first: Fit, rate: float) -> Fit:
    """From `first`, which with no data need not have converged. `rate` is the correction's."""
    model = first.model
    if not model.system.problem.data:
        for each, steps in ((0.0, _STEPS), (rate, _COLD_STEPS)):
            if (fitted := bordered(first, each, steps)).converged:
                return fitted
        model.unknowns = first.unknowns
        first = settle(model, first.weights, rate, _COLD_STEPS)
    # Several measured fields take a second pass, which knows the noise of each.
    fitted = _by_trust_region(first)
    return _by_trust_region(fitted) if len(model.system.problem.data) > 1 else fitted


def _by_trust_region(first: Fit) -> Fit:
    from scipy.optimize import least_squares  # slow to import, and only inverse problems need it

    if not first.converged:
        return first
    model, moves, latest = first.model, Steps.of(first), first
    emphasis = Scatter.of(first).emphasis

    @functools.lru_cache(maxsize=1)
    def trial(*steps: float) -> Fit:
        nonlocal latest
        model.unknowns = moves.values(steps)
        fitted = (
            settle(model, latest.weights, 0.0, _STEPS)
            if any(steps) or latest is not first
            else first
        )
        latest = fitted if fitted.converged else latest
        return fitted

    def misfits(steps: Floats) -> Floats:
        fitted = trial(*steps)
        rows = (model.residual(fitted.weights) * emphasis).cpu().numpy()
        return rows if fitted.converged else rows * np.nan

    def slopes(steps: Floats) -> Floats:
        fitted = trial(*steps)
        rows = (responses(fitted.model, fitted.weights)[1] * emphasis).T.cpu().numpy()
        return np.asarray(rows * moves.rates(fitted.unknowns))

    start = np.zeros(len(first.unknowns))
    if not np.isfinite(misfits(start)).all():
        return first
    found = least_squares(
        misfits, start, slopes, xtol=_SETTLED, ftol=_SETTLED, gtol=None, max_nfev=_TRIALS
    )
    best = trial(*found.x)
    return Fit(model, best.weights, best.converged and found.success, best.unknowns)


def _holds(fitted: Fit) -> Tensor:
    """For each unknown, the least residual that changes it and the fields by a size of 1."""
    steps, left = responses(fitted.model, fitted.weights)
    sizes = left.new_tensor([fitted.model.distance(step) for step in steps])
    sizes = torch.hypot(sizes, 1 / left.new_tensor(fitted.unknowns).abs().clamp(min=_TINY))
    _, values, directions = torch.linalg.svd((left / sizes[:, None]).T, full_matrices=False)
    holds: Tensor = 1 / (directions / values.clamp(min=_TINY)[:, None]).norm(dim=0)
    return holds.cpu()


def unfixed(fine: Fit, coarse: Fit) -> Uncertainty:
    """With no data: a doubt if only the network's own error holds some unknown in place."""
    holds, rougher = _holds(fine), _holds(coarse)
    free = (holds < _FREE) | ((holds < _SOFT) & (rougher > _SOFTENING * holds))
    names = [name for name, flag in zip(fine.model.system.problem.unknowns, free) if flag]
    cure = "Each unknown needs a constraint, a spare condition or [data] that depends on it."
    doubts = [f"Nothing fixes {' and '.join(names)}. {cure}"] if names else []
    # The error of a quadrature leaves no residual, so the companion's whole difference counts.
    pairs = zip(fine.unknowns, coarse.unknowns, strict=True)
    return Uncertainty([_LEAST_ERROR * abs(a) + abs(a - b) for a, b in pairs], [], doubts)


def uncertainty(fitted: Fit) -> Uncertainty:
    """From the scatter of the data about the fit."""
    problem, scatter = fitted.model.system.problem, Scatter.of(fitted)
    values = fitted.weights.new_tensor(fitted.unknowns).abs()
    of_fields = scatter.freedom() < scatter.count - 1
    if not fitted.unknowns:
        return Uncertainty([], shaken(fitted, scatter, values.expand(DRAWS, 0), 0.0), [], of_fields)
    slopes = (responses(fitted.model, fitted.weights)[1] * scatter.emphasis).T * values
    _, sizes, directions = torch.linalg.svd(slopes, full_matrices=False)
    axes = directions / sizes.clamp(min=_TINY)[:, None]
    reach, noise = axes.norm(dim=0), scatter.noise(len(values))
    deviations = (values * reach * noise).tolist()
    if loose := [name for name, times in zip(problem.unknowns, reach) if not times < _UNDETERMINED]:
        fault = f"tell {' and '.join(loose)} apart" if loose[1:] else f"determine {loose[0]}"
        doubt = f"The data cannot {fault}. Fix a value, or measure something else."
        return Uncertainty(deviations, [], [doubt])
    # Hadamard's columns are orthogonal, so the draws have the very covariance of the estimate.
    signs = [[(-1) ** (k & n).bit_count() for n in range(len(values))] for k in range(DRAWS)]
    draws = shaken(fitted, scatter, values.new_tensor(signs) @ axes * values * noise, 0.0)
    doubts = [*too_noisy(problem, fitted.unknowns, deviations)]
    return Uncertainty(deviations, draws, doubts, of_fields)


def shaken(fitted: Fit, scatter: Scatter, moves: Tensor, changes: Tensor | float) -> list[Fit]:
    """With the numbers' `moves` `(DRAWS, unknowns)`, the weights' `changes`, and fresh noise."""
    moved = fitted.weights + changes + scatter.shakes()
    if fitted.unknowns:
        moved = moved + torch.tensordot(moves, responses(fitted.model, fitted.weights)[0], 1)
    values = (moves + moves.new_tensor(fitted.unknowns)).tolist()
    return [Fit(fitted.model, weights, True, own) for weights, own in zip(moved, values)]


def too_noisy(
    problem: Problem, values: Sequence[float], deviations: Sequence[float]
) -> Iterator[str]:
    for name, value, deviation in zip(problem.unknowns, values, deviations, strict=True):
        if not deviation < problem.tolerance * abs(value):
            yield (
                f"{name} = {with_error(value, deviation)} is not within the tolerance."
                " That counts the data's noise, so it may take more data or a larger tolerance."
            )
