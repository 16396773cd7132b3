"""The commands, from Python."""

import os
import time as clock
import warnings
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, Literal

import attrs
import tomli_w

from corrix.methods.registry import SIMULATE, SOLVE, Method
from corrix.result import Result
from corrix.runs.garbage import rare_full_collections
from corrix.runs.job import Job, result_in
from corrix.runs.launch import Request, begin, compute
from corrix.runs.layout import SUMMARY
from corrix.runs.sources import Source, find_source
from corrix.runs.summary_file import as_saved, read_summary
from pde_core import Diverged
from pde_core.language.arrays import plain

Location = str | os.PathLike[str]
Stated = Location | Mapping[str, Any] | None
"""A file, the name of an example, or a dict with the keys of a file."""
Out = Location | Literal[False] | None
"""A run folder, or False for none. By default a problem from a file gets a new one."""


def solve(
    problem: Stated = None,
    out: Out = None,
    *,
    overrides: Mapping[str, Any] | None = None,
    seed: int | None = None,
    steps: int | None = None,
    time: float | None = None,
    start: Location | Result | None = None,
    device: str | None = None,
    overwrite: bool = False,
    quiet: bool | None = None,
    **keys: Any,
) -> Result:
    """Do what `corrix solve` does. `keys` are those of a problem file, laid over `problem`.

    `overrides` are those of `--set`, such as `{"Re": 400}`. A call with no folder is `quiet` by
    default. Bad input raises `ProblemError`, a failure `Diverged`, and a doubtful run warns.
    """
    flags = {"training.seed": seed, "training.steps": steps, "training.device": device}
    request = request_for(SOLVE, problem, keys, overrides, flags)
    request = attrs.evolve(request, seconds=time, overwrite=overwrite, start=earlier(start))
    return carry_out(request, wanted_folder(problem, out), quiet)


def simulate(
    problem: Stated = None,
    out: Out = None,
    *,
    overrides: Mapping[str, Any] | None = None,
    cells: int | str | Sequence[int] | None = None,
    dt: float | None = None,
    start: Location | Result | None = None,
    device: str | None = None,
    overwrite: bool = False,
    quiet: bool | None = None,
    **keys: Any,
) -> Result:
    """Do what `corrix simulate` does, in the manner of `solve`."""
    flags = {"simulate.cells": cells, "simulate.dt": dt, "simulate.device": device}
    request = request_for(SIMULATE, problem, keys, overrides, flags)
    request = attrs.evolve(request, overwrite=overwrite, start=earlier(start))
    return carry_out(request, wanted_folder(problem, out), quiet)


@rare_full_collections()
def load(folder: Location) -> Result:
    """The result in a run folder."""
    job = result_in(Path(folder))
    path = job.folder / SUMMARY
    return Result(job, read_summary(path) if path.exists() else {})


def request_for(
    method: Method,
    problem: Stated,
    keys: Mapping[str, Any],
    overrides: Mapping[str, Any] | None,
    flags: Mapping[str, Any],
) -> Request:
    texts = as_overrides(overrides, flags)
    if problem is None or isinstance(problem, Mapping):
        return Request(method, "problem", texts, source=Source.of(problem or {}, keys))
    name = os.fspath(problem)
    return Request(method, name, texts, source=find_source(name).changed(keys) if keys else None)


def as_overrides(overrides: Mapping[str, Any] | None, flags: Mapping[str, Any]) -> dict[str, str]:
    given = {**plain(overrides or {}), **plain(flags)}
    return {
        key: value if isinstance(value, str) else _inline(value) for key, value in given.items()
    }


def _inline(value: Any) -> str:
    """As TOML, on one line."""
    if isinstance(value, dict):
        return f"{{{', '.join(f'{_inline(key)} = {_inline(value[key])}' for key in value)}}}"
    if isinstance(value, list):
        return f"[{', '.join(map(_inline, value))}]"
    return tomli_w.dumps({"v": value}).removeprefix("v = ").strip()


def earlier(start: Location | Result | None) -> Any:
    return start.computation if isinstance(start, Result) else start and Path(start)


def wanted_folder(problem: object, out: Out) -> Out:
    return False if out is None and not isinstance(problem, str | os.PathLike) else out


@rare_full_collections()
def carry_out(request: Request, out: Out, quiet: bool | None) -> Result:
    request = attrs.evolve(request, quiet=out is False if quiet is None else quiet)
    if out is False:
        computation, summary = compute(request, clock.monotonic())
        summary = as_saved(summary)
    else:
        computation = begin(
            attrs.evolve(request, out=Path(out) if out else None), clock.monotonic()
        )
        summary = read_summary(computation.folder / SUMMARY)
    if (failure := computation.record.failure) is not None:
        if isinstance(computation, Job):
            failure += f" The last good state is in {computation.folder}."
        raise Diverged(failure)
    if summary["verdict"] != "trusted":
        warnings.warn(f"The result is doubtful. {' '.join(summary['reasons'])}", stacklevel=4)
    return Result(computation, summary)
