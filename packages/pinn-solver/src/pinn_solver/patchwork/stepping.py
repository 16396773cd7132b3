"""Time in implicit steps on a tree in space, for a plane or a solid.

A leg is a row of steps that share a tree and a length, and so their factors. The companion takes
the same legs with two degrees fewer in space, and one order less in time.
"""

import itertools
import math
from collections.abc import Mapping
from typing import Any

import attrs
from torch import Tensor

from affine_fourier import BoxTree
from pde_core.problem import Problem
from pde_core.symbols import partials
from pinn_solver.patchwork.answer import COMPANION
from pinn_solver.patchwork.bdf import BackwardDifferences
from pinn_solver.patchwork.blame import Blame
from pinn_solver.patchwork.budget import Budget
from pinn_solver.patchwork.dense_output import DenseOutput
from pinn_solver.patchwork.instant import Frozen, starts
from pinn_solver.patchwork.integrator import STEPS, Integrator
from pinn_solver.patchwork.materials import materials_of
from pinn_solver.patchwork.passes import SHORTEST, Passes
from pinn_solver.patchwork.runge_kutta import RungeKutta
from pinn_solver.patchwork.task import Task
from pinn_solver.patchwork.window_control import WindowControl


@attrs.frozen
class _Recipe:
    degrees: tuple[int, int]
    """Of the first pass, and of later ones."""
    tolerance: float
    """Of the first pass, over the problem's."""


_SOLID, _ROUGH = _Recipe((6, 8), 0.2), _Recipe((8, 10), 0.05)
_SMOOTH, _CROWDED = _Recipe((12, 14), 0.01), _Recipe((10, 12), 0.05)
"""In a box with no sudden change and few features: for up to two fields, and for more."""

_FEW_BOXES = 24

_AMBITION = 0.2
"""On the tolerance of a smooth nonlinear problem, whose errors grow and whose passes are dear."""

_WAVES = 0.1
"""The least tolerance of a first pass with waves, as their legs share it out."""

_PLANNED, _FRONT_LOADED, _RELAXING = 75.0, 0.4, 16
"""A first pass plans on this effort, times that power of the share of the time that is gone. It
loosens its tolerance by so many decades if it falls the whole effort behind."""

_LOOSEST = 0.4
"""It does so up to this share of the problem's tolerance."""

_EARLY = 0.1
"""See `Timetable`."""

_OPENING_ERROR = 3.0
"""Over the allowed error: that of the companion's first steps. The answer's is far less."""

_REJECTED, _ATTEMPTS = 2.5, 20
"""A leg is taken again if it is so many times over its tolerance, and at most so often."""

_SAFETY, _KEPT, _SHRINKING = 0.85, (0.8, 1.4), (0.02, 1 / 3)
"""Factors on a leg's length: on that which its error suggests; between which it keeps its factors;
and the least of all, and that after Newton's method has failed."""

_REACH = 2.0, 4.0
"""The next leg is at most so many times as long: after a restart, and otherwise. Its first step
looks back over most of the last leg."""

_GROWTH = 0.6
"""The most e-foldings of a reaction in one step."""

_FALLEN = 0.1
"""A nonlinear field may grow again, so its tolerance falls with it, down to this share."""

_GAIN_IN_TIME = 0.4
"""On steps that pass, the answer's error in time is at most this share of its companion's."""

_FIXED_COST = 1.0
"""About so much of a pass's effort does not depend on its tolerance."""

_PAUSE = 0.7
"""The effort after which a run reports in the middle of a leg."""


def takes_steps(problem: Problem) -> bool:
    """Whether each instant is a problem in space alone, which a box in time would make dear."""
    if len(problem.domain.space) < 2 or problem.integrals or problem.constraints:
        return False
    inner = [each.residual for each in problem.inner] + [s.strength for s in problem.sources]
    rates = [symbol for symbol in partials(*problem.residuals) if "t" in symbol.axes]
    crossing = materials_of(problem).levels and any(symbol.axes.strip("t") for symbol in rates)
    singular = any(source.place.level is None for source in problem.sources)
    held_inside = any("t" in symbol.axes for symbol in partials(*inner))
    return not (crossing or singular or held_inside or starts(problem) is None)


@attrs.define
class _Attempt:
    """The leg under way."""

    end: float
    hurried: bool
    aim: float
    """About the error that it will be allowed."""
    passed: bool = False
    """Whether the answer's steps have, so that the companion's follow."""
    stretch: float = 1.0
    """For the next."""


