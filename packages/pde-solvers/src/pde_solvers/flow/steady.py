"""Find a steady state from a guess or from nothing, and leave one that time would leave."""

import math

from torch import Tensor

from pde_core.errors import Diverged
from pde_solvers.flow.disturbances import Disturbance, growing
from pde_solvers.flow.newton import Newton
from pde_solvers.stepping import Work

TOLERANCE = 1e-8
_ON_THE_WAY = 2e-3
_FIRST_REYNOLDS = 100
"""Newton's method reaches about this far from creeping flow."""
_LONGEST_STRIDE, _SHORTEST_STRIDE = 2.5, 1.02
"""Factors on the Reynolds number from one stage to the next."""
_MOST_STAGES = 60
_MOST_PSEUDO_STEPS = 80
_MOST_DEPARTURES = 4
_SHORT_STEPS = 3
"""Implicit steps in each e-folding of a disturbance. With under 1, they would damp it."""
_SETTLED = 0.02
"""A march has arrived when a step covers under this share of the way so far."""
_NONLINEAR = 0.1
"""A disturbance starts so large that its own effect is this share of its growth."""


def steady_state(
    newton: Newton, guess: Tensor | None, reynolds: float, turnover: float
) -> Work[Tensor]:
    """The vector `(count,)` of a steady state, stable or not, or `Diverged`.

    `reynolds` and `turnover`, the speed over the size of the flow, only set the first strides.
    """
    if (
        guess is not None
        and (found := (yield from newton.converge(guess, 1.0, TOLERANCE, 8))) is not None
    ):
        return found
    if guess is not None and (found := (yield from _relax(newton, guess, turnover))) is not None:
        return found
    reached, inertia = yield from _climb(newton, _FIRST_REYNOLDS / max(reynolds, _FIRST_REYNOLDS))
    if (
        inertia == 1
        and (found := (yield from newton.converge(reached, 1.0, TOLERANCE, 8))) is not None
    ):
        return found
    if (found := (yield from _relax(newton, reached, turnover))) is not None:
        return found
    cells = "x".join(map(str, newton.scheme.staggering.grid.cells))
    raise Diverged(
        f"no steady flow was found on {cells} cells: the search reached {inertia:.0%} of the "
        "Reynolds number. Try more cells, or add a time interval and a start"
    )


def march(newton: Newton, start: Tensor, rate: float) -> Work[Tensor | None]:
    """The steady state that time reaches from `start`, if nothing grows faster than `rate`."""
    vector = start = newton.projected(start)
    damping = least = _SHORT_STEPS * rate
    for _ in range(_MOST_PSEUDO_STEPS):
        trial, ratio, change = _implicit_step(newton, vector, damping)
        yield
        if not ratio < 2:
            damping *= 4
            continue
        vector, damping = trial, max(least, damping / 2)
        way = float(((vector - start) * newton.metric(vector, 1.0)).norm())
        if change * damping / least < _SETTLED * way:
            break
    return (yield from _relax(newton, vector, damping))


def stable_state(newton: Newton, vector: Tensor, turnover: float, start: Tensor) -> Work[Tensor]:
    """Leave a steady state along each real mode that grows, on the side where `start` lies."""
    for _ in range(_MOST_DEPARTURES):
        modes = [mode for mode in growing(newton, vector, turnover) if not mode.frequency]
        if not modes:
            break
        push = _push(newton, vector, modes[0])
        if (push * newton.weights(push) ** 2) @ (start - vector) < 0:
            push = -push
        if (found := (yield from march(newton, vector + push, modes[0].growth))) is None:
            break
        vector = found
    return vector


def _push(newton: Newton, vector: Tensor, mode: Disturbance) -> Tensor:
    """`mode`, as large as it gets while it still grows by itself."""
    weights = newton.weights(mode.shape)
    push = mode.shape * 1e-8 * (float(vector.abs().max()) or 1) / mode.shape.abs().max()
    here = newton.residual(vector, 1.0)
    for _ in range(_MOST_STAGES):
        once, twice = (newton.residual(vector + n * push, 1.0) - here for n in (1, 2))
        if not ((twice - 2 * once) * weights).norm() < _NONLINEAR * (once * weights).norm():
            break
        push = 2 * push
    return push


def _climb(newton: Newton, first: float) -> Work[tuple[Tensor, float]]:
    """Raise the share of advection from creeping flow towards 1, as far as the branch goes."""
    vector, inertia, target, stride = newton.rest(), 0.0, first, _LONGEST_STRIDE
    for _ in range(_MOST_STAGES):
        if (found := (yield from newton.converge(vector, target, _ON_THE_WAY, 4))) is not None:
            vector, inertia, stride = found, target, min(stride**1.2, _LONGEST_STRIDE)
        elif inertia:
            stride = math.sqrt(target / inertia)
        if inertia == 1 or stride < _SHORTEST_STRIDE or target < 1e-3 * first:
            break
        target = min(1.0, inertia * stride) if inertia else target / 4
    return vector, inertia


def _relax(newton: Newton, vector: Tensor, turnover: float) -> Work[Tensor | None]:
    """Implicit steps in pseudo-time, which lengthen as the residual falls. They can pass a fold."""
    vector, damping = newton.projected(vector), turnover
    for _ in range(_MOST_PSEUDO_STEPS):
        trial, ratio, change = _implicit_step(newton, vector, damping)
        yield
        if not ratio < 2:
            damping *= 4
            continue
        vector, damping = trial, damping * min(max(ratio, 0.2), 0.75)
        if damping < 1e-2 * turnover and change < 1e-2:
            if (found := (yield from newton.converge(vector, 1.0, TOLERANCE, 3))) is not None:
                return found
            damping = 0.1 * turnover
    return None


def _implicit_step(newton: Newton, vector: Tensor, damping: float) -> tuple[Tensor, float, float]:
    """The state 1 / `damping` later, the factor on the residual, and the relative change."""
    before = newton.residual(vector, 1.0)
    trial = newton.projected(vector + newton.factorise(vector, 1.0, damping)(before))
    weights, after = newton.metric(trial, 1.0), newton.residual(trial, 1.0)
    ratio = (after * weights).norm() / (before * weights).norm()
    return trial, float(ratio), float(((trial - vector) * weights).norm())
