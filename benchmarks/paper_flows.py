"""`corrix solve` on the paper's obstacles and convection, against `corrix simulate`."""

import tempfile
from pathlib import Path

import numpy as np

from benchmarks.harness.command import corrix, fields_at, summary
from benchmarks.harness.tables import Scorecard, chosen_cases
from corrix.bundled import example
from pde_core.geometry import Stream
from pde_core.problem import read_problem

PAPER = {"airfoil": 3.3e-3, "two-airfoils": None, "three-squares": 6e-3, "rayleigh-benard": None}
"""Its error of u, where it gives one."""
ROLLS = "--set=Ra=2000", "--set=domain.t=[0, 300]", "--cells=80x32"


def measure(card: Scorecard, name: str, scratch: Path) -> None:
    domain, start = read_problem(example(name)).domain, []
    points = domain.interior(30_000, Stream(0)).numpy()
    if domain.timed:
        corrix("simulate", name, *ROLLS, "--out", scratch / "rolls")
        start = ["--start", str(scratch / "rolls")]
        points[:, -1] = np.resize(np.linspace(*domain.bounds["t"], 11), len(points))
    grid, network = scratch / "grid", scratch / "network"
    classical = corrix("simulate", name, *start, "--set=simulate.effort=60", "--out", grid)
    seconds = corrix("solve", name, *start, "--out", network).seconds
    true, found = (fields_at(run, domain.coordinates, points)[:, :2] for run in (grid, network))
    gap, paper = np.linalg.norm(found - true, axis=0), PAPER[name]
    card.at_most(f"{name}: seconds", seconds, 1800)
    card.at_most(f"{name}: velocity error", float(np.hypot(*gap) / np.linalg.norm(true)), 3e-2)
    error = float(gap[0] / np.linalg.norm(true[:, 0]))
    if paper:
        card.at_most(f"{name}: error of u", error, 3e-2, paper / 2)
    spread = np.linalg.norm(true - true.mean(0))
    card.note(f"{name}: velocity error over its spread", float(np.hypot(*gap) / spread))
    card.note(f"{name}: verdict", summary(network)["verdict"])
    card.note(f"{name}: `simulate`, seconds", classical.seconds)
    card.note(f"{name}: `simulate`, its own estimate", summary(grid).get("estimated_error"))


def main() -> None:
    card = Scorecard("The paper's other flows")
    for name in chosen_cases(PAPER):
        with tempfile.TemporaryDirectory() as scratch:
            measure(card, name, Path(scratch))
    card.finish()


if __name__ == "__main__":
    main()
