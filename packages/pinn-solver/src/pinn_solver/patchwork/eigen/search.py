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
from pinn_solver.patchwork.eigen.comparison import compared
from pinn_solver.patchwork.eigen.powers import raised, remoteness
from pinn_solver.patchwork.eigen.shifts import two_shifts
from pinn_solver.patchwork.eigen.short_waves import short_waves
from pinn_solver.patchwork.fitting import Fit
from pinn_solver.patchwork.model import Model
from pinn_solver.patchwork.refinement import Refinement
from pinn_solver.patchwork.task import Task

_SCOUTING, _STEPS = 3, 16
"""Arnoldi's steps for a first look at the spectrum, and for a fit."""

_ACCURACY, _ACCURACIES = 1e-3, (1e-9, 1e-4)
"""Arnoldi's, as a share of the last round's error, and its limits."""

_SHARP = 1e-2
"""If the error rises from under this share of the tolerance, round-off has taken over."""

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
        answer = compared(task, eigen, fine, coarse, Answer(*networks, [], gain, blame.worst()))
        cost = model.spent() + lower.spent() + eigen.count * effort.of_probes(model.shape[2])
        budget.effort += cost

        reach = remoteness(eigen, fine.values)[eigen.count - 1]
        unseen = short_waves(lower, raised(eigen, eigen.near + np.array([-reach, reach])))
        last = Fit(model, fine.modes[0].flatten(1), True, [])
        affordable = min(budget.left / cost, last.room)

        def goes_on() -> bool:
            if unseen.any():
                added = (2 ** unseen.sum(axis=1) - 1).sum()
                if going := bool(added <= last.more_boxes(affordable)):
                    self.tree = self.tree.halved(unseen, task.share)
                return going
            worth = 0.0 if answer.doubts else budget.worth(answer.error(budget.tolerance))
            return self._refine(last, blame, gain, worth / cost)

        if not (going := goes_on()) and self._whole.problem.quantities:
            answer = answer.with_quantities(self._whole)
            budget.effort += effort.of_quantities(self._whole.problem, model.shape[2])
            going = goes_on()
        error = answer.error(budget.tolerance)
        budget.record.append([budget.effort, error])
        self.done = not going
        if unseen.any():
            self.answer = attrs.evolve(answer, doubts=[_SKIPPED])
        elif before and not before.doubts and earlier < min(error, _SHARP * budget.tolerance):
            self.answer, self.done = before.with_quantities(self._whole), True
        else:
            self.answer = answer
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
        return super().state_dict() | {"known": self._known.tolist()}

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        super().load_state_dict(state)
        self._known = np.array(state["known"])
