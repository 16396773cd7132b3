"""The folder of a run: its files, and the rule that one command at a time writes there."""

import itertools
import re
import tomllib
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import attrs
from filelock import FileLock, Timeout

from corrix.runs.layout import (
    ARCHIVE,
    COMPARISON_PICTURE,
    EXPORT,
    FRAMES,
    HISTORY,
    PROBLEM,
    RESULTS,
    RUNS,
    SERIES,
    TABLE,
)
from corrix.runs.record import Record
from corrix.runs.sources import INPUTS, Source
from io_archive.atomic import PARTIAL, write_file
from pde_core import ProblemError

_LOCK = ".lock"


@attrs.frozen
class Folder:
    path: Path

    def __truediv__(self, name: str) -> Path:
        return self.path / name

    def __str__(self) -> str:
        return str(self.path)

    @classmethod
    def fresh(cls, problem: str) -> "Folder":
        """Make `runs/NAME`, or else the first of `runs/NAME-2`, `runs/NAME-3`... that is free."""
        RUNS.mkdir(exist_ok=True)
        name = Path(problem).stem
        for number in itertools.count(1):
            path = RUNS / (name if number == 1 else f"{name}-{number}")
            try:
                path.mkdir()
            except FileExistsError:
                continue
            break
        return cls(path)

    @property
    def holds_run(self) -> bool:
        return (self / ARCHIVE).is_file()

    def require_run(self) -> None:
        if self.holds_run:
            return
        if not self.path.is_dir():
            raise ProblemError(f"{self}: there is no such run folder")
        inner = sorted(self.path.glob(f"*/{ARCHIVE}"))
        advice = f"Name one of the runs in it, such as {inner[0].parent}." if inner else _NOT_SAVED
        raise ProblemError(f"{self}: this folder has no {ARCHIVE}. {advice}")

    def record(self) -> Record:
        self.require_run()
        return Record.load(self / ARCHIVE)

    def require_free(self, overwrite: bool) -> None:
        """A new run needs an empty folder, or leave to replace the run that is there."""
        if self.path.exists() and not self.path.is_dir():
            raise ProblemError(f"{self}: this is a file. Give --out a folder.")
        if self.holds_run and not overwrite:
            raise ProblemError(
                f"{self}: this folder already holds a run. Carry on with `corrix resume {self}`, "
                "choose another --out, or replace it with --overwrite."
            )
        others = (p for p in self.path.glob("*") if p.name != _LOCK and not p.match(PARTIAL))
        if not self.holds_run and any(others):
            raise ProblemError(f"{self}: this folder is not empty. Choose another --out.")

    @contextmanager
    def locked(self, remove_if_empty: bool = False) -> Iterator[None]:
        """The system releases the lock when a process dies, so a kill leaves none behind."""
        self.path.mkdir(parents=True, exist_ok=True)
        lock = FileLock(self / _LOCK, timeout=0)
        try:
            lock.acquire()
        except Timeout:
            raise ProblemError(
                f"{self}: another command is writing to this folder. Wait for it, or stop it."
            ) from None
        try:
            for partial in [*self.path.glob(PARTIAL), *(self / FRAMES).rglob(PARTIAL)]:
                with suppress(PermissionError):  # it is open, in a virus scanner
                    partial.unlink()
            yield
        finally:
            try:
                # Under the lock where that is allowed, or it could go from under its next holder.
                if remove_if_empty:
                    self.remove_if_empty()
            except PermissionError:  # Windows removes no lock that anyone holds
                lock.release()
                with suppress(OSError):
                    self.remove_if_empty()
            finally:
                lock.release()

    def write_source(self, source: Source, superseded: Source | None = None) -> None:
        """Write the copies of what the archive holds, and refuse to pass over an edit of one."""
        outdated = _copies(superseded or source)
        for name, data in _copies(source).items():
            path = self / name
            if name != PROBLEM and path != self / INPUTS / path.name:
                raise ProblemError(f"{self / ARCHIVE}: the input '{name}' is not in {INPUTS}/")
            lines = path.read_bytes().splitlines() if path.exists() else None
            if lines == data.splitlines():
                continue
            if lines not in (None, outdated.get(name, data).splitlines()):
                raise ProblemError(
                    f"{path}: this file was edited, but a run can only carry on as it began. "
                    "Start a new run from it, or move it away to resume."
                )
            path.parent.mkdir(exist_ok=True)
            write_file(path, data)

    def write_history(self, record: Record, patient: bool = True) -> None:
        """Bring it up to date, or raise `FileInUse`: on Windows, a spreadsheet may have it open."""
        path, table = self / HISTORY, record.history.as_csv()
        if not (path.exists() and path.read_bytes() == table):
            write_file(path, table, patient)

    def clear(self) -> None:
        """Remove what the run wrote, and nothing else. It is a run until the archive goes."""
        results = [self / name for name in RESULTS]
        if (self / EXPORT / SERIES).is_file():
            results += [*self.exported_frames(), self / EXPORT / TABLE, self / EXPORT / SERIES]
        inside = [self / name for name in (EXPORT, INPUTS, FRAMES)]
        leftovers = [
            path for part in inside for name in (_LOCK, PARTIAL) for path in part.glob(name)
        ]
        frames = (self / FRAMES).glob("*.frame")
        for path in (*results, *self._named_in_archive(), self / PROBLEM, *leftovers, *frames):
            if not path.is_dir():
                path.unlink(missing_ok=True)
        for part in inside:
            with suppress(OSError):  # it holds something else
                part.rmdir()
        (self / ARCHIVE).unlink(missing_ok=True)

    def exported_frames(self) -> list[Path]:
        """The files of the series in `export/`."""
        series = self / EXPORT / SERIES
        text = series.read_text("utf-8", "replace") if series.is_file() else ""
        return [series.with_name(name) for name in re.findall(r'"(solution_\d+\.vt[ru])"', text)]

    def _named_in_archive(self) -> Iterator[Path]:
        """The files that only some runs write. An input that was edited is the user's."""
        try:
            record = Record.load(self / ARCHIVE)
        except ProblemError:
            return
        if record.method == "hybrid":
            yield self / COMPARISON_PICTURE
        for source in filter(None, (record.source, record.superseded)):
            for path in (self / INPUTS).glob("*"):
                data = source.files.get(f"{INPUTS}/{path.name}")
                if data is not None and path.is_file() and path.read_bytes() == data:
                    yield path

    def take(self, record: Record) -> None:
        """Store a new run, with names for its inputs that no file of the user's has."""
        if taken := [f"{INPUTS}/{path.name}" for path in (self / INPUTS).glob("*")]:
            document = tomllib.loads(record.source.text)
            record.source = record.source.self_contained(document, taken)
        record.save(self / ARCHIVE)

    def remove_if_empty(self) -> None:
        if all(path.name == _LOCK for path in self.path.iterdir()):
            (self / _LOCK).unlink(missing_ok=True)
            self.path.rmdir()


def _copies(source: Source) -> dict[str, bytes]:
    return {PROBLEM: source.text.encode(), **source.files}


_NOT_SAVED = "If a run was stopped before it could save anything, start it again."
