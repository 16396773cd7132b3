"""Arithmetic on scalars and vectors of sympy expressions, within limits on size."""

import functools
import math
from collections.abc import Callable, Iterable
from typing import TypeAlias

import sympy

from pde_core.errors import ProblemError
from pde_core.symbols import Exp, Where

MAX_TERMS = 20_000
MAX_EXPONENT = 1000
MAX_COMPONENTS = 64
_TRIGONOMETRIC = ("sin", "cos", "tan", "sinh", "cosh", "tanh")
SMOOTH = (*_TRIGONOMETRIC, *(f"a{name}" for name in _TRIGONOMETRIC), "exp", "log", "erf", "erfc")
"""The functions that have one name here, in sympy and in torch."""

Value: TypeAlias = sympy.Expr | tuple["Value", ...]


def number(value: float) -> sympy.Expr:
    """A float, since exact integers can grow without bound. 0 and ±1 stay exact, and so cancel."""
    return sympy.Integer(int(value)) if value in (0, 1, -1) else sympy.Float(value)


@functools.lru_cache(maxsize=1 << 16)
def size(expression: sympy.Basic) -> int:
    return 1 + sum(map(size, expression.args))


def checked(expression: sympy.Expr) -> sympy.Expr:
    """Fold a constant to a number, and refuse what is undefined or too large."""
    if size(expression) > MAX_TERMS:
        raise ProblemError(f"the expression expands to more than {MAX_TERMS} terms")
    if expression.is_number:
        return number(_finite(expression))
    if expression.has(sympy.zoo, sympy.nan, sympy.oo, sympy.I):
        raise ProblemError("the expression divides by zero, or has no real value")
    for term in sympy.Add.make_args(expression):
        _finite(term.as_coeff_Mul()[0])
    return expression


def _finite(constant: sympy.Expr) -> float:
    try:
        if math.isfinite(value := float(constant)):
            return value
    except (TypeError, OverflowError):
        pass
    raise ProblemError(
        "a constant is NaN, infinite or too large: check divisions, roots and powers"
    )


def power(base: sympy.Expr, exponent: sympy.Expr) -> sympy.Expr:
    if not exponent.is_Number:
        return base**exponent
    if abs(exponent) > MAX_EXPONENT:
        raise ProblemError(f"an exponent is too large: the limit is {MAX_EXPONENT}")
    halves = 2 * float(exponent)
    return base ** (sympy.Rational(int(halves), 2) if halves.is_integer() else exponent)


def divide(top: sympy.Expr, bottom: sympy.Expr) -> sympy.Expr:
    if bottom.is_Number and bottom.is_zero:
        raise ProblemError("the expression divides by zero")
    return top / bottom


def scalar(value: Value) -> sympy.Expr:
    if isinstance(value, tuple):
        raise ProblemError("a vector stands where a scalar is needed; use dot(a, b)")
    return value


def vector(parts: Iterable[Value]) -> Value:
    """A vector, or a vector of vectors."""
    whole = tuple(parts)
    rows = [part for part in whole if isinstance(part, tuple)]
    if any(isinstance(entry, tuple) for row in rows for entry in row):
        raise ProblemError("vectors nest only two deep, as in a matrix")
    if not 1 <= len(whole) <= MAX_COMPONENTS:
        raise ProblemError(f"a vector has 1 to {MAX_COMPONENTS} components")
    return whole


def components(value: Value) -> list[sympy.Expr]:
    return [c for part in value for c in components(part)] if isinstance(value, tuple) else [value]


def each(function: Callable[[sympy.Expr], sympy.Expr], value: Value) -> Value:
    if isinstance(value, tuple):
        return tuple(each(function, part) for part in value)
    return checked(function(value))


def add(a: Value, b: Value) -> Value:
    if isinstance(a, tuple) and isinstance(b, tuple) and len(a) == len(b):
        return tuple(map(add, a, b))
    if not isinstance(a, tuple) and not isinstance(b, tuple):
        return checked(a + b)
    if a == 0 or b == 0:
        return a if b == 0 else b
    raise ProblemError("a vector is added to a scalar, or to a vector of another length")


def subtract(a: Value, b: Value) -> Value:
    return add(a, each(lambda part: -part, b))


def multiply(a: Value, b: Value) -> Value:
    factor, other = (scalar(b), a) if isinstance(a, tuple) else (a, b)
    return each(lambda part: factor * part, other)


def dot(a: Value, b: Value) -> Value:
    if not (isinstance(a, tuple) and isinstance(b, tuple) and len(a) == len(b)):
        raise ProblemError("dot takes two vectors of one length, such as dot([u, v], grad(T))")
    return functools.reduce(add, map(multiply, a, b), sympy.S.Zero)


FUNCTIONS: dict[str, Callable[..., sympy.Expr]] = {
    **{name: getattr(sympy, name) for name in SMOOTH},
    "exp": Exp,
    **{f"arc{name}": getattr(sympy, f"a{name}") for name in ("sin", "cos", "tan")},
    "sqrt": sympy.sqrt,
    "ln": sympy.log,
    "log10": lambda a: sympy.log(a) / math.log(10),
    "log2": lambda a: sympy.log(a) / math.log(2),
    "cot": lambda a: 1 / sympy.tan(a),
    "heaviside": lambda a: Where(a, 1, 0),
    "sech": lambda a: 1 / sympy.cosh(a),
    "abs": lambda a: Where(-a, -a, a),
    "sign": lambda a: Where(a, 1, Where(-a, -1, 0)),
}
BINARY_FUNCTIONS: dict[str, Callable[..., sympy.Expr]] = {
    "atan2": sympy.atan2,
    "hypot": lambda a, b: sympy.sqrt(a**2 + b**2),
    "min": lambda a, b: Where(b - a, a, b),
    "max": lambda a, b: Where(a - b, a, b),
}
