"""`integral(...)` and `outer(...)`, lowered to sums of symbols of one kind:

    ∫ kernel(s, x) · density(s) ds

The kernel holds no field, so a method can turn it into weights once. The density holds the fields,
and nothing of the equation's own point x.
"""

import itertools
import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import sympy

from pde_core.errors import ProblemError
from pde_core.inner import Delta, Jump
from pde_core.language.complex_numbers import UNIT
from pde_core.language.operators import expanded
from pde_core.symbols import AXES, SPACE, Partial, Where, coordinate, differentiate, normal

ONE, ZERO = sympy.S.One, sympy.S.Zero
_MOST_TERMS, _DEEPEST = 32, 3

SKETCH = sympy.Symbol("[sketch]", real=True)
"""The factor on the local stand-in beside each integral: 1 in an estimate, and 0 in an answer."""


class OuterCoordinate(sympy.Symbol):  # type: ignore[misc]
    """A coordinate of the equation's own point, inside an integral. Make one with `outer`."""

    __slots__ = ()

    def _sympystr(self, printer: Any) -> str:
        return f"outer({printer.doprint(coordinate(self.name[6:-1]))})"


def outer(axis: str) -> OuterCoordinate:
    return OuterCoordinate(f"outer({axis})", real=True)


class OuterValue(sympy.Function):  # type: ignore[misc]
    """A field at the equation's own point, until it is taken out of its integral."""

    is_real = True

    def fdiff(self, argindex: int = 1) -> sympy.Expr:
        raise ProblemError("differentiate inside outer(...), as in outer(u_x)")


class IntegralSymbol(sympy.Symbol):  # type: ignore[misc]
    """Over `axes`: one, between its `limits` if it has any, or else all those of space.

    Its free symbols include the coordinates of which it is a function, those in `varies`.
    """

    __slots__ = ("axes", "density", "kernel", "limits", "varies")
    axes: str
    density: sympy.Expr
    kernel: sympy.Expr
    limits: tuple[sympy.Expr, ...]
    varies: str

    def __new__(
        cls,
        kernel: sympy.Expr,
        density: sympy.Expr,
        axes: str,
        limits: tuple[sympy.Expr, ...],
        varies: str,
    ) -> "IntegralSymbol":
        name = f"integral{sympy.sstr((kernel, density, axes, limits, varies), full_prec=True)}"
        symbol: IntegralSymbol = sympy.Symbol.__xnew__(cls, name, real=True)
        symbol.kernel, symbol.density, symbol.axes = kernel, density, axes
        symbol.limits, symbol.varies = limits, varies
        return symbol

    def __getnewargs_ex__(self) -> tuple[tuple[Any, ...], dict[str, Any]]:
        return (self.kernel, self.density, self.axes, self.limits, self.varies), {}

    @property
    def free_symbols(self) -> set[sympy.Symbol]:
        return {self, *map(coordinate, self.varies)}

    def _eval_derivative(self, symbol: sympy.Symbol) -> sympy.Expr:
        if (axis := symbol.name) not in set(self.varies):
            return ONE if symbol == self else ZERO
        moved = outer(axis) if axis in self.axes else symbol
        kinks = (branch.args[0] for branch in self.kernel.atoms(Where))
        if any(limit.has(symbol) for limit in self.limits) or any(k.has(moved) for k in kinks):
            raise ProblemError(
                "an integral whose limits or branches move cannot be differentiated."
                ' Give it a field of its own, with an equation such as "c = integral(...)".'
            )
        inside = ZERO if axis in self.axes else differentiate(self.density, axis)
        parts = (self.kernel.diff(moved), self.density), (self.kernel, inside)
        rest = self.axes, self.limits, self.varies
        return sympy.Add(*(IntegralSymbol(k, d, *rest) for k, d in parts if k != 0 and d != 0))

    def _eval_derivative_n_times(self, symbol: sympy.Symbol, times: int) -> sympy.Expr:
        """That of an atom answers 0 without asking `_eval_derivative`."""
        return sympy.Basic._eval_derivative_n_times(self, symbol, times)

    def _sympystr(self, printer: Any) -> str:
        along = [coordinate(self.axes)] if len(self.axes) == 1 else []
        arguments = (self.kernel * self.density, *along, *self.limits)
        return f"integral({', '.join(map(printer.doprint, arguments))})"


def integrals_in(*expressions: sympy.Expr, nested: bool = False) -> list[IntegralSymbol]:
    """In a fixed order. With `nested`, also those inside them."""
    found = {symbol for each in expressions for symbol in each.atoms(IntegralSymbol)}
    if nested and found:
        found.update(integrals_in(*(each.density for each in found), nested=True))
    return sorted(found, key=lambda symbol: str(symbol.name))


def holds_field(expression: sympy.Expr) -> bool:
    inner = integrals_in(expression, nested=True)
    return any(each.has(Partial) for each in (expression, *(i.density for i in inner)))


