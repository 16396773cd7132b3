"""`corrix solve` with no settings on the paper's obstacles and convection, against `simulate`.

Times are in processor seconds. The case `release` adds, for the obstacles chosen, the same command
on the released commit, and the ratios to it.
"""

import tempfile
from pathlib import Path

import numpy as np

from benchmarks.against_release import environment, released
from benchmarks.harness.command import corrix, fields_at, summary
from benchmarks.harness.scoring import Result, scored_warm
from benchmarks.harness.tables import Scorecard, chosen_cases
from benchmarks.harness.timing import ROOT
from benchmarks.harness.truth import Truth
from corrix.bundled import example
from pde_core.geometry import Stream
from pde_core.problem import read_problem

PAPER = {"airfoil": 3.3e-3, "two-airfoils": None, "three-squares": 6e-3, "rayleigh-benard": None}
"""Its error of u, where it gives one."""
ROLLS = "--set=Ra=2000", "--set=domain.t=[0, 300]", "--cells=80x32"
END, ERROR, SECONDS = 20, 2e-2, 900
"""The time to which the convection is owed. Every flow is owed that error within those seconds."""


def measure(card: Scorecard, name: str, scratch: Path) -> tuple[Truth, Result]:
    domain, options = read_problem(example(name)).domain, []
    points = domain.interior(30_000, Stream(0)).numpy()
    if domain.timed:
        corrix("simulate", name, *ROLLS, "--out", scratch / "rolls")
        options = ["--start", str(scratch / "rolls"), f"--set=domain.t=[0, {END}]"]
        points[:, -1] = np.resize(np.linspace(0, END, 11), len(points))
    grid, network = scratch / "grid", scratch / "network"
    classical = corrix("simulate", name, *options, "--set=simulate.effort=60", "--out", grid)
    outcome = corrix("solve", name, *options, "--out", network, environment=environment(ROOT))
    true, found = (fields_at(run, domain.coordinates, points)[:, :2] for run in (grid, network))
    truth, gap = Truth(domain.coordinates, points, true), np.linalg.norm(found - true, axis=0)
    card.at_most(f"{name}: seconds", outcome.processor_seconds, SECONDS)
    card.at_most(f"{name}: velocity error", truth.error(found), ERROR)
    if paper := PAPER[name]:
        error = float(gap[0] / np.linalg.norm(true[:, 0]))
        card.at_most(f"{name}: error of u", error, ERROR, paper / 2)
    spread = np.linalg.norm(true - true.mean(0))
    card.note(f"{name}: velocity error over its spread", float(np.hypot(*gap) / spread))
    card.note(f"{name}: verdict", summary(network)["verdict"])
    card.note(f"{name}: its own estimate", summary(network).get("estimated_error"))
    card.note(f"{name}: `simulate`, seconds", classical.processor_seconds)
    card.note(f"{name}: `simulate`, its own estimate", summary(grid).get("estimated_error"))
    return truth, Result(truth.error(found), outcome.processor_seconds)


def release(card: Scorecard, name: str, truth: Truth, now: Result) -> None:
    with released() as earlier:
        before = scored_warm(truth, "solve", name, environment=earlier)
    card.note(f"{name}: the release", str(before))
    card.at_most(f"{name}: error over the release's", now.error / before.error, 0.5)
    card.at_least(f"{name}: times faster", before.seconds / now.seconds, 1, 5)


def main() -> None:
    card, cases = Scorecard("The paper's other flows"), chosen_cases([*PAPER, "release"])
    for name in [name for name in cases if name in PAPER] or PAPER:
        with tempfile.TemporaryDirectory() as scratch:
            truth, result = measure(card, name, Path(scratch))
        if "release" in cases and "t" not in truth.coordinates:
            release(card, name, truth, result)
    card.finish()


if __name__ == "__main__":
    main()
