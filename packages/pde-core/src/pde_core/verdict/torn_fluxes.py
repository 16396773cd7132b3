"""Fluxes that a torn corner makes infinite, such as the force on a cavity's lid.

Where two sides give a field different values, its slope grows as 1/r. The integral of that gains
only a little with each refinement, and could pass for one that has converged.
"""

from pde_core.analysis.given import on_piece, side_of
from pde_core.analysis.sides import on, prescribed, tears
from pde_core.language.quantities import Quantity
from pde_core.scaling import find_scales
from pde_core.statement import Problem
from pde_core.symbols import partial


def is_torn_flux(problem: Problem, quantity: Quantity) -> bool:
    """Whether it sums a field's normal slope along a whole side that ends in a tear of it."""
    domain, over = problem.domain, quantity.over
    if not (over and quantity.kind in ("integral", "mean") and domain.is_box):
        return False
    if len(domain.space) < 2 or set(quantity.at) & set(domain.space):
        return False
    given = {(s, v[0]) for c in problem.conditions if (v := prescribed(c)) for s in c.place.pieces}
    whole, factors = {side for side, mask in over.masks.items() if mask is None}, {}
    for side, field in given:
        if (plane := side_of(domain, side)) and side in whole:
            integrand = on_piece(quantity.expression, domain, side)
            if (factor := integrand.diff(partial(field, plane[0]))) != 0:
                factors[side, field] = factor
    if flow := problem.flow:  # along a wall, continuity leaves the normal velocity no such slope
        across = dict(zip(domain.space, flow.velocity))
        factors = {key: factor for key, factor in factors.items() if across[key[0][0]] != key[1]}
    return bool(factors) and any(
        not factors[side, field].xreplace(on(problem, *sides)).is_zero
        for sides, field in tears(problem, find_scales(problem))
        for side in sides
        if (side, field) in factors
    )
