"""Fields that are formulas of other fields, added to a solution."""

from collections.abc import Mapping, Sequence

import attrs
import sympy
from torch import Tensor

from pde_core import Formulas, Partial, Problem, Solution, located_values, partials
from pde_core.terms import substituted
from pde_solvers.grids.pointwise import TIME
from pde_solvers.stepping import Options


@attrs.frozen
class WithDefinitions:
    """A solution in space at one `time`, which also knows the fields in `defined`."""

    base: Solution
    defined: Mapping[str, sympy.Expr]
    problem: Problem
    time: float
    options: Options

    def partials(self, points: Tensor, wanted: Sequence[Partial]) -> dict[Partial, Tensor]:
        if not any(symbol.field in self.defined for symbol in wanted):
            return self.base.partials(points, wanted)
        formulas = [substituted(symbol, self.defined) for symbol in wanted]
        values = located_values(self.problem.domain.space, points)
        values |= {TIME: points.new_full((len(points),), self.time), **self.options.draws}
        values |= self.base.partials(points, partials(*formulas))
        return dict(zip(wanted, Formulas(formulas)(values), strict=True))
