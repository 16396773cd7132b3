"""Complex arithmetic on real expressions.

While a text is read, a complex value is `a + UNIT * b` with a and b real. What leaves the reader
is always one of those parts, so no method meets a complex number.

>>> x = sympy.Symbol("x", real=True)
>>> parts(UNIT * sympy.exp(UNIT * x))
(-sin(x), cos(x))
"""

import functools
import math
from collections.abc import Callable
from typing import TypeAlias

import sympy

from pde_core.errors import ProblemError
from pde_core.language import algebra
from pde_core.language.algebra import Value, checked
from pde_core.symbols import Exp, Where, partials

UNIT = sympy.Symbol("[i]")
"""Not `sympy.I`, whose rules would rewrite what the user wrote, and not real either."""

_MOST_MULTIPLIED = 8
"""Higher powers go by way of the angle, which keeps them short."""

Parts: TypeAlias = tuple[sympy.Expr, sympy.Expr]


def is_complex(value: Value) -> bool:
    return any(component.has(UNIT) for component in algebra.components(value))


def joined(real: sympy.Expr, imaginary: sympy.Expr) -> sympy.Expr:
    return checked(real) + UNIT * checked(imaginary)


def tidied(value: Value) -> Value:
    """In the form `a + UNIT * b`."""
    return algebra.each(lambda each: joined(*parts(each)), value) if is_complex(value) else value


def linearly(operator: Callable[[Value], Value], value: Value) -> Value:
    """A linear `operator`, applied to the two parts in turn."""
    if not is_complex(value):
        return operator(value)
    real, imaginary = (operator(algebra.each(FUNCTIONS[name], value)) for name in ("re", "im"))
    return algebra.add(real, algebra.multiply(UNIT, imaginary))


def parts(expression: sympy.Expr) -> Parts:
    """The real and the imaginary one."""
    if not expression.has(UNIT):
        return expression, sympy.S.Zero
    if expression == UNIT:
        return sympy.S.Zero, sympy.S.One
    operands = [*map(parts, expression.args)]
    if expression.is_Add:
        return sympy.Add(*(a for a, _ in operands)), sympy.Add(*(b for _, b in operands))
    if expression.is_Mul:
        return functools.reduce(_product, operands)
    if expression.is_Pow:
        return _power(*operands)
    if isinstance(expression, Where):
        level, yes, no = operands
        if level[1] != 0:
            raise ProblemError("complex numbers have no order; compare their re, im or abs")
        return Where(level[0], yes[0], no[0]), Where(level[0], yes[1], no[1])
    if expression.func not in _ANALYTIC:
        name = expression.func.__name__.partition("#")[0]
        raise ProblemError(f"{name} takes only real numbers; give it a re, im or abs")
    return _ANALYTIC[expression.func](operands[0])


def equations(residual: sympy.Expr) -> list[sympy.Expr]:
    """The real residuals that make `residual` zero.

    A constant factor such as 1 + 2i on its highest derivative is turned onto the real axis first,
    so that each of them leads with one field.
    """
    real, imaginary = parts(residual)
    if imaginary == 0:
        return [real]
    symbols = partials(residual)[::-1]  # so that re(u) comes before im(u)
    if leading := max(symbols, key=lambda s: ("t" in s.axes, len(s.axes)), default=None):
        (a, along), (b, across) = (each.diff(leading).as_coeff_Mul() for each in (real, imaginary))
        if a and b and along == across and not partials(along):
            real, imaginary = _product((a, -b), (real, imaginary))
    return [checked(part) for part in (real, imaginary) if part != 0]


def _product(z: Parts, w: Parts) -> Parts:
    return z[0] * w[0] - z[1] * w[1], z[0] * w[1] + z[1] * w[0]


def _quotient(z: Parts, w: Parts) -> Parts:
    real, imaginary = _product(z, (w[0], -w[1]))
    square = checked(w[0] ** 2 + w[1] ** 2)
    return algebra.divide(real, square), algebra.divide(imaginary, square)


def _power(base: Parts, exponent: Parts) -> Parts:
    (a, b), (power, turning) = base, exponent
    if turning != 0 or not power.is_Number:
        return _exp(_product(exponent, _log(base)))
    if power.is_Integer and abs(power) <= _MOST_MULTIPLIED:
        whole = functools.reduce(_product, [base] * abs(int(power)))
        return whole if power > 0 else _quotient((sympy.S.One, sympy.S.Zero), whole)
    size, angle = algebra.power(checked(a**2 + b**2), power / 2), power * _angle(base)
    return size * sympy.cos(angle), size * sympy.sin(angle)


def _angle(z: Parts) -> sympy.Expr:
    a, b = z
    return Where(-a, math.pi, 0) if b == 0 else checked(sympy.atan2(b, a))


def _modulus(z: Parts) -> sympy.Expr:
    return algebra.FUNCTIONS["abs"](z[0]) if z[1] == 0 else sympy.sqrt(z[0] ** 2 + z[1] ** 2)


def _exp(z: Parts) -> Parts:
    return Exp(z[0]) * sympy.cos(z[1]), Exp(z[0]) * sympy.sin(z[1])


def _log(z: Parts) -> Parts:
    return sympy.log(_modulus(z)), _angle(z)


def _sin(z: Parts) -> Parts:
    return sympy.sin(z[0]) * sympy.cosh(z[1]), sympy.cos(z[0]) * sympy.sinh(z[1])


def _cos(z: Parts) -> Parts:
    return sympy.cos(z[0]) * sympy.cosh(z[1]), -sympy.sin(z[0]) * sympy.sinh(z[1])


def _sinh(z: Parts) -> Parts:
    return sympy.sinh(z[0]) * sympy.cos(z[1]), sympy.cosh(z[0]) * sympy.sin(z[1])


def _cosh(z: Parts) -> Parts:
    return sympy.cosh(z[0]) * sympy.cos(z[1]), sympy.sinh(z[0]) * sympy.sin(z[1])


_ANALYTIC: dict[object, Callable[[Parts], Parts]] = {
    Exp: _exp,
    sympy.exp: _exp,
    sympy.log: _log,
    sympy.sin: _sin,
    sympy.cos: _cos,
    sympy.tan: lambda z: _quotient(_sin(z), _cos(z)),
    sympy.cot: lambda z: _quotient(_cos(z), _sin(z)),
    sympy.sinh: _sinh,
    sympy.cosh: _cosh,
    sympy.tanh: lambda z: _quotient(_sinh(z), _cosh(z)),
}
FUNCTIONS: dict[str, Callable[[sympy.Expr], sympy.Expr]] = {
    "re": lambda z: parts(z)[0],
    "im": lambda z: parts(z)[1],
    "conj": lambda z: z.xreplace({UNIT: -UNIT}),
    "abs": lambda z: _modulus(parts(z)),
    "arg": lambda z: _angle(parts(z)),
}
"""They take real numbers too."""
