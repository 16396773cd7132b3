"""`corrix hybrid train` and `run` as runs in a folder, and the files that they read."""

import functools
from collections.abc import Mapping
from pathlib import Path
from typing import Any, Protocol

import attrs
from torch import Tensor

from corrix.methods.simulate import frames_in
from corrix.methods.trajectory_files import read_start, read_trajectories
from corrix.runs.folder import Folder
from corrix.runs.layout import ARCHIVE, FRAMES
from corrix.runs.sources import reading
from inc_hybrid.hybrid.rollout import Rollout
from inc_hybrid.hybrid.testbed import Testbed
from inc_hybrid.hybrid.trained import Trained
from inc_hybrid.hybrid.training import DEFAULT_STEPS, Training
from pde_core import Problem, ProblemError, Run, located
from pde_core.ranks import Ranks
from pde_core.runtime.settings import as_table, read_settings, setting
from scale_correction.soap import Soap


class Computed(Protocol):
    @property
    def run(self) -> Run: ...


Given = Mapping[str, Tensor | Computed]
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


def _training(testbed: Testbed, files: Files, given: Given, folder: Path | None) -> Training:
    data = functools.partial(_data, testbed, files, given) if files.data else None
    return Training(testbed, frames_in(folder), Soap, data, timed=True, ranks=Ranks.of_group())


def _data(testbed: Testbed, files: Files, given: Given) -> list[Tensor]:
    sets = []
    for name in [files.data] if isinstance(files.data, str) else files.data or ():
        source = given.get(name, Path(name))
        if isinstance(source, Tensor) or (isinstance(source, Path) and not source.is_dir()):
            with reading(name):
                if testbed.cases.ranges:
                    raise ProblemError(
                        "its values of [parameters] are unknown. Give one with --set."
                    )
                sets.append(read_trajectories(testbed, source))
        else:
            training = _training_named(name, given)
            with reading(name):
                sets.append(training.data_for(testbed))
    if testbed.cases.ranges and len(sets) > 1:
        raise ProblemError("hybrid.data: with [parameters], give one earlier run")
    return [states.cpu() for states in sets]


def _fetch(testbed: Testbed, files: Files, given: Given) -> tuple[Trained, Tensor | None]:
    training = _training_named(files.trained or "", given)
    with reading(files.trained):
        trained = training.trained
    trained.require_fit(testbed)
    if not files.start:
        return trained, None
    with reading(files.start):
        if not isinstance(state := given.get(files.start, Path(files.start)), Path | Tensor):
            return trained, _last_state(testbed, state.run)
        if isinstance(state, Path) and state.is_dir():
            return trained, _last_state(testbed, _run_in(state))
        return trained, read_start(testbed, state)


def _last_state(testbed: Testbed, run: Run | None) -> Tensor:
    if not isinstance(run, Training | Rollout):
        raise ProblemError("this is not a run of `corrix hybrid`. Export it, and give the .pvd.")
    return run.end_for(testbed)


def _run_in(path: Path) -> Run | None:
    """The run of `corrix hybrid` in that folder, on the CPU."""
    if (record := Folder(path).record()).method != "hybrid":
        return None
    with located(str(path / ARCHIVE)):
        record.restore(run := start(record.source.read({"hybrid.device": "cpu"}), path / FRAMES))
    return run


def _training_named(name: str, given: Given) -> Training:
    """One from Python, or else the one in the folder `name`, on the CPU."""
    if name in given:
        run = None if isinstance(source := given[name], Tensor) else source.run
    else:
        run = _run_in(Path(name))
    with located(name):
        return as_training(run)


def as_training(run: Run | None) -> Training:
    if not isinstance(run, Training):
        raise ProblemError("this is not a run of `corrix hybrid train`")
    return run
