"""Find a steady state, stable or not, from a guess or from nothing."""

import math

from torch import Tensor

from pde_core.errors import Diverged
from pde_solvers.flow.newton import Newton

TOLERANCE = 1e-8
_ON_THE_WAY = 2e-3
_MOST_STAGES = 60
_MOST_PSEUDO_STEPS = 80


def steady_state(newton: Newton, guess: Tensor | None, reynolds: float, turnover: float) -> Tensor:
    """The vector `(count,)` of a steady state, or `Diverged`.

    `reynolds` and `turnover`, the speed over the size of the flow, only set the first strides.
    """
    if guess is not None and (found := newton.converge(guess, 1.0, TOLERANCE, 8)) is not None:
        return found
    if guess is not None and (found := _relax(newton, guess, turnover)) is not None:
        return found
    reached, inertia = _climb(newton, min(1.0, 100 / max(reynolds, 1.0)))
    if inertia == 1 and (found := newton.converge(reached, 1.0, TOLERANCE, 8)) is not None:
        return found
    if (found := _relax(newton, reached, turnover)) is not None:
        return found
    cells = "x".join(map(str, newton.scheme.staggering.grid.cells))
    raise Diverged(
        f"no steady flow was found on {cells} cells: the search reached {inertia:.0%} of the "
        "Reynolds number. Try more cells, or add a time interval and a start"
    )


def _climb(newton: Newton, first: float) -> tuple[Tensor, float]:
    """Raise the share of advection from creeping flow towards 1, as far as the branch goes."""
    vector, inertia, target, growth = newton.rest(), 0.0, first, 2.5
    for _ in range(_MOST_STAGES):
        if (found := newton.converge(vector, target, _ON_THE_WAY, 4)) is not None:
            vector, inertia, growth = found, target, min(growth**1.2, 2.5)
        elif inertia:
            growth = math.sqrt(target / inertia)
        if inertia == 1 or growth < 1.02 or target < 1e-3 * first:
            break
        target = min(1.0, inertia * growth) if inertia else target / 4
    return vector, inertia


def _relax(newton: Newton, vector: Tensor, turnover: float) -> Tensor | None:
    """Implicit steps in pseudo-time, which lengthen as the residual falls. They can pass a fold."""
    vector, damping = newton.projected(vector), turnover
    residual = newton.residual(vector, 1.0)
    for _ in range(_MOST_PSEUDO_STEPS):
        trial = newton.projected(vector + newton.factorise(vector, 1.0, damping)(residual))
        weights, after = newton.metric(trial, 1.0), newton.residual(trial, 1.0)
        ratio = float((after * weights).norm() / (residual * weights).norm())
        if not ratio < 2:
            damping *= 4
            continue
        change = float(((trial - vector) * weights).norm())
        vector, residual, damping = trial, after, damping * min(max(ratio, 0.2), 0.75)
        if damping < 1e-2 * turnover and change < 1e-2:
            if (found := newton.converge(vector, 1.0, TOLERANCE, 3)) is not None:
                return found
            damping = 0.1 * turnover
    return None
