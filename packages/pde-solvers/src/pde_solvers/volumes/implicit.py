"""Implicit steps that choose their own length: SciPy's backward differences, of order 1 to 5."""

import math
from collections.abc import Callable

import attrs
import numpy as np
import scipy.sparse
import torch
from torch import Tensor

from pde_core import Diverged
from pde_core.geometry.arrays import Floats
from pde_solvers.grids.grid import Grid
from pde_solvers.grids.jacobian import cell_jacobian
from pde_solvers.volumes.linear import Inverse, Jacobian

_ROUND_OFF = 100 * np.finfo(float).eps
_HUGE = 1e100
_AT_REST = 1e-6
"""Until a channel has moved, this share of its expected size stands in for its range."""

_DECAYED = 1e-9
"""A decay is followed digit for digit down to this share of the range."""

_NEGLIGIBLE = 1e-4
"""An update under this share of the tolerance is round-off, on which Newton would stall."""


@attrs.frozen(eq=False)
class Ranges:
    """Of each channel `(channels,)`: the extremes so far, and the size that is expected."""

    low: Floats
    high: Floats
    expected: Floats

    @classmethod
    def at(cls, state: Tensor, expected: Floats) -> "Ranges":
        values = state.reshape(len(expected), -1).numpy()
        return cls(values.min(1), values.max(1), expected)

    def widened(self, values: Floats) -> "Ranges":
        low, high = np.minimum(self.low, values.min(1)), np.maximum(self.high, values.max(1))
        return Ranges(low, high, self.expected)

    def scale(self, values: Floats) -> Floats:
        """What errors in `values` `(channels, cells)` are measured against. No offset counts."""
        span, least = self.high - self.low, _AT_REST * self.expected
        return np.where(span < least, least, np.minimum(span, abs(values).max(1) + _DECAYED * span))


class Integrator:
    """Solves uₜ = rate(u, t) for states `(1, channels, *cells)`, from t = 0 to `duration`."""

    def __init__(
        self,
        rate: Callable[[Tensor, float], Tensor],
        grid: Grid,
        start: Tensor,
        ranges: Ranges,
        tolerance: float,
        duration: float,
        longest_first: float = math.inf,
    ) -> None:
        from scipy.integrate import BDF  # slow to import

        self._rate, self._grid, self._shape = rate, grid, start.shape
        self.ranges, self._tolerance = ranges, tolerance
        self._jacobian: Jacobian | None = None
        values = start.flatten().numpy().copy()
        allowed = self.allowed(values)
        with np.errstate(all="ignore"):
            speed = np.nan_to_num(abs(self._slope(0.0, values) / allowed)).max()
            first = min(duration * 1e-3, longest_first, 1 / speed / math.sqrt(tolerance))
        self._solver = BDF(
            self._slope,
            0.0,
            values,
            duration,
            rtol=_ROUND_OFF,
            atol=allowed,
            jac=self._linearise,
            first_step=max(first, 1e-30 * duration),
        )
        self._solver.lu, self._solver.solve_lu = self._factorise, self._solve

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

    def step(self) -> None:
        with np.errstate(all="ignore"):
            self._solver.step()
        if self._solver.status == "failed" or not abs(self.values).max() < _HUGE:
            raise Diverged("the steps shrank to nothing")
        self.ranges = self.ranges.widened(self.values.reshape(self._shape[1], -1))
        self._solver.atol = self.allowed(self.values)

    def slope(self) -> Floats:
        """Of the last step's polynomial. The rate itself would magnify the error of stiff modes."""
        reach = self._solver.step_size / 64
        before, after = self._solver.dense_output()([self.time - reach, self.time + reach]).T
        return np.asarray((after - before) / (2 * reach))

    def allowed(self, values: Floats) -> Floats:
        """The error that a step may make in each of `values`."""
        channels = values.reshape(self._shape[1], -1)
        scale = self._tolerance * self.ranges.scale(channels) + _ROUND_OFF * abs(channels).max(1)
        return np.repeat(scale, channels.shape[1])

    def _slope(self, time: float, values: Floats) -> Floats:
        with torch.inference_mode():
            return self._rate(torch.from_numpy(values).view(self._shape), time).numpy().ravel()

    def _linearise(self, time: float, values: Floats) -> scipy.sparse.csr_array:
        state = torch.from_numpy(values).view(self._shape)
        matrix = cell_jacobian(lambda u: self._rate(u, time), state, self._grid)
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
