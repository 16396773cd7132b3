"""The one loop that steps any run: time budget, checkpoints, signals, and then the results."""

import time
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, nullcontext
from typing import Any

from corrix.runs.garbage import loading
from corrix.runs.job import Computation, Job
from corrix.runs.layout import SUMMARY
from corrix.runs.messages import say, working
from corrix.runs.progress import progress_bar
from corrix.runs.record import Record
from corrix.runs.signals import deferred_signals, stop
from corrix.runs.summary import summarise
from corrix.runs.summary_file import describe, write_summary
from corrix.runs.threads import threads
from corrix.runs.torchrun import invite
from io_archive import FileInUse
from pde_core import Diverged
from pde_core.ranks import Ranks

CHECKPOINT_SECONDS = 2.0
CHECKPOINT_SHARE = 0.01
"""Large states are saved less often, so that saving takes at most this share of the time."""
SPARE = 0.03
"""Of a budget, for a last step that runs over."""


def drive(job: Job, started: float, quiet: bool = False) -> None:
    """Step `job` to its end and write its results. This sitting began at `started`."""
    clock = _clock(job.record, started)
    if not quiet:
        say(f"{job.problem.title}: {job.record.method}, in {job.folder}")
    farewell = f"Stopped. Carry on with: corrix resume {job.folder}"
    with threads(job.run.threads), deferred_signals(farewell) as signals:
        _advance(job, clock, signals, quiet)
        with _stage("Judging the result", quiet):
            summary = summarise(job)
        try:
            with _stage("Drawing the pictures", quiet):
                with loading():
                    from corrix.report.page import write_report

                write_report(job, summary | {"seconds": clock()})
        finally:
            summary["seconds"] = round(clock(), 3)
            write_summary(job.folder / SUMMARY, summary)
    try:
        job.folder.write_history(job.record)
    except FileInUse as error:
        say(f"warning: {error.filename}: {error.strerror}. `corrix resume` brings it up to date.")
    if not quiet:
        say(*describe(summary), f"The results and pictures are in {job.folder}")


def finish(computation: Computation, started: float, quiet: bool) -> dict[str, Any]:
    """Step `computation` to its end, and return its summary.

    There is nothing to save, so signals are not put off.
    """
    clock = _clock(computation.record, started)
    with threads(computation.run.threads):
        _advance(computation, clock, (), quiet)
        with _stage("Judging the result", quiet):
            summary = summarise(computation) | {"seconds": round(clock(), 3)}
    if not quiet:
        say(*describe(summary))
    return summary


def _stage(activity: str, quiet: bool) -> AbstractContextManager[None]:
    return nullcontext() if quiet else working(activity)


def _clock(record: Record, started: float) -> Callable[[], float]:
    earlier = record.seconds
    return lambda: earlier + time.monotonic() - started


def _advance(
    job: Computation, clock: Callable[[], float], signals: Sequence[int], quiet: bool
) -> None:
    run, record, ranks = job.run, job.record, Ranks.of_group()
    share_spent = _schedule(record, clock())
    record.seconds = clock()
    with progress_bar(job, clock, quiet) as show_progress:
        due = _checkpoint(job, clock)
        if isinstance(job, Job):
            invite(job, ranks)
        while not (job.finished or signals):
            record.spent = share_spent(record.seconds)
            try:
                row = run.step(ranks.told(record.spent))
            except Diverged as error:
                record.failure = str(error) or "The numbers are no longer finite."
                break
            record.seconds = clock()
            if row:
                record.history.add({"step": run.steps, "seconds": round(record.seconds, 3), **row})
            show_progress()
            if record.seconds >= due:
                due = _checkpoint(job, clock)
        job.save()
    if signals:
        stop(signals[0])


def _checkpoint(job: Computation, clock: Callable[[], float]) -> float:
    """Save, and return when the next checkpoint is due."""
    before = clock()
    try:
        job.save()
    except FileInUse:  # the last one stands until the reader has closed it
        return clock() + CHECKPOINT_SECONDS
    return clock() + max(CHECKPOINT_SECONDS, (clock() - before) / CHECKPOINT_SHARE)


def _schedule(record: Record, now: float) -> Callable[[float], float]:
    """The share of the budget that is spent at each time: 1 when only the results remain to do."""
    if record.budget is None:
        return lambda _: 0.0
    # Judging, drawing and exiting take under twice as long as starting did, on any machine.
    reserve = min(2 * (now - record.seconds) + SPARE * record.budget, record.budget / 3)
    spent, span = record.spent, record.budget - reserve - now
    return lambda seconds: min(spent + (1 - spent) * (seconds - now) / span, 1) if span > 0 else 1
