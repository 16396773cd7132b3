"""The outline is in `pde_core.analysis.levels`."""

from pde_core.analysis.levels import outline

__all__ = ["outline"]
