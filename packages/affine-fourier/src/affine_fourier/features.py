"""The first layer: trainable sine features, or fixed Gaussian Fourier features."""

import math

import torch
from torch import Tensor, nn

from affine_fourier.layers import Dense
from pde_core.errors import ProblemError

MAX_FEATURES = 256


def _check(count: int) -> None:
    if not 1 <= count <= MAX_FEATURES:
        raise ProblemError(f"there must be 1 to {MAX_FEATURES} features, not {count}")


class SineFeatures(nn.Module):
    """sin(2π · multiplier · (W z + b)), with W and b trained. `(n, inputs)` to `(n, count)`."""

    def __init__(
        self, inputs: int, count: int, multiplier: float, generator: torch.Generator | None = None
    ) -> None:
        super().__init__()
        _check(count)
        self.width = count
        self.frequency = 2 * math.pi * multiplier
        self.phase = Dense(inputs, count, generator)

    def forward(self, z: Tensor) -> Tensor:
        return torch.sin(self.frequency * self.phase(z))


class GaussianFeatures(nn.Module):
    """sin and cos of 2π B z, with B fixed and normal with deviation `multiplier`.

    `(n, inputs)` to `(n, 2 · count)`.
    """

    frequencies: Tensor

    def __init__(
        self, inputs: int, count: int, multiplier: float, generator: torch.Generator | None = None
    ) -> None:
        super().__init__()
        _check(count)
        self.width = 2 * count
        draw = torch.randn(count, inputs, generator=generator, dtype=torch.float32)
        self.register_buffer("frequencies", 2 * math.pi * multiplier * draw)

    def forward(self, z: Tensor) -> Tensor:
        phase = nn.functional.linear(z, self.frequencies)
        return torch.cat([torch.sin(phase), torch.cos(phase)], -1)
