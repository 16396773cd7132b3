"""Graded finite volumes for diffusion that makes fronts: melting, wetting and porous media."""

import functools
import itertools
import math

import numpy as np
import sympy
from torch import Tensor

from pde_core import Solution
from pde_core.analysis.fronts import thresholds
from pde_core.language.operators import Slope
from pde_core.symbols import Partial, coordinate, differentiate, partial, partials
from pde_core.terms import substituted, summands
from pde_solvers.grids.derived import WithDefinitions
from pde_solvers.grids.grid import Grid
from pde_solvers.grids.nudged_jacobian import Nudges
from pde_solvers.stepping import Cells, Options, Rate
from pde_solvers.volumes import costs
from pde_solvers.volumes.front_steps import FrontIntegrator
from pde_solvers.volumes.graded import GradedFamily
from pde_solvers.volumes.implicit import Ranges, Stretch
from pde_solvers.volumes.phases import CUSP
from pde_solvers.volumes.solution import FrontSolution
from pde_solvers.volumes.storage import Storage

_TOLERANCE, _TIGHTENING = 1.2e-2, 1.15
"""Of a first level, and the power of the resolution by which it falls: a front then takes about
as many steps to cross a cell at every level."""

_LEAST_STEPS = 16
"""Of a first level, between two edges in time."""

_BAND = 0.3
"""A switch acts over this many times the tolerance."""


class FrontFamily(GradedFamily):
    """Its rates are those of the amounts Q(u), whose capacity dQ/du may well be zero."""

    fronts = True
    description = "finite volumes for fronts, with implicit steps (BDF2)"

    def more_steps(self, finer: float) -> float:
        return finer

    def step_cost(self, cells: Cells) -> float:
        size = math.prod(cells) * len(self.channels)
        return costs.FRONT_STEP * len(cells) + costs.FRONT[len(cells)](size * len(self.channels))

    def solution(self, state: Tensor, time: float, options: Options) -> Solution:
        base = FrontSolution(self.rates_for(state, options).differences(state, time), self._marks)
        return WithDefinitions(base, self.evolution.defined, self.problem, time, options)

    def integrator(
        self, start: Tensor, ranges: Ranges, stretch: Stretch, resolution: float, options: Options
    ) -> FrontIntegrator:
        grid = self.grid(tuple(start.shape[2:]))
        tolerance = _TOLERANCE / resolution**_TIGHTENING
        rate: Rate = self.short_of_poles(
            start, stretch.first, options, _BAND * tolerance * ranges.expected
        )
        storages = [
            self._storage(number, grid, ranges, resolution, options)
            for number in range(len(self.channels))
        ]
        marks = [*itertools.zip_longest(*self._marks.values(), fillvalue=math.nan)]
        corners = any(len({*s.axes}) > 1 for _, _, s in self.linearisation.entries)
        return FrontIntegrator(
            stretch.within(rate),
            grid,
            start,
            ranges,
            storages,
            np.array(marks).reshape(-1, len(self.channels)),
            Nudges(grid, len(self.channels), corners),
            tolerance,
            stretch.duration,
            stretch.duration / _LEAST_STEPS / resolution,
            stretch.longest_first,
        )

    def _storage(
        self, number: int, grid: Grid, ranges: Ranges, resolution: float, options: Options
    ) -> Storage | None:
        value, capacity = partial(self.channels[number]), self._stored[number][0]
        if capacity == 1:
            return None
        known = [ranges.low[number], ranges.high[number], *self._marks[value.field]]
        low, high = min(known), max(known)
        spare = max(2 * ranges.expected[number] - (high - low), 0)
        drifts = [each for each in self.balance.drifts if self._is_tabular(each, value)]
        around, cusp = (low - spare, high + spare), CUSP * self.sizes[number]
        return Storage(capacity, drifts, value, grid, options.draws, around, cusp, resolution)

    def written_rates(self) -> tuple[sympy.Expr, ...]:
        return tuple(_with_one_flux(rate) for _, rate in self._stored)

    @functools.cached_property
    def _stored(self) -> list[tuple[sympy.Expr, sympy.Expr]]:
        """For each channel its capacity, and the rate of its amount."""
        evolution = self.evolution
        found = {name: (sympy.S.One, rate) for name, rate in zip(self.channels, evolution.rates)}
        for residual in map(self._conservative, evolution.residuals):
            rates = [symbol for symbol in partials(residual) if "t" in symbol.axes]
            if len(rates) == 1:
                (speed,), value = rates, partial(rates[0].field)
                rate, whole = -residual.xreplace({speed: sympy.S.Zero}), residual.diff(speed)
                factor, capacity = whole.as_independent(Partial, as_Add=False)
                tabular = self._is_tabular(capacity, value)
                found[speed.field] = (
                    (capacity, rate / factor) if tabular else (sympy.S.One, rate / whole)
                )
        return list(found.values())

    @functools.cached_property
    def _marks(self) -> dict[str, list[float]]:
        formulas = sympy.Tuple(*itertools.chain(*self._stored))
        return {channel: thresholds(formulas, partial(channel)) for channel in self.channels}

    def _conservative(self, residual: sympy.Expr) -> sympy.Expr:
        """With a field that is given outright, as T(H) is, still differenced through its flux."""
        defined = self.evolution.defined
        fluxes = {
            symbol: Slope(
                differentiate(defined[symbol.field], symbol.axes[0]), coordinate(symbol.axes[1])
            )
            for symbol in partials(residual)
            if symbol.field in defined and len(symbol.axes) == 2 and "t" not in symbol.axes
        }
        return substituted(residual.xreplace(fluxes), defined)

    def _is_tabular(self, formula: sympy.Expr, value: Partial) -> bool:
        """Whether it is a function of `value` alone in each of some materials."""
        steady = not formula.has(coordinate("t")) and partials(formula) == [value]
        return steady and all(formula.diff(coordinate(a)) == 0 for a in self.problem.domain.space)


def _with_one_flux(rate: sympy.Expr) -> sympy.Expr:
    """Along each axis, so that a drift is weighed against the diffusion beside it."""
    fluxes: dict[sympy.Symbol, sympy.Expr] = {}
    rest = sympy.S.Zero
    for factor, body in summands(rate):
        if isinstance(body, Partial) and body.axes:
            body = Slope(partial(body.field, body.axes[:-1]), coordinate(body.axes[-1]))
        if isinstance(body, Slope):
            fluxes[body.args[1]] = fluxes.get(body.args[1], 0) + factor * body.args[0]
        else:
            rest += factor * body
    return rest + sum(Slope(flux, axis) for axis, flux in fluxes.items())
