"""The surfaces in space across which a solution is not smooth, as the zeros of level functions."""

import functools
from collections.abc import Iterator

import sympy

from pde_core.analysis.fluxes import Across
from pde_core.analysis.locating import is_curved
from pde_core.language.operators import interfaces, jumping_flux
from pde_core.statement import Problem
from pde_core.symbols import Where, coordinate, partials


@functools.lru_cache(maxsize=16)
def curved_levels(problem: Problem) -> tuple[sympy.Expr, ...]:
    """Of the curved or slanted surfaces on which a term jumps, or which a place or source names."""
    named = (place.level for place in problem.inner_places if not place.at)
    written = (level for e in problem.equations for level in curved_in(e.written, problem))
    return tuple(dict.fromkeys([*named, *written]))


def curved_in(expression: sympy.Expr, problem: Problem) -> Iterator[sympy.Expr]:
    space = set(map(coordinate, problem.domain.space))
    for branch in sorted(expression.atoms(Where), key=sympy.default_sort_key):
        if is_curved(branch) and branch.args[0].free_symbols <= space:
            yield from (branch.args[0], *_folds(branch.args[0]))


def _folds(level: sympy.Expr) -> list[sympy.Expr]:
    """The middle of a layer `abs(r - R) < d`, which tells its two outsides apart."""
    sizes = (each.args for each in level.atoms(Where))
    found = (fold for fold, a, b in sizes if fold == a == -b and len(fold.free_symbols) > 1)
    return sorted(found, key=sympy.default_sort_key)


def plane_levels(problem: Problem) -> tuple[sympy.Expr, ...]:
    """Of the planes in space that are named, or on which more changes than a slope."""
    levels = [
        place.level
        for place in problem.inner_places
        if place.level is not None and place.axis in problem.domain.space
    ]
    for equation in problem.equations:
        for axis, flux in jumping_flux(equation.written).items():
            across = Across(problem, axis)
            top, steep = across.order(equation.residual), partials(equation.residual)
            pressure = any(across.order(s) == across.orders[s.field] == 1 for s in steep)
            if top > 2 or (top == 2 and pressure):
                levels += [each for each in interfaces(flux) if len(each.free_symbols) == 1]
    return tuple(dict.fromkeys(levels))
