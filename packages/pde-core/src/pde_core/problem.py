"""Read a problem from the text of its file, or from Python values."""

from collections.abc import Callable, Mapping
from typing import Any

import attrs
import sympy

from pde_core.analysis.sketches import sketched
from pde_core.analysis.well_posed import check_well_posed
from pde_core.eigen import read_modes
from pde_core.errors import ProblemError, located, suggestion
from pde_core.forms import Form
from pde_core.geometry import Domain, places_for, read_domain
from pde_core.language.arrays import without_arrays
from pde_core.language.complex_fields import read_complex, real_quantities
from pde_core.language.document import (
    METHOD_TABLES,
    laid_over,
    listed_fields,
    read_document,
    settled,
)
from pde_core.language.draws import read_draw
from pde_core.language.expressions import Scope
from pde_core.language.inner_forms import with_inner
from pde_core.language.inner_places import split_keys
from pde_core.language.integrals import holds_field, integrals_in
from pde_core.language.measurements import read_measurements, read_points
from pde_core.language.operators import expanded
from pde_core.language.predicates import WhereTests
from pde_core.language.quantities import read_quantities
from pde_core.language.shown import read_shown
from pde_core.language.slips import slipped_keys
from pde_core.language.syntax import is_name, part_names
from pde_core.language.tables import read_table
from pde_core.loading import Loader
from pde_core.reversal import reversed_in_time, runs_backwards, with_final_forms
from pde_core.runtime.parameters import middles
from pde_core.statement import Condition, Equation, Problem
from pde_core.symbols import AXES, SPACE, coordinate, label, normal, partial, partials, variable

__all__ = ["Condition", "Equation", "Problem", "make_problem", "read_problem"]

MAX_FIELDS = 64
MAX_PARAMETERS = 4


def read_problem(
    text: str, overrides: Mapping[str, str] | None = None, loader: Loader | None = None
) -> Problem:
    """Read and check a problem file. Any fault is a `ProblemError` that names its key."""
    return _problem(read_document(text, overrides or {}), loader)


def make_problem(values: Mapping[str, Any] | None = None, /, **keys: Any) -> Problem:
    """A problem from a dict or keywords, with the keys of a file and arrays in place of files."""
    document, arrays = without_arrays(laid_over(values or {}, keys))
    return _problem(settled(document, {}), arrays)


def _problem(document: dict[str, Any], loader: Loader | None) -> Problem:
    try:
        return _checked(document, loader)
    except ProblemError:
        if slips := slipped_keys(document):  # the likelier cause
            raise ProblemError(slips[0]) from None
        raise


def _checked(document: dict[str, Any], loader: Loader | None) -> Problem:
    if "eigen" in document:
        problem = read_modes(document, lambda plain: _stated(plain, loader))
    else:
        problem = _stated(document, loader)
        check_well_posed(reversed_in_time(problem) if runs_backwards(problem) else problem)
    if problem.domain.parameters and problem.quantities:  # they are measured at one value of each
        held = {name: repr(value) for name, value in middles(problem.domain).items()}
        _problem(settled(document, held), loader)
    else:
        read_quantities(problem)
    read_shown(problem)
    return problem


