"""Run `corrix` as a user does, and read what it leaves."""

import io
import json
import os
import resource
import signal
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Container, Mapping, Sequence
from pathlib import Path
from typing import Any

import attrs
import numpy as np
from numpy.typing import NDArray

PROBLEMS = Path(__file__).resolve().parents[1] / "problems"
KILLED = -signal.SIGKILL


@attrs.frozen
class Outcome:
    code: int
    seconds: float
    """The whole command, on the wall clock."""
    processor_seconds: float
    peak_megabytes: float
    stdout: str
    stderr: str


def corrix(
    *arguments: object,
    accept: Container[int] = (0, 3),
    timeout: float | None = None,
    processor_limit: int | None = None,
    environment: Mapping[str, str] | None = None,
) -> Outcome:
    """Run the command. An exit code outside `accept` raises, with the command's message.

    After `timeout` seconds, or `processor_limit` of the processor, it is killed, and its code is
    `KILLED`.
    """
    line = [sys.executable, "-m", "corrix", *map(str, arguments)]
    with tempfile.TemporaryFile("w+") as out, tempfile.TemporaryFile("w+") as err:
        start = time.perf_counter()
        variables = {**os.environ, **(environment or {})}
        with subprocess.Popen(line, stdout=out, stderr=err, env=variables) as process:
            if processor_limit:
                resource.prlimit(process.pid, resource.RLIMIT_CPU, (processor_limit,) * 2)
            watchdog = threading.Timer(timeout or threading.TIMEOUT_MAX, process.kill)
            watchdog.start()
            try:
                _, status, usage = os.wait4(process.pid, 0)
            finally:
                watchdog.cancel()
        seconds = time.perf_counter() - start
        out.seek(0)
        err.seek(0)
        code = os.waitstatus_to_exitcode(status)
        processor = usage.ru_utime + usage.ru_stime
        outcome = Outcome(code, seconds, processor, usage.ru_maxrss / 1024, out.read(), err.read())
    if code not in accept:
        raise RuntimeError(f"{' '.join(line[2:])} exited with {code}:\n{outcome.stderr[-4000:]}")
    return outcome


def summary(folder: Path) -> dict[str, Any]:
    return dict(json.loads((folder / "summary.json").read_bytes()))


def fields_at(
    folder: Path, coordinates: Sequence[str], points: NDArray[np.float64], only: Sequence[str] = ()
) -> NDArray[np.float64]:
    """The fields `(n, fields)` of a run at `points` `(n, len(coordinates))`, by `corrix eval`."""
    with tempfile.TemporaryDirectory() as scratch:
        file = Path(scratch) / "points.csv"
        np.savetxt(file, points, delimiter=",", header=",".join(coordinates), comments="")
        text = corrix("eval", folder, "--points", file, accept=[0]).stdout
    header = text.partition("\n")[0].split(",")
    columns = [header.index(name) for name in only or header[len(coordinates) :]]
    return np.loadtxt(io.StringIO(text), delimiter=",", skiprows=1, ndmin=2, usecols=columns)
