"""Trained correctors against plain solvers, on starts and parameters that training never saw."""

import contextlib
import functools
import itertools
import math
from collections.abc import Callable, Iterator, Mapping, Sequence

import attrs
import torch
from torch import Tensor

from inc_hybrid.correction import MODES, Mode
from inc_hybrid.hybrid.cases import Values
from inc_hybrid.hybrid.payoff import Payoff, Point, payoff
from inc_hybrid.hybrid.scores import Score, StatisticsScore, score_states, score_statistics, worst
from inc_hybrid.hybrid.starts import fresh_starts, starts
from inc_hybrid.hybrid.statistics import moments, read_targets
from inc_hybrid.hybrid.stopwatch import Stopwatch
from inc_hybrid.hybrid.testbed import Testbed, seeded
from inc_hybrid.hybrid.trained import Trained
from pde_core.errors import Diverged
from pde_solvers.simulation.schedule import Schedule
from pde_solvers.stepping import Cells, Draws, Staggered, Stepper

Scores = dict[str, Score | StatisticsScore]

FINE = "fine"
MEASURES = ("rollout_mse", "mean_flow_mse")
"""The errors at which costs are compared."""
_SAMPLES = 200
_SAMPLED_NUMBERS = 1 << 26
_STARTS, _MOST_CASES = 16, 8
_FINER = (1.5, 2, 3, 4, 6, 8, 12, 16, 24, 32)
"""The plain grids that are tried, in turn, by their cells along each axis over the coarse one's."""
_FINER_THAN_A_TABLE = (1.5, 2)


@attrs.frozen
class Comparison:
    times: Tensor
    fine_seconds: float | None
    """None where the reference is a table."""
    scores: Scores
    """By mode, with "none" for the plain coarse solver; then the other plain solvers."""
    runs: int
    """How many the seconds are of."""
    values: Sequence[Values]
    """Those of the parameters in each case."""

    def payoffs(self) -> dict[str, dict[str, Payoff]]:
        """By measure, and then by mode."""
        found: dict[str, dict[str, Payoff]] = {}
        for measure in (each for each in MEASURES if each in self.scores["none"].figures):
            points = {n: Point(s.seconds, s.figures[measure]) for n, s in self.scores.items()}
            learned = {mode: points.pop(mode) for mode in [*points] if mode in MODES[1:]}
            points |= {} if self.fine_seconds is None else {FINE: Point(self.fine_seconds, 0.0)}
            found[measure] = {mode: payoff(own, points) for mode, own in learned.items()}
        return found


@attrs.frozen(eq=False)
class _Trial:
    """The starts of one case, on the fine grid."""

    case: Testbed
    start: Tensor
    draws: Draws


Solver = Callable[[_Trial, Stopwatch], Iterator[Tensor]]
"""Gives its state after each stride."""


@torch.no_grad()
def compare(
    testbed: Testbed,
    trained: Trained,
    seed: int = 0,
    count: int | None = None,
    rivals: bool = True,
    held: Mapping[str, float | str] | None = None,
    cases: int | None = None,
) -> Comparison:
    """On `count` starts, which share so many `cases` of the parameters that are not `held`.

    `rivals` are the plain solver at other orders, and on ever finer grids until one is as accurate.
    """
    by_statistics = testbed.settings.loss == "statistics"
    count = count or (1 if by_statistics else _STARTS)
    values, trials = [testbed.cases.read(held or {})], []
    if values[0].keys() < testbed.cases.ranges.keys():
        drawn = testbed.cases.for_tests(min(cases or _MOST_CASES, count), seeded("cases", seed))
        values = [{**each, **values[0]} for each in drawn]
    for number, case in enumerate(map(testbed.at, values)):
        purpose = (seed, number) if number else (seed,)
        trials.append(_Trial(case, *fresh_starts(case, math.ceil(count / len(values)), *purpose)))
    contest = (_ByStatistics if by_statistics else _ByStates)(testbed, trials)
    scores: Scores = {}
    found = Comparison(contest.times, contest.fine_seconds, scores, contest.runs, values)
    for name, stepper in _coarse_steppers(testbed, trained, rivals and not by_statistics).items():
        scores[name] = contest.score(functools.partial(_coarse, stepper, contest.strides))
    for cells in contest.grids if rivals else ():
        named = [each.rival for by_mode in found.payoffs().values() for each in by_mode.values()]
        if not {None, FINE} & {*named}:
            break
        for name, score in contest.plain_scores(cells):
            scores[name] = score
    return found


