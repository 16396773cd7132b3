"""Solve partial differential equations written in one small file."""

from typing import TYPE_CHECKING, Any

from corrix.runs.garbage import rare_full_collections

if TYPE_CHECKING:
    from corrix.api import load, simulate, solve

__version__ = "0.3.0"
__all__ = ["load", "simulate", "solve"]


def __getattr__(name: str) -> Any:
    # These bring torch with them, and `corrix --help` must not wait for that.
    if name in __all__:
        with rare_full_collections():
            from corrix import api

        return getattr(api, name)
    raise AttributeError(f"module 'corrix' has no attribute {name!r}")
