"""Time in windows that are one box long. Each takes over the tree and the end of the one before.

A pass through all of time keeps each window's residual under a tolerance. A companion marches
beside it on the same boxes, and their difference decides whether a stricter pass is worth it.
"""

import hashlib
import math
from collections.abc import Mapping
from typing import Any

import attrs
import torch
from torch import Tensor

from affine_fourier import BoxTree, Patchwork
from pde_core.errors import Diverged
from pde_core.language.quantities import quantity_times
from pinn_solver.patchwork import effort
from pinn_solver.patchwork.answer import COMPANION, Answer
from pinn_solver.patchwork.blame import Blame
from pinn_solver.patchwork.budget import TARGET, Budget
from pinn_solver.patchwork.determinacy import local_growth
from pinn_solver.patchwork.fitting import Fit, fit
from pinn_solver.patchwork.model import Function, Model
from pinn_solver.patchwork.nonlocal_model import NonlocalModel, make_model
from pinn_solver.patchwork.seeding import Seeds
from pinn_solver.patchwork.solution import (
    network_state,
    restored_network,
    restored_tree,
    tree_state,
)
from pinn_solver.patchwork.task import Task
from pinn_solver.patchwork.window_control import WindowControl
from pinn_solver.patchwork.windows import Timetable, stacked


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

_LEAST_UNIT = 0.3
"""A field's unit is its greatest spread so far, but at least this share of that over all time."""

_WINDOWS, _SHORTEST = 8, 1e-12
"""The first window is one of so many. None is shortened below this share of the time."""

_WAVE_WINDOW = 1e-3
"""Windows of a wave share the tolerance by length, as if none were shorter than this share."""

_GROWTH, _LEAST_FOR_GROWTH = 2.0, 2e-3
"""The e-foldings of a reaction that a window aims at, down to this share of the time."""

_STEPS, _ATTEMPTS = 6, 60
"""Of Gauss-Newton on a window, and of windows from one instant."""

_ROUND_OFF = 1e-13
_TIGHTENINGS, _AIM = (3.0, 1e4), 0.03
"""The least and most that a pass gains on the last, and the share of the tolerance it aims at."""

_CAUTION = 0.7
"""The share of its allowance that a pass is planned to take."""

_HASTE = 12
"""The decades by which a pass loosens its tolerance if it falls a whole allowance behind."""


@attrs.define
class Course:
    """Where a pass stands."""

    tolerance: float
    degree: int
    units: Tensor
    """Over all time, as the pass before found them."""
    efforts: list[float]
    """That before this pass, and the most that it should come to."""
    seams: list[float]
    length: float
    spreads: Tensor
    attempts: int = 0
    squares: list[float] = attrs.field(factory=lambda: [0.0, 0.0])
    """The integrals over time of the squared residuals of the answer and its companion."""
    worst: list[float] = attrs.field(factory=lambda: [0.0])
    """The largest part of the first of them, and then where it is."""
    overrun: bool = False
    """Whether a window was taken although it was far from resolved."""
    keys: list[str] = attrs.field(factory=lambda: ["", ""])
    """What the last two models were made from."""