def at_outer_point(written: sympy.Expr) -> sympy.Expr:
    """`outer(written)`."""
    expression = expanded(written)
    moved = {coordinate(axis): outer(axis) for axis in AXES}
    moved |= {s: OuterValue(s) for s in expression.atoms(Partial, IntegralSymbol)}
    return expression.xreplace(moved)


def integral(
    written: sympy.Expr, axes: str, limits: Sequence[sympy.Expr], coordinates: Sequence[str]
) -> sympy.Expr:
    """Of `written` over `axes`, in a domain with these `coordinates`."""
    back = {outer(axis): coordinate(axis) for axis in AXES}
    kept = {outer(axis): coordinate(axis) for axis in AXES if axis not in axes}
    integrand = expanded(written).xreplace(kept)
    limits = tuple(expanded(limit).xreplace(back) for limit in limits)
    _check(integrand, axes, limits)
    densities: dict[tuple[sympy.Expr, sympy.Expr], sympy.Expr] = {}
    for factor, kernel, density in _separated(integrand, axes):
        densities[factor, kernel] = densities.get((factor, kernel), ZERO) + density
    total = ZERO
    for (factor, kernel), density in densities.items():
        inner = kernel.free_symbols | density.free_symbols
        named = inner.union(*(limit.free_symbols for limit in limits))
        beside = [a for a in coordinates if a in AXES and a not in axes]
        varies = {a for a in beside if density.has(Partial) or coordinate(a) in named}
        varies |= {a for a in axes if outer(a) in inner}
        varies |= {a for a in axes if any(limit.has(coordinate(a)) for limit in limits)}
        if kernel != 0 and density != 0:
            ordered = "".join(sorted(varies, key=AXES.index))
            outside = factor.replace(OuterValue, lambda value: value).xreplace(back)
            total += outside * IntegralSymbol(kernel, density, axes, limits, ordered)
    return total


def _check(integrand: sympy.Expr, axes: str, limits: Sequence[sympy.Expr]) -> None:
    if any(each.has(*map(normal, SPACE)) for each in (integrand, *limits)):
        raise ProblemError("an integral runs through the region, where there are no normals")
    if integrand.has(Delta, Jump):
        raise ProblemError("an integral cannot hold delta(...) or jump(...)")
    if any(limit.has(Partial, IntegralSymbol, UNIT) for limit in limits):
        raise ProblemError("the limits of an integral hold only coordinates and real numbers")
    inner = integrals_in(integrand, nested=True)
    if any(each.kernel.has(*map(outer, axes)) for each in inner):
        raise ProblemError(
            "outer(...) is unclear under two integrals along its axis."
            " Give the inner one a field of its own."
        )
    if _depth(integrand) >= _DEEPEST:
        raise ProblemError(f"integrals nest at most {_DEEPEST} deep")


def _depth(expression: sympy.Expr) -> int:
    return max((1 + _depth(each.density) for each in integrals_in(expression)), default=0)


class _Term(NamedTuple):
    factor: sympy.Expr
    """It stands before the integral."""
    kernel: sympy.Expr
    density: sympy.Expr


def _separated(node: sympy.Expr, axes: str) -> list[_Term]:
    """`node` as a sum of products."""
    within = node.replace(OuterValue, lambda _: sympy.Dummy())
    holds_fields = within.has(Partial, IntegralSymbol)
    if not (holds_fields or within.has(*map(coordinate, axes))):
        return [_Term(node, ONE, ONE)]
    if not (holds_fields or node.has(OuterValue)):
        return [_Term(ONE, node, ONE)]
    looks_out = node.has(OuterValue, OuterCoordinate)
    if node.is_Mul:
        return _product([_separated(factor, axes) for factor in node.args])
    if isinstance(node, Where) and not node.args[0].has(Partial, IntegralSymbol):
        level, *branches = node.args
        ahead, behind = (_separated(branch, axes) for branch in branches)
        return [term._replace(kernel=Where(level, term.kernel, 0)) for term in ahead] + [
            term._replace(kernel=Where(level, 0, term.kernel)) for term in behind
        ]
    if not looks_out:
        return [_Term(ONE, ONE, node)]
    if node.is_Add:
        return [term for part in node.args for term in _separated(part, axes)]
    if node.is_Pow and node.exp.is_Integer and 0 < node.exp < _MOST_TERMS:
        return _product([_separated(node.base, axes)] * int(node.exp))
    raise ProblemError(
        "a field and outer(...) stand under one function. Write the integrand as a sum of"
        " products, each of a kernel of the coordinates and a function of the fields."
    )


def _product(sums: Sequence[Sequence[_Term]]) -> list[_Term]:
    if math.prod(map(len, sums)) > _MOST_TERMS:
        raise ProblemError(f"an integrand multiplies out to more than {_MOST_TERMS} terms")
    choices = itertools.product(*sums)
    return [_Term(*(sympy.Mul(*parts) for parts in zip(*choice))) for choice in choices]
