"""The progress bar: live on a terminal, and a line now and then in a log."""

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from rich.console import Console
from rich.progress import BarColumn, Progress, TaskProgressColumn, TextColumn

from corrix.runs.job import Computation
from corrix.runs.messages import say

_TERMINAL_SECONDS, _LOG_SECONDS = 0.2, 10.0


@contextmanager
def progress_bar(job: Computation, quiet: bool) -> Iterator[Callable[[], None]]:
    """A function to call after each step. It costs a clock reading unless it is time to draw."""
    if quiet:
        yield lambda: None
        return
    console = Console(stderr=True, soft_wrap=True)
    columns = BarColumn(24), TaskProgressColumn(), TextColumn("{task.description}", markup=False)
    # A refresh thread would take the interpreter from the steps.
    bar = Progress(*columns, console=console, auto_refresh=False, disable=not console.is_terminal)
    task = bar.add_task("", total=1)
    told: set[str] = set()
    due = 0.0

    def draw() -> None:
        nonlocal due
        due = time.monotonic() + (_TERMINAL_SECONDS if console.is_terminal else _LOG_SECONDS)
        news = [choice for choice in job.run.choices if choice not in told]
        say(*news)
        told.update(news)
        share = job.run.progress
        if console.is_terminal:
            bar.update(task, completed=share, description=_status(job), refresh=True)
        elif (line := f"[{'#' * int(20 * share):.<20}] {share:4.0%} {_status(job)}") not in told:
            say(line)
            told.add(line)

    def update() -> None:
        if time.monotonic() >= due:
            draw()

    with bar:
        draw()
        yield update
        draw()


def _status(job: Computation) -> str:
    numbers = [f"{name} {value:.4g}" for name, value in job.record.history.latest.items()]
    return "  ".join([f"step {job.run.steps}", f"{job.record.seconds:.0f} s", *numbers[:2]])
