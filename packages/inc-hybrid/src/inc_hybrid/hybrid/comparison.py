"""Trained correctors against plain solvers, on starts that training never saw."""

import math
import time
from collections.abc import Iterator

import attrs
import torch
from torch import Tensor

from inc_hybrid.correction import Corrected, Step
from inc_hybrid.hybrid.testbed import Testbed
from inc_hybrid.hybrid.trained import Trained
from inc_hybrid.simulation.schedule import Schedule
from pde_core.errors import Diverged

VALID = 0.8
"""A roll-out is valid until its R², averaged over the starts, falls below this."""


@attrs.frozen
class Score:
    """Curves have one entry for each sampled step, and are infinite after a blow-up."""

    mse: Tensor
    r2: Tensor
    valid_steps: int
    drift: float
    """The largest error in the mean of the first channel."""
    seconds: float
    """Processor time for all the starts together."""


@attrs.frozen
class Comparison:
    steps: Tensor
    times: Tensor
    fine_seconds: float
    scores: dict[str, Score]
    """By mode, with "none" for the plain coarse solver; then the other plain solvers."""


@torch.no_grad()
def compare(
    testbed: Testbed, trained: Trained, seed: int = 0, starts: int = 16, rivals: bool = True
) -> Comparison:
    """With `rivals`, also the plain solver at its other orders and on grids up to the fine one."""
    family, cells, dt = testbed.family, testbed.cells, testbed.dt
    start, draws = testbed.starts(starts, "test", seed)
    strides = list(Schedule.dividing((0, testbed.steps), 200, 1).ticks)
    steps = torch.tensor(strides).cumsum(0)

    def sampled(states: Iterator[Tensor]) -> tuple[Tensor, float]:
        began, found = time.process_time(), []
        for state in states:
            found.append(state if state.shape[2:] == cells else family.restrict(state, cells))
        return torch.stack(found), time.process_time() - began

    def marched(stepper: Step) -> Iterator[Tensor]:
        state = family.restrict(start, cells)
        for stride, goal in zip(strides, steps.tolist(), strict=True):
            for index in range(goal - stride, goal) if state.isfinite().any() else ():
                state = stepper(state, testbed.start + index * dt, None)
            yield state

    reference, fine_seconds = sampled(testbed.fine(start, draws, strides))

    def scored(states: Iterator[Tensor]) -> Score:
        return _score(*sampled(states), reference, steps)

    plain = Corrected(testbed.coarse(draws), torch.zeros_like, "none")
    scores = {"none": scored(marched(plain))}
    scores |= {
        mode: scored(marched(trained.stepper(testbed, mode, draws))) for mode in trained.weights
    }
    for order in family.orders if rivals else ():
        if order != testbed.coarse(draws).order:
            scores[f"order {order}"] = scored(marched(testbed.stepper(cells, dt, order, draws)))
    for factor in (2, 4) if rivals else ():
        finer = tuple(factor * count for count in cells)
        if math.prod(finer) < math.prod(testbed.fine_cells):
            states = testbed.resolved(family.restrict(start, finer), draws, strides, None, dt)
            try:
                scores[f"{'x'.join(map(str, finer))} cells"] = scored(states)
            except Diverged:
                continue
    return Comparison(steps, testbed.start + dt * steps.double(), fine_seconds, scores)


def _score(states: Tensor, seconds: float, reference: Tensor, steps: Tensor) -> Score:
    """Both are `(times, starts, channels, *cells)`."""
    found, true = states.flatten(3).cpu(), reference.flatten(3).cpu()
    squares = (found - true).square().nan_to_num(math.inf, math.inf).mean((2, 3))
    r2 = (1 - squares / true.var(3, correction=0).mean(2)).mean(1)
    valid = int((r2 >= VALID).int().cumprod(0).sum())
    drift = (found - true)[:, :, 0].mean(2).abs().nan_to_num(math.inf, math.inf).max()
    return Score(squares.mean(1), r2, int(steps[valid - 1]) if valid else 0, float(drift), seconds)
