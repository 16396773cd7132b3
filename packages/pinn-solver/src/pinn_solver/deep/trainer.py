"""A run: for each time window in turn, a sequence of phases, within one budget."""

import copy
import functools
from collections.abc import Mapping, Sequence
from typing import Any

import attrs
import torch
from torch import nn

from pde_core import Assessment, Domain, ProblemError, Scales
from pde_core.derivatives import Pointwise
from pinn_solver.deep import adaptation
from pinn_solver.deep.adaptation import AdaptiveNewton
from pinn_solver.deep.ansatz import Ansatz
from pinn_solver.deep.assessment import Window, assess
from pinn_solver.deep.budget import Allowance, Budget
from pinn_solver.deep.course import Course, Move
from pinn_solver.deep.descent import Descent
from pinn_solver.deep.estimate import Estimate, estimate, estimate_cost
from pinn_solver.deep.fitting import fit
from pinn_solver.deep.linearisation import Linearisation
from pinn_solver.deep.networks import NetworkFactory, affine_fourier_network
from pinn_solver.deep.shape_inputs import Fitted
from pinn_solver.deep.solution import NetworkSolution
from pinn_solver.deep.stability import growth
from pinn_solver.deep.stage import Stage
from pinn_solver.deep.trend import Trend
from pinn_solver.loss.formulation import Formulation
from pinn_solver.planning.description import describe
from pinn_solver.planning.plan import Plan
from scale_correction.lag import restore

_MOST_DEPARTURES = 4  # each species of a system may need one
_USUAL_ERROR = 10  # over the residual. With more, the target is once made stricter.
_EARLY = 0.3  # of the budget. Until then a march can afford to start again, more strictly.


