"""A problem in, a trained network out.

>>> import torch
>>> from pde_core.problem import read_problem
>>> problem = read_problem('''
... fields = ["u"]
... equations = ["-u_xx = 2"]
... domain = { x = [0, 1] }
... conditions = { boundary = "u = 0" }
... ''')
>>> run = train(problem)
>>> round(run.solution()(torch.tensor([[0.5]])).item(), 4)
0.25
>>> run.assess().estimated_error < 1e-4
True
"""

from pinn_solver.deep.networks import NetworkFactory
from pinn_solver.deep.solution import NetworkSolution
from pinn_solver.deep.trainer import Trainer
from pinn_solver.patchwork.choice import is_patchwork, make_task
from pinn_solver.patchwork.run import PatchworkRun
from pinn_solver.patchwork.settings import PatchworkSettings
from pinn_solver.planning.automatic import make_plan
from pinn_solver.planning.plan import Plan
from pinn_solver.planning.refusals import check_problem
from pinn_solver.settings import CorrectionSettings, TrainingSettings
from pinn_solver.training import train

__version__ = "0.1.0"
__all__ = [
    "CorrectionSettings",
    "NetworkFactory",
    "NetworkSolution",
    "PatchworkRun",
    "PatchworkSettings",
    "Plan",
    "Trainer",
    "TrainingSettings",
    "check_problem",
    "is_patchwork",
    "make_plan",
    "make_task",
    "train",
]
