"""Implicit steps that choose their own length: SciPy's backward differences, of order 1 to 5.

Above order 2 those amplify undamped oscillations, so dispersive waves take its Radau method.
"""

import math
from typing import Protocol

import attrs
import numpy as np
import scipy.sparse
import torch
from scipy.sparse.linalg import SuperLU, splu
from torch import Tensor

from pde_core import Diverged
from pde_core.geometry.arrays import Floats
from pde_solvers.grids.grid import Grid
from pde_solvers.grids.jacobian import cell_jacobian, dense_jacobian
from pde_solvers.stepping import Rate
from pde_solvers.volumes.linear import Inverse, Jacobian

_ROUND_OFF = 100 * np.finfo(float).eps
_HUGE = 1e100
_AT_REST = 1e-6
"""Until a channel has moved, this share of its expected size stands in for its range."""

_OVER_THE_SPREAD = 10
"""A range is usually within this many times the spread, which then changes nothing."""

_DECAYED = 1e-9
"""A decay is followed digit for digit down to this share of the range."""

_NEGLIGIBLE = 1e-4
"""An update under this share of the tolerance is round-off, on which Newton would stall."""


@attrs.frozen(eq=False)
class Ranges:
    """What errors are measured against. Each entry is `(channels,)`, and no offset counts."""

    low: Floats
    high: Floats
    """With `low`, the extremes so far."""
    expected: Floats
    """How far the channel is expected to move."""
    mean: Floats
    spread: Floats
    """With `mean`, over the volume: far less than the range, if that is of a small hot spot."""

    @classmethod
    def at(cls, state: Tensor, expected: Floats) -> "Ranges":
        values = state.reshape(len(expected), -1).numpy()
        return cls(values.min(1), values.max(1), expected, values.mean(1), expected * math.inf)

    def informed_by(self, states: Floats, volumes: Floats) -> "Ranges":
        """With the sizes of a coarser run's `states` `(times, channels, cells)`."""
        moved, shares = np.ptp(states, axis=(0, 2)), volumes / volumes.sum()
        means = states @ shares
        spread = np.sqrt((states - means[..., None]) ** 2 @ shares).max(0) + np.ptp(means, axis=0)
        expected = np.where(moved > 0, moved, self.expected)
        return Ranges(
            self.low, self.high, expected, means[-1], np.maximum(spread, _DECAYED * expected)
        )

    def widened(self, values: Floats) -> "Ranges":
        low, high = np.minimum(self.low, values.min(1)), np.maximum(self.high, values.max(1))
        return attrs.evolve(self, low=low, high=high)

    def scale(self, values: Floats) -> Floats:
        """For each of `values` `(channels, cells)`."""
        span, least = self.high - self.low, _AT_REST * self.expected
        whole = np.where(
            span < least, least, np.minimum(span, abs(values).max(1) + _DECAYED * span)
        )
        own = _OVER_THE_SPREAD * (self.spread[:, None] + abs(values - self.mean[:, None]))
        return np.minimum(whole[:, None], own)


@attrs.frozen
class Stretch:
    """The time between two stops."""

    start: float
    stop: float
    margin: float
    """On an edge itself, a test of the time could go either way, so rates keep this far off."""
    longest_first: float

    @property
    def duration(self) -> float:
        return self.stop - self.start

    @property
    def first(self) -> float:
        return self.start + self.margin

    def within(self, rate: Rate) -> Rate:
        """`rate`, of the time since the start."""
        last = self.stop - self.margin
        return lambda state, elapsed: rate(state, min(max(self.start + elapsed, self.first), last))


class Steps(Protocol):
    """Implicit steps through a `Stretch`."""

    ranges: Ranges

    @property
    def time(self) -> float:
        """Since its start."""

    @property
    def done(self) -> bool: ...

    @property
    def values(self) -> Floats:
        """The state, flattened."""

    @property
    def state(self) -> Tensor: ...

    def step(self) -> None: ...


