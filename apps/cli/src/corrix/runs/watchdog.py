"""A small process that stands in for the command's threads while they cannot run.

Some native calls keep Python's interpreter lock for as long as they take: the set-up of algebraic
multigrid, and several of SciPy's LAPACK routines. This file imports only the standard library,
since the watchdog runs it as a script.
"""

import os
import select
import signal
import socket
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress

TICK_SECONDS = 1.0
_STUCK_SECONDS = 4.0
"""With no tick for this long, the command can no longer show its progress."""
_KILL_SECONDS = 2.5
"""After a signal. A command whose threads can run has ended itself a second earlier."""


@contextmanager
def watchdog(heard: socket.socket, farewell: str) -> Iterator[Callable[[], None]]:
    """A function to call every `TICK_SECONDS`. `heard` becomes readable at a signal."""
    if os.name != "posix":  # only there can a child inherit the socket
        yield lambda: None
        return
    line = [sys.executable, "-I", "-S", __file__, str(heard.fileno()), str(os.getpid()), farewell]
    # It inherits the mask, and so outlasts a signal to the whole group.
    mask = signal.pthread_sigmask(signal.SIG_BLOCK, {signal.SIGINT, signal.SIGTERM})
    try:
        process = subprocess.Popen(line, 0, stdin=subprocess.PIPE, pass_fds=[heard.fileno()])
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, mask)

    def tick() -> None:
        assert process.stdin is not None
        with suppress(BrokenPipeError):
            process.stdin.write(b".")

    with process:
        try:
            yield tick
        finally:
            process.kill()


def _watch(heard: int, command: int, farewell: str) -> None:
    ticks = sys.stdin.fileno()
    while heard not in (ready := select.select([heard, ticks], [], [], _STUCK_SECONDS)[0]):
        if not ready:
            print("Still in one long call to a library.", file=sys.stderr)
        elif not os.read(ticks, 1):
            return
    deadline = time.monotonic() + _KILL_SECONDS
    while select.select([ticks], [], [], max(deadline - time.monotonic(), 0))[0]:
        if not os.read(ticks, 1):
            return
    os.kill(command, signal.SIGKILL)
    print(f"\n{farewell}", file=sys.stderr)


if __name__ == "__main__":
    _watch(int(sys.argv[1]), int(sys.argv[2]), sys.argv[3])
