"""A jump along a curve, spread over the cell that each point stands for.

A sum over points then weighs a small disk to second order, and not by which points fall in it.
"""

import sympy

from pde_core.analysis.locating import is_curved
from pde_core.symbols import SPACE, Where, coordinate


def width(axis: str) -> sympy.Symbol:
    """The extent along `axis` of the cell around a point."""
    return sympy.Symbol(f"width[{axis}]", positive=True)


def blurred(node: sympy.Expr) -> sympy.Expr:
    """`node`, with its curved jumps made ramps in terms of `width`."""
    if not node.has(Where):
        return node
    if not isinstance(node, Where):
        return node.func(*map(blurred, node.args))
    level = node.args[0]
    a, b = (blurred(_decided(node.args[side], level, side)) for side in (1, 2))
    if not (is_curved(node) and level.free_symbols <= set(map(coordinate, SPACE))):
        return Where(level, a, b)
    rise = sympy.sqrt(sum((level.diff(coordinate(axis)) * width(axis)) ** 2 for axis in SPACE))
    ramp = (a + b) / 2 + (a - b) * level / rise
    # Where the rise is zero or undefined, as at the centre of a disk, the plain test decides.
    return Where(rise**2 / 4 - level**2, ramp, Where(level, a, b))


def _decided(branch: sympy.Expr, level: sympy.Expr, side: int) -> sympy.Expr:
    """Within a branch, a second test of the same surface, as `sign` has, must not blur again."""
    sides = {level: side, -level: 3 - side}
    tests = (each for each in branch.atoms(Where) if each.args[0] in sides)
    return branch.xreplace({each: each.args[sides[each.args[0]]] for each in tests})
