"""The promises of whole commands: a quick start, `--time` kept, and little memory."""

import statistics
import tempfile
from pathlib import Path

import numpy as np

from benchmarks.harness.command import corrix
from benchmarks.harness.tables import Scorecard, chosen_cases
from io_archive.tables import csv_header, csv_rows

_SMALL = """
fields = ["u"]
equations = ["-lap(u) = 2*pi^2*sin(pi*x)*sin(pi*y)"]
domain = { x = [0, 1], y = [0, 1] }
conditions = { boundary = "u = 0" }
"""


def starting(card: Scorecard, scratch: Path) -> None:
    seconds = statistics.median(corrix("--help").seconds for _ in range(7))
    card.at_most("`--help`, s", seconds, 0.3)
    (file := scratch / "small.toml").write_text(_SMALL, encoding="utf-8")
    for method in ("solve", "simulate"):
        out = scratch / f"small-{method}"
        seconds = _median(method, file, "--out", out, "--overwrite")
        card.at_most(f"A small `{method}`, with start-up and pictures, processor s", seconds, 2)
    card.at_most("`show`, processor s", _median("show", out), 0.3)


def _median(*arguments: object) -> float:
    return statistics.median(corrix(*arguments).processor_seconds for _ in range(3))


def budget(card: Scorecard, scratch: Path) -> None:
    for problem in ("allen-cahn", "cavity-400"):
        outcome = corrix("solve", problem, "--time=15", "--out", scratch / f"timed-{problem}")
        card.at_most(f"`solve {problem} --time 15`, s", outcome.seconds, 15)


def reading(card: Scorecard, scratch: Path) -> None:
    network, grid = scratch / "network", scratch / "grid"
    corrix("solve", "allen-cahn", "--steps=2", "--out", network)
    corrix("simulate", "allen-cahn", "--out", grid)
    points = np.random.default_rng(0).uniform((-1, 0), (1, 1), (1_000_000, 2))
    (file := scratch / "points.csv").write_bytes(csv_header(["x", "t"]) + csv_rows(points))
    for name, arguments in {
        "a network": [str(network)],
        "a network with `u_xx`": [str(network), "--expr=u_xx"],
        "a simulation": [str(grid)],
    }.items():
        peak = corrix("eval", *arguments, "--points", file).peak_megabytes
        card.at_most(f"`eval` of {name} at a million points, MB", peak, 1000)


CASES = {"starting": starting, "budget": budget, "reading": reading}


def main() -> None:
    card = Scorecard("Whole commands")
    with tempfile.TemporaryDirectory() as scratch:
        for case in chosen_cases(CASES):
            CASES[case](card, Path(scratch))
    card.finish()


if __name__ == "__main__":
    main()
