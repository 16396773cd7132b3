"""The fixed hidden layer of one box: products of slow sines, in a basis that is well conditioned.

Along an axis z in [−1, 1] the features span 1, sin ωz, cos 2ωz, sin 3ωz and so on up to the
degree. Those are all but parallel, so they are mixed into Legendre polynomials of sin ωz / sin ω,
which span the same functions. With ω = 0 that leaves the powers of z.
"""

import functools
import math
from collections.abc import Sequence

import numpy as np
import torch
from numpy.polynomial import Legendre, Polynomial
from torch import Tensor, nn

from pde_core.geometry.arrays import Floats, lattice

FREQUENCY = 1 / 16
"""ω. From degree 5 on, the sines then hold a straight line to ten digits."""

MAX_ORDER = 4


class BoxFeatures(nn.Module):
    """Points `(..., d)` of the box [−1, 1]ᵈ to features `(..., width)` of mean square about 1."""

    multiples: Tensor
    """`(width, d)`: each feature's top multiple of ω by axis. Their sums rise to the degree."""
    mixing: Tensor

    def __init__(self, dimensions: int, degree: int, frequency: float = FREQUENCY) -> None:
        super().__init__()
        self.degree, self.frequency = degree, frequency
        multiples = lattice(*[np.arange(degree + 1.0)] * dimensions).astype(int)
        multiples = multiples[np.argsort(multiples.sum(axis=1), kind="stable")]
        self.width = math.comb(degree + dimensions, degree)
        self.register_buffer("multiples", torch.from_numpy(multiples[: self.width]), False)
        mixing = torch.tensor(_mixing(degree, frequency))[:, :, self.multiples.T]
        self.register_buffer("mixing", mixing.permute(2, 0, 1, 3).contiguous(), False)

    def forward(self, points: Tensor) -> Tensor:
        return self.derivatives(points, [(0,) * len(self.mixing)])[0]

    def derivatives(self, points: Tensor, wanted: Sequence[Sequence[int]]) -> list[Tensor]:
        """For each of `wanted`, which says how often to differentiate along each axis."""
        columns = points.movedim(-1, 0).flatten(1) if points.ndim > 1 else points[:, None]
        angles = self.frequency * columns
        sines = angles.sin() / math.sin(self.frequency) if self.frequency else columns
        rising = [torch.ones_like(sines)]
        for _ in range(self.degree):
            rising.append(rising[-1] * sines)
        powers, found = torch.stack(rising, 1), []
        for orders in wanted:
            lines = []
            for axis, order in enumerate(orders):
                line = powers[axis] * angles[axis].cos() if order % 2 else powers[axis]
                lines.append(line.T @ self.mixing[axis, order])
            product = functools.reduce(torch.mul, lines or [points.new_ones(points.shape[:-1])])
            found.append(product.view(*points.shape[:-1], self.width))
        return found


@functools.cache
def _mixing(degree: int, frequency: float) -> Floats:
    """`(order, power, feature)`: each derivative in powers of s, but for cos ωz if it is odd."""
    rate = frequency / math.sin(frequency) if frequency else 1.0
    squared_cosine = Polynomial([1, 0, -(math.sin(frequency) ** 2)])
    mixing = np.zeros((MAX_ORDER + 1, degree + 1, degree + 1))
    for feature in range(degree + 1):
        line = math.sqrt(2 * feature + 1) * Legendre.basis(feature).convert(kind=Polynomial)
        for order in range(MAX_ORDER + 1):
            mixing[order, : len(line.coef), feature] = line.coef
            slope = line.deriv()
            if order % 2:
                slope = squared_cosine * slope + squared_cosine.deriv() / 2 * line
            line = rate * slope
    return mixing
