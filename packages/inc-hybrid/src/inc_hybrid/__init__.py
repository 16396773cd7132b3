"""Learned corrections to coarse solvers.

`Corrected` adds a network to any solver's right-hand side. `Training` does the rest for a problem:

>>> from pde_core.problem import read_problem
>>> problem = read_problem('''
... fields = ["u"]
... equations = ["u_t + u*u_x = u_xx/5"]
... domain = { x = [0, "2*pi"], t = [0, 1], periodic = ["x"] }
... conditions = { initial = "u = sin(x)" }
... hybrid = { cells = 16, dt = 0.05, order = 1, trajectories = 8, steps = 80, unroll = 2 }
... ''')
>>> run = Training(Testbed(problem)).run()
>>> scores = compare(run.testbed, run.trained, rivals=False).scores
>>> bool(scores["indirect"].mse.mean() < scores["none"].mse.mean() / 2)
True
"""

from inc_hybrid.correction import MODES, Corrected, Mode
from inc_hybrid.hybrid.comparison import compare
from inc_hybrid.hybrid.rollout import Rollout
from inc_hybrid.hybrid.settings import HybridSettings
from inc_hybrid.hybrid.testbed import Testbed
from inc_hybrid.hybrid.trained import Trained
from inc_hybrid.hybrid.training import Training
from inc_hybrid.hybrid.unrolling import unrolled_loss
from inc_hybrid.networks.corrector import NETWORKS, Corrector

__version__ = "0.3.0"
__all__ = [
    "MODES",
    "NETWORKS",
    "Corrected",
    "Corrector",
    "HybridSettings",
    "Mode",
    "Rollout",
    "Testbed",
    "Trained",
    "Training",
    "compare",
    "unrolled_loss",
]