class Stepping(Passes):
    _most_tightening = 1e3

    def __init__(self, task: Task) -> None:
        super().__init__(task, _EARLY)
        problem, space = task.problem, task.problem.domain.space
        self._frozen = Frozen(problem, task.scales.variables)
        self._reacts = not (problem.is_linear or problem.flow)
        self._carries_waves = self._frozen.carries_waves
        self._is_sudden = self._timetable.is_sudden or bool(self._timetable.time.edges)
        self._is_sudden |= bool(self._frozen.start_levels)
        smooth = problem.domain.is_box and len(self.tree) <= _FEW_BOXES and not self._is_sudden
        self._recipe = _SOLID if len(space) > 2 else _ROUGH
        if smooth and len(space) == 2:
            self._recipe = _SMOOTH if len(problem.fields) <= 2 else _CROWDED
        ambition = _AMBITION if self._recipe is _SMOOTH and self._reacts else 1.0
        self.is_plain_wave = self._recipe is _SMOOTH and problem.is_linear
        """Whether it is one linear wave on a few boxes, where a high degree in time is cheaper."""
        self.is_plain_wave &= [*problem.time_orders.values()] == [2]
        share = ambition * self._recipe.tolerance
        self._begin_first(max(share, _WAVES) if self._carries_waves else share)

    def _degree(self) -> int:
        return self.task.degree(self._recipe.degrees[self.answer is not None])

    def _power(self, cost: float) -> float:
        """Steps follow an order of 4 or 5, and boxes that of the degree."""
        power = 1 / (1 / 5 + len(self.task.problem.domain.space) / self.course.degree)
        return min(power * (1 + min(_FIXED_COST / cost, 1.0)), 4.0)

    def _begin(self, tolerance: float, units: Tensor, efforts: list[float], length: float) -> None:
        super()._begin(tolerance, units, efforts, length)
        space = len(self.task.problem.domain.space)
        tree = self.tree
        self.tree = BoxTree(tree.lows[:, :space], tree.highs[:, :space], tree.children)
        self._integrators = self._blank_integrators()
        self._attempt: _Attempt | None = None
        self._reach, self._error = 0.0, tolerance
        """The longest next leg, and the error that the last one was allowed."""

    def _blank_integrators(self) -> list[Integrator]:
        """The answer's and its companion's."""
        scheme = RungeKutta if self._frozen.carries_waves else BackwardDifferences
        return [scheme(self.task, self._frozen, is_companion) for is_companion in (False, True)]

    def _earliness(self, end: float) -> float:
        """A smooth start needs no such allowance, and a reaction may magnify it."""
        allows = self._is_sudden or not self._reacts
        return self._timetable.earliness(self.course.seams[-1], end) if allows else 1.0

    def _lenience(self, end: float, spreads: Tensor, budget: Budget) -> float:
        course, problem = self.course, self.task.problem
        lenience = self._earliness(end)
        if self._reacts:
            shares = (spreads / course.spreads).where(course.spreads >= self._units()[0], 1.0)
            lenience *= float(shares.nan_to_num(1).min().clamp(_FALLEN, 1))
        if self.answer:
            return lenience
        behind = budget.effort / _PLANNED - self._timetable.share(end) ** _FRONT_LOADED
        loosest = max(_LOOSEST * min(problem.tolerance, 0.01) / course.tolerance, 1.0)
        return lenience * min(float(10 ** (_RELAXING * min(max(behind, 0.0), 1.0))), loosest)

    def advance(self, budget: Budget) -> dict[str, float]:
        hurried = not budget.left or self._stored() > 1
        if hurried and self.answer:
            self._end()
            return {}
        row = self._worked(
            self._attempt if self._attempt and not hurried else self._open(hurried), budget
        )
        budget.effort += sum(each.solver.spent() for each in self._integrators)
        return row

    def _worked(self, attempt: _Attempt, budget: Budget) -> dict[str, float]:
        (fine, coarse), row = self._integrators, {}
        if not attempt.passed:
            if not self._stepped(fine, attempt, budget):
                return row
            row = self._judge(attempt, budget)
            if not attempt.passed:
                return row
            self._set_out(1, attempt)
        return self._accept(attempt, budget) if self._stepped(coarse, attempt, budget) else {}

    def _open(self, hurried: bool) -> _Attempt:
        """With no budget left, one leg goes all the way."""
        timetable, now = self._timetable, self.course.seams[-1]
        origin, settling = timetable.settling(now)
        length = min(self.course.length, settling if now == origin else self._reach)
        end = timetable.time.high if hurried else timetable.window(now, length)[1]
        aim = self.course.tolerance * self._earliness(end) if now == origin else self._error
        self._attempt = _Attempt(end, hurried, aim)
        self._set_out(0, self._attempt)
        return self._attempt

    def _set_out(self, which: int, attempt: _Attempt) -> None:
        """The answer (0) or its companion (1)."""
        integrator, now = self._integrators[which], self.course.seams[-1]
        restarts = attempt.hurried or now == self._timetable.settling(now)[0]
        integrator.solver.use(self.tree, self.course.degree - COMPANION * which, self._units()[1])
        integrator.begin(now, attempt.end, restarts, attempt.aim)

    def _stepped(self, integrator: Integrator, attempt: _Attempt, budget: Budget) -> bool:
        """Whether its leg is finished. A step that fails ends the attempt."""
        leg, length = integrator.leg, attempt.end - self.course.seams[-1]
        while leg.remaining and (attempt.hurried or budget.effort < budget.before + _PAUSE):
            converged = integrator.step()
            budget.effort += integrator.solver.spent()
            if not converged and attempt.hurried:
                leg.states += leg.states[-1:] * leg.remaining
                self.course.overrun = True
            elif not converged:
                self._attempt, self.course.length = None, _SHRINKING[1] * length
                if length < SHORTEST * self._timetable.time.length:
                    self._give_up()
                return False
        return not leg.remaining

    def _judge(self, attempt: _Attempt, budget: Budget) -> dict[str, float]:
        """Pass the answer's leg, or choose a shorter one or a finer tree."""
        course, integrator, tree = self.course, self._integrators[0], self.tree
        fitted, length = integrator.fit(), attempt.end - course.seams[-1]
        blame, allowed = Blame(fitted, 1.0), self._allowed(fitted, attempt.end, budget)[0]
        steps = integrator.time_error() / allowed
        start = integrator.opening_error() / (_OPENING_ERROR * allowed)
        longest = self._longest(_GROWTH * STEPS, integrator.growth())
        power = -1 / (integrator.leg.order + 1)
        attempt.stretch = min(_SAFETY * max(steps, 1e-30) ** power, longest / length)
        course.attempts, self._error = course.attempts + 1, allowed
        if attempt.hurried or course.attempts >= _ATTEMPTS:
            attempt.passed = True
            course.overrun |= attempt.hurried and max(blame.total / allowed, steps, start) > 1
            return _row(blame, attempt)
        if blame.total > _REJECTED * allowed:
            self.tree = WindowControl(fitted, blame, allowed, self.task.share).cut()
        rough = steps > _REJECTED or start > 1 or length > 2 * longest
        if rough := rough and length > SHORTEST * self._timetable.time.length:
            shorter = min(attempt.stretch, _SAFETY**2 / max(start, 1) ** 0.5)
            course.length = max(shorter, _SHRINKING[0]) * length
        attempt.passed = not (rough or len(self.tree) > len(tree))
        self._attempt = attempt if attempt.passed else None
        return _row(blame, attempt)

    def _accept(self, attempt: _Attempt, budget: Budget) -> dict[str, float]:
        course, integrators, now = self.course, self._integrators, self.course.seams[-1]
        length, fits = attempt.end - now, [each.fit() for each in integrators]
        blames = [Blame(each, 1.0) for each in fits]
        # A restart or a new tree leaves a ripple that dies out, and most slowly at high order.
        own, other = (0.0 if each.leg.restarts else each.time_error() for each in integrators)
        in_time = min(own, _GAIN_IN_TIME * other), other
        errors = [math.hypot(blame.total, error) for blame, error in zip(blames, in_time)]
        self._record(blames[0], [e / self._earliness(attempt.end) for e in errors], attempt.end)
        outputs = [DenseOutput(each.model, each.leg) for each in integrators]
        seams = outputs[0].seams(self._error)
        for windows, output in zip(self.windows, outputs, strict=True):
            windows += itertools.starmap(output.window, itertools.pairwise(seams))
        course.seams += [*(now + seam for seam in seams[1:-1]), attempt.end]
        course.spreads = course.spreads.maximum(fits[0].model.statistics(fits[0].weights)[1])
        self._attempt, row = None, _row(blames[0], attempt)
        self._reach = _REACH[not integrators[0].leg.restarts] * length
        for integrator, output in zip(integrators, outputs, strict=True):
            integrator.keep()
            budget.effort += integrator.solver.spent() + output.effort
        if attempt.end == self._timetable.time.high:
            return row | {"error": self._close(budget)}
        control = WindowControl(fits[0], blames[0], self._error, self.task.share)
        self.tree = control.renewed(self._seeds)
        stretch = 1.0 if _KEPT[0] < attempt.stretch < _KEPT[1] else attempt.stretch
        # A leg that a stop cut short says little about a longer one.
        course.length = max(stretch * length, course.length if stretch > _REACH[1] else 0.0)
        return row

    def _end(self) -> None:
        super()._end()
        self._integrators = self._blank_integrators()

    def state_dict(self) -> dict[str, Any]:
        return super().state_dict() | {
            "integrators": [each.state_dict() for each in self._integrators],
            "attempt": self._attempt and attrs.asdict(self._attempt),
            "reach": self._reach,
            "error": self._error,
        }

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        super().load_state_dict(state)
        for integrator, own in zip(self._integrators, state["integrators"], strict=True):
            integrator.load_state_dict(own)
        self._attempt = state["attempt"] and _Attempt(**state["attempt"])
        self._reach, self._error = state["reach"], state["error"]


def _row(blame: Blame, attempt: _Attempt) -> dict[str, float]:
    return {"residual": blame.total, "boxes": len(blame.errors), "window": attempt.end}
