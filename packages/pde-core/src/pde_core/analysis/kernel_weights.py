"""Product integration along one axis: weights w with ∫ kernel · f ≈ Σ w f at Gauss nodes.

f need only be smooth on each panel. The kernel may jump, be narrow, or be infinite as a power:
it is integrated against each panel's polynomials, on pieces that are halved until it is resolved.
"""

import functools
from collections.abc import Callable

import numpy as np
from numpy.polynomial import legendre

from pde_core.errors import ProblemError
from pde_core.geometry.arrays import Floats, Indices, gauss

Kernel = Callable[[Indices, Floats], Floats]
"""Its values for these cases `(n,)`, at positions `(n, k)`."""

_ACCURACY, _NOISE = 1e-11, 1e-13
"""Of a piece, over its whole line; and the relative round-off of a position."""

_SHORTEST, _INSET = 1e-10, 2e-4
"""The share of the axis at which halving ends, and that of this by which tests keep off an end."""

_MOST_PIECES = 2000
"""Of one line. Past them a kernel is noise, or has more waves than any answer could follow."""

_STEEPEST = 0.98
"""A kernel that rises as the distance to a higher power has no integral that round-off leaves."""


def kernel_weights(kernel: Kernel, panels: Floats, order: int, breaks: Floats) -> Floats:
    """`(cases, nodes)`, for the nodes `gauss(panels, order)`.

    Each case of `breaks` `(cases, k)` has its two limits, and then where its kernel may be rough.
    """
    limits = np.sort(breaks[:, :2], axis=1).clip(panels[0], panels[-1])
    cuts = np.hstack([breaks, np.tile(panels, (len(breaks), 1))])
    cuts = np.sort(cuts.clip(limits[:, :1], limits[:, 1:]), axis=1)
    shortest = _SHORTEST * max(panels[-1] - panels[0], abs(panels).max())
    cases, slots = np.nonzero(np.diff(cuts) > 10 * _INSET * shortest)
    cases, positions, masses = _resolved(
        kernel, cases, cuts[cases, slots], cuts[cases, slots + 1], order + 2, shortest
    )
    owners = np.searchsorted(panels[1:-1], positions.mean(axis=1))
    local = 2 * (positions - panels[owners, None]) / np.diff(panels)[owners, None] - 1
    moments = np.zeros((len(breaks), len(panels) - 1, order))
    pieces = np.einsum("nk,nkd->nd", masses, legendre.legvander(local, order - 1))
    np.add.at(moments, (cases, owners), pieces)
    interpolation = np.linalg.inv(legendre.legvander(legendre.leggauss(order)[0], order - 1))
    weights = (moments @ interpolation).reshape(len(breaks), -1)
    return np.asarray(weights * np.sign(breaks[:, 1:2] - breaks[:, :1]))


@functools.cache
def _rules(count: int) -> tuple[Floats, Floats, Floats, Floats]:
    """Gauss's nodes and weights on [0, 1], and Lobatto's, which see what lies at the ends."""
    top = legendre.Legendre.basis(count)
    nodes = np.concatenate([[-1.0], top.deriv().roots(), [1.0]])
    weights = 1 / (count * (count + 1) * top(nodes) ** 2)
    return *gauss(np.array([0.0, 1.0]), count), (nodes + 1) / 2, weights


def _resolved(
    kernel: Kernel, cases: Indices, low: Floats, high: Floats, count: int, shortest: float
) -> tuple[Indices, Floats, Floats]:
    """Pieces: the case of each, its nodes `(n, count)`, and the kernel times their weights."""
    roots, shares, test_roots, test_shares = _rules(count)
    inset, lines = _INSET * shortest, cases.max(initial=0) + 1
    found, settled = [(cases[:0], np.zeros((0, count)), np.zeros((0, count)))], np.zeros(lines)
    while len(cases):
        widths = high - low
        positions = low[:, None] + widths[:, None] * roots
        tests = (low + inset)[:, None] + (widths - 2 * inset)[:, None] * test_roots
        values, tested = np.hsplit(kernel(cases, np.hstack([positions, tests])), [count])
        if not np.isfinite(values).all():
            raise ProblemError("the kernel of an integral is NaN or infinite between its limits")
        masses = values * widths[:, None] * shares
        sizes = abs(masses).sum(axis=1)
        totals = settled + np.bincount(cases, sizes, lines)
        noise = sizes * (10 * inset + _NOISE * abs(high)) / widths
        gaps = abs(tested @ test_shares * widths - masses.sum(axis=1))
        # Beside a pole the two rules may agree by chance.
        gaps = np.maximum(gaps, (abs(tested).max(axis=1) - 2 * abs(values).max(axis=1)) * widths)
        rough = ~(gaps <= _ACCURACY * totals[cases] + noise)
        last = rough & (widths < shortest)
        masses[last] *= _for_poles(values[last], roots, shares)[:, None]
        halved = rough & ~last
        found.append((cases[~halved], positions[~halved], masses[~halved]))
        settled += np.bincount(cases[~halved], sizes[~halved], lines)
        if halved.sum() > _MOST_PIECES * lines:
            raise ProblemError("the kernel of an integral varies too fast to be integrated")
        cases, low, high = cases[halved], low[halved], high[halved]
        cases, middle = np.tile(cases, 2), (low + high) / 2
        low, high = np.concatenate([low, middle]), np.concatenate([middle, high])
    numbers, positions, masses = (np.concatenate(each) for each in zip(*found, strict=True))
    return numbers, positions, masses


def _for_poles(values: Floats, roots: Floats, shares: Floats) -> Floats:
    """Factors that make Gauss's rule exact where `values` rise as a power towards one end."""
    sizes = abs(np.where(abs(values[:, :1]) > abs(values[:, -1:]), values, values[:, ::-1]))
    with np.errstate(all="ignore"):
        near, far = (
            np.log(sizes[:, k] / sizes[:, -1]) / np.log(roots[-1] / roots[k]) for k in (1, 3)
        )
        powers = np.where(abs(near - far) < 0.1 * far, far, 0.0)
    if (powers > _STEEPEST).any():
        raise ProblemError("an integral diverges: its kernel rises as 1/distance, or faster")
    return np.asarray(1 / (1 - powers) / (roots ** -powers[:, None] @ shares))
