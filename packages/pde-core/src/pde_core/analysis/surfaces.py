"""The surfaces in space across which a solution is not smooth, as the zeros of level functions."""

import functools
import math
from collections.abc import Iterator, Mapping

import numpy as np
import sympy

from pde_core.analysis.fluxes import Across
from pde_core.analysis.locating import is_curved, is_kink
from pde_core.language.operators import interfaces, jumping_flux
from pde_core.language.shape_levels import Distance
from pde_core.statement import Problem
from pde_core.symbols import Where, coordinate, partials

_STRAIGHT = 0.99
"""Two sides make no corner if the cosine between them is over this."""


@functools.lru_cache(maxsize=16)
def curved_levels(problem: Problem) -> tuple[sympy.Expr, ...]:
    """Of the curved or slanted surfaces on which a term jumps, or which a place or source names."""
    named = (place.level for place in problem.inner_places if not place.at)
    written = (level for e in problem.equations for level in curved_in(e.written, problem))
    integrands = (each.kernel * each.density for each in problem.integrals if len(each.axes) > 1)
    summed = (level for each in integrands for level in curved_in(each, problem))
    return tuple(dict.fromkeys([*named, *written, *summed]))


def curved_in(expression: sympy.Expr, problem: Problem) -> Iterator[sympy.Expr]:
    space = set(map(coordinate, problem.domain.space))
    for branch in sorted(unfolded(expression).atoms(Where), key=sympy.default_sort_key):
        if is_curved(branch) and branch.args[0].free_symbols <= space:
            yield branch.args[0]


def unfolded(expression: sympy.Expr) -> sympy.Expr:
    """With each test of a `where`, `abs`, `min`, `max` or product as tests of plain surfaces.

    A layer `abs(r - R) < d` is then no thin set, but what lies between two circles.
    """

    def branch(level: sympy.Expr, a: sympy.Expr, b: sympy.Expr) -> sympy.Expr:
        inner = sorted(level.atoms(Where), key=sympy.default_sort_key)
        for step in (each for each in inner if not (is_kink(each) or partials(level))):
            return branch(
                step.args[0], *(branch(level.xreplace({step: s}), a, b) for s in step.args[1:])
            )
        for kink in filter(is_kink, inner):
            factor = level.xreplace({kink: (mark := sympy.Dummy(real=True))}).diff(mark)
            if factor.is_number and factor and not partials(level):
                first, second = (level.xreplace({kink: each}) for each in kink.args[1:])
                is_least = kink.args[0] == kink.args[2] - kink.args[1]
                if is_least == bool(factor > 0):
                    return branch(first, branch(second, a, b), b)
                return branch(first, a, branch(second, a, b))
        factors = sympy.Mul.make_args(level.as_coeff_Mul()[1])
        if len(factors) > 1 and not (partials(level) or any(each.is_Pow for each in factors)):
            rest = level / factors[0]
            return branch(factors[0], branch(rest, a, b), branch(-rest, a, b))
        return Where(level, a, b)

    return expression.replace(
        lambda node: isinstance(node, Where) and is_curved(node), lambda node: branch(*node.args)
    )


@functools.lru_cache(maxsize=16)
def hidden_planes(problem: Problem) -> tuple[sympy.Expr, ...]:
    """The levels of one coordinate that only unfolding shows."""
    written = sympy.Tuple(*(equation.written for equation in problem.equations))
    found = (each for each in interfaces(unfolded(written)) if each not in interfaces(written))
    return tuple(level for level in found if len(level.free_symbols) == 1)


def taken_apart(expression: sympy.Expr, problem: Problem) -> list[sympy.Expr]:
    """Its curved steps one by one, and then itself with both branches of each of those.

    Together they have all its features, but for the thinness of what lies between two surfaces.
    """
    levels = dict.fromkeys(curved_in(expression, problem))

    def both(level: sympy.Expr, a: sympy.Expr, b: sympy.Expr) -> sympy.Expr:
        return a + math.pi * b if level in levels else Where(level, a, b)  # no two branches cancel

    return [*(Where(level, 1, 0) for level in levels), unfolded(expression).replace(Where, both)]


def sharp_points(problem: Problem) -> list[Mapping[str, float]]:
    """The points and lines that are named, and the corners of faceted materials in a plane."""
    found = [place.at for place in problem.inner_places if len(place.at) > 1]
    for level in curved_levels(problem) if len(problem.domain.space) == 2 else ():
        for face in level.shape.faces() if isinstance(level, Distance) else ():
            turns = (face.normals * np.roll(face.normals, 1, axis=0)).sum(axis=1) < _STRAIGHT
            found += [
                dict(zip(problem.domain.space, tip)) for tip in face.facets[turns, 0].tolist()
            ]
    return found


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
                levels += [
                    each for each in interfaces(unfolded(flux)) if len(each.free_symbols) == 1
                ]
    return tuple(dict.fromkeys(levels))
