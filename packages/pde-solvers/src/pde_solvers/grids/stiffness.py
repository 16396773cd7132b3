"""How fast an explicit term can change a wave: what limits the step."""

import math
from collections.abc import Mapping, Sequence

import numpy as np
import sympy
from numpy.typing import NDArray
from torch import Tensor

from pde_core import partials
from pde_solvers.grids.pointwise import Pointwise


class Linearisation:
    """The derivative of each channel's rate with respect to each field and derivative in it."""

    def __init__(self, rates: Sequence[sympy.Expr], channels: Sequence[str]) -> None:
        self.entries = [
            (row, channels.index(symbol.field), symbol)
            for row, rate in enumerate(rates)
            for symbol in partials(rate)
            if symbol.field in channels
        ]
        self.formulas = [rates[row].diff(symbol) for row, _, symbol in self.entries]
        self.slopes = Pointwise(self.formulas)
        self.inputs = partials(*self.formulas)
        self._size = len(channels)

    def radius(
        self, sizes: Sequence[float], wavenumbers: Mapping[str, NDArray[np.float64] | float]
    ) -> NDArray[np.float64]:
        """A bound on the Jacobian's eigenvalues, for each wave, given each entry's size.

        It is the Perron root of the sizes, which does not depend on the units of the channels.
        """
        waves = np.broadcast_shapes(*map(np.shape, wavenumbers.values()))
        bounds = np.zeros((*waves, self._size, self._size))
        for size, (row, column, symbol) in zip(sizes, self.entries, strict=True):
            bounds[..., row, column] += size * math.prod(wavenumbers[axis] for axis in symbol.axes)
        if not np.isfinite(bounds).all():
            return np.full(waves, np.inf)
        return np.asarray(np.abs(np.linalg.eigvals(bounds)).max(-1))


def largest(slopes: Sequence[Tensor]) -> list[float]:
    """The largest size of each. A root has an infinite slope at zero, which limits nothing."""
    return [float(slope.detach().abs().nan_to_num(0, 0).max()) for slope in slopes]
