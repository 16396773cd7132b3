"""The test after `where` in a place's name, as a function of points."""

from collections.abc import Callable

import attrs
import numpy as np
from torch import Tensor

from pde_core.analysis.locating import locate
from pde_core.errors import ProblemError
from pde_core.formulas import Formulas, located_values
from pde_core.geometry import Domain
from pde_core.language.expressions import Scope
from pde_core.symbols import coordinate

_CUTS_PER_SPAN = 9


@attrs.frozen
class WhereTests:
    """A `Predicate` with the names of a problem."""

    scope: Scope

    def test(self, text: str) -> Callable[[Tensor], Tensor]:
        space, test = self.scope.operators.space, Formulas([self.scope.indicator(text)])
        if len(space) > 3:
            raise ProblemError(
                "above three dimensions a place cannot have a `where`; use where(...) in its text"
            )
        if not set(test.symbols) <= set(map(coordinate, space)):
            raise ProblemError(f"'where {text}' may use only the space coordinates and constants")
        return lambda points: test(located_values(space, points))[0] > 0

    def cuts(self, text: str, domain: Domain) -> list[list[float]]:
        edges, spans = locate(self.scope.indicator(text), tuple(domain.bounds.items()))
        cuts = {axis: list(edges[axis]) for axis in domain.space}
        for axis, along in spans.items():
            for span in along:
                cuts[axis] += np.linspace(span.low, span.high, _CUTS_PER_SPAN).tolist()
        return list(cuts.values())
