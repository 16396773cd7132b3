"""What each command costs beyond its numerics, on a small input and on one ten times larger."""

import statistics
import tempfile
from pathlib import Path

import numpy as np

from benchmarks.harness.command import corrix
from benchmarks.harness.tables import Scorecard, chosen_cases
from io_archive.tables import csv_header, csv_rows


def starting(card: Scorecard, scratch: Path) -> None:
    seconds = statistics.median(corrix("--help").seconds for _ in range(7))
    card.at_most("`--help`, s", seconds, 0.3)
    card.note("`examples`, s", corrix("examples").seconds)
    card.note("`check`, s", corrix("check", "cavity-400", "--picture", scratch / "a.png").seconds)
    outcome = corrix("solve", "cavity-400", "--steps=1", "--out", scratch / "one-step")
    card.note("`solve --steps 1`, with its verdict and report, s", outcome.seconds)
    card.note("`show`, s", corrix("show", scratch / "one-step").seconds)


def budget(card: Scorecard, scratch: Path) -> None:
    for problem in ("allen-cahn", "cavity-400"):
        outcome = corrix("solve", problem, "--time=15", "--out", scratch / f"timed-{problem}")
        card.at_most(f"`solve {problem} --time 15`, s", outcome.seconds, 15)


def reading(card: Scorecard, scratch: Path) -> None:
    network, grid = scratch / "network", scratch / "grid"
    corrix("solve", "allen-cahn", "--steps=2", "--out", network)
    corrix("simulate", "allen-cahn", "--out", grid)
    for count in (100_000, 1_000_000):
        points = np.random.default_rng(0).uniform((-1, 0), (1, 1), (count, 2))
        (file := scratch / "points.csv").write_bytes(csv_header(["x", "t"]) + csv_rows(points))
        for name, arguments in {
            "a network": [str(network)],
            "a network with `u_xx`": [str(network), "--expr=u_xx"],
            "a simulation": [str(grid)],
        }.items():
            outcome = corrix("eval", *arguments, "--points", file)
            card.note(f"`eval` of {name}, {count:,} points, s", outcome.seconds)
            if count == 1_000_000:
                card.at_most("its peak memory, MB", outcome.peak_megabytes, 1000)
    for cells in (512, 5120):
        outcome = corrix("export", network, f"--cells={cells}", "--frames=101")
        card.note(f"`export`, 101 frames of {cells} cells, s", outcome.seconds)
    card.note("`compare`, s", corrix("compare", network, grid).seconds)


CASES = {"starting": starting, "budget": budget, "reading": reading}


def main() -> None:
    card = Scorecard("Whole commands")
    with tempfile.TemporaryDirectory() as scratch:
        for case in chosen_cases(CASES):
            CASES[case](card, Path(scratch))
    card.finish()


if __name__ == "__main__":
    main()
