"""The progress bar: live on a terminal, and a line now and then in a log."""

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from rich.console import Console
from rich.progress import BarColumn, Progress, TaskProgressColumn, TextColumn

from corrix.runs.job import Computation
from corrix.runs.messages import SILENT_SECONDS, heartbeat, is_silent, note_progress, say

_READING_SECONDS = 0.2


class _Bar:
    """The run is read between steps only. What was read is drawn during a long step too."""

    def __init__(self, job: Computation, clock: Callable[[], float]) -> None:
        self._job, self._clock = job, clock
        self.console = console = Console(stderr=True, soft_wrap=True)
        text = TextColumn("{task.description}", markup=False)
        columns = BarColumn(24), TaskProgressColumn(), text
        self.live = Progress(
            *columns, console=console, auto_refresh=False, disable=not console.is_terminal
        )
        self._task = self.live.add_task("", total=1)
        self._told: set[str] = set()
        self._reading: tuple[float, int, list[str]] = (0.0, 0, [])
        self._reading_due = self._choices_due = 0.0

    def read(self, now_anyway: bool = False) -> None:
        run, now = self._job.run, time.monotonic()
        if now_anyway or now >= self._reading_due:
            latest = self._job.record.history.latest.items()
            self._reading = run.progress, run.steps, [f"{k} {v:.4g}" for k, v in latest][:2]
            self._reading_due = now + _READING_SECONDS
        if now_anyway or now >= self._choices_due:
            news = [choice for choice in run.choices if choice not in self._told]
            say(*news)
            self._told.update(news)
            self._choices_due = now + SILENT_SECONDS

    def draw(self) -> None:
        share, steps, numbers = self._reading
        status = "  ".join([f"step {steps}", f"{self._clock():.0f} s", *numbers])
        if self.console.is_terminal:
            self.live.update(self._task, completed=share, description=status, refresh=True)
            note_progress()
        elif (line := f"[{'#' * int(20 * share):.<20}] {share:4.0%} {status}") not in self._told:
            say(line)
            self._told.add(line)

    def beat(self) -> None:
        if self.console.is_terminal or is_silent():
            self.draw()


@contextmanager
def progress_bar(
    job: Computation, clock: Callable[[], float], quiet: bool
) -> Iterator[Callable[[], None]]:
    """A function to call after each step. It mostly costs one reading of the clock."""
    if quiet:
        yield lambda: None
        return
    bar = _Bar(job, clock)
    bar.read()
    with bar.live:
        bar.console.show_cursor()  # a process that is cut short could not bring it back
        bar.draw()
        with heartbeat(bar.beat):
            yield bar.read
        bar.read(now_anyway=True)
        bar.draw()
