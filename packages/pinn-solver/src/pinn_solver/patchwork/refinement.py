"""One tree over the whole domain, refined round by round: for steady and inverse problems."""

import math
from collections.abc import Mapping
from typing import Any

import attrs
import numpy as np
import torch

from pinn_solver.patchwork import determinacy, effort
from pinn_solver.patchwork.answer import COMPANION, Answer
from pinn_solver.patchwork.budget import MOST_NUMBERS, Budget
from pinn_solver.patchwork.fitting import Blame, Fit, fit, values_of
from pinn_solver.patchwork.model import Model
from pinn_solver.patchwork.seeding import Seeds
from pinn_solver.patchwork.solution import restored_tree, tree_state
from pinn_solver.patchwork.task import Task
from scale_correction import sparse_gauss_newton

_DEGREES = {1: (10, 14), 2: (8, 14), 3: (6, 10), 4: (6, 8)}
"""By the number of coordinates: the degree to start from, and the highest."""

_FLOW_DEGREE = 6
"""Three fields and many steps make the first rounds of a flow dear."""

_BOXES = 4
_SMOOTH = 0.1
"""Where two degrees take the residual down to this share, two more pay better than more boxes."""

_BULK, _EXPONENT = 0.9, 0.25
"""The boxes with this share of the blame are cut. The exponent lies between that of the mean
square, 1, and that of the largest error, 0, which point values and fluxes need."""

_WARM_STEPS = 5
"""From the last round's answer, so many steps are tried without the correction."""

_STEPS, _KICKS, _KICK, _FAILURES = 40, 3, 0.1, 5
"""Gauss-Newton's steps a fit. How often, and by what share of its size, a growing mode is followed.
The rounds in a row that may fail to converge."""

_GROWTH = 1.4
"""Effort and memory rise as this power of the number of boxes."""

_UNSTABLE = (
    "This steady state is unstable: time would leave it. Give a guess of another as `initial`."
)


