"""`corrix hybrid` on the vortex street, the step and the channel.

Budgets are the examples' counts of steps, so the figures repeat. Everything runs on one core. The
run folders stay in runs/, for their pictures.
"""

import math
import sys
import tomllib
from pathlib import Path
from typing import Any

import attrs
import numpy as np
import torch

from benchmarks.harness.command import corrix, summary
from benchmarks.harness.tables import Scorecard, chosen_cases
from benchmarks.harness.timing import ROOT
from corrix import hybrid
from corrix.bundled import example
from corrix.runs.rollouts import trained_in
from inc_hybrid import Mode, Testbed, Trained, Training, compare
from inc_hybrid.hybrid.starts import starts
from pde_core.problem import read_problem
from pde_solvers.stepping import Staggered
from scale_correction.soap import Soap

TEST_SEED = 7
"""Its starts prompted the vortex street's network and the channel's `flux`; see the manual."""
MODES: list[Mode] = ["indirect", "scaled", "direct"]
RATES = (0.003, 0.01)
BRIEFLY = {"hybrid.width": "16", "hybrid.unroll": "20", "hybrid.steps": "800"}
AMPLITUDES = (0.01, 0.03, 0.1, 0.3, 1, 3)


def trained(card: Scorecard, name: str, minutes: int, *comparing: str) -> dict[str, Any]:
    """The summary after `compare`."""
    seconds = corrix("hybrid", "train", name, "--out", _folder(name), "--overwrite").seconds
    card.at_most(f"{name}: minutes of training, with its data", seconds / 60, minutes)
    compared = corrix("hybrid", "compare", _folder(name), f"--seed={TEST_SEED}", *comparing)
    print(compared.stdout, file=sys.stderr)
    return {  # JSON has null for what blew up
        key: {name: math.inf if figure is None else figure for name, figure in figures.items()}
        for key, figures in summary(_folder(name)).items()
        if isinstance(figures, dict)
    }


def _folder(name: str) -> Path:
    return ROOT / "runs" / f"benchmark-{name}"


def vortex_street(card: Scorecard) -> None:
    facts = trained(card, "vortex-street", 45, "--starts=16", "--cases=16")
    r2 = facts["final_r2"]["indirect"]
    card.at_least("R² at t = 100", r2 if r2 <= 1 else -math.inf, must=0.85, aim=0.95)
    speed_up = facts["payoff"]["rollout_mse"]["indirect"]["speed_up"]
    card.at_least("speed-up at equal error", speed_up, must=8, aim=20)


def modes(card: Scorecard) -> None:
    """On the data of `vortex-street`. Each mode takes the rate that validates better."""
    torch.set_num_threads(1)
    earlier = trained_in(_folder("vortex-street"))[0].run
    assert isinstance(earlier, Training)
    weights: dict[Mode, Any] = {}
    for mode in MODES:
        results: dict[float, Trained] = {}
        for rate in RATES:
            chosen = BRIEFLY | {"hybrid.modes": str([mode]), "hybrid.rate": str(rate)}
            testbed = Testbed(read_problem(example("vortex-street"), chosen))
            run = Training(testbed, {"data": earlier.data_for(testbed)}, Soap)
            while not run.has_weights:
                run.step()
            results[rate] = run.trained
        best = min(results, key=lambda rate: float(results[rate].errors[mode][-1]))
        card.note(f"{mode}: rate", best)
        weights |= results[best].weights
    every = attrs.evolve(results[best], weights=weights)
    scores = compare(testbed, every, TEST_SEED, 16, rivals=False, cases=16).scores
    for name, score in scores.items():
        for figure in ("final_r2", "rollout_mse", "rollout_seconds"):
            card.note(f"{name}: {figure}", score.figures[figure])


def step(card: Scorecard) -> None:
    facts = trained(card, "backward-step", 60, "--starts=16", "--cases=4")
    errors, payoff = facts["mean_flow_mse"], facts["payoff"]["mean_flow_mse"]["indirect"]
    card.at_least("plain mean-flow MSE over ours", errors["none"] / errors["indirect"], 40, 160)
    card.at_least("speed-up at equal mean-flow MSE", payoff["speed_up"], must=7, aim=20)


@torch.no_grad()
def step_from_rest(card: Scorecard) -> None:
    """Plain grids with a spin-up of their own, as this flow amplifies any change of grid."""
    torch.set_num_threads(1)
    testbed = Testbed(read_problem(example("backward-step")))

    def mean_flow(factor: int) -> torch.Tensor:
        cells = tuple(factor * count for count in testbed.cells)
        states = testbed.fine(*starts(testbed, 1, cells=cells), [1] * testbed.steps)
        return torch.cat([testbed.family.restrict(each, testbed.cells) for each in states]).mean(0)

    assert isinstance(testbed.family, Staggered)
    reference, mask = mean_flow(4), testbed.scored * testbed.family.fluid(testbed.cells)
    for factor in (1, 2, 3):
        squares = (mean_flow(factor) - reference).square() * mask
        card.note(f"mean-flow MSE, {factor} times the cells", float(squares.sum() / mask.sum()))


def channel(card: Scorecard) -> None:
    facts = trained(card, "channel", 60, "--starts=3")
    card.at_least("weakest fluctuation", facts["least_fluctuation"]["indirect"], must=0.5)
    card.at_most("mean profile: largest error", facts["mean_error"]["indirect"], must=0.03)
    card.at_most("rms profiles: largest error", facts["rms_error"]["indirect"], must=0.12)
    card.note("speed-up at equal error", facts["payoff"]["rollout_mse"]["indirect"]["speed_up"])


def channel_between(card: Scorecard) -> None:
    """It learns the lowest and the highest of three Reynolds numbers, and runs the third."""
    rows = np.genfromtxt(
        ROOT / "benchmarks/reference/channel_mkm1999.csv", delimiter=",", names=True
    )
    low, between, high = np.unique(rows["Re"]).tolist()
    profiles = {name: f"known_{name}" for name in ("u", "u_rms", "v_rms", "w_rms")}
    keys = tomllib.loads(example("channel"))
    del keys["definitions"]["Re"]
    keys["parameters"] = {"Re": [low, high]}
    keys["tables"] = {
        table: {"Re": rows["Re"], "d": rows["d"], table: rows[name]}
        for name, table in profiles.items()
    }
    keys["hybrid"] |= {"cases": 2, "statistics": profiles | {"v": 0, "w": 0}}
    run = hybrid.train(keys, _folder("channel-between"), overwrite=True).computation.run
    assert isinstance(run, Training)
    found = compare(run.testbed, run.trained, TEST_SEED, 3, rivals=False, held={"Re": between})
    for figure in ("mean_error", "rms_error"):
        card.note(f"plain: {figure}", found.scores["none"].figures[figure])
        card.note(f"corrected: {figure}", found.scores["indirect"].figures[figure])


def noise(card: Scorecard) -> None:
    amplitudes = [f"--amplitude={amplitude}" for amplitude in AMPLITUDES]
    for name in ("burgers-forced", "ks-chaos", "vortex-street", "backward-step"):
        print(name, corrix("hybrid", "noise", name, *amplitudes).stdout, sep="\n")


CASES = {
    "vortex-street": vortex_street,
    "modes": modes,
    "backward-step": step,
    "step-from-rest": step_from_rest,
    "channel": channel,
    "channel-between": channel_between,
    "noise": noise,
}


def main() -> None:
    card = Scorecard("Hybrid solvers of flows")
    for case in chosen_cases(CASES):
        CASES[case](card)
    card.finish()


if __name__ == "__main__":
    main()
