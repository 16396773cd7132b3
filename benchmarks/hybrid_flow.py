"""`corrix hybrid` on the vortex street, the step and the channel.

Budgets are the examples' counts of steps, so the figures repeat. Everything runs on one core. The
run folders stay in runs/, for their pictures.
"""

import math
import sys
from pathlib import Path
from typing import Any

import torch

from benchmarks.harness.command import corrix, summary
from benchmarks.harness.tables import Scorecard, chosen_cases
from benchmarks.harness.timing import ROOT
from corrix.bundled import example
from inc_hybrid.hybrid.scores import score_states
from inc_hybrid.hybrid.starts import starts
from inc_hybrid.hybrid.testbed import Testbed, seeded
from pde_core.problem import read_problem


def trained(card: Scorecard, name: str, minutes: int, *more: str, count: int) -> dict[str, Any]:
    """The summary after `compare` on `count` starts."""
    folder = _folder(name)
    seconds = corrix("hybrid", "train", name, "--out", folder, "--overwrite", *more).seconds
    card.at_most(f"{name}: minutes of training, with its data", seconds / 60, minutes)
    print(corrix("hybrid", "compare", folder, "--starts", count).stdout, file=sys.stderr)
    return {  # JSON has null for what blew up
        key: {name: math.inf if figure is None else figure for name, figure in figures.items()}
        for key, figures in summary(folder).items()
        if isinstance(figures, dict)
    }


def _folder(name: str) -> Path:
    return ROOT / "runs" / f"benchmark-{name}"


def vortex_street(card: Scorecard) -> None:
    modes = ["indirect", "direct"]
    facts = trained(card, "vortex-street", 30, f"--set=hybrid.modes={modes}", count=16)
    r2 = facts["final_r2"]["indirect"]
    card.at_least("R² at t = 100", r2 if r2 <= 1 else -math.inf, must=0.8, aim=0.95)
    for mode in modes:
        later, which = _folder(f"vortex-street-{mode}"), f"--set=hybrid.modes={[mode]}"
        line = "--until=1000", which, "--out", later, "--overwrite"
        corrix("hybrid", "run", _folder("vortex-street"), *line)
        reached = summary(later)["diagnostics"]["time"]
        if mode == "indirect":
            card.at_least("time reached without blowing up", reached, must=1000)
        else:
            card.note("the same in direct mode", reached)


def predictability(card: Scorecard) -> None:
    """The best that any solver could do: the fine one against itself, from a start that is off."""
    torch.set_num_threads(1)
    testbed = Testbed(read_problem(example("vortex-street")))
    start, strides = starts(testbed, 4, "test", 0)[0], [testbed.steps // 10] * 10
    noise = torch.randn(start.shape, generator=seeded("twin")).to(start)
    true, twin = (
        torch.stack(
            [testbed.family.restrict(s, testbed.cells) for s in testbed.fine(each, {}, strides)]
        )
        for each in (start, start * (1 + 0.01 * noise))
    )
    r2 = score_states(twin, 0, true, torch.tensor(strides).cumsum(0), None).r2
    card.note("fine solver, start 1% off: R² at t = 50", float(r2[4]))
    card.note("at t = 100", float(r2[-1]))


def step(card: Scorecard) -> None:
    facts = trained(card, "backward-step", 60, count=4)
    errors, seconds = facts["mean_flow_mse"], facts["rollout_seconds"]
    ratio = errors["none"] / errors["indirect"]
    card.at_least("plain mean-flow MSE over ours", ratio, must=10, aim=160)
    card.at_least("fine run's time over ours", seconds["fine"] / seconds["indirect"], must=7)
    as_good = [n for n, error in errors.items() if "cells" in n and error <= errors["indirect"]]
    rival = min([*as_good, "fine"], key=seconds.get)
    card.note(
        f"time of the cheapest plain grid as good ({rival}) over ours",
        seconds[rival] / seconds["indirect"],
    )


def channel(card: Scorecard) -> None:
    facts = trained(card, "channel", 90, count=1)
    card.at_least("weakest fluctuation", facts["least_fluctuation"]["indirect"], must=0.5)
    card.at_most("mean profile: largest error", facts["mean_error"]["indirect"], must=0.03)
    card.at_most("rms profiles: largest error", facts["rms_error"]["indirect"], must=0.15)


def noise(card: Scorecard) -> None:
    for name in ("burgers-forced", "ks-chaos", "vortex-street", "backward-step"):
        print(name, corrix("hybrid", "noise", name).stdout, sep="\n")


CASES = {
    "vortex-street": vortex_street,
    "predictability": predictability,
    "backward-step": step,
    "channel": channel,
    "noise": noise,
}


def main() -> None:
    card = Scorecard("Hybrid solvers of flows")
    for case in chosen_cases(CASES):
        CASES[case](card)
    card.finish()


if __name__ == "__main__":
    main()
