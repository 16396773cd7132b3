"""Exponential time differencing for uₜ = L u + N(u, t): exact in L, and explicit in N.

Orders 1 and 2 are those of Cox and Matthews (2002), and order 4 is Krogstad's (2005). They are
written with φ₀(z) = eᶻ and φₖ₊₁(z) = (φₖ(z) − 1/k!) / z.
"""

import math
from collections.abc import Callable, Sequence
from typing import Protocol

import torch
from torch import Tensor

ORDERS = (1, 2, 4)
_TAYLOR_RADIUS, _TAYLOR_TERMS = 0.5, 16
"""Within this radius, so many terms give the φ functions to round-off."""


class Weight(Protocol):
    def __call__(self, spectrum: Tensor, plus: Tensor | None = None) -> Tensor:
        """The weight times `spectrum`, added to `plus`."""


def weights(order: int, linear: Tensor, dt: float) -> list[Tensor]:
    """The matrices that `step` needs, from L `(..., channels, channels)`."""
    growth, first, second, third = phi_functions(dt * linear)
    if order < 4:
        return [growth, dt * first, dt * second][: order + 1]
    half_growth, half_first, half_second, _ = phi_functions(dt / 2 * linear)
    return [
        *(growth, dt * first, 2 * dt * second),
        *(half_growth, dt / 2 * half_first, dt * half_second),
        *(dt * (2 * second - 4 * third), dt * (4 * third - second)),
    ]


def step(
    weights: Sequence[Weight],
    nonlinear: Callable[[Tensor, float | Tensor], Tensor],
    u: Tensor,
    time: float | Tensor,
    dt: float | Tensor,
) -> Tensor:
    growth, first, *higher = weights
    rate = nonlinear(u, time)
    euler = first(rate, growth(u))
    if not higher:
        return euler
    if len(higher) == 1:
        return higher[0](nonlinear(euler, time + dt) - rate, euler)
    second, half_growth, half_first, half_second, middle, last = higher
    halfway = half_first(rate, half_growth(u))
    change_a = nonlinear(halfway, time + dt / 2) - rate
    change_b = nonlinear(half_second(change_a, halfway), time + dt / 2) - rate
    change_c = nonlinear(second(change_b, euler), time + dt) - rate
    return last(change_c, middle(change_a + change_b, euler))


def phi_functions(matrix: Tensor) -> list[Tensor]:
    """φ₀ to φ₃ of `matrix` `(..., n, n)`."""
    diagonal = matrix.diagonal(dim1=-2, dim2=-1)
    if torch.equal(matrix, diagonal.diag_embed()):
        return [phi.diag_embed() for phi in _scalar_phis(diagonal)]
    size = matrix.shape[-1]
    scale = _balancing(matrix)
    # The exponential of this block matrix has φ₀ to φ₃ in its first row of blocks.
    blocks = torch.ones(3 * size).diag(size).to(matrix).repeat(*matrix.shape[:-2], 1, 1)
    blocks[..., :size, :size] = matrix / scale
    return [phi * scale for phi in torch.linalg.matrix_exp(blocks)[..., :size, :].split(size, -1)]


def _scalar_phis(z: Tensor) -> list[Tensor]:
    # Upwards the recurrence cancels near zero, so there it runs downwards from a Taylor series.
    series = [torch.zeros_like(z)]
    for index in reversed(range(_TAYLOR_TERMS)):
        series = [1 / math.factorial(index) + z * series[0], *series[:3]]
    direct = [z.exp()]
    for index in range(3):
        direct.append((direct[-1] - 1 / math.factorial(index)) / z)
    small = z.abs() < _TAYLOR_RADIUS
    return [torch.where(small, near, far) for near, far in zip(series, direct, strict=True)]


def _balancing(matrix: Tensor) -> Tensor:
    """dᵢ/dⱼ for units d of the channels that even out the entries. SI units would cost digits."""
    sizes = matrix.abs() * (1 - torch.eye(matrix.shape[-1]))
    units = torch.ones_like(sizes[..., 0])
    for channel in [*range(matrix.shape[-1])] * 3:
        scaled = sizes * units[..., None, :] / units[..., None]
        row, column = scaled[..., channel, :].sum(-1), scaled[..., channel].sum(-1)
        units[..., channel] *= ((row + 1e-3) / (column + 1e-3)).sqrt()
    return units[..., None] / units[..., None, :]
