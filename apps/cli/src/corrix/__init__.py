"""Solve partial differential equations written in one small file, or in one call.

>>> import corrix
>>> result = corrix.simulate(
...     fields=["u"],
...     equations=["-u_xx = 2"],
...     domain={"x": (0, 1)},
...     conditions={"boundary": "u = 0"},
... )
>>> result.verdict, round(result([[0.5]]).item(), 3)
('trusted', 0.25)
"""

import lazy_loader

from corrix.runs.garbage import loading
from corrix.version import __version__ as __version__

# The names in __init__.pyi bring torch with them, and `corrix --help` must not wait for that.
_load, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)


def __getattr__(name: str) -> object:
    with loading():
        return _load(name)
