"""An unknown field as a sum of cosines, and the variances that a random smooth field gives them."""

import math

import attrs
import numpy as np
import torch
from torch import Tensor

from pde_core.geometry.arrays import lattice
from pde_core.problem import Problem
from pde_core.symbols import partial, partials

MOST_HALF_WAVES = (48.0, 12.0, 4.5, 3.0)
"""Across the domain, by the number of axes along which a field varies: at most about 500 modes."""


@attrs.frozen(eq=False)
class FieldModes:
    """Their sum s gives guess · exp(s) if the field must keep its sign, else guess + size · s."""

    problem: Problem
    field: str
    size: float
    signed: bool
    columns: list[int]
    """The coordinates along which it varies."""
    rates: Tensor
    phases: Tensor
    """`(modes, axes)`, the rates in radians across the domain. They rise from the constant."""

    @classmethod
    def of(cls, problem: Problem, field: str, size: float) -> "FieldModes":
        residuals = [equation.residual for equation in problem.equations]
        axes = [axis for axis in problem.coordinates if partial(field, axis) not in residuals]
        leading = (r.diff(s) for r in residuals for s in partials(r) if len(s.axes) > 1)
        signed = any(each.has(partial(field)) for each in leading)
        most = math.pi * MOST_HALF_WAVES[len(axes) - 1]
        # Cosines of twice the extent leave the slopes at the walls free.
        numbers = np.arange(round(2 * most / math.pi) + 1.0)
        waves = lattice(*[numbers] * len(axes))
        periodic = np.array([axis in problem.domain.periodic for axis in axes])
        rates = np.where(periodic, 2 * math.pi * np.ceil(waves / 2), math.pi * waves / 2)
        phases = np.where(periodic, math.pi / 2 * (waves % 2), rates / 2)
        sizes = np.linalg.norm(rates, axis=1)
        kept = np.argsort(sizes, kind="stable")[: np.count_nonzero(sizes <= most)]
        return cls(
            problem,
            field,
            size,
            signed and problem.unknown_fields[field] != 0,
            [*map(problem.coordinates.index, axes)],
            *(torch.from_numpy(each[kept]) for each in (rates, phases)),
        )

    def up_to(self, half_waves: float) -> "FieldModes":
        count = int((self.rates.norm(dim=1) <= math.pi * half_waves).sum())
        return attrs.evolve(self, rates=self.rates[:count], phases=self.phases[:count])

    def __len__(self) -> int:
        return len(self.rates)

    def _cosines(self, points: Tensor) -> Tensor:
        low, high = points.new_tensor([*self.problem.domain.bounds.values()]).T
        shares = ((points - low) / (high - low))[:, self.columns]
        found = points.new_ones(len(points), len(self))
        for share, rates, phases in zip(shares.T, self.rates.T, self.phases.T, strict=True):
            found *= torch.addr(phases, share, rates).cos()
        return found

    def values(self, coefficients: Tensor, points: Tensor) -> Tensor:
        """`(n,)`"""
        guess, total = self.problem.unknown_fields[self.field], self._cosines(points) @ coefficients
        return guess * total.exp() if self.signed else guess + self.size * total

    def slopes(self, coefficients: Tensor, points: Tensor) -> Tensor:
        """`(n, modes)`: of the values, by the coefficients."""
        factors = self.values(coefficients, points)[:, None] if self.signed else self.size
        return factors * self._cosines(points)

    def deviations(self, smoothness: float, length: float) -> Tensor:
        """Of the coefficients of Matérn's field of variance about 1, but 0 for the constant."""
        spread = 1 + (length * self.rates.norm(dim=1)) ** 2 / (2 * smoothness)
        variances = spread ** -(smoothness + len(self.columns) / 2)
        variances[0] = 0
        squares = torch.where(self.rates > 0, 0.5, 1.0).prod(1)
        return torch.sqrt(variances / squares / variances.sum())
