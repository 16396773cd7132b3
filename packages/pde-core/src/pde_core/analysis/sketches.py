"""Check a problem's integrals, and set a local stand-in beside each.

An integral I becomes I + SKETCH · c · density, where c is the typical mass of its kernel. An answer
has SKETCH = 0, so nothing changes. An estimate takes I = 0 and SKETCH = 1, and so finds the fields,
orders, sizes and linearity of a nonlocal problem as it does those of any other.
"""

import functools

import attrs
import numpy as np
import sympy
import torch
from torch import Tensor

from pde_core.analysis.given import typical_variables
from pde_core.analysis.integration import Integration, Rules
from pde_core.errors import ProblemError, located
from pde_core.formulas import evaluate
from pde_core.geometry import Domain, Stream
from pde_core.geometry.arrays import lattice
from pde_core.language.integrals import (
    SKETCH,
    IntegralSymbol,
    OuterCoordinate,
    OuterValue,
    integrals_in,
)
from pde_core.statement import Equation, Problem
from pde_core.symbols import AXES, Partial, coordinate, variable

_POINTS, _NODES, _PANELS = 8, 2048, 4
_ROUNDED = 1e-9
"""A limit may pass the end of its axis by this share of it."""


def sketched(problem: Problem) -> Problem:
    """`problem`, with the stand-ins."""

    @functools.cache
    def stand_in(integral: IntegralSymbol) -> sympy.Expr:
        _check(problem, integral)
        inner = {each: stand_in(each) for each in integrals_in(integral.density)}
        factor = _mass(problem, integral) * _by_unknowns(problem, integral)
        return factor * integral.density.xreplace(inner)

    def marked(key: str, text: str, expression: sympy.Expr) -> sympy.Expr:
        with located(f"{key}: {text!r}"):
            if expression.has(OuterCoordinate, OuterValue):
                raise ProblemError("outer(...) has a meaning only inside integral(...)")
            found = integrals_in(expression)
            return expression.xreplace({each: each + SKETCH * stand_in(each) for each in found})

    def equations(key: str, stated: tuple[Equation, ...]) -> tuple[Equation, ...]:
        return tuple(
            attrs.evolve(
                e, residual=marked(key, e.text, e.residual), written=marked(key, e.text, e.written)
            )
            for e in stated
        )

    for constraint in problem.constraints:
        with located(f"constraints: {constraint.text!r}"):
            _check_constraint(problem, constraint.residual)
    return attrs.evolve(
        problem,
        equations=equations("equations", problem.equations),
        constraints=equations("constraints", problem.constraints),
        conditions=tuple(
            attrs.evolve(c, residual=marked(f"conditions.{c.place.name}", c.text, c.residual))
            for c in problem.conditions
        ),
    )


def held_along(residual: sympy.Expr) -> list[str]:
    """The axes along which a constraint is no one number, and so holds at every point."""
    exact = residual.xreplace({SKETCH: sympy.S.Zero})
    return [axis for axis in AXES if coordinate(axis) in exact.free_symbols]


def ties_all_times(problem: Problem) -> bool:
    """Whether what happens at some time depends on a later one, or on a number for them all."""
    if problem.data or problem.unknowns:
        return True
    if any("t" not in held_along(each.residual) for each in problem.constraints):
        return True
    over_time = [each for each in problem.integrals if each.axes == "t"]
    now = _lattice(problem.domain)[:, -1:] + _ROUNDED * np.ptp(problem.domain.bounds["t"])
    return any(not each.limits or (_limits(problem, each) > now).any() for each in over_time)


def _check_constraint(problem: Problem, residual: sympy.Expr) -> None:
    if residual.has(Partial):
        raise ProblemError(
            "it is an equation between numbers, so a field stands only inside integral(...)."
            ' A value at a point is a condition: "at x = 0.5" = "u = 1".'
        )
    along, names = held_along(residual), problem.domain.names
    if len(along) > 1:
        raise ProblemError("it varies along more than one axis, so it belongs in equations")
    if along and problem.unknowns and not (problem.data or _has_free_function(problem)):
        name = names[along[0]]
        raise ProblemError(
            f"it holds at every {name}, which no one number can bring about."
            f' Let the unknown vary: {{ guess = 1, varies = ["{name}"] }}.'
        )


def _has_free_function(problem: Problem) -> bool:
    unknowns = problem.document.get("unknowns", {}).values()
    return any(isinstance(entry, dict) for entry in unknowns) or bool(problem.floating_fields)


def _check(problem: Problem, integral: IntegralSymbol) -> None:
    domain = problem.domain
    if len(axis := integral.axes) > 1:
        return
    if axis != "t" and len(domain.space) > 1 and not domain.is_box:
        raise ProblemError(
            "an integral along one axis of space needs a box. Over a region, write integral(e)."
        )
    if integral.limits:
        low, high = domain.bounds[axis]
        slack = (high - low) * (1 if axis in domain.periodic else _ROUNDED)
        limits = _limits(problem, integral)
        if not ((limits >= low - slack) & (limits <= high + slack)).all():
            raise ProblemError(
                f"the limits of an integral leave {domain.names[axis]} = [{low:g}, {high:g}]."
                " Hold them in with min and max."
            )


def _lattice(domain: Domain) -> Tensor:
    count = max(round(_NODES ** (1 / len(domain.bounds))), 2)
    return torch.from_numpy(
        lattice(*(np.linspace(*ends, count) for ends in domain.bounds.values()))
    )


def _limits(problem: Problem, integral: IntegralSymbol) -> Tensor:
    points = _lattice(problem.domain)
    given = {s: points.new_tensor(value) for s, value in typical_variables(problem).items()}
    return evaluate(problem, integral.limits, points, given=given)


def _by_unknowns(problem: Problem, integral: IntegralSymbol) -> sympy.Expr:
    """It is 1 at the guesses, and holds the unknowns of the kernel and the limits as they do."""
    parts, factor = (integral.kernel, *integral.limits), sympy.S.One
    divisors = {p.base for p in integral.kernel.atoms(sympy.Pow) if p.exp.is_negative}
    for name, guess in problem.unknowns.items():
        if variable(name) in divisors:
            factor *= guess / variable(name)
        elif any(part.has(variable(name)) for part in parts):
            factor *= 1 + variable(name) - guess
    return factor


def _mass(problem: Problem, integral: IntegralSymbol) -> sympy.Float:
    """The mean integral of the kernel's size, with the sign of that of the kernel."""
    domain = problem.domain

    def region() -> tuple[Tensor, Tensor]:
        points = domain.interior(_NODES, Stream(0))[:, : len(domain.space)]
        return points, points.new_full((_NODES,), domain.volume / _NODES)

    panels = {axis: np.linspace(*ends, _PANELS + 1) for axis, ends in domain.bounds.items()}
    points, rules = domain.interior(_POINTS, Stream(1)), Rules(panels, 4, region)
    weights = Integration(integral, points, domain, rules, typical_variables(problem)).weights
    size = float(weights.abs().sum(1).mean()) or 1.0
    return sympy.Float(-size if weights.sum() < 0 else size)
