"""Begin a run in a folder, or take one up again."""

import math
import tempfile
from collections.abc import Mapping
from pathlib import Path

import attrs

from corrix.methods.registry import Method
from corrix.runs.driver import drive
from corrix.runs.folder import FRAMES, REPORT, SUMMARY, Folder
from corrix.runs.job import Job, reopen
from corrix.runs.messages import say
from corrix.runs.record import Record
from corrix.runs.sources import expanded, find_source
from pde_core.errors import ProblemError, located
from pde_core.language.document import METHOD_TABLES
from pde_core.problem import Problem


@attrs.frozen
class Request:
    """What a command asks for."""

    method: Method
    problem: str
    overrides: Mapping[str, str]
    out: Path | None = None
    seconds: float | None = attrs.field(default=None)
    overwrite: bool = False
    start: Path | None = None

    @seconds.validator
    def _check_seconds(self, _: object, seconds: float | None) -> None:
        if seconds is not None and not 0 < seconds < math.inf:
            raise ProblemError(f"--time must be a number of seconds above 0, not {seconds:g}")

    def record(self) -> Record:
        """The checked and expanded problem. Nothing is written yet."""
        for key in self.overrides:
            if (table := key.partition(".")[0]) in {*METHOD_TABLES} - {*self.method.tables}:
                raise ProblemError(f"--set {key}: `{self.method.name}` does not use [{table}]")
        source = find_source(self.problem)
        with located(self.problem):
            overrides = self.overrides
            if self.start:
                from corrix.runs.earlier_start import started_from

                overrides = started_from(self.start, source, overrides)
            problem = source.read_anew(overrides)
            document = expanded(problem, self.method.expand(problem, self.seconds))
        return Record(self.method, source.self_contained(document), self.seconds)

    def folder(self) -> Folder:
        return Folder(self.out) if self.out else Folder.fresh(self.problem)


def rehearse(method: Method, problem: Problem) -> list[str]:
    """What a run would choose, or the refusal with which it would stop before its first step."""
    with tempfile.TemporaryDirectory() as scratch:
        return list(method.start(problem, Path(scratch) / FRAMES).choices)


def begin(request: Request, started: float) -> Job:
    """Run to the end. `started` is the `time.monotonic()` from which the budget counts."""
    record = request.record()
    ours = request.out is None or not request.out.exists()
    folder = request.folder()
    # Once before the lock puts a file in a folder that is not ours, and once under it.
    folder.require_free(request.overwrite)
    with folder.locked():
        folder.require_free(request.overwrite)
        if folder.holds_run:
            with located(request.problem):
                rehearse(record.method, record.source.read({}))
            folder.clear()
        # The archive comes first: from here on, `resume` can rebuild the rest.
        folder.take(record)
        folder.write_source(record.source)
        try:
            with located(request.problem):
                job = Job.of(folder, record)
                drive(job, started)
        except ProblemError:
            if not record.history.count:
                folder.clear()
            if ours:
                folder.remove_if_empty()
            raise
    return job


def resume(path: Path, device: str | None, started: float) -> Job:
    folder = Folder(path)
    folder.require_run()
    with folder.locked():
        job = reopen(folder, device)
        folder.write_source(job.record.source, job.record.superseded)
        if job.finished and (folder / SUMMARY).exists() and (folder / REPORT).exists():
            say(f"{folder} has already finished.")
        else:
            drive(job, started)
    return job
