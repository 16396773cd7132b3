"""`--sweep KEY=A,B,C`: a run for each value, and one table and one plot of their quantities."""

import itertools
import math
import time
from collections.abc import Mapping, Sequence
from contextlib import nullcontext
from pathlib import Path
from typing import Any

import attrs
import numpy as np
import orjson

from corrix.runs.folder import Folder
from corrix.runs.garbage import loading
from corrix.runs.launch import Request, rehearse
from corrix.runs.layout import SUMMARY, SWEEP, SWEEP_PICTURE, SWEEP_PLAN
from corrix.runs.messages import say, working
from corrix.runs.record import Record
from corrix.runs.side_by_side import emptied, finish_all, one_of, store
from corrix.runs.sources import find_source
from corrix.runs.summary_file import VERDICTS, WITH_ERRORS, read_summary, write_summary
from corrix.runs.sweep_table import Row, as_number, columns
from corrix.version import __version__
from io_archive import csv_header, csv_rows, write_file
from pde_core import ProblemError, located
from pde_core.runtime.machine import cores

MAX_RUNS = 256
_REPORTED = ("verdict", "reasons", "estimated_error", *itertools.chain(*WITH_ERRORS.items()))

Values = dict[str, str]
"""What one run sets."""


def begin_sweep(
    request: Request, swept: Mapping[str, Sequence[str]], started: float
) -> tuple[Folder, dict[str, Any]]:
    """Run every combination of the values. All are checked before anything is written."""
    plan = _combinations(request, swept)
    source = request.source or find_source(request.problem)
    one = one_of(attrs.evolve(request, source=source), len(plan), started)
    records = {name: _record(one, values) for name, values in _named(plan).items()}
    folder = request.folder()
    earlier = [*members(folder)] if (folder / SWEEP_PLAN).is_file() else []
    with emptied(folder, earlier, [*records], request.overwrite):
        # The plan comes first: it tells a later --overwrite which folders are the sweep's.
        write_file(folder / SWEEP_PLAN, orjson.dumps(plan, option=orjson.OPT_INDENT_2))
        store(folder, records)
        return folder, _finish(folder, None, started, request.quiet)


def resume_sweep(path: Path, device: str | None, started: float) -> dict[str, Any]:
    with Folder(path).locked():
        return _finish(Folder(path), device, started, quiet=False)


def members(folder: Folder) -> dict[Folder, Values]:
    try:
        plan = orjson.loads((folder / SWEEP_PLAN).read_bytes())
        keys = [*plan[0]]
        plan = [{key: str(values[key]) for key in keys} for values in plan]
    except (ValueError, TypeError, LookupError):
        raise ProblemError(
            f"{folder / SWEEP_PLAN}: it is damaged. Each run in the folder still opens by itself."
        ) from None
    return {Folder(folder / name): values for name, values in _named(plan).items()}


def _named(plan: list[Values]) -> dict[str, Values]:
    """By number, since a value may hold anything that a folder's name may not."""
    digits = len(str(len(plan)))
    return {f"run-{number:0{digits}}": values for number, values in enumerate(plan, 1)}


def _combinations(request: Request, swept: Mapping[str, Sequence[str]]) -> list[Values]:
    if not swept:
        raise ProblemError("a sweep needs a key, with its values")
    for key, texts in swept.items():
        with located(f"--sweep {key}"):
            if key in request.overrides:
                raise ProblemError("another option sets it too. Keep one of them.")
            if not texts:
                raise ProblemError("give its values")
            if len({*map(as_number, texts)}) < len(texts):
                raise ProblemError("a value is listed twice")
    if (count := math.prod(map(len, swept.values()))) > MAX_RUNS:
        raise ProblemError(f"--sweep: that makes {count} runs, and the limit is {MAX_RUNS}")
    return [dict(zip(swept, texts)) for texts in itertools.product(*swept.values())]


def _record(request: Request, values: Values) -> Record:
    with located(f"--sweep {_label(values)}"):
        try:
            record = attrs.evolve(request, overrides={**request.overrides, **values}).record()
            with located(request.problem):
                rehearse(request.method, record.source.read({}))
        except ProblemError as refusal:
            message = str(refusal)
            for key in values:  # it speaks of --set, through which the values went
                message = message.replace(f"--set {key}: ", "")
            raise ProblemError(message) from None
    return record


def _label(values: Values) -> str:
    return ", ".join(f"{key}={text}" for key, text in values.items())


def _finish(folder: Folder, device: str | None, started: float, quiet: bool) -> dict[str, Any]:
    runs, count = members(folder), itertools.count(1)

    def ended(run: Folder) -> None:
        verdict = read_summary(run / SUMMARY)["verdict"] if (run / SUMMARY).exists() else "failed"
        if not quiet:
            say(f"[{next(count)}/{len(runs)}] {_label(runs[run])}: {verdict}")

    if not quiet:
        say(f"Sweeping {len(runs)} runs, {min(len(runs), cores())} at a time, in {folder}")
    with nullcontext() if quiet else working("Sweeping"):
        causes = finish_all(folder, [*runs], device, ended)
    rows, head = list[Row](), {}
    for run, values in runs.items():
        if run in causes:
            reason = f"It did not finish, and `corrix resume {folder}` tries again. {causes[run]}"
            own: dict[str, Any] = {"verdict": "failed", "reasons": [reason]}
        else:
            own = read_summary(run / SUMMARY)
            head = {key: own.get(key) for key in ("title", "method")}
        reported = {key: own[key] for key in _REPORTED if key in own}
        rows.append({"folder": run.path.name, "values": values, **reported})
    unsound = [row for row in rows if row["verdict"] != "trusted"]
    summary = head | {
        "verdict": max((row["verdict"] for row in rows), key=VERDICTS.index),
        "reasons": [f"{_label(row['values'])}: {row['reasons'][0]}" for row in unsound],
        "runs": rows,
        "version": __version__,
    }
    write_file(folder / SWEEP, _as_csv(columns(rows)))
    _draw(folder, rows)
    summary["seconds"] = round(time.monotonic() - started, 3)
    write_summary(folder / SUMMARY, summary)
    return summary


def _as_csv(table: Mapping[str, list[Any]]) -> bytes:
    def cell(value: float | str | None) -> bytes:
        if value is None:
            return b""
        line = csv_header([value]) if isinstance(value, str) else csv_rows(np.array([[value]]))
        return line.removesuffix(b"\n")

    rows = (b",".join(map(cell, row)) + b"\n" for row in zip(*table.values()))
    return csv_header([*table]) + b"".join(rows)


def _draw(folder: Folder, rows: list[Row]) -> None:
    with loading():
        from corrix.report.canvas import png, style
        from corrix.report.sweep_picture import draw_sweep

    with style():
        write_file(folder / SWEEP_PICTURE, png(draw_sweep(rows)))
