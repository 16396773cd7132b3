"""Move a flow from one grid to another."""

import torch
from torch import Tensor

from pde_core import Solution, partial
from pde_solvers.flow.layout import Layout
from pde_solvers.flow.staggering import points, positions
from pde_solvers.grids.averaging import mapped, overlaps
from pde_solvers.grids.grid import Axis, Grid


def sampled(solution: Solution, layout: Layout) -> list[Tensor]:
    """`solution` at the free nodes `(*nodes)` of each channel, and zero at the others."""
    fields = []
    for c, (name, free) in enumerate(zip(layout.equations.names, layout.free, strict=True)):
        nodes = points(positions(layout.staggering.grid, c))[free > 0]
        (values,) = solution.partials(nodes, [partial(name)]).values()
        fields.append(torch.zeros_like(free).masked_scatter(free > 0, values))
    return fields


def restricted(state: Tensor, fine: Grid, coarse: Grid) -> Tensor:
    """`state` `(batch, channels, *fine.cells)` on `coarse`, which need not share its faces."""
    channels = []
    for c, values in enumerate(state.unbind(1)):
        matrices = [
            _at_faces(old, new) if a == c else overlaps(old.faces, new.faces)
            for a, (old, new) in enumerate(zip(fine.axes, coarse.axes, strict=True))
        ]
        channels.append(mapped(values, matrices))
    return torch.stack(channels, 1)


def _at_faces(old: Axis, new: Axis) -> Tensor:
    """Linear interpolation `(new.cells, old.cells)` between lower faces."""
    passed = ((new.faces[:-1, None] - old.faces[:-2]) / old.widths[:-1]).clamp(0, 1)
    ones = torch.ones_like(passed[:, :1])
    return -passed.diff(prepend=ones, append=0 * ones)
