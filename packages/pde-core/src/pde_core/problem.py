"""Read a problem from the text of its file, or from Python values."""

from collections.abc import Mapping
from typing import Any

import attrs

from pde_core.analysis.sketches import sketched
from pde_core.analysis.well_posed import check_well_posed
from pde_core.eigen import read_modes
from pde_core.errors import ProblemError, located
from pde_core.forms import Form
from pde_core.geometry import read_domain
from pde_core.language.arrays import without_arrays
from pde_core.language.complex_fields import read_complex, real_quantities
from pde_core.language.declarations import (
    check_names,
    constancies,
    read_range,
    read_table_entry,
    read_unknown,
)
from pde_core.language.document import (
    METHOD_TABLES,
    laid_over,
    listed_fields,
    read_document,
    read_entries,
    settled,
    texts_of,
)
from pde_core.language.draws import read_draw
from pde_core.language.expressions import Scope
from pde_core.language.inner_forms import with_inner
from pde_core.language.inner_places import split_keys
from pde_core.language.integrals import integrals_in
from pde_core.language.measurements import read_measurements, read_points
from pde_core.language.quantities import read_quantities
from pde_core.language.relations import (
    read_conditions,
    read_constraints,
    read_equations,
    read_exact,
    read_guess,
    refuse_other_times,
)
from pde_core.language.shown import read_shown
from pde_core.language.sizes import Sizes
from pde_core.language.slips import slipped_keys
from pde_core.loading import Loader
from pde_core.reversal import reversed_in_time, runs_backwards, with_final_forms
from pde_core.runtime.parameters import middles
from pde_core.statement import Condition, Equation, Problem
from pde_core.symbols import coordinate, partial, variable

__all__ = ["Condition", "Equation", "Problem", "make_problem", "pinned", "read_problem"]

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


def pinned(problem: Problem, values: Mapping[str, float]) -> Problem:
    """`problem` with the parameters in `values` as constants."""
    held = {name: repr(value) for name, value in values.items()}
    return _problem(settled(problem.document, held), problem.loader) if held else problem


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
        pinned(problem, middles(problem.domain))
    else:
        read_quantities(problem)
    read_shown(problem)
    return problem


def _stated(document: dict[str, Any], loader: Loader | None) -> Problem:
    definitions = document.get("definitions", {})
    ranges = {name: coordinate(name) for name in document.get("parameters", {})}
    constants = Scope(symbols=ranges, definitions=definitions)
    intervals = read_entries(document, "parameters", lambda _, v: read_range(v, constants))
    sizes = Sizes(constants, intervals)
    domain = read_domain(
        document.get("domain", {}), document.get("shapes", {}), sizes.number, loader
    )
    with located("domain.t"):
        for moment in document.get("domain", {}).get("t", ()):
            constants.number(moment)
    fields = tuple(texts_of(document.get("fields"), "fields"))
    check_names(fields, document, domain)
    complex_fields = read_complex(document.get("complex", []), fields)
    fields = tuple(listed_fields(document))
    domain = domain.over(intervals)
    if len(domain.parameters) > MAX_PARAMETERS:
        raise ProblemError(f"[parameters]: the limit is {MAX_PARAMETERS}")
    guesses = read_entries(
        document, "unknowns", lambda _, entry: read_unknown(entry, constants, domain)
    )
    unknowns = {name: guess for name, (guess, axes) in guesses.items() if not axes}
    varying = {name: axes for name, (_, axes) in guesses.items() if axes}
    fields += tuple(varying)
    random = read_entries(
        document, "random", lambda n, entry: read_draw(n, entry, constants.number)
    )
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
    symbols |= read_entries(
        document, "tables", lambda name, file: read_table_entry(name, file, scope, loader)
    )
    scope.check_definitions()
    with located("tolerance"):
        if (tolerance := scope.number(document.get("tolerance", 1e-2))) <= 0:
            raise ProblemError("must be above 0")
    conditions, inner = split_keys(document.get("conditions", {}), domain, scope)
    with located("conditions.initial"):
        if "initial" in conditions:
            refuse_other_times(domain)
        guess = {} if domain.timed else read_guess(conditions.pop("initial", None), scope)
    exact = read_entries(
        document, "exact", lambda name, value: read_exact(name, value, fields, scope)
    )
    # With no data, a field that constraints fix is one like any other.
    measured = () if "constraints" in document and "data" not in document else varying
    problem = Problem(
        title=str(document.get("title", "Untitled problem")),
        fields=fields,
        domain=domain,
        equations=read_equations(document, scope) + constancies(varying, domain),
        conditions=read_conditions(conditions, scope, domain),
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
        constraints=read_constraints(document.get("constraints", []), scope),
        complex_fields=complex_fields,
        loader=loader,
    )
    problem = sketched(attrs.evolve(problem, forms=_forms(problem, sizes)))
    problem = with_inner(problem, {key: texts_of(inner[key], f"conditions.{key}") for key in inner})
    return with_final_forms(problem)


def _forms(problem: Problem, sizes: Sizes) -> frozenset[Form]:
    stated = [e.residual for e in problem.equations] + [c.residual for c in problem.conditions]
    used = {
        Form.INTEGRAL: bool(integrals_in(*stated)),
        Form.CONSTRAINTS: bool(problem.constraints),
        Form.SIZES: sizes.vary,
        Form.MANY_DIMENSIONS: len(problem.domain.space) > 3,
    }
    return frozenset(form for form in used if used[form])
