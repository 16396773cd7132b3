"""From the run that trained a corrector, to the request that rolls it out."""

import math
from collections.abc import Mapping
from pathlib import Path

import attrs

from corrix.methods.hybrid import as_training
from corrix.methods.registry import HYBRID
from corrix.runs.folder import Folder
from corrix.runs.job import Computation, Job, reopen
from corrix.runs.launch import Request
from corrix.runs.layout import PROBLEM
from corrix.runs.sources import reading
from inc_hybrid import Trained
from pde_core import ProblemError


def trained_in(path: Path, device: str | None = "cpu") -> tuple[Job, Trained]:
    job = reopen(Folder(path), device)
    with reading(path):
        return job, as_training(job.run).trained


def rollout_request(
    training: Computation, overrides: Mapping[str, str], until: float | None, out: Path | None
) -> Request:
    """The problem that a corrector was trained on, to be rolled out up to the time `until`."""
    testbed = as_training(training.run).testbed
    first, ranges = testbed.start, testbed.cases.ranges
    overrides = {f"hybrid.at.{key}" if key in ranges else key: overrides[key] for key in overrides}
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
