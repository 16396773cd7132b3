"""`corrix hybrid train` and `run` as runs in a folder, and the files that they read."""

import functools
import math
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import attrs
from torch import Tensor

from corrix.methods.registry import HYBRID
from corrix.methods.simulate import frames_in
from corrix.methods.trajectory_files import read_start, read_trajectories
from corrix.runs.folder import PROBLEM, Folder
from corrix.runs.job import Computation, Job, reopen
from corrix.runs.launch import Request
from corrix.runs.sources import reading
from inc_hybrid.hybrid.rollout import Rollout
from inc_hybrid.hybrid.testbed import Testbed
from inc_hybrid.hybrid.trained import Trained
from inc_hybrid.hybrid.training import DEFAULT_STEPS, Training
from pde_core.errors import ProblemError
from pde_core.problem import Problem
from pde_core.ranks import Ranks
from pde_core.runtime.settings import as_table, read_settings, setting
from scale_correction.soap import Soap

Given = Mapping[str, Tensor | Computation]
"""What Python gave in place of files, by the names in `Files`."""
_NOTHING: Given = {}


@attrs.frozen
class Files:
    """The keys of `[hybrid]` that the commands set. Each file is read once, in the first step."""

    data: tuple[str, ...] | str | None = setting(None, "From `--data`.")
    trained: str | None = setting(None, "The folder that `hybrid run` was given.")
    start: str | None = setting(None, "From `--start`.")


def testbed_of(problem: Problem, seconds: float | None = None) -> tuple[Testbed, Files]:
    own, table = attrs.fields_dict(Files), problem.settings["hybrid"]
    files = read_settings(Files, "hybrid", {key: table[key] for key in own if key in table})
    rest = {key: value for key, value in table.items() if key not in own}
    problem = attrs.evolve(problem, settings={**problem.settings, "hybrid": rest})
    return Testbed(problem, seconds), files


def expand(
    problem: Problem, seconds: float | None, given: Given = _NOTHING
) -> dict[str, dict[str, Any]]:
    testbed, files = testbed_of(problem, seconds)
    settings = testbed.settings
    if files.trained:
        _fetch(testbed, files, given)
    elif files.start:
        raise ProblemError("hybrid.start: only `corrix hybrid run` takes a start")
    else:
        _training(testbed, files, given, None)
        settings = attrs.evolve(
            settings, steps=settings.steps or (None if seconds else DEFAULT_STEPS)
        )
    return {"hybrid": as_table(settings) | as_table(files)}


def start(problem: Problem, folder: Path | None, given: Given = _NOTHING) -> Training | Rollout:
    testbed, files = testbed_of(problem)
    if files.trained:
        return Rollout(testbed, lambda: _fetch(testbed, files, given), frames_in(folder))
    return _training(testbed, files, given, folder)


def rollout_request(
    training: Computation, overrides: Mapping[str, str], until: float | None, out: Path | None
) -> Request:
    """The problem that a corrector was trained on, to be rolled out up to the time `until`."""
    first = _training_of(training).testbed.start
    if until is not None:
        if not first < until < math.inf:
            raise ProblemError(f"--until must be a time after the start, {first:g}")
        overrides = {**overrides, "domain.t": str([first, float(until)])}
    source = attrs.evolve(training.record.source, files={**training.record.source.files})
    if not isinstance(training, Job):
        return Request(HYBRID, "problem", overrides, out, source=source)
    if out and out.resolve() == training.folder.path.resolve():
        raise ProblemError(f"{out}: this folder holds the corrector. Choose another --out.")
    # The folder's copy may have been edited. If not, the archive's is the one that is migrated.
    path, stored = training.folder / PROBLEM, training.record.superseded or source
    edited = path.exists() and path.read_bytes().splitlines() != stored.text.encode().splitlines()
    source = attrs.evolve(source, directory=path.parent)
    return Request(HYBRID, str(path), overrides, out, source=None if edited else source)


def _training(testbed: Testbed, files: Files, given: Given, folder: Path | None) -> Training:
    data = functools.partial(_data, testbed, files, given) if files.data else None
    return Training(testbed, frames_in(folder), Soap, data, timed=True, ranks=Ranks.of_group())


def _data(testbed: Testbed, files: Files, given: Given) -> list[Tensor]:
    sets = []
    for name in [files.data] if isinstance(files.data, str) else files.data or ():
        if isinstance(source := given.get(name, Path(name)), Path) and source.is_dir():
            source = reopen(Folder(source), "cpu")
        with reading(name):
            if isinstance(source, Computation):
                sets.append(_training_of(source).data_for(testbed))
            else:
                sets.append(read_trajectories(testbed, source))
    return [states.cpu() for states in sets]


def _training_of(computation: object) -> Training:
    if not (isinstance(computation, Computation) and isinstance(computation.run, Training)):
        raise ProblemError("this is not a run of `corrix hybrid train`")
    return computation.run


def trained_in(path: Path, device: str | None = "cpu") -> tuple[Job, Trained]:
    job = reopen(Folder(path), device)
    with reading(path):
        return job, _training_of(job).trained


def _fetch(testbed: Testbed, files: Files, given: Given) -> tuple[Trained, Tensor | None]:
    name = files.trained or ""
    trained = _training_of(given[name]).trained if name in given else trained_in(Path(name))[1]
    trained.require_fit(testbed)
    if not files.start:
        return trained, None
    with reading(files.start):
        if isinstance(state := given.get(files.start, Path(files.start)), Computation):
            raise ProblemError("give an array or a file")
        return trained, read_start(testbed, state)
