"""A simulation: solve at finer and finer resolutions until fields and quantities agree."""

import copy
import math
from collections.abc import Mapping, MutableMapping, Sequence
from typing import Any

import attrs
from torch import Tensor

from pde_core import Diverged, Problem, ProblemError, find_features, partials
from pde_core.analysis.surfaces import curved_levels
from pde_core.analysis.travelling import carried
from pde_core.running import Assessment, Companion, Solution, frames_of
from pde_core.runtime.settings import check_device, read_settings
from pde_core.verdict.determined import missing_conditions
from pde_core.verdict.norm import Norm, Probes
from pde_core.verdict.quantities import amounts, measure
from pde_solvers.characteristics.family import CharacteristicFamily
from pde_solvers.simulation import advice
from pde_solvers.simulation.choice import choose_family
from pde_solvers.simulation.forecast import share_of_the_rest
from pde_solvers.simulation.integrating import ImplicitMarch
from pde_solvers.simulation.levels import Frames, Level, Procedure, Stored
from pde_solvers.simulation.marching import ExplicitMarch
from pde_solvers.simulation.refinement import Ladder
from pde_solvers.simulation.schedule import Schedule
from pde_solvers.simulation.settings import MAX_CELLS, SimulateSettings, read_cells
from pde_solvers.simulation.settling import SteadySolve
from pde_solvers.simulation.tracing import Tracing
from pde_solvers.stepping import Capturing, Cells, Fitting, Options, Spectral
from pde_solvers.volumes.fronts import FrontFamily
from pde_solvers.volumes.graded import GradedFamily

_RETRIES, _ENOUGH_TO_TELL = 4, 3
_FRAMES = (100, 100, 50, 20)
"""By the number of space dimensions."""

_HURRY = 0.25
"""Once this share of a time budget is gone, no further level begins."""

_ROOM_TO_REFINE = 32
"""A first level that its features made finer may cost at most 1/this of the effort."""


