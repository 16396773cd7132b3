"""A solution on lattices of points, for pictures and exports."""

import math
from collections.abc import Mapping, Sequence

import numpy as np
import sympy
import torch
from numpy.typing import ArrayLike
from torch import Tensor

from pde_core.formulas import evaluate
from pde_core.geometry import Domain, arrays
from pde_core.running import Solution, frames_of
from pde_core.statement import Problem

Lattice = Mapping[str, np.ndarray]
"""The ticks along each coordinate, in the problem's order."""

_THINNEST, _MOST_TICKS = 1 / 8, 1024
"""A short axis gets at least this share of the ticks of the longest, and that one so many."""

_HALVINGS = 12
"""They find the boundary to 1/4,000 of a cell."""


def frame_times(domain: Domain, solution: Solution, count: int) -> np.ndarray:
    """At most `count` times from first to last: stored frames, if the solution has them."""
    start, end = domain.bounds["t"]
    stored = np.array([t for t in frames_of(solution) if start <= t <= end])
    if not len(stored):
        return np.linspace(start, end, count)
    return np.unique(stored[np.linspace(0, len(stored) - 1, count).round().astype(int)])


def ticks(domain: Domain, axes: Sequence[str], points: int) -> dict[str, np.ndarray]:
    """About `points` nodes over the bounds of `axes`, in cells as near to square as is useful."""
    lengths = {axis: domain.bounds[axis][1] - domain.bounds[axis][0] for axis in axes}
    shares = {a: max(length / max(lengths.values()), _THINNEST) for a, length in lengths.items()}
    longest = (points / math.prod(shares.values())) ** (1 / max(len(axes), 1))
    counts = {a: 2 * round(min(longest * s, _MOST_TICKS) / 2) + 1 for a, s in shares.items()}
    return {axis: np.linspace(*domain.bounds[axis], count) for axis, count in counts.items()}


def nodes(lattice: Lattice) -> Tensor:
    """All the points `(n, len(lattice))`, with the last coordinate running fastest."""
    return torch.from_numpy(arrays.lattice(*lattice.values()))


def sample(
    problem: Problem, solution: Solution, expressions: Sequence[sympy.Expr], lattice: Lattice
) -> np.ndarray:
    """The values `(len(expressions), *shape of the lattice)`, NaN outside the domain."""
    points = nodes(lattice)
    inside = problem.domain.contains(points)
    values = points.new_full((len(points), len(expressions)), math.nan)
    if inside.any():
        with torch.no_grad():
            values[inside] = evaluate(problem, expressions, points[inside], solution)
    return values.numpy().T.reshape(len(expressions), *map(len, lattice.values()))


def values_at(
    problem: Problem,
    solution: Solution,
    expressions: Sequence[sympy.Expr],
    places: np.ndarray,
    times: ArrayLike,
) -> np.ndarray:
    """`(n, times, len(expressions))` at `places` `(n, space)`. Any time serves if steady."""
    moments = np.ravel(times)
    points = np.c_[places.repeat(len(moments), 0), np.tile(moments, len(places))]
    points = np.ascontiguousarray(points[:, : len(problem.coordinates)])
    values = np.zeros((len(points), len(expressions)))
    if len(points):
        with torch.no_grad():
            values[:] = evaluate(problem, expressions, torch.from_numpy(points), solution)
    return values.reshape(len(places), len(moments), len(expressions))


def crossings(domain: Domain, inner: np.ndarray, outer: np.ndarray) -> np.ndarray:
    """The last points in the domain on the way from `inner` to `outer`, all `(n, space)`."""
    points, step = inner.copy(), outer - inner
    for _ in range(_HALVINGS):
        step = step / 2
        onwards = domain.contains(torch.from_numpy(points + step)).numpy()
        points[onwards] += step[onwards]
    return points
