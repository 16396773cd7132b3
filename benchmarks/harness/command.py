"""Run `corrix` as a user does, and read what it leaves."""

import io
import json
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import attrs
import numpy as np
from numpy.typing import NDArray

PROBLEMS = Path(__file__).resolve().parents[1] / "problems"


@attrs.frozen
class Outcome:
    code: int
    seconds: float
    """The whole command, on the wall clock."""
    peak_megabytes: float
    stdout: str
    stderr: str


def corrix(*arguments: object, accept: Sequence[int] = (0, 3)) -> Outcome:
    """Run the command. An exit code outside `accept` raises, with the command's message."""
    line = [sys.executable, "-m", "corrix", *map(str, arguments)]
    with tempfile.TemporaryFile("w+") as out, tempfile.TemporaryFile("w+") as err:
        start = time.perf_counter()
        with subprocess.Popen(line, stdout=out, stderr=err) as process:
            _, status, usage = os.wait4(process.pid, 0)
        seconds = time.perf_counter() - start
        out.seek(0)
        err.seek(0)
        code = os.waitstatus_to_exitcode(status)
        outcome = Outcome(code, seconds, usage.ru_maxrss / 1024, out.read(), err.read())
    if code not in accept:
        raise RuntimeError(f"{' '.join(line[2:])} exited with {code}:\n{outcome.stderr[-4000:]}")
    return outcome


def summary(folder: Path) -> dict[str, Any]:
    return dict(json.loads((folder / "summary.json").read_bytes()))


def fields_at(
    folder: Path, coordinates: Sequence[str], points: NDArray[np.float64]
) -> NDArray[np.float64]:
    """The fields `(n, fields)` of a run at `points` `(n, len(coordinates))`, by `corrix eval`."""
    with tempfile.TemporaryDirectory() as scratch:
        file = Path(scratch) / "points.csv"
        np.savetxt(file, points, delimiter=",", header=",".join(coordinates), comments="")
        text = corrix("eval", folder, "--points", file, accept=[0]).stdout
    return np.loadtxt(io.StringIO(text), delimiter=",", skiprows=1, ndmin=2)[:, len(coordinates) :]