class Simulation:
    """A `Run`. Frames go to `store` as they are made: pass a mapping that lives on disk."""

    threads = 1

    def __init__(self, problem: Problem, store: MutableMapping[str, Tensor] | None = None) -> None:
        self.problem, domain = problem, problem.domain
        self.settings = given = read_settings(
            SimulateSettings, "simulate", problem.settings["simulate"]
        )
        check_device(given.device, "simulate.device")
        draws = problem.one_draw(given.seed)
        self._features = find_features(problem, draws)
        explicit = domain.timed and (given.dt or given.order or given.device != "cpu")
        followed = self._features if given.graded else None
        gridless = not explicit and given.cells is None and given.solver == "auto"
        self.family = choose_family(
            problem, given.solver, given.stretch, followed, bool(explicit), gridless
        )
        self._refuse_idle_settings()
        self._store = {} if store is None else store
        self._options = Options(given.order, draws, device=given.device if domain.timed else "cpu")
        self._frames = given.frames or _FRAMES[len(domain.space)]
        self._procedure = self._chosen_procedure(self._options)
        graded = isinstance(self.family, GradedFamily | CharacteristicFamily)
        self._ladder = Ladder(
            fixed_cells=given.cells is not None,
            fixed_dt=given.dt is not None or graded or not domain.timed,
            spectral=isinstance(self.family, Spectral),
            graded=graded,
            fronts=isinstance(self.family, Capturing | FrontFamily),
            staircase=graded and bool(curved_levels(problem)),
            target=given.target or min(self.family.target, problem.tolerance / 2),
            tolerance=problem.tolerance,
            effort=given.effort,
            cost=lambda level: self._procedure.cost(level, (self._latest or [None])[0]),
        )
        self.steps = 0
        self._levels = [self._first_level()]
        self._foresee(0.0)
        self._worst: dict[str, Any] = {}
        self._readings: dict[int, dict[str, Tensor]] = {}
        self._norm: Norm | None = None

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
        if self.done:
            return 1.0
        start, end = self._levels[-1].progress
        return start + (end - start) * self._procedure.within

    @property
    def cells(self) -> Cells:
        return self._result[0].cells

    @property
    def choices(self) -> Sequence[str]:
        ladder, first = self._ladder, self._levels[0]
        free = ["cells"] if self.cells and not ladder.fixed_cells else []
        if (ladder.graded and self.problem.domain.timed) or not ladder.fixed_dt:
            free.append("time steps")
        said = [f"Solver: {self.family.description}."]
        if free:
            said.append(f"Choosing the {' and '.join(free)}, for an error of {ladder.target:g}.")
        if (dt := self.settings.dt) and not math.isclose(self._dt(first), dt):
            said.append(f"The step is {self._dt(first):.6g}, to end at the final time.")
        orders = self.problem.time_orders
        for condition in self.problem.conditions:
            fields = {symbol.field for symbol in partials(condition.residual)}
            if condition.place.initial and not any(map(orders.get, fields)):
                said.append(f"'{condition.text}' is not used: the equations fix that start.")
        return said

    def step(self, spent: float = 0.0) -> Mapping[str, float]:
        running = level, frames = self._stored(len(self._levels) - 1)
        try:
            steps, row = self._procedure.advance(running, self._latest)
        except Diverged as failure:
            self._recover(level, failure)
            return {}
        self.steps += steps
        if self._procedure.within == 1:
            self._measure(running)
            level.outcome = "finished"
            onwards = spent <= _HURRY and not self._is_futile(running)
            self._begin(self._ladder.following(self._levels) if onwards else None)
        return (
            {"level": frames.number, "level_cells": math.prod(level.cells), **row} if steps else {}
        )

    def run(self) -> "Simulation":
        """Step to the end."""
        while not self.done:
            self.step()
        return self

    def solution(self) -> Solution:
        return self._procedure.solution(self._result)

    def assess(self) -> Assessment:
        (level, frames), ladder, levels = self._result, self._ladder, self._levels
        error = ladder.estimate(levels) if self.done else None
        facts: dict[str, Any] = {"solver": self.family.description, "cells": list(level.cells)}
        if level.counts:
            facts |= {"dt": self._dt(level), "time_steps": sum(level.counts)}
        if error is None:
            return Assessment(None, ("No second resolution has run to the end.",), facts)
        reasons = () if self.problem.domain.timed else self.family.remarks(frames[0], self._options)
        doubts = advice.doubts(level, ladder.is_singular(levels))
        if level.unseen or ladder.falls_short(levels):
            reasons += advice.on_resolution(
                self.problem, self.settings, levels, level, error, self._worst
            )
        companions: tuple[Companion, ...] = ()
        if other := self._companion:
            apart = (level if other[0].role == "result" else other[0]).difference
            factor = error / apart if apart else 1.0
            companions = (Companion(self._procedure.solution(other), factor),)
        return Assessment(error, reasons, facts, companions, ladder.quantity_errors(levels), doubts)

    def state_dict(self) -> dict[str, Any]:
        levels = [attrs.asdict(level) for level in self._levels]
        return {
            "steps": self.steps,
            "levels": levels,
            "at": self._procedure.at,
            "worst": self._worst,
        }

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        self.steps, self._worst, self._readings = state["steps"], dict(state["worst"]), {}
        self._levels = [Level(**copy.deepcopy(each)) for each in state["levels"]]
        self._procedure.resume(state["at"])

    def _refuse_idle_settings(self) -> None:
        given = self.settings
        for key in ("dt", "order", "frames") if not self.problem.domain.timed else ():
            if getattr(given, key) is not None:
                raise ProblemError(f"simulate.{key}: this problem is steady; remove it")
        if given.order is not None and given.order not in self.family.orders:
            raise ProblemError(f"simulate.order: this solver has the orders {self.family.orders}")

    def _chosen_procedure(self, options: Options) -> Procedure:
        given, family = self.settings, self.family
        if not self.problem.domain.timed:
            return SteadySolve(family, options)
        if isinstance(family, CharacteristicFamily):
            return Tracing(family.waves, self._features, options)
        time = self._features["t"]
        if isinstance(family, GradedFamily):
            return ImplicitMarch(family, time, options, given.effort)
        if given.graded and given.dt is None:
            schedule = Schedule.following(time, self._frames)
        else:
            schedule = Schedule.dividing((time.low, time.high), self._frames, given.dt)
        return ExplicitMarch(family, schedule, time, options, given)

    def _first_level(self) -> Level:
        given, procedure = self.settings, self._procedure
        if isinstance(procedure, Tracing):
            return Level((), [])
        cells, counts = self.family.first_cells(), procedure.first_counts(1)
        if isinstance(self.family, Capturing):
            cells = self.family.cells_for(self._features["t"].length / self._frames, self._options)
        most = MAX_CELLS // (4 if self._ladder.graded else 2 ** len(cells))
        while math.prod(cells) > most or (
            max(cells, default=0) > 128
            and procedure.cost(Level(cells, counts), None) > given.effort / _ROOM_TO_REFINE
        ):
            cells = tuple(count // 2 if count == max(cells) else count for count in cells)
        if given.cells is None:
            return Level(cells, counts)
        # Given cells get the steps that refining would have brought them to.
        own = read_cells(given.cells, len(cells))
        finer = 1 if self._ladder.spectral else max(own) / max(cells)
        return Level(own, procedure.first_counts(finer), finer)

    def _measure(self, running: Stored) -> None:
        """Compare a level that is complete with the result before it, and take its quantities."""
        (level, frames), problem = running, self.problem
        solution = self._procedure.solution(running)
        if earlier := self._latest:
            if self._norm is None:
                self._norm = Norm(problem, self._probes(solution))
            probes = self._norm.probes
            before = self._readings.get(earlier[1].number)
            before = before or probes.read(self._procedure.solution(earlier), problem.fields)
            now = probes.read(solution, problem.fields)
            errors = self._norm.errors(before, now)
            level.difference = max(errors.values())
            self._worst = advice.where_apart(self._norm, before, now, errors)
            self._readings = {earlier[1].number: before, frames.number: now}
        if self._ladder.fronts and len(level.cells) > 1:
            level.idle = advice.idle_axes(problem, self._features, solution)
        level.quantities = {
            name: [a.value, a.gross] for name, a in amounts(problem, solution).items()
        }
        if isinstance(self.family, Fitting) and self.family.has_second_fit(level.cells):
            second = self._chosen_procedure(attrs.evolve(self._options, second_fit=True))
            values = measure(
                problem, second.solution((attrs.evolve(level, outcome="finished"), frames))
            )
            level.misfits = {name: abs(values[name] - level.quantities[name][0]) for name in values}
        axes = self.family.grid(level.cells).axes if level.cells else ()
        faces = {axis.name: axis.faces for axis in axes}
        if (times := self._procedure.step_times(level)) is not None:
            faces["t"] = times
        level.too_coarse, level.unseen = advice.unseen(self._features, faces, problem.domain.names)

    def _probes(self, solution: Solution) -> Probes:
        domain, frames = self.problem.domain, frames_of(solution)
        probes = Probes.of(domain, self._features, frames)
        if isinstance(self._procedure, Tracing):
            times = probes.points[:, -1].unique().tolist()
            return Probes.of(domain, carried(self.problem, self._features, times), frames)
        return probes

    def _is_futile(self, finished: Stored) -> bool:
        """Where a condition is missing, no further level makes the answer the only one."""
        if len(self._levels) != _ENOUGH_TO_TELL:
            return False
        solution = self._procedure.solution(finished)
        return bool(missing_conditions(self.problem, solution, self._features))

    def _recover(self, level: Level, failure: Diverged) -> None:
        """Try finer after a blow-up, unless the user's own step or the equations are at fault."""
        ladder, latest, own_step = self._ladder, self._latest, self.settings.dt is not None
        finer = ladder.refined(level)
        if level.counts and not finer and not ladder.fixed_dt:
            finer = Level(level.cells, [2 * count for count in level.counts], 2 * level.resolution)
        failures = sum(each.outcome == "failed" for each in self._levels)
        results = sum((each.role, each.outcome) == ("result", "finished") for each in self._levels)
        retries = 1 if ladder.graded else _RETRIES
        if level.role != "result" or (ladder.graded and results > 1):
            level.outcome = "failed"
            self._begin(ladder.following(self._levels))
        elif own_step and latest:
            level.outcome, result = "failed", latest[0]
            counts = [2 * count for count in result.counts]
            self._begin(Level(result.cells, counts, result.resolution, "coarser"))
        elif finer and not own_step and failures < retries and ladder.may_retry(finer):
            level.outcome = "failed"
            self._begin(finer)
        else:
            raise failure

    def _begin(self, level: Level | None) -> None:
        start, end = self._levels[-1].progress
        reached = start + (end - start) * self._procedure.within
        self._procedure.resume(None)
        if level is not None:
            self._levels.append(level)
            self._foresee(reached)
            return
        shown = [stored for stored in (self._result, self._companion) if stored]
        kept = {number for each, frames in shown for number in (frames.number, each.builds_on)}
        for number, each in enumerate(self._levels):
            if number not in kept:
                each.stored = False
                self._stored(number)[1].clear()

    def _foresee(self, reached: float) -> None:
        share = share_of_the_rest(self._ladder, self._levels)
        self._levels[-1].progress = [reached, reached + (1 - reached) * share]

    def _stored(self, number: int) -> Stored:
        return self._levels[number], Frames(self._store, number)

    def _finished(self) -> list[Stored]:
        every = map(self._stored, range(len(self._levels)))
        return [each for each in every if each[0].outcome == "finished"]

    @property
    def _latest(self) -> Stored | None:
        """The latest result that finished."""
        return next((each for each in self._finished()[::-1] if each[0].role == "result"), None)

    @property
    def _result(self) -> Stored:
        return self._latest or self._stored(len(self._levels) - 1)

    @property
    def _companion(self) -> Stored | None:
        """The last level that the result was compared with."""
        others = [each for each in self._finished() if each[0] is not self._result[0]]
        return others[-1] if others and others[-1][0].stored else None

    def _dt(self, level: Level) -> float:
        return self._features["t"].length / sum(level.counts)


def simulate(problem: Problem) -> Simulation:
    """A finished run, with the settings in `[simulate]`. It prints and writes nothing."""
    return Simulation(problem).run()
