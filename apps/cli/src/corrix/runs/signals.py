"""Ctrl-C and SIGTERM, put off for a moment so that the step in hand can end and be saved.

Python runs a signal's handler only between two of its own instructions, which a factorisation can
keep minutes apart. The wakeup socket hears of the signal at once, so a thread listens there.
"""

import os
import signal
import socket
import sys
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from typing import NoReturn

from corrix.runs.messages import say
from corrix.runs.watchdog import TICK_SECONDS, watchdog

STOPPING = signal.SIGINT, signal.SIGTERM
GRACE_SECONDS = 1.5
"""For the step in hand and its checkpoint. The exit must fit into the rest of three seconds."""


def stop(number: int) -> NoReturn:
    """End as the signal would have."""
    raise KeyboardInterrupt if number == signal.SIGINT else SystemExit(128 + number)


@contextmanager
def deferred_signals(farewell: str = "") -> Iterator[list[int]]:
    """The signals received so far. After one, leaving the block says `farewell` and stops.

    A second signal, or the end of the grace, cuts the block short wherever it is. If the signal
    would have ended the process, so does that; otherwise it raises as soon as Python runs again.
    """
    received: list[int] = []
    if threading.current_thread() is not threading.main_thread():
        yield received
        return
    fatal = {number for number in STOPPING if signal.getsignal(number) == signal.SIG_DFL}
    ended, began = threading.Event(), time.time()

    def receive(number: int, _: object) -> None:
        received.append(number)
        if len(received) > 1 and not ended.is_set():
            stop(number)

    def cut_short(number: int) -> None:
        if number in fatal:
            _end_process(number, farewell, began)
        received.append(number)  # in a native call, the handler has yet to see the first
        signal.raise_signal(number)

    try:
        with ExitStack() as undo:
            wakeup, heard = map(undo.enter_context, socket.socketpair())
            wakeup.setblocking(False)
            undo.callback(signal.set_wakeup_fd, signal.set_wakeup_fd(wakeup.fileno()))
            for number in STOPPING:
                undo.callback(signal.signal, number, signal.signal(number, receive))
            is_command = signal.SIGINT in fatal
            tick = undo.enter_context(watchdog(heard, farewell)) if is_command else lambda: None
            listener = threading.Thread(target=_listen, args=(heard, ended, tick, cut_short))
            listener.start()
            undo.callback(listener.join)
            undo.callback(wakeup.shutdown, socket.SHUT_WR)
            undo.callback(ended.set)
            yield received
    finally:
        if received:
            if farewell:
                say(farewell)
            stop(received[0])


def _listen(
    heard: socket.socket,
    ended: threading.Event,
    tick: Callable[[], None],
    cut_short: Callable[[int], None],
) -> None:
    heard.settimeout(TICK_SECONDS)
    while not ended.is_set():
        try:
            news = heard.recv(1, socket.MSG_PEEK)  # it stays there for the watchdog to see
        except TimeoutError:
            tick()
            continue
        if not news or news[0] not in STOPPING:
            heard.recv(1)
        elif not ended.wait(GRACE_SECONDS):
            cut_short(news[0])
            return


def _end_process(number: int, farewell: str, began: float) -> NoReturn:
    """With the compilers and runs that it has started since `began`. No file is left half-made."""
    try:
        import psutil

        for child in psutil.Process().children(recursive=True):
            with suppress(psutil.Error):
                if child.create_time() >= began - 1:  # Linux rounds it down by up to a second
                    child.kill()
        print(f"\n{farewell}", file=sys.__stderr__, flush=True)
    finally:
        os._exit(128 + number)
