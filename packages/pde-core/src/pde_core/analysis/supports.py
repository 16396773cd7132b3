"""Conditions inside the domain that the equations have no room for, and so must react to."""

from collections import Counter

import attrs
import sympy

from pde_core.analysis.fluxes import Across
from pde_core.analysis.singular_parts import is_clear
from pde_core.errors import ProblemError
from pde_core.inner import InnerCondition, Jump, Source
from pde_core.statement import Problem
from pde_core.structure import principal_part, space_order
from pde_core.symbols import partials, variable


def counted(problem: Problem, inner: list[InnerCondition]) -> list[InnerCondition]:
    """Mark those that the equations have no room for unless a continuity is given up."""
    plain = [
        each
        for each in inner
        if each.place.level is not None and each.place.axis != "t" and not each.residual.has(Jump)
    ]
    releasing = _surplus(problem, plain) if len(problem.domain.space) == 1 else plain
    return [attrs.evolve(each, releases=each in releasing) for each in inner]


def _surplus(problem: Problem, plain: list[InnerCondition]) -> list[InnerCondition]:
    """On a line. What an end lacks, the conditions nearest to it make up for."""
    domain = problem.domain
    (axis,), constants = domain.space, Across(problem).orders.total()
    at_ends = Counter(piece for each in problem.conditions for piece in each.place.pieces)
    low, high = at_ends[f"{axis}_min"], sum(at_ends.values()) - at_ends[f"{axis}_min"]
    if domain.periodic:
        return plain
    if domain.axisymmetric and domain.bounds[axis][0] == 0:
        low = max(low, constants // 2)
    free = _free_unknowns(problem, plain)
    ordered = sorted(plain, key=lambda each: each.place.at[axis])
    room = min(max(constants + free - low - high, 0), len(plain))
    first = min(room, max(constants // 2 - low, 0))
    return ordered[first : len(plain) - room + first]


def _is_driven(problem: Problem, inner: list[InnerCondition]) -> bool:
    """Whether zero is no solution, as it is where modes are sought."""
    stated = [*problem.residuals, *(each.residual for each in inner)]
    return any(r.xreplace(dict.fromkeys(partials(r), sympy.S.Zero)) != 0 for r in stated)


def _free_unknowns(problem: Problem, inner: list[InnerCondition]) -> int:
    """How many a spare condition would have to fix."""
    if problem.data or not _is_driven(problem, inner):
        return 0
    return max(len(problem.unknowns) - len(problem.constraints), 0)


def with_reactions(problem: Problem) -> Problem:
    """A plate that is held at a point gets a force of unknown size there.

    Nothing else can be held at a point. A condition there can only fix what is otherwise free.
    """
    points = [each for each in problem.inner if len(set(each.place.at) - {"t"}) > 1]
    if not points or problem.data or _free_unknowns(problem, points) >= len(points):
        return problem
    unknowns, sources = dict(problem.unknowns), list(problem.sources)
    for condition in points:
        symbols, place = partials(condition.residual), condition.place
        plates = [
            number
            for number, equation in enumerate(problem.equations)
            if space_order(equation.residual) == 4
            and principal_part(equation.residual)[0].field == symbols[0].field
        ]
        if not plates or symbols[-1].axes:
            continue
        steady = not problem.domain.timed and len(problem.domain.space) == 2
        if not (steady and _is_driven(problem, points) and is_clear(problem.domain, place.at)):
            raise ProblemError(
                f"conditions.{place.name}: a plate can be held at a point only under a steady load,"
                " and away from its edge. Hold it on a small shape, or on a short part of the edge"
            )
        unknowns[name := f"reaction {place.name}"] = 0.0
        sources.append(Source(plates[0], -variable(name), place))
    return attrs.evolve(problem, unknowns=unknowns, sources=tuple(sources))
