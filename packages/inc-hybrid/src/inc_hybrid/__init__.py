"""Learned corrections to coarse solvers."""

__version__ = "0.3.0"
