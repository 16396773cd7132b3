"""Levels of waves that are traced along their characteristics. They have no cells and no frames."""

from collections.abc import Mapping
from typing import Any

from pde_core import Features, Solution
from pde_solvers.characteristics.solution import Traced
from pde_solvers.characteristics.waves import Waves
from pde_solvers.simulation.levels import Level, Stored
from pde_solvers.stepping import Options

_FIRST_STEPS = 4
_STEP_SECONDS = 0.02
"""Nominal, for all the points at which a level is measured."""


class Tracing:
    """A `Procedure`. All its work is done where a solution is read."""

    at = None

    def __init__(self, waves: Waves, features: Features, options: Options) -> None:
        self._waves, self._features, self._draws, self.within = waves, features, options.draws, 0.0

    def resume(self, at: Mapping[str, Any] | None) -> None:
        self.within = 0.0

    def first_counts(self, finer: float) -> list[int]:
        return []

    def cost(self, level: Level, earlier: Level | None) -> float:
        return _STEP_SECONDS * _FIRST_STEPS * level.resolution

    def advance(self, running: Stored, earlier: Stored | None) -> tuple[int, dict[str, float]]:
        self.within = 1.0
        return 1, {}

    def solution(self, stored: Stored) -> Solution:
        steps = round(_FIRST_STEPS * stored[0].resolution)
        return Traced(self._waves, self._features, steps, self._draws)

    def step_times(self, level: Level) -> None:
        return None
