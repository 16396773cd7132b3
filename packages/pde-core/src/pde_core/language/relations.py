"""What a problem file says of its fields: equations, conditions, guesses and exact solutions."""

from collections.abc import Mapping
from typing import Any

import sympy

from pde_core.errors import ProblemError, located, suggestion
from pde_core.geometry import Domain, places_for
from pde_core.language.document import texts_of
from pde_core.language.expressions import Scope
from pde_core.language.integrals import holds_field, integrals_in
from pde_core.language.operators import expanded
from pde_core.language.predicates import WhereTests
from pde_core.language.syntax import part_names
from pde_core.statement import Condition, Equation
from pde_core.symbols import SPACE, coordinate, normal, partials


def read_equations(document: Mapping[str, Any], scope: Scope) -> tuple[Equation, ...]:
    equations = []
    for index, text in enumerate(texts_of(document.get("equations"), "equations"), 1):
        with located(f"equations[{index}]"):
            for written in _about_fields(text, scope):
                _refuse_normals(written)
                equations.append(Equation(text, expanded(written), written))
    return tuple(equations)


def read_constraints(texts: object, scope: Scope) -> tuple[Equation, ...]:
    constraints = []
    for index, text in enumerate([] if texts == [] else texts_of(texts, "constraints"), 1):
        with located(f"constraints[{index}]"):
            constraints += [Equation(text, expanded(w), w) for w in scope.residuals(text)]
    return tuple(constraints)


def read_conditions(
    table: Mapping[str, Any], scope: Scope, domain: Domain
) -> tuple[Condition, ...]:
    with located("conditions"):
        places = places_for(list(table), domain, WhereTests(scope))
    conditions = []
    for key, place in places:
        for text in texts_of(table[key], f"conditions.{key}"):
            with located(f"conditions.{key}"):
                for written in _about_fields(text, scope):
                    if place.initial:
                        _refuse_normals(written)
                    conditions.append(Condition(text, expanded(written), place))
    return tuple(conditions)


def refuse_other_times(domain: Domain) -> None:
    """A start would pass for a guess, and the ends of that axis for walls."""
    for name in () if domain.timed else domain.names.values():
        if name.lower() in ("t", "time", "tau", "τ"):
            raise ProblemError(f"only `t` is time, and {name} is an axis in space; rename it to t")


def read_guess(texts: object, scope: Scope) -> dict[str, sympy.Expr]:
    guess = {}
    for text in [] if texts is None else texts_of(texts, "the starting guess"):
        for residual in map(expanded, _about_fields(text, scope)):
            if integrals_in(residual):
                raise ProblemError("a starting guess cannot hold an integral")
            symbol = partials(residual)[0]
            value = -residual.xreplace({symbol: sympy.S.Zero}) / residual.diff(symbol)
            known = value.free_symbols <= set(map(coordinate, scope.coordinates))
            if symbol.axes or not known or partials(residual.diff(symbol)):
                raise ProblemError(
                    f"with no t in [domain] this is a starting guess, so {text!r} must give one"
                    f' field as a function of the coordinates: "{symbol.field} = ..."'
                )
            guess[symbol.field] = value
    return guess


def read_exact(
    name: str, value: object, fields: tuple[str, ...], scope: Scope
) -> dict[str, sympy.Expr]:
    text = value if isinstance(value, str) else repr(scope.number(value))
    if name in fields:
        exact = {name: scope.expression(text)}
    elif part_names(name)[0] in fields:
        exact = dict(zip(part_names(name), map(scope.expression, part_names(text)), strict=True))
    else:
        raise ProblemError(f"'{name}' is not a field. {suggestion(name, fields)}")
    if not sympy.Tuple(*exact.values()).free_symbols <= set(map(coordinate, scope.coordinates)):
        raise ProblemError("an exact solution may use only coordinates, parameters and constants")
    return exact


def _about_fields(text: str, scope: Scope) -> list[sympy.Expr]:
    residuals = scope.residuals(text)
    if not all(holds_field(expanded(residual)) for residual in residuals):
        which = " in its real or its imaginary part" if scope.imaginary and residuals[1:] else ""
        raise ProblemError(f"{text!r} says nothing about any field{which}")
    return residuals


def _refuse_normals(residual: sympy.Expr) -> None:
    if residual.has(*map(normal, SPACE)):
        raise ProblemError("normals (u_n, nx, ny, nz) exist only on a boundary")