def _coarse_steppers(
    testbed: Testbed, trained: Trained, orders: bool
) -> dict[str, Callable[[_Trial], Stepper]]:
    def plain(order: int | None, trial: _Trial) -> Stepper:
        return trial.case.coarse(trial.draws, order)

    def corrected(mode: Mode, trial: _Trial) -> Stepper:
        return trained.stepper(trial.case, mode, trial.draws)

    steppers: dict[str, Callable[[_Trial], Stepper]] = {"none": functools.partial(plain, None)}
    steppers |= {mode: functools.partial(corrected, mode) for mode in trained.weights}
    own = testbed.coarse(testbed.problem.one_draw(), brief=True).order
    others = [order for order in testbed.family.orders if orders and order != own]
    return steppers | {f"order {order}": functools.partial(plain, order) for order in others}


def _coarse(
    stepper_for: Callable[[_Trial], Stepper],
    strides: Sequence[int],
    trial: _Trial,
    watch: Stopwatch,
) -> Iterator[Tensor]:
    case, stepper = trial.case, stepper_for(trial)
    state = case.family.restrict(trial.start, case.cells)
    for done, stride in zip(itertools.accumulate(strides, initial=0), strides, strict=False):
        if state.isfinite().any():
            state = watch.advance(stepper, state, case.time(done), stride)
        yield state


def _plain(strides: Sequence[int], trial: _Trial, watch: Stopwatch) -> Iterator[Tensor]:
    """The fine solver, on the grid of the trial's starts."""
    return trial.case.fine(trial.start, trial.draws, strides, advance=watch.advance)


def _filtered(trial: _Trial, state: Tensor) -> Tensor:
    cells = trial.case.cells
    return state if state.shape[2:] == cells else trial.case.family.restrict(state, cells)


def _sampled(
    trials: Sequence[_Trial], solver: Solver, keep: Callable[[_Trial, Tensor], Tensor]
) -> tuple[list[Tensor], float]:
    """For each trial, what `keep` makes of each state; and the seconds of the solver alone."""
    watch = Stopwatch()
    kept = [torch.stack([keep(each, state) for state in solver(each, watch)]) for each in trials]
    return kept, watch.seconds


def _finer(testbed: Testbed, factors: Sequence[float]) -> list[Cells]:
    return [tuple(round(factor * count) for count in testbed.cells) for factor in factors]


def _below_the_fine(testbed: Testbed) -> list[Cells]:
    """The last lies midway between the one before and the fine grid."""
    most = (math.prod(testbed.fine_cells) / math.prod(testbed.cells)) ** (1 / len(testbed.cells))
    factors = [factor for factor in _FINER if factor < most - 1e-9]
    return _finer(testbed, [*factors, (factors[-1] + most) / 2] if factors else [])


def _name(cells: Cells) -> str:
    return f"{'x'.join(map(str, cells))} cells"


