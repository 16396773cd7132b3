"""The commands, from Python."""

import os
import time as clock
import warnings
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import tomli_w
from torch import nn

from corrix.methods.registry import SIMULATE, SOLVE, Method
from corrix.runs.folder import SUMMARY
from corrix.runs.garbage import rare_full_collections
from corrix.runs.job import Job, result_in
from corrix.runs.launch import Request, begin
from corrix.runs.summary import read_summary
from pde_core.errors import Diverged
from pde_core.runtime.confinement import Confined

Location = str | os.PathLike[str]


def solve(
    problem: Location,
    out: Location | None = None,
    *,
    overrides: Mapping[str, Any] | None = None,
    seed: int | None = None,
    steps: int | None = None,
    time: float | None = None,
    start: Location | None = None,
    device: str | None = None,
    overwrite: bool = False,
) -> nn.Module:
    """Do what `corrix solve` does, and return what `load` would.

    `overrides` are those of `--set`, such as `{"Re": 400}`. Bad input raises `ProblemError`, a run
    that fails raises `Diverged`, and a doubtful one warns.
    """
    flags = {"training.seed": seed, "training.steps": steps, "training.device": device}
    return _run(SOLVE, problem, out, overrides, flags, time, overwrite, start)


def simulate(
    problem: Location,
    out: Location | None = None,
    *,
    overrides: Mapping[str, Any] | None = None,
    cells: int | str | Sequence[int] | None = None,
    dt: float | None = None,
    start: Location | None = None,
    device: str | None = None,
    overwrite: bool = False,
) -> nn.Module:
    """Do what `corrix simulate` does, in the manner of `solve`."""
    flags = {"simulate.cells": cells, "simulate.dt": dt, "simulate.device": device}
    return _run(SIMULATE, problem, out, overrides, flags, None, overwrite, start)


@rare_full_collections()
def load(folder: Location) -> nn.Module:
    """The solution in a run folder, as a module from points `(n, coordinates)` to `(n, fields)`.

    It works in the units of the problem file, and has the attributes `folder` and `summary` (empty
    while the run is unfinished). A network is differentiable, and `torch.export` accepts it.
    """
    return _module(result_in(Path(folder)))


def _module(job: Job) -> nn.Module:
    module, path = Confined(job.problem, job.run.solution()), job.folder / SUMMARY
    vars(module).update(folder=job.folder.path, summary=read_summary(path) if path.exists() else {})
    return module


@rare_full_collections()
def _run(
    method: Method,
    problem: Location,
    out: Location | None,
    overrides: Mapping[str, Any] | None,
    flags: Mapping[str, Any],
    seconds: float | None,
    overwrite: bool,
    start: Location | None,
) -> nn.Module:
    given = {**(overrides or {}), **{key: v for key, v in flags.items() if v is not None}}
    texts = {key: _as_on_the_command_line(value) for key, value in given.items()}
    folder, earlier = (None if path is None else Path(path) for path in (out, start))
    request = Request(method, os.fspath(problem), texts, folder, seconds, overwrite, earlier)
    job = begin(request, clock.monotonic())
    if job.record.failure is not None:
        raise Diverged(f"{job.record.failure} The last good state is in {job.folder}.")
    summary = read_summary(job.folder / SUMMARY)
    if summary["verdict"] != "trusted":
        warnings.warn(f"The result is doubtful. {' '.join(summary['reasons'])}", stacklevel=3)
    return _module(job)


def _as_on_the_command_line(value: Any) -> str:
    value = value.tolist() if hasattr(value, "tolist") else value
    if isinstance(value, str):
        return value
    if isinstance(value, Mapping):
        pairs = (tomli_w.dumps({key: item}).strip() for key, item in value.items())
        return f"{{{', '.join(pairs)}}}"
    return tomli_w.dumps({"v": value}).removeprefix("v = ")