def _stated(document: dict[str, Any], loader: Loader | None) -> Problem:
    definitions = document.get("definitions", {})
    ranges = {name: coordinate(name) for name in document.get("parameters", {})}
    constants = Scope(symbols=ranges, definitions=definitions)
    domain = read_domain(
        document.get("domain", {}), document.get("shapes", {}), constants.number, loader
    )
    fields = tuple(_texts(document.get("fields"), "fields"))
    _check_names(fields, document, domain)
    complex_fields = read_complex(document.get("complex", []), fields)
    fields = tuple(listed_fields(document))
    domain = domain.over(_entries(document, "parameters", lambda _, v: _range(v, constants)))
    if len(domain.parameters) > MAX_PARAMETERS:
        raise ProblemError(f"[parameters]: the limit is {MAX_PARAMETERS}")
    guesses = _entries(document, "unknowns", lambda _, entry: _unknown(entry, constants, domain))
    unknowns = {name: guess for name, (guess, axes) in guesses.items() if not axes}
    varying = {name: axes for name, (_, axes) in guesses.items() if axes}
    fields += tuple(varying)
    random = _entries(document, "random", lambda n, entry: read_draw(n, entry, constants.number))
    series = {name: draw.symbols for name, draw in random.items() if draw.count}
    if len(set(map(len, series.values()))) > 1:
        raise ProblemError("[random]: every count must be the same, as sum(...) runs over them all")
    symbols = {name: variable(name) for name in (*unknowns, *random) if name not in series}
    symbols |= {field: partial(field) for field in fields} | ranges
    scope = Scope(
        domain.coordinates,
        domain.axisymmetric,
        symbols,
        definitions,
        series,
        names=domain.names,
        imaginary=bool(complex_fields),
        shapes=domain.body.named,
    )
    symbols |= _entries(document, "tables", lambda name, file: _table(name, file, scope, loader))
    scope.check_definitions()
    with located("tolerance"):
        if (tolerance := scope.number(document.get("tolerance", 1e-2))) <= 0:
            raise ProblemError("must be above 0")
    conditions, inner = split_keys(document.get("conditions", {}), domain, scope)
    with located("conditions.initial"):
        if "initial" in conditions:
            _refuse_other_times(domain)
        guess = {} if domain.timed else _guess(conditions.pop("initial", None), scope)
    exact = _entries(document, "exact", lambda name, value: _exact(name, value, fields, scope))
    # With no data, a field that constraints fix is one like any other.
    measured = () if "constraints" in document and "data" not in document else varying
    problem = Problem(
        title=str(document.get("title", "Untitled problem")),
        fields=fields,
        domain=domain,
        equations=_equations(document, scope) + _constancies(varying, domain),
        conditions=_conditions(conditions, scope, domain),
        guess=guess,
        exact={field: formula for each in exact.values() for field, formula in each.items()},
        tolerance=tolerance,
        unknowns=unknowns,
        unknown_fields={name: guesses[name][0] for name in measured},
        data=read_measurements(document.get("data"), fields, domain, loader),
        points=read_points(document.get("training", {}).get("points_file"), domain, loader),
        random=random,
        show=document.get("show", []),
        quantities=real_quantities(document.get("quantities", {}), scope),
        settings={table: document.get(table, {}) for table in METHOD_TABLES},
        document=document,
        scope=scope,
        constraints=_constraints(document.get("constraints", []), scope),
        complex_fields=complex_fields,
    )
    problem = sketched(attrs.evolve(problem, forms=_forms(problem)))
    problem = with_inner(problem, {key: _texts(inner[key], f"conditions.{key}") for key in inner})
    return with_final_forms(problem)


def _forms(problem: Problem) -> frozenset[Form]:
    stated = (each.residual for each in (*problem.equations, *problem.conditions))
    used = {
        Form.INTEGRAL: bool(integrals_in(*stated)),
        Form.CONSTRAINTS: bool(problem.constraints),
        Form.MANY_DIMENSIONS: len(problem.domain.space) > 3,
    }
    return frozenset(form for form in used if used[form])


def _range(value: object, constants: Scope) -> tuple[float, float]:
    match [*map(constants.number, value)] if isinstance(value, list) else []:
        case [low, high] if low < high:
            return low, high
    raise ProblemError("give a range, [low, high]")


def _unknown(entry: object, constants: Scope, domain: Domain) -> tuple[float, list[str]]:
    """Its guess, and the axes along which it varies."""
    if not isinstance(entry, dict):
        return constants.number(entry), []
    axes = entry.get("varies")
    known = {name: axis for axis, name in domain.names.items() if axis in AXES}
    if set(entry) != {"guess", "varies"} or not isinstance(axes, list) or not axes:
        raise ProblemError(f'write a number, or {{ guess = 1, varies = ["{next(iter(known))}"] }}')
    if domain.parameters or not all(axis in [*known] for axis in axes):
        raise ProblemError(f"it may vary along {', '.join(known)}, and not with [parameters]")
    return constants.number(entry["guess"]), [known[name] for name in axes]


def _constancies(varying: Mapping[str, list[str]], domain: Domain) -> tuple[Equation, ...]:
    """That each unknown field is constant along its other axes."""
    slopes = (
        partial(name, axis)
        for name, axes in varying.items()
        for axis in domain.coordinates
        if axis not in axes
    )
    return tuple(Equation(f"{label(slope, domain.names)} = 0", slope, slope) for slope in slopes)


def _texts(value: object, key: str) -> list[str]:
    texts: list[Any] = value if isinstance(value, list) else [value]
    if not texts or not all(isinstance(text, str) for text in texts):
        raise ProblemError(f"{key}: give a text in quotes, or a list of them")
    return texts


