"""Cell means as fields that keep each cell's content, and overshoot no jump."""

from collections.abc import Sequence

import attrs
import torch
from torch import Tensor

from pde_core import Partial, Solution
from pde_solvers.grids.grid import Grid


@attrs.frozen(eq=False)
class Parabolas:
    """A `Solution` in space: in each cell, its mean and one parabola of no mean along each axis.

    Where a cell's values rise or fall throughout, so does its parabola (Colella and Woodward 1984).
    """

    channels: Sequence[str]
    grid: Grid
    means: Tensor
    """`(1, channels, *cells)`"""
    faces: Sequence[tuple[Tensor, Tensor]]
    """By axis, the values at the lower and upper faces, with one ghost cell at each end."""
    slopes: Solution
    """Gives the derivatives, as those of the parabolas would leave out the jumps between them."""

    def partials(self, points: Tensor, wanted: Sequence[Partial]) -> dict[Partial, Tensor]:
        """Values `(n,)` at `points` `(n, d)`."""
        found = self.slopes.partials(points, [symbol for symbol in wanted if symbol.axes])
        cells, shares = [], []
        for axis, along in zip(self.grid.axes, points.T, strict=True):
            if axis.periodic:
                along = axis.faces[0] + (along - axis.faces[0]) % axis.length
            cells.append(torch.searchsorted(axis.faces[1:-1], along.contiguous()))
            shares.append((along - axis.faces[cells[-1]]) / axis.widths[cells[-1]])
        for symbol in (symbol for symbol in wanted if not symbol.axes):
            channel = self.channels.index(symbol.field)
            found[symbol] = mean = self.means[0, channel][tuple(cells)]
            for number, (pair, share) in enumerate(zip(self.faces, shares, strict=True)):
                ghosted = (*cells[:number], cells[number] + 1, *cells[number + 1 :])
                below, above = (each[0, channel][ghosted] - mean for each in pair)
                found[symbol] = found[symbol] + _parabola(below, above, share)
        return {symbol: found[symbol] for symbol in wanted}


def _parabola(below: Tensor, above: Tensor, share: Tensor) -> Tensor:
    """With a mean of zero, and these values at the shares 0 and 1 unless it would overshoot."""
    monotone = below * above <= 0
    below, above = (
        own.clamp(-2 * other.abs(), 2 * other.abs()).where(monotone, own)
        for own, other in ((below, above), (above, below))
    )
    return below * (1 - share) * (1 - 3 * share) + above * share * (3 * share - 2)
