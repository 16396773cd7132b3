"""Error against solving time: both networks, two controls, `simulate` and NGSolve.

python -m benchmarks.methods [CASE...] [--methods NAME...] [--seconds S] [--picture FILE]

All run in this process on one thread, so start-up, the verdict and pictures are left out. NGSolve's
time includes its meshing. A run of Corrix is read as it goes, and the reading is not timed.
"""

import argparse
import contextlib
import math
import time
from collections.abc import Iterator
from pathlib import Path

import attrs
import numpy as np
import torch
from matplotlib.figure import Figure

from benchmarks.harness.command import PROBLEMS
from benchmarks.harness.tables import markdown
from corrix.methods.registry import SIMULATE, SOLVE
from corrix.runs.sources import find_source
from pde_core import Diverged, ProblemError
from pde_core.formulas import evaluate
from pde_core.geometry import Stream
from pde_core.geometry.arrays import Floats
from pde_core.symbols import partial

CASES = (
    *("suite/four-holes", "suite/helmholtz", "suite/back-step", "suite/heat-exchanger"),
    *("tuning/heat-spreader", "suite/cube-with-voids"),
)
PATCHWORK = {"network.kind": "patchwork"}
SETTINGS = {
    "patchwork": PATCHWORK,
    "powers of x": PATCHWORK | {"network.frequency": "0"},
    "no correction": PATCHWORK | {"correction.strength": "0"},
    "deep network": {"network.kind": "sine"},
    "simulate": {},
}
PEER = "NGSolve"
AIM = 10
"""The patchwork's time over the peer's for the same error."""

_POINTS, _READINGS = 2000, 1.3
"""Where an exact solution is compared, and the factor in time from one reading to the next."""

Curve = list[tuple[float, float]]
"""Seconds and errors."""


@attrs.frozen
class Reference:
    fields: list[str]
    points: Floats
    values: Floats
    size: float
    """A table's is its norm, as the cases have it. An exact solution's is that about its mean."""

    @classmethod
    def of(cls, case: str) -> "Reference":
        problem = find_source(str(PROBLEMS / f"{case}.toml")).read({})
        if problem.exact:
            points = problem.domain.interior(_POINTS, Stream(0))
            values = evaluate(problem, [*problem.exact.values()], points).numpy()
            spread = float(np.linalg.norm(values - values.mean(0)))
            return cls([*problem.exact], points.numpy(), values, spread)
        table = PROBLEMS / f"{case}.csv"
        axes, names = len(problem.coordinates), table.read_text("utf-8").split()[0].split(",")
        places, values = np.hsplit(np.loadtxt(table, delimiter=",", skiprows=1), [axes])
        return cls(names[axes:], places, values, float(np.linalg.norm(values)))

    def error(self, found: Floats) -> float:
        """A point that a mesh does not cover is left out."""
        return math.sqrt(np.nanmean((found - self.values) ** 2) * found.size) / self.size


def of_corrix(case: str, method: str, reference: Reference, limit: float) -> Curve:
    """Up to its own end, or to the first step past `limit` seconds. Empty if it refuses."""
    curve: Curve = []
    start = time.process_time()
    with contextlib.suppress(ProblemError, Diverged):
        problem = find_source(str(PROBLEMS / f"{case}.toml")).read(SETTINGS[method])
        run = (SIMULATE if method == "simulate" else SOLVE).start(problem, None)
        fields, points = [*map(partial, reference.fields)], torch.tensor(reference.points)
        seconds = time.process_time() - start
        while not run.done and seconds < limit:
            start = time.process_time()
            run.step()
            seconds += time.process_time() - start
            if run.done or seconds > min(_READINGS * curve[-1][0] if curve else 0, limit):
                found = evaluate(problem, fields, points, run.solution())
                curve.append((seconds, reference.error(found.numpy())))
    return curve


def of_peer(case: str, reference: Reference) -> Curve:
    """The rungs that no quicker one beats."""
    from benchmarks.peers import finite_elements

    def rungs() -> Iterator[tuple[float, float]]:
        solve, ladder = finite_elements.CASES[case]
        for rung in ladder:
            start = time.process_time()
            fields = solve(*rung)
            yield time.process_time() - start, reference.error(fields(reference.points))

    curve: Curve = []
    for seconds, error in sorted(rungs()):
        if not curve or error < curve[-1][1]:
            curve.append((seconds, error))
    return curve


def against_peer(ours: Curve, theirs: Curve) -> str:
    """The ratio of the times to the least error that both reach."""
    if not (ours and theirs):
        return ""
    goal = max(min(error for _, error in curve) for curve in (ours, theirs))
    own, other = (next(s for s, error in curve if error <= goal) for curve in (ours, theirs))
    return f"{own / other:.2g} at {goal:.0e}" + ("" if own < AIM * other else ", aim missed")


def draw(curves: dict[str, dict[str, Curve]], path: Path) -> None:
    figure = Figure(figsize=(10, 6), layout="constrained")
    colours = {method: f"C{number}" for number, method in enumerate([*SETTINGS, PEER])}
    for axes, (case, methods) in zip(figure.subplots(2, 3).flat, curves.items(), strict=False):
        for method, curve in ((method, curve) for method, curve in methods.items() if curve):
            style = {"color": colours[method], "label": method, "markevery": [-1]}
            axes.loglog(*zip(*curve, strict=True), "o-", **style)
        axes.set(title=Path(case).name, xlabel="seconds", ylabel="error")
        axes.set_ylim(top=3)
    lines = {str(line.get_label()): line for axes in figure.axes for line in axes.lines}
    figure.legend(lines.values(), lines, loc="outside lower center", ncols=len(lines))
    figure.savefig(path, dpi=80)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", nargs="*", default=list(CASES), help=", ".join(CASES))
    parser.add_argument(
        "--methods", nargs="+", choices=[*SETTINGS, PEER], default=[*SETTINGS, PEER]
    )
    parser.add_argument("--seconds", type=float, default=60, help="after which a run is cut off")
    parser.add_argument("--picture", type=Path)
    options = parser.parse_args()
    if unknown := set(options.cases) - set(CASES):
        parser.error(f"no case {', '.join(sorted(unknown))}; known: {', '.join(CASES)}")
    torch.set_num_threads(1)
    curves, rows = dict[str, dict[str, Curve]](), []
    for case in options.cases:
        reference = Reference.of(case)
        curves[case] = found = {
            method: of_peer(case, reference)
            if method == PEER
            else of_corrix(case, method, reference, options.seconds)
            for method in options.methods
        }
        ends = [f"{c[-1][1]:.1e}, {c[-1][0]:.2g} s" if c else "refused" for c in found.values()]
        ratio = against_peer(found.get("patchwork", []), found.get(PEER, []))
        rows.append([f"`{Path(case).name}`", *ends, ratio])
    print(markdown(["Case", *options.methods, f"Patchwork's time over {PEER}'s"], rows))
    if options.picture:
        draw(curves, options.picture)


if __name__ == "__main__":
    main()
