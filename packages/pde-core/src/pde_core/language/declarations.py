"""The names that a problem file declares: fields, parameters, unknowns and tables."""

from collections.abc import Mapping
from typing import Any

import sympy

from pde_core.errors import ProblemError, located
from pde_core.geometry import Domain
from pde_core.language.expressions import Scope
from pde_core.language.syntax import is_name
from pde_core.language.tables import read_table
from pde_core.loading import Loader
from pde_core.statement import Equation
from pde_core.symbols import AXES, label, partial

MAX_FIELDS = 64


def check_names(fields: tuple[str, ...], document: Mapping[str, Any], domain: Domain) -> None:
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


def read_range(value: object, constants: Scope) -> tuple[float, float]:
    match [*map(constants.number, value)] if isinstance(value, list) else []:
        case [low, high] if low < high:
            return low, high
    raise ProblemError("give a range, [low, high]")


def read_unknown(entry: object, constants: Scope, domain: Domain) -> tuple[float, list[str]]:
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


def constancies(varying: Mapping[str, list[str]], domain: Domain) -> tuple[Equation, ...]:
    """That each unknown field is constant along its other axes."""
    slopes = (
        partial(name, axis)
        for name, axes in varying.items()
        for axis in domain.coordinates
        if axis not in axes
    )
    return tuple(Equation(f"{label(slope, domain.names)} = 0", slope, slope) for slope in slopes)


def read_table_entry(name: str, entry: object, scope: Scope, loader: Loader | None) -> sympy.Expr:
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
