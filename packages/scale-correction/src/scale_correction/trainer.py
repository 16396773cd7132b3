"""A run: for each time window in turn, a sequence of phases, within one budget."""

import copy
import math
from collections.abc import Mapping, Sequence
from typing import Any

import attrs
import torch

from pde_core.errors import ProblemError
from pde_core.geometry import Domain
from pde_core.running import Assessment
from scale_correction import steering, verdict
from scale_correction.ansatz import Ansatz, NetworkFactory
from scale_correction.descent import Descent
from scale_correction.describing import describe
from scale_correction.estimate import Estimate, estimate, estimate_cost
from scale_correction.formulation import Formulation
from scale_correction.lag import restore
from scale_correction.newton import Newton
from scale_correction.plan import Plan
from scale_correction.solution import NetworkSolution
from scale_correction.stage import Stage
from scale_correction.steering import Course, Move


@attrs.frozen
class Finished:
    """A window that is done. Its network is in float64 on the CPU."""

    course: Course
    ansatz: Ansatz
    estimate: Estimate


class Trainer:
    """Trains the networks that `factory` makes on a plan. It is a `pde_core.running.Run`."""

    def __init__(self, plan: Plan, factory: NetworkFactory) -> None:
        self.plan, self._factory = plan, factory
        self.steps, self.work, self.progress, self.done = 0, 0.0, 0.0, False
        self.diagnostics: dict[str, float] = {}
        self.finished: list[Finished] = []
        self._spent, self._paces = 0.0, list[float]()
        start, end = self._span
        self._enter(Course(start, start + (end - start) / (plan.training.windows or 1)), None)

    @property
    def threads(self) -> int:
        return self.plan.training.threads or 1

    @property
    def choices(self) -> Sequence[str]:
        return describe(self.plan, len(self.stage.weights))

    @property
    def _span(self) -> tuple[float, float]:
        return self.plan.problem.domain.bounds.get("t", (0.0, 1.0))

    def step(self, spent: float = 0.0) -> Mapping[str, float]:
        """One optimizer step. `spent` is the share of a wall-clock budget that is gone."""
        training, course, stage = self.plan.training, self.course, self.stage
        local = (max(self.progress, spent) - course.began) / max(
            self._deadline - course.began, 1e-300
        )
        self.diagnostics = stage.step(self.steps, min(local, 1.0))
        self.steps += 1
        self.work += stage.cost()
        counted = (
            self.steps / (training.steps or math.inf),
            self.work / (training.effort or math.inf),
        )
        self.progress = min(max(*counted, self._with_verdict(spent), self.progress), 1.0)
        met = isinstance(stage, Descent) and self.diagnostics["loss"] < (training.target or 0) ** 2
        move = Move.FINISH if met or self.progress >= self._deadline - 1e-12 else Move.CONTINUE
        if move is Move.CONTINUE and isinstance(stage, Newton):
            move = steering.review(stage, course, self._steps_left())
        self._make(move)
        return (
            {**self.diagnostics, "window": course.end}
            if self.plan.training.windows != 1
            else self.diagnostics
        )

    def _with_verdict(self, spent: float) -> float:
        """`spent`, and what the estimate of the error will take at the quickest pace seen."""
        if 0 < self._spent < spent:
            self._paces = [*self._paces[-15:], (spent - self._spent) / self.stage.cost()]
        self._spent = spent
        reserve = min(self._paces, default=0.0) * estimate_cost(len(self.stage.weights))
        return spent / (1 - min(reserve, 0.4)) if len(self._paces) > 2 else spent

    @property
    def _deadline(self) -> float:
        """The progress at which this stage ends: its share of what was left when it began."""
        course, phases = self.course, self.plan.phases
        total, own = sum(phase.share for phase in phases), phases[course.phase].share
        later = (self._span[1] - course.end) / (course.end - course.start) * total
        later += sum(phase.share for phase in phases[course.phase + 1 :])
        return course.began + (1 - course.began) * own / (own + later)

    def _steps_left(self) -> steering.Allowance:
        training, left = self.plan.training, 1 - self.progress
        by_work = (
            left / self.progress * self.work / self.stage.cost() if self._by_work else math.inf
        )
        return steering.Allowance(
            by_work, training.steps - self.steps if training.steps else math.inf
        )

    @property
    def _by_work(self) -> bool:
        """Whether effort or the clock limits the run, and not its steps alone."""
        training = self.plan.training
        return bool(training.effort) or self.progress > self.steps / training.steps

    def _make(self, move: Move) -> None:
        stage, course = self.stage, attrs.evolve(self.course, began=self.progress)
        if move is Move.CONTINUE:
            return
        if move is Move.FINISH:
            if course.phase + 1 < len(self.plan.phases) and self.progress < 1:
                self._enter(attrs.evolve(course, phase=course.phase + 1), self._current())
            else:
                self._close(course)
            return
        assert isinstance(stage, Newton)
        if move is Move.RESCALE:
            self.plan = attrs.evolve(self.plan, scales=steering.measured_scales(stage))
            self._enter(attrs.evolve(course, restarts=course.restarts + 1), None)
            return
        self._adapt(steering.adapted(course, move))

    def _adapt(self, course: Course) -> None:
        """Change course, and keep what Gauss-Newton has learnt about its step size."""
        stage = self.stage
        self._enter(course, self._current())
        assert isinstance(stage, Newton)
        assert isinstance(self.stage, Newton)
        self.stage.optimizer.damping, self.stage.stretch = stage.optimizer.damping, stage.stretch

    def _close(self, course: Course) -> None:
        ansatz, (_, end) = self._current(), self._span
        if self.progress >= 1 and course.end < end:  # out of budget: judge it on all that is left
            course = attrs.evolve(course, end=end)
            self._enter(course, ansatz)
            ansatz = self._current()
        found = self._estimate(ansatz)
        error = verdict.relative_errors(self.plan, [course.start, course.end], [found])[0].max()
        if again := steering.stricter(self.stage, course, float(error), self._steps_left()):
            self._adapt(again)
            return
        self.finished.append(Finished(course, ansatz, found))
        if course.end == end:
            self.done, self.progress = True, 1.0
        else:
            brisk = self.plan.training.windows == 0 and steering.was_brisk(self.stage)
            self._enter(steering.next_window(course, end, brisk), ansatz)

    def _window(self, course: Course) -> Domain:
        domain = self.plan.problem.domain
        return domain.during(course.start, course.end) if domain.timed else domain

    def _ansatz(self, course: Course, parent: Ansatz | None) -> Ansatz:
        plan, inputs = self.plan, self.plan.singular.inputs
        generator = torch.Generator().manual_seed(plan.training.seed + course.widenings)
        network = self._factory(
            self._window(course).bounds,
            len(inputs),
            plan.materials.flatness.numel(),
            course.widening,
            parent.network if parent else None,
            generator,
        )
        ansatz = Ansatz(
            plan.problem, network, plan.output_scales, plan.built_in, inputs, plan.materials
        )
        if parent:
            ansatz.unknowns, ansatz.heads = copy.deepcopy((parent.unknowns, parent.heads))
        return ansatz

    def _enter(self, course: Course, parent: Ansatz | None) -> None:
        """Begin a stage, whose network carries on from `parent`."""
        before = [done.ansatz for done in self.finished if done.course.end == course.start]
        formulation = Formulation(
            self.plan, self._window(course), before[0] if before else None, course.trust
        )
        phase, ansatz = self.plan.phases[course.phase], self._ansatz(course, parent)
        self.course = course
        self.stage: Stage = (
            Newton(formulation, phase, ansatz, course.oversampling)
            if phase.optimizer == "gauss-newton"
            else Descent(formulation, phase, ansatz)
        )

    def _current(self) -> Ansatz:
        """A copy of the network in training, with its constants back in float64."""
        return self._restored(self.course, self._saved(self.stage.objective.ansatz))

    def _saved(self, ansatz: Ansatz) -> list[torch.Tensor]:
        return [tensor.detach().to("cpu", copy=True) for tensor in _learned(ansatz)]

    def _restored(self, course: Course, saved: object) -> Ansatz:
        ansatz = self._ansatz(course, None)
        restore(_learned(ansatz), saved, "weights")
        return ansatz

    def _estimate(self, ansatz: Ansatz) -> Estimate:
        shadow = None
        if self.finished:
            shadow = copy.deepcopy(self.finished[-1].ansatz)
            torch.nn.utils.vector_to_parameters(
                self.finished[-1].estimate.shadow, shadow.parameters()
            )
        return estimate(self.stage.formulation, ansatz, shadow)

    def solution(self) -> NetworkSolution:
        windows = [done.ansatz for done in self.finished] + ([] if self.done else [self._current()])
        seams = [done.course.end for done in self.finished][: len(windows) - 1]
        return NetworkSolution(self.plan.problem, copy.deepcopy(windows), seams)

    def assess(self) -> Assessment:
        if not self.done:
            return Assessment(None, ("The run stopped before its end.",))
        ends = [self._span[0], *(done.course.end for done in self.finished)]
        estimates = [done.estimate for done in self.finished]
        return verdict.assess(self.plan, ends, estimates, self.solution().variables)

    def state_dict(self) -> dict[str, Any]:
        scales = self.plan.scales
        return {
            "counters": [self.steps, self.work, self.progress, self.done],
            "diagnostics": dict(self.diagnostics),
            "scales": [dict(scales.offsets), dict(scales.sizes), [*scales.variables.values()]],
            "finished": [
                [attrs.asdict(done.course), self._saved(done.ansatz), done.estimate.as_state()]
                for done in self.finished
            ],
            "course": attrs.asdict(self.course),
            "network": self._saved(self.stage.objective.ansatz),
            "stage": self.stage.state_dict(),
        }

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        try:
            self.steps, self.work, self.progress, self.done = state["counters"]
            self.diagnostics = dict(state["diagnostics"])
            offsets, sizes, values = state["scales"]
            variables = dict(zip(self.plan.scales.variables, values, strict=True))
            scales = attrs.evolve(
                self.plan.scales, offsets=offsets, sizes=sizes, variables=variables
            )
            self.plan = attrs.evolve(self.plan, scales=scales)
            self.finished = [
                Finished(
                    Course(**course), self._restored(Course(**course), saved), Estimate(**found)
                )
                for course, saved, found in state["finished"]
            ]
            self._enter(Course(**state["course"]), None)
            restore(_learned(self.stage.objective.ansatz), state["network"], "weights")
            self.stage.load_state_dict(state["stage"])
        except KeyError as error:
            raise ProblemError(f"the saved state is missing its {error.args[0]}") from None


def _learned(ansatz: Ansatz) -> list[torch.Tensor]:
    return [*ansatz.parameters(), *ansatz.network.buffers()]
