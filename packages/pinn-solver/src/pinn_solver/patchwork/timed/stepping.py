"""Time in implicit steps on a tree in space, for a plane or a solid.

A leg is a row of steps that share a tree and a length, and so their factors. The companion takes
the same legs with two degrees fewer in space, and a worse formula in time.
"""

import itertools
import math
from collections.abc import Mapping
from typing import Any

import attrs
from torch import Tensor

from affine_fourier import BoxTree
from pinn_solver.patchwork.answer import COMPANION
from pinn_solver.patchwork.blame import Blame
from pinn_solver.patchwork.budget import Budget
from pinn_solver.patchwork.task import Task
from pinn_solver.patchwork.timed.bdf import BackwardDifferences
from pinn_solver.patchwork.timed.dense_output import DenseOutput
from pinn_solver.patchwork.timed.instant import Frozen
from pinn_solver.patchwork.timed.integrator import STEPS, Integrator
from pinn_solver.patchwork.timed.passes import SHORTEST, Passes
from pinn_solver.patchwork.timed.runge_kutta import RungeKutta
from pinn_solver.patchwork.timed.stepping_plan import SteppingPlan
from pinn_solver.patchwork.timed.window_control import WindowControl

_EARLY = 0.1
"""See `Timetable`."""

_OPENING_ERROR = 3.0
"""Over the allowed error: that of the companion's first steps. The answer's is far less."""

_REJECTED, _ATTEMPTS = 2.5, 20
"""A leg is taken again if it is so many times over its tolerance, and at most so often."""

_SAFETY, _KEPT, _SHRINKING = 0.85, (0.8, 1.4), (0.02, 1 / 3)
"""Factors on a leg's length: on that which its error suggests; between which it keeps its factors;
and the least of all, and that after Newton's method has failed."""

_AFTER_SURPRISE = 0.5
"""The most after a leg that ended early."""

_REACH = 2.0, 4.0
"""The next leg is at most so many times as long: after a restart, and otherwise. Its first step
looks back over most of the last leg."""

_GROWTH = 0.6
"""The most e-foldings of a reaction in one step."""

_GAIN_IN_TIME = 0.4
"""On steps that pass, the answer's error in time is at most this share of its companion's."""

_FIXED_COST = 1.0
"""About so much of a pass's effort does not depend on its tolerance."""

_PAUSE = 0.7
"""The effort after which a run reports in the middle of a leg."""


@attrs.define
class _Attempt:
    """The leg under way."""

    end: float
    hurried: bool
    aim: float
    """About the error that it will be allowed."""
    passed: bool = False
    """Whether the answer's steps have, so that the companion's follow."""
    dropped: int = 0
    """The steps that the answer cut off its end."""
    stretch: float = 1.0
    """For the next."""


class Stepping(Passes):
    _most_tightening = 1e3

    def __init__(self, task: Task) -> None:
        super().__init__(task, _EARLY)
        self._frozen = Frozen(task.problem, task.scales.variables)
        self._carries_waves = self._frozen.carries_waves
        self.plan = SteppingPlan(self._frozen, self._timetable, len(self.tree))
        self._begin_first(self.plan.tolerance)

    def _degree(self) -> int:
        return self.task.degree(self.plan.recipe.degrees[self.answer is not None])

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
        self._growth = 0.0
        """The fastest of the reactions so far."""

    def _blank_integrators(self) -> list[Integrator]:
        """The answer's and its companion's."""
        scheme = RungeKutta if self._frozen.carries_waves else BackwardDifferences
        return [scheme(self.task, self._frozen, is_companion) for is_companion in (False, True)]

    def _earliness(self, end: float) -> float:
        return self.plan.earliness(self.course.seams[-1], end)

    def _lenience(self, end: float, spreads: Tensor, budget: Budget) -> float:
        greatest = self.course.spreads
        shares = (spreads / greatest).where(greatest >= self._units()[0], 1.0).nan_to_num(1)
        relaxing = 1.0 if self.answer else self.plan.relaxing(end, budget, self._growth)
        return self._earliness(end) * self.plan.following(float(shares.min())) * relaxing

    def advance(self, budget: Budget) -> dict[str, float]:
        hurried = not budget.left or self._stored() > 1
        if hurried and self.answer:
            self._end()
            return {}
        attempt = self._attempt if self._attempt and not hurried else self._open(hurried)
        row = self._worked(attempt, budget)
        budget.effort += sum(each.solver.spent() for each in self._integrators)
        return row

    def _worked(self, attempt: _Attempt, budget: Budget) -> dict[str, float]:
        (fine, coarse), row = self._integrators, dict[str, float]()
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
        integrator.begin(now, attempt.end, restarts, attempt.aim, attempt.dropped)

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
        if dropped := integrator.leg.dropped:
            attempt.dropped, attempt.end = dropped, course.seams[-1] + integrator.leg.times[-1]
        growth, length = integrator.growth(), _whole_length(attempt, course.seams[-1])
        fitted = integrator.fit()
        self._growth = max(self._growth, growth)
        blame, allowed = Blame(fitted, 1.0), self._allowed(fitted, attempt.end, budget)[0]
        steps = integrator.time_error() / allowed
        start = integrator.opening_error() / (_OPENING_ERROR * allowed)
        longest = self._longest(_GROWTH * STEPS, growth)
        power = -1 / (integrator.leg.order + 1)
        attempt.stretch = min(_SAFETY * max(steps, 1e-30) ** power, longest / length)
        attempt.stretch = min(attempt.stretch, _AFTER_SURPRISE) if dropped else attempt.stretch
        course.attempts, self._error = course.attempts + 1, allowed
        if attempt.hurried or course.attempts >= _ATTEMPTS:
            attempt.passed = True
            skips = self._timetable.window(course.seams[-1], length)[1] < attempt.end
            fails = skips or max(blame.total / allowed, steps, start, length / longest) > 1
            course.overrun |= attempt.hurried and fails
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
        course.length = max(
            stretch * _whole_length(attempt, now), course.length if stretch > _REACH[1] else 0.0
        )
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
            "growth": self._growth,
        }

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        super().load_state_dict(state)
        for integrator, own in zip(self._integrators, state["integrators"], strict=True):
            integrator.load_state_dict(own)
        self._attempt = state["attempt"] and _Attempt(**state["attempt"])
        self._reach, self._error, self._growth = state["reach"], state["error"], state["growth"]


def _whole_length(attempt: _Attempt, now: float) -> float:
    return (attempt.end - now) * STEPS / (STEPS - attempt.dropped)


def _row(blame: Blame, attempt: _Attempt) -> dict[str, float]:
    return {"residual": blame.total, "boxes": len(blame.errors), "window": attempt.end}
