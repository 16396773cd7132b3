"""Reference trajectories on the coarse grid, and the windows that training cuts from them."""

import math
from collections.abc import Generator

import attrs
import torch
from torch import Tensor

from inc_hybrid.hybrid.testbed import Testbed
from inc_hybrid.stepping import Draws
from pde_core.errors import Diverged, ProblemError

MAX_BYTES = 1 << 30


@attrs.frozen(eq=False)
class Trajectories:
    states: Tensor
    """`(starts, times, channels, *cells)`, one coarse step apart."""
    draws: Draws

    def windows(
        self, count: int, steps: int, generator: torch.Generator
    ) -> tuple[Tensor, Tensor, Draws]:
        """Random pieces `(steps + 1, count, channels, *cells)`, their first steps, and draws."""
        which = torch.randint(len(self.states), (count,), generator=generator)
        first = torch.randint(self.states.shape[1] - steps, (count,), generator=generator)
        pieces = self.states[which, first + torch.arange(steps + 1)[:, None]]
        return pieces, first, {symbol: values[which] for symbol, values in self.draws.items()}


def horizon_steps(testbed: Testbed) -> int:
    given = testbed.settings
    steps = math.ceil(given.horizon / testbed.dt - 1e-9) if given.horizon else testbed.steps
    size = 8 * given.trajectories * steps * len(testbed.family.channels) * math.prod(testbed.cells)
    if size > MAX_BYTES:
        raise ProblemError(
            f"hybrid.horizon: the training data would take {size >> 20} MB, and the limit is"
            f" {MAX_BYTES >> 20}. Shorten it, or lower hybrid.trajectories."
        )
    if steps < given.unroll:
        raise ProblemError(f"hybrid.unroll: a trajectory has only {steps} steps")
    return steps


def generate(testbed: Testbed, count: int, *purpose: object) -> Generator[float, None, Tensor]:
    """Yields the share that is done now and then, and returns the states."""
    steps = horizon_steps(testbed)
    start, draws = testbed.starts(count, *purpose)
    states = [testbed.family.restrict(start, testbed.cells)]
    for state in testbed.fine(start, draws, [1] * steps):
        states.append(testbed.family.restrict(state, testbed.cells))
        if len(states) % 20 == 0:
            yield len(states) / (steps + 1)
    if not states[-1].isfinite().all():
        raise Diverged("The fine solver blew up in its last steps. Lower hybrid.fine_dt.")
    return torch.stack(states, 1)


def adopted(testbed: Testbed, states: Tensor) -> Tensor:
    """A user's trajectories `(starts, times, channels, *cells)`, checked and on the coarse grid."""
    expected = f"(starts, times, {len(testbed.family.channels)}, at least {testbed.cells})"
    if states.ndim != 3 + len(testbed.cells) or not (
        states.shape[2] == len(testbed.family.channels)
        and all(given >= n for given, n in zip(states.shape[3:], testbed.cells, strict=True))
    ):
        raise ProblemError(f"the states have the shape {tuple(states.shape)}, not {expected}")
    if not states.numel() or not states.isfinite().all():
        raise ProblemError("the states are empty, or not all finite")
    states = states.to(testbed.settings.device, torch.float64)
    if states.shape[3:] == testbed.cells:
        return states
    return torch.stack([testbed.family.restrict(each, testbed.cells) for each in states])
