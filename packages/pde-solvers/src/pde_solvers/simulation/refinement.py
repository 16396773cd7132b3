"""Which resolution to run next, and what the differences between resolutions say of the error."""

import math
from collections.abc import Callable, Sequence

import attrs

from pde_core.verdict.convergence import SAFETY, observed_order, remaining_error, remaining_share
from pde_core.verdict.norm import ROUND_OFF
from pde_core.verdict.quantities import Amount
from pde_solvers.simulation.levels import Level
from pde_solvers.simulation.settings import MAX_CELLS, MIN_CELLS
from pde_solvers.stepping import Cells

_MOST_ALONG_AN_AXIS = 1 << 16
_MOST_LEVELS = 14
_APART = 0.2
"""Two levels that differ by this much have nothing in common, and show no order."""

_LEAST_ORDER, _ORDER_WHILE_APART = 0.32, 0.85
_SLOW_GAIN, _STALLED_GAIN, _LOST_GAIN = 2.5, 1.8, 1.4
"""Of the differences, where second order would give 4. The last is over two levels."""

_SETTLED = 0.3
"""The share by which the softest eigenvalue may change between levels, if it is not zero."""

_VANISHED = 1e-4
"""One that has shrunk to this share is zero: round-off would stop it soon after."""

_NOISE = 1e-9
"""Differences under this share of a quantity's gross amount come from the linear solves."""

_MISFIT = 1.5
"""The error of a fitted stress, over its difference from the second fit."""

_JITTER = 3
"""A value wavers with where in its cell a front lies, and that of an ODE with the steps that it
chose. Its error is then this many times that."""

_WHILE_LOST, _WHILE_GAINING, _WHILE_STALLED = 1 / 15, 1 / 3, 1 / 30
_FOR_A_MARGIN, _FOR_THE_TARGET, _FOR_DIGITS, _FOR_A_CHECK = 1 / 15, 1 / 100, 1 / 300, 1 / 20
"""The shares of `effort` that the next level may cost, by what it is for."""

_AT_A_FRONT = 1 / 20
"""Once the tolerance is met, a level that takes four times as long to halve the error gets this
part of its share."""

_AT_A_STAIRCASE = 2
"""On the share for a margin, as its values approach their limit unevenly, and from one side."""

_JUST_MET = 0.8
"""The share of the tolerance that a long stride aims at, as the order is a little under 1."""

_MARGIN = 1 / 3
"""A quantity is refined to this share of the tolerance, and beyond only while that is cheap."""


