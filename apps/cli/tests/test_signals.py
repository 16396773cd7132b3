"""A signal ends a block wherever it is, and a block that takes long is not silent."""

import signal
import subprocess
import sys
import threading

import psutil
import pytest
import scripted_method

from corrix.runs import driver, messages, signals

# Locking a mutex twice is a native call that never returns, and that no signal interrupts.
STUCK = """
import ctypes, signal, subprocess, sys
from corrix.runs import signals
signal.signal(signal.SIGINT, signal.SIG_DFL)
signals.GRACE_SECONDS = 0.1
libc, mutex = getattr(ctypes, sys.argv[1])(None), ctypes.create_string_buffer(64)
libc.pthread_mutex_lock(mutex)
with signals.deferred_signals("Farewell."):
    print(subprocess.Popen(["sleep", "20"], stderr=subprocess.DEVNULL).pid, flush=True)
    libc.pthread_mutex_lock(mutex)
"""
on_linux = pytest.mark.skipif(sys.platform != "linux", reason="it calls Linux's C library")


@pytest.fixture
def stuck():
    """Starts a command and its child. `CDLL` lets go of the interpreter lock, and `PyDLL` not."""
    started = []

    def start(library):
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
        process = subprocess.Popen([sys.executable, "-c", STUCK, library], **pipes)
        started.extend(map(psutil.Process, (process.pid, int(process.stdout.readline()))))
        return process, started[-1]

    yield start
    for process in filter(psutil.Process.is_running, started):
        process.kill()


@on_linux
@pytest.mark.parametrize("number", signals.STOPPING)
def test_a_signal_ends_a_native_call_and_the_compiler_that_it_waits_for(stuck, number):
    process, child = stuck("CDLL")
    process.send_signal(number)
    assert process.communicate(timeout=60)[1].split() == ["Farewell."]
    assert process.returncode == 128 + number
    # A killed process takes a moment to end. Left alone, this one would sleep far longer.
    alive = psutil.wait_procs([child], timeout=2)[1]
    assert all(each.status() == psutil.STATUS_ZOMBIE for each in alive)


@on_linux
def test_a_call_that_keeps_the_interpreter_lock_is_reported_and_ended(stuck):
    process, _ = stuck("PyDLL")
    assert "Still in one long call" in process.stderr.readline()
    process.terminate()
    assert process.wait(timeout=60) == -signal.SIGKILL
    assert process.stderr.read().split() == ["Farewell."]


def forever(*_):
    signal.raise_signal(signal.SIGINT)
    while True:
        threading.Event().wait(0.01)


@pytest.mark.parametrize("place", [(scripted_method.ScriptedRun, "step"), (driver, "summarise")])
def test_a_caller_gets_keyboard_interrupt_from_a_step_or_a_verdict_without_end(
    corrix, scripted, summary, no_pictures, monkeypatch, place
):
    handler = signal.getsignal(signal.SIGINT)
    with monkeypatch.context() as patch:
        patch.setattr(signals, "GRACE_SECONDS", 0.01)
        patch.setattr(*place, forever)
        assert scripted(code=130).err.count("corrix resume run") == 1
    assert signal.getsignal(signal.SIGINT) is handler
    assert signal.set_wakeup_fd(-1) == -1
    corrix("resume", "run")
    assert summary("run")["steps"] == 10


@pytest.mark.parametrize(
    ("place", "words"),
    [
        ((scripted_method.ScriptedRun, "step"), "0% step 0  6 s"),
        ((scripted_method.ScriptedRun, "assess"), "Judging the result, for 6 s"),
    ],
)
def test_progress_is_shown_during_a_long_call(scripted, no_pictures, monkeypatch, place, words):
    call, spoken, seconds = getattr(*place), threading.Event(), [driver.time.monotonic()]

    def slow(*arguments):
        spoken.clear()
        seconds[0] += messages.SILENT_SECONDS + 1
        assert spoken.wait(60)
        return call(*arguments)

    note = messages.note_progress
    monkeypatch.setattr(messages, "note_progress", lambda: (note(), spoken.set()))
    monkeypatch.setattr(messages, "_BEAT_SECONDS", 0.01)
    monkeypatch.setattr(driver.time, "monotonic", lambda: seconds[0])
    monkeypatch.setattr(*place, slow)
    assert words in scripted(steps=1).err
