"""`corrix hybrid train` and `run` as runs in a folder, and the files that they read."""

import zipfile
from pathlib import Path
from typing import Any

import attrs
import numpy as np
import torch
from torch import Tensor

from corrix.folder import Folder
from corrix.job import Job, reopen
from corrix.simulating import FrameFolder
from corrix.sources import reading
from inc_hybrid.hybrid.rollout import Rollout
from inc_hybrid.hybrid.testbed import Testbed
from inc_hybrid.hybrid.trained import Trained
from inc_hybrid.hybrid.training import DEFAULT_STEPS, Training
from inc_hybrid.hybrid.trajectories import MAX_BYTES, adopted
from pde_core.errors import ProblemError
from pde_core.problem import Problem
from pde_core.settings import as_table, read_settings, setting
from scale_correction.soap import Soap


@attrs.frozen
class Files:
    """The keys of `[hybrid]` that the commands set. Each file is read once, in the first step."""

    data: str | None = setting(None, "From `--data`.")
    trained: str | None = setting(None, "The folder that `hybrid run` was given.")
    start: str | None = setting(None, "From `--start`.")


def testbed_of(problem: Problem) -> tuple[Testbed, Files]:
    own, table = attrs.fields_dict(Files), problem.settings["hybrid"]
    files = read_settings(Files, "hybrid", {key: table[key] for key in own if key in table})
    rest = {key: value for key, value in table.items() if key not in own}
    return Testbed(attrs.evolve(problem, settings={**problem.settings, "hybrid": rest})), files


def expand(problem: Problem, seconds: float | None) -> dict[str, dict[str, Any]]:
    testbed, files = testbed_of(problem)
    settings = testbed.settings
    if files.trained:
        _fetch(testbed, files)
    elif files.start:
        raise ProblemError("hybrid.start: only `corrix hybrid run` takes a start")
    else:
        Training(testbed, data=(lambda: _states(files.data)) if files.data else None)
        settings = attrs.evolve(
            settings, steps=settings.steps or (None if seconds else DEFAULT_STEPS)
        )
    return {"hybrid": as_table(settings) | as_table(files)}


def start(problem: Problem, folder: Path) -> Training | Rollout:
    testbed, files = testbed_of(problem)
    if files.trained:
        return Rollout(testbed, lambda: _fetch(testbed, files), FrameFolder(folder))
    data = (lambda: _states(files.data)) if files.data else None
    return Training(testbed, FrameFolder(folder), Soap, data, timed=True)


def trained_in(path: Path, device: str | None = "cpu") -> tuple[Job, Trained]:
    job = reopen(Folder(path), device)
    if not isinstance(job.run, Training):
        raise ProblemError(f"{path}: this is not a run of `corrix hybrid train`")
    with reading(path):
        return job, job.run.trained


def _fetch(testbed: Testbed, files: Files) -> tuple[Trained, Tensor | None]:
    trained = trained_in(Path(files.trained or ""))[1]
    trained.require_fit(testbed)
    if not files.start:
        return trained, None
    state = _states(files.start)
    if state.ndim == len(testbed.cells):
        state = state[None]
    with reading(files.start):
        return trained, adopted(testbed, state[None, None])[0]


def _states(name: str | None) -> Tensor:
    """The one array in a `.npy` or `.npz` file."""
    with reading(name):
        try:
            loaded = np.load(str(name), mmap_mode="r")
            if not isinstance(loaded, np.ndarray):
                with loaded:
                    (entry,) = loaded.zip.infolist()
                    if entry.file_size > 4 * MAX_BYTES:
                        raise ProblemError(f"the limit is {4 * MAX_BYTES >> 30} GB")
                    loaded = loaded[entry.filename]
            return torch.from_numpy(np.asarray(loaded).astype(np.float64, casting="same_kind"))
        except ProblemError:
            raise
        except (ValueError, TypeError, EOFError, zipfile.BadZipFile):
            raise ProblemError("give a .npy or .npz file that holds one real array") from None
