"""A problem whose state is given at the last time, as one that runs forwards in the time −t.

>>> from pde_core import make_problem
>>> value = make_problem(
...     fields="V", equations="V_t = t*V", domain={"t": (0, 2)}, conditions={"final": "V = 1"}
... )
>>> forwards = reversed_in_time(value)
>>> forwards.domain.bounds, forwards.equations[0].residual, forwards.conditions[0].place.initial
({'t': (-2.0, 0.0)}, V[]*t - V[t], True)

`ReversedRun` turns a run of that problem into one of the user's.
"""

import functools
from collections.abc import Mapping

import attrs
import sympy

from pde_core.forms import Form
from pde_core.geometry import Domain, Place
from pde_core.geometry.places import initial_place
from pde_core.inner import InnerCondition
from pde_core.runtime.mirrors import mirrored_points
from pde_core.statement import Condition, Equation, Problem
from pde_core.symbols import coordinate, partials


def is_final(condition: InnerCondition, domain: Domain) -> bool:
    return domain.timed and condition.place.at == {"t": domain.bounds["t"][1]}


def with_final_forms(problem: Problem) -> Problem:
    """With `forms` that tell the last time from other places inside the domain."""
    final = [is_final(condition, problem.domain) for condition in problem.inner]
    if not any(final):
        return problem
    forms = problem.forms | {Form.FINAL}
    if all(final):
        forms -= {Form.INNER_PLACE}
    if any(condition.place.initial for condition in problem.conditions):
        forms |= {Form.BOTH_ENDS}
    return attrs.evolve(problem, forms=forms)


def runs_backwards(problem: Problem) -> bool:
    """Whether the state is given at the last time alone, and nothing else ties times together."""
    whole = all(condition.place.part == 1 for condition in problem.inner)
    return problem.forms - {Form.MANY_DIMENSIONS} == {Form.FINAL} and whole and not problem.data


@functools.lru_cache(maxsize=8)
def reversed_in_time(problem: Problem) -> Problem:
    """For one that `runs_backwards`."""
    first, last = problem.domain.bounds["t"]
    span = (0.0 - last, 0.0 - first)
    domain = problem.domain.during(*span)
    places: Mapping[Place, Place] = {
        place: attrs.evolve(place, domain=place.domain.during(*span))
        for place in (condition.place for condition in problem.conditions)
    }
    start = initial_place("final", domain, None)
    assert start is not None
    conditions = [Condition(c.text, _mirrored(c.residual), start) for c in problem.inner]
    conditions += [
        Condition(c.text, _mirrored(c.residual), places[c.place]) for c in problem.conditions
    ]
    equations = (
        Equation(e.text, _mirrored(e.residual), _mirrored(e.written)) for e in problem.equations
    )
    symbols = {name: _mirrored(symbol) for name, symbol in problem.scope.symbols.items()}
    points = problem.points
    return attrs.evolve(
        problem,
        domain=domain,
        equations=tuple(equations),
        conditions=tuple(conditions),
        inner=(),
        exact={field: _mirrored(formula) for field, formula in problem.exact.items()},
        points=None if points is None else mirrored_points(points),
        scope=attrs.evolve(problem.scope, symbols=symbols, backwards=True),
        forms=problem.forms - {Form.FINAL},
    )


def _mirrored(expression: sympy.Expr) -> sympy.Expr:
    odd = [symbol for symbol in partials(expression) if symbol.axes.count("t") % 2]
    return expression.xreplace({symbol: -symbol for symbol in (coordinate("t"), *odd)})
