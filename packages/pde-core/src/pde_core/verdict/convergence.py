"""Richardson's estimate: the error that is left, from how the last differences shrank."""

from collections.abc import Sequence

import numpy as np

SAFETY = 1.25
"""Roache's factor."""

_ORDERS = np.linspace(0.01, 2, 200)
"""The order is measured, but never believed to be better than second."""

_SLOWEST = 0.25
"""Below this order, a sequence cannot be told from one that grows like a logarithm."""

_CANCELLING, _FAR_LARGER = 1.8, 20
"""A sequence has converged if the step before, or any earlier, was so many times the last."""


def observed_order(resolutions: Sequence[float], before: float, last: float) -> float:
    """From the two differences between three rising resolutions."""
    coarse, middle, fine = (resolution**-_ORDERS for resolution in resolutions)
    gain = abs(before / last) if last else np.inf
    return float(np.interp(gain, (coarse - middle) / (middle - fine), _ORDERS))


def remaining_share(resolutions: Sequence[float], order: float) -> float:
    """The error of the last of the resolutions, over its difference from the one before."""
    return float(SAFETY / ((resolutions[-1] / resolutions[-2]) ** order - 1))


def remaining_error(
    resolutions: Sequence[float], values: Sequence[float], noise: float = 0.0
) -> float | None:
    """Of the last of three or more values, or None if they do not converge.

    Differences under `noise` show no trend.

    >>> round(remaining_error([1, 2, 4], [1 + 1, 1 + 1 / 4, 1 + 1 / 16]) / SAFETY, 6)
    0.0625
    >>> remaining_error([1, 2, 4], [0.0, 0.7, 1.4]) is None
    True
    """
    # Small strides magnify noise, so take every other, unless that reaches back to the first.
    if len(values) > 5 and resolutions[-1] <= 2 * resolutions[-3]:
        steadier = remaining_error(resolutions[::-2][::-1], values[::-2][::-1], noise)
        if steadier is not None:
            return steadier
    resolutions = resolutions[-3:]
    before, last = values[-2] - values[-3], values[-1] - values[-2]
    if not np.isfinite(before + last):
        return None
    if before * last <= 0:  # no order can be read from a zigzag
        shrunk = abs(before) * (resolutions[1] / resolutions[2]) ** 3
        return max(SAFETY * abs(last), shrunk, noise)
    if (order := observed_order(resolutions, before, last)) < _SLOWEST:
        if abs(last) <= noise:
            return noise
        # Where two errors of opposite sign cancel for a while, the step before was far larger.
        earlier, recent = abs(np.diff(values[:-2])), max(abs(before), abs(last))
        stalled = (earlier[-1:] < _CANCELLING * recent).all() and (
            earlier < _FAR_LARGER * recent
        ).all()
        return None if stalled else float(_CANCELLING * (abs(before) + abs(last)))
    # A last difference that is small by chance must not hide the one before it.
    from_before = (
        abs(before) * remaining_share(resolutions[:2], 2) * (resolutions[1] / resolutions[2]) ** 2
    )
    return max(abs(last) * remaining_share(resolutions, order), from_before)
