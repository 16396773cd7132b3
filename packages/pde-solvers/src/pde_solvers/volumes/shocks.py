"""Conservation laws uₜ + ∇·F(u) = the rest, with WENO5 and local Lax-Friedrichs fluxes."""

import functools
import math
from collections.abc import Sequence
from typing import cast

import attrs
import sympy
import torch
from torch import Tensor

from pde_core import Problem, Solution, Stream, evaluate
from pde_core.language.operators import Slope, expanded, interfaces
from pde_core.symbols import Partial, Where, coordinate, differentiate, partial, partials
from pde_core.terms import Term, divergence_form, substituted
from pde_solvers.evolution import Evolution, read_evolution
from pde_solvers.grids import runge_kutta
from pde_solvers.grids.grid import Grid
from pde_solvers.grids.pointwise import Pointwise, stacked
from pde_solvers.grids.runge_kutta import ExplicitStepper
from pde_solvers.grids.stiffness import Linearisation, largest
from pde_solvers.stepping import Cells, Options, Unfit
from pde_solvers.volumes import costs, weno
from pde_solvers.volumes.balance import Balance, Rates
from pde_solvers.volumes.differences import Line
from pde_solvers.volumes.family import VolumeFamily

_THIN_SHOCKS = {True: 1000, False: 100}
"""The Péclet number from which viscous shocks are captured, by whether the box is periodic."""

_COURANT, _DECAY = {1: 0.2, 3: 0.7}, 1.8
"""The cells that a wave may cross in a step, by order in time; and the largest Δt |λ| of decay."""


@attrs.frozen
class ConservationLaw:
    fluxes: dict[str, list[sympy.Expr]]
    """For each axis that has any, the flux of each channel."""
    speeds: dict[str, sympy.Expr]
    """For each such axis, the sum of the squared wave speeds: tr (∂F/∂u)²."""
    rest: list[sympy.Expr]


def read_law(evolution: Evolution, space: Sequence[str]) -> ConservationLaw:
    values = [partial(channel) for channel in evolution.channels]
    fluxes: dict[str, list[sympy.Expr]] = {}
    rest = [sympy.S.Zero] * len(values)
    inviscid = all(len(symbol.axes) < 2 for symbol in partials(*map(expanded, evolution.rates)))
    for row, rate in enumerate(evolution.rates):
        terms = divergence_form(rate, space)
        for term in [part for each in terms for part in _by_parts(each)] if inviscid else terms:
            symbols = partials(term.body)
            if len(term.axes) == 1 and symbols and set(symbols) <= set(values):
                fluxes.setdefault(term.axes, [sympy.S.Zero] * len(values))
                fluxes[term.axes][row] -= term.factor * term.body
            elif term.axes and not isinstance(term.body, Partial):
                inner = attrs.evolve(term, axes=term.axes[1:]).expanded
                rest[row] += Slope(inner, coordinate(term.axes[0]))
            else:
                rest[row] += term.expanded
    jacobians = {axis: sympy.Matrix(flux).jacobian(values) for axis, flux in fluxes.items()}
    return ConservationLaw(
        fluxes, {a: (each * each).trace() for a, each in jacobians.items()}, rest
    )


def _by_parts(term: Term) -> list[Term]:
    """Advection c uₓ at a given, smooth speed c(x, t), as (c u)ₓ − cₓ u."""
    symbols = partials(term.body)
    if term.axes or len(symbols) != 1 or not (axis := symbols[0].axes):
        return [term]
    speed, value = term.body / symbols[0], partial(symbols[0].field)
    if speed.has(Partial) or interfaces(speed):
        return [term]
    correction = Term(-term.factor, "", differentiate(speed, axis) * value)
    return [Term(term.factor, axis, speed * value), correction]


