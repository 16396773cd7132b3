"""The measurements about a fit: the noise of each measured field, and what fresh noise would do."""

import math

import attrs
import torch
from torch import Tensor

from pinn_solver.patchwork.fitting import Fit
from pinn_solver.patchwork.rows.model import DATA

DRAWS = 8

_OTHER_ROWS = 0.1
"""How much the other rows count beside the data: enough to heed a spare condition, and too little
for the error of a coarse tree to choose the unknowns."""

_POOLED, _LEAST_NOISE = 10, 1e-9
"""A measured field's noise is drawn towards that of all, as by so many measurements of it."""


@attrs.frozen(eq=False)
class Scatter:
    fitted: Fit
    data: Tensor
    """Which rows are measurements."""
    emphasis: Tensor
    """Factors on all rows that give every measurement the same noise, in the fields' units."""
    misfit: float
    """The root mean square of the measurements, in those."""

    @classmethod
    def of(cls, fitted: Fit) -> "Scatter":
        model, residual = fitted.model, fitted.model.residual(fitted.weights)
        data, emphasis = (
            model.of_kind("data", fitted.weights),
            torch.full_like(residual, _OTHER_ROWS),
        )
        if not (sizes := [len(measured.values) for measured in model.system.problem.data]):
            return cls(fitted, data, emphasis, 0.0)
        counts = torch.tensor(sizes, device=residual.device)
        squares = torch.stack(
            [part.square().sum() for part in (residual[data] / DATA).split(sizes)]
        )
        pooled = (counts * squares).sum() / sum(sizes) + _LEAST_NOISE**2
        own = (counts * squares + _POOLED * pooled) / (counts + _POOLED)
        factors = (pooled / own * counts / sum(sizes)).sqrt() / DATA
        emphasis[data] = factors.repeat_interleave(counts)
        return cls(
            fitted, data, emphasis, max(float((residual * emphasis)[data].norm()), _LEAST_NOISE)
        )

    @property
    def count(self) -> int:
        return int(self.data.sum())

    def freedom(self) -> float:
        """The measurements, less those spent on what the conditions leave open, by random signs."""
        signs, jacobian = self._signs(), self.fitted.model.jacobian
        assert jacobian
        return float((signs * jacobian.solve(signs)[1]).sum(1).mean())

    def noise(self, unknowns: int = 0) -> float:
        """Of one row with its emphasis."""
        return self.misfit / math.sqrt(max(self.freedom() - unknowns, 1))

    def shakes(self) -> Tensor:
        """`(DRAWS, boxes, F · M)`: how fresh noise would move the fields, for fixed unknowns."""
        assert self.fitted.model.jacobian
        return self.fitted.model.jacobian.solve(self._signs() * self.noise() / self.emphasis)[0]

    def _signs(self) -> Tensor:
        generator = torch.Generator().manual_seed(0)
        signs = 2 * torch.randint(2, (DRAWS, len(self.data)), generator=generator) - 1
        return self.data * signs.to(self.emphasis)
