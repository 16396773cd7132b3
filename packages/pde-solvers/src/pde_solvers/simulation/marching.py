"""Step one level through time, a bounded piece of work at a time."""

import functools
import math
from typing import NoReturn

import attrs
import torch
from torch import Tensor

from pde_core.errors import Diverged, ProblemError
from pde_solvers.grids.interpolation import lagrange_weights
from pde_solvers.simulation.recording import STENCIL
from pde_solvers.simulation.refinement import Level
from pde_solvers.simulation.schedule import MAX_STEPS, Schedule
from pde_solvers.stepping import Cells, Family, Options, Stepper, advance
from pde_solvers.wrapping import quickest

_PIECE_SECONDS = 0.3
_WORTH_COMPILING = 30.0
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
        self._stepper = functools.lru_cache(maxsize=4)(self._build)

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
        while True:
            count = level.counts[interval]
            cost = self.family.cost(level.cells, self.schedule.dt(interval, count))
            steps = min(count - at.step, math.ceil(_PIECE_SECONDS / cost))
            state = self.advance(level, at.state, interval, at.step, steps)
            if (finite := state.abs().max() < _HUGE) or not adapt or steps < count:
                break
            # Stiffness can set in faster than the frames notice, and a short interval is cheap.
            level.counts[interval] *= 2
        if not finite:
            state, step = at.state, at.step
            while state.abs().max() < _HUGE and step < at.step + steps:
                state, step = self.advance(level, state, interval, step, 1), step + 1
            self._blow_up(level, interval, step, adapt)
        if at.step + steps == count:
            return Position(state, interval + 1, 0, calm)
        return Position(state, interval, at.step + steps, calm)

    @torch.no_grad()
    def between_steps(self, level: Level, at: Position) -> float:
        """The relative error of interpolating among the next steps, against a part of a step.

        An exponential integrator can be exact with steps far longer than the period of a wave.
        """
        states, share = [at.state], 0.382
        for step in range(STENCIL - 1):
            states.append(self.advance(level, states[-1], at.interval, step, 1))
        dt = self.schedule.dt(at.interval, level.counts[at.interval])
        true = self.family.stepper(level.cells, share * dt, self.options)(
            at.state, self.time(level, at.interval)
        )
        weights = lagrange_weights(torch.arange(STENCIL).double()[None] - share).to(true)
        values = torch.cat(states).flatten(2).transpose(0, 1)
        misses = (weights @ values - true.flatten(2).transpose(0, 1)).square().mean((1, 2)).sqrt()
        spread = values.std((1, 2)) + 1e-6 * values.abs().amax((1, 2)) + 1e-9 * values.abs().max()
        # A run interpolates in the middle of its stencils, which is several times better.
        return float((misses / spread).nan_to_num(0).max()) / 4

    def _build(self, cells: Cells, dt: float) -> Stepper:
        stepper = self.family.stepper(cells, dt, self.options)
        seconds = (self.schedule.end - self.schedule.start) / dt * self.family.cost(cells, dt)
        return quickest(stepper, self.options.device, seconds > _WORTH_COMPILING)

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
