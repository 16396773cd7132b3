"""Polynomials through states in time, as factors on those states."""

from collections.abc import Sequence

import numpy as np

from pde_core.geometry.arrays import Floats


def extrapolation(times: Sequence[float], to: float) -> tuple[Floats, Floats]:
    """The factors on the states at `times` that give the value and the rate at a later time."""
    factors, reciprocals = _lagrange(np.array(times), to), 1 / (to - np.array(times))
    return factors, factors * (reciprocals.sum() - reciprocals)


def interpolation(times: Sequence[float], wanted: Floats, points: int) -> Floats:
    """`(wanted, times)`: the polynomials through the `points` times around each wanted one."""
    known, points = np.array(times), min(points, len(times))
    firsts = (np.searchsorted(known, wanted) - points // 2).clip(0, len(known) - points)
    matrix = np.zeros((len(wanted), len(known)))
    for row, first, time in zip(matrix, firsts, wanted, strict=True):
        row[first : first + points] = _lagrange(known[first : first + points], time)
    return matrix


def _lagrange(times: Floats, at: float) -> Floats:
    others = ~np.eye(len(times), dtype=bool)
    gaps = np.where(others, times[:, None] - times, 1.0)
    return np.asarray(np.where(others, (at - times) / gaps, 1.0).prod(axis=1))
