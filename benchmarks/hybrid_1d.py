"""`corrix hybrid` on the 1D cases: the targets, every mode, and every network.

Budgets are counts of steps, so the figures repeat. Times are the processor's, for the whole of
`corrix hybrid train`.
"""

import statistics
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

from benchmarks.harness.command import corrix, summary
from benchmarks.harness.tables import Scorecard, chosen_cases

_LONG_STEPS = ["fine_dt=0.05", "fine_order=4", "trajectories=128", "batch=16"]
PROBLEMS = {
    "ks": ["ks-chaos"],
    "ks-large-step": ["ks-chaos", "domain.t=[0, 50]", "dt=0.5", "horizon=100", *_LONG_STEPS],
    "ks-coarse": [
        *("ks-chaos", "definitions.L=32*pi", "domain.t=[0, 150]", "fine_cells=256"),
        *("dt=0.1", "order=2", "horizon=50", "unroll=8", *_LONG_STEPS),
        *("network=resnet", "depth=5"),
    ],
}
STEPS = {"ks": 8000, "ks-large-step": 5000, "ks-coarse": 6000}
RANGES = {
    "viscosities": ["burgers-forced", "parameters.nu=[0.01, 0.1]"],
    "lengths": ["ks-chaos", "parameters.L=[50, 80]", "steps=16000"],
}
SEEDS, TEST_SEED = (0, 1, 2), 7
MODES = ["indirect", "direct", "direct-before", "scaled", "scaled-before"]
NETWORKS = ["cnn", "resnet", "unet", "fno", "deeponet"]
FIGURE = {"ks": "valid_steps", "ks-large-step": "final_r2", "ks-coarse": "valid_steps"}
FIGURE |= {"viscosities": "rollout_mse", "lengths": "valid_steps"}


def trained(name: str, *more: str) -> tuple[dict[str, Any], float]:
    """The summary after `compare`, and the seconds that training took."""
    example, *sets = (PROBLEMS | RANGES)[name]
    keys = [each if "." in each.partition("=")[0] else f"hybrid.{each}" for each in (*sets, *more)]
    with tempfile.TemporaryDirectory() as scratch:
        folder, options = Path(scratch) / "run", (f"--set={key}" for key in keys)
        seconds = corrix("hybrid", "train", example, "--out", folder, *options).processor_seconds
        corrix("hybrid", "compare", folder, f"--seed={TEST_SEED}")
        return summary(folder), seconds


def noted(card: Scorecard, label: str, name: str, facts: dict[str, Any], only: list[str]) -> None:
    figure = FIGURE[name]
    for solver, value in facts[figure].items():
        if not only or solver in only:
            what = f"{label}, {solver} ({facts['rollout_seconds'][solver]:.2g} s): {figure}"
            card.note(what, "blows up" if value is None else value)


def target(card: Scorecard, name: str) -> None:
    facts, seconds = trained(name, f"steps={STEPS[name]}")
    card.at_most(f"{name}: seconds of training", seconds, must=300)
    noted(card, name, name, facts, [])
    card.note(f"{name}, fine: seconds", facts["rollout_seconds"]["fine"])
    valid = facts["valid_steps"]
    if name == "ks":
        card.at_least("ks: valid steps", valid["indirect"], must=9000, aim=15000)
    elif name == "ks-large-step":
        card.at_least(f"{name}: R² at t = 50", facts["final_r2"]["indirect"], must=0.85, aim=0.97)
    else:
        plain = max(steps for key, steps in valid.items() if key == "none" or "order" in key)
        card.at_least(f"{name}: valid time over plain", valid["indirect"] / plain, must=2, aim=4)


def over_a_range(card: Scorecard, name: str) -> None:
    gains, speed_ups = [], []
    for seed in SEEDS:
        facts, seconds = trained(name, f"seed={seed}")
        card.at_most(f"{name}, seed {seed}: seconds of training", seconds, must=300)
        noted(card, f"{name}, seed {seed}", name, facts, [])
        plain, ours = (facts[FIGURE[name]][solver] for solver in ("none", "indirect"))
        gains.append(plain / ours if name == "viscosities" else ours / plain)
        speed_ups.append(facts["payoff"]["rollout_mse"]["indirect"]["speed_up"])
    must = 10 if name == "viscosities" else 2
    card.at_least(f"{name}: median gain in {FIGURE[name]}", statistics.median(gains), must)
    card.note(f"{name}: median speed-up at equal error (aim 1)", statistics.median(speed_ups))


def modes(card: Scorecard, name: str) -> None:
    facts, _ = trained(name, f"steps={STEPS[name] // 5}", f"modes={MODES}")
    noted(card, f"{name} at a fifth of the steps", name, facts, MODES)


def networks(card: Scorecard, name: str) -> None:
    for network in NETWORKS:
        facts, _ = trained(name, f"steps={STEPS[name] // 5}", f"network={network}")
        noted(card, f"{name}, {network}", name, facts, ["indirect"])


def main() -> None:
    cases: dict[str, tuple[Callable[[Scorecard, str], None], str]]
    cases = {name: (over_a_range, name) for name in RANGES}
    cases |= {name: (target, name) for name in PROBLEMS}
    cases |= {f"modes-{name}": (modes, name) for name in PROBLEMS}
    cases["networks"] = networks, "ks-large-step"
    card = Scorecard("Hybrid solvers in 1D")
    for case in chosen_cases(cases):
        measure, name = cases[case]
        measure(card, name)
    card.finish()


if __name__ == "__main__":
    main()
