"""Backward differences, for problems that diffuse: one stage a step.

With P the polynomial through the last k states, the formula of order k is u_t = P' + (u − P) / τ,
where Σ 1 / (t − t_j) = 1 / τ. For k = 1 that is the sequential correction. The steps of a leg are
spaced so that τ never changes, even while the order rises, and one factorisation serves them all.
"""

import functools

import numpy as np
import torch
from numpy.polynomial import Polynomial
from torch import Tensor

from pde_core.geometry.arrays import Floats
from pinn_solver.patchwork import effort
from pinn_solver.patchwork.timed.integrator import OPENING, STEPS, Integrator
from pinn_solver.patchwork.timed.lagrange import extrapolation

_FIFTH_ORDER = 1e-4
"""Above this error, the fourth order takes as few steps and is the more stable."""

_SURPRISE = 4.0
"""A leg ends early, in its second half, before a step that is so many times over its tolerance."""


@functools.cache
def schedule(order: int, restarts: bool) -> Floats:
    """For τ = 1, the times of the states that a leg sets out from, up to 0, and of its steps.

    >>> schedule(2, False)[:5].round(3).tolist(), schedule(2, True)[:5].round(3).tolist()
    ([-3.0, -1.5, 0.0, 1.5, 3.0], [0.0, 1.0, 2.0, 3.0, 4.618])
    """
    if not restarts:
        return _spacing(order) * np.arange(-order, STEPS + 1.0)
    times = [*np.arange(OPENING + 1.0)]
    while len(times) <= STEPS:
        nodal = Polynomial.fromroots(np.array(times[1:][-order:]) - times[-1])
        times.append(times[-1] + (nodal - nodal.deriv()).roots().real.max())
    return np.array(times)


def _spacing(order: int) -> float:
    """Of even steps, for τ = 1."""
    return sum(1 / count for count in range(1, order + 1))


class BackwardDifferences(Integrator):
    """A restart uses its first state in one step only, as that may disagree with the walls."""

    def _plan(self, restarts: bool, allowed: float) -> tuple[int, Floats]:
        order = 4 + (allowed < _FIFTH_ORDER) - self._is_companion
        return order, schedule(order, restarts)

    def step(self) -> bool:
        leg = self.leg
        number, order, first = len(leg.states), leg.order, len(leg.states) - leg.order - 1
        if leg.restarts:
            order, first = 1 if number <= OPENING else order, max(first, min(number - 1, 1))
        time, times = leg.times[number], leg.times[first:number]
        states = torch.stack(leg.states[first:], -1)
        values, slopes = extrapolation(times[-order:], time)
        base = states[..., -order:] @ states.new_tensor(values - leg.tau * slopes)
        guess = states[0] @ states.new_tensor(extrapolation(times, time)[0])
        stage, state = leg.stage, self._solved(time, base, guess)
        may_stop = not (leg.restarts or self._is_companion) and leg.remaining <= STEPS // 2
        if may_stop and (state is None or self._is_surprising(state[0] - guess)):
            leg.dropped, leg.times, leg.stage = leg.remaining, leg.times[:number], stage
            return True
        if state is None:
            return False
        leg.states.append(state)
        if leg.restarts and number == OPENING and not self._is_companion:
            # Each step of order 1 has added the error τ² u_tt / 2.
            error = torch.stack(leg.states[1:]).diff(2, dim=0)[0] / 2
            leg.states = [each - count * error for count, each in enumerate(leg.states)]
        return True

    def _is_surprising(self, change: Tensor) -> bool:
        leg = self.leg
        return STEPS * self.model.distance(change) / (leg.order + 1) > _SURPRISE * leg.allowed

    def time_error(self) -> float:
        order = self.leg.order
        return STEPS * float(np.mean(self._differences(order + 1))) / (order + 1)

    def opening_error(self) -> float:
        """A layer that the first steps miss dies out anyway. A wave that they damp would not."""
        leg = self.leg
        if not leg.restarts:
            return 0.0
        bend = max(self._differences(2)) / _spacing(leg.order) ** 2
        if not self.solver.frozen.only_diffuses:
            first = torch.stack(leg.states[1 : OPENING + 1]).diff(2, dim=0)[0, 0]
            bend = max(bend, self.model.distance(first))
        return OPENING * bend / 2

    def _differences(self, order: int) -> list[float]:
        """The sizes of some, from a leg's end: by then the kink at its start has died out."""
        times, states, sizes = self.leg.times, self.leg.states, []
        for last in range(len(times) - 1, len(times) - STEPS // (2 + 2 * self.leg.restarts), -2):
            factors = extrapolation(times[last - order : last], times[last])[0]
            before = sum(f * state[0] for f, state in zip(factors, states[last - order : last]))
            sizes.append(self.model.distance(states[last][0] - before))
        self.solver.effort += order * effort.of_passing(states[0].numel())
        return sizes