def _entries(
    document: Mapping[str, Any], table: str, read: Callable[[str, Any], Any]
) -> dict[str, Any]:
    entries = {}
    for name, value in document.get(table, {}).items():
        with located(f"{table}.{name}"):
            entries[name] = read(name, value)
    return entries


def _check_names(fields: tuple[str, ...], document: Mapping[str, Any], domain: Domain) -> None:
    if len(fields) > MAX_FIELDS:
        raise ProblemError(f"fields: the limit is {MAX_FIELDS}")
    owners = dict.fromkeys(domain.names.values(), "domain")
    tables = ("fields", "definitions", "unknowns", "tables", "random", "parameters")
    for table in tables:
        for name in fields if table == "fields" else document.get(table, {}):
            if not is_name(name):
                raise ProblemError(f"{table}: {name!r} is no name; use letters, digits and '_'")
            if table == "parameters" and name in AXES:
                raise ProblemError(f"parameters: '{name}' is kept for a coordinate")
            if name in owners:
                raise ProblemError(f"{table}: '{name}' is already named in {owners[name]}")
            owners[name] = table


def _table(name: str, entry: object, scope: Scope, loader: Loader | None) -> sympy.Expr:
    options = dict(entry) if isinstance(entry, dict) else {"file": entry}
    file, overshoot = options.pop("file", None), options.pop("overshoot", False)
    if options not in ({}, {"beyond": "constant"}) or not isinstance(overshoot, bool):
        raise ProblemError('beside `file`, it may say `beyond = "constant"` and `overshoot = true`')
    if not isinstance(file, str) or loader is None:
        raise ProblemError("give the name of a CSV file, and a loader to read it")
    columns = loader.table(file)
    with located(file):
        names = [*scope.axes, *scope.symbols, *scope.definitions]
        headers, function = read_table(name, columns, names, limited=not overshoot)
        arguments = []
        for header in headers:
            alike = [known for known in dict.fromkeys(names) if known.lower() == header.lower()]
            arguments.append(scope.expression(alike[0] if len(alike) == 1 else header))
        return function(*arguments)


def _equations(document: Mapping[str, Any], scope: Scope) -> tuple[Equation, ...]:
    equations = []
    for index, text in enumerate(_texts(document.get("equations"), "equations"), 1):
        with located(f"equations[{index}]"):
            for written in _about_fields(text, scope):
                _refuse_normals(written)
                equations.append(Equation(text, expanded(written), written))
    return tuple(equations)


def _constraints(texts: object, scope: Scope) -> tuple[Equation, ...]:
    constraints = []
    for index, text in enumerate([] if texts == [] else _texts(texts, "constraints"), 1):
        with located(f"constraints[{index}]"):
            constraints += [Equation(text, expanded(w), w) for w in scope.residuals(text)]
    return tuple(constraints)


def _conditions(table: Mapping[str, Any], scope: Scope, domain: Domain) -> tuple[Condition, ...]:
    with located("conditions"):
        places = places_for(list(table), domain, WhereTests(scope))
    conditions = []
    for key, place in places:
        for text in _texts(table[key], f"conditions.{key}"):
            with located(f"conditions.{key}"):
                for written in _about_fields(text, scope):
                    if place.initial:
                        _refuse_normals(written)
                    conditions.append(Condition(text, expanded(written), place))
    return tuple(conditions)


def _refuse_other_times(domain: Domain) -> None:
    """A start would pass for a guess, and the ends of that axis for walls."""
    for name in () if domain.timed else domain.names.values():
        if name.lower() in ("t", "time", "tau", "τ"):
            raise ProblemError(f"only `t` is time, and {name} is an axis in space; rename it to t")


def _guess(texts: object, scope: Scope) -> dict[str, sympy.Expr]:
    guess = {}
    for text in [] if texts is None else _texts(texts, "the starting guess"):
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


def _about_fields(text: str, scope: Scope) -> list[sympy.Expr]:
    residuals = scope.residuals(text)
    if not all(holds_field(expanded(residual)) for residual in residuals):
        which = " in its real or its imaginary part" if scope.imaginary and residuals[1:] else ""
        raise ProblemError(f"{text!r} says nothing about any field{which}")
    return residuals


def _refuse_normals(residual: sympy.Expr) -> None:
    if residual.has(*map(normal, SPACE)):
        raise ProblemError("normals (u_n, nx, ny, nz) exist only on a boundary")


def _exact(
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
