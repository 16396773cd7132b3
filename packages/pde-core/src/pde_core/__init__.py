"""What a problem is, and how an answer to it is judged.

>>> import numpy as np
>>> from pde_core import make_problem
>>> problem = make_problem(
...     fields=["T"],
...     equations=["div(k*grad(T)) = 0"],
...     domain={"x": (0, 0.1)},
...     conditions={"x_min": "T = 300", "x_max": "T = 400"},
...     tables={"k": {"T": np.array([300, 350, 400]), "k": np.array([15, 16, 18])}},
... )
>>> problem.fields, problem.coordinates
(('T',), ('x',))
"""

import lazy_loader

__version__ = "0.3.0"
# The names in __init__.pyi load when they are first used, so that `pde_core.errors` needs no torch.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
