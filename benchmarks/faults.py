"""Stop runs at random moments, resume them, and compare them with runs that were left alone.

Each sitting is forked from this process, which has imported everything, so that the moments fall
in a command's work and not in its start. It saves after every step, so that many fall in a write.
"""

import itertools
import math
import os
import random
import signal
import sys
import tempfile
import time
import traceback
from collections.abc import Sequence
from contextlib import chdir, redirect_stderr
from pathlib import Path
from typing import NoReturn

import attrs
import psutil
import torch

import corrix
from benchmarks.harness.command import summary
from benchmarks.harness.tables import Scorecard, chosen_cases
from corrix.__main__ import main as corrix_main
from corrix.commands import cli
from corrix.runs import driver
from corrix.runs.record import Record
from io_archive.tables import read_csv
from pde_solvers.simulation import integrating

STOPS = 100
MOST_SECONDS = 3.0
"""From a signal to the exit."""
_POLL_SECONDS = 0.003
_FIRST_SHARE, _GROWTH = 0.15, 1.15
"""Of an unbroken run: how long a first sitting may be. Each later one may be so much longer."""

_BURGERS = """
fields = ["u"]
equations = ["u_t + u*u_x = u_xx/20"]
domain = { x = [0, 1], t = [0, 1], periodic = ["x"] }
conditions = { initial = "u = sin(2*pi*x)" }
"""
_SWITCHED = _BURGERS.replace("u_xx/20", "u_xx/20 + where(sin(15*t) > 0, cos(2*pi*x), 0)")
_PLATE = """
fields = ["u"]
equations = ["-lap(u) = 10 - u^3"]
domain = { x = [0, 1], y = [0, 1] }
conditions = { boundary = "u = 0" }
"""
_COOLING_PLATE = """
fields = ["u"]
equations = ["u_t = lap(u)/20 - u^3"]
domain = { x = [0, 1], y = [0, 1], t = [0, 1] }
conditions = { initial = "u = sin(pi*x)*sin(pi*y)", boundary = "u = 0" }
training = { target = 1e-3 }
"""
_PATCHWORK = "solve --set=network.kind=patchwork"
CASES = {
    "deep": (_BURGERS, "solve --steps=8 --set=network.features=6 --set=network.hidden=[6]"),
    "patchwork": (_PLATE, f"{_PATCHWORK} --steps=4"),
    "patchwork-windows": (_BURGERS, f"{_PATCHWORK} --set=training.target=1e-4"),
    "patchwork-implicit": (_COOLING_PLATE, f"{_PATCHWORK} --set=network.degree=6"),
    "simulate": (_BURGERS, "simulate --cells=32 --dt=0.01"),
    "simulate-implicit": (_SWITCHED, "simulate --set=simulate.solver=volumes --cells=32"),
    "hybrid": (
        _BURGERS + "hybrid = { cells = 16, fine_cells = 32, dt = 0.025, trajectories = 2 }",
        "hybrid train --steps=10 --set=hybrid.width=4 --set=hybrid.unroll=2",
    ),
}


@attrs.frozen
class Sitting:
    processor_seconds: float
    seconds_to_stop: float | None
    """On the wall clock, or None if the command ended by itself."""


def result(folder: Path) -> object:
    """Everything about a run that should not depend on how often it was stopped."""
    history, fields = read_csv((folder / "history.csv").read_bytes()), corrix.load(folder)
    points = torch.rand(200, len(fields.coordinates), generator=torch.Generator().manual_seed(0))
    return (
        {name: column.tobytes() for name, column in history.items() if name != "seconds"},
        {key: value for key, value in summary(folder).items() if key != "seconds"},
        fields(points.double()).numpy(force=True).tobytes(),
        sorted(path.relative_to(folder) for path in folder.rglob("*")),
    )


