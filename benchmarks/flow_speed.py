"""Flow past an obstacle against PhiFlow at equal accuracy, and the cost per cell as grids grow.

PhiFlow runs first, at each of its best settings. Corrix then takes the coarsest of a ladder of its
default grids, and the fewest steps, whose error is no larger. The least ratio is the one judged.
"""

import functools
import itertools
import math

import torch
from torch import Tensor

from benchmarks.harness.command import PROBLEMS
from benchmarks.harness.tables import Scorecard, chosen_cases
from benchmarks.harness.timing import CORES, in_own_process, seconds_per_call
from pde_core.geometry import Stream
from pde_core.problem import read_problem
from pde_core.symbols import partial
from pde_solvers.flow.family import FlowFamily
from pde_solvers.stepping import Cells, Options, advance

PROBLEM = read_problem((PROBLEMS / "flow" / "obstacle-start.toml").read_text())
END = PROBLEM.domain.bounds["t"][1]
OPTIONS = Options(order=4, dtype=torch.float32)
STRETCHED, UNIFORM = FlowFamily(PROBLEM), FlowFamily(PROBLEM, stretch=0.0)

# Cells, then the advection schemes, steps and solver tolerances that gave the least error for the
# time, of 6 to 64 steps, tolerances of 0.01 to 0.3 and three schemes; then the cores to try.
PEERS = {
    "small": ((128, 32), [("semi_lagrangian", 8, 0.3), ("mac_cormack", 11, 0.3)], [1]),
    "large": ((384, 96), [("mac_cormack", 32, 0.3)], sorted({1, min(len(CORES), 2)})),
}


def default_steps(cells: Cells) -> int:
    return math.ceil(END / STRETCHED.stable_dt(STRETCHED.initial(cells, OPTIONS), 0.0, OPTIONS))


def ending(cells: Cells, steps: int) -> Tensor:
    stepper = STRETCHED.stepper(cells, END / steps, OPTIONS)
    return advance(stepper, STRETCHED.initial(cells, OPTIONS), 0.0, steps)


def velocity(family: FlowFamily, state: Tensor) -> Tensor:
    points = PROBLEM.domain.interior(8192, Stream(0))[:, :2]
    solution = family.solution(state.double(), END, Options())
    return torch.stack(list(solution.partials(points, [partial("u"), partial("v")]).values()), 1)


@functools.cache
def truth() -> Tensor:
    """With 60 cells across the disc."""
    return velocity(STRETCHED, ending((256, 160), default_steps((256, 160))))


def error(family: FlowFamily, state: Tensor) -> float:
    if not state.isfinite().all():
        return math.inf
    return float((velocity(family, state) - truth()).norm() / (truth() - truth().mean(0)).norm())


def cheapest(allowed: float) -> tuple[Cells, int]:
    def enough(cells: Cells, steps: int) -> bool:
        return error(STRETCHED, ending(cells, steps)) <= allowed

    ladder = ((4 * n, 4 * (n // 2 + 3)) for n in itertools.count(6))
    cells = next(each for each in ladder if enough(each, default_steps(each)))
    return cells, next(n for n in itertools.count(default_steps(cells) // 3) if enough(cells, n))


def seconds(cells: Cells, steps: int, native: bool) -> dict[str, float]:
    stepper, start = (
        STRETCHED.stepper(cells, END / steps, OPTIONS),
        STRETCHED.initial(cells, OPTIONS),
    )
    run = functools.partial(
        advance, stepper.compiled() if native else stepper, time=0.0, steps=steps
    )
    leaf = start.clone().requires_grad_()
    return {
        "forward": seconds_per_call(lambda: run(start), 0.5, 1),
        "gradient": seconds_per_call(lambda: run(leaf).square().sum().backward(), 0.5, 1),
    }


def against_phiflow(card: Scorecard, case: str) -> None:
    peer_cells, settings, cores = PEERS[case]
    ratios: dict[str, list[float]] = {"forward": [], "gradient": []}
    for scheme, peer_steps, tolerance in settings:
        call = (
            "benchmarks.peers.phiflow_obstacle:measure",
            peer_cells,
            scheme,
            peer_steps,
            tolerance,
        )
        runs = [in_own_process(*call, threads=n) for n in cores]
        theirs = {kind: min(run[kind] for run in runs) for kind in ratios}
        allowed = error(UNIFORM, torch.tensor([runs[0]["end"]]))
        cells, steps = cheapest(allowed)
        ours, miss = seconds(cells, steps, True), error(STRETCHED, ending(cells, steps))
        name = f"Corrix {cells}, {steps} steps (by default {default_steps(cells)})"
        for label, found, times in (
            (f"PhiFlow {peer_cells}, {peer_steps} steps of {scheme}", allowed, theirs),
            (f"{name}, compiled", miss, ours),
            (f"{name}, eager", miss, seconds(cells, steps, False)),
        ):
            spent = " / ".join(f"{1e3 * value:.4g}" for value in times.values())
            card.note(f"{label}: error; ms forward / with gradient", f"{found:.3f}; {spent}")
        for kind, each in ratios.items():
            each.append(theirs[kind] / ours[kind])
    for kind, each in ratios.items():
        card.at_least(f"{case}, {kind}: times faster at equal accuracy", min(each), 10, 50)


def scaling(card: Scorecard) -> None:
    def per_cell(cells: Cells) -> float:
        state = UNIFORM.initial(cells, OPTIONS)
        stepper = UNIFORM.stepper(cells, 1e-4, OPTIONS).compiled()
        nanoseconds = 1e9 * seconds_per_call(lambda: stepper(state, 0.0), 1.0) / math.prod(cells)
        card.note(f"{cells}: ns per cell and step of four stages", nanoseconds)
        return nanoseconds

    grids = [(128, 32), (408, 102), (1280, 320)]
    for (_, small), (cells, large) in itertools.pairwise(zip(grids, map(per_cell, grids))):
        card.at_most(f"time per cell on {cells}, over that on a tenth of them", large / small, 2)


def main() -> None:
    torch.set_num_threads(1)
    card = Scorecard("Flow past an obstacle")
    for case in chosen_cases([*PEERS, "scaling"]):
        scaling(card) if case == "scaling" else against_phiflow(card, case)
    card.finish()


if __name__ == "__main__":
    main()
