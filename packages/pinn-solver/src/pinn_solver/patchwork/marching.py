"""Time in windows that are one box long. Each takes over the tree and the end of the one before.

A pass through all of time keeps each window's residual under a tolerance. A companion marches
beside it on the same boxes, and their difference decides whether a stricter pass is worth it.
"""

import math
import os
from collections.abc import Mapping
from typing import Any

import attrs
import numpy as np
import torch
from torch import Tensor

from affine_fourier import BoxTree, Patchwork
from pde_core.analysis.grading import CELLS_PER_LAYER
from pde_core.errors import Diverged
from pde_core.language.quantities import quantity_times
from pinn_solver.patchwork import effort
from pinn_solver.patchwork.answer import COMPANION, Answer
from pinn_solver.patchwork.budget import MOST_NUMBERS, Budget
from pinn_solver.patchwork.fitting import Blame, Fit, Function, fit, no_unknowns
from pinn_solver.patchwork.model import Model
from pinn_solver.patchwork.seeding import CELLS_PER_BOX, FINEST, Seeds
from pinn_solver.patchwork.solution import (
    network_state,
    restored_network,
    restored_tree,
    tree_state,
)
from pinn_solver.patchwork.task import Task

_DEGREES = {1: (10, 10), 2: (10, 12), 3: (8, 8), 4: (6, 8)}
"""By the number of coordinates: that of the first pass, and of the later ones."""

_FIRST = {1: 1e-7, 2: 1e-4, 3: 1e-3, 4: 1e-3}
"""The first pass's tolerance, when the problem's is 0.01."""

_EARLY = 0.01
"""After a start or a switch, the tolerance is in full force from this share of the time on."""

_LEAST_UNIT = float(os.environ.get("LU", 0.3))
"""A field's unit is its greatest spread so far, but at least this share of that over all time."""

_STRETCHES = (4, 2.8, 2, 1.4, 1, 0.84, 0.7, 0.5, 0.35, 0.25)
_IN_TIME, _FULL, _EMPTY = 0.25, 0.4, 0.05
"""Shares of the squared tolerance: what a window's length aims at, above what boxes are cut for
the next window, and what all merged boxes together may come to."""

_BULK, _STEPS, _ATTEMPTS = 0.7, 6, 60
_ROUND_OFF = 1e-13


@attrs.define
class Course:
    """Where a pass stands."""

    tolerance: float
    degree: int
    units: Tensor
    """Over all time, as the pass before found them."""
    began: float
    """The effort before this pass."""
    time: float
    length: float
    spreads: Tensor
    attempts: int = 0
    residuals: list[float] = attrs.field(factory=lambda: [0.0, 0.0, 0.0])
    """The sums of squares of the answer and the companion, and the largest of one window."""
    worst: list[float] = attrs.field(factory=list)
    overrun: bool = False
    """Whether a window was taken although it had not converged."""


