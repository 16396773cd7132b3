"""Levels of a steady problem. Each starts from the one before."""

from collections.abc import Mapping, Sequence
from typing import Any

import attrs
import sympy
from torch import Tensor

from pde_core import Partial, Solution
from pde_solvers.simulation.levels import Frames, Level, Stored
from pde_solvers.stepping import Cells, Examining, Family, Options, Work
from pde_solvers.volumes.graded import GradedFamily

_PIECE_SECONDS, _USUAL_PAUSES = 0.3, 4
"""The nominal seconds of one call, and the pauses of a solve until one has been counted."""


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
    """A `Procedure`. A resumed run repeats the level that it was solving."""

    at = None

    def __init__(self, family: Family, options: Options) -> None:
        self._family, self._options, self.within = family, options, 0.0
        self._work: Work[Tensor] | None = None
        self._pauses, self._usual_pauses = 0, _USUAL_PAUSES

    def resume(self, at: Mapping[str, Any] | None) -> None:
        self.within, self._work, self._pauses = 0.0, None, 0

    def first_counts(self, finer: float) -> list[int]:
        return []

    def cost(self, level: Level, earlier: Level | None) -> float:
        return self._family.cost(level.cells, None)

    def advance(self, running: Stored, earlier: Stored | None) -> tuple[int, dict[str, float]]:
        (level, frames), family = running, self._family
        self._work = self._work or family.settling(
            level.cells, earlier[1][0] if earlier else None, self._options
        )
        try:
            for _ in range(max(int(_PIECE_SECONDS * _USUAL_PAUSES / self.cost(level, None)), 1)):
                next(self._work)
                self._pauses += 1
        except StopIteration as end:
            frames[0] = state = end.value
        else:
            self.within = self._pauses / (max(self._pauses, self._usual_pauses) + 1)
            return 0, {}
        self._usual_pauses = self._pauses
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
