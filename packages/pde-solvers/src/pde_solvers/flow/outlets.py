"""Advective outlets, φₜ + c ∂φ/∂n = 0, which let vortices leave with little reflection.

The outermost nodes of φ follow an upwind difference of the condition, and feel no pressure. For
all but the velocity through the side, they lie half a cell inside it.
"""

from collections.abc import Mapping, Sequence

import torch
from torch import Tensor

from pde_solvers.flow.conditions import Advective, Rule
from pde_solvers.flow.staggering import Fields, Staggering, end, lower, positions, upper

Key = tuple[int, int, int]
"""A channel, an axis and a side."""


class Outlets:
    """`borders` has the rules of each channel on each side, each with a mask of its nodes."""

    def __init__(
        self, staggering: Staggering, borders: Mapping[Key, Sequence[tuple[Tensor, Rule]]]
    ) -> None:
        self._dims, grid = staggering.dims, staggering.grid
        self._rates: dict[Key, Tensor] = {}
        """The speed over the distance to the next node, or zero where another rule holds."""
        self._normals: dict[int, Tensor] = {}
        """For the velocity through outlets, the outward sign at their nodes, and else zero."""
        for (c, a, side), parts in borders.items():
            speeds = [mask * rule.speed for mask, rule in parts if isinstance(rule, Advective)]
            if not speeds:
                continue
            lines, speed = positions(grid, c), torch.stack(speeds).sum(0).double()
            self._rates[c, a, side] = staggering.cast(speed / lines[a].diff()[-side])
            if c == a:
                zeros = staggering.cast(torch.zeros([len(line) for line in lines]))
                layer = end(self._normals.setdefault(a, zeros), self._dims[a], side)
                layer.copy_((2 * side - 1) * (speed > 0))
        self.fastest = max((float(rate.max()) for rate in self._rates.values()), default=0.0)
        self.take_up_mass = bool(self._normals)

    def lie_on(self, channel: int, a: int, side: int) -> bool:
        return (channel, a, side) in self._rates

    def without_pressure(self, weights: Sequence[Tensor]) -> list[Tensor]:
        """The `weights` `(*nodes)` of each velocity component, with zero at the outlets."""
        weights = [weight.clone() for weight in weights]
        for (c, a, side), rate in self._rates.items():
            if c < len(weights):
                end(weights[c], self._dims[a], side)[rate.cpu() > 0] = 0
        return weights

    def carrying(self, fields: Fields, rates: Fields) -> list[Tensor]:
        """The `rates` of `fields`, with those of the condition at the outlets."""
        rates = list(rates)
        for (c, a, side), rate in self._rates.items():
            dim, inner = self._dims[a], lower if side else upper
            step = end(inner(fields[c], dim), dim, side) - end(fields[c], dim, side)
            layer = torch.where(rate > 0, rate * step, end(rates[c], dim, side))
            pieces = [inner(rates[c], dim), layer]
            rates[c] = torch.cat(pieces if side else pieces[::-1], dim)
        return rates

    def balanced(self, fields: Fields, outward: Sequence[Tensor]) -> list[Tensor]:
        """`fields` with one speed added at all outlets, so that no net flux crosses `outward`."""
        dims, fields = tuple(self._dims), list(fields)
        net = sum((u * area).sum(dims, keepdim=True) for u, area in zip(fields, outward))
        area = sum((normal * outward[a]).sum() for a, normal in self._normals.items())
        for a, normal in self._normals.items():
            fields[a] = fields[a] - normal * (net / area)
        return fields
