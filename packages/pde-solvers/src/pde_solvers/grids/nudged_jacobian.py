"""Newton's step from finite differences, with all the nudged states evaluated as one batch.

On a small grid a batch costs little more than one state, and far less than backward passes.
"""

import math

import numpy as np
import scipy.sparse
from scipy.linalg.lapack import dgtsv
from scipy.sparse.linalg import splu

from pde_core.geometry.arrays import Floats
from pde_solvers.grids.grid import Grid
from pde_solvers.grids.jacobian import across_faces, within_reach

_CHEAP = 2048
"""Up to this many numbers in a batch, the calls cost more than the arithmetic."""


class Nudges:
    """For functions of `(channels, cells)` that read each cell's neighbours, or `corners` too."""

    def __init__(self, grid: Grid, channels: int, corners: bool) -> None:
        wraps = any(axis.periodic for axis in grid.axes)
        shades = within_reach(grid, 1) if corners or wraps else across_faces(grid.cells)
        members, near = (np.stack([a.flatten().numpy() for a in part]) for part in zip(*shades))
        count = math.prod(grid.cells)
        masks = np.einsum("sn,cd->scdn", members, np.eye(channels)).reshape(-1, channels, count)
        self._masks = np.concatenate([0 * masks[:1], masks])
        columns = near[:, None, None] + count * np.arange(channels)[:, None, None]
        shape = (len(near), channels, channels, count)
        self._columns = np.broadcast_to(columns, shape).ravel()
        self._rows = np.broadcast_to(np.arange(channels * count).reshape(shape[2:]), shape).ravel()
        self._tridiagonal = len(grid.axes) == channels == 1 and not (wraps or corners)
        self.cheap = self._masks.size <= _CHEAP

    def around(self, state: Floats, nudge: Floats) -> Floats:
        """`state` itself, and then a copy for each colour and channel."""
        return np.asarray(state + nudge * self._masks)

    def newton(self, values: Floats, nudge: Floats) -> Floats | None:
        """The update that makes a function zero, from its `values` around a state."""
        slopes, right = values[1:] - values[0], -values[0].ravel()
        if self._tridiagonal:
            cells = np.arange(len(right))
            below, own, above = (slopes[(cells + shift) % 3, 0, cells] for shift in (-1, 0, 1))
            *_, update, singular = dgtsv(below[1:], own, above[:-1], right)
            return None if singular else np.asarray(nudge * update.reshape(nudge.shape))
        kept = np.flatnonzero(slopes)
        entries = slopes.ravel()[kept], (self._rows[kept], self._columns[kept])
        try:
            factors = splu(scipy.sparse.csc_array(entries, 2 * right.shape), "MMD_AT_PLUS_A", 0.01)
        except RuntimeError:
            return None
        return np.asarray(nudge * factors.solve(right).reshape(nudge.shape))
