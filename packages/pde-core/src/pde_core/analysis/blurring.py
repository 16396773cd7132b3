"""Jumps made into narrow ramps.

With a jump along a curve spread over the cell that each point stands for, a sum over points
weighs a small disk to second order, and not by which points fall in it.
"""

from collections.abc import Mapping

import sympy

from pde_core.analysis.locating import is_curved, is_kink
from pde_core.symbols import SPACE, Partial, Where, coordinate, partial, partials

_TINY = 1e-200
"""Keeps the slope of a ramp of no width finite, in the branch that is not taken."""


def width(axis: str) -> sympy.Symbol:
    """The extent along `axis` of the cell around a point."""
    return sympy.Symbol(f"width[{axis}]", positive=True)


def blurred(node: sympy.Expr, straight: bool = False) -> sympy.Expr:
    """`node`, with its curved jumps made ramps in terms of `width`.

    `straight` ones are too, for cells whose faces do not lie on them.
    """
    if not node.has(Where):
        return node
    if not isinstance(node, Where):
        return node.func(*(blurred(each, straight) for each in node.args))
    level = node.args[0]
    a, b = (blurred(_decided(node.args[side], level, side), straight) for side in (1, 2))
    jumps = not is_kink(node) if straight else is_curved(node)
    if not (jumps and level.free_symbols <= set(map(coordinate, SPACE))):
        return Where(level, a, b)
    return _ramp(level, a, b, {coordinate(axis): width(axis) for axis in SPACE})


def band(value: Partial) -> Partial:
    """The change in a field over which its switches act."""
    return partial(f"band of {value.label}")


def is_switch(node: sympy.Expr) -> bool:
    """Whether it jumps at some value of the fields, as a thermostat or dry friction does."""
    return isinstance(node, Where) and bool(partials(node.args[0])) and not is_kink(node)


def softened(node: sympy.Expr) -> sympy.Expr:
    """`node`, with its switches made ramps in terms of `band`.

    A state can then slide along one, where steps would have to chatter across it.
    """
    if not node.has(Where):
        return node
    # A root or a logarithm may have no value just beyond its own branch.
    fragile = node.has(sympy.log) or any(not p.exp.is_Integer for p in node.atoms(sympy.Pow))
    if not is_switch(node) or fragile or any(s.axes for s in partials(node.args[0])):
        return node.func(*map(softened, node.args))
    level = node.args[0]
    a, b = (softened(_decided(node.args[side], level, side)) for side in (1, 2))
    return _ramp(level, a, b, {value: band(value) for value in partials(level)})


def _ramp(
    level: sympy.Expr, a: sympy.Expr, b: sympy.Expr, widths: Mapping[sympy.Symbol, sympy.Symbol]
) -> sympy.Expr:
    square = sum((level.diff(symbol) * each) ** 2 for symbol, each in widths.items())
    ramp = (a + b) / 2 + (a - b) * level / sympy.sqrt(square + _TINY)
    # Where the rise is zero or undefined, as at the centre of a disk, the plain test decides.
    return Where(square / 4 - level**2, ramp, Where(level, a, b))


def _decided(branch: sympy.Expr, level: sympy.Expr, side: int) -> sympy.Expr:
    """Within a branch, a second test of the same surface, as `sign` has, must not blur again."""
    sides = {level: side, -level: 3 - side}
    tests = (each for each in branch.atoms(Where) if each.args[0] in sides)
    return branch.xreplace({each: each.args[sides[each.args[0]]] for each in tests})
