"""What a problem says that no method would solve as it is meant."""

from collections.abc import Iterator, Mapping

import attrs
import sympy

from pde_core.analysis.steps import lost_steps
from pde_core.errors import ProblemError
from pde_core.geometry import Domain, Place, read_place, uncovered
from pde_core.language.document import METHOD_TABLES
from pde_core.language.inner_places import inner_surfaces
from pde_core.language.notation import as_text
from pde_core.language.predicates import WhereTests
from pde_core.language.slips import slipped_keys
from pde_core.statement import Condition, Problem
from pde_core.structure import Flow
from pde_core.symbols import partial, partials

_LONGEST_TERM = 100


def flaws(problem: Problem) -> list[str]:
    """A sentence for each, with its cure. A problem that has any should not be run or trusted."""
    return list(dict.fromkeys([*_vanishing_terms(problem), *_forgotten_walls(problem)]))


def refuse_flaws(problem: Problem) -> None:
    """Also a key that stands where it has no effect. A run that was stored with one still opens."""
    if found := slipped_keys(problem.document, ("definitions", *METHOD_TABLES)) + flaws(problem):
        raise ProblemError(found[0])


def _vanishing_terms(problem: Problem) -> Iterator[str]:
    names = problem.domain.names
    for key, expression, place in _as_written(problem):
        if step := next(lost_steps(problem, expression, place), None):
            inner = as_text(step.inner, _LONGEST_TERM, names)
            yield (
                f"{key} has the term diff({inner}, {names[step.axis]}), the derivative of a step at"
                f" {as_text(step.level, _LONGEST_TERM, names)} = 0. Its spike would be lost."
                f" {_cure(names[step.axis])} Or smooth the step with tanh."
            )


def _as_written(problem: Problem) -> Iterator[tuple[str, sympy.Expr, Place | None]]:
    """Whatever may hold a spike, with its key and its place."""
    scope = attrs.evolve(problem.scope, verbatim=True)
    for text in dict.fromkeys(equation.text for equation in problem.equations):
        for residual in scope.residuals(text):
            yield f"equations: {text!r}", residual, None
    for condition in problem.conditions:
        for residual in scope.residuals(condition.text):
            key = f"conditions.{condition.place.name}: {condition.text!r}"
            yield key, residual, condition.place
    for name, entry in problem.quantities.items():
        integrand = isinstance(entry, Mapping) and entry.get("integral", entry.get("mean"))
        if integrand and "at" not in entry:
            over = entry.get("over", "domain")
            if over != "domain" and inner_surfaces(over, problem.domain, problem.scope):
                continue  # each side is read by itself
            test = WhereTests(problem.scope)
            place = None if over == "domain" else read_place(over, problem.domain, test)
            yield f"quantities.{name}", scope.written(integrand), place


def _cure(x: str) -> str:
    if x == "t":
        return (
            "Make what is differentiated the field, as an enthalpy H is, and define the old field"
            ' from it, as in T = "min(H, 0) + max(H - L, 0)".'
        )
    return (
        f"Put the step inside the outermost derivative of the flux, as in diff(u_{x} +"
        f" heaviside({x}), {x}) or div(k*grad(T)). A point load is delta({x} - a)."
    )


def _forgotten_walls(problem: Problem) -> Iterator[str]:
    """A bare side of a flow is an outlet only if there is no other."""
    if problem.data or not (flow := problem.flow):
        return
    domain, own = problem.domain, problem.conditions_on(*flow.velocity, flow.pressure)
    conditions = [condition for condition in own if not condition.place.initial]
    if not (bare := uncovered(domain, [condition.place for condition in conditions])):
        return
    if outlet := next(_outlets(flow, domain, conditions), None):
        reason = f"the flow already has an opening at {domain.pieces_text(outlet)}"
    elif not _on_one_side(bare):
        reason = "only one flat side can be taken for the outlet"
    else:
        return
    wall = ", ".join(f'"{component} = 0"' for component in flow.velocity)
    yield (
        f"conditions: nothing is said of the flow on all or part of {bare.name}, and {reason}."
        f' Write [{wall}] for a wall, or "{flow.pressure} = 0" for an outlet.'
    )


def _outlets(flow: Flow, domain: Domain, conditions: list[Condition]) -> Iterator[str]:
    """The pieces with conditions that leave the velocity through them free."""
    for place in dict.fromkeys(condition.place for condition in conditions):
        for piece in place.pieces:
            sides = zip(domain.space, flow.velocity, strict=True)
            through = [u for axis, u in sides if piece in (f"{axis}_min", f"{axis}_max")]
            holding = [
                condition.residual
                for condition in conditions
                if condition.place is place or condition.place.masks.get(piece, False) is None
            ]
            if not set(map(partial, through or flow.velocity)) & set(partials(*holding)):
                yield piece


def _on_one_side(place: Place) -> bool:
    """Whether all of it lies on one side of the bounding box."""
    points, domain = place.quadrature()[0], place.domain
    return any(
        (points[:, column] - end).abs().max() <= 2 * domain.body.slack
        for column, axis in enumerate(domain.space)
        for end in domain.bounds[axis]
    )
