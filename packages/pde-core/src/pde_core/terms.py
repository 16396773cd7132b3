"""Expressions as sums of terms in divergence form: factor · ∂(body)."""

import itertools
from collections import defaultdict
from collections.abc import Mapping, Sequence
from functools import reduce

import attrs
import sympy

from pde_core.language.operators import Slope, expanded
from pde_core.symbols import AXES, Partial, coordinate, differentiate, partial, partials


@attrs.frozen
class Term:
    factor: float
    axes: str
    """The derivatives that act on the whole body."""
    body: sympy.Expr

    @property
    def expanded(self) -> sympy.Expr:
        return self.factor * reduce(differentiate, self.axes, self.body)


def substituted(expression: sympy.Expr, fields: Mapping[str, sympy.Expr]) -> sympy.Expr:
    """`expression` with some fields, and their derivatives, replaced by formulas."""
    return expression.xreplace(
        {
            symbol: reduce(differentiate, symbol.axes, fields[symbol.field])
            for symbol in partials(expression)
            if symbol.field in fields
        }
    )


def summands(expression: sympy.Expr) -> list[tuple[float, sympy.Expr]]:
    """Constant factors and the rest, after multiplying out the sums that hold fields."""

    def spread(part: sympy.Expr) -> list[sympy.Expr]:
        if part.is_Add:
            return [piece for argument in part.args for piece in spread(argument)]
        if part.is_Mul:
            factors = [spread(each) if each.has(Partial) else [each] for each in part.args]
            return [sympy.Mul(*choice) for choice in itertools.product(*factors)]
        return [part]

    factors: dict[sympy.Expr, float] = defaultdict(float)
    for piece in spread(expression):
        constant, varying = sympy.sift(piece.as_ordered_factors(), _is_number, binary=True)
        factors[sympy.Mul(*varying)] += float(sympy.Mul(*constant))
    return [(factor, body) for body, factor in factors.items() if factor]


def _is_number(expression: sympy.Expr) -> bool:
    return not expression.free_symbols


def divergence_form(expression: sympy.Expr, space: Sequence[str], outer: str = "") -> list[Term]:
    """The terms of `expression`, with every derivative that can be pulled outside pulled out.

    So u uₓ becomes ∂ₓ(u²)/2. That form conserves, finds the speed of a shock, and takes fewer
    Fourier transforms.
    """
    inside: dict[str, sympy.Expr] = defaultdict(lambda: sympy.S.Zero)
    rest = sympy.S.Zero
    for factor, body in summands(expression):
        if isinstance(body, Slope):
            inside[body.args[1].name] += factor * body.args[0]
        else:
            rest += factor * expanded(body)
    for axis in space:
        flux, rest = split_flux(rest, axis)
        if flux != 0:
            inside[axis] += flux
    terms = [Term(factor, outer, body) for factor, body in summands(rest)]
    for axis, inner in inside.items():
        terms += divergence_form(inner, space, "".join(sorted(outer + axis)))
    return terms


def split_flux(expression: sympy.Expr, axis: str) -> tuple[sympy.Expr, sympy.Expr]:
    """F and R in `expression` = ∂F(u)/∂axis + R, where F is a polynomial in the fields."""
    slopes: dict[Partial, sympy.Expr] = defaultdict(lambda: sympy.S.Zero)
    rest = sympy.S.Zero
    for factor, body in summands(expression):
        steep = [symbol for symbol in partials(body) if symbol.axes]
        if len(steep) == 1 and steep[0].axes == axis and not body.has(*map(coordinate, AXES)):
            slope = body / steep[0]
            values = partials(slope)
            if steep[0] not in values and (not values or slope.is_polynomial(*values)):
                slopes[partial(steep[0].field)] += factor * slope
                continue
        rest += factor * body
    # By Euler's theorem, a flux of degree d is Σ uⱼ ∂F/∂uⱼ / d.
    flux = sympy.S.Zero
    for factor, body in summands(sympy.expand(sum(u * slope for u, slope in slopes.items()))):
        flux += factor * body / sympy.total_degree(body, *partials(body))
    size = max((abs(factor) for factor, _ in summands(flux)), default=0.0)
    for value in partials(flux, *slopes):
        mismatch = sympy.expand(flux.diff(value) - slopes.get(value, 0))
        if any(abs(factor) > 1e-14 * size for factor, _ in summands(mismatch)):
            return sympy.S.Zero, expression
    return (flux, rest) if flux != 0 else (sympy.S.Zero, expression)