@attrs.frozen
class Ladder:
    """Refine whatever the user left free until the levels agree, then check what they fixed."""

    fixed_cells: bool
    fixed_dt: bool
    """Also where there are no planned steps."""
    spectral: bool
    graded: bool
    """Whether the cells are graded, and any steps implicit."""
    fronts: bool
    """Whether the solution has shocks or other fronts, which cells hold only to first order."""
    staircase: bool
    """Whether a conductivity jumps along a curve, which cells also hold only to first order."""
    target: float
    tolerance: float
    effort: float
    cost: Callable[[Level], float]

    def following(self, levels: Sequence[Level]) -> Level | None:
        """The level to run after the last one has finished, if any."""
        results, checks = _results_and_checks(levels)
        result, climbed = results[-1], self._climbing_error(results) is not None
        stuck = levels[-1].outcome == "failed"
        if not (checks or stuck):
            for ratio in dict.fromkeys([self._stride(results), 2.0]):
                if (finer := self.refined(result, ratio)) and self._pays(levels, finer):
                    return finer
        planned = [] if self.graded else result.counts
        in_time, in_space = climbed and not self.fixed_dt, climbed and not self.fixed_cells
        counts = list(planned) if in_time else [2 * count for count in planned]
        if not checks and ((planned and not in_time) or (result.cells and not in_space)):
            halved = tuple(max((count + 1) // 2, MIN_CELLS - 1) for count in result.cells)
            return Level(
                result.cells if in_space else halved, counts, result.resolution / 2, "coarser"
            )
        # Half the cells can be far worse than the result, and then say little about it.
        worst = max(self.estimate(levels) or 0, self._excess(levels) * self.tolerance)
        unsure = self.estimate(levels) is None or worst > min(self.tolerance, 10 * self.target)
        if len(checks) == 1 and result.cells and not in_space and unsure:
            finer = Level(_scaled(result.cells, 2), list(counts), 2 * result.resolution, "finer")
            if self._fits(finer, _FOR_A_CHECK):
                return finer
        return None

    def refined(self, level: Level, ratio: float = 2.0) -> Level | None:
        """Finer in whatever is free and still matters."""
        if self.graded and not level.cells:
            return Level((), [], 4 * level.resolution)
        resolved = (
            self.spectral
            and level.unresolved < self.target
            and not (level.unseen or level.rough_start)
        )
        keep_cells = self.fixed_cells or not level.cells or (resolved and not self.fixed_dt)
        if keep_cells and (self.fixed_dt or (level.cells and not self.spectral)):
            return None
        if self.graded and len(level.cells) == 3:  # twice the cells would cost too much
            ratio = 1.5 if math.log2(level.resolution).is_integer() else 4 / 3
        counts = [count if self.fixed_dt else 2 * count for count in level.counts]
        if self.fronts and not self.fixed_dt:  # waves set each count, which was rounded up
            counts = [max(int(ratio * (count - 1)) + 1, 2) for count in level.counts]
        cells = level.cells if keep_cells else _scaled(level.cells, ratio)
        if level.idle and not keep_cells:
            cells = tuple(MIN_CELLS if n in level.idle else own for n, own in enumerate(cells))
            if not self.fixed_dt and any(level.cells[n] > MIN_CELLS for n in level.idle):
                counts = [1] * len(counts)  # those cells no longer shorten the steps
        resolution = round(level.resolution * ratio, 9)
        return Level(cells, [] if self.graded else counts, resolution, idle=list(level.idle))

    def may_retry(self, finer: Level) -> bool:
        """Graded cells already see every feature, so more of them seldom mend a failure."""
        return self._fits(finer, _FOR_DIGITS if self.graded else 1)

    def estimate(self, levels: Sequence[Level]) -> float | None:
        """The relative error of the latest result, or None with nothing to compare it with."""
        results, checks = _results_and_checks(levels)
        errors = [] if (climbing := self._climbing_error(results)) is None else [climbing]
        if measured := [check for check in checks if check.difference is not None]:
            difference = measured[-1].difference or 0
            errors.append(_check_factor(measured[-1]) * difference + results[-1].between_steps)
        elif checks:
            return None
        return sum(errors) if errors else None

    def quantity_errors(self, levels: Sequence[Level]) -> dict[str, float | None]:
        """Absolute, for the latest result."""
        results, checks = _results_and_checks([each for each in levels if each.quantities])
        errors: dict[str, float | None] = {}
        for name, (value, gross) in results[-1].quantities.items() if results else ():
            values, parts = [each.quantities[name][0] for each in results], []
            resolutions = [each.resolution for each in results]
            if len(results) > 2:
                noise = (
                    min(_NOISE * gross, _NOISE**0.5 * abs(value - values[0])) + ROUND_OFF * gross
                )
                parts.append(remaining_error(resolutions, values, noise))
                jitter = _JITTER * (max(values[-3:]) - min(values[-3:]))
                wavers = self.fronts or not results[-1].cells
                if wavers and parts[-1] is None and jitter < _MARGIN * self.tolerance * abs(value):
                    parts[-1] = jitter
            elif len(results) == 2:  # with no order to measure, assume a poor one
                parts.append(abs(value - values[0]) * remaining_share(resolutions, 1 / 2))
            parts += [_check_factor(c) * abs(c.quantities[name][0] - value) for c in checks[-1:]]
            between = results[-1].between_steps * gross
            misfit = _MISFIT * results[-1].misfits.get(name, 0)
            known = [part for part in parts if part is not None]
            errors[name] = max(sum(known), misfit) + between if parts and known == parts else None
        return errors

    def is_singular(self, levels: Sequence[Level]) -> bool:
        """Whether an eigenvalue may be zero, as it has not settled on any other value."""
        rates = [each.softest for each in levels if each.softest is not None]
        unsettled = len(rates) > 1 and not abs(rates[-1] - rates[-2]) < _SETTLED * rates[-1]
        return unsettled or _has_vanished(levels)

    def falls_short(self, levels: Sequence[Level]) -> bool:
        """Whether a finer resolution would help. It does not help what is infinite."""
        return (self.estimate(levels) or 0) > self.tolerance or 1 <= self._excess(levels) < math.inf

    def _excess(self, levels: Sequence[Level]) -> float:
        """Of the worst quantity: its error over the most that passes."""
        results = _results_and_checks(levels)[0]
        return max(
            (
                Amount(*results[-1].quantities[name]).excess(error, self.tolerance)
                for name, error in self.quantity_errors(levels).items()
            ),
            default=0.0,
        )

    def _stride(self, results: Sequence[Level]) -> float:
        """At a front, one level that just meets the tolerance costs half as much as two."""
        if not self.fronts or len(results) < 3 or len(results[-1].cells) == 3:
            return 2.0
        needed = (self._climbing_error(results) or 0) / (_JUST_MET * self.tolerance)
        return math.ceil(4 * needed) / 4 if 2 / _JUST_MET < needed <= 4 else 2.0

    def _pays(self, levels: Sequence[Level], finer: Level) -> bool:
        results = _results_and_checks(levels)[0]
        if len(levels) >= _MOST_LEVELS:
            return False
        if (error := self._climbing_error(results)) is None:
            return self._fits(finer, 1)
        if results[-1].unseen:
            return self._fits(self._showing_all(results[-1]), 1)
        shares = [self._share_for_fields(results, error), self._share_for_quantities(levels)]
        if self.is_singular(levels) and not _has_vanished(levels):
            shares.append(_WHILE_LOST)
        share = max(shares)
        if self.fronts and share < _WHILE_GAINING:
            share *= _AT_A_FRONT
        if self.staircase and share == _FOR_A_MARGIN:
            share *= _AT_A_STAIRCASE
        return self._fits(finer, share)

    def _showing_all(self, level: Level) -> Level:
        """The first refinement that is as fine as every feature asks."""
        goal = level.resolution * level.too_coarse
        while level.resolution < goal and (finer := self.refined(level)):
            level = finer
        return level

    def _share_for_fields(self, results: Sequence[Level], error: float) -> float:
        recent = [(level.difference or 0) + level.between_steps for level in results[1:][-3:]]
        if error <= self.target:
            return 0
        if error > self.tolerance:
            # Chaos: more resolution only puts off the moment at which two runs part.
            lost = len(recent) == 3 and min(recent) > _APART and recent[0] < _LOST_GAIN * recent[-1]
            return _WHILE_LOST if lost else 1
        if recent[1:] and recent[-1] > recent[-2] and error < _MARGIN * self.tolerance:
            return 0  # round-off, beside a large offset
        slow = bool(recent[1:]) and recent[-2] < _SLOW_GAIN * recent[-1]
        if self.graded or (slow and results[-1].counts):
            return _FOR_A_MARGIN if error > _MARGIN * self.tolerance else _FOR_THE_TARGET
        return (
            _WHILE_STALLED
            if recent[1:] and recent[-2] < _STALLED_GAIN * recent[-1]
            else _WHILE_GAINING
        )

    def _share_for_quantities(self, levels: Sequence[Level]) -> float:
        results, excess = _results_and_checks(levels)[0], self._excess(levels)
        if not results[-1].quantities:
            return 0
        if len(results) > 3 and excess == math.inf == self._excess(levels[:-1]):
            return _WHILE_LOST
        if excess >= 1:
            return 1
        if len(results) < 3:
            return _WHILE_GAINING
        if excess > _MARGIN:
            return _FOR_A_MARGIN
        # A small number passes as a zero, but is worth its digits if it clearly is none.
        for name, error in self.quantity_errors(levels).items():
            value = abs(results[-1].quantities[name][0])
            if self.tolerance * value < (error or 0) < _MARGIN * value:
                return _FOR_A_MARGIN
        return _FOR_DIGITS if excess * self.tolerance > self.target else 0

    def _fits(self, level: Level, share: float) -> bool:
        small = math.prod(level.cells) <= MAX_CELLS
        small = small and max(level.cells, default=0) <= _MOST_ALONG_AN_AXIS
        return small and self.cost(level) <= share * self.effort

    def _climbing_error(self, results: Sequence[Level]) -> float | None:
        differences = [level.difference for level in results if level.difference is not None]
        if not differences:
            return None
        resolutions, last = [level.resolution for level in results], differences[-1]
        # With no order to measure: the first, and no more than a halving of the error.
        order = min(1, 1 / math.log2(resolutions[-1] / resolutions[-2]))
        if differences[1:]:
            least = _ORDER_WHILE_APART if last > _APART else _LEAST_ORDER
            order = max(observed_order(resolutions[-3:], differences[-2], last), least)
        return last * remaining_share(resolutions, order) + results[-1].between_steps


def _has_vanished(levels: Sequence[Level]) -> bool:
    rates = [each.softest for each in levels if each.softest is not None]
    return bool(rates) and rates[-1] < _VANISHED * max(rates)


def _check_factor(check: Level) -> float:
    """A finer run shows the result's error less its own, which at first order is half."""
    return 2 if check.role == "finer" else SAFETY


def _results_and_checks(levels: Sequence[Level]) -> tuple[list[Level], list[Level]]:
    results = [each for each in levels if each.role == "result" and each.outcome == "finished"]
    return results, [each for each in levels if each.role != "result"]


def _scaled(cells: Cells, ratio: float) -> Cells:
    return tuple(round(ratio * count) for count in cells)
