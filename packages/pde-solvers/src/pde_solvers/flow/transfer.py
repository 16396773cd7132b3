"""Move a flow from one grid to another."""

import torch
from torch import Tensor

from pde_core.running import Solution
from pde_core.symbols import partial
from pde_solvers.flow.layout import Layout
from pde_solvers.flow.staggering import points, positions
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
        for a, (old, new) in enumerate(zip(fine.axes, coarse.axes, strict=True)):
            matrix = (_at_faces if a == c else _averages)(old, new).to(state)
            values = (values.movedim(a + 1, -1) @ matrix.T).movedim(-1, a + 1)
        channels.append(values)
    return torch.stack(channels, 1)


def _averages(old: Axis, new: Axis) -> Tensor:
    """The share `(new.cells, old.cells)` of each new cell that each old one covers."""
    edges = old.faces.clamp(new.faces[:-1, None], new.faces[1:, None])
    return edges.diff() / new.widths[:, None]


def _at_faces(old: Axis, new: Axis) -> Tensor:
    """Linear interpolation `(new.cells, old.cells)` between lower faces."""
    passed = ((new.faces[:-1, None] - old.faces[:-2]) / old.widths[:-1]).clamp(0, 1)
    ones = torch.ones_like(passed[:, :1])
    return -passed.diff(prepend=ones, append=0 * ones)
