"""A run together with its problem, its record and its folder."""

import functools
from collections.abc import Callable, Mapping
from pathlib import Path

import attrs

from corrix.runs.folder import ARCHIVE, FRAMES, HISTORY, Folder
from corrix.runs.messages import say
from corrix.runs.record import Record
from io_archive.atomic import write_file
from pde_core.errors import ProblemError, located
from pde_core.problem import Problem
from pde_core.running import Assessment, Run, Solution
from pde_core.runtime.parameters import Pinned, middles


@attrs.frozen
class Computation:
    """A run that lives in memory alone."""

    record: Record
    problem: Problem
    run: Run

    @property
    def failed(self) -> bool:
        return self.record.failure is not None

    @property
    def finished(self) -> bool:
        return self.run.done or self.failed

    def pinned(self, values: Mapping[str, float] | None = None) -> tuple[Problem, Solution]:
        """The result with each of `[parameters]` at one value: by default, the middle one."""
        domain, solution = self.problem.domain, self.run.solution()
        if not domain.parameters:
            return self.problem, solution
        held = middles(domain) | dict(values or {})
        pinned = Pinned(solution, domain, held)
        return self.record.source.read({name: repr(value) for name, value in held.items()}), pinned

    @functools.cached_property
    def assessment(self) -> Assessment:
        """The finished run's own, with its companions pinned like the result."""
        assessment, domain = self.run.assess(), self.problem.domain
        if not domain.parameters:
            return assessment
        companions = tuple(
            attrs.evolve(each, solution=Pinned(each.solution, domain, middles(domain)))
            for each in assessment.companions
        )
        return attrs.evolve(assessment, companions=companions)

    def save(self) -> None:
        """There is nowhere to save to."""

    def __deepcopy__(self, _: object) -> "Computation":
        """Copies of a result share the run, which has ended."""
        return self

    def __reduce__(self) -> tuple[Callable[[Record], "Computation"], tuple[Record]]:
        """A network can be pickled, but its trainer only as a state."""
        return _restored, (attrs.evolve(self.record, state=self.run.state_dict()),)


@attrs.frozen
class Job(Computation):
    """A run that is kept in a folder."""

    folder: Folder

    @classmethod
    def of(cls, folder: Folder, record: Record, device: str | None = None) -> "Job":
        """The run where `record` left it, on `device` or else on the one that it began on."""
        problem = record.source.read(record.method.on_device(device) if device else {})
        run = record.method.start(problem, folder / FRAMES)
        if record.state is not None:
            try:
                run.load_state_dict(record.state)
            except (LookupError, TypeError, RuntimeError) as error:
                raise ProblemError(f"the saved state is incomplete ({error!r})") from error
        return cls(record, problem, run, folder)

    def save(self) -> None:
        self.record.state = self.run.state_dict()
        self.record.save(self.folder / ARCHIVE)
        write_file(self.folder / HISTORY, self.record.history.as_csv())


def _restored(record: Record) -> Computation:
    problem = record.source.read({})
    run = record.method.start(problem, None)
    run.load_state_dict(record.state or {})
    return Computation(record, problem, run)


def reopen(folder: Folder, device: str | None) -> Job:
    folder.require_run()
    record = Record.load(folder / ARCHIVE)
    with located(str(folder / ARCHIVE)):
        return Job.of(folder, record, device)


def result_in(path: Path, device: str | None = "cpu") -> Job:
    """A run to read from, with a warning if it is no finished result. This takes no lock."""
    job = reopen(Folder(path), device)
    if job.record.failure is not None:
        say(f"warning: {path} failed, and this is its last good state: {job.record.failure}")
    elif not job.finished:
        say(f"warning: {path} is not finished, and this is its state at step {job.run.steps}.")
    return job