class _ByStates:
    """Each solver follows the fine one over the problem's interval."""

    def __init__(self, testbed: Testbed, trials: Sequence[_Trial]) -> None:
        self._trials, self.runs = trials, sum(len(trial.start) for trial in trials)
        numbers = self.runs * len(testbed.family.channels) * math.prod(testbed.cells)
        samples = min(max(_SAMPLED_NUMBERS // numbers, 2), _SAMPLES)
        self.strides = Schedule.dividing((0, testbed.steps), samples, 1).ticks
        self._steps = torch.tensor(self.strides).cumsum(0)
        self.times, self.grids = testbed.time(self._steps), _below_the_fine(testbed)
        self._fine = functools.partial(_plain, self.strides)
        self._reference, self.fine_seconds = self._states(trials, self._fine)
        self._counted = torch.cat([self._mask(trial) for trial in trials])

    def score(self, solver: Solver, trials: Sequence[_Trial] = ()) -> Score:
        found = self._states(trials or self._trials, solver)
        return score_states(*found, self._reference, self._steps, self._counted)

    def plain_scores(self, cells: Cells) -> Iterator[tuple[str, Score]]:
        """With the fine solver's steps, and with the longest stable ones if those differ."""
        trials = [
            attrs.evolve(each, start=each.case.family.restrict(each.start, cells))
            for each in self._trials
        ]
        hasty = [
            attrs.evolve(each, case=each.case.changed(fine_dt=each.case.dt)) for each in trials
        ]
        parts = {
            each.case.fine_parts(each.start, each.case.start, each.draws)
            for each in (trials[0], hasty[0])
        }
        named = [(_name(cells), trials), (f"{_name(cells)}, long steps", hasty)]
        for name, own in named[: len(parts)]:
            with contextlib.suppress(Diverged):
                yield name, self.score(self._fine, own)

    @staticmethod
    def _states(trials: Sequence[_Trial], solver: Solver) -> tuple[Tensor, float]:
        kept, seconds = _sampled(trials, solver, lambda *pair: _filtered(*pair).cpu())
        return torch.cat(kept, 1), seconds

    @staticmethod
    def _mask(trial: _Trial) -> Tensor:
        family, mask = trial.case.family, trial.case.scored
        mask = mask * family.fluid(trial.case.cells) if isinstance(family, Staggered) else mask
        return mask.expand(*trial.start.shape[:2], *trial.case.cells)


class _ByStatistics:
    """Each solver first settles for the whole interval, and is then averaged over as long.

    Each start is scored by itself, and the worst counts.
    """

    def __init__(self, testbed: Testbed, trials: Sequence[_Trial]) -> None:
        self._trials, self.runs = trials, sum(len(trial.start) for trial in trials)
        once = Schedule.dividing((0, testbed.steps), _SAMPLES, 1).ticks
        self.strides, self._settled = once * 2, slice(len(once), None)
        self.times = testbed.time(torch.tensor(once).cumsum(0))
        self._fine = functools.partial(_plain, self.strides)
        self._stated = bool(testbed.settings.statistics)
        self.fine_seconds: float | None = None
        if self._stated:
            self.grids = _finer(testbed, _FINER_THAN_A_TABLE)
            typical = [_filtered(trial, trial.start) for trial in trials]
        else:
            self.grids = _below_the_fine(testbed)
            found, self.fine_seconds = _sampled(trials, self._fine, _filtered)
            typical = [each[self._settled].flatten(0, 1) for each in found]
        self._targets = [read_targets(t.case, states) for t, states in zip(trials, typical)]

    def score(self, solver: Solver, trials: Sequence[_Trial] = ()) -> StatisticsScore:
        """A table is read on the grid of the `trials`. The fine solver's profiles are coarse."""
        on_own_grid = bool(trials) and self._stated
        targets = [read_targets(t.case, t.start) for t in trials] if on_own_grid else self._targets

        def keep(trial: _Trial, state: Tensor) -> Tensor:
            return moments(state if on_own_grid else _filtered(trial, state), trial.case)

        found, seconds = _sampled(trials or self._trials, solver, keep)
        runs = [(run, own) for each, own in zip(found, targets) for run in each.unbind(1)]
        seconds *= self.runs / len(runs)
        return worst([score_statistics(run[self._settled], seconds, own) for run, own in runs])

    def plain_scores(self, cells: Cells) -> Iterator[tuple[str, StatisticsScore]]:
        """From one start of each case, as a finer grid costs much."""
        with contextlib.suppress(Diverged):
            trials = [
                _Trial(each.case, *starts(each.case, 1, "rival", cells=cells))
                for each in self._trials
            ]
            yield _name(cells), self.score(self._fine, trials)
