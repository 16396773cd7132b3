"""The rules are in `pde_core.geometry.cut_boxes`."""

from pde_core.geometry.cut_boxes import unit_rule

__all__ = ["unit_rule"]