class Marching:
    def __init__(self, task: Task) -> None:
        self.task, problem = task, task.problem
        self._time, space = task.features["t"], problem.domain.space
        self._opening, self._seeds = (
            Seeds(problem, task.features, task.scales.variables, space, starting)
            for starting in (True, False)
        )
        self._first_tree = self._opening.first(2 ** len(space), task.share)
        self.sees_all = self._opening.complete
        self._moments = [*quantity_times(problem)]
        self.answer: Answer | None = None
        self.done = False
        self._models: dict[int, tuple[object, Model]] = {}
        dimensions = len(problem.coordinates)
        tolerance = _FIRST[dimensions] * min(problem.tolerance / 0.01, 1)
        self._begin(tolerance, _DEGREES[dimensions][0], task.units, 0.0)

    def _begin(self, tolerance: float, degree: int, units: Tensor, began: float) -> None:
        time, length = self._time, self._time.length / 8
        self.course = Course(
            tolerance, self.task.degree(degree), units, began, time.low, length, 0 * units
        )
        if any(layer.high == time.low for layer in time.layers):
            self.course.length = math.sqrt(tolerance) * self._settling()[1]
        self.tree = self._first_tree
        self.windows: list[tuple[float, Patchwork, Patchwork]] = []
        """The start of each, and its two networks, whose time counts from there."""
        self._key: list[float] = []

    def _settling(self) -> tuple[float, float]:
        """The last start or switch, and how long after it the first time of interest comes."""
        now, time = self.course.time, self._time
        origin = max(edge for edge in (time.low, *time.edges) if edge <= now)
        stop = min(edge for edge in (*time.edges, time.high) if edge > now)
        later = [
            moment - origin for moment in self._moments if moment > origin + FINEST * time.length
        ]
        return origin, min([_EARLY * (stop - origin), *later])

    def _window(self) -> tuple[float, float]:
        """The length that the features allow, and the end."""
        now, time, length = self.course.time, self._time, self.course.length
        stops = (time.low, *time.edges, time.high)
        for low, high, size in time.spans:
            if not (
                low in stops and high in stops and size * CELLS_PER_LAYER >= 0.99 * (high - low)
            ):
                length = min(
                    length, max(CELLS_PER_BOX * size, 0.75 * (low - now), 3 * (now - high))
                )
        stop = min(edge for edge in stops if edge > now)
        if stop - now < 1.1 * length:
            return stop - now, stop
        length = min(length, (stop - now) / 2) if stop - now < 1.4 * length else length
        return length, now + length

    def _fit(
        self, which: int, tree: BoxTree, units: Tensor, start: Function | Fit, budget: Budget
    ) -> Fit:
        """The answer (0) or its companion (1), on the last model if that is the same."""
        task, course, continues = self.task, self.course, bool(self.windows)
        degree = course.degree - COMPANION * which
        key = (degree, continues, tree.highs.tobytes(), *units.tolist())
        if which not in self._models or self._models[which][0] != key:
            self._models.pop(which, None)
            self._models[which] = (
                key,
                Model(task.system, tree, task.box_features(degree), units, continues),
            )
        model = self._models[which][1]
        model.begin(course.time, self.windows[-1][1:][which] if continues else None)
        return fit(task, model, start, no_unknowns(), 0.0, _STEPS)

    def advance(self, budget: Budget) -> dict[str, float]:
        course, time = self.course, self._time
        length, end = self._window()
        hurried = not budget.left
        if self.answer and (hurried or self._outruns(budget)):
            self.done = True
            return {}
        if hurried:
            length, end = time.high - course.time, time.high
        tree = self.tree.spanning(-1, 0.0, length)
        units = torch.maximum(course.spreads, _LEAST_UNIT * course.units)
        # Rounded units let the factors of a linear problem serve window after window.
        rounded = 4.0 ** (units.log2() / 2).round()
        fine = self._fit(0, tree, rounded, self._guess(), budget)
        budget.effort += fine.model.spent()
        blame = Blame(fine, 1.0)
        means, spreads = fine.model.moments(fine.vector)
        origin, settling = self._settling()
        allowed = course.tolerance * max(1.0, settling / (end - origin)) * self._haste(budget)
        allowed = max(allowed, _ROUND_OFF * float((means.abs() / rounded).max()))
        if fine.converged:
            allowed *= max(float((spreads / rounded).min()), float((units / rounded).min()))
        residual = math.sqrt(blame.errors.sum())
        row = {"residual": residual, "boxes": fine.model.shape[0], "window": end}
        course.attempts += 1
        forced = hurried or course.attempts >= _ATTEMPTS
        passes = forced or (fine.converged and residual <= allowed)
        if not passes and self._retry(fine, blame, length, allowed):
            return row
        if not fine.converged and not hurried:
            if not self.answer:
                raise Diverged(
                    f"No window converges past t = {course.time:.6g}. It may blow up there."
                )
            self.done = True
            return row
        network = fine.network
        coarse = self._fit(1, tree, rounded, fine, budget)
        budget.effort += coarse.model.spent()
        self.windows.append((course.time, network, coarse.network))
        squares = [length * residual**2, length * Blame(coarse, 1.0).errors.sum()]
        if squares[0] >= course.residuals[2]:
            course.worst = [*blame.worst()[:-1], course.time + length / 2]
        course.residuals = [
            course.residuals[0] + squares[0],
            float(course.residuals[1] + squares[1]),
            max(course.residuals[2], squares[0]),
        ]
        course.overrun |= not fine.converged or (hurried and residual > 100 * allowed)
        course.time, course.attempts = end, 0
        course.spreads = torch.maximum(course.spreads, spreads)
        if end < time.high:
            self._prepare(fine, blame, length, allowed)
            return row
        return row | {"error": self._close(budget)}

    def _haste(self, budget: Budget) -> float:
        """A first pass that falls behind its budget loosens its tolerance, so as to arrive."""
        if self.answer:
            return 1.0
        gone = budget.effort / (budget.effort + budget.left)
        behind = gone - 0.25 - 0.7 * (self.course.time - self._time.low) / self._time.length
        return 10.0 ** (8 * max(behind, 0.0))

    def _outruns(self, budget: Budget) -> bool:
        """Whether a later pass has cost far more than it is worth."""
        assert self.answer is not None
        course = self.course
        at_start = attrs.evolve(budget, effort=course.began)
        return budget.effort - course.began > 3 * at_start.worth(
            self.answer.error(budget.tolerance)
        )

    def _guess(self) -> Function:
        if not self.windows:
            return self.task.start
        before = self.windows[-1][1]

        def continued(points: Tensor) -> Tensor:
            ends, still = points.clone(), (0,) * (points.shape[1] - 1)
            ends[:, -1] = before.highs[0, -1]
            # Runs of points differ only in time.
            fresh = (ends.diff(dim=0, prepend=ends[:1] + torch.inf) != 0).any(1)
            found = before.derivatives(ends[fresh], [(*still, 0), (*still, 1)])
            values, rates = found[:, fresh.cumsum(0) - 1]
            return values if self.course.attempts > 1 else values + rates * points[:, -1:]

        return continued

    def _stretch(self, blame: Blame, allowed: float) -> float:
        """The largest factor on the window's length that leaves time its share of the error."""
        space = [1.0] * len(self.task.problem.domain.space)
        for stretch in _STRETCHES:
            if blame.along(np.array([*space, stretch]))[:, -1].sum() <= _IN_TIME * allowed**2:
                break
        return stretch

    def _cut(self, fine: Fit, blame: Blame) -> bool:
        jacobians = fine.model.jacobians
        room = MOST_NUMBERS / jacobians[0].held if jacobians else 1.0
        cuts = blame.marked(
            _BULK, len(self.task.problem.domain.space), fine.model.shape[0] * (room**0.7 - 1)
        )
        self.tree = self.tree.halved(cuts, self.task.share)
        return bool(cuts.any())

    def _retry(self, fine: Fit, blame: Blame, length: float, allowed: float) -> bool:
        """Shorten the window or cut its boxes, if either can still be done."""
        along = blame.along().sum(axis=0)
        shortens = length > FINEST * 1e-3 * self._time.length
        if not fine.converged:
            self.course.length = length / 4
            return shortens
        shortens &= along[-1] > _IN_TIME * allowed**2 and along[-1] > along[:-1].sum() / 3
        if shortens:
            self.course.length = length * min(self._stretch(blame, allowed), 0.7)
        cuts = (not shortens or along[:-1].sum() > along[-1]) and self._cut(fine, blame)
        return bool(shortens or cuts)

    def _prepare(self, fine: Fit, blame: Blame, length: float, allowed: float) -> None:
        """The length and the tree of the next window."""
        course, space = self.course, len(self.task.problem.domain.space)
        stretch = max(self._stretch(blame, allowed), 0.7)
        if stretch > 1 and length < course.length:
            course.length = max(course.length, stretch * length)
        else:
            course.length = stretch * length
        along = blame.along()
        if along[:, :space].sum() > _FULL * allowed**2:
            self._cut(fine, blame)
            return
        tree, filled = self.tree, fine.model.sites.filled
        nodes, twins = tree.twins()
        merged = np.zeros((len(tree), space + 1))
        for axis in range(space):
            merged[filled, axis] = blame.along(1 + np.eye(space + 1)[axis])[:, :space].sum(axis=1)
        axes = tree.axes[nodes]
        idle = merged[twins, axes[:, None]].sum(axis=1) < _EMPTY * allowed**2 * 2 / len(along)
        idle &= ~self._seeds.holds(tree, nodes) & ~fine.model.sites.near_walls(twins)
        # A linear problem keeps its factors, unless merging saves much.
        reuses = self.task.system.linear and self.task.system.autonomous and course.length == length
        if idle.sum() > (len(along) / 5 if reuses else 0):
            self.tree = tree.merged(nodes[idle])

    def _close(self, budget: Budget) -> float:
        """End a pass, and begin a stricter one if that is worth it."""
        task, course = self.task, self.course
        gain = math.sqrt(course.residuals[0] / max(course.residuals[1], 1e-300))
        unknowns = torch.zeros(2, 0, dtype=torch.float64)
        answer = Answer(self.stacked(1), self.stacked(2), unknowns, gain, course.worst).with_errors(
            task
        )
        width = answer.network.features.width
        budget.effort += effort.of_probes(width)
        if task.problem.quantities:
            answer = answer.with_quantities(task)
            budget.effort += effort.of_quantities(task.problem, width)
        if course.overrun:
            answer = attrs.evolve(
                answer, doubts=["The budget ran out before the last window was resolved."]
            )
        error, cost = answer.error(budget.tolerance), budget.effort - course.began
        worth, dimensions = budget.worth(error), len(task.problem.coordinates)
        budget.record.append([budget.effort, error])
        if (
            not self.answer
            or error < self.answer.error(budget.tolerance)
            or error > budget.tolerance
        ):
            self.answer = answer
        # The error goes as a power of the boxes' size, and the effort as the number of boxes.
        affordable = (0.7 * worth / cost) ** ((course.degree - 2) / dimensions)
        aim = budget.target if error < budget.tolerance else 0.03 * budget.tolerance
        tightening = min(max(3 * error / min(aim, error), 10.0), affordable, 1e4)
        rescaled = (answer.sizes() / course.units).clamp(max=1)
        if tightening < 3 or course.tolerance < 10 * _ROUND_OFF:
            self.done = True
        else:
            tightening = max(tightening * float(rescaled.min()), 3.0)
            self._begin(
                course.tolerance / tightening,
                _DEGREES[dimensions][1],
                answer.sizes(),
                budget.effort,
            )
        if self.done:
            self.windows = []
        return error

    def stacked(self, which: int) -> Patchwork:
        """The windows so far as one network: 1 for the answer, 2 for its companion."""
        starts = [*(window[0] for window in self.windows), self.course.time]
        parts: list[Patchwork] = [window[1:][which - 1] for window in self.windows]
        tree = BoxTree.stacked(
            [p.tree.spanning(-1, *starts[n : n + 2]) for n, p in enumerate(parts)]
        )
        features, filled = parts[0].features, np.concatenate([part.filled for part in parts])
        frames = np.concatenate([part.frames.numpy() for part in parts], axis=1)
        frames[..., -1] = tree.low[filled, -1], tree.high[filled, -1]
        network = Patchwork(
            tree, parts[0].weight.shape[1], features.degree, filled, features.frequency, frames
        )
        network.weight.data = torch.cat([part.weight.data for part in parts])
        return network

    def state_dict(self) -> dict[str, Any]:
        return {
            "course": attrs.asdict(self.course),
            "tree": tree_state(self.tree),
            "windows": [
                [start, *map(network_state, networks)] for start, *networks in self.windows
            ],
        }

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        self.course, self.tree = Course(**state["course"]), restored_tree(state["tree"])
        self.windows = [
            (start, restored_network(network), restored_network(companion))
            for start, network, companion in state["windows"]
        ]
