"""Fields that an equation gives outright, such as a chemical potential."""

from collections.abc import Sequence

import sympy

from pde_core.symbols import partial, partials
from pde_core.terms import substituted


def eliminate(fields: Sequence[str], constraints: list[sympy.Expr]) -> dict[str, sympy.Expr]:
    """Take out of `constraints` each one that gives one of `fields` outright."""
    defined: dict[str, sympy.Expr] = {}
    for field in fields:
        value = partial(field)
        for index, constraint in enumerate(constraints):
            own = [symbol for symbol in partials(constraint) if symbol.field == field]
            if own == [value] and not partials(slope := constraint.diff(value)):
                new = {field: -constraint.xreplace({value: sympy.S.Zero}) / slope}
                del constraints[index]
                constraints[:] = [substituted(each, new) for each in constraints]
                defined = {name: substituted(each, new) for name, each in defined.items()} | new
                break
    return defined
