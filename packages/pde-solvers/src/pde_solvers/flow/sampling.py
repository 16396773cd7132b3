"""Expressions at the nodes of a grid, evaluated only once unless they change."""

from collections.abc import Mapping, Sequence

import sympy
import torch
from torch import Tensor

from pde_core.formulas import Formulas
from pde_core.symbols import coordinate, partials
from pde_solvers.flow.staggering import Staggering
from pde_solvers.stepping import Draws

TIME = coordinate("t")


class Sampled:
    """One expression on the nodes whose coordinates along each axis are `lines`."""

    def __init__(
        self, expression: sympy.Expr, lines: Sequence[Tensor], staggering: Staggering, draws: Draws
    ) -> None:
        grid, cast = staggering.grid, staggering.cast
        self.fields = partials(expression)
        self.timed = bool(expression.has(TIME))
        self._formula = Formulas([expression])
        self._constants = cast(torch.tensor(self._formula.constants, dtype=torch.float64))
        self._known = {
            coordinate(axis.name): cast(grid.along(a, line))
            for a, (axis, line) in enumerate(zip(grid.axes, lines, strict=True))
        }
        self._known |= {
            symbol: cast(values).view(-1, *[1] * len(lines)) for symbol, values in draws.items()
        }
        self._value = None if self.timed or self.fields else self._evaluate({})

    def __call__(self, time: Tensor, fields: Mapping[sympy.Symbol, Tensor] | None = None) -> Tensor:
        """Values that broadcast to `(batch, *nodes)`, at `time` `(batch or 1, 1, ...)`."""
        if self._value is not None:
            return self._value
        return self._evaluate({TIME: time, **(fields or {})})

    def _evaluate(self, values: Mapping[sympy.Symbol, Tensor]) -> Tensor:
        value: Tensor = self._formula.apply({**self._known, **values}, self._constants)[0]
        return value
