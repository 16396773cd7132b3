"""Which resolution to run next, and what the differences between resolutions say of the error."""

import math
from collections.abc import Callable, Sequence
from typing import Literal

import attrs

from pde_solvers.simulation.settings import MAX_CELLS, MIN_CELLS
from pde_solvers.stepping import Cells

SAFETY = 1.25
"""Roache's factor on a Richardson estimate."""


@attrs.define
class Level:
    """One solve of the whole problem. A check only measures the error of the result before it."""

    cells: Cells = attrs.field(converter=tuple[int, ...])
    counts: list[int]
    """The steps in each interval between frames; empty for a steady problem."""
    role: Literal["result", "coarser", "finer"] = "result"
    outcome: Literal["running", "finished", "failed"] = "running"
    difference: float | None = None
    """From the latest finished result, relative to the spread of the worst field."""
    unresolved: float = 1.0
    """With Fourier modes, the largest share of the solution that half the cells would lose."""
    between_steps: float = 0.0
    """With Fourier modes, the relative error of interpolating in time."""


@attrs.frozen
class Ladder:
    """Double whatever the user left free until two levels agree, then check what they fixed."""

    fixed_cells: bool
    fixed_dt: bool
    spectral: bool
    shocks: bool
    target: float
    tolerance: float
    effort: float
    cost: Callable[[Level], float]

    def following(self, levels: Sequence[Level]) -> Level | None:
        """The level to run after the last one has finished, if any."""
        results, checks = _results_and_checks(levels)
        result, error = results[-1], self._climbing_error(results)
        if not checks and (finer := self.refined(result)) and self._pays(results, finer):
            return finer
        in_time = error is not None and not self.fixed_dt
        in_space = error is not None and not self.fixed_cells
        counts = result.counts if in_time else [2 * count for count in result.counts]
        if not checks and ((result.counts and not in_time) or (result.cells and not in_space)):
            halved = tuple(max((count + 1) // 2, MIN_CELLS - 1) for count in result.cells)
            return Level(result.cells if in_space else halved, list(counts), "coarser")
        # Half the cells can be far worse than the result, and then say little about it.
        unsure = (self.estimate(levels) or math.inf) > min(self.tolerance, 10 * self.target)
        if len(checks) == 1 and result.cells and not in_space and unsure:
            finer = Level(_doubled(result.cells), list(counts), "finer")
            if self._fits(finer, self.effort / 20):
                return finer
        return None

    def refined(self, level: Level) -> Level | None:
        """Finer in whatever is free and still matters."""
        resolved = self.spectral and level.unresolved < self.target
        keep_cells = self.fixed_cells or not level.cells or (resolved and not self.fixed_dt)
        if keep_cells and (self.fixed_dt or (level.cells and not self.spectral)):
            return None
        # One more than double: the two levels then share no period that a forcing could hide in.
        counts = [count if self.fixed_dt else 2 * count + (count < 4) for count in level.counts]
        return Level(level.cells if keep_cells else _doubled(level.cells), counts)

    def affords(self, level: Level) -> bool:
        return self._fits(level, self.effort)

    def _pays(self, results: Sequence[Level], finer: Level) -> bool:
        if (error := self._climbing_error(results)) is None:
            return self.affords(finer)
        recent = [(level.difference or 0) + level.between_steps for level in results[1:][-3:]]
        if error > self.tolerance:
            # Chaos: more resolution only puts off the moment at which two runs part.
            lost = len(recent) == 3 and min(recent) > 0.2 and recent[-1] > 0.7 * recent[0]
            share = 1 / 15 if lost else 1
        else:
            share = 1 / 30 if recent[1:] and recent[-2] < 1.8 * recent[-1] else 1 / 3
        return error > self.target and self._fits(finer, share * self.effort)

    def _fits(self, level: Level, allowance: float) -> bool:
        small = math.prod(level.cells) <= MAX_CELLS and max(level.cells, default=0) <= 1 << 16
        return small and self.cost(level) <= allowance

    def estimate(self, levels: Sequence[Level]) -> float | None:
        """The relative error of the latest result, or None with nothing to compare it with."""
        results, checks = _results_and_checks(levels)
        errors = [] if (climbing := self._climbing_error(results)) is None else [climbing]
        if measured := [check for check in checks if check.difference is not None]:
            # A finer run shows the result's error less its own, which at first order is half.
            factor = 2 if measured[-1].role == "finer" else SAFETY
            errors.append(factor * (measured[-1].difference or 0) + results[-1].between_steps)
        elif checks:
            return None
        return sum(errors) if errors else None

    def _climbing_error(self, results: Sequence[Level]) -> float | None:
        differences = [level.difference for level in results if level.difference is not None]
        if not differences:
            return None
        *_, before, last = 2 * differences[0], *differences
        # The gain per level is measured, but never believed to be better than second order.
        # Nor is a slow gain extrapolated at a shock, whose error narrows instead of shrinking,
        # or where the levels have nothing in common.
        least = 1.8 if self.shocks or last > 0.2 else 1.25
        gain = min(max(before / last, least), 4) if last else 4
        return SAFETY * last / (gain - 1) + results[-1].between_steps


def _results_and_checks(levels: Sequence[Level]) -> tuple[list[Level], list[Level]]:
    results = [each for each in levels if each.role == "result" and each.outcome == "finished"]
    return results, [each for each in levels if each.role != "result"]


def _doubled(cells: Cells) -> Cells:
    return tuple(2 * count for count in cells)
