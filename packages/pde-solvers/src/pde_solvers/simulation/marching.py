"""Step one level through time, a bounded piece of work at a time."""

import functools
import math
from collections.abc import Mapping
from typing import Any, NoReturn

import attrs
import numpy as np
import torch
from torch import Tensor

from pde_core import Diverged, ProblemError, Solution
from pde_core.analysis.grading import AxisFeatures, Grading
from pde_core.runtime.memory import require_memory
from pde_core.verdict.norm import ROUND_OFF
from pde_solvers.grids.interpolation import lagrange_weights
from pde_solvers.simulation.levels import Level, Stored
from pde_solvers.simulation.recording import STENCIL, Recording
from pde_solvers.simulation.schedule import MAX_STEPS, Schedule
from pde_solvers.simulation.settings import SimulateSettings
from pde_solvers.stepping import (
    STEP_BYTES,
    Capturing,
    Cells,
    Family,
    Options,
    Spectral,
    Stepper,
    advance,
    finite_start,
)
from pde_solvers.wrapping import quickest

_PIECE_SECONDS = 0.3
_WORTH_COMPILING = 30.0
_HUGE = 1e100
_PART_OF_A_STEP = 0.382
"""The golden section, which no period divides."""

_ROUGH_START = 1e-3
"""A start with this share in its finest modes has a jump, which no number of them ends."""

_OUTRUN = 1.25
"""A jump releases waves that no cell had. Steps this much too long for them are taken again."""

_MORE, _MORE_AT_SHOCKS = 1.2, 1.03
"""The factor on steps that are too long. Where a stepper is cheap to build, a small one serves."""

_FIRST_STEPS = 32
_OVER_EFFORT = 20
"""A level is given up once it would cost this many times the effort."""


@attrs.frozen
class Position:
    state: Tensor
    interval: int = 0
    step: int = 0
    """Within the interval."""
    calm: float = 0.0
    """The largest size of the state while the step was known to be stable."""
    power: Tensor | None = None
    """With Fourier modes, the sum of the frames' `roughness`."""


