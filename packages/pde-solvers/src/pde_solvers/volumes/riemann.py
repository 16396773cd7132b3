"""Conservation laws as a simulation steps them, with sharper and safer fluxes.

Those are not differentiable, so `ShockFamily` serves training.
"""

import functools
import math
from collections.abc import Callable, Mapping
from typing import ClassVar, cast

import attrs
import sympy
import torch
from torch import Tensor

from pde_core import Solution
from pde_solvers.grids.derived import WithDefinitions
from pde_solvers.grids.grid import Grid
from pde_solvers.grids.pointwise import Pointwise, stacked
from pde_solvers.grids.runge_kutta import ExplicitStepper, Rate
from pde_solvers.stepping import Cells, Options
from pde_solvers.volumes import costs
from pde_solvers.volumes.balance import Rates
from pde_solvers.volumes.discretisation import Slopes
from pde_solvers.volumes.hll import LawFormulas, RiemannRates
from pde_solvers.volumes.parabolas import Parabolas
from pde_solvers.volumes.shocks import ShockFamily
from pde_solvers.volumes.solution import VolumeSolution

_QUICKENING, _MOST_AT_FIRST = 2.8, 4096
"""Twice the cells halve the stable step, and waves may yet become 1.4 times faster than at the
start. A first grid has at most this many cells."""


class RiemannFamily(ShockFamily):
    stores_products = True
    courant: ClassVar[Mapping[int, float]] = {1: 0.2, 3: 0.9}

    def cost(self, cells: Cells, dt: float | None) -> float:
        values = costs.WENO_VALUE * math.prod(cells) * len(self.channels)
        return len(cells) * (costs.WENO_SWEEP + costs.GUARDS * (len(self.channels) - 1) + values)

    def cells_for(self, dt: float, options: Options) -> Cells:
        cells, start = self.first_cells(), self.problem.domain.bounds["t"][0]
        stable = self.stable_dt(self.initial(cells, options), start, options)
        while stable > _QUICKENING * dt and math.prod(cells) * 2 ** len(cells) <= _MOST_AT_FIRST:
            cells, stable = tuple(2 * count for count in cells), stable / 2
        return cells

    def stepper(self, cells: Cells, dt: float, options: Options) -> ExplicitStepper:
        plain, law = super().stepper(cells, dt, options), self.law
        conserved, recovered = (
            _mapping(each, law.values, plain.grid, options) for each in self._changes
        )

        rates = cast(RiemannRates, plain.rate)
        slopes = super().slopes(rates, options)
        entries = enumerate(self.linearisation.entries if self.formulas.densities else ())
        sinks = {n: row for n, (row, column, s) in entries if row == column and not s.axes}

        def relaxed(state: Tensor, time: float | Tensor) -> Tensor:
            """Friction in a film is stiff, so there a step goes no farther than to its balance."""
            found, thin, decays = rates(state, time), rates.thin(state), slopes(state, time)
            for number, row in sinks.items():
                found[:, row] /= (-dt * decays[number]).nan_to_num(0).clamp(min=1).where(thin, 1)
            return found

        @torch.inference_mode()
        def method(rate: Rate, state: Tensor, time: float | Tensor, dt: float) -> Tensor:
            if law.conserved == law.values:
                return plain.method(rate, state, time, dt)
            amounts = plain.method(lambda q, t: rate(recovered(q), t), conserved(state), time, dt)
            return recovered(amounts)

        return attrs.evolve(plain, rate=relaxed if sinks else rates, method=method, adaptive=True)

    def slopes(self, rates: Rates, options: Options) -> Slopes:
        """But for those in a film, which limit no step."""
        every, thin = super().slopes(rates, options), cast(RiemannRates, rates).thin
        if not self.formulas.densities:
            return every
        return lambda state, time: [each.where(~thin(state), 0) for each in every(state, time)]

    def solution(self, state: Tensor, time: float, options: Options) -> Solution:
        rates = cast(RiemannRates, self.rates_for(state, options))
        faces = [rates.faces(state, time, line) for line in rates.lines.values()]
        slopes = VolumeSolution(rates.differences(state, time))
        base = Parabolas(self.channels, rates.grid, state, faces, slopes)
        return WithDefinitions(base, self.evolution.defined, self.problem, time, options)

    def rates(self, cells: Cells, options: Options) -> RiemannRates:
        return RiemannRates(self.balance, self.formulas, self.grid(cells), options)

    @functools.cached_property
    def formulas(self) -> LawFormulas:
        return LawFormulas(self.law)

    @functools.cached_property
    def _changes(self) -> tuple[Pointwise, Pointwise]:
        return Pointwise(self.law.conserved), Pointwise(self.law.recovered)


def _mapping(
    formulas: Pointwise, symbols: list[sympy.Symbol], grid: Grid, options: Options
) -> Callable[[Tensor], Tensor]:
    """From states to states. An empty cell has a velocity of 0/0, which is taken as 0."""
    evaluation = formulas.on(grid, grid.centres, options)

    def mapped(state: Tensor) -> Tensor:
        found = stacked(evaluation(dict(zip(symbols, state.unbind(1))), 0.0), grid.cells)
        return found.where(found.isfinite() | ~state.isfinite(), 0)

    return mapped
