"""One tree over the whole domain, refined round by round: for steady and inverse problems."""

import math
from collections.abc import Mapping
from typing import Any

import attrs
import numpy as np
import torch

from pinn_solver.patchwork import determinacy, effort
from pinn_solver.patchwork.answer import COMPANION, WHOLE_GAIN, Answer
from pinn_solver.patchwork.blame import Blame
from pinn_solver.patchwork.budget import Budget
from pinn_solver.patchwork.fitting import Fit, fit, settle, values_of
from pinn_solver.patchwork.flow_layers import FlowLayers
from pinn_solver.patchwork.inverse import smoothing
from pinn_solver.patchwork.inverse.inversion import Inversion
from pinn_solver.patchwork.picard import picard
from pinn_solver.patchwork.rows import solids
from pinn_solver.patchwork.rows.model import Function, Model
from pinn_solver.patchwork.rows.nonlocal_model import make_model
from pinn_solver.patchwork.seeding import Seeds
from pinn_solver.patchwork.solution import restored_tree, tree_state
from pinn_solver.patchwork.task import Task


@attrs.frozen
class _Recipe:
    degrees: tuple[int, int]
    """That to start from, and the highest."""
    smooth: float
    """Where two degrees cut the residual to this share, two more pay better than more boxes."""
    exponent: float
    """On a box's volume in its blame: between that of the mean square, 1, and that of the largest
    error, 0, which point values and fluxes need."""


_RECIPES = {
    1: _Recipe((10, 14), 0.1, 0.25),
    2: _Recipe((8, 14), 0.1, 0.25),
    3: _Recipe((6, 10), 0.1, 0.7),
    4: _Recipe((6, 8), 0.1, 0.7),
}
"""By the number of coordinates."""

_FLOW_DEGREE = 6
"""Three fields and many steps make the first rounds of a flow dear. A fast one has Picard's start,
and a companion of lower degree would say nothing of its error."""

_BOXES, _BULK = 4, 0.9
"""The fewest boxes, and the share of the blame whose boxes are cut."""

_WARM_STEPS, _FAST_STEPS, _COARSE_FAILURES = 5, 7, 2
"""From the last round's answer, so many steps are tried without the correction; more in a fast
flow. Pseudo-time is slow there, and waits until so many rounds have failed."""

_RIPE = 2e-3
"""From this error on, further rounds would not change which modes of a flow grow."""

_STEPS, _KICKS, _KICK, _FAILURES = 40, 3, 0.1, 5
"""Gauss-Newton's steps a fit. How often, and by what share of its size, a growing mode is followed.
The rounds in a row that may fail to converge."""

_ROUNDED, _ROUNDED_GAIN = 1e-5, 0.5
"""An error under the first that rises, while two degrees gain less than the second, is round-off.
More cuts would raise it, as they do in the thin box between a beam's root and a load beside it."""

_LEAST_CUTS = 0.15
"""A round is worth taking if it can afford this share of the cuts that it should make."""

_FREE = (
    "The fields can change with next to no change in any equation or condition, so this answer may"
    " be one of a whole family. Look for a resonance or a missing condition."
)
_UNSTABLE = (
    "This steady state is unstable: time would leave it. Give a guess of another as `initial`."
)


