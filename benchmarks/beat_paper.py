"""`corrix solve` with no settings, against the Scale-PINN paper and the released commit.

Commands run two at a time, each on one thread, and count in processor seconds. Three more cases
add, for the problems chosen:

- `release`: the same command on the released commit, and the ratios to it.
- `paper`: the time as a share of the paper's cost, from a JAX baseline that is timed first, alone.
- `rivals`: shorter runs, the deep network, `strength = 0`, `simulate`, DeepXDE, and the plot in
  runs/error-against-time.png.
"""

import functools
import statistics
from collections.abc import Sequence
from concurrent.futures import Future, ThreadPoolExecutor

import attrs
import numpy as np
from matplotlib.figure import Figure

from benchmarks.against_release import environment, released
from benchmarks.harness.scoring import Result, scored, scored_warm
from benchmarks.harness.tables import Scorecard, chosen_cases
from benchmarks.harness.timing import ROOT, in_own_process
from benchmarks.harness.truth import truth
from benchmarks.peers.paper_cost import paper_cost


@attrs.frozen
class Target:
    """Pairs are what is owed and what is aimed at."""

    paper: float
    """The paper's error."""
    speed: tuple[float, float]
    """Over the release's."""
    error: tuple[float, float] | None = None
    """None for no more than the release's."""
    trusted: bool = False


TARGETS = {
    "gray-scott": Target(1.4e-3, (3, 10), (1e-4, 1e-6)),
    "cavity-20000": Target(4.4e-2, (1, 3)),
    "cavity-10000": Target(2.7e-2, (1, 3)),
    "cavity-7500": Target(4.9e-2, (1, 3)),
    "kuramoto-sivashinsky": Target(3.9e-2, (5, 15), (1e-6, 1e-8)),
    "kdv": Target(6.8e-4, (5, 15), (1e-6, 1e-8)),
    "allen-cahn": Target(7.5e-5, (5, 15), (5e-7, 1e-8)),
    "cavity-3200": Target(3.8e-2, (1, 3), trusted=True),
    "cavity-400": Target(1.4e-2, (1, 3), trusted=True),
}
EXTRAS = ("release", "paper", "rivals")
SHORTER = (0.5, 2)
"""The efforts of the shorter runs."""
UNCORRECTED = ("cavity-3200",)
DEEPXDE = ("allen-cahn", "cavity-400")
PLOTTED = ("allen-cahn", "kuramoto-sivashinsky", "cavity-400", "cavity-3200")


@functools.cache
def _ours() -> dict[str, str]:
    return environment(ROOT)


def run(command: str, name: str, *options: str) -> Result:
    return scored(truth(name), command, name, *options, environment=_ours())


def seeds(name: str) -> list[Result]:
    return [run("solve", name, f"--seed={seed}") for seed in range(3)]


def deep(name: str) -> Result:
    return scored_warm(truth(name), "solve", name, "--set=network.kind=sine", environment=_ours())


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
    styles = {
        "solve": "o-C0",
        "deep": "DC4",
        "simulate": "sC2",
        "strength = 0": "vC1",
        "DeepXDE": "^C3",
    }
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
        solve = functools.partial(run, "solve", name)
        jobs[name, "solve"] = [pool.submit(solve, f"--set=training.effort={e}") for e in SHORTER]
        jobs[name, "deep"] = [pool.submit(deep, name)]
        if name in UNCORRECTED:
            jobs[name, "strength = 0"] = [pool.submit(solve, "--set=correction.strength=0")]
    jobs |= {(n, "simulate"): [pool.submit(classical, n, found.error)] for n, found in ours.items()}
    results = {key: [job.result() for job in group] for key, group in jobs.items()}
    results |= {(n, "DeepXDE"): [deepxde(n, ours[n].seconds)] for n in DEEPXDE if n in ours}
    curves: dict[str, dict[str, list[Result]]] = {}
    for (name, label), found in results.items():
        card.note(
            f"{name}: {'shorter runs' if label == 'solve' else label}", "; ".join(map(str, found))
        )
        if name in PLOTTED:
            curves.setdefault(name, {})[label] = found + [ours[name]] * (label == "solve")
    if curves:
        plot(curves)


def release(card: Scorecard, pool: ThreadPoolExecutor, ours: dict[str, Result]) -> None:
    with released() as earlier:
        theirs = pool.map(lambda n: scored_warm(truth(n), "solve", n, environment=earlier), ours)
        for (name, now), before in zip(ours.items(), theirs, strict=True):
            card.note(f"{name}: the release", str(before))
            card.at_least(
                f"{name}: times faster", before.seconds / now.seconds, *TARGETS[name].speed
            )
            if not TARGETS[name].error:
                card.at_most(f"{name}: error over the release's", now.error / before.error, 1)


def main() -> None:
    card, cases = Scorecard("Against the paper"), chosen_cases([*TARGETS, *EXTRAS])
    names = [name for name in cases if name in TARGETS] or list(TARGETS)
    costs = {name: paper_cost(name) for name in names if "paper" in cases}
    ours = {}
    with ThreadPoolExecutor(2) as pool:
        list(pool.map(truth, names))
        for name, results in zip(names, pool.map(seeds, names), strict=True):
            target = TARGETS[name]
            ours[name] = found = median(results)
            card.note(f"{name}: seeds", "; ".join(map(str, results)))
            card.at_most(f"{name}: error", found.error, *(target.error or [target.paper]))
            card.at_most(f"{name}: peak memory, MB", found.megabytes, 4096)
            if target.trusted:
                card.holds(f"{name}: verdict", found.verdict, found.verdict == "trusted")
            if costs:
                card.note(f"{name}: the paper's cost, s", costs[name])
                card.note(f"{name}: times faster than that", costs[name] / found.seconds)
        if "release" in cases:
            release(card, pool, ours)
        if "rivals" in cases:
            rivals(card, pool, ours)
    card.finish()


if __name__ == "__main__":
    main()
