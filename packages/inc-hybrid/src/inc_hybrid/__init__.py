"""Differentiable classical solvers, and learned corrections to them."""

__version__ = "0.2.0"
