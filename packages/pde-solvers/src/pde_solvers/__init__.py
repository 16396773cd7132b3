"""Differentiable classical solvers."""

__version__ = "0.1.0"
