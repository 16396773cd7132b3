"""`--start DIR`: another run's last state, as tables that give the initial conditions."""

import json
import re
from collections.abc import Mapping
from pathlib import Path

import numpy as np

from corrix.runs.job import Computation, result_in
from corrix.runs.sources import Source
from io_archive import csv_header, csv_rows
from pde_core import Problem, ProblemError, Stream, located, partial
from pde_core.analysis.tabulation import last_state
from pde_core.geometry.arrays import lattice
from pde_core.language.document import listed_fields, read_document

_FILE = "start-from-a-run.csv"


def started_from(
    run: Path | Computation, source: Source, overrides: Mapping[str, str]
) -> dict[str, str]:
    """`overrides`, with those that make the start. Their table joins the files of `source`."""
    document = read_document(source.text, overrides)
    rates = ("", "t", "tt", "ttt") if "t" in document.get("domain", {}) else ("",)
    if "final" in document.get("conditions", {}):
        raise ProblemError("--start: this problem has a `final` state, and takes no start")
    fields = listed_fields(document)
    # The file may have no start of its own, and cannot be read without one.
    any_start = [f"{partial(field, rate).label} = 0" for field in fields for rate in rates]
    problem = source.read({**overrides, **_initial(any_start)})
    domain, orders = problem.domain, problem.time_orders
    wanted = [partial(field, "t" * n) for field, order in orders.items() for n in range(order)]
    other, solution = (result_in(run) if isinstance(run, Path) else run).pinned()
    if not domain.timed:  # a guess, for as many fields as that run has
        wanted = [partial(field) for field in fields if field in other.fields or field == fields[0]]
    with located(f"--start {run}" if isinstance(run, Path) else "start"):
        if missing := [symbol.field for symbol in wanted if symbol.field not in other.fields]:
            raise ProblemError(f"that run has no field {missing[0]}")
        inside = domain.interior(1024, Stream(0))
        if _space(other) != _space(problem) or not other.domain.contains(inside).all():
            raise ProblemError("its domain does not cover this one")
        known = [each if other.domain.timed or not each.axes else 0 * each for each in wanted]
        ticks, values = last_state(other, solution, known, problem)
    if not domain.space:
        starts = [f"{symbol.label} = {value}" for symbol, value in zip(wanted, values.tolist())]
        return {**overrides, **_initial(starts)}
    names = [re.sub(r"\W", "_", f"start_of_{s.field}_{len(s.axes)}") for s in wanted]
    rows = csv_rows(np.hstack([lattice(*ticks), values.reshape(-1, len(wanted))]))
    source.files[_FILE] = csv_header([*_space(problem), *names]) + rows
    tables = {f"tables.{name}": json.dumps(_FILE) for name in names}
    starts = [f"{symbol.label} = {name}" for symbol, name in zip(wanted, names)]
    return {**overrides, **tables, **_initial(starts)}


def _space(problem: Problem) -> list[str]:
    return [problem.domain.names[axis] for axis in problem.domain.space]


def _initial(conditions: list[str]) -> dict[str, str]:
    return {"conditions.initial": json.dumps(conditions, ensure_ascii=False)}
