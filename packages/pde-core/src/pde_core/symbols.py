"""The symbols that expressions are made of, and their total derivative."""

import re
from collections.abc import Iterable, Mapping

import sympy

USUAL_SPACE = ("x", "y", "z")
SPACE = (*USUAL_SPACE, *"4567890")
"""One character for each axis, whatever the file calls it. A digit can be no parameter's name."""
AXES = (*SPACE, "t")
LAPLACIAN = "Δ"


class Partial(sympy.Symbol):  # type: ignore[misc]
    """A field or one of its partial derivatives. Make one with `partial`."""

    __slots__ = ()

    @property
    def field(self) -> str:
        return str(self.name).partition("[")[0]

    @property
    def axes(self) -> str:
        """One letter per differentiation, in the order x, y, z, t: "" is the value itself."""
        return str(self.name).partition("[")[2][:-1]

    @property
    def label(self) -> str:
        """The name as a problem file with the usual coordinates writes it."""
        return label(self)


def partial(field: str, axes: str = "") -> Partial:
    return Partial(f"{field}[{''.join(sorted(axes, key=AXES.index))}]", real=True)


def coordinate(axis: str) -> sympy.Symbol:
    return sympy.Symbol(axis, real=True)


def normal(axis: str) -> sympy.Symbol:
    """One component of the outward unit normal."""
    return sympy.Symbol(f"n[{axis}]", real=True)


def variable(name: str) -> sympy.Symbol:
    """A number that is constant in space and time but not yet known: unknown, parameter or draw."""
    return sympy.Symbol(f"{{{name}}}", real=True)


def label(symbol: sympy.Symbol, names: Mapping[str, str] | None = None) -> str:
    """Any of these symbols as a problem file writes it, which gives its axes `names`."""
    names = names or {}
    if isinstance(symbol, Partial):
        suffix = "".join(names.get(axis, axis) for axis in symbol.axes)
        name = symbol.field.removesuffix(")")  # the slope of re(u) is written re(u_x)
        return f"{name}_{suffix}{symbol.field[len(name) :]}" if suffix else symbol.field
    spelled = {coordinate(axis): name for axis, name in names.items()}
    spelled |= {normal(axis): f"n{name}" for axis, name in names.items()}
    return spelled.get(symbol) or re.sub(r"[][{}]", "", symbol.name)


def partials(*expressions: sympy.Expr) -> list[Partial]:
    """The fields and derivatives that the expressions name, in a fixed order."""
    return in_order(symbol for expression in expressions for symbol in expression.atoms(Partial))


def in_order(symbols: Iterable[Partial]) -> list[Partial]:
    return sorted(set(symbols), key=lambda symbol: (symbol.field, len(symbol.axes), symbol.axes))


def differentiate(expression: sympy.Expr, axis: str) -> sympy.Expr:
    """The total derivative along `axis`. Jumps (`where`, `sign`) contribute nothing."""
    total = expression.diff(coordinate(axis))
    for symbol in partials(expression):
        total += expression.diff(symbol) * partial(symbol.field, symbol.axes + axis)
    return total.replace(sympy.DiracDelta, lambda *_: sympy.S.Zero)


def laplacian(field: str) -> Partial:
    """The sum of a field's second derivatives in space, as one symbol. It never includes time."""
    return Partial(f"{field}[{LAPLACIAN}]", real=True)


class Where(sympy.Function):  # type: ignore[misc]
    """`Where(level, a, b)` is a where level > 0, and b elsewhere.

    Every branch in a problem (`where`, `abs`, `min`, `max`, `sign`) takes this one form.
    """

    is_real = True

    @classmethod
    def eval(cls, level: sympy.Expr, a: sympy.Expr, b: sympy.Expr) -> sympy.Expr | None:
        if level.is_Number:
            return a if level > 0 else b
        return a if a == b else None

    def _eval_derivative(self, symbol: sympy.Symbol) -> sympy.Expr:
        level, a, b = self.args
        return Where(level, a.diff(symbol), b.diff(symbol))


class Exp(sympy.Function):  # type: ignore[misc]
    """An exponential that keeps a large constant in its exponent.

    sympy writes exp(1000 x − 1000) as a product whose factors underflow and overflow.
    """

    is_positive = True

    @classmethod
    def eval(cls, exponent: sympy.Expr) -> sympy.Expr | None:
        mild = exponent.is_number or abs(exponent.as_coeff_Add()[0]) < 20
        return sympy.exp(exponent) if mild else None

    def fdiff(self, argindex: int = 1) -> sympy.Expr:
        return self
