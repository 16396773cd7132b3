"""The numbers of `[domain]` and `[shapes]`, which may depend on `[parameters]`."""

import math
from collections.abc import Mapping

from pde_core.geometry.domain import is_wide
from pde_core.language.expressions import Scope
from pde_core.symbols import coordinate


class Sizes:
    """A problem holds the geometry at the middle of each range."""

    def __init__(self, constants: Scope, ranges: Mapping[str, tuple[float, float]]) -> None:
        self._constants = constants
        self._middles = {
            coordinate(name): math.sqrt(low * high) if is_wide(low, high) else (low + high) / 2
            for name, (low, high) in ranges.items()
        }
        self.vary = False
        """Whether a number that was asked for depends on a parameter."""

    def number(self, value: object) -> float:
        if isinstance(value, str) and (size := self._constants.expression(value)).has(
            *self._middles
        ):
            self.vary, middle = True, size.subs(self._middles).evalf()
            value = float(middle) if middle.is_Number else value
        return self._constants.number(value)
