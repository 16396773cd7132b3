"""The test after `where` in a place's name, as a function of points."""

from collections.abc import Callable

from torch import Tensor

from pde_core.errors import ProblemError
from pde_core.formulas import Formulas, located_values
from pde_core.geometry.naming import Predicate
from pde_core.language.expressions import Scope
from pde_core.symbols import coordinate


def predicate_in(scope: Scope) -> Predicate:
    space = scope.operators.space

    def predicate(text: str) -> Callable[[Tensor], Tensor]:
        test = Formulas([scope.indicator(text)])
        if not set(test.symbols) <= set(map(coordinate, space)):
            raise ProblemError(f"'where {text}' may use only the space coordinates and constants")
        return lambda points: test(located_values(space, points))[0] > 0

    return predicate
