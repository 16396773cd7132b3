"""Solve partial differential equations written in one small file, or in one call."""

import lazy_loader

from corrix.runs.garbage import rare_full_collections
from corrix.version import __version__ as __version__

# The names in __init__.pyi bring torch with them, and `corrix --help` must not wait for that.
_load, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)


def __getattr__(name: str) -> object:
    with rare_full_collections():
        return _load(name)
