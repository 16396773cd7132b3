"""Step one level through time, a bounded piece of work at a time."""

import functools
import math
from typing import NoReturn

import attrs
import torch
from torch import Tensor

from inc_hybrid.simulation.refinement import Level
from inc_hybrid.simulation.schedule import MAX_STEPS, Schedule
from inc_hybrid.stepping import Family, Options, advance
from pde_core.errors import Diverged, ProblemError

_PIECE_SECONDS = 0.3
_HUGE = 1e100


@attrs.frozen
class Position:
    state: Tensor
    interval: int = 0
    step: int = 0
    """Within the interval."""
    calm: float = 0.0
    """The largest size of the state while the step was known to be stable."""


class Marcher:
    def __init__(self, family: Family, schedule: Schedule, options: Options, limit: float) -> None:
        """`limit` is the cost in nominal seconds past which a level is given up."""
        self.family, self.schedule, self.options, self._limit = family, schedule, options, limit
        self._stepper = functools.lru_cache(maxsize=4)(
            lambda cells, dt: family.stepper(cells, dt, options)
        )

    def time(self, level: Level, interval: int, step: int = 0) -> float:
        within = step * self.schedule.dt(interval, level.counts[interval]) if step else 0
        return self.schedule.times[interval] + within

    def cost(self, level: Level) -> float:
        steps = sum(level.counts)
        return steps * self.family.cost(
            level.cells, (self.schedule.end - self.schedule.start) / steps
        )

    @torch.no_grad()
    def advance(self, level: Level, state: Tensor, interval: int, step: int, steps: int) -> Tensor:
        stepper = self._stepper(level.cells, self.schedule.dt(interval, level.counts[interval]))
        return advance(stepper, state, self.time(level, interval, step), steps)

    def onwards(self, level: Level, at: Position, adapt: bool) -> Position:
        """The position one piece later. With `adapt`, `level.counts` rise to stay stable."""
        interval, calm = at.interval, at.calm
        if at.step == 0:
            calm = self._enter(level, at, adapt)
        count = level.counts[interval]
        cost = self.family.cost(level.cells, self.schedule.dt(interval, count))
        steps = min(count - at.step, math.ceil(_PIECE_SECONDS / cost))
        state = self.advance(level, at.state, interval, at.step, steps)
        if not state.abs().max() < _HUGE:
            state, step = at.state, at.step
            while state.abs().max() < _HUGE and step < at.step + steps:
                state, step = self.advance(level, state, interval, step, 1), step + 1
            self._blow_up(level, interval, step, adapt)
        if at.step + steps == count:
            return Position(state, interval + 1, 0, calm)
        return Position(state, interval, at.step + steps, calm)

    def _enter(self, level: Level, at: Position, adapt: bool) -> float:
        interval, size = at.interval, float(at.state.abs().max())
        stable = self.family.stable_dt(at.state, self.schedule.times[interval], self.options)
        if not adapt:
            if not at.calm or self.schedule.dt(interval, level.counts[interval]) <= stable:
                return max(at.calm, size)
            # A linear instability can grow for a long time before it overflows.
            if size > 1e4 * at.calm:
                self._blow_up(level, interval, 0, adapt)
            return at.calm
        count = level.counts[interval]
        while self.schedule.dt(interval, count) > stable and count < MAX_STEPS:
            count = math.ceil(1.2 * count)
        left = count * (len(level.counts) - interval)
        seconds = left * self.family.cost(level.cells, self.schedule.dt(interval, count))
        if seconds > self._limit or left > MAX_STEPS:
            if interval:
                self._blow_up(level, interval, 0, adapt)
            raise ProblemError(
                f"simulate.effort: the stable step is {stable:.2g}, so the run would take about"
                f" {seconds:.2g} s. Raise the effort, take fewer cells, or use `corrix solve`."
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
