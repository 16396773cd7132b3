"""Begin a run in a folder, or take one up again."""

import math
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import attrs

from corrix.methods.registry import SIMULATE, Method
from corrix.runs.driver import drive, finish
from corrix.runs.folder import Folder
from corrix.runs.job import Computation, Job, answered, reopen
from corrix.runs.layout import REPORT, SUMMARY
from corrix.runs.messages import say
from corrix.runs.record import Record
from corrix.runs.sources import Source, expanded, find_source
from pde_core import Problem, ProblemError, located
from pde_core.language.document import METHOD_TABLES


@attrs.frozen
class Request:
    """What a command asks for."""

    method: Method
    problem: str
    overrides: Mapping[str, str]
    out: Path | None = None
    seconds: float | None = attrs.field(default=None)
    overwrite: bool = False
    start: Path | Computation | None = None
    source: Source | None = None
    """From Python. Without one, `problem` names a file or an example."""
    quiet: bool = False

    @seconds.validator
    def _check_seconds(self, _: object, seconds: float | None) -> None:
        if seconds is not None and not 0 < seconds < math.inf:
            raise ProblemError(f"--time must be a number of seconds above 0, not {seconds:g}")

    def record(self) -> Record:
        """The checked and expanded problem. Nothing is written yet."""
        source, problem = self.read()
        with located(self.problem):
            document = expanded(problem, self.method.expand(problem, self.seconds))
        return Record(self.method.name, source.self_contained(document), self.seconds)

    def read(self) -> tuple[Source, Problem]:
        for key in self.overrides:
            if (table := key.partition(".")[0]) in {*METHOD_TABLES} - {*self.method.tables}:
                raise ProblemError(f"--set {key}: `{self.method.name}` does not use [{table}]")
        source = self.source or find_source(self.problem)
        with located(self.problem):
            overrides = self.overrides
            if self.start:
                from corrix.runs.earlier_start import started_from

                overrides = started_from(self.start, source, overrides)
            return source, source.read_anew(overrides)

    def folder(self) -> Folder:
        return Folder(self.out) if self.out else Folder.fresh(self.problem)


def rehearse(method: Method, problem: Problem) -> list[str]:
    """What a run would choose, or the refusal with which it would stop before its first step."""
    return list(method.start(problem, None).choices)


def compute(request: Request, started: float) -> tuple[Computation, dict[str, Any]]:
    """Run to the end without a folder, and give the summary too."""
    if request.method is SIMULATE:  # it fills in its own defaults, which a loop need not do twice
        source, problem = request.read()
        record = Record(SIMULATE.name, source.self_contained(problem.document))
    else:
        record = request.record()
        problem = record.source.read({})
    with located(request.problem):
        run = request.method.start(problem, None)
        computation = Computation(record, answered(problem, run), run)
        return computation, finish(computation, started, request.quiet)


def begin(request: Request, started: float) -> Job:
    """Run to the end. `started` is the `time.monotonic()` from which the budget counts."""
    record = request.record()
    ours = request.out is None or not request.out.exists()
    folder = request.folder()
    # Once before the lock puts a file in a folder that is not ours, and once under it.
    folder.require_free(request.overwrite)
    with folder.locked(remove_if_empty=ours):
        folder.require_free(request.overwrite)
        if folder.holds_run:
            with located(request.problem):
                rehearse(request.method, record.source.read({}))
            folder.clear()
        # The archive comes first: from here on, `resume` can rebuild the rest.
        folder.take(record)
        folder.write_source(record.source)
        try:
            with located(request.problem):
                job = Job.of(folder, record, method=request.method)
                drive(job, started, request.quiet)
        except ProblemError:
            if not record.history.count:
                folder.clear()
            raise
    return job


def resume(path: Path, device: str | None, started: float) -> Job:
    folder = Folder(path)
    folder.require_run()
    with folder.locked():
        job = reopen(folder, device)
        folder.write_source(job.record.source, job.record.superseded)
        if job.finished and (folder / SUMMARY).exists() and (folder / REPORT).exists():
            folder.write_history(job.record)
            say(f"{folder} has already finished.")
        else:
            drive(job, started)
    return job
