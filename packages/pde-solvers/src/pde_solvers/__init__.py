"""Differentiable classical solvers.

>>> from pde_core import judge, make_problem
>>> from pde_solvers import simulate
>>> problem = make_problem(
...     fields=["u"],
...     equations=["-u_xx = 2"],
...     domain={"x": (0, 1)},
...     conditions={"boundary": "u = 0"},
...     quantities={"peak": {"max": "u"}},
... )
>>> run = simulate(problem)
>>> verdict = judge(problem, run.solution(), run.assess())
>>> verdict.trusted, round(verdict.quantities["peak"], 3)
(True, 0.25)
"""

import lazy_loader

__version__ = "0.1.0"
# The names in __init__.pyi load when they are first used, so that settings need no solver.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