class Refinement:
    def __init__(self, task: Task) -> None:
        self.task, problem = task, task.problem
        seeds = Seeds(problem, task.features, task.scales.variables, problem.coordinates)
        self.tree, self.sees_all = seeds.first(_BOXES, task.share), seeds.complete
        usual = _DEGREES[len(problem.coordinates)][0]
        self.degree = task.degree(
            usual if task.system.pressure is None else min(usual, _FLOW_DEGREE)
        )
        self.answer: Answer | None = None
        self.done, self.failures = False, 0

    def advance(self, budget: Budget) -> dict[str, float]:
        task, before = self.task, self.answer
        units = task.units if before is None or self.failures else before.sizes()
        fine, doubts = self._fine(
            Model(task.system, self.tree, task.box_features(self.degree), units)
        )
        network, blame = fine.network, Blame(fine, _EXPONENT)
        lower = Model(task.system, self.tree, task.box_features(self.degree - COMPANION), units)
        coarse = fit(task, lower, fine, fine.unknowns, 0.0, 4 if fine.converged else 1)
        residual = math.sqrt(blame.errors.sum())
        gain = residual / max(math.sqrt(Blame(coarse, _EXPONENT).errors.sum()), 1e-300)
        unknowns = torch.stack([fine.unknowns, coarse.unknowns])
        answer = Answer(network, coarse.network, unknowns, gain, blame.worst()).with_errors(task)
        cost = fine.model.spent() + lower.spent() + effort.of_probes(fine.model.shape[2])
        budget.effort += cost
        self.failures = 0 if fine.converged else self.failures + 1
        if not coarse.converged:
            answer = attrs.evolve(answer, gain=1.0).with_errors(task)

        def goes_on() -> bool:
            error = answer.error(budget.tolerance) if fine.converged else math.inf
            return self.failures < _FAILURES and self._refine(
                fine, blame, gain, budget.worth(error) / cost
            )

        measured = before is not None and before.bars is not None
        going = not measured and goes_on()
        if not going and task.problem.quantities:
            answer = answer.with_quantities(task)
            budget.effort += effort.of_quantities(task.problem, fine.model.shape[2])
            going = goes_on()
        budget.record.append([budget.effort, answer.error(budget.tolerance)])
        if not going:
            answer, self.done = self._examined(answer, fine, coarse, doubts), True
        self.answer = answer
        return {
            "error": answer.error(budget.tolerance),
            "residual": residual,
            "boxes": len(network.weight),
            "degree": network.features.degree,
        }

    def _fine(self, model: Model) -> tuple[Fit, list[str]]:
        """The fit of full degree, at a state that time would not leave."""
        task, before = self.task, self.answer
        warm = before is not None and not self.failures
        start, unknowns = task.start, task.guesses
        if before is not None and warm:
            start, unknowns = values_of(before.network), before.unknowns[0]
        elif len(unknowns):  # at a constant start, no unknown has any effect
            model.holds_unknowns = True
            start = values_of(fit(task, model, start, unknowns, task.rate, _STEPS).network)
            model.holds_unknowns = False
        rate = 0.0 if warm else task.rate
        fitted = fit(
            task, model, start, unknowns, rate, _STEPS if rate == task.rate else _WARM_STEPS
        )
        if not fitted.converged and rate != task.rate:
            fitted = fit(task, model, start, unknowns, task.rate, _STEPS)
        # A flow is examined once, at the end: following its modes would cost too much.
        if not task.has_pairs or task.problem.data or task.system.pressure is not None:
            return fitted, []
        for _ in range(_KICKS):
            if not fitted.converged or not (growing := determinacy.growing_mode(task, fitted)):
                return fitted, []
            if not (other := self._followed(fitted, *growing)):
                break
            fitted = other
        return fitted, [_UNSTABLE]

    def _followed(self, fitted: Fit, rate: float, mode: torch.Tensor) -> Fit | None:
        """Where pseudo-time leads from a nudge along `mode`: upwards, or else downwards."""
        model = fitted.model
        nudge = (
            _KICK * mode / model.samples(mode).norm() * (1 if model.samples(mode).sum() > 0 else -1)
        )
        for sign in (1, -1):
            descent = sparse_gauss_newton(model, fitted.vector + sign * nudge, 2 * rate, 2 * _STEPS)
            if descent.converged and model.distance(descent.weights - fitted.vector) > _KICK / 100:
                return Fit(model, descent.weights, True)
        return None

    def _refine(self, fine: Fit, blame: Blame, gain: float, affordable: float) -> bool:
        """Choose the next tree and degree, which may cost `affordable` times the last round."""
        task, model = self.task, fine.model
        boxes, dimensions = model.widths.shape
        room = MOST_NUMBERS / model.jacobians[0].held if model.jacobians else 1.0
        wider = math.comb(self.degree + COMPANION + dimensions, dimensions) / model.shape[2]
        raises = not task.network.degree and self.degree < _DEGREES[dimensions][1]
        if raises and gain < _SMOOTH and wider**2.3 < affordable and wider**2 < room:
            self.degree += COMPANION
            return True
        most = boxes * (min(affordable, room) ** (1 / _GROWTH) - 1)
        wanted, cuts = (blame.marked(_BULK, dimensions, limit) for limit in (np.inf, most))
        if not cuts.any() or cuts.sum() < wanted.sum() / 4:
            return False
        self.tree = self.tree.halved(cuts, task.share)
        return True

    def _examined(self, answer: Answer, fine: Fit, coarse: Fit, doubts: list[str]) -> Answer:
        if not fine.converged:
            failure = "Gauss-Newton found no solution. There may be none, or it may need a guess."
            return attrs.evolve(answer, doubts=[failure])
        deviations: list[float] = []
        if self.task.problem.unknowns:
            deviations, doubts = determinacy.standard_errors(self.task, fine)
        elif self.task.has_pairs and self.task.system.pressure is not None:
            doubts = [_UNSTABLE] if determinacy.growing_mode(self.task, fine) else []
        elif self.task.system.corrected:
            fine.model.linearise(fine.vector)
        free = determinacy.free_modes(fine, coarse) if coarse.converged else ()
        return attrs.evolve(answer, deviations=deviations, doubts=[*doubts, *free])

    def state_dict(self) -> dict[str, Any]:
        return {"tree": tree_state(self.tree), "degree": self.degree, "failures": self.failures}

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        self.tree = restored_tree(state["tree"])
        self.degree, self.failures = state["degree"], state["failures"]
