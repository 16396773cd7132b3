"""Finite volumes on boxes: central differences for smooth fields, and WENO5 for shocks."""
