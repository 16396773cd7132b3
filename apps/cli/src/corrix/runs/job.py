"""A run together with its problem, its record and its folder."""

import functools
from collections.abc import Callable, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Protocol, runtime_checkable

import attrs
import numpy as np
from numpy.typing import ArrayLike

from corrix.methods.registry import Method, method_named
from corrix.runs.folder import Folder
from corrix.runs.layout import ARCHIVE, FRAMES
from corrix.runs.messages import say
from corrix.runs.record import Record
from io_archive import FileInUse
from pde_core import (
    Assessment,
    Problem,
    ProblemError,
    Run,
    Solution,
    Verdict,
    judge,
    located,
    pinned,
)
from pde_core.runtime.parameters import Pinned, middles


@runtime_checkable
class _AtOneValue(Protocol):
    """A run whose solution is for one value of each of `[parameters]`."""

    @property
    def values(self) -> Mapping[str, float]: ...


def held_by(run: Run) -> Mapping[str, float]:
    return run.values if isinstance(run, _AtOneValue) else {}


def require_held(run: Run, asked: Mapping[str, ArrayLike]) -> None:
    """Refuse values of the parameters that are not those of `run`."""
    for name, value in held_by(run).items():
        if not np.allclose(asked.get(name, value), value, rtol=1e-6, atol=0):
            raise ProblemError(
                f"this run is at {name} = {value:.7g}. For another value, use"
                f" `corrix hybrid run --set {name}=...`."
            )


def answered(problem: Problem, run: Run) -> Problem:
    """The problem that the solution of `run` belongs to."""
    return pinned(problem, held_by(run))


@attrs.frozen
class Computation:
    """A run that lives in memory alone."""

    record: Record
    problem: Problem
    run: Run

    @property
    def method(self) -> Method:
        return method_named(self.record.method)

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
        solution = Pinned(solution, domain, held)
        return pinned(self.problem, held), solution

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

    @functools.cached_property
    def verdict(self) -> Verdict:
        return judge(*self.pinned(), self.assessment)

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
    def of(
        cls, folder: Folder, record: Record, device: str | None = None, method: Method | None = None
    ) -> "Job":
        """The run where `record` left it, on `device` or else on the one that it began on.

        `method` is the record's own, with the objects that Python gave it.
        """
        method = method or method_named(record.method)
        problem = record.source.read(method.on_device(device) if device else {})
        record.restore(run := method.start(problem, folder / FRAMES))
        return cls(record, answered(problem, run), run, folder)

    def save(self) -> None:
        self.record.state = self.run.state_dict()
        self.record.save(self.folder / ARCHIVE)
        with suppress(FileInUse):  # a later checkpoint catches up
            self.folder.write_history(self.record, patient=False)


def _restored(record: Record) -> Computation:
    problem = record.source.read({})
    record.restore(run := method_named(record.method).start(problem, None))
    return Computation(record, answered(problem, run), run)


def reopen(folder: Folder, device: str | None) -> Job:
    record = folder.record()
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