class Marching:
    def __init__(self, task: Task) -> None:
        self.task, problem, space = task, task.problem, task.problem.domain.space
        self._recipe = _RECIPES[len(space)]
        self._timetable = Timetable(task.features["t"], quantity_times(problem), self._recipe.early)
        opening, self._seeds = (
            Seeds(problem, task.features, task.scales.variables, space, starting)
            for starting in (True, False)
        )
        self.tree, self.sees_all = opening.first(2 ** len(space), task.share), opening.complete
        self._carries_waves = len(space) > 1 and max(problem.time_orders.values()) > 1
        self.answer: Answer | None = None
        self.done, self._models = False, dict[int, Model]()
        tolerance = self._recipe.tolerance * min(problem.tolerance, 0.01)
        self._begin(tolerance, task.units, [0.0, math.inf], task.features["t"].length / _WINDOWS)

    def _begin(self, tolerance: float, units: Tensor, efforts: list[float], length: float) -> None:
        start, degrees = self._timetable.time.low, self._recipe.degrees
        later = self._carries_waves or self.answer is not None
        degree = self.task.degree((_HEAVY_DEGREES if self._is_heavy() else degrees)[later])
        if self._timetable.is_sudden:
            length = min(length, math.sqrt(tolerance) * self._timetable.settling(start)[1])
        self.course = Course(tolerance, degree, units, efforts, [start], length, 0 * units)
        self.windows: tuple[list[Patchwork], list[Patchwork]] = [], []
        """The answer's and its companion's."""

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
        units = torch.maximum(course.spreads, _LEAST_UNIT * course.units)
        # Rounded units let the factors of a linear problem serve window after window.
        rounded = 4.0 ** (units.log2() / 2).round()
        fine = self._fit(0, tree, rounded, self._guess(), budget)
        blame, (means, spreads) = Blame(fine, 1.0), fine.model.statistics(fine.weights)
        origin, settling = self._timetable.settling(now)
        allowed = course.tolerance * max(1.0, settling / (end - origin)) * self._haste(budget)
        if self._carries_waves:  # which keep the error of every window
            allowed *= min(_WINDOWS * max(length, _WAVE_WINDOW * time.length) / time.length, 1.0)
        allowed *= float((torch.fmax(units, spreads * fine.converged) / rounded).min())
        allowed = max(allowed, _ROUND_OFF * float((means.abs() / rounded).nan_to_num(0, 0).max()))
        control = WindowControl(fine, blame, allowed, self.task.share)
        row = {"residual": blame.total, "boxes": fine.model.shape[0], "window": end}
        course.attempts += 1
        longest = self._longest(fine)
        if length > 2 * longest and not hurried:
            course.length = longest
            return row
        passes = (
            hurried or course.attempts >= _ATTEMPTS or (fine.converged and blame.total <= allowed)
        )
        if not passes and (again := control.again(length > _SHORTEST * time.length)):
            course.length, self.tree = again[0] * length, again[1]
            return row
        if not (fine.converged or hurried):
            if not self.answer:
                raise Diverged(f"No window converges past t = {now:.6g}. It may blow up there.")
            self._end()
            return row
        self._accept(fine, blame, self._fit(1, tree, rounded, fine, budget), end)
        course.overrun |= not fine.converged or (hurried and blame.total > allowed)
        course.spreads = torch.maximum(course.spreads, spreads)
        if end == time.high:
            return row | {"error": self._close(budget)}
        stretch, self.tree = control.onwards(self._seeds, (time.high - end) / length)
        # A window that a stop cut short says little about a longer one.
        course.length = max(stretch * length, course.length if stretch > 1 else 0.0)
        course.length = min(course.length, max(longest, length))
        return row

    def _longest(self, fitted: Fit) -> float:
        """A long window damps a mode that should grow, with no residual while the mode is small."""
        growth = local_growth(fitted) if fitted.converged else 0.0
        return (
            max(_GROWTH / growth, _LEAST_FOR_GROWTH * self._timetable.time.length)
            if growth
            else math.inf
        )

    def _fit(
        self, which: int, tree: BoxTree, units: Tensor, start: Function | Fit, budget: Budget
    ) -> Fit:
        """The answer (0) or its companion (1), on the last model if that is the same."""
        task, course, before = self.task, self.course, self.windows[which][-1:]
        degree = course.degree - COMPANION * which
        made_from = repr((degree, len(before), units.tolist())).encode() + tree.highs.tobytes()
        key = hashlib.sha256(made_from).hexdigest()
        if key != course.keys[which] or which not in self._models:
            self._models.pop(which, None)
            model = make_model(task.system, tree, task.box_features(degree), units, bool(before))
            if key == course.keys[which]:  # a resumed run rebuilds what it had, and pays nothing
                model.linearise(model.projected(task.start))
                model.spent()
            self._models[which], course.keys[which] = model, key
        model = self._models[which]
        if isinstance(model, NonlocalModel):
            model.remember(self.windows[which], course.seams)
        model.begin(course.seams[-1], before[0] if before else None)
        fitted = fit(task, model, start, 0.0, _STEPS)
        budget.effort += model.spent()
        return fitted

    def _accept(self, fine: Fit, blame: Blame, coarse: Fit, end: float) -> None:
        course, length = self.course, end - self.course.seams[-1]
        for windows, fitted in zip(self.windows, (fine, coarse), strict=True):
            windows.append(fitted.network)
        squares = [length * blame.total**2, length * Blame(coarse, 1.0).total ** 2]
        if squares[0] >= course.worst[0]:
            course.worst = [squares[0], *blame.worst()[:-1], end - length / 2]
        course.squares = [total + part for total, part in zip(course.squares, squares, strict=True)]
        course.seams, course.attempts = [*course.seams, end], 0

    def _haste(self, budget: Budget) -> float:
        """A pass may spend half its allowance at once, and the rest as time goes on."""
        began, most = self.course.efforts
        gone = (budget.effort - began) / (
            min(most, budget.effort + budget.left) - began or math.inf
        )
        behind = gone - 0.5 - 0.4 * self._timetable.share(self.course.seams[-1])
        return float(10 ** (_HASTE * min(max(behind, 0.0), 0.5)))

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

    def _close(self, budget: Budget) -> float:
        """End a pass, and begin a stricter one if that is worth it."""
        task, course = self.task, self.course
        gain = math.sqrt(course.squares[0] / max(course.squares[1], 1e-300))
        network, companion = (stacked(parts, course.seams) for parts in self.windows)
        doubts = ["The budget ran out before the end was reached."] if course.overrun else []
        answer = Answer(network, companion, [[], []], gain, course.worst[1:], doubts=doubts)
        answer = answer.with_errors(task).with_quantities(task)
        width = network.features.width
        budget.effort += effort.of_probes(width) + effort.of_quantities(task.problem, width)
        error, cost = answer.error(budget.tolerance), budget.effort - course.efforts[0]
        worth = budget.worth(error)
        budget.record.append([budget.effort, error])
        if (
            not self.answer
            or error < self.answer.error(budget.tolerance)
            or error > budget.tolerance
        ):
            self.answer = answer
        least, most = _TIGHTENINGS

        def towards(aim: float, allowance: float) -> float:
            """The error goes as a power of the boxes' size, and the effort as their number."""
            power = (course.degree - 2) / len(task.problem.coordinates)
            needed = least * max(error / max(aim, _ROUND_OFF), least)
            return float(min(needed, (_CAUTION * allowance / cost) ** power, most))

        polish = min(worth, budget.for_margin) if budget.target >= TARGET else worth
        tightening = max(towards(_AIM * budget.tolerance, worth), towards(budget.target, polish))
        if not tightening >= least or course.tolerance < least * _ROUND_OFF:
            self._end()
            return error
        # Units that were too large hid a part of the way.
        tightening = max(tightening * min(float((answer.sizes() / course.units).min()), 1), least)
        self.tree, length = self.windows[0][0].tree, course.seams[1] - course.seams[0]
        efforts = [budget.effort, budget.effort + 1.5 * worth]
        self._begin(course.tolerance / tightening, answer.sizes(), efforts, length)
        return error

    def _end(self) -> None:
        self.done, self.windows, self._models = True, ([], []), {}

    def so_far(self) -> Patchwork | None:
        return stacked(self.windows[0], self.course.seams) if self.windows[0] else None

    def state_dict(self) -> dict[str, Any]:
        return {
            "course": attrs.asdict(self.course),
            "tree": tree_state(self.tree),
            "windows": [[*map(network_state, parts)] for parts in self.windows],
        }

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        self.course, self.tree = Course(**state["course"]), restored_tree(state["tree"])
        networks, companions = (
            [restored_network(part, self.task.problem) for part in parts]
            for parts in state["windows"]
        )
        self.windows, self._models = (networks, companions), {}