class Refinement:
    def __init__(self, task: Task) -> None:
        self.task, problem = task, task.problem
        self._flow = flow = FlowLayers.of(task)
        seeds = Seeds(problem, task.features, task.scales.variables, problem.coordinates, flow=flow)
        boxes = smoothing.BOXES[len(problem.coordinates) - 1] if problem.unknown_fields else _BOXES
        self.tree, self.sees_all = seeds.first(boxes, task.share), seeds.complete
        self.tree = solids.graded_to_readings(task.system, self.tree, task.share)
        self._recipe = _RECIPES[len(problem.coordinates)]
        usual = self._recipe.degrees[0]
        self._is_fast = bool(flow and flow.are_thin and task.has_pairs and task.rate)
        is_slow = task.system.pressure is not None and not self._is_fast
        self.degree = task.degree(min(usual, _FLOW_DEGREE) if is_slow else usual)
        self.answer: Answer | None = None
        self.done, self.failures = False, 0
        self._inversion = Inversion(task)
        self._is_stable = None if task.has_pairs and task.system.pressure is not None else True
        """Whether time would stay with a flow; None until that has been examined."""

    def advance(self, budget: Budget) -> dict[str, float]:
        task, before = self.task, None if self.failures else self.answer
        units = before.sizes() if before else task.units
        model, lower = (
            make_model(task.system, self.tree, task.box_features(degree), units)
            for degree in (self.degree, self.degree - COMPANION)
        )
        near = values_of(before.network) if before else None
        if self._is_fast and not before:
            last = values_of(self.answer.network) if self.answer else task.start
            near, spent = picard(task, self.tree, last)
            budget.effort += spent
        model.unknowns = before.unknowns[0] if before else model.unknowns
        fine, stable = self._fine(model, near)

        def companion(of: Fit) -> Fit:
            lower.unknowns = of.unknowns
            return fit(task, lower, of, 0.0, _WARM_STEPS if of.converged else 1)

        fine, coarse, left_open = self._inversion.found(fine, companion, budget)
        blame = Blame(fine, self._recipe.exponent, self._flow)
        residual, gain = blame.total, 1.0
        if coarse.converged:
            gain = residual / max(Blame(coarse, self._recipe.exponent, self._flow).total, 1e-300)
            # No residual shows the modes that an unknown field lacks, or a region's kernel.
            kernels = (each.kernel for each in task.problem.integrals if len(each.axes) > 1)
            if task.problem.unknown_fields or any(kernel.free_symbols for kernel in kernels):
                gain = max(gain, WHOLE_GAIN) if task.problem.integrals else WHOLE_GAIN
        found = [fine.unknowns, coarse.unknowns]
        answer = Answer(fine.network, coarse.network, found, gain, blame.worst()).with_errors(task)
        answer, is_drowned = self._inversion.weighed(answer, left_open, residual)
        cost = model.spent() + lower.spent() + effort.of_probes(model.shape[2])
        budget.effort += cost
        shares = (abs(bar / v) if v else 0 for bar, v in zip(answer.deviations, fine.unknowns))
        noise = min(shares, default=0.0)
        self.failures = 0 if fine.converged else self.failures + 1

        hopeless = is_drowned or (task.system.linear and determinacy.has_free_mode(fine))

        def goes_on() -> bool:
            if hopeless or self.failures == _FAILURES:
                return False
            is_worse = before and max(before.errors) < max(answer.errors) and gain > _ROUNDED_GAIN
            if is_worse and answer.error(budget.tolerance) < min(_ROUNDED, budget.tolerance):
                return False
            worth = budget.worth(
                answer.error(budget.tolerance) if fine.converged else math.inf, noise
            )
            return self._refine(fine, blame, gain, worth / cost)

        # Quantities are dear to measure, so they wait until the fields are good enough.
        going = not (before and before.bars) and goes_on()
        if not going and task.problem.quantities:
            answer = answer.with_quantities(task)
            budget.effort += effort.of_quantities(task.problem, model.shape[2])
            going = goes_on()
        error = answer.error(budget.tolerance)
        budget.record.append([budget.effort, error])
        # A flow's modes are dear. They are sought once, on the first companion that is good enough.
        is_ripe = not going or max(answer.errors) < min(budget.tolerance, _RIPE)
        if is_ripe and fine.converged and self._is_stable is None:
            examined = coarse if coarse.converged else fine
            settled, self._is_stable = self._settled(examined, _KICKS if budget.left else 0)
            budget.effort += examined.model.spent()
            if settled is not examined:
                answer = attrs.evolve(answer, network=settled.network)
                going, budget.record, self._is_stable = True, [], None
        stable = stable and self._is_stable is not False
        if not going:
            answer = self._inversion.closed(answer, left_open)
        self.answer = answer if going else self._examined(answer, fine, coarse, stable)
        self.done = not going
        return {"error": error, "residual": residual, "boxes": model.shape[0]}

    def _fine(self, model: Model, near: Function | None) -> tuple[Fit, bool]:
        """The fit of full degree, and whether time would stay there."""
        task, fitted, start = self.task, None, near or self.task.start
        if task.problem.unknowns and not task.problem.data:  # they are found with the fields
            return fit(task, model, start, 0.0, 0), True
        if near and task.rate:
            fitted = fit(task, model, start, 0.0, _FAST_STEPS if self._is_fast else _WARM_STEPS)
        # Where a fast flow does not converge, the tree is mostly too coarse for it.
        refines_first = self._is_fast and self.failures < _COARSE_FAILURES
        if not (fitted and (fitted.converged or refines_first)):
            fitted = fit(task, model, start, task.rate, _STEPS)
        if fitted.unknowns or task.problem.unknown_fields:
            return fitted, True
        if fitted.converged and task.has_pairs and task.system.pressure is None:
            return self._settled(fitted, _KICKS)
        return fitted, True

    def _settled(self, fitted: Fit, kicks: int) -> tuple[Fit, bool]:
        """Where growing modes lead, if followed so many times, and whether time stays there."""
        while growing := determinacy.growing_mode(fitted):
            if not (other := kicks and self._followed(fitted, *growing)):
                return fitted, False
            fitted, kicks = other, kicks - 1
        return fitted, True

    def _followed(self, fitted: Fit, rate: float, mode: torch.Tensor) -> Fit | None:
        """Where pseudo-time leads from a nudge along `mode`: upwards, or else downwards."""
        model = fitted.model
        upwards = math.copysign(_KICK / model.distance(mode), model.samples(mode).sum())
        for nudge in (upwards, -upwards):
            other = settle(model, fitted.weights + nudge * mode, 2 * rate, 2 * _STEPS)
            if other.converged and model.distance(other.weights - fitted.weights) > _KICK / 100:
                return other
        model.linearise(fitted.weights)
        return None

    def _refine(self, fine: Fit, blame: Blame, gain: float, affordable: float) -> bool:
        """Choose the next tree and degree, which may cost `affordable` times the last round."""
        task, width = self.task, fine.model.shape[2]
        dimensions, affordable = len(task.problem.coordinates), min(affordable, fine.room)
        wider = math.comb(self.degree + COMPANION + dimensions, dimensions) / width
        raises = not task.network.degree and self.degree < self._recipe.degrees[1]
        if raises and gain < self._recipe.smooth and wider**2 < affordable:
            self.degree += COMPANION
            return True
        most = fine.more_boxes(affordable)
        wanted, cuts = (blame.marked(_BULK, dimensions, limit) for limit in (np.inf, most))
        if not cuts.any() or cuts.sum() < _LEAST_CUTS * wanted.sum():
            return False
        self.tree = self.tree.halved(cuts, task.share)
        return True

    def _examined(self, answer: Answer, fine: Fit, coarse: Fit, stable: bool) -> Answer:
        task, doubts = self.task, [*answer.doubts]
        if not fine.converged:
            failure = "Gauss-Newton found no solution. There may be none, or it may need a guess."
            return attrs.evolve(answer, errors=[math.inf] * len(answer.errors), doubts=[failure])
        if task.has_pairs and task.system.pressure is None:
            # Its factors hold the shift of the search for growing modes.
            fine.model.linearise(fine.weights)
        doubts += [] if stable else [_UNSTABLE]
        if determinacy.has_free_mode(fine, coarse if coarse.converged else None):
            doubts.append(_FREE)
        return attrs.evolve(answer, doubts=doubts)

    def state_dict(self) -> dict[str, Any]:
        state = {"tree": tree_state(self.tree), "degree": self.degree, "failures": self.failures}
        return state | {"coefficients": self._inversion.coefficients, "stable": self._is_stable}

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        self.tree = restored_tree(state["tree"])
        self.degree, self.failures = state["degree"], state["failures"]
        self._inversion.coefficients = [*state.get("coefficients", ())]
        self._is_stable = state.get("stable", self._is_stable)
