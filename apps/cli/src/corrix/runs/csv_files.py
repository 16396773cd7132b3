"""A user's CSV file in the units of their problem."""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np

from io_archive import read_csv_with_units, to_si
from pde_core import ProblemError
from pde_core.axes import OPTIONS
from pde_core.language.document import listed_fields
from pde_core.symbols import USUAL_SPACE


def read_columns(data: bytes, document: Mapping[str, Any], file: str) -> dict[str, np.ndarray]:
    """The columns of a `file` that the problem's `document` names."""
    tables = tables_in(document, file)
    # Only a measurement may be missing from a row.
    gaps = () if tables else listed_fields(document)
    columns, units = read_csv_with_units(data, names_in(document, file), gaps)
    used = {*names_in(document, file), *(document.get("definitions", {}) if tables else ())}
    if len(columns) == 2:  # a table or an outline, whatever its columns are called
        used |= {*columns}
    return converted(columns, {name: units[name] for name in units if name in used}, document)


def names_in(document: Mapping[str, Any], file: str) -> set[str]:
    """What the columns of `file` may be called."""
    tables, parameters = tables_in(document, file), document.get("parameters", {})
    return {*_axes(document), *listed_fields(document), *tables, *parameters}


def _axes(document: Mapping[str, Any]) -> set[str]:
    return {*USUAL_SPACE, "t", *document.get("domain", {})} - {*OPTIONS}


def tables_in(document: Mapping[str, Any], file: str) -> list[str]:
    entries = document.get("tables", {}).items()
    return [name for name, e in entries if (e.get("file") if isinstance(e, dict) else e) == file]


def converted(
    columns: Mapping[str, np.ndarray], units: Mapping[str, str], document: Mapping[str, Any]
) -> dict[str, np.ndarray]:
    """`columns`, with their `units` treated as the key `units` of the document says."""
    columns, system = dict(columns), document.get("units")
    variables = {*_axes(document), *listed_fields(document)}
    for name, unit in units.items() if system != "as written" else ():
        # In u(x, t) and k(T), the brackets hold arguments.
        arguments = name not in _axes(document) and {*unit.replace(",", " ").split()} <= variables
        if name in columns and not arguments:
            columns[name] = _converted(
                columns[name], f"the unit '{unit}' of '{name}'", unit, system
            )
    return columns


def _converted(values: np.ndarray, subject: str, unit: str, system: str | None) -> np.ndarray:
    conversion = to_si(unit)
    if system == "SI":
        if conversion is None:
            raise ProblemError(
                f"{subject} is not known, so it cannot be converted to SI. Write it as in mm, °C"
                " or W/(m K), or remove it if the numbers are in SI already."
            )
        return np.asarray(values * conversion[0] + conversion[1])
    if conversion and not math.isclose(conversion[0], 1):
        raise ProblemError(
            f"{subject} is {conversion[0]:.6g} times the SI unit, and the problem does not say"
            ' which it uses. Begin the problem file with units = "SI" to convert the column, or'
            ' with units = "as written" to take its numbers as they are.'
        )
    return values
