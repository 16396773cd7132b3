"""A simulation: solve at finer and finer resolutions until two of them agree."""

import functools
import math
from collections.abc import Mapping, MutableMapping, Sequence
from typing import Any

import attrs
import torch
from torch import Tensor

from pde_core.errors import Diverged, ProblemError
from pde_core.problem import Problem
from pde_core.running import Assessment, Solution
from pde_core.runtime.memory import require_memory
from pde_core.runtime.settings import check_device, read_settings
from pde_core.structure import time_orders
from pde_core.symbols import partials
from pde_solvers.fourier.family import FourierFamily
from pde_solvers.grids.resolution import resolving
from pde_solvers.simulation.choice import choose_family
from pde_solvers.simulation.marching import Marcher, Position
from pde_solvers.simulation.probes import Probes
from pde_solvers.simulation.recording import Recording, SteadyState
from pde_solvers.simulation.refinement import Ladder, Level
from pde_solvers.simulation.schedule import Schedule
from pde_solvers.simulation.settings import MAX_CELLS, SimulateSettings, read_cells
from pde_solvers.stepping import STEP_BYTES, Cells, Options
from pde_solvers.volumes.shocks import ShockFamily

_RETRIES = 4


class Simulation:
    """A `Run`. Frames go to `store` as they are made: pass a mapping that lives on disk."""

    threads = 1

    def __init__(self, problem: Problem, store: MutableMapping[str, Tensor] | None = None) -> None:
        self.problem, domain = problem, problem.domain
        self.settings = given = read_settings(
            SimulateSettings, "simulate", problem.settings["simulate"]
        )
        check_device(given.device, "simulate.device")
        self.family = choose_family(problem, given.solver, given.stretch)
        self._refuse_idle_settings()
        self._store = {} if store is None else store
        draws = problem.drawn(torch.Generator().manual_seed(given.seed), 1)
        self._options = Options(given.order, draws, device=given.device if domain.timed else "cpu")
        self._frames = frames = given.frames or (100, 100, 50, 20)[len(domain.space)]
        self._schedule = Schedule.dividing(domain.bounds.get("t", (0, 0)), frames, given.dt)
        self._marcher = Marcher(self.family, self._schedule, self._options, 20 * given.effort)
        self._probes = Probes(problem, frames if domain.timed else 1)
        self._ladder = Ladder(
            fixed_cells=given.cells is not None,
            fixed_dt=given.dt is not None or not domain.timed,
            spectral=isinstance(self.family, FourierFamily),
            shocks=isinstance(self.family, ShockFamily),
            target=given.target or min(self.family.target, problem.tolerance / 2),
            tolerance=problem.tolerance,
            effort=given.effort,
            cost=self._cost,
        )
        self.steps = 0
        self._levels = [self._first_level()]
        self._at: Position | None = None
        self._samples: list[Tensor] = []
        self._reference = self._differences = self._roughness = torch.zeros(0)

    @property
    def filled_settings(self) -> SimulateSettings:
        """The settings with their defaults, but for those that the run finds as it goes."""
        frames = self._frames if self.problem.domain.timed else None
        return attrs.evolve(self.settings, frames=frames)

    @property
    def done(self) -> bool:
        return self._levels[-1].outcome != "running"

    @property
    def progress(self) -> float:
        """The number of levels is not known ahead, so each takes a share of what is left."""
        within = self._at.interval / len(self._schedule.ticks) if self._at else 0
        ratio = 0.1 if self._ladder.fixed_cells and not self._ladder.spectral else 0.7
        return (
            1.0 if self.done else 1 - ratio ** (len(self._levels) - 1) * (1 - (1 - ratio) * within)
        )

    @property
    def cells(self) -> Cells:
        return self._levels[self._result].cells

    @property
    def choices(self) -> Sequence[str]:
        ladder, timed = self._ladder, self.problem.domain.timed
        free = ["cells"] * bool(self.cells and not ladder.fixed_cells)
        free += ["time steps"] * (not ladder.fixed_dt)
        said = [f"Solver: {self.family.description}."]
        if free:
            said.append(f"Choosing the {' and '.join(free)}, for an error of {ladder.target:g}.")
        if timed and (dt := self.settings.dt) and not math.isclose(self._dt(self._levels[0]), dt):
            said.append(f"The step is {self._dt(self._levels[0]):.6g}, to end at the final time.")
        orders = time_orders(equation.residual for equation in self.problem.equations)
        for condition in self.problem.conditions:
            fields = {symbol.field for symbol in partials(condition.residual)}
            if condition.place.initial and not any(map(orders.get, fields)):
                said.append(f"'{condition.text}' is not used: the equations fix that start.")
        return said

    def step(self, spent: float = 0.0) -> Mapping[str, float]:
        level, number = self._levels[-1], len(self._levels) - 1
        try:
            finished = self._march(level) if level.counts else self._solve(level)
        except Diverged as failure:
            self._recover(level, failure)
            finished = False
        row: dict[str, float] = {"level": number, "level_cells": math.prod(level.cells)}
        if level.counts:
            at = self._at or Position(torch.zeros(0))
            row |= {"time": self._marcher.time(level, at.interval, at.step), "dt": self._dt(level)}
        if finished:
            self._finish(level, hurry=spent > 0.25)
        return row

    def run(self) -> "Simulation":
        """Step to the end."""
        while not self.done:
            self.step()
        return self

    def solution(self) -> Solution:
        number, draws = self._result, self._options.draws
        level, frame = self._levels[number], functools.partial(self._frame, number)
        if not level.counts:
            return SteadyState(self._in_space(frame(0), 0.0), level.cells, draws)
        reached = self._at.interval if self._at else 0
        counts = level.counts if level.outcome == "finished" else level.counts[:reached]
        advance = functools.partial(self._marcher.advance, level)
        return Recording(self._schedule, counts, level.cells, frame, advance, self._in_space, draws)

    def assess(self) -> Assessment:
        level = self._levels[self._result]
        error = self._ladder.estimate(self._levels) if self.done else None
        facts: dict[str, Any] = {"solver": self.family.description, "cells": list(level.cells)}
        if level.counts:
            facts |= {"dt": self._dt(level), "time_steps": sum(level.counts)}
        if error is None:
            return Assessment(None, ("No second resolution has run to the end.",), facts)
        return Assessment(error, self._advice() if error > self.problem.tolerance else (), facts)

    def state_dict(self) -> dict[str, Any]:
        return {
            "steps": self.steps,
            "levels": [attrs.asdict(level) for level in self._levels],
            "at": self._at and attrs.asdict(self._at),
            "samples": list(self._samples),
            "reference": self._reference,
            "differences": self._differences,
            "roughness": self._roughness,
        }

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        self.steps, self._samples = state["steps"], list(state["samples"])
        self._levels = [
            Level(**{**each, "counts": list(each["counts"])}) for each in state["levels"]
        ]
        self._reference, self._differences = state["reference"], state["differences"]
        self._roughness, at = state["roughness"], state["at"]
        self._at = at and Position(**{**at, "state": at["state"].to(self._options.device)})

    def _refuse_idle_settings(self) -> None:
        given = self.settings
        for key in ("dt", "order", "frames") if not self.problem.domain.timed else ():
            if getattr(given, key) is not None:
                raise ProblemError(f"simulate.{key}: this problem is steady; remove it")
        if given.order is not None and given.order not in self.family.orders:
            raise ProblemError(f"simulate.order: this solver has the orders {self.family.orders}")

    def _first_level(self) -> Level:
        domain, given = self.problem.domain, self.settings
        cells = first = self.family.first_cells()
        while math.prod(cells) > MAX_CELLS // 2 ** len(cells):
            cells = first = tuple(count // 2 if count == max(cells) else count for count in cells)
        if given.cells is not None:
            cells = read_cells(given.cells, len(domain.space))
        if not domain.timed or given.dt is not None:
            return Level(cells, list(self._schedule.ticks) if domain.timed else [])
        # Given cells get the steps that doubling would have brought them to.
        climbed = 1 if self._ladder.spectral else max(cells, default=1) / max(first, default=1)
        frames = len(self._schedule.ticks)
        steps = max(resolving(self.problem, {"t": 32})["t"], 32 * climbed)
        return Level(cells, [math.ceil(steps / frames)] * frames)

    def _march(self, level: Level) -> bool:
        if self._at is None:
            needed = STEP_BYTES * len(self.family.channels) * math.prod(level.cells)
            require_memory(needed, str(self._options.device), "simulate.cells", "Take fewer.")
            self._at = Position(self.family.initial(level.cells, self._options))
            if not self._at.state.isfinite().all():
                raise ProblemError("conditions.initial: the start is not finite on the grid")
            self._keep(level, self._at.state, 0)
        before = self._at
        adapt = level.role != "result" or not self._ladder.fixed_dt
        at = self._marcher.onwards(level, before, adapt)
        if at.step == 0:
            self._keep(level, at.state, at.interval)
            self._probe(level, at.state, at.interval)
        thirds = (len(level.counts) // 3, len(level.counts) * 2 // 3)
        if self._ladder.spectral and before.step == 0 and before.interval in thirds:
            error = self._marcher.between_steps(level, before)
            level.between_steps = max(level.between_steps, error)
        self._at = at
        self.steps += (at.step or level.counts[before.interval]) - before.step
        return at.interval == len(level.counts)

    def _solve(self, level: Level) -> bool:
        solved = self._levels[self._result].outcome == "finished"
        guess = self._frame(self._result, 0) if solved else None
        state = self.family.steady(level.cells, guess, self._options)
        self._keep(level, state, 0)
        self._probe(level, state, 0)
        self.steps += 1
        return True

    def _keep(self, level: Level, state: Tensor, frame: int) -> None:
        if level.role == "result":
            self._store[f"{len(self._levels) - 1}-{frame}"] = state.cpu()

    def _probe(self, level: Level, state: Tensor, frame: int) -> None:
        solution = self._in_space(state, self._schedule.times[frame])
        self._samples.append(self._probes.sample(solution, frame))
        if isinstance(self.family, FourierFamily):
            earlier = self._roughness if frame > 1 else 0
            upper, whole = self._roughness = earlier + self.family.roughness(state.cpu())
            level.unresolved = float((upper / whole).nan_to_num(0).max().sqrt())

    def _finish(self, level: Level, hurry: bool) -> None:
        samples = torch.stack(self._samples)
        if len(self._reference):
            self._differences = self._probes.differences(self._reference, samples)
            level.difference = float(self._differences.square().mean(0).sqrt().max())
        if level.role == "result":
            self._reference = samples
        level.outcome = "finished"
        self._begin(None if hurry else self._ladder.following(self._levels))

    def _recover(self, level: Level, failure: Diverged) -> None:
        """Try finer after a blow-up, unless the user's own step or the equations are at fault."""
        finer = self._ladder.refined(level)
        if level.counts and not finer and not self._ladder.fixed_dt:
            finer = Level(level.cells, [2 * count for count in level.counts])
        failures = sum(each.outcome == "failed" for each in self._levels)
        solved = self._levels[self._result].outcome == "finished"
        own_step = self.settings.dt is not None
        if level.role != "result":
            level.outcome = "failed"
            self._begin(self._ladder.following(self._levels))
        elif own_step and solved:
            level.outcome = "failed"
            result = self._levels[self._result]
            self._begin(Level(result.cells, [2 * count for count in result.counts], "coarser"))
        elif finer and not own_step and failures < _RETRIES and self._ladder.affords(finer):
            level.outcome = "failed"
            self._begin(finer)
        else:
            raise failure

    def _begin(self, level: Level | None) -> None:
        self._at, self._samples = None, []
        if level is not None:
            self._levels.append(level)
            return
        for key in [key for key in self._store if not key.startswith(f"{self._result}-")]:
            del self._store[key]

    @property
    def _result(self) -> int:
        """The number of the latest result that finished, or else of the running level."""
        finished = [(each.role, each.outcome) == ("result", "finished") for each in self._levels]
        return max((n for n, flag in enumerate(finished) if flag), default=len(finished) - 1)

    def _frame(self, number: int, frame: int) -> Tensor:
        level = self._levels[number]
        if level.counts and not frame and (level.outcome, self._at) == ("running", None):
            return self.family.initial(level.cells, self._options)
        try:
            return self._store[f"{number}-{frame}"].to(self._options.device)
        except KeyError:
            raise ProblemError(
                f"the run has not stored frame {number}-{frame}, or has lost it"
            ) from None

    def _in_space(self, state: Tensor, time: float) -> Solution:
        return self.family.solution(state.cpu(), time, attrs.evolve(self._options, device="cpu"))

    def _cost(self, level: Level) -> float:
        return self._marcher.cost(level) if level.counts else self.family.cost(level.cells, None)

    def _dt(self, level: Level) -> float:
        return (self._schedule.end - self._schedule.start) / sum(level.counts)

    def _advice(self) -> tuple[str, ...]:
        if self._levels[self._result].between_steps > self.problem.tolerance / 2:
            return ("The steps are too long to follow the solution between them: shorten --dt.",)
        worst = self._differences.square().sum(0).argmax()
        said = f"The last two resolutions differ most in {self.problem.fields[worst]}"
        apart = (self._differences[:, worst] > self.problem.tolerance).nonzero()
        if self.problem.domain.timed and len(apart) and apart[0]:
            said += f", and agree only up to t = {self._schedule.times[apart[0]]:.4g}"
        given = self.settings.cells is not None or self.settings.dt is not None
        fix = "Leave out --cells and --dt, or refine them" if given else "Raise simulate.effort"
        return (f"{said}.", f"{fix}. If the solution is chaotic, no resolution will follow it.")
