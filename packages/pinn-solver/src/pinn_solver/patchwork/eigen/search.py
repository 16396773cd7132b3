"""One tree for all the modes, refined round by round."""

import functools
import math
import operator
from collections.abc import Mapping
from typing import Any

import attrs
import numpy as np

from pde_core.errors import Diverged
from pde_core.geometry.arrays import Floats
from pde_core.scaling import find_scales
from pde_core.statement import Eigen
from pinn_solver.patchwork import effort
from pinn_solver.patchwork.answer import COMPANION, Answer
from pinn_solver.patchwork.blame import Blame
from pinn_solver.patchwork.budget import Budget
from pinn_solver.patchwork.eigen.arnoldi import SPARE, Spectrum, arnoldi
from pinn_solver.patchwork.eigen.comparison import compared, with_quantities, with_values_judged
from pinn_solver.patchwork.eigen.powers import raised, remoteness
from pinn_solver.patchwork.eigen.shifts import two_shifts
from pinn_solver.patchwork.eigen.short_waves import short_waves
from pinn_solver.patchwork.fitting import Fit
from pinn_solver.patchwork.refinement import Refinement
from pinn_solver.patchwork.rows.model import Model
from pinn_solver.patchwork.task import Task

_SCOUTING, _STEPS = 3, 16
"""Arnoldi's steps for a first look at the spectrum, and for a fit."""

_ACCURACY, _ACCURACIES = 1e-3, (1e-9, 1e-4)
"""Arnoldi's, as a share of the last round's error, and its limits."""

_NOISIER = 2.0
"""An error that rises by this factor on a finer patchwork is round-off."""

_MODES_A_BOX = 2
"""The first tree has at least one box for so many modes."""

_SKIPPED = (
    "A mode may have been skipped: somewhere its waves would be too short for the patchwork."
    " Ask for fewer or lower modes, or give it longer with --time."
)


class ModeSearch(Refinement):
    """Its task is that of one mode. Its answers hold all of them."""

    def __init__(self, task: Task, eigen: Eigen) -> None:
        super().__init__(attrs.evolve(task, problem=eigen.one, scales=find_scales(eigen.one)))
        self._whole, self._eigen = task, eigen
        while _MODES_A_BOX * len(self.tree) < eigen.count:
            sides = self.tree.high - self.tree.low
            self.tree = self.tree.halved(sides == sides.max(axis=1, keepdims=True), task.share)
        self._known: Floats = np.zeros(0)
        """The latest estimates of μ."""
        self._residual = math.inf

    def advance(self, budget: Budget) -> dict[str, float]:
        task, eigen, before = self.task, self._eigen, self.answer
        units = before.sizes()[: len(task.problem.fields)] if before else task.units
        model, lower = (
            Model(task.system, self.tree, task.box_features(degree), units)
            for degree in (self.degree, self.degree - COMPANION)
        )
        earlier = before.error(budget.tolerance) if before else math.inf
        accuracy = float(np.clip(_ACCURACY * earlier, *_ACCURACIES))
        if not before:
            self._search(lower, eigen.near**eigen.power, accuracy, _SCOUTING)
        coarse = self._search(lower, two_shifts(eigen, self._known)[1], accuracy, _STEPS)
        fine = self._search(model, two_shifts(eigen, self._known)[0], accuracy, _STEPS)
        blame = self._blame(fine)
        gain = blame.total / max(self._blame(coarse).total, 1e-300)
        networks = model.network(), lower.network()
        rough = Answer(*networks, [], gain, blame.worst())
        answer, mixed = compared(task, eigen, fine, coarse, rough)
        cost = model.spent() + lower.spent() + eigen.count * effort.of_probes(model.shape[2])
        cost += effort.of_quantities(self._whole.problem, model.shape[2])
        budget.effort += cost
        hopeless = bool(answer.doubts)  # a complex value stays so on any tree
        fall, self._residual = blame.total / self._residual, blame.total
        answer = with_values_judged(eigen, answer, before, fall, budget.tolerance)
        answer = with_quantities(self._whole, answer, mixed)
        error = answer.error(budget.tolerance)
        worth = 0.0 if hopeless else budget.worth(error)
        budget.record.append([budget.effort, error])

        reach = remoteness(eigen, fine.values)[eigen.count - 1]
        unseen = short_waves(lower, raised(eigen, eigen.near + np.array([-reach, reach])))
        last = Fit(model, fine.modes[0].flatten(1), True, [])
        if unseen.any():
            self.answer = attrs.evolve(answer, doubts=[_SKIPPED])
            added = int((2 ** unseen.sum(axis=1) - 1).sum())
            self.done = added > last.more_boxes(budget.left / cost)
            self.tree = self.tree.halved(unseen, task.share)
        elif before and _only_noisier(answer, before, budget.tolerance):
            self.done = True
        else:
            self.answer, self.done = answer, not self._refine(last, blame, gain, worth / cost)
        return {"error": error, "residual": blame.total, "boxes": model.shape[0]}

    def _search(self, model: Model, shift: float, accuracy: float, steps: int) -> Spectrum:
        eigen = self._eigen
        spectrum = arnoldi(model, eigen, shift, accuracy, steps)
        if steps > _SCOUTING and len(spectrum.values) < eigen.count:
            raise Diverged(
                f"eigen.count is {eigen.count}, but only {len(spectrum.values)} eigenvalues exist."
            )
        self._known = spectrum.values.real[: eigen.count + SPARE]
        return spectrum

    def _blame(self, spectrum: Spectrum) -> Blame:
        """That of the wanted modes and the next, which must be sharp enough to stay the next."""
        model, blames = spectrum.operator.model, []
        for value, mode in zip(spectrum.values.real[: self._eigen.count + 1], spectrum.modes):
            model.unknowns = [value]
            blames.append(Blame(Fit(model, mode.flatten(1), True, [value]), self._recipe.exponent))
        return functools.reduce(operator.add, blames)

    def state_dict(self) -> dict[str, Any]:
        return super().state_dict() | {"known": self._known.tolist(), "residual": self._residual}

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        super().load_state_dict(state)
        self._known, self._residual = np.array(state["known"]), state["residual"]


def _only_noisier(answer: Answer, before: Answer, tolerance: float) -> bool:
    """Whether round-off has raised the error, while the values confirm those of a good answer."""
    noisier = answer.error(tolerance) / _NOISIER
    if before.doubts or not before.error(tolerance) < min(noisier, tolerance):
        return False
    values, earlier = (np.array(each.unknowns[0]) for each in (answer, before))
    least = abs(earlier[earlier != 0]).min(initial=math.inf)
    return bool((abs(values - earlier) < tolerance * np.maximum(abs(earlier), least)).all())
