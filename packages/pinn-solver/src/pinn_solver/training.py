"""A run of the network that suits a problem."""

from pde_core.problem import Problem
from pinn_solver.deep.trainer import Trainer
from pinn_solver.patchwork.choice import is_patchwork, make_task
from pinn_solver.patchwork.run import PatchworkRun
from pinn_solver.planning.automatic import make_plan
from pinn_solver.planning.refusals import check_problem


def train(problem: Problem) -> Trainer | PatchworkRun:
    """A finished run, with the settings in the problem's tables. It prints and writes nothing."""
    check_problem(problem)
    run = PatchworkRun(make_task(problem)) if is_patchwork(problem) else Trainer(make_plan(problem))
    while not run.done:
        run.step()
    return run