class ExplicitMarch:
    """A `Procedure`."""

    def __init__(
        self,
        family: Family,
        schedule: Schedule,
        time: AxisFeatures,
        options: Options,
        given: SimulateSettings,
    ) -> None:
        self.family, self.schedule, self.options = family, schedule, options
        self._time, self._own_step = time, given.dt is not None
        self._graded = given.graded
        self._limit = _OVER_EFFORT * given.effort
        self._stepper = functools.lru_cache(maxsize=4)(self._build)
        self._at: Position | None = None
        self._part = 0.0
        self._stable: tuple[Tensor, int, float] | None = None

    @property
    def within(self) -> float:
        return (self._at.interval + self._part) / len(self.schedule.ticks) if self._at else 0.0

    @property
    def at(self) -> Mapping[str, Any] | None:
        return attrs.asdict(self._at) if self._at else None

    def resume(self, at: Mapping[str, Any] | None) -> None:
        self._at = Position(**{**at, "state": at["state"].to(self.options.device)}) if at else None

    def first_counts(self, finer: float) -> list[int]:
        if self._own_step:
            return list(self.schedule.ticks)
        grading = Grading(self._time, max(round(_FIRST_STEPS * finer), 1), growth=1)
        steps = np.diff(grading.cells_below(np.array(self.schedule.times)))
        return [max(math.ceil(count - 1e-6), 1) for count in steps]

    def cost(self, level: Level, earlier: Level | None) -> float:
        steps = sum(level.counts)
        return steps * self.family.cost(level.cells, self._time.length / steps)

    def advance(self, running: Stored, earlier: Stored | None) -> tuple[int, dict[str, float]]:
        (level, frames), family = running, self.family
        if self._at is None:
            needed = STEP_BYTES * len(family.channels) * math.prod(level.cells)
            require_memory(needed, str(self.options.device), "simulate.cells", "Take fewer.")
            self._at = Position(finite_start(family.initial(level.cells, self.options)))
            frames[0] = self._at.state
        before = self._at
        at = self.onwards(level, before, adapt=level.role != "result" or not self._own_step)
        if at.step == 0:
            frames[at.interval] = at.state
        if isinstance(family, Spectral):
            at = self._with_spectrum(family, level, before, at)
        self._at, self._part = at, at.step / level.counts[before.interval]
        steps = (at.step or level.counts[before.interval]) - before.step
        time = self.time(level, at.interval, at.step)
        return steps, {"time": time, "dt": self._time.length / sum(level.counts)}

    def solution(self, stored: Stored) -> Solution:
        (level, frames), options = stored, self.options
        complete = level.outcome == "finished"
        reached = len(level.counts) if complete else self._at.interval if self._at else 0

        def frame(number: int) -> Tensor:
            if not complete and self._at is None:
                return self.family.initial(level.cells, options)
            return frames[number].to(options.device)

        def in_space(state: Tensor, time: float) -> Solution:
            return self.family.solution(state.cpu(), time, attrs.evolve(options, device="cpu"))

        onwards, counts = functools.partial(self.stepped, level), level.counts[:reached]
        return Recording(
            self.schedule,
            counts,
            level.cells,
            frame,
            onwards,
            in_space,
            options.draws,
            self.family.channels if self._graded else (),
            self._graded,
            self.family.grid(level.cells).faces if isinstance(self.family, Capturing) else {},
        )

    def step_times(self, level: Level) -> Tensor:
        return self.schedule.step_times(level.counts)

    def _with_spectrum(
        self, family: Spectral, level: Level, before: Position, at: Position
    ) -> Position:
        """Note how much the finest modes hold, and how well steps can be interpolated."""
        power = before.power
        if (before.interval, before.step) == (0, 0):
            upper, whole = family.roughness(before.state.cpu())
            level.rough_start = bool((upper > _ROUGH_START**2 * whole).any())
        if at.step == 0:
            upper, whole = power = family.roughness(at.state.cpu()) + (
                0 if power is None else power
            )
            level.unresolved = float((upper / whole).nan_to_num(0).max().sqrt())
        if before.step == 0 and before.interval in (len(level.counts) * n // 3 for n in (1, 2)):
            level.between_steps = max(level.between_steps, self.between_steps(level, before))
        return attrs.evolve(at, power=power)

    def time(self, level: Level, interval: int, step: int = 0) -> float:
        within = step * self.schedule.dt(interval, level.counts[interval]) if step else 0
        return self.schedule.times[interval] + self.schedule.margin + within

    @torch.no_grad()
    def stepped(self, level: Level, state: Tensor, interval: int, step: int, steps: int) -> Tensor:
        dt = self.schedule.dt(interval, level.counts[interval])
        stepper = self._stepper(
            level.cells,
            dt,
            min(len(level.counts) * level.counts[interval], round(self._time.length / dt)),
        )
        return advance(stepper, state, self.time(level, interval, step), steps)

    def onwards(self, level: Level, at: Position, adapt: bool) -> Position:
        """The position one piece later. With `adapt`, `level.counts` rise to stay stable."""
        interval, calm, capturing = at.interval, at.calm, isinstance(self.family, Capturing)
        if at.step == 0:
            calm = self._enter(level, at, adapt)
        while True:
            count = level.counts[interval]
            cost = self.family.cost(level.cells, self.schedule.dt(interval, count))
            steps = min(count - at.step, math.ceil(_PIECE_SECONDS / cost))
            state = self.stepped(level, at.state, interval, at.step, steps)
            finite = state.abs().max() < _HUGE
            if not adapt or (steps < count and (at.step or not capturing)):
                break
            if finite and not (capturing and self._outran(level, interval, state)):
                break
            # Stiffness can set in faster than the frames notice, and a short interval is cheap.
            level.counts[interval] *= 2
            if count * cost > self._limit:
                self._blow_up(level, interval, 0, adapt)
        if not finite:
            state, step = at.state, at.step
            while state.abs().max() < _HUGE and step < at.step + steps:
                state, step = self.stepped(level, state, interval, step, 1), step + 1
            self._blow_up(level, interval, step, adapt)
        if at.step + steps == count:
            return Position(state, interval + 1, 0, calm)
        return Position(state, interval, at.step + steps, calm)

    @torch.no_grad()
    def between_steps(self, level: Level, at: Position) -> float:
        """The relative error of interpolating among the next steps, against a part of a step.

        An exponential integrator can be exact with steps far longer than the period of a wave.
        """
        states, share = [at.state], _PART_OF_A_STEP
        for step in range(STENCIL - 1):
            states.append(self.stepped(level, states[-1], at.interval, step, 1))
        dt = self.schedule.dt(at.interval, level.counts[at.interval])
        true = self.family.stepper(level.cells, share * dt, self.options)(
            at.state, self.time(level, at.interval)
        )
        weights = lagrange_weights(torch.arange(STENCIL).double()[None] - share).to(true)
        values = torch.cat(states).flatten(2).transpose(0, 1)
        misses = (weights @ values - true.flatten(2).transpose(0, 1)).square().mean((1, 2)).sqrt()
        spread, size = values.std((1, 2)), values.abs().amax((1, 2))
        # A channel that is zero but for round-off has no measure of its own.
        spread = spread.where(spread > ROUND_OFF * size, size) + ROUND_OFF * size.max()
        # A run interpolates in the middle of its stencils, which is several times better.
        return float((misses / spread).nan_to_num(0).max()) / 4

    def _outran(self, level: Level, interval: int, state: Tensor) -> bool:
        """Whether the waves of `state` are too fast for the steps that led to it."""
        stable = self._stable_dt(state, interval + 1)
        return self.schedule.dt(interval, level.counts[interval]) > _OUTRUN * stable

    def _stable_dt(self, state: Tensor, frame: int) -> float:
        """The end of one interval is asked about again as the start of the next."""
        if self._stable is None or self._stable[0] is not state or self._stable[1] != frame:
            stable = self.family.stable_dt(state, self.schedule.times[frame], self.options)
            self._stable = state, frame, stable
        return self._stable[2]

    def _build(self, cells: Cells, dt: float, steps: int) -> Stepper:
        """`steps` is how many the run would take, were every interval like this one."""
        stepper, seconds = (
            self.family.stepper(cells, dt, self.options),
            steps * self.family.cost(cells, dt),
        )
        return quickest(stepper, self.options.device, seconds > _WORTH_COMPILING)

    def _enter(self, level: Level, at: Position, adapt: bool) -> float:
        interval, size = at.interval, float(at.state.abs().max())
        stable = self._stable_dt(at.state, interval)
        if not adapt:
            if not at.calm or self.schedule.dt(interval, level.counts[interval]) <= stable:
                return max(at.calm, size)
            # A linear instability can grow for a long time before it overflows.
            if size > 1e4 * at.calm:
                self._blow_up(level, interval, 0, adapt)
            return at.calm
        count = level.counts[interval]
        more = _MORE_AT_SHOCKS if isinstance(self.family, Capturing) else _MORE
        while self.schedule.dt(interval, count) > stable and count < MAX_STEPS:
            count = math.ceil(more * count)
        left = count * (len(level.counts) - interval)
        seconds = left * self.family.cost(level.cells, self.schedule.dt(interval, count))
        if seconds > self._limit or left > MAX_STEPS:
            if interval:
                self._blow_up(level, interval, 0, adapt)
            raise ProblemError(
                f"simulate.effort: the stable step is {stable:.2g}, so the run would take about"
                f" {seconds:.2g} s. Raise the effort, or take fewer cells."
            )
        level.counts[interval] = count
        return max(at.calm, size)

    def _blow_up(self, level: Level, interval: int, step: int, adapt: bool) -> NoReturn:
        dt = self.schedule.dt(interval, level.counts[interval])
        start = self.family.initial(level.cells, self.options)
        stable = self.family.stable_dt(start, self.schedule.start, self.options)
        advice = (
            "Smaller steps did not help, so the equations themselves may have no solution after"
            " that. To make sure, try"
            if adapt
            else "Leave out --dt, or try"
        )
        raise Diverged(
            f"The solution blew up at t = {self.time(level, interval, step):.6g}, with a step of"
            f" {dt:.3g}. {advice} --dt {min(dt / 2, stable):.2g}."
        )
