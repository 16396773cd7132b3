"""`corrix hybrid train` and `run` as runs in a folder, and the files that they read."""

import functools
from pathlib import Path
from typing import Any

import attrs
from torch import Tensor

from corrix.methods.simulate import FrameFolder
from corrix.methods.trajectory_files import read_start, read_trajectories
from corrix.runs.folder import Folder
from corrix.runs.job import Job, reopen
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


def expand(problem: Problem, seconds: float | None) -> dict[str, dict[str, Any]]:
    testbed, files = testbed_of(problem, seconds)
    settings = testbed.settings
    if files.trained:
        _fetch(testbed, files)
    elif files.start:
        raise ProblemError("hybrid.start: only `corrix hybrid run` takes a start")
    else:
        _training(testbed, files, None)
        settings = attrs.evolve(
            settings, steps=settings.steps or (None if seconds else DEFAULT_STEPS)
        )
    return {"hybrid": as_table(settings) | as_table(files)}


def start(problem: Problem, folder: Path) -> Training | Rollout:
    testbed, files = testbed_of(problem)
    if files.trained:
        return Rollout(testbed, lambda: _fetch(testbed, files), FrameFolder(folder))
    return _training(testbed, files, FrameFolder(folder))


def _training(testbed: Testbed, files: Files, store: FrameFolder | None) -> Training:
    data = functools.partial(_data, testbed, files) if files.data else None
    return Training(testbed, store, Soap, data, timed=True, ranks=Ranks.of_group())


def _data(testbed: Testbed, files: Files) -> list[Tensor]:
    sets = []
    for path in map(Path, [files.data] if isinstance(files.data, str) else files.data or ()):
        if not path.is_dir():
            sets.append(read_trajectories(testbed, path))
            continue
        earlier = _training_in(path, "cpu")[1]
        with reading(path):
            sets.append(earlier.data_for(testbed))
    return [states.cpu() for states in sets]


def _training_in(path: Path, device: str | None) -> tuple[Job, Training]:
    job = reopen(Folder(path), device)
    if not isinstance(job.run, Training):
        raise ProblemError(f"{path}: this is not a run of `corrix hybrid train`")
    return job, job.run


def trained_in(path: Path, device: str | None = "cpu") -> tuple[Job, Trained]:
    job, training = _training_in(path, device)
    with reading(path):
        return job, training.trained


def _fetch(testbed: Testbed, files: Files) -> tuple[Trained, Tensor | None]:
    trained = trained_in(Path(files.trained or ""))[1]
    trained.require_fit(testbed)
    return trained, read_start(testbed, Path(files.start)) if files.start else None
