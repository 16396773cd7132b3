"""Expressions evaluated on a tensor product of positions, over and over."""

from collections.abc import Callable, Iterable, Mapping, Sequence

import sympy
import torch
from torch import Tensor

from pde_core.analysis.blurring import width
from pde_core.formulas import Formulas
from pde_core.symbols import SPACE, Partial, coordinate
from pde_solvers.grids.grid import Grid
from pde_solvers.stepping import Options

TIME = coordinate("t")

Evaluation = Callable[[Mapping[sympy.Symbol, Tensor], float | Tensor], list[Tensor]]
"""From the fields `(batch, *points)` and the time, to tensors that broadcast to that shape."""


def is_static(expression: sympy.Expr) -> bool:
    """Whether `expression` stays the same for a whole trajectory."""
    return not expression.has(Partial, TIME)


class Pointwise:
    """Whatever depends on neither the fields nor the time is computed once for each grid."""

    def __init__(self, expressions: Iterable[sympy.Expr]) -> None:
        self._hoisted: dict[sympy.Expr, sympy.Symbol] = {}
        self._varying = Formulas([self._hoist(sympy.S.One * each) for each in expressions])
        self._static = Formulas(self._hoisted)
        self.blurred = any(width(axis) in self._static.symbols for axis in SPACE)
        self.timed = TIME in self._varying.symbols

    def on(
        self,
        grid: Grid,
        positions: Sequence[Tensor],
        options: Options,
        widths: Sequence[Tensor] = (),
    ) -> Evaluation:
        """Bind to `positions`, one `(n,)` for each axis of `grid`. Blurred jumps need `widths`."""
        shape = (-1, *[1] * len(positions))
        places = {symbol: draw.cpu().reshape(shape) for symbol, draw in options.draws.items()}
        for index, (axis, along) in enumerate(zip(grid.axes, positions, strict=True)):
            places[coordinate(axis.name)] = grid.along(index, along)
        for index, (axis, along) in enumerate(zip(grid.axes, widths, strict=False)):
            places[width(axis.name)] = grid.along(index, along)
        static = self._static.apply(places, _float64(self._static.constants))
        fixed = {
            symbol: value.to(options.device, options.dtype)
            for symbol, value in zip(self._hoisted.values(), static, strict=True)
        }
        constants = _float64(self._varying.constants).to(options.device, options.dtype)

        def evaluation(fields: Mapping[sympy.Symbol, Tensor], time: float | Tensor) -> list[Tensor]:
            values = {**fixed, **fields}
            if self.timed:
                now = torch.as_tensor(time, dtype=options.dtype, device=options.device)
                values[TIME] = now.reshape(shape)
            return self._varying.apply(values, constants)

        return evaluation

    def _hoist(self, node: sympy.Expr) -> sympy.Expr:
        if is_static(node):
            return self._hoisted.setdefault(node, sympy.Symbol(f"c[{len(self._hoisted)}]"))
        if node.is_Pow and node.exp.is_Number:
            return self._hoist(node.base) ** node.exp
        arguments = node.args
        if node.is_Add or node.is_Mul:
            static, varying = sympy.sift(arguments, is_static, binary=True)
            arguments = [node.func(*static), *varying] if static else varying
        return node.func(*map(self._hoist, arguments)) if arguments else node


def _float64(numbers: Sequence[float]) -> Tensor:
    return torch.tensor(numbers, dtype=torch.float64)


def stacked(values: Sequence[Tensor], shape: Sequence[int]) -> Tensor:
    """Tensors that broadcast to `(batch, *shape)`, as one `(batch, len(values), *shape)`."""
    if len(values) == 1 and values[0].ndim and values[0].shape[1:] == shape:
        return values[0].unsqueeze(1)
    batch = max(len(value) if value.ndim > len(shape) else 1 for value in values)
    return torch.stack([value.expand(batch, *shape) for value in values], 1)
