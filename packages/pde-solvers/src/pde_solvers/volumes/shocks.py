"""Conservation laws uₜ + ∇·F(u) = the rest, with WENO5 and local Lax-Friedrichs fluxes."""

import functools
import math
from collections.abc import Mapping
from typing import ClassVar, cast

import sympy
import torch
from torch import Tensor

from pde_core import Problem, Solution
from pde_core.language.operators import expanded, interfaces
from pde_core.symbols import partial
from pde_solvers.grids import runge_kutta
from pde_solvers.grids.grid import Grid
from pde_solvers.grids.pointwise import Pointwise, stacked
from pde_solvers.grids.runge_kutta import ExplicitStepper
from pde_solvers.grids.stiffness import Linearisation, largest
from pde_solvers.stepping import Cells, Options, Unfit
from pde_solvers.volumes import costs, weno
from pde_solvers.volumes.balance import Balance, Rates
from pde_solvers.volumes.conservation import read_law
from pde_solvers.volumes.differences import Line
from pde_solvers.volumes.family import VolumeFamily
from pde_solvers.volumes.walls import Wall

_DECAY = 1.8
"""The largest Δt |λ| of decay."""


class ShockFamily(VolumeFamily):
    """States are cell means. What is not a flux of the fields' values is differenced centrally."""

    description = "WENO5 finite volumes with strong-stability-preserving Runge-Kutta steps"
    stores_products = False
    courant: ClassVar[Mapping[int, float]] = {1: 0.2, 3: 0.7}
    """The cells that a wave may cross in a step, by order in time."""

    def __init__(self, problem: Problem) -> None:
        if not problem.domain.timed:
            raise Unfit("WENO only steps in time")
        super().__init__(problem)
        self.law = law = read_law(self.evolution, problem.domain.space, self.stores_products)
        if not law.fluxes:
            raise Unfit("no term is the divergence of a flux")
        if any(interfaces(each) for fluxes in law.fluxes.values() for each in fluxes):
            raise Unfit("a coefficient in a flux jumps")
        self.orders = (3, 1)
        self.breaks = dict.fromkeys(self.breaks, ())
        self.balance = Balance(law.rest, self.channels, self.rules)
        rest = law.in_channels(sympy.Matrix(law.rest))
        self.linearisation = Linearisation([expanded(each) for each in rest], self.channels)

    def first_cells(self) -> Cells:
        return tuple(2 * count for count in super().first_cells())

    def cost(self, cells: Cells, dt: float | None) -> float:
        values = costs.WENO_VALUE * math.prod(cells) * len(self.channels)
        return len(cells) * (costs.WENO_SWEEP + values)

    def stable_dt(self, state: Tensor, time: float, options: Options) -> float:
        rates = cast(ShockRates, self.rates_for(state, options))
        decay = self.radius(rates.grid, largest(self.slopes(rates, options)(state, time)))
        crossings = sum(
            float(rates.face_flux(state, time, line)[1].max() * line.per_width.max())
            for line in rates.swept
        )
        fastest = crossings / self.courant[options.order or 3] + decay / _DECAY
        return 1 / fastest if fastest else math.inf

    def stepper(self, cells: Cells, dt: float, options: Options) -> ExplicitStepper:
        rates, order = self.rates(cells, options), options.order or 3
        method = runge_kutta.ssp_rk3 if order == 3 else runge_kutta.TABLEAUS[1]
        return ExplicitStepper(rates, method, dt, order, rates.grid)

    def solution(self, state: Tensor, time: float, options: Options) -> Solution:
        """Point values at the centres, from the means and WENO's face values by Simpson's rule."""
        rates = cast(ShockRates, self.rates_for(state, options))
        values = state
        for line in rates.lines.values():
            lower, upper = rates.faces(state, time, line)
            values = values + (2 * state - (lower + upper).narrow(line.dim, 1, line.axis.cells)) / 4
        return super().solution(values, time, options)

    def rates(self, cells: Cells, options: Options) -> "ShockRates":
        return ShockRates(self.balance, self._fluxes, self.grid(cells), options)

    @functools.cached_property
    def _fluxes(self) -> dict[str, Pointwise]:
        speeds = self.law.speeds
        return {axis: Pointwise([*flux, speeds[axis]]) for axis, flux in self.law.fluxes.items()}


class ShockRates(Rates):
    def __init__(
        self, balance: Balance, fluxes: dict[str, Pointwise], grid: Grid, options: Options
    ) -> None:
        super().__init__(balance, grid, options)
        self.swept = [self.lines[axis] for axis in fluxes]
        self._symbols = [partial(channel) for channel in balance.channels]
        halves = torch.arange(1, 2 * weno.GHOSTS, 2).to(options.device, options.dtype)
        self._mirrors = {}
        for (index, sign), rules in balance.rules.items():
            depths = self.lines[grid.axes[index].name].depth[sign] * halves
            depths = grid.along(index, depths.flip(0) if sign < 0 else depths)
            self._mirrors[index, sign] = Wall((index, sign), rules, grid, options, depths)
        self._evaluations = {
            name: flux.on(
                grid, [a.faces if a.name == name else a.centres for a in grid.axes], options
            )
            for name, flux in fluxes.items()
        }

    def __call__(self, state: Tensor, time: float | Tensor) -> Tensor:
        outflows = [line.divergence(self.face_flux(state, time, line)[0]) for line in self.swept]
        return functools.reduce(torch.sub, outflows, super().__call__(state, time))

    def face_flux(self, state: Tensor, time: float | Tensor, line: Line) -> tuple[Tensor, Tensor]:
        """The flux through each face across `line`, and a bound on the wave speeds there."""
        lower, upper = self.faces(state, time, line)
        count = line.axis.cells + 1
        sides = line.end(upper, -1, count), line.end(lower, 1, count)
        fluxes, squares = [], []
        for side in sides:
            values = dict(zip(self._symbols, side.unbind(1), strict=True))
            *flux, square = self._evaluations[line.axis.name](values, time)
            fluxes.append(stacked(flux, side.shape[2:]))
            squares.append(stacked([square], side.shape[2:]).abs())
        speed = (torch.maximum(*squares) + 1e-30).sqrt()
        return torch.addcmul(fluxes[0] + fluxes[1], speed, sides[0] - sides[1]) / 2, speed

    def faces(self, state: Tensor, time: float | Tensor, line: Line) -> tuple[Tensor, Tensor]:
        """The values at the lower and upper face of each cell, and of one ghost at each end."""
        floor = weno.smoothness_floor(state, len(self.lines))
        return weno.reconstruct(self.padded(state, time, line), line.dim, floor)

    def padded(self, state: Tensor, time: float | Tensor, line: Line) -> Tensor:
        below, above = (self._ghosts(state, time, line, sign) for sign in (-1, 1))
        return torch.cat([below, state, above], line.dim)

    def _ghosts(self, state: Tensor, time: float | Tensor, line: Line, sign: int) -> Tensor:
        """Mirror images about the value at the wall. With no condition, the field leaves freely."""
        if line.axis.periodic:
            return line.end(state, -sign, weno.GHOSTS)
        mirror = line.end(state, sign, weno.GHOSTS).flip(line.dim)
        fields = dict(zip(self.balance.channels, mirror.unbind(1), strict=True))
        wall = self._mirrors[line.index, sign]
        values = [wall.value(name, fields[name], fields.__getitem__, time) for name in fields]
        return 2 * torch.stack(values, 1) - mirror
