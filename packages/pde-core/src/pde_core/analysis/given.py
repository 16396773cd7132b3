"""What a problem gives outright: its functions of the coordinates, and its prescribed values."""

from collections.abc import Iterator, Mapping

import sympy

from pde_core.geometry import Domain
from pde_core.language.integrals import SKETCH, IntegralSymbol
from pde_core.statement import Condition, Problem
from pde_core.symbols import SPACE, Partial, Where, coordinate, normal, partial, partials, variable

Variables = Mapping[sympy.Symbol, float]
"""The values of a problem's unknowns and random draws."""


def typical_variables(problem: Problem, seed: int = 0) -> dict[sympy.Symbol, float]:
    """The guesses of the unknowns, one draw of the random values, and stand-ins for integrals."""
    drawn = problem.one_draw(seed)
    guesses = {variable(name): guess for name, guess in problem.unknowns.items()}
    if problem.integrals:
        guesses |= {SKETCH: 1.0} | dict.fromkeys(problem.integrals, 0.0)
    return {symbol: float(value) for symbol, value in drawn.items()} | guesses


def given_parts(node: sympy.Expr) -> Iterator[sympy.Expr]:
    """The largest parts of `node` that are functions of the coordinates alone."""
    if _is_given(node):
        if node.free_symbols:
            yield node
        return
    arguments = node.args
    if isinstance(node, Where) and _is_given(node.args[0]):
        yield _numbered(node, {})
        arguments = arguments[1:]
    elif node.is_Add or node.is_Mul:
        given, rest = sympy.sift(arguments, _is_given, binary=True)
        arguments = [node.func(*given), *rest]
    for argument in arguments:
        yield from given_parts(argument)


def _is_given(node: sympy.Expr) -> bool:
    return not node.has(Partial, IntegralSymbol, *map(normal, SPACE))


def _numbered(node: sympy.Expr, numbers: dict[sympy.Expr, sympy.Expr]) -> sympy.Expr:
    """The tests of a `where` on the coordinates, with a number in place of each branch."""
    if isinstance(node, Where) and _is_given(node.args[0]):
        return Where(node.args[0], *(_numbered(branch, numbers) for branch in node.args[1:]))
    return numbers.setdefault(node, sympy.Integer(len(numbers)))


def side_of(domain: Domain, piece: str) -> tuple[str, float] | None:
    """The axis and the position of the plane that `piece` lies on, if it is a side or the start."""
    if piece == "initial":
        return "t", domain.bounds["t"][0]
    axis, _, end = piece.partition("_")
    if axis in domain.space and end in ("min", "max"):
        return axis, domain.bounds[axis][end == "max"]
    return None


def on_piece(expression: sympy.Expr, domain: Domain, piece: str) -> sympy.Expr:
    """`expression` with the coordinate and the normal that `piece` fixes, if it is flat."""
    if (side := side_of(domain, piece)) is None:
        return expression
    axis, position = side
    outwards = 1 if piece.endswith("max") else -1
    fixed = {normal(other): sympy.Integer(outwards if other == axis else 0) for other in SPACE}
    there = expression.xreplace(fixed).xreplace({coordinate(axis): sympy.Float(position)})
    return expression.xreplace(fixed) if there.has(sympy.zoo, sympy.nan, sympy.I) else there


def pulled_towards(condition: Condition) -> tuple[str, sympy.Expr] | None:
    """The field and the value of `u = value`, or of a linear law such as `u_n = h (value − u)`."""
    symbols = partials(condition.residual)
    value = partial(symbols[0].field)
    slope = condition.residual.diff(value)
    if any(symbol.field != value.field for symbol in symbols) or slope == 0 or partials(slope):
        return None
    return value.field, -condition.residual.xreplace(dict.fromkeys(symbols, sympy.S.Zero)) / slope


def prescribes(condition: Condition) -> tuple[str, sympy.Expr] | None:
    """The field and the value of a condition `u = value`."""
    sloped = any(symbol.axes for symbol in partials(condition.residual))
    return None if sloped else pulled_towards(condition)
