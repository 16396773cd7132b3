"""Local Lagrange interpolation of values and derivatives on tensor-product nodes."""

import math
from collections.abc import Mapping, Sequence

import attrs
import torch
from torch import Tensor

from pde_core import Partial

_GATHERED_AT_ONCE = 1 << 20


@attrs.frozen(eq=False)
class Nodes:
    """Increasing float64 `positions` `(n,)` along the axis `name`, at which values are known."""

    name: str
    positions: Tensor
    period: float | None = None
    """With a period, the positions cover it once and stencils wrap around."""
    breaks: tuple[float, ...] = ()
    """No stencil reaches across one of these."""

    def stencils(self, at: Tensor, width: int, derivative: int = 0) -> tuple[Tensor, Tensor]:
        """The indices and weights, both `(n, width)`, that give a derivative at `at` `(n,)`."""
        positions, count = self.positions, len(self.positions)
        if self.period is not None and not self.breaks:
            at = positions[0] + (at - positions[0]) % self.period
            first = torch.searchsorted(positions, at) - width // 2
            indices = first[:, None] + torch.arange(width)
            laps = indices.div(count, rounding_mode="floor").double()
            near = positions[indices % count] + laps * self.period
            return indices % count, lagrange_weights(near - at[:, None], derivative)
        breaks = torch.tensor([-math.inf, *self.breaks, math.inf], dtype=torch.float64)
        starts = torch.searchsorted(positions, breaks)
        width = min(width, int(starts.diff().min()))
        at = at.contiguous()
        piece = torch.searchsorted(breaks, at, right=True) - 1
        first = torch.searchsorted(positions, at) - width // 2
        indices = first.clamp(starts[piece], starts[piece + 1] - width)[:, None]
        indices = indices + torch.arange(width)
        return indices, lagrange_weights(positions[indices] - at[:, None], derivative)


def lagrange_weights(offsets: Tensor, derivative: int = 0) -> Tensor:
    """Weights `(n, width)` for a derivative at zero, from values at `offsets` `(n, width)`."""
    offsets = offsets.T.contiguous()
    # Taylor coefficients of every basis polynomial, built up one linear factor at a time.
    taylor = [torch.ones_like(offsets), *(torch.zeros_like(offsets) for _ in range(derivative))]
    for index, root in enumerate(offsets):
        slope = 1 / (offsets - root)
        slope[index] = 0
        value = -root * slope
        value[index] = 1
        taylor = [
            value * term + slope * taylor[power - 1] if power else value * term
            for power, term in enumerate(taylor)
        ]
    return taylor[derivative].T * math.factorial(derivative)


def interpolate(
    nodes: Sequence[Nodes], values: Tensor, points: Tensor, axes: str = "", width: int = 6
) -> Tensor:
    """`values` `(..., *len(nodes))` at `points` `(n, d)`, as `(..., n)`, to order `width`.

    `axes` has one letter for each differentiation. Beyond the outermost nodes this extrapolates.
    """
    if not nodes:
        return values[..., None].expand(*values.shape, len(points))
    width += len(axes) // 2 * 2
    flat = values.flatten(-len(nodes))
    parts = []
    for chunk in points.split(max(1, _GATHERED_AT_ONCE // width ** len(nodes))):
        # The points are the last dimension, so that every sum runs over long rows.
        index = torch.zeros(1, len(chunk), dtype=torch.int64)
        weights = []
        for column, line in zip(chunk.T, nodes, strict=True):
            near, weight = line.stencils(column, width, axes.count(line.name))
            index = (index[:, None] * len(line.positions) + near.T.contiguous()).flatten(0, 1)
            weights.append(weight.T)
        gathered = flat.index_select(-1, index.flatten()).unflatten(-1, index.shape)
        for weight in reversed(weights):
            gathered = (gathered.unflatten(-2, (-1, len(weight))) * weight).sum(-2)
        parts.append(gathered[..., 0, :])
    return torch.cat(parts, -1)


@attrs.frozen(eq=False)
class GridSolution:
    """Fields in space, each known on nodes of its own: a `Solution`."""

    fields: Mapping[str, tuple[Sequence[Nodes], Tensor]]
    width: int = 6

    def partials(self, points: Tensor, wanted: Sequence[Partial]) -> dict[Partial, Tensor]:
        """Values `(n,)` at `points` `(n, d)`."""
        return {
            symbol: interpolate(*self.fields[symbol.field], points, symbol.axes, self.width)
            for symbol in wanted
        }
