"""`corrix solve`: the patchwork network, or Scale-PINN's trainer on a deep one."""

from pathlib import Path
from typing import Any

import attrs

from corrix.runs.threads import threads
from pde_core import Problem
from pde_core.ranks import Ranks
from pde_core.runtime.settings import as_table
from pinn_solver import (
    PatchworkRun,
    Plan,
    Trainer,
    check_problem,
    is_patchwork,
    make_plan,
    make_task,
)


def expand(problem: Problem, seconds: float | None) -> dict[str, dict[str, Any]]:
    check_problem(problem)
    if is_patchwork(problem):
        return make_task(problem, seconds).tables()
    plan = make_plan(problem, seconds=seconds)
    training = plan.training
    # Under --time the clock decides anyway, so the state of the cache may too.
    left_open = seconds and not training.steps and "compile" not in problem.settings["training"]
    if left_open and not training.compile and _is_built(plan):
        training = attrs.evolve(training, compile=True)
    tables = {"network": plan.network, "correction": plan.correction, "training": training}
    return {name: as_table(settings) for name, settings in tables.items()}


def start(problem: Problem, folder: Path | None) -> Trainer | PatchworkRun:
    if is_patchwork(problem):
        return PatchworkRun(make_task(problem))
    return _trainer(make_plan(problem))


def _trainer(plan: Plan) -> Trainer:
    return Trainer(attrs.evolve(plan, ranks=Ranks.of_group()))


def _is_built(plan: Plan) -> bool:
    """Whether the run has one step to compile, and the cache holds it."""
    training, (phase, *later) = plan.training, plan.phases
    if (
        later
        or phase.optimizer == "gauss-newton"
        or (training.windows, training.device) != (1, "cpu")
    ):
        return False
    with threads(training.threads or 1):
        return _trainer(plan).stage.is_built()
