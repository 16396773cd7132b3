"""Eigenvalues and modes on a patchwork."""
