"""`--start DIR`: another run's last state, as tables that give the initial conditions."""

import json
from collections.abc import Mapping
from pathlib import Path

import numpy as np
from scipy.ndimage import distance_transform_edt

from corrix.report.lattices import frame_times, nodes, sample, ticks
from corrix.runs.job import result_in
from corrix.runs.sources import Source
from io_archive.tables import csv_header, csv_rows
from pde_core.errors import ProblemError, located
from pde_core.geometry import Stream
from pde_core.language.document import read_document
from pde_core.structure import time_orders
from pde_core.symbols import partial

_FILE = "start-from-a-run.csv"
_POINTS = (1, 1024, 200**2, 40**3)
"""By the number of space dimensions."""


def started_from(path: Path, source: Source, overrides: Mapping[str, str]) -> dict[str, str]:
    """`overrides`, with those that make the start. Their table joins the files of `source`."""
    document = read_document(source.text, overrides)
    rates = ("", "_t", "_tt", "_ttt") if "t" in document.get("domain", {}) else ("",)
    fields = listed if isinstance(listed := document.get("fields", []), list) else [listed]
    # The file may have no start of its own, and cannot be read without one.
    any_start = [f"{field}{rate} = 0" for field in fields for rate in rates]
    problem = source.read({**overrides, **_initial(any_start)})
    domain, orders = problem.domain, time_orders(e.residual for e in problem.equations)
    wanted = [partial(field, "t" * n) for field, order in orders.items() for n in range(order)]
    other, solution = result_in(path).pinned()
    if not domain.timed:  # a guess, for as many fields as that run has
        wanted = [partial(field) for field in fields if field in other.fields or field == fields[0]]
    with located(f"--start {path}"):
        if missing := [symbol.field for symbol in wanted if symbol.field not in other.fields]:
            raise ProblemError(f"that run has no field {missing[0]}")
        inside = domain.interior(1024, Stream(0))
        if other.domain.space != domain.space or not other.domain.contains(inside).all():
            raise ProblemError("its domain does not cover this one")
        space = ticks(domain, domain.space, _POINTS[len(domain.space)])
        last = {"t": frame_times(other.domain, solution, 2)[-1:]} if other.domain.timed else {}
        known = [symbol if last or not symbol.axes else 0 * symbol for symbol in wanted]
        values = sample(other, solution, known, space | last)
    values = values.reshape((len(wanted), *map(len, space.values())))
    if not space:
        starts = [f"{symbol.label} = {value}" for symbol, value in zip(wanted, values.tolist())]
        return {**overrides, **_initial(starts)}
    # Outside the region, each takes the value nearest to it.
    nearest = distance_transform_edt(np.isnan(values[0]), return_indices=True)[1]
    columns = values[(slice(None), *nearest)].reshape(len(wanted), -1).T
    names = [f"start_of_{symbol.field}_{len(symbol.axes)}" for symbol in wanted]
    rows = csv_rows(np.hstack([nodes(space), columns]))
    source.files[_FILE] = csv_header([*space, *names]) + rows
    tables = {f"tables.{name}": json.dumps(_FILE) for name in names}
    starts = [f"{symbol.label} = {name}" for symbol, name in zip(wanted, names)]
    return {**overrides, **tables, **_initial(starts)}


def _initial(conditions: list[str]) -> dict[str, str]:
    return {"conditions.initial": json.dumps(conditions, ensure_ascii=False)}
