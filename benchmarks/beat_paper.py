"""`corrix solve` against the Scale-PINN paper: error, and time as a share of the paper's cost.

The JAX baseline is timed first, alone, on its best number of cores. Then commands run two at a
time, each on one thread. The case `rivals` adds, for the problems chosen: no settings,
`strength = 0`, DeepXDE, shorter and longer runs, and the plot in runs/error-against-time.png.
"""

import functools
import statistics
import tempfile
from collections.abc import Callable, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from pathlib import Path

import attrs
import numpy as np
from matplotlib.figure import Figure

from benchmarks.harness.command import corrix, summary
from benchmarks.harness.tables import Scorecard, chosen_cases
from benchmarks.harness.timing import ROOT, in_own_process
from benchmarks.harness.truth import truth
from benchmarks.peers.paper_cost import paper_cost
from corrix.bundled import example
from corrix.methods import solve as solving
from pde_core.problem import read_problem

TARGETS = {  # the error and share that are owed, then those that are aimed at
    "gray-scott": (1.4e-3, 1 / 20, 1e-4, 1 / 20),
    "cavity-20000": (1e-1, 1 / 10, 2.2e-2, 1 / 10),
    "cavity-10000": (5e-2, 1 / 10, 1.3e-2, 1 / 10),
    "cavity-7500": (4.9e-2, 1 / 6, 1.5e-2, 1 / 6),
    "kuramoto-sivashinsky": (3.9e-2, 1 / 100, 1e-3, 1 / 60),
    "kdv": (6.8e-4, 1 / 100, 3e-5, 1 / 60),
    "allen-cahn": (7.5e-5, 1 / 200, 1.5e-6, 1 / 60),
    "cavity-3200": (3e-2, 1 / 5, 8e-3, 1 / 4),
    "cavity-400": (1.4e-2, 1 / 10, 3e-3, 1 / 10),
}
CLOCKED = ("gray-scott",)
"""These get all the time that they are allowed, through `--time`."""
LONGER = {"allen-cahn": 135}
"""The effort of a further run, where the aim allows far more time than the example takes."""
UNCORRECTED = ("allen-cahn", "cavity-3200")
DEEPXDE = ("allen-cahn", "cavity-400")
PLOTTED = ("allen-cahn", "kuramoto-sivashinsky", "cavity-400", "cavity-3200")
LONG = 600


@attrs.frozen
class Result:
    error: float
    seconds: float
    megabytes: float = 0.0
    verdict: str = ""

    def __str__(self) -> str:
        return f"{self.error:.2g} in {self.seconds:.0f} s {self.verdict}"


def run(command: str, name: str, *options: str) -> Result:
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch) / "run"
        if command == "solve" and settings(name).get("compile"):  # warm the cache
            warming = "--steps=1", "--set=training.compile=true", "--set=training.effort=0"
            _warm(name, *(o for o in options if "strength" in o), *warming)
        outcome = corrix(command, name, "--out", folder, *options)
        error, verdict = truth(name).error_of(folder), summary(folder)["verdict"]
        return Result(error, outcome.seconds, outcome.peak_megabytes, verdict)


@functools.cache
def _warm(*arguments: str) -> None:
    with tempfile.TemporaryDirectory() as scratch:
        corrix("solve", *arguments, "--out", Path(scratch) / "run")


@functools.cache
def settings(name: str) -> dict[str, float]:
    return solving.expand(read_problem(example(name)), None)["training"]


def seeds(name: str, *options: str) -> list[Result]:
    """Three seeds, or one if that takes over ten minutes."""
    results = [run("solve", name, *options)]
    others = (1, 2) if results[0].seconds <= LONG else ()
    return results + [run("solve", name, f"--seed={seed}", *options) for seed in others]


