"""Differential operators on expressions. `lap`, `grad` and `div` never include time."""

import functools

import attrs
import sympy

from pde_core.errors import ProblemError
from pde_core.inner import Jump
from pde_core.language import algebra
from pde_core.language.algebra import Value
from pde_core.symbols import SPACE, Where, coordinate, differentiate, normal, partials

MAX_ORDER = 4
MAX_DIFFERENTIATED_TERMS = 3000


class Slope(sympy.Function):  # type: ignore[misc]
    """`Slope(inner, coordinate)`: a derivative in space, as written and not yet expanded.

    Expanding loses what is conserved: the flux of a shock, or across a jump in a coefficient.
    """


def expanded(written: sympy.Expr) -> sympy.Expr:
    return written.xreplace(
        {s: _derivative(expanded(s.args[0]), s.args[1].name) for s in written.atoms(Slope)}
    )


def stays_nested(inner: sympy.Expr, derivative: sympy.Expr) -> bool:
    """Whether the slopes in `inner` are kept under another, as the moment of a stepped beam is."""
    high = any(len(symbol.axes.rstrip("t")) > 2 for symbol in partials(derivative))
    return high and any(interfaces(slope.args[0]) for slope in inner.atoms(Slope))


def jumping_flux(written: sympy.Expr) -> dict[str, sympy.Expr]:
    """By axis, the part of the flux in `written` whose coefficients jump in space."""
    flux: dict[str, sympy.Expr] = {}
    for slope in sorted(written.atoms(Slope), key=sympy.default_sort_key):
        inner, axis = slope.args
        if interfaces(inner):
            factor = expanded(written.xreplace({slope: (mark := sympy.Dummy())})).diff(mark)
            flux[axis.name] = flux.get(axis.name, sympy.S.Zero) + factor * inner
    return flux


def interfaces(expression: sympy.Expr) -> list[sympy.Expr]:
    """The level functions of the coordinates at whose zeros `expression` changes branch."""
    space = {coordinate(axis) for axis in SPACE}
    levels = {branch.args[0] for branch in expression.atoms(Where)}
    fixed = [level for level in levels if level.free_symbols <= space]
    return sorted(fixed, key=sympy.default_sort_key)


@attrs.frozen
class Operators:
    """The operators over `space`. If `axisymmetric`, x is the radius."""

    space: tuple[str, ...]
    axisymmetric: bool = False
    verbatim: bool = False
    """Whether every derivative of a branch stays a `Slope`, also in time and inside another."""

    def diff(self, value: Value, axis: str) -> Value:
        def derivative(written: sympy.Expr) -> sympy.Expr:
            if self.verbatim and written.has(Where):
                return Slope(written, coordinate(axis))
            inner = expanded(written)
            result = _derivative(inner, axis)
            plain = axis == "t" or inner.is_Symbol or not partials(inner)
            if plain or result == 0:
                return result
            return Slope(written if stays_nested(written, result) else inner, coordinate(axis))

        return algebra.each(derivative, value)

    def grad(self, value: Value) -> Value:
        if not self.space:
            raise ProblemError("grad, div and lap need a space coordinate in [domain]")
        return algebra.vector(self.diff(value, axis) for axis in self.space)

    def div(self, value: Value) -> Value:
        if not isinstance(value, tuple) or len(value) != len(self.space):
            raise ProblemError(f"div takes a vector of {len(self.space)} components, in [ ]")
        terms = [self.diff(part, axis) for part, axis in zip(value, self.space, strict=True)]
        if self.axisymmetric:
            terms.append(algebra.multiply(value[0], 1 / coordinate("x")))
        return functools.reduce(algebra.add, terms)

    def lap(self, value: Value) -> Value:
        result = self.div(self.grad(value))
        if self.axisymmetric and isinstance(value, tuple):
            hoop = algebra.multiply(value[0], -1 / coordinate("x") ** 2)
            return (algebra.add(result[0], hoop), *result[1:])
        return result

    def along_normal(self, value: Value) -> Value:
        return algebra.dot(tuple(normal(axis) for axis in self.space), self.grad(value))


@functools.lru_cache(maxsize=256)
def _derivative(expression: sympy.Expr, axis: str) -> sympy.Expr:
    if expression.has(Jump):
        raise ProblemError("differentiate inside jump(...), as in jump(u_t)")
    if algebra.size(expression) > MAX_DIFFERENTIATED_TERMS:
        raise ProblemError(f"cannot differentiate more than {MAX_DIFFERENTIATED_TERMS} terms")
    result = differentiate(expression, axis)
    for symbol in partials(result):
        if len(symbol.axes) > MAX_ORDER:
            raise ProblemError(f"{symbol.label} is past the limit of order {MAX_ORDER}")
    return algebra.checked(result)
