"""Classical solutions of the bundled examples, to score networks against."""

import tempfile
from pathlib import Path

import attrs
import numpy as np
import torch
from numpy.typing import NDArray

from benchmarks.harness.command import corrix, fields_at
from benchmarks.harness.timing import ROOT
from corrix.bundled import example
from pde_core.analysis.given import prescribes
from pde_core.formulas import evaluate
from pde_core.problem import read_problem

KEPT = ROOT / "runs" / "truth"
"""They take minutes, so they are kept. Delete the folder to make them again."""
_POINTS = 40_000
_FRAMES = 50


@attrs.frozen
class Truth:
    coordinates: tuple[str, ...]
    points: NDArray[np.float64]
    values: NDArray[np.float64]
    """The fields, or for a flow its velocity."""

    def error(self, found: NDArray[np.float64]) -> float:
        """Relative L2 over the whole domain, as the paper measures it."""
        misfit = found[:, : self.values.shape[1]] - self.values
        return float(np.linalg.norm(misfit) / np.linalg.norm(self.values))

    def error_of(self, folder: Path) -> float:
        return self.error(fields_at(folder, self.coordinates, self.points))


def truth(name: str) -> Truth:
    """At random points in space, and for a problem in time at 51 even times, both ends included."""
    problem, file = read_problem(example(name)), KEPT / f"{name}.npz"
    domain = problem.domain
    if not file.exists():
        low, high = np.array(list(domain.bounds.values())).T
        unit = np.random.default_rng(0).random((_POINTS, len(low)))
        if domain.timed:
            unit[:, -1] = np.arange(_POINTS) % (_FRAMES + 1) / _FRAMES
        points = low + unit * (high - low)
        finer = (
            "--set=simulate.target=1e-7" if len(domain.space) == 1 else "--set=simulate.target=1e-5"
        )
        with tempfile.TemporaryDirectory() as scratch:
            folder = Path(scratch) / "run"
            corrix("simulate", name, "--out", folder, finer if domain.timed else "--cells=512x512")
            values = fields_at(folder, domain.coordinates, points)[:, :2]
        # A grid rounds off a kink in the start, which the file gives exactly.
        for field, formula in filter(
            None, (prescribes(c) for c in problem.conditions if c.place.initial)
        ):
            if (column := problem.fields.index(field)) < values.shape[1]:
                first = torch.from_numpy(points[unit[:, -1] == 0])
                values[unit[:, -1] == 0, column] = evaluate(problem, [formula], first)[:, 0].numpy()
        KEPT.mkdir(parents=True, exist_ok=True)
        np.savez(file, points=points, values=values)
    with np.load(file) as arrays:
        return Truth(domain.coordinates, arrays["points"], arrays["values"])
