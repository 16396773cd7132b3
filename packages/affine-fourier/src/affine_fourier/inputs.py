"""From physical coordinates to the inputs of the feature layer."""

import math
from collections.abc import Collection, Mapping

import numpy as np
import torch
from torch import Tensor, nn

from affine_fourier.affine import parse_affine
from pde_core.errors import ProblemError


class Inputs(nn.Module):
    """Affine expressions of the coordinates, then a cosine and sine of each periodic one.

    `bounds` gives the coordinates in column order. With `normalize`, the expressions see each
    of them mapped to [0, 1]. A periodic coordinate enters through its waves alone, so that the
    network is periodic with all its derivatives. The waves have radius ½, and so span 1 too.
    """

    matrix: Tensor
    shift: Tensor

    def __init__(
        self,
        bounds: Mapping[str, tuple[float, float]],
        expressions: str = "",
        normalize: bool = False,
        periodic: Collection[str] = (),
    ) -> None:
        super().__init__()
        names = list(bounds)
        low, high = np.array(list(bounds.values()), dtype=float).T
        rows = parse_affine(expressions, names)
        cyclic = [index for index, name in enumerate(names) if name in periodic]
        breaking = rows[:, cyclic].any(1)
        if breaking.any() and expressions.strip("; "):
            raise ProblemError(
                f"an expression in {' or '.join(sorted(periodic))} would break the exact period;"
                " leave it out, or set network.periodic = false"
            )
        unit = np.column_stack([np.diag(1 / (high - low)), -low / (high - low)])
        rows = rows[~breaking]
        if normalize:
            rows = rows @ np.vstack([unit, np.eye(len(names) + 1)[-1]])
        quarter = np.eye(len(names) + 1)[-1] / 4
        waves = [2 * math.pi * (unit[index] + turn) for index in cyclic for turn in (quarter, 0)]
        table = torch.tensor(np.vstack([rows, *waves]))
        self.affine, self.width = len(rows), len(table)
        self.register_buffer("matrix", table[:, :-1].clone())
        self.register_buffer("shift", table[:, -1].clone())

    def forward(self, points: Tensor) -> Tensor:
        """`(n, len(bounds))` to `(n, width)`."""
        z = nn.functional.linear(points, self.matrix, self.shift)
        if self.affine == self.width:
            return z
        return torch.cat([z[:, : self.affine], 0.5 * torch.sin(z[:, self.affine :])], -1)
