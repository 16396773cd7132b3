"""Dense layers drawn from a given generator, and the activations."""

import math
from collections.abc import Callable

import torch
from torch import Tensor, nn

ACTIVATIONS: dict[str, Callable[[Tensor], Tensor]] = {
    "silu": nn.functional.silu,
    "tanh": torch.tanh,
    "softplus": nn.functional.softplus,
    "sine": torch.sin,
}


class Dense(nn.Module):
    """`W z + b`, with `W` He-uniform and `b` zero. It leaves torch's global generator alone."""

    def __init__(
        self, inputs: int, outputs: int, generator: torch.Generator | None, bias: bool = True
    ) -> None:
        super().__init__()
        draw = 2 * torch.rand(outputs, inputs, generator=generator, dtype=torch.float32) - 1
        self.weight = nn.Parameter(draw * math.sqrt(6 / inputs))
        self.bias = nn.Parameter(draw.new_zeros(outputs)) if bias else None

    def forward(self, z: Tensor) -> Tensor:
        return nn.functional.linear(z, self.weight, self.bias)
