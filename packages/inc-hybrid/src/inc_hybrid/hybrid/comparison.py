"""Trained correctors against plain solvers, on starts that training never saw."""

import contextlib
import functools
import math
import time
from collections.abc import Callable, Iterator, Sequence

import attrs
import torch
from torch import Tensor

from inc_hybrid.correction import Corrected, Step
from inc_hybrid.hybrid.scores import Score, StatisticsScore, score_states, score_statistics
from inc_hybrid.hybrid.starts import starts
from inc_hybrid.hybrid.statistics import moments, read_targets
from inc_hybrid.hybrid.testbed import Testbed
from inc_hybrid.hybrid.trained import Trained
from pde_core.errors import Diverged
from pde_solvers.simulation.schedule import Schedule
from pde_solvers.stepping import Cells, Draws, Staggered

Solver = Callable[[], Iterator[Tensor]]
"""Gives its state after each stride."""

_SAMPLES = 200
_SAMPLED_NUMBERS = 1 << 26


@attrs.frozen
class Comparison:
    times: Tensor
    fine_seconds: float | None
    """None where the reference is a table."""
    scores: dict[str, Score | StatisticsScore]
    """By mode, with "none" for the plain coarse solver; then the other plain solvers."""


@torch.no_grad()
def compare(
    testbed: Testbed, trained: Trained, seed: int = 0, count: int | None = None, rivals: bool = True
) -> Comparison:
    """On `count` starts. `rivals` are the plain solver at other orders and on finer grids."""
    if testbed.settings.loss == "statistics":
        return _by_statistics(testbed, trained, seed, count or 1, rivals)
    family, cells = testbed.family, testbed.cells
    start, draws = starts(testbed, count or 16, "test", seed)
    coarse = family.restrict(start, cells)
    samples = min(max(_SAMPLED_NUMBERS // coarse.numel(), 2), _SAMPLES)
    strides = Schedule.dividing((0, testbed.steps), samples, 1).ticks
    steps = torch.tensor(strides).cumsum(0)

    def filtered(state: Tensor) -> Tensor:
        return (state if state.shape[2:] == cells else family.restrict(state, cells)).cpu()

    reference, seconds = _sampled(lambda: testbed.fine(start, draws, strides), filtered)
    solvers = _on_the_coarse_grid(testbed, trained, coarse, draws, strides, rivals)
    for finer in _finer(cells, (2, 3, 4) if rivals else ()):
        if math.prod(finer) < math.prod(testbed.fine_cells):
            state = family.restrict(start, finer)
            solvers[_name(finer)] = functools.partial(testbed.fine, state, draws, strides)
    fluid = family.fluid(cells) if isinstance(family, Staggered) else None
    scores: dict[str, Score | StatisticsScore] = {}
    for name, solver in solvers.items():
        with contextlib.suppress(Diverged):
            scores[name] = score_states(*_sampled(solver, filtered), reference, steps, fluid)
    return Comparison(testbed.time(steps), seconds, scores)


def _by_statistics(
    testbed: Testbed, trained: Trained, seed: int, count: int, rivals: bool
) -> Comparison:
    """Each solver first settles for the whole interval, and is then averaged over as long."""
    family, cells = testbed.family, testbed.cells
    strides = Schedule.dividing((0, testbed.steps), _SAMPLES, 1).ticks * 2
    start, draws = starts(testbed, count, "test", seed)
    coarse, settled = family.restrict(start, cells), slice(len(strides) // 2, None)
    grids = {cells: coarse}
    solvers = _on_the_coarse_grid(testbed, trained, coarse, draws, strides, rivals=False)
    grid_of, fine_seconds = dict.fromkeys(solvers, cells), None
    if not testbed.settings.statistics:
        found, fine_seconds = _sampled(
            lambda: testbed.fine(start, draws, strides), lambda state: family.restrict(state, cells)
        )
        grids[cells] = found[settled].flatten(0, 1)
    for finer in _finer(cells, (1.5,) if rivals and testbed.settings.statistics else ()):
        grids[finer] = starts(testbed, count, "test", seed, cells=finer)[0]
        solvers[_name(finer)] = functools.partial(testbed.fine, grids[finer], draws, strides)
        grid_of[_name(finer)] = finer
    scores: dict[str, Score | StatisticsScore] = {}
    for name, solver in solvers.items():
        with contextlib.suppress(Diverged):
            found, seconds = _sampled(solver, lambda state: moments(state, testbed).mean(0))
            targets = read_targets(testbed, grids[grid_of[name]])
            scores[name] = score_statistics(found[settled], seconds, targets)
    return Comparison(testbed.time(torch.tensor(strides[settled]).cumsum(0)), fine_seconds, scores)


def _on_the_coarse_grid(
    testbed: Testbed,
    trained: Trained,
    start: Tensor,
    draws: Draws,
    strides: Sequence[int],
    rivals: bool,
) -> dict[str, Solver]:
    def marched(stepper: Step) -> Iterator[Tensor]:
        state, done = start, 0
        for stride in strides:
            for index in range(done, done + stride) if state.isfinite().any() else ():
                state = stepper(state, testbed.time(index), None)
            done += stride
            yield state

    plain = testbed.coarse(draws)
    steppers: dict[str, Step] = {"none": Corrected(plain, torch.zeros_like, "none")}
    steppers |= {mode: trained.stepper(testbed, mode, draws) for mode in trained.weights}
    for order in (order for order in testbed.family.orders if rivals and order != plain.order):
        steppers[f"order {order}"] = testbed.coarse(draws, order)
    return {name: functools.partial(marched, stepper) for name, stepper in steppers.items()}


def _finer(cells: Cells, factors: Sequence[float]) -> list[Cells]:
    return [tuple(round(factor * count) for count in cells) for factor in factors]


def _name(cells: Cells) -> str:
    return f"{'x'.join(map(str, cells))} cells"


def _sampled(solver: Solver, keep: Callable[[Tensor], Tensor]) -> tuple[Tensor, float]:
    """What `keep` makes of each state, and the seconds of the solver alone."""
    device = next(solver()).device  # its first step may build a library
    kept, seconds, began = [], 0.0, _clock(device)
    for state in solver():
        seconds += _clock(device) - began
        kept.append(keep(state))
        began = _clock(device)
    return torch.stack(kept), seconds


def _clock(device: torch.device) -> float:
    """Processor time on the CPU. A GPU works on after a call returns, so there it is waited for."""
    if device.type == "cpu":
        return time.process_time()
    torch.cuda.synchronize(device)
    return time.perf_counter()