def sitting(arguments: Sequence[str], work: float = math.inf, number: int = 0) -> Sitting:
    """Signal the command after `work` processor seconds. Any ending but a clean one raises."""
    with tempfile.TemporaryFile("w+") as log:
        if not (child := os.fork()):
            _be_the_command(arguments, log.fileno())
        process, signalled = psutil.Process(child), None
        while not (ended := os.wait4(child, os.WNOHANG))[0]:
            if signalled is None and sum(process.cpu_times()[:2]) > work:
                os.killpg(child, number)  # to the group, as a terminal or a scheduler sends it
                signalled = time.monotonic()
            time.sleep(_POLL_SECONDS)
        waited = None if signalled is None else time.monotonic() - signalled
        log.seek(0)
        messages, code = log.read(), os.waitstatus_to_exitcode(ended[1])
    if code not in (0, -number, 128 + number) or "Traceback" in messages:
        raise RuntimeError(f"{arguments} exited with {code}:\n{messages}")
    return Sitting(ended[2].ru_utime + ended[2].ru_stime, waited if code else None)


def _be_the_command(arguments: Sequence[str], log: int) -> NoReturn:
    status = 1
    try:
        os.setpgid(0, 0)
        os.dup2(log, sys.stderr.fileno())
        sys.argv[1:] = arguments
        corrix_main()
    except SystemExit as ending:
        status = int(ending.code or 0)
    except BaseException:
        traceback.print_exc()
    finally:
        os._exit(status)


def saved_rows(folder: Path) -> int:
    archive = folder / "run.archive"
    return Record.load(archive).history.count if archive.exists() else 0


def measure(card: Scorecard, name: str) -> None:
    problem, line = CASES[name]
    Path("problem.toml").write_text(problem, encoding="utf-8")

    def command(folder: Path) -> list[str]:
        if (folder / "run.archive").exists():
            return ["resume", str(folder)]
        return [*line.split(), "problem.toml", f"--out={folder}"]

    with Path(os.devnull).open("w", encoding="utf-8") as nowhere, redirect_stderr(nowhere):
        cli.run(command(Path("imports")))
    whole = sitting(command(unbroken := Path("unbroken"))).processor_seconds
    expected, rows, moments = result(unbroken), saved_rows(unbroken), random.Random(0)
    signals = itertools.cycle([signal.SIGKILL, signal.SIGINT, signal.SIGTERM])
    waits: list[float] = []
    midway = runs = different = 0
    while len(waits) < STOPS:
        runs += 1
        folder = Path(f"run-{runs}")
        # Sittings grow until the steps are done. One more stop is for the verdict and pictures.
        for count in itertools.count():
            is_last = saved_rows(folder) == rows
            limit = whole if is_last else _FIRST_SHARE * whole * _GROWTH**count
            ended = sitting(command(folder), moments.uniform(0, limit), next(signals))
            if ended.seconds_to_stop is not None:
                waits.append(ended.seconds_to_stop)
                midway += 0 < saved_rows(folder) < rows
            if is_last or ended.seconds_to_stop is None:
                break
        sitting(command(folder))
        different += result(folder) != expected
    card.at_least(f"`{name}`: stops by SIGKILL, SIGINT and SIGTERM", len(waits), STOPS)
    card.note(f"`{name}`: those between the first step and the last", midway)
    card.at_most(f"`{name}`: seconds that the slowest took", max(waits), MOST_SECONDS)
    card.at_most(f"`{name}`: of {runs} runs, those that ended differently", different, 0)


def main() -> None:
    card = Scorecard("Stopped at random")
    torch.set_num_threads(1)  # a pool of threads would not survive a fork
    driver.CHECKPOINT_SECONDS, driver.CHECKPOINT_SHARE = 0.0, math.inf
    integrating._FRAME_SECONDS = 0.0  # so short a level would otherwise store nothing on its way
    for name in chosen_cases(CASES):
        with tempfile.TemporaryDirectory() as scratch, chdir(scratch):
            measure(card, name)
    card.finish()


if __name__ == "__main__":
    main()
