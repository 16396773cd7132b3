"""`[eigen]`: the values λ at which A u + λᵖ B u = 0 has a solution other than zero."""

from collections.abc import Callable, Mapping
from typing import Any

import attrs
import sympy

from pde_core.analysis.well_posed import check_well_posed
from pde_core.errors import ProblemError, located, refuse_unknown
from pde_core.forms import Form
from pde_core.inner import one_sided
from pde_core.language.expressions import Scope
from pde_core.language.modes import with_modes
from pde_core.language.syntax import NAME
from pde_core.statement import Eigen, Problem
from pde_core.symbols import partials, variable

MAX_MODE_FIELDS = 64
"""The count of modes times that of fields."""

_EXCLUDED = ("unknowns", "data", "parameters", "random", "exact", "constraints", "complex")

Reader = Callable[[dict[str, Any]], Problem]


def read_modes(document: dict[str, Any], read: Reader) -> Problem:
    """The problem whose fields are those of all the modes. `read` takes a plain document."""
    plain = {key: entry for key, entry in document.items() if key != "eigen"}
    with located("eigen"):
        value, count, near = _settings(document)
    guess = near or 1.0
    bare = {key: entry for key, entry in plain.items() if key not in ("quantities", "show")}
    one = read(bare | {"unknowns": {value: guess}})
    with located("eigen"):
        _check_statement(one, value, count)
        power = _power(one, value, near)
    symbol = variable(value)
    pencil = attrs.evolve(_replaced(one, {symbol**power: symbol}), forms=one.forms | {Form.EIGEN})
    check_well_posed(attrs.evolve(_replaced(pencil, {symbol: sympy.Float(guess)}), unknowns={}))
    with located("eigen"):
        _check_homogeneous(pencil)
        modes = with_modes(plain, value, count, guess)
    eigen = Eigen(value, count, near, float(power), pencil)
    return attrs.evolve(read(modes), document=document, eigen=eigen, forms=pencil.forms)


def _settings(document: Mapping[str, Any]) -> tuple[str, int, float]:
    table = document["eigen"]
    refuse_unknown(table, ("value", "count", "near"))
    if beside := [key for key in _EXCLUDED if document.get(key)]:
        raise ProblemError(f"a file that asks for modes cannot have `{beside[0]}` too")
    value, count = table.get("value"), table.get("count", 1)
    if not (isinstance(value, str) and NAME.fullmatch(value)):
        raise ProblemError('give the name that the eigenvalue has in the equations: value = "k2"')
    if value in document.get("definitions", {}):
        raise ProblemError(f"'{value}' is what is sought, so take it out of [definitions]")
    if isinstance(count, bool) or not isinstance(count, int) or count < 1:
        raise ProblemError(f"count: {count!r} must be a whole number, 1 or more")
    with located("near"):
        constants = Scope(definitions=document.get("definitions", {}))
        return value, count, constants.number(table.get("near", 0))


def _check_statement(one: Problem, value: str, count: int) -> None:
    if one.domain.timed or one.guess:
        raise ProblemError(
            "modes have no time and no `initial`. For a vibration, write -omega^2*u for u_tt"
        )
    if not 1 <= len(one.domain.space) <= 3:
        raise ProblemError("modes are found in one, two or three dimensions")
    if count > (most := MAX_MODE_FIELDS // len(one.fields)):
        raise ProblemError(f"count: the limit is {most}; find further modes with `near`")
    if len(one.equations) != len(one.fields):
        raise ProblemError(f"{len(one.fields)} fields need exactly as many equations")
    if Form.INTEGRAL in one.forms:
        raise ProblemError(f"modes are not found with {Form.INTEGRAL}")
    if not one.is_linear:
        raise ProblemError("the equations and conditions must be linear in the fields")
    if not any(residual.has(variable(value)) for residual in one.residuals):
        raise ProblemError(f"value: '{value}' appears in no equation or condition")


def _power(one: Problem, value: str, near: float) -> sympy.Expr:
    """The one power of the eigenvalue that the problem holds."""
    symbol, mark = variable(value), sympy.Dummy(real=True)
    found = {p.exp for r in one.residuals for p in r.atoms(sympy.Pow) if p.base == symbol}
    power = found.pop() if len(found) == 1 else sympy.S.One
    slopes = [r.xreplace({symbol**power: mark}) for r in one.residuals]
    if not power.is_number or any(r.has(symbol) or r.diff(mark).has(mark) for r in slopes):
        raise ProblemError(
            f"'{value}' must appear in one power alone, as {value} or as {value}^2. Damping,"
            " which mixes the two, gives complex values"
        )
    if power < 0 and near <= 0:
        raise ProblemError(f"near: the equations divide by '{value}', so give a guess above 0")
    if power != 1 and near < 0:
        raise ProblemError(f"near: '{value}' appears as a power, so only values above 0 are found")
    return power


def _replaced(problem: Problem, rule: Mapping[sympy.Expr, sympy.Expr]) -> Problem:
    equations = tuple(
        attrs.evolve(
            each, residual=each.residual.xreplace(rule), written=each.written.xreplace(rule)
        )
        for each in problem.equations
    )
    conditions = tuple(
        attrs.evolve(each, residual=each.residual.xreplace(rule)) for each in problem.conditions
    )
    inner = tuple(attrs.evolve(c, residual=c.residual.xreplace(rule)) for c in problem.inner)
    sources = tuple(attrs.evolve(s, strength=s.strength.xreplace(rule)) for s in problem.sources)
    return attrs.evolve(
        problem, equations=equations, conditions=conditions, inner=inner, sources=sources
    )


def _check_homogeneous(problem: Problem) -> None:
    stated = [(e.text, e.residual) for e in problem.equations]
    stated += [(c.text, c.residual) for c in problem.conditions]
    stated += [(c.text, one_sided(c.residual)) for c in problem.inner]
    stated += [(problem.equations[s.equation].text, s.strength) for s in problem.sources]
    for text, residual in stated:
        if residual.xreplace(dict.fromkeys(partials(residual), sympy.S.Zero)) != 0:
            raise ProblemError(
                f"{text!r} has a term with no field in it. A mode has no load, and its"
                " conditions equal 0"
            )