class Trainer:
    """Trains the networks that `factory` makes on a plan. It is a `pde_core.running.Run`."""

    def __init__(self, plan: Plan, factory: NetworkFactory | None = None) -> None:
        domain = plan.problem.domain
        periodic = [domain.names[axis] for axis in domain.periodic]
        usual = functools.partial(affine_fourier_network, plan.network, periodic)
        self.plan, self._factory = plan, factory or usual
        self.budget, self.done = Budget(plan.training.steps, plan.training.effort or 0.0), False
        self.diagnostics: dict[str, float] = {}
        self.finished: list[tuple[Course, Ansatz]] = []
        self._estimates: list[Estimate] = []
        self._assessment: Assessment | None = None
        start, end, *_ = plan.breaks
        count = plan.training.windows or 1
        self._enter(Course(start, start + (end - start) / count if count > 1 else end), None)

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

    def step(self, spent: float = 0.0) -> Mapping[str, float]:
        """One optimizer step. `spent` is the share of a wall-clock budget that is gone."""
        if not self.steps and self.plan.has_start:
            self._start_over(self.course, self.plan.scales, self.plan.start)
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
        rest = self.plan.share(course.end, self.plan.breaks[-1])
        later = rest / self.plan.share(course.start, course.end) * total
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
            # Where there may be several states, it stays with the one that it was nearing.
            fields = self._current() if self.plan.has_several_states else None
            course = attrs.evolve(course, restarts=course.restarts + 1)
            self._start_over(course, adaptation.measured_scales(stage), fields)
            return
        self._adapt(course.adapted(move, stage.residual()))

    def _start_over(self, course: Course, scales: Scales, fields: Pointwise | None) -> None:
        """With a new network, which is first fitted to `fields` if there are any."""
        self.plan, ansatz = attrs.evolve(self.plan, scales=scales), None
        if fields:
            ansatz = self._ansatz(course, None)
            fit(ansatz, fields, self.stage.formulation.sampler)
        self._enter(course, ansatz)

    def _adapt(self, course: Course) -> None:
        state = self.stage.state_dict()
        self._enter(course, self._current())
        self.stage.inherit(state)

    def _close(self, course: Course) -> None:
        ansatz, end = self._current(), self.plan.breaks[-1]
        if self.budget.reached(1) and course.end < end:  # judge it on all that is left
            course = attrs.evolve(course, end=end)
            self._enter(course, ansatz)
            ansatz = self._current()
        self.finished.append((course, ansatz))
        if self._steps_left().covers(1) and self._improves(course, ansatz):
            return
        self._windows()
        if course.end == end:
            self.done = True
        else:
            # A network that was trained on a short pulse is wild beyond it.
            parent = None if course.end in self.plan.breaks else ansatz
            self._enter(adaptation.next_window(self.stage, course, self._steps_left()), parent)

    def _improves(self, course: Course, ansatz: Ansatz) -> bool:
        """Take back the finished windows and go on, if they are not good enough and can be."""
        windows, stage = self._windows(), self.stage
        first = windows[0]
        if first.estimate.growth == "bounded" and course.departures < _MOST_DEPARTURES:
            linear = Linearisation(stage.formulation, ansatz).probing(self._untrained(course))
            self.finished, self._estimates, (_, fields) = [], [], growth(linear)
            course = attrs.evolve(course, departures=course.departures + 1, restarts=0, phase=0)
            self._start_over(course, adaptation.measured_scales(stage, fields), fields)
            return True
        if windows[-1].estimate.singular:
            return False
        last = course.end == self.plan.breaks[-1]
        if len(windows) > 1 and not (last and self.progress < _EARLY):
            return False
        assessment, excess = assess(self.plan, windows)
        if len(windows) == 1 and course.strictness == 1 and (target := self.plan.training.target):
            excess = max(excess, (assessment.estimated_error or 0.0) / (_USUAL_ERROR * target))
        if not (again := adaptation.stricter(stage, course, excess)):
            self._assessment = assessment if last else None
            return False
        self.finished, self._estimates = [], []
        self._enter(
            attrs.evolve(first.course, began=self.progress, strictness=again.strictness),
            first.ansatz,
        )
        if len(windows) == 1:
            self.stage.inherit(stage.state_dict())
        return True

    def _windows(self) -> list[Window]:
        """The finished ones, each with its estimate, which is made once."""
        windows: list[Window] = []
        for index, (course, ansatz) in enumerate(self.finished):
            if index == len(self._estimates):
                earlier = windows[-1].moved() if windows else []
                found = estimate(
                    self._formulation(course), ansatz, earlier, self._untrained(course)
                )
                self._estimates.append(found)
            windows.append(Window(course, ansatz, self._estimates[index]))
        return windows

    def _untrained(self, course: Course) -> nn.Module:
        return self._ansatz(course, None).network

    def _formulation(self, course: Course) -> Formulation:
        before = next((ansatz for done, ansatz in self.finished if done.end == course.start), None)
        return Formulation(self.plan, self._window(course), before, course.trust, course.balance)

    def _window(self, course: Course) -> Domain:
        domain = self.plan.problem.domain
        return domain.during(course.start, course.end) if domain.timed else domain

    def _ansatz(self, course: Course, parent: Ansatz | None) -> Ansatz:
        plan, inputs = self.plan, self.plan.singular.inputs
        fitted = Fitted(plan.problem.domain, *plan.landmarks) if any(plan.landmarks) else None
        generator = torch.Generator().manual_seed(plan.training.seed + course.widenings)
        window = self._window(course)
        network = self._factory(
            {name: window.bounds[axis] for axis, name in window.names.items()},
            len(inputs) + (fitted.width if fitted else 0),
            plan.materials.flatness.numel(),
            course.widening,
            parent.network if parent else None,
            generator,
        )
        trend = Trend(window.bounds, len(plan.problem.fields)) if course.balance else None
        ansatz = Ansatz(
            plan.problem,
            network,
            plan.output_scales,
            plan.built_in,
            inputs,
            plan.materials,
            fitted,
            trend,
        )
        if parent:
            carried = copy.deepcopy((parent.unknowns, parent.heads, parent.trend or trend))
            ansatz.unknowns, ansatz.heads, ansatz.trend = carried
        return ansatz

    def _enter(self, course: Course, parent: Ansatz | None) -> None:
        """Begin a stage, whose network carries on from `parent`."""
        formulation = self._formulation(course)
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

    def solution(self) -> NetworkSolution:
        windows = [ansatz for _, ansatz in self.finished] + ([] if self.done else [self._current()])
        seams = [course.end for course, _ in self.finished][: len(windows) - 1]
        return NetworkSolution(self.plan.problem, copy.deepcopy(windows), seams)

    def assess(self) -> Assessment:
        if not self.done:
            return Assessment(None, ("The run stopped before its end.",))
        return self._assessment or assess(self.plan, self._windows())[0]

    def state_dict(self) -> dict[str, Any]:
        scales = self.plan.scales
        return {
            "counters": [self.steps, self.budget.work, self.budget.progress, self.done],
            "diagnostics": dict(self.diagnostics),
            "scales": [dict(scales.offsets), dict(scales.sizes), [*scales.variables.values()]],
            "finished": [[attrs.asdict(c), self._saved(ansatz)] for c, ansatz in self.finished],
            "estimates": [each.as_state() for each in self._estimates],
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
                (Course(**course), self._restored(Course(**course), saved))
                for course, saved in state["finished"]
            ]
            self._estimates = [Estimate(**each) for each in state["estimates"]]
            self._assessment = None
            self._enter(Course(**state["course"]), None)
            restore(_learned(self.stage.objective.ansatz), state["network"], "weights")
            self.stage.load_state_dict(state["stage"])
        except KeyError as error:
            raise ProblemError(f"the saved state is missing its {error.args[0]}") from None


def _learned(ansatz: Ansatz) -> list[torch.Tensor]:
    return [*ansatz.parameters(), *ansatz.network.buffers()]
