"""Stop runs at random moments, resume them, and compare them with runs that were left alone."""

import itertools
import os
import random
import signal
import subprocess
import sys
import tempfile
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from benchmarks.harness.command import corrix, fields_at, summary
from benchmarks.harness.tables import Scorecard, chosen_cases
from io_archive.tables import read_csv

STOPS = 100
EARLIEST = 0.1
"""Seconds. Before that Python is still starting, and answers Ctrl-C with its own traceback."""
CASES = {
    "solve": ["solve", "allen-cahn", "--steps=25"],
    "simulate": ["simulate", "allen-cahn", "--cells=256", "--dt=0.0005"],
    "implicit": ["simulate", "allen-cahn", "--set=simulate.solver=volumes"],
    "hybrid": ["hybrid", "train", "burgers-forced", "--steps=30", "--set=domain.t=[0, 3]"],
}
POINTS = np.random.default_rng(0).random((200, 2))


def result(folder: Path) -> object:
    """Everything about a run that should not depend on how often it was stopped."""
    history = read_csv((folder / "history.csv").read_bytes())
    return (
        {name: column.tobytes() for name, column in history.items() if name != "seconds"},
        {key: value for key, value in summary(folder).items() if key != "seconds"},
        fields_at(folder, ["x", "t"], POINTS).tobytes(),
        sorted(path.relative_to(folder) for path in folder.rglob("*")),
    )


def stopped(arguments: Sequence[object], delay: float, number: int) -> bool:
    """Whether the command was still running after `delay`. Any ending but a clean one raises."""
    line = [sys.executable, "-m", "corrix", *map(str, arguments)]
    with subprocess.Popen(line, stderr=subprocess.PIPE, text=True, process_group=0) as process:
        try:
            messages = process.communicate(timeout=delay)[1]
        except subprocess.TimeoutExpired:
            # To the whole group, as a terminal or a job scheduler sends it.
            os.killpg(process.pid, number)
            messages = process.communicate()[1]
    if process.returncode not in (0, -number, 128 + number) or "Traceback" in messages:
        raise RuntimeError(f"{arguments} exited with {process.returncode}:\n{messages}")
    return process.returncode != 0


def measure(card: Scorecard, name: str, scratch: Path) -> None:
    seconds = corrix(*CASES[name], "--out", scratch / "unbroken").seconds
    expected = result(scratch / "unbroken")
    moments = random.Random(0)
    signals = itertools.cycle([signal.SIGKILL, signal.SIGINT, signal.SIGTERM])
    stops = midway = runs = different = 0
    while stops < STOPS:
        runs += 1
        folder = scratch / f"run-{runs}"
        # Each sitting may last a little longer than the one before, so that every run ends.
        for limit in (0.6 * seconds * 1.1**sitting for sitting in itertools.count()):
            begun = (folder / "run.archive").exists()
            arguments = ["resume", folder] if begun else [*CASES[name], "--out", folder]
            if not stopped(arguments, moments.uniform(EARLIEST, limit), next(signals)):
                break
            stops += 1
            midway += (folder / "run.archive").exists() and not (folder / "summary.json").exists()
        different += result(folder) != expected
    card.at_least(f"`{name}`: stops by SIGKILL, SIGINT and SIGTERM", stops, STOPS)
    card.note(f"`{name}`: stops that left a run begun and unfinished", midway)
    card.at_most(f"`{name}`: of {runs} runs, those that ended differently", different, 0)


def main() -> None:
    card = Scorecard("Stopped at random")
    for name in chosen_cases(CASES):
        with tempfile.TemporaryDirectory() as scratch:
            measure(card, name, Path(scratch))
    card.finish()


if __name__ == "__main__":
    main()
