"""Which problems take implicit steps, and the degree and tolerance with which they set out."""

import attrs

from pde_core.problem import Problem
from pde_core.symbols import partials
from pinn_solver.patchwork.budget import Budget
from pinn_solver.patchwork.rows.materials import materials_of
from pinn_solver.patchwork.timed.instant import Frozen, starts
from pinn_solver.patchwork.timed.windows import Timetable


@attrs.frozen
class Recipe:
    degrees: tuple[int, int]
    """Of the first pass, and of later ones."""
    tolerance: float
    """Of the first pass, over the problem's."""


_SOLID, _ROUGH = Recipe((6, 8), 0.2), Recipe((8, 10), 0.05)
_SMOOTH, _CROWDED = Recipe((12, 14), 0.01), Recipe((10, 12), 0.05)
"""In a box with no sudden change and few features: for up to two fields, and for more."""

_FEW_BOXES = 24

_AMBITION = 0.4
"""On the tolerance of a smooth reaction, whose errors grow and whose passes are dear."""

_FOLDINGS = 250
"""Over more e-foldings of a reaction than this, digits are too dear for any such ambition."""

_WAVES = 0.1
"""The least tolerance of a first pass with waves, as their legs share it out."""

_PLANNED, _FRONT_LOADED, _RELAXING = 60.0, 0.45, 16
"""A first pass plans on this effort, times that power of the share of the time that is gone. It
loosens its tolerance by so many decades if it falls the whole effort behind."""

_OF_BUDGET = 0.5
"""It plans on no more than this share of its budget."""

_LOOSEST = 0.4
"""It loosens up to this share of the problem's tolerance."""

_FALLEN = 0.1
"""A nonlinear field may grow again, so its tolerance falls with it, down to this share."""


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


@attrs.frozen(eq=False)
class SteppingPlan:
    frozen: Frozen
    timetable: Timetable
    boxes: int
    """Those of the first tree."""

    @property
    def _reacts(self) -> bool:
        return not (self.frozen.problem.is_linear or self.frozen.problem.flow)

    @property
    def _is_sudden(self) -> bool:
        timetable = self.timetable
        return bool(timetable.is_sudden or timetable.time.edges or self.frozen.start_levels)

    @property
    def recipe(self) -> Recipe:
        problem = self.frozen.problem
        if len(problem.domain.space) > 2:
            return _SOLID
        if self._is_sudden or self.boxes > _FEW_BOXES or not problem.domain.is_box:
            return _ROUGH
        return _SMOOTH if len(problem.fields) <= 2 else _CROWDED

    @property
    def is_plain_wave(self) -> bool:
        """One linear wave on a few boxes, for which a high degree in time is the cheaper."""
        problem = self.frozen.problem
        is_wave = problem.is_linear and [*problem.time_orders.values()] == [2]
        return is_wave and self.recipe is _SMOOTH

    @property
    def tolerance(self) -> float:
        """Of the first pass, over the problem's."""
        if self.frozen.carries_waves:
            return max(self.recipe.tolerance, _WAVES)
        return self.recipe.tolerance * (_AMBITION if self._reacts and self.recipe is _SMOOTH else 1)

    def earliness(self, now: float, end: float) -> float:
        """A factor on the tolerance. A reaction would magnify what it allows a smooth start."""
        return self.timetable.earliness(now, end) if self._is_sudden or not self._reacts else 1.0

    def following(self, share: float) -> float:
        """Another, where a field has fallen to this `share` of its greatest spread."""
        return min(max(share, _FALLEN), 1.0) if self._reacts else 1.0

    def relaxing(self, end: float, budget: Budget, growth: float) -> float:
        """Another, for a first pass that has reached `end` and seen this `growth`."""
        planned = min(_PLANNED, _OF_BUDGET * (budget.effort + budget.left)) or _PLANNED
        behind = budget.effort / planned - self.timetable.share(end) ** _FRONT_LOADED
        relaxing = 10 ** (_RELAXING * min(max(behind, 0.0), 1.0))
        if growth * self.timetable.time.length > _FOLDINGS:
            relaxing *= max(_ROUGH.tolerance / self.tolerance, 1.0)
        return float(min(relaxing, _LOOSEST / self.tolerance))
