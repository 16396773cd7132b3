"""Where each channel lives on a staggered grid, and the differences between those places.

Channel a < dimensions is velocity component a, on the n + 1 faces normal to axis a (a periodic
axis repeats its first face). Later channels are scalars, at cell centres.
"""

import functools
import operator
from collections.abc import Sequence

import torch
from torch import Tensor

from pde_solvers.grids.grid import Axis, Grid

Fields = Sequence[Tensor]
"""One `(batch, *nodes)` tensor for each channel."""


def lower(values: Tensor, dim: int) -> Tensor:
    return values.narrow(dim, 0, values.shape[dim] - 1)


def upper(values: Tensor, dim: int) -> Tensor:
    return values.narrow(dim, 1, values.shape[dim] - 1)


def end(values: Tensor, dim: int, side: int) -> Tensor:
    """The first layer for `side` 0, and the last for 1."""
    return values.narrow(dim, -side, 1)


def midway(values: Tensor, dim: int) -> Tensor:
    return torch.lerp(lower(values, dim), upper(values, dim), 0.5)


def wrapped(values: Tensor, dim: int) -> Tensor:
    return torch.cat([end(values, dim, 1), values, end(values, dim, 0)], dim)


def bordered(values: Tensor, dim: int, fill: float = 0.0) -> Tensor:
    return torch.nn.functional.pad(values, (0, 0) * (-1 - dim) + (1, 1), value=fill)


def ghost_widths(axis: Axis) -> Tensor:
    """Widths `(cells + 2,)`, with a ghost cell at each end: the mirror or the periodic image."""
    widths = axis.widths
    return wrapped(widths, -1) if axis.periodic else torch.cat([widths[:1], widths, widths[-1:]])


def spans(axis: Axis) -> Tensor:
    """The length `(cells + 1,)` of the control volume around each face."""
    return midway(ghost_widths(axis) if axis.periodic else bordered(axis.widths, -1), -1)


def positions(grid: Grid, channel: int) -> list[Tensor]:
    """The coordinates of a channel's nodes along each axis."""
    return [axis.faces if a == channel else axis.centres for a, axis in enumerate(grid.axes)]


def points(lines: Sequence[Tensor]) -> Tensor:
    """All combinations `(*lengths, d)` of the coordinates in `lines`."""
    return torch.stack(torch.meshgrid(*lines, indexing="ij"), -1)


def volumes(grid: Grid, channel: int = -1) -> Tensor:
    """The control volumes `(*nodes)` of a channel, by default of the cells."""
    lengths = (spans(axis) if a == channel else axis.widths for a, axis in enumerate(grid.axes))
    return functools.reduce(operator.mul, (grid.along(*entry) for entry in enumerate(lengths)))


class Staggering:
    """The metric of a grid in one dtype on one device, shaped to broadcast."""

    def __init__(self, grid: Grid, dtype: torch.dtype, device: torch.device) -> None:
        self.grid, self.dtype, self.device = grid, dtype, device
        self.dims = range(-len(grid.axes), 0)
        """The tensor dimension of each axis."""
        self.periodic = [axis.periodic for axis in grid.axes]
        self.uniform = [bool(axis.widths.std() < 1e-9 * axis.length) for axis in grid.axes]
        ghosts = [ghost_widths(axis) for axis in grid.axes]
        self.per_width = self._shaped([1 / axis.widths for axis in grid.axes])
        self.per_span = self._shaped([1 / spans(axis) for axis in grid.axes])
        self.per_gap = self._shaped([1 / midway(widths, -1) for widths in ghosts])
        """One over the distance between neighbouring centres, ghosts included."""
        self.upper_share = self._shaped([w[1:] / (w[1:] + w[:-1]) for w in ghosts])

    def cast(self, values: Tensor) -> Tensor:
        return values.to(self.device, self.dtype)

    def _shaped(self, lines: Sequence[Tensor]) -> list[Tensor]:
        return [self.cast(self.grid.along(a, line)) for a, line in enumerate(lines)]

    def divergence(self, velocity: Fields) -> Tensor:
        """`(batch, *cells)`. Channels after the velocity are ignored."""
        total = velocity[0].diff(dim=self.dims[0]) * self.per_width[0]
        for a in range(1, len(self.dims)):
            total = torch.addcmul(total, velocity[a].diff(dim=self.dims[a]), self.per_width[a])
        return total

    def jump(self, pressure: Tensor, a: int) -> Tensor:
        """The difference of `pressure` `(batch, *cells)` across each face; it is 0 outside."""
        dim = self.dims[a]
        return (wrapped if self.periodic[a] else bordered)(pressure, dim).diff(dim=dim)
