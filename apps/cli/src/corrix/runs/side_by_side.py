"""Independent runs in one folder, on all the cores with one thread each."""

import gc
import json
import math
import os
import queue
import subprocess
import sys
import threading
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress

import attrs

from corrix.methods.registry import SOLVE
from corrix.runs.driver import SPARE
from corrix.runs.folder import Folder
from corrix.runs.launch import Request
from corrix.runs.layout import SUMMARY, SWEEP, SWEEP_PICTURE, SWEEP_PLAN
from corrix.runs.messages import say
from corrix.runs.record import Record
from corrix.runs.signals import deferred_signals
from pde_core import ProblemError
from pde_core.runtime.machine import cores

_POLL_SECONDS = 0.05
_DONE = "Ready for another run."


def one_of(request: Request, count: int, started: float) -> Request:
    """The request for each of `count` runs: one thread, and its share of any budget."""
    seconds = request.seconds
    if seconds is not None:
        # Comparing the runs takes about as long again as starting did.
        left = max((1 - SPARE) * seconds - 2 * (time.monotonic() - started), seconds / 2)
        seconds = left / math.ceil(count / cores())
    threads = {"training.threads": "1"} if request.method is SOLVE else {}
    return attrs.evolve(request, overrides={**threads, **request.overrides}, seconds=seconds)


@contextmanager
def emptied(
    folder: Folder, earlier: Sequence[Folder], names: Sequence[str], overwrite: bool
) -> Iterator[None]:
    """Lock `folder` for runs of these `names`, in place of the `earlier` ones in it."""
    if earlier and not overwrite:
        raise ProblemError(
            f"{folder}: this folder already holds runs. Carry on with `corrix resume {folder}`, "
            "choose another --out, or replace them with --overwrite."
        )
    # Once before the lock puts a file in a folder that is not ours, and once under it.
    if not earlier:
        folder.require_free(overwrite)
    with folder.locked():
        if not earlier:
            folder.require_free(overwrite)
        for name in names:
            Folder(folder / name).require_free(overwrite=Folder(folder / name) in earlier)
        if folder.holds_run:
            folder.clear()
        for name in (SUMMARY, SWEEP, SWEEP_PICTURE):
            (folder / name).unlink(missing_ok=True)
        for old in earlier:
            with old.locked(remove_if_empty=True):
                old.clear()
        (folder / SWEEP_PLAN).unlink(missing_ok=True)
        yield


def store(folder: Folder, records: Mapping[str, Record]) -> None:
    for name, record in records.items():
        (folder / name).mkdir(exist_ok=True)
        Folder(folder / name).take(record)


def finish_all(
    folder: Folder, runs: Sequence[Folder], device: str | None, ended: Callable[[Folder], None]
) -> dict[Folder, str]:
    """Resume `runs`, and call `ended` after each. Of those that did not finish, give the cause."""
    waiting: queue.SimpleQueue[Folder] = queue.SimpleQueue()
    done: queue.SimpleQueue[tuple[Folder, list[str]]] = queue.SimpleQueue()
    for run in runs:
        waiting.put(run)
    options = ["--device", device] if device else []
    workers = [_Worker(waiting, done, options) for _ in range(min(len(runs), cores()))]
    said: dict[Folder, list[str]] = {}
    with deferred_signals(f"Stopped. Carry on with all runs with: corrix resume {folder}") as heard:
        try:
            for worker in workers:
                worker.start()
            while len(said) < len(runs) and not heard:
                with suppress(queue.Empty):
                    run, lines = done.get(timeout=_POLL_SECONDS)
                    known = {line for each in said.values() for line in each}
                    say(*(s for s in lines if s.startswith("warning:") and s not in known))
                    said[run] = lines
                    ended(run)
        finally:
            for worker in workers:
                worker.stop()
            for worker in workers:
                worker.join()
    return {run: said[run][-1] for run in runs if not (run / SUMMARY).exists()}


def serve(run: Callable[[Sequence[str]], int]) -> None:
    """In a worker's process: run each command line that comes, and so import torch only once."""
    for line in sys.stdin:
        run(json.loads(line))
        gc.collect(1)
        say(_DONE)


class _Worker(threading.Thread):
    """It hands runs to a process of its own, and starts another if that one dies."""

    def __init__(
        self,
        waiting: "queue.SimpleQueue[Folder]",
        done: "queue.SimpleQueue[tuple[Folder, list[str]]]",
        options: Sequence[str],
    ) -> None:
        super().__init__(daemon=True)
        self._waiting, self._done, self._options = waiting, done, options
        self._process: subprocess.Popen[str] | None = None
        self._lock, self._stopping = threading.Lock(), False

    def run(self) -> None:
        with suppress(queue.Empty):
            while not self._stopping:
                run = self._waiting.get_nowait()
                try:
                    self._done.put((run, self._finish(run)))
                except OSError as error:
                    self._done.put((run, [f"Its process could not be run: {error.strerror}."]))
        self._close()

    def stop(self) -> None:
        """A run in hand saves itself."""
        with self._lock:
            self._stopping = True
            if process := self._process:
                process.terminate()

    def _finish(self, run: Folder) -> list[str]:
        """What the run said."""
        with self._lock:
            if self._stopping:
                return []
            process = self._process = self._process or _started()
        assert process.stdin and process.stdout
        with suppress(BrokenPipeError):
            command = json.dumps(["resume", *self._options, "--", str(run)])
            print(command, file=process.stdin, flush=True)
        lines: list[str] = []
        for line in process.stdout:
            if line.strip() == _DONE:
                return lines
            lines.append(line.strip())
        self._close()
        last = f", after saying: {lines[-1]}" if lines else "."
        return [*lines, f"Its process ended with code {process.returncode}{last}"]

    def _close(self) -> None:
        if self._process:
            self._process.communicate()
            self._process = None


def _started() -> "subprocess.Popen[str]":
    settings = {"OMP_NUM_THREADS": "1", "TTY_COMPATIBLE": "0", "PYTHONIOENCODING": "utf-8"}
    return subprocess.Popen(
        [sys.executable, "-P", "-m", "corrix", "worker"],
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        encoding="utf-8",
        errors="replace",
        env=os.environ | settings,
        # In its own session a run hears of Ctrl-C once, from here, and can save.
        start_new_session=True,
    )