def expects_shocks(problem: Problem) -> bool:
    """Whether a flux carries or makes fronts that diffusion leaves too thin to resolve cheaply."""
    domain = problem.domain
    if not (domain.timed and domain.space):
        return False
    evolution = read_evolution(problem)
    law = read_law(evolution, domain.space)
    rest = [expanded(each) for each in law.rest]
    if evolution.slaved or not law.fluxes or any(len(s.axes) > 2 for s in partials(*rest)):
        return False
    steepens = bool(partials(*law.speeds.values()))
    rough = any(start.has(Where) for start in evolution.starts)
    diffusivities = [each.diff(s) for each in rest for s in partials(each) if len(s.axes) == 2]
    if not diffusivities:
        return steepens or rough or not set(law.fluxes) <= domain.periodic
    if not (steepens or rough) or max(evolution.orders.values()) > 1:
        return False
    points = domain.interior(1024, Stream(0))
    starts = dict(zip(evolution.channels, evolution.starts, strict=True))

    def size(expressions: Sequence[sympy.Expr]) -> float:
        at_start = [substituted(each, starts) for each in expressions]
        values = evaluate(problem, at_start, points, given=problem.one_draw())
        return float(values.nan_to_num(0, 0, 0).abs().max())

    length = max(high - low for low, high in map(domain.bounds.__getitem__, law.fluxes))
    # A forcing f builds up speeds of √(f L) from rest.
    forcing = size([each.xreplace(dict.fromkeys(partials(each), sympy.S.Zero)) for each in rest])
    bending = size(
        [each.diff(u, 2) for each in law.speeds.values() for u in partials(each)] or [sympy.S.Zero]
    )
    speed = math.sqrt(size(list(law.speeds.values())) + forcing * length * math.sqrt(bending / 2))
    return speed * length > _THIN_SHOCKS[set(domain.space) <= domain.periodic] * size(diffusivities)


class ShockFamily(VolumeFamily):
    """States are cell means. What is not a flux of the fields' values is differenced centrally."""

    description = "WENO5 finite volumes with strong-stability-preserving Runge-Kutta steps"

    def __init__(self, problem: Problem) -> None:
        if not problem.domain.timed:
            raise Unfit("WENO only steps in time")
        super().__init__(problem)
        law = read_law(self.evolution, problem.domain.space)
        if not law.fluxes:
            raise Unfit("no term is the divergence of a flux")
        if any(interfaces(each) for fluxes in law.fluxes.values() for each in fluxes):
            raise Unfit("a coefficient in a flux jumps")
        self.orders = (3, 1)
        self.breaks = dict.fromkeys(self.breaks, ())
        self.balance = Balance(law.rest, self.channels, self.rules)
        self.linearisation = Linearisation([expanded(each) for each in law.rest], self.channels)
        self._fluxes = {a: Pointwise([*flux, law.speeds[a]]) for a, flux in law.fluxes.items()}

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
        fastest = crossings / _COURANT[options.order or 3] + decay / _DECAY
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


class ShockRates(Rates):
    def __init__(
        self, balance: Balance, fluxes: dict[str, Pointwise], grid: Grid, options: Options
    ) -> None:
        super().__init__(balance, grid, options)
        self.swept = [self.lines[axis] for axis in fluxes]
        self._symbols = [partial(channel) for channel in balance.channels]
        self._depths = torch.arange(1, 2 * weno.GHOSTS, 2).to(options.device, options.dtype)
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
        below, above = (self._ghosts(state, time, line, sign) for sign in (-1, 1))
        floor = weno.smoothness_floor(state, len(self.lines))
        return weno.reconstruct(torch.cat([below, state, above], line.dim), line.dim, floor)

    def _ghosts(self, state: Tensor, time: float | Tensor, line: Line, sign: int) -> Tensor:
        """Mirror images about the value at the wall. With no condition, the field leaves freely."""
        if line.axis.periodic:
            return line.end(state, -sign, weno.GHOSTS)
        mirror = line.end(state, sign, weno.GHOSTS).flip(line.dim)
        fields = dict(zip(self.balance.channels, mirror.unbind(1), strict=True))
        depths = self._depths.flip(0) if sign < 0 else self._depths
        distance = self.grid.along(line.index, depths * line.depth[sign])
        wall = self.walls[line.index, sign]
        values = [
            wall.value(name, fields[name], distance, fields.__getitem__, time) for name in fields
        ]
        return 2 * torch.stack(values, 1) - mirror
