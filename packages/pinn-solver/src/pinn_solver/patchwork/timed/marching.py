"""Time in windows that are one box long. Each takes over the tree and the end of the one before."""

import hashlib
import math
from collections.abc import Mapping
from typing import Any

import attrs
import torch
from torch import Tensor

from affine_fourier import BoxTree
from pinn_solver.patchwork.answer import COMPANION
from pinn_solver.patchwork.blame import Blame
from pinn_solver.patchwork.budget import Budget
from pinn_solver.patchwork.determinacy import local_growth
from pinn_solver.patchwork.fitting import Fit, fit
from pinn_solver.patchwork.rows.model import Function, Model
from pinn_solver.patchwork.rows.nonlocal_model import NonlocalModel, make_model
from pinn_solver.patchwork.task import Task
from pinn_solver.patchwork.timed.passes import SHORTEST, Passes
from pinn_solver.patchwork.timed.window_control import WindowControl


@attrs.frozen
class _Recipe:
    degrees: tuple[int, int]
    """Of the first pass, and of later ones."""
    tolerance: float
    """Of the first pass, over the problem's."""
    early: float
    """See `Timetable`. The thin layers after a sudden start are dear in a plane or a solid."""


_RECIPES = (
    _Recipe((10, 10), 1e-5, 0.01),
    _Recipe((10, 12), 1e-2, 0.01),
    _Recipe((8, 12), 0.2, 0.1),
    _Recipe((6, 8), 0.2, 0.1),
)
"""By the number of space dimensions."""

_HEAVY, _HEAVY_DEGREES, _CUT_WEIGHT = 24, (6, 8), 3
"""In a plane or a solid, more boxes a window than this, times fields squared, take these degrees.
A box of a region counts as several, since walls may cut it."""

_GROWTH = 2.0
"""The e-foldings of a reaction that a window aims at."""

_STEPS, _ATTEMPTS = 6, 60
"""Of Gauss-Newton on a window, and of windows from one instant."""


class Marching(Passes):
    def __init__(self, task: Task) -> None:
        self._recipe = _RECIPES[len(task.problem.domain.space)]
        self._models, self._keys = dict[int, Model](), ["", ""]
        """The last two, and what they were made from."""
        super().__init__(task, self._recipe.early)
        self._begin_first(self._recipe.tolerance)

    def _degree(self) -> int:
        later = self._carries_waves or self.answer is not None
        degrees = _HEAVY_DEGREES if self._is_heavy() else self._recipe.degrees
        return self.task.degree(degrees[later])

    def _power(self, cost: float) -> float:
        """The error goes as a power of the boxes' size, and the effort as their number."""
        return (self.course.degree - 2) / len(self.task.problem.coordinates)

    def _begin(self, tolerance: float, units: Tensor, efforts: list[float], length: float) -> None:
        if (timetable := self._timetable).is_sudden:
            length = min(length, math.sqrt(tolerance) * timetable.settling(timetable.time.low)[1])
        super()._begin(tolerance, units, efforts, length)
        self._keys = ["", ""]

    def _is_heavy(self) -> bool:
        problem, boxes = self.task.problem, len(self.tree)
        if self.answer:
            boxes = max(len(window.weight) for window in self.windows[0])
        weight = len(problem.fields) ** 2 * (1 if problem.domain.is_box else _CUT_WEIGHT)
        return len(problem.domain.space) > 1 and boxes * weight > _HEAVY

    def advance(self, budget: Budget) -> dict[str, float]:
        course, time, hurried = self.course, self._timetable.time, not budget.left
        if hurried and self.answer:
            self._end()
            return {}
        now = course.seams[-1]
        length, end = self._timetable.window(now, course.length)
        if hurried:
            length, end = time.high - now, time.high
        tree = self.tree.spanning(-1, 0.0, length)
        rounded = self._units()[1]
        fine = self._fit(0, tree, rounded, self._guess(), budget)
        blame, (allowed, spreads) = Blame(fine, 1.0), self._allowed(fine, end, budget)
        control = WindowControl(fine, blame, allowed, self.task.share)
        row = {"residual": blame.total, "boxes": fine.model.shape[0], "window": end}
        course.attempts += 1
        longest = self._longest(_GROWTH, local_growth(fine) if fine.converged else 0.0)
        if length > 2 * longest and not hurried:
            course.length = longest
            return row
        passes = (
            hurried or course.attempts >= _ATTEMPTS or (fine.converged and blame.total <= allowed)
        )
        if not passes and (again := control.again(length > SHORTEST * time.length)):
            course.length, self.tree = again[0] * length, again[1]
            return row
        if not (fine.converged or hurried):
            self._give_up()
            return row
        coarse = self._fit(1, tree, rounded, fine, budget)
        self._record(blame, [blame.total, Blame(coarse, 1.0).total], end)
        for windows, fitted in zip(self.windows, (fine, coarse), strict=True):
            windows.append(fitted.network)
        course.seams.append(end)
        course.overrun |= not fine.converged or (hurried and blame.total > allowed)
        course.spreads = torch.maximum(course.spreads, spreads)
        if end == time.high:
            return row | {"error": self._close(budget)}
        stretch, self.tree = control.onwards(self._seeds, (time.high - end) / length)
        # A window that a stop cut short says little about a longer one.
        course.length = max(stretch * length, course.length if stretch > 1 else 0.0)
        course.length = min(course.length, max(longest, length))
        return row

    def _fit(
        self, which: int, tree: BoxTree, units: Tensor, start: Function | Fit, budget: Budget
    ) -> Fit:
        """The answer (0) or its companion (1), on the last model if that is the same."""
        task, course, before = self.task, self.course, self.windows[which][-1:]
        degree = course.degree - COMPANION * which
        made_from = repr((degree, len(before), units.tolist())).encode() + tree.highs.tobytes()
        key = hashlib.sha256(made_from).hexdigest()
        if key != self._keys[which] or which not in self._models:
            self._models.pop(which, None)
            model = make_model(task.system, tree, task.box_features(degree), units, bool(before))
            if key == self._keys[which]:  # a resumed run rebuilds what it had, and pays nothing
                model.linearise(model.projected(task.start))
                model.spent()
            self._models[which], self._keys[which] = model, key
        model = self._models[which]
        if isinstance(model, NonlocalModel):
            model.remember(self.windows[which], course.seams)
        model.begin(course.seams[-1], before[0] if before else None)
        fitted = fit(task, model, start, 0.0, _STEPS)
        budget.effort += model.spent()
        return fitted

    def _guess(self) -> Function:
        """The last instant, carried on at its rate unless that has failed."""
        if not self.windows[0]:
            return self.task.start
        before = self.windows[0][-1]

        def continued(points: Tensor) -> Tensor:
            ends, still = points.clone(), (0,) * (points.shape[1] - 1)
            ends[:, -1] = before.highs[0, -1]
            fresh = (ends.diff(dim=0, prepend=ends[:1] + torch.inf) != 0).any(1)
            found = before.derivatives(ends[fresh], [(*still, 0), (*still, 1)])
            values, rates = found[:, fresh.cumsum(0) - 1].unbind()
            return values if self.course.attempts > 1 else values + rates * points[:, -1:]

        return continued

    def _end(self) -> None:
        super()._end()
        self._models = {}

    def state_dict(self) -> dict[str, Any]:
        return super().state_dict() | {"keys": [*self._keys]}

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        super().load_state_dict(state)
        self._models, self._keys = {}, [*state["keys"]]
