"""Diagonally implicit Runge-Kutta steps, for waves: backward differences would make those grow.

The method is the L-stable one of order 4 in Hairer and Wanner, Solving Ordinary Differential
Equations II. Its five stages all have τ = h / 4, so one factorisation serves them.
"""

import numpy as np
import torch
from torch import Tensor

from pde_core.geometry.arrays import Floats
from pinn_solver.patchwork.timed.integrator import STEPS, Integrator

_DIAGONAL = 1 / 4
_TABLEAU = (
    (),
    (1 / 2,),
    (17 / 50, -1 / 25),
    (371 / 1360, -137 / 2720, 15 / 544),
    (25 / 24, -49 / 48, 125 / 16, -85 / 12),
)
"""Below the diagonal. The last stage is the step."""

_MISS = (-3 / 16, -27 / 32, 25 / 32, 0, 1 / 4)
"""The weights of the step, less those of one of order 3."""

_OF_MISS = 0.1
"""The share of that difference which is taken as the step's error."""

_COMPANION_STEPS = 10


class RungeKutta(Integrator):
    def _plan(self, restarts: bool, allowed: float) -> tuple[int, Floats]:
        return 4, np.arange(1 + (_COMPANION_STEPS if self._is_companion else STEPS)) / _DIAGONAL

    def step(self) -> bool:
        leg, model = self.leg, self.model
        now, end = leg.times[len(leg.states) - 1 : len(leg.states) + 1]
        last, gains = leg.states[-1], list[Tensor]()
        gain = _DIAGONAL * (last - leg.states[-2:][0])
        for row in _TABLEAU:
            base = last + sum(entry / _DIAGONAL * each for entry, each in zip(row, gains))
            time = min(now + (end - now) * (sum(row) + _DIAGONAL), end)
            if (state := self._solved(time, base, base[0] + gain[0])) is None:
                return False
            gain = state - base
            gains.append(gain)
        miss = torch.stack(gains, -1)[0] @ last.new_tensor(_MISS) / _DIAGONAL
        miss.view(model.shape)[:, model.frozen.forgetful] = 0
        leg.states.append(base + gain)
        leg.errors.append(_OF_MISS * model.distance(miss))
        return True

    def time_error(self) -> float:
        return sum(self.leg.errors)