class Integrator:
    """Solves uₜ = rate(u, t) for states `(1, channels, *cells)`, from t = 0 to `duration`."""

    def __init__(
        self,
        rate: Rate,
        grid: Grid,
        start: Tensor,
        ranges: Ranges,
        tolerance: float,
        duration: float,
        longest_first: float = math.inf,
        dispersive: bool = False,
    ) -> None:
        from scipy.integrate import BDF, Radau  # slow to import

        self._rate, self._grid, self._shape = rate, grid, start.shape
        self.ranges, self._tolerance = ranges, tolerance
        self._jacobian: Jacobian | None = None
        values = start.flatten().numpy().copy()
        allowed = self._allowed(values)
        with np.errstate(all="ignore"):
            speed = np.nan_to_num(abs(self._slope(0.0, values) / allowed)).max()
            first = min(duration * 1e-3, longest_first, 1 / speed / math.sqrt(tolerance))
        self._solver = (Radau if dispersive else BDF)(
            self._slope,
            0.0,
            values,
            duration,
            rtol=_ROUND_OFF,
            atol=allowed,
            jac=self._matrix if dispersive else self._linearise if grid.axes else self._dense,
            first_step=max(first, 1e-30 * duration),
        )
        if dispersive:
            self._solver.lu = _without_pivots
        else:
            self._solver.lu = self._factorise if grid.axes else _inverted
            self._solver.solve_lu = self._solve

    @property
    def time(self) -> float:
        return float(self._solver.t)

    @property
    def done(self) -> bool:
        return bool(self._solver.status == "finished")

    @property
    def values(self) -> Floats:
        return np.asarray(self._solver.y)

    @property
    def state(self) -> Tensor:
        return torch.from_numpy(self.values).view(self._shape)

    @property
    def allowed(self) -> Floats:
        """The error that a step may make in each of `values`."""
        return np.asarray(self._solver.atol)

    def step(self) -> None:
        with np.errstate(all="ignore"):
            self._solver.step()
        if self._solver.status == "failed" or not abs(self.values).max() < _HUGE:
            raise Diverged("the steps shrank to nothing")
        self.ranges = self.ranges.widened(self.values.reshape(self._shape[1], -1))
        self._solver.atol = self._allowed(self.values)

    def slope(self) -> Floats:
        """Of the last step's polynomial. The rate itself would magnify the error of stiff modes."""
        reach = self._solver.step_size / 64
        before, after = self._solver.dense_output()([self.time - reach, self.time + reach]).T
        return np.asarray((after - before) / (2 * reach))

    def _allowed(self, values: Floats) -> Floats:
        channels = values.reshape(self._shape[1], -1)
        noise = _ROUND_OFF * abs(channels).max(1, keepdims=True)
        return np.ravel(self._tolerance * self.ranges.scale(channels) + noise)

    def _slope(self, time: float, values: Floats) -> Floats:
        with torch.inference_mode():
            return self._rate(torch.from_numpy(values).view(self._shape), time).numpy().ravel()

    def _matrix(self, time: float, values: Floats) -> scipy.sparse.csr_array:
        state = torch.from_numpy(values).view(self._shape)
        return cell_jacobian(lambda u: self._rate(u, time), state, self._grid)

    def _dense(self, time: float, values: Floats) -> Floats:
        return dense_jacobian(lambda u: self._rate(u, time), torch.from_numpy(values))

    def _linearise(self, time: float, values: Floats) -> scipy.sparse.csr_array:
        matrix = self._matrix(time, values)
        if self._jacobian is None or (matrix != self._jacobian.matrix).nnz:
            self._jacobian = Jacobian(matrix, self._grid)
        # SciPy only forms 1 − c J to hand it back, and with this stand-in c can be read off it.
        return scipy.sparse.csr_array(([-_HUGE], ([0], [0])), matrix.shape)

    def _factorise(self, matrix: scipy.sparse.csc_array) -> tuple[Inverse | None, float]:
        assert self._jacobian is not None
        weight = float(matrix.data.max()) / _HUGE
        try:
            return self._jacobian.inverse(1 / weight, accuracy=1e-3), weight
        except Diverged:  # a shorter step is not singular
            return None, weight

    def _solve(self, factors: tuple[Inverse | None, float], right: Floats) -> Floats:
        inverse, weight = factors
        update = right * math.nan if inverse is None else inverse(right / weight)
        noise = _NEGLIGIBLE * self._solver.atol + _ROUND_OFF / 20 * abs(self.values)
        return 0 * update if (abs(update) < noise).all() else update


def _without_pivots(matrix: scipy.sparse.csc_array) -> SuperLU:
    """A shift less a skew matrix needs none, and they would spoil the sparse order."""
    return splu(matrix, "MMD_AT_PLUS_A", 0.0, options={"SymmetricMode": True})


def _inverted(matrix: Floats) -> tuple[Inverse | None, float]:
    """For a few ODEs, building a sparse matrix would take longer than all the rest of a step."""
    rows = abs(matrix).sum(1)
    try:
        return (np.linalg.inv(matrix / rows[:, None]) / rows).dot, 1.0
    except np.linalg.LinAlgError:
        return None, 1.0
