"""The seconds that solvers spend in their steps, without what it takes to set them up."""

import time

import torch
from torch import Tensor

from pde_solvers.stepping import Stepper, advance


class Stopwatch:
    def __init__(self) -> None:
        self.seconds = 0.0
        self._ready: set[tuple[object, int]] = set()

    def advance(self, stepper: Stepper, state: Tensor, now: float, steps: int) -> Tensor:
        """The first such call is made twice, as it may build or load a library."""
        if (stepper, steps) not in self._ready:
            self._ready.add((stepper, steps))
            advance(stepper, state, now, steps)
        began = _clock(state.device)
        state = advance(stepper, state, now, steps)
        self.seconds += _clock(state.device) - began
        return state


def _clock(device: torch.device) -> float:
    """Processor time on the CPU. A GPU works on after a call returns, so there it is waited for."""
    if device.type == "cpu":
        return time.process_time()
    torch.cuda.synchronize(device)
    return time.perf_counter()
