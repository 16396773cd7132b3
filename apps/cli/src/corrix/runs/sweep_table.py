"""The summary of a sweep as one table."""

from collections.abc import Mapping
from typing import Any

from corrix.runs.summary_file import WITH_ERRORS
from pde_core.verdict.digits import with_error

Row = Mapping[str, Any]
"""An entry of the summary's `runs`."""


def numbers(summary: Row) -> dict[str, tuple[float | None, float | None]]:
    """The quantities, unknowns and eigenvalues of one run, each with its error."""
    found: dict[str, tuple[float | None, float | None]] = {}
    for values, errors in WITH_ERRORS.items():
        for name, value in summary.get(values, {}).items():
            error = summary.get(errors, {}).get(name)
            if isinstance(value, list):
                pairs = zip(value, error or [None] * len(value))
                found |= {f"{name}_{number}": pair for number, pair in enumerate(pairs, 1)}
            else:
                found[name] = value, error
    return found


def number_names(rows: list[Row]) -> list[str]:
    return list(dict.fromkeys(name for row in rows for name in numbers(row)))


def columns(rows: list[Row]) -> dict[str, list[Any]]:
    """Those of `sweep.csv`. A number that a run lacks is None."""
    table = {key: [as_number(row["values"][key]) for row in rows] for key in rows[0]["values"]}
    reported: dict[str, list[Any]] = {}
    for name in number_names(rows):
        pairs = [numbers(row).get(name, (None, None)) for row in rows]
        reported[name], reported[f"error({name})"] = map(list, zip(*pairs))
    for key in ("estimated_error", "verdict", "folder"):
        reported[f"run.{key}" if key in {*table, *reported} else key] = [r.get(key) for r in rows]
    # The guess of an unknown may be what is swept.
    return {f"set({key})" if key in reported else key: table[key] for key in table} | reported


def as_number(text: str) -> float | str:
    try:
        return float(text)
    except ValueError:
        return text


def describe_sweep(summary: Mapping[str, Any]) -> list[str]:
    """The table as lines of text, and below it the verdict with its reasons."""
    rows, names = summary["runs"], number_names(summary["runs"])
    cells = [[*rows[0]["values"], *names, "verdict", "folder"]]
    for row in rows:
        pairs = (numbers(row).get(name, (None, None)) for name in names)
        shown = ["-" if value is None else with_error(value, error) for value, error in pairs]
        cells.append([*row["values"].values(), *shown, row["verdict"], row["folder"]])
    widths = [max(map(len, column)) for column in zip(*cells)]
    table = ["  ".join(map(str.ljust, line, widths)).rstrip() for line in cells]
    return [*table, "", f"verdict: {summary['verdict']}", *(f"  {s}" for s in summary["reasons"])]
