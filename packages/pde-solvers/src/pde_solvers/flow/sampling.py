"""Expressions at the nodes of a grid."""

import functools
from collections.abc import Mapping, Sequence

import sympy
from torch import Tensor

from pde_core.symbols import partials
from pde_solvers.flow.staggering import Staggering
from pde_solvers.grids.pointwise import Pointwise
from pde_solvers.stepping import Draws, Options

_pointwise = functools.lru_cache(maxsize=256)(Pointwise)


class Sampled:
    """One expression on the nodes whose coordinates along each axis are `lines`."""

    def __init__(
        self, expression: sympy.Expr, lines: Sequence[Tensor], staggering: Staggering, draws: Draws
    ) -> None:
        pointwise = _pointwise((expression,))
        self.fields, self.timed = partials(expression), pointwise.timed
        options = Options(None, draws, staggering.dtype, staggering.device)
        self._evaluation = pointwise.on(staggering.grid, lines, options)

    def __call__(self, time: Tensor, fields: Mapping[sympy.Symbol, Tensor] | None = None) -> Tensor:
        """Values that broadcast to `(batch, *nodes)`, at `time` `(batch or 1, 1, ...)`."""
        return self._evaluation(fields or {}, time)[0]
