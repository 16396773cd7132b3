"""Passes through all of time, window by window. Each keeps its windows under a tolerance.

A companion marches beside the answer on the same boxes, and their difference decides whether a
stricter pass is worth it.
"""

import abc
import math
from collections.abc import Mapping, Sequence
from typing import Any

import attrs
import torch
from torch import Tensor

from affine_fourier import Patchwork
from pde_core.errors import Diverged
from pde_core.language.quantities import quantity_times
from pinn_solver.patchwork import effort
from pinn_solver.patchwork.answer import Answer
from pinn_solver.patchwork.blame import Blame
from pinn_solver.patchwork.budget import MOST_NUMBERS, TARGET, Budget
from pinn_solver.patchwork.fitting import Fit
from pinn_solver.patchwork.seeding import Seeds
from pinn_solver.patchwork.solution import (
    network_state,
    restored_network,
    restored_tree,
    tree_state,
)
from pinn_solver.patchwork.task import Task
from pinn_solver.patchwork.timed.windows import Timetable, stacked

_LEAST_UNIT = 0.3
"""A field's unit is its greatest spread so far, but at least this share of that over all time."""

_WINDOWS, SHORTEST = 8, 1e-12
"""The first window is one of so many. None is shortened below this share of the time."""

_WAVE_WINDOW = 1e-3
"""Windows of a wave share the tolerance by length, as if none were shorter than this share."""

_LEAST_FOR_GROWTH = 2e-3
"""No growth shortens a window below this share of the time."""

_ROUND_OFF = 1e-13
_LEAST_TIGHTENING, _AIM = 3.0, 0.03
"""The least that a pass gains on the last, and the share of the tolerance it aims at."""

_CAUTION = 0.7
"""The share of its allowance that a pass is planned to take."""

_STORED = MOST_NUMBERS / 6
"""The most weights that a pass's windows should hold, beside a companion and an earlier answer."""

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


class Passes(abc.ABC):
    _most_tightening = 1e4
    """Of the tolerance, from one pass to the next."""

    def __init__(self, task: Task, early: float) -> None:
        """See `Timetable` for `early`."""
        self.task, problem, space = task, task.problem, task.problem.domain.space
        self._timetable = Timetable(task.features["t"], quantity_times(problem), early)
        opening, self._seeds = (
            Seeds(problem, task.features, task.scales.variables, space, starting)
            for starting in (True, False)
        )
        self.tree, self.sees_all = opening.first(2 ** len(space), task.share), opening.complete
        self._carries_waves = len(space) > 1 and max(problem.time_orders.values()) > 1
        self.answer: Answer | None = None
        self.done = False

    @abc.abstractmethod
    def _power(self, cost: float) -> float:
        """Of the effort, as which the error should fall after a pass of this `cost`."""

    def _begin_first(self, share: float) -> None:
        """With this `share` of the problem's tolerance."""
        task, length = self.task, self._timetable.time.length / _WINDOWS
        self._begin(share * min(task.problem.tolerance, 0.01), task.units, [0.0, math.inf], length)

    @abc.abstractmethod
    def advance(self, budget: Budget) -> dict[str, float]:
        """Work on the next window, and return a row of history, which may be empty."""

    @abc.abstractmethod
    def _degree(self) -> int:
        """For a new pass."""

    def _begin(self, tolerance: float, units: Tensor, efforts: list[float], length: float) -> None:
        start, degree = self._timetable.time.low, self._degree()
        self.course = Course(tolerance, degree, units, efforts, [start], length, 0 * units)
        self.windows: tuple[list[Patchwork], list[Patchwork]] = [], []
        """The answer's and its companion's."""

    def _units(self) -> tuple[Tensor, Tensor]:
        """Of the fields, and the same rounded, which lets factors serve window after window."""
        units = torch.maximum(self.course.spreads, _LEAST_UNIT * self.course.units)
        return units, 4.0 ** (units.log2() / 2).round()

    def _allowed(self, fine: Fit, end: float, budget: Budget) -> tuple[float, Tensor]:
        """The error that passes in the window up to `end`, in rounded units; and its spreads."""
        course, time = self.course, self._timetable.time
        now, (units, rounded) = course.seams[-1], self._units()
        means, spreads = fine.model.statistics(fine.weights)
        allowed = course.tolerance * self._lenience(end, spreads, budget) * self._haste(budget)
        if self._carries_waves:  # which keep the error of every window
            allowed *= min(_WINDOWS * max(end - now, _WAVE_WINDOW * time.length) / time.length, 1.0)
        allowed *= float((torch.fmax(units, spreads * fine.converged) / rounded).min())
        least = _ROUND_OFF * float((means.abs() / rounded).nan_to_num(0, 0).max())
        return max(allowed, least), spreads

    def _lenience(self, end: float, spreads: Tensor, budget: Budget) -> float:
        """The factor on the tolerance."""
        return self._timetable.earliness(self.course.seams[-1], end)

    def _longest(self, foldings: float, growth: float) -> float:
        """A long window damps a mode that should grow, with no residual while the mode is small."""
        least = _LEAST_FOR_GROWTH * self._timetable.time.length
        return max(foldings / growth, least) if growth else math.inf

    def _record(self, blame: Blame, residuals: Sequence[float], end: float) -> None:
        """A window is done, with these residuals of the answer and its companion."""
        course, length = self.course, end - self.course.seams[-1]
        squares = [length * residual**2 for residual in residuals]
        if squares[0] >= course.worst[0]:
            place = blame.worst()[: len(self.task.problem.domain.space)]
            course.worst = [squares[0], *place, end - length / 2]
        course.squares = [total + part for total, part in zip(course.squares, squares, strict=True)]
        course.attempts = 0

    def _give_up(self) -> None:
        if not self.answer:
            now = self.course.seams[-1]
            raise Diverged(f"No window converges past t = {now:.6g}. It may blow up there.")
        self._end()

    def _stored(self) -> float:
        """The share of its room that this pass has filled."""
        return sum(window.weight.numel() for window in self.windows[0]) / _STORED

    def _haste(self, budget: Budget) -> float:
        """A pass may take half its allowance and its room at once, and the rest as time goes."""
        began, most = self.course.efforts
        gone = (budget.effort - began) / (
            min(most, budget.effort + budget.left) - began or math.inf
        )
        behind = (
            max(gone, self._stored()) - 0.5 - 0.4 * self._timetable.share(self.course.seams[-1])
        )
        return float(10 ** (_HASTE * min(max(behind, 0.0), 0.5)))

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
        least, most = _LEAST_TIGHTENING, self._most_tightening

        def towards(aim: float, allowance: float) -> float:
            needed = least * max(error / max(aim, _ROUND_OFF), least)
            return float(min(needed, (_CAUTION * allowance / cost) ** self._power(cost), most))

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
        self.done, self.windows = True, ([], [])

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
        self.windows = networks, companions
