"""Residuals that hold the fields on both sides of a surface. A prime marks the far side."""

import sympy

from pde_core.analysis.surfaces import unfolded
from pde_core.inner import Jump
from pde_core.symbols import Partial, Where, coordinate, partial

_PRIME = "'"


def behind(axis: str) -> sympy.Symbol:
    """A coordinate just inside a box, which tells a `where` on a face what side it is on."""
    return sympy.Symbol(f"behind[{axis}]", real=True)


def held_back(expression: sympy.Expr, axes: tuple[str, ...]) -> sympy.Expr:
    """With its tests on planes across `axes` taken `behind`."""
    moved = {coordinate(axis): behind(axis) for axis in axes}

    def held(node: sympy.Expr) -> sympy.Expr:
        if not node.has(Where):
            return node
        if isinstance(node, Where) and len(node.args[0].free_symbols) == 1:
            return Where(node.args[0].xreplace(moved), *map(held, node.args[1:]))
        if isinstance(node, Where) and not node.args[0].has(Partial):  # a curved level stays whole
            return Where(node.args[0], *map(held, node.args[1:]))
        return node.func(*map(held, node.args))

    return held(unfolded(expression))


def is_far(symbol: sympy.Symbol) -> bool:
    return _PRIME in symbol.name


def opposite(symbol: sympy.Symbol) -> sympy.Symbol:
    """The same on the other side. Coordinates, normals and numbers are common to both."""
    if isinstance(symbol, Partial):
        field = symbol.field.rstrip(_PRIME) if is_far(symbol) else symbol.field + _PRIME
        return partial(field, symbol.axes)
    if not symbol.name.startswith(("behind[", "side[")):
        return symbol
    name = symbol.name.rstrip(_PRIME) if is_far(symbol) else symbol.name + _PRIME
    return sympy.Symbol(name, real=True)


def mirrored(expression: sympy.Expr) -> sympy.Expr:
    return expression.xreplace({symbol: opposite(symbol) for symbol in expression.free_symbols})


def from_behind(residual: sympy.Expr) -> sympy.Expr:
    """The mean of a residual with jumps, as the side behind the normal sees it."""
    marks = {jump: sympy.Dummy(real=True) for jump in residual.atoms(Jump)}
    marked = residual.xreplace(marks)
    mean = (marked + mirrored(marked)) / 2
    return mean.xreplace({mark: mirrored(j.args[0]) - j.args[0] for j, mark in marks.items()})
