"""Words for the person at the terminal. Results go to stdout, and everything else to stderr."""

import sys
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager

SILENT_SECONDS = 5.0
"""After so long without a word, whatever is at work says so."""
_BEAT_SECONDS = 0.5


class _Listener:
    """There is one stderr, so there is one of these."""

    def __init__(self) -> None:
        self.last_told = time.monotonic()
        self.speakers: list[Callable[[], None]] = []


_listener = _Listener()


def say(*lines: str) -> None:
    for line in lines:
        print(f"{line}\n", end="", file=sys.stderr, flush=True)  # in one piece, from any thread
        note_progress()


def note_progress() -> None:
    _listener.last_told = time.monotonic()


def is_silent() -> bool:
    return time.monotonic() - _listener.last_told >= SILENT_SECONDS


@contextmanager
def heartbeat(speak: Callable[[], None]) -> Iterator[None]:
    """A thread calls `speak` twice a second, except while a heartbeat inside this one lasts."""
    ended = threading.Event()

    def beat() -> None:
        while not ended.wait(_BEAT_SECONDS):
            if _listener.speakers[-1] is speak:
                speak()

    thread = threading.Thread(target=beat, daemon=True)
    _listener.speakers.append(speak)
    thread.start()
    try:
        yield
    finally:
        ended.set()
        thread.join()
        _listener.speakers.remove(speak)


def working(activity: str) -> AbstractContextManager[None]:
    """Name `activity` whenever the block has been silent for long."""
    began = time.monotonic()

    def speak() -> None:
        if is_silent():
            say(f"{activity}, for {time.monotonic() - began:.0f} s so far.")

    return heartbeat(speak)
