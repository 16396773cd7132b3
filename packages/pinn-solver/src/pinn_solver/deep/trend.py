"""A polynomial that is added to a network, so that it can move its soft modes in a straight line.

To bend a beam through the network's own weights is a long, curved path, which Gauss-Newton follows
in tiny steps. The balances would ask for such a move, and could not bring it about.
"""

import itertools
from collections.abc import Mapping

import torch
from torch import Tensor, nn

DEGREE = 3
"""Of the trend and of the balances. A beam under a load at its end bends as a cubic."""

_LEVER = 300.0
"""With this factor on its few weights, damping does not freeze them."""


class Trend(nn.Module):
    """Points `(n, d)` to `(n, fields)`. It starts at zero."""

    middle: Tensor
    reach: Tensor

    def __init__(self, bounds: Mapping[str, tuple[float, float]], fields: int) -> None:
        super().__init__()
        low, high = torch.tensor([*bounds.values()], dtype=torch.float64).T
        self.register_buffer("middle", (low + high) / 2)
        self.register_buffer("reach", (high - low) / 2)
        self._monomials = [
            axes
            for degree in range(1, DEGREE + 1)
            for axes in itertools.combinations_with_replacement(range(len(bounds)), degree)
        ]
        self.weight = nn.Parameter(low.new_zeros(fields, len(self._monomials)))
        self.bias = nn.Parameter(low.new_zeros(fields))

    def forward(self, points: Tensor) -> Tensor:
        local = ((points - self.middle) / self.reach).unbind(-1)
        powers: dict[tuple[int, ...], Tensor] = {}
        for axes in self._monomials:
            powers[axes] = powers[axes[:-1]] * local[axes[-1]] if axes[1:] else local[axes[0]]
        monomials = torch.stack([*powers.values()], -1)
        return nn.functional.linear(monomials, self.weight, self.bias) * _LEVER
