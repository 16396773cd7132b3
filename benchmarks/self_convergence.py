"""`corrix simulate` at its defaults on the periodic examples, against a finer run of its own."""

import math
import tempfile
from pathlib import Path

import torch

from benchmarks.harness.command import corrix, summary
from benchmarks.harness.tables import Scorecard, chosen_cases
from corrix.bundled import example
from corrix.runs.job import result_in
from pde_core.geometry import Stream
from pde_core.problem import read_problem
from pde_core.symbols import partial
from pde_solvers.simulation.choice import choose_family
from pde_solvers.stepping import Options, advance

CASES = ("allen-cahn", "kdv", "kuramoto-sivashinsky", "gray-scott")
_TIMES = 7
"""A prime, so that the comparison falls between frames and between steps."""


def difference(name: str, folder: Path) -> float:
    """From a run with a quarter more cells and steps, which shares no point and no step with it."""
    problem, facts = read_problem(example(name)), summary(folder)
    family, options, solution = choose_family(problem), Options(), result_in(folder).run.solution()
    cells = tuple(count * 5 // 4 for count in facts["cells"])
    start, end = problem.domain.bounds["t"]
    steps = math.ceil(1.25 * facts["time_steps"] / _TIMES)
    stepper = family.stepper(cells, (end - start) / _TIMES / steps, options)
    state, wanted, pairs = family.initial(cells, options), [*map(partial, problem.fields)], []
    for index in range(_TIMES):
        state = advance(stepper, state, start + index * steps * stepper.dt, steps)
        points = problem.domain.interior(4096, Stream(1, index))
        points[:, -1] = time = start + (index + 1) * steps * stepper.dt
        finer = family.solution(state, time, options).partials(points[:, :-1], wanted)
        both = solution.partials(points, wanted), finer
        pairs.append(torch.stack([torch.stack(list(each.values())) for each in both]))
    found, true = torch.cat(pairs, -1)
    return float(((found - true).square().mean(1).sqrt() / true.std(1)).max())


def main() -> None:
    card = Scorecard("Self-convergence")
    for name in chosen_cases(CASES):
        with tempfile.TemporaryDirectory() as scratch:
            folder = Path(scratch) / "run"
            outcome, facts = corrix("simulate", name, "--out", folder), summary(folder)
            size = " × ".join(map(str, facts["cells"]))
            card.note(
                f"{name}: seconds, {size} cells, {facts['time_steps']} steps", outcome.seconds
            )
            card.at_most(f"{name}: estimated error", facts["estimated_error"], must=1e-6)
            card.at_most(
                f"{name}: difference from a finer run", difference(name, folder), must=1e-6
            )
    card.finish()


if __name__ == "__main__":
    main()