def median(results: Sequence[Result]) -> Result:
    middle = sorted(results, key=lambda result: result.error)[len(results) // 2]
    seconds = statistics.median(result.seconds for result in results)
    return Result(middle.error, seconds, max(r.megabytes for r in results), middle.verdict)


def classical(name: str, error: float) -> Result:
    """The first run of `corrix simulate`, asked for ever more, that is at least as accurate."""
    for target in (4 * error, error, error / 4):
        if (found := run("simulate", name, f"--set=simulate.target={target}")).error <= error:
            break
    return found


def deepxde(name: str, seconds: float) -> Result:
    arguments = name, seconds, truth(name).points.tolist()
    fields = in_own_process("benchmarks.peers.deepxde_pinn:best_effort", *arguments, threads=2)
    return Result(truth(name).error(np.array(fields)), seconds)


def plot(curves: dict[str, dict[str, list[Result]]]) -> None:
    figure = Figure(figsize=(3.2 * len(curves), 3.2), layout="constrained")
    styles = {"solve": "o-C0", "simulate": "sC2", "strength = 0": "vC1", "DeepXDE": "^C3"}
    for index, (name, series) in enumerate(curves.items(), 1):
        axes = figure.add_subplot(1, len(curves), index, title=name, xlabel="seconds", yscale="log")
        for label, results in series.items():
            seconds, errors = [r.seconds for r in results], [r.error for r in results]
            axes.plot(seconds, errors, styles[label], label=label)
        axes.set(xlim=0, ylabel="relative L2 error")
        axes.legend(fontsize="small")
    figure.savefig(ROOT / "runs" / "error-against-time.png", dpi=100)


def rivals(card: Scorecard, pool: ThreadPoolExecutor, ours: dict[str, Result]) -> None:
    jobs: dict[tuple[str, str], list[Future[Result]]] = {}
    for name in (name for name in PLOTTED if name in ours):
        solve: Callable[[str], Future[Result]] = functools.partial(pool.submit, run, "solve", name)
        efforts = (settings(name)["effort"] / part for part in (8, 3))
        jobs[name, "solve"] = [solve(f"--set=training.effort={effort}") for effort in efforts]
        if name in UNCORRECTED:
            jobs[name, "strength = 0"] = [solve("--set=correction.strength=0")]
        if "recipes.tuned" in example(name):
            jobs[name, "no settings"] = [solve("--set=training.recipe=none")]
    jobs |= {(n, "simulate"): [pool.submit(classical, n, found.error)] for n, found in ours.items()}
    results = {key: [job.result() for job in group] for key, group in jobs.items()}
    results |= {(n, "DeepXDE"): [deepxde(n, ours[n].seconds)] for n in DEEPXDE if n in ours}
    curves: dict[str, dict[str, list[Result]]] = {}
    for (name, label), found in results.items():
        card.note(
            f"{name}: {'shorter runs' if label == 'solve' else label}", "; ".join(map(str, found))
        )
        if name in PLOTTED and label != "no settings":
            curves.setdefault(name, {})[label] = found + [ours[name]] * (label == "solve")
    if curves:
        plot(curves)


def main() -> None:
    card, cases = Scorecard("Against the paper"), chosen_cases([*TARGETS, "rivals"])
    names = [name for name in cases if name in TARGETS] or list(TARGETS)
    costs = {name: paper_cost(name) for name in names}
    ours = {}
    with ThreadPoolExecutor(2) as pool:
        list(pool.map(truth, names))
        clocks = {
            n: [f"--time={0.98 * TARGETS[n][1] * costs[n]:.0f}"] for n in CLOCKED if n in names
        }
        usual = pool.map(lambda name: seeds(name, *clocks.get(name, [])), names)
        longer = {
            name: pool.submit(run, "solve", name, f"--set=training.effort={effort}")
            for name, effort in LONGER.items()
            if name in names and "rivals" in cases
        }
        for name, results in zip(names, usual, strict=True):
            error, share, aimed_error, aimed_share = TARGETS[name]
            ours[name] = found = median(results)
            card.note(f"{name}: the paper's cost, s", costs[name])
            card.note(f"{name}: seeds", "; ".join(map(str, results)))
            card.at_most(f"{name}: error", found.error, error, aimed_error)
            card.at_most(
                f"{name}: seconds", found.seconds, share * costs[name], aimed_share * costs[name]
            )
            card.at_most(f"{name}: peak memory, MB", found.megabytes, 4096)
        for name, job in longer.items():
            card.note(f"{name}: a longer run", str(job.result()))
        if "rivals" in cases:
            rivals(card, pool, ours)
    card.finish()


if __name__ == "__main__":
    main()
