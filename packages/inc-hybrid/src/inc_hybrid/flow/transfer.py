"""Move a state to a coarser grid, keeping the flux through every face and each scalar's integral."""

import torch
from torch import Tensor

from inc_hybrid.grid import Axis, Grid


def restricted(state: Tensor, fine: Grid, coarse: Grid) -> Tensor:
    """`state` `(batch, channels, *fine.cells)` on `coarse`, whose faces need not be the fine ones."""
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
