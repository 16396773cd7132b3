"""Levels of a steady problem. Each starts from the one before."""

from collections.abc import Mapping, Sequence
from typing import Any

import attrs
import sympy
from torch import Tensor

from pde_core import Partial, Solution
from pde_solvers.simulation.levels import Frames, Level, Stored
from pde_solvers.stepping import Cells, Examining, Family, Options
from pde_solvers.volumes.graded import GradedFamily


@attrs.frozen
class SteadyState:
    """A solution in space that also tells its resolution and its random draws."""

    base: Solution
    cells: Cells
    variables: Mapping[sympy.Symbol, Tensor]
    times: tuple[float, ...] = ()

    def partials(self, points: Tensor, wanted: Sequence[Partial]) -> dict[Partial, Tensor]:
        return self.base.partials(points, wanted)


class SteadySolve:
    """A `Procedure`."""

    at = None

    def __init__(self, family: Family, options: Options) -> None:
        self._family, self._options, self.within = family, options, 0.0

    def resume(self, at: Mapping[str, Any] | None) -> None:
        self.within = 0.0

    def first_counts(self, finer: float) -> list[int]:
        return []

    def cost(self, level: Level, earlier: Level | None) -> float:
        return self._family.cost(level.cells, None)

    def advance(self, running: Stored, earlier: Stored | None) -> tuple[int, dict[str, float]]:
        (level, frames), family = running, self._family
        frames[0] = state = family.steady(
            level.cells, earlier[1][0] if earlier else None, self._options
        )
        if isinstance(family, Examining):
            level.softest = family.softest(state, self._options)
        # A graded solid cannot afford the cells that second order alone would take.
        if (
            earlier
            and level.role == "result"
            and len(level.cells) == 3
            and isinstance(family, GradedFamily)
        ):
            level.builds_on = earlier[1].number
        self.within = 1.0
        return 1, {}

    def solution(self, stored: Stored) -> Solution:
        level, frames = stored
        if level.builds_on is not None and isinstance(self._family, GradedFamily):
            coarse = Frames(frames.store, level.builds_on)[0]
            base = self._family.extrapolated(frames[0], coarse, self._options)
        else:
            base = self._family.solution(frames[0], 0.0, self._options)
        return SteadyState(base, level.cells, self._options.draws)

    def step_times(self, level: Level) -> None:
        return None
