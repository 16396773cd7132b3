"""A run: for each time window in turn, a sequence of phases, within one budget."""

import copy
import functools
from collections.abc import Mapping, Sequence
from typing import Any

import attrs
import torch

from pde_core.errors import ProblemError
from pde_core.geometry import Domain
from pde_core.problem import Problem
from pde_core.running import Assessment
from pinn_solver.deep import adaptation, assessment
from pinn_solver.deep.adaptation import AdaptiveNewton
from pinn_solver.deep.ansatz import Ansatz
from pinn_solver.deep.budget import Allowance, Budget
from pinn_solver.deep.course import Course, Move
from pinn_solver.deep.descent import Descent
from pinn_solver.deep.estimate import Estimate, estimate, estimate_cost
from pinn_solver.deep.networks import NetworkFactory, affine_fourier_network
from pinn_solver.deep.shape_inputs import Fitted
from pinn_solver.deep.solution import NetworkSolution
from pinn_solver.deep.stage import Stage
from pinn_solver.loss.formulation import Formulation
from pinn_solver.planning.automatic import make_plan
from pinn_solver.planning.description import describe
from pinn_solver.planning.plan import Plan
from scale_correction.lag import restore


@attrs.frozen
class Finished:
    """A window that is done. Its network is in float64 on the CPU."""

    course: Course
    ansatz: Ansatz
    estimate: Estimate


class Trainer:
    """Trains the networks that `factory` makes on a plan. It is a `pde_core.running.Run`."""

    def __init__(self, plan: Plan, factory: NetworkFactory | None = None) -> None:
        usual = functools.partial(
            affine_fourier_network, plan.network, plan.problem.domain.periodic
        )
        self.plan, self._factory = plan, factory or usual
        self.budget, self.done = Budget(plan.training.steps, plan.training.effort or 0.0), False
        self.diagnostics: dict[str, float] = {}
        self.finished: list[Finished] = []
        start, end = self._span
        self._enter(Course(start, start + (end - start) / (plan.training.windows or 1)), None)

    @property
    def steps(self) -> int:
        return self.budget.steps

    @property
    def progress(self) -> float:
        return 1.0 if self.done else self.budget.progress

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
        gone, length = max(self.progress, spent) - course.began, self._deadline - course.began
        self.diagnostics = stage.step(self.steps, min(gone / max(length, 1e-300), 1.0))
        if training.windows != 1:
            self.diagnostics["window"] = course.end
        self.budget.charge(stage.cost(), spent, estimate_cost(len(stage.weights)))
        # A window that was shortened beyond its share borrows from the later, longer ones.
        borrows = training.windows == 0 and stage.steps < training.window_steps
        if self.budget.reached(1 if borrows else self._deadline):
            self._make(Move.FINISH)
        else:
            self._make(stage.review(course, self._steps_left()))
        return self.diagnostics

    @property
    def _deadline(self) -> float:
        """The progress at which this stage ends: its share of what was left when it began."""
        course, phases = self.course, self.plan.phases
        total, own = sum(phase.share for phase in phases), phases[course.phase].share
        later = (self._span[1] - course.end) / (course.end - course.start) * total
        later += sum(phase.share for phase in phases[course.phase + 1 :])
        return course.began + (1 - course.began) * own / (own + later)

    def _steps_left(self) -> Allowance:
        return self.budget.allowance(self.stage.cost(), self.plan.training.window_steps)

    def _make(self, move: Move) -> None:
        stage, course = self.stage, attrs.evolve(self.course, began=self.progress)
        if move is Move.CONTINUE:
            return
        if move is Move.FINISH:
            if course.phase + 1 < len(self.plan.phases) and not self.budget.reached(1):
                self._enter(attrs.evolve(course, phase=course.phase + 1), self._current())
            else:
                self._close(course)
            return
        if move is Move.RESCALE:
            self.plan = attrs.evolve(self.plan, scales=adaptation.measured_scales(stage))
            self._enter(attrs.evolve(course, restarts=course.restarts + 1), None)
            return
        self._adapt(course.adapted(move))

    def _adapt(self, course: Course) -> None:
        state = self.stage.state_dict()
        self._enter(course, self._current())
        self.stage.inherit(state)

    def _close(self, course: Course) -> None:
        ansatz, (_, end) = self._current(), self._span
        if self.budget.reached(1) and course.end < end:  # judge it on all that is left
            course = attrs.evolve(course, end=end)
            self._enter(course, ansatz)
            ansatz = self._current()
        found = self._estimate(ansatz)
        error = assessment.relative_errors(self.plan, [course.start, course.end], [found])[0].max()
        if again := adaptation.stricter(self.stage, course, float(error), self._steps_left()):
            self._adapt(again)
            return
        self.finished.append(Finished(course, ansatz, found))
        if course.end == end:
            self.done = True
        else:
            self._enter(adaptation.next_window(self.stage, course, end, self._steps_left()), ansatz)

    def _window(self, course: Course) -> Domain:
        domain = self.plan.problem.domain
        return domain.during(course.start, course.end) if domain.timed else domain

    def _ansatz(self, course: Course, parent: Ansatz | None) -> Ansatz:
        plan, inputs = self.plan, self.plan.singular.inputs
        fitted = Fitted(plan.problem.domain, *plan.landmarks) if any(plan.landmarks) else None
        generator = torch.Generator().manual_seed(plan.training.seed + course.widenings)
        network = self._factory(
            self._window(course).bounds,
            len(inputs) + (fitted.width if fitted else 0),
            plan.materials.flatness.numel(),
            course.widening,
            parent.network if parent else None,
            generator,
        )
        ansatz = Ansatz(
            plan.problem, network, plan.output_scales, plan.built_in, inputs, plan.materials, fitted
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
            AdaptiveNewton(formulation, phase, ansatz, course.oversampling)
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
        return assessment.assess(self.plan, ends, estimates, self.solution())

    def state_dict(self) -> dict[str, Any]:
        scales = self.plan.scales
        return {
            "counters": [self.steps, self.budget.work, self.budget.progress, self.done],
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
            budget = self.budget
            budget.steps, budget.work, budget.progress, self.done = state["counters"]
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


def train(problem: Problem) -> Trainer:
    """A finished run, with the settings in the problem's tables. It prints and writes nothing."""
    run = Trainer(make_plan(problem))
    while not run.done:
        run.step()
    return run


def _learned(ansatz: Ansatz) -> list[torch.Tensor]:
    return [*ansatz.parameters(), *ansatz.network.buffers()]
