"""Evaluate sympy expressions on tensors, by walking them: no source is generated."""

import functools
import operator
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, Protocol

import sympy
import torch
from torch import Tensor

from pde_core.errors import ProblemError
from pde_core.exponential_integral import E1, e1
from pde_core.language.algebra import SMOOTH
from pde_core.language.integrals import SKETCH, integrals_in
from pde_core.language.shape_levels import Distance
from pde_core.language.tables import Interpolated
from pde_core.running import Solution, WithIntegrals, variables_of
from pde_core.symbols import Exp, Where, coordinate, label, normal, partials

_FUNCTIONS: dict[Any, Callable[..., Any]] = {
    **{getattr(sympy, name): getattr(torch, name) for name in (*SMOOTH, "atan2", "sign")},
    Exp: torch.exp,
    E1: e1,
    sympy.Abs: torch.abs,
    sympy.cot: lambda a: 1 / torch.tan(a),
    sympy.Add: lambda *terms: functools.reduce(operator.add, terms),
    sympy.Mul: lambda *factors: functools.reduce(operator.mul, factors),
    sympy.Pow: lambda base, exponent: torch.exp(exponent * torch.log(base)),
    Where: lambda level, a, b: torch.where(level > 0, a, b),
}


class Formulas:
    """A list of expressions as one function of tensors. Shared subexpressions are computed once.

    Coefficients are kept apart from the structure, in `constants`. Compiled code takes them as
    an argument, and so serves every value of them.
    """

    def __init__(self, expressions: Iterable[sympy.Expr]) -> None:
        self.constants: list[float] = []
        self.symbols: list[sympy.Symbol] = []
        self._steps: list[tuple[Any, tuple[int, ...]]] = []
        self._slots: dict[sympy.Expr, int] = {}
        self._outputs = [self._lower(sympy.S.One * expression) for expression in expressions]

    def __call__(
        self, values: Mapping[sympy.Symbol, Tensor], constants: Tensor | None = None
    ) -> list[Tensor]:
        """The expressions' values, each broadcast to the common shape of `values`."""
        given = list(values.values()) or [torch.zeros((), dtype=torch.float64)]
        if constants is None:
            constants = torch.tensor(self.constants, dtype=given[0].dtype, device=given[0].device)
        return list(torch.broadcast_tensors(*self.apply(values, constants), *given))[
            : len(self._outputs)
        ]

    def apply(self, values: Mapping[sympy.Symbol, Any], constants: Tensor) -> list[Any]:
        """The same without broadcasting, for anything that torch functions accept."""
        slots: list[Any] = []
        for action, operands in self._steps:
            if isinstance(action, int):
                slots.append(constants[action])
            elif isinstance(action, sympy.Symbol):
                slots.append(values[action])
            else:
                slots.append(action(*(slots[operand] for operand in operands)))
        return [slots[output] for output in self._outputs]

    def _lower(self, node: sympy.Expr) -> int:
        if node in self._slots:
            return self._slots[node]
        action: Any
        operands = node.args
        if node.is_number:
            action, operands = len(self.constants), ()
            self.constants.append(float(node) if node.is_extended_real else torch.nan)
        elif node.is_Symbol:
            action = node
            self.symbols.append(node)
        elif node.is_Pow and node.exp.is_Number:
            action, operands = functools.partial(_power, float(node.exp)), (node.base,)
        elif node.is_Mul and node.args[0] == -1:
            action, operands = operator.neg, (sympy.Mul(*node.args[1:]),)
        elif isinstance(node, Where) and isinstance(level := node.args[0], Distance):
            action, operands = level.chooses, (*node.args[1:], *level.args)
        elif isinstance(node, Interpolated | Distance):
            action = node.on_tensors
        elif node.func in _FUNCTIONS:
            action = _FUNCTIONS[node.func]
        else:
            raise ProblemError(f"cannot evaluate {node.func.__name__} in {node}")
        if node.is_Add:  # sympy orders terms by their coefficients too
            operands = sorted(operands, key=lambda a: sympy.default_sort_key(a.as_coeff_Mul()[1]))
        self._steps.append((action, tuple(map(self._lower, operands))))
        if not node.is_number:  # coefficients that happen to be equal stay apart
            self._slots[node] = len(self._steps) - 1
        return len(self._steps) - 1


def _power(exponent: float, base: Any) -> Any:
    return base**exponent


def located_values(
    coordinates: Sequence[str], points: Tensor, normals: Tensor | None = None
) -> dict[sympy.Symbol, Tensor]:
    """The coordinate and normal symbols at `points` `(..., d)` and `normals` `(..., space)`."""
    values = dict(zip(map(coordinate, coordinates), points.unbind(-1), strict=True))
    if normals is not None:
        values.update(zip(map(normal, coordinates), normals.unbind(-1), strict=False))
    return values


class HasCoordinates(Protocol):
    """A problem, or its domain."""

    @property
    def coordinates(self) -> tuple[str, ...]: ...


def evaluate(
    problem: HasCoordinates,
    expressions: Sequence[sympy.Expr],
    points: Tensor,
    solution: Solution | None = None,
    normals: Tensor | None = None,
    given: Mapping[sympy.Symbol, Tensor] | None = None,
) -> Tensor:
    """The values `(n, len(expressions))` at `points` `(n, d)`, with fields from `solution`.

    `given` are the values of any further symbols.
    """
    values = located_values(problem.coordinates, points, normals) | dict(given or {})
    if solution is not None:
        values.update(solution.partials(points, partials(*expressions)))
        for symbol, value in variables_of(solution).items():
            values[symbol] = points.new_tensor(value)
    formulas = Formulas(expressions)
    if SKETCH in formulas.symbols:
        values.setdefault(SKETCH, points.new_zeros(()))
    for integral in (each for each in integrals_in(*formulas.symbols) if each not in values):
        if not isinstance(solution, WithIntegrals):
            raise ProblemError("integral(...) has no value here; ask for it in [quantities]")
        values[integral] = solution.integral(points, integral)
    if missing := [symbol for symbol in formulas.symbols if symbol not in values]:
        raise ProblemError(f"'{label(missing[0])}' has no value here")
    return torch.stack(formulas(values), -1)
