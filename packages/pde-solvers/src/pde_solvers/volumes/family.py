"""Equations of up to second order in space on a box, steady or in time; also systems of ODEs."""

import functools
import math

from torch import Tensor

from pde_core import Problem, ProblemError, partial
from pde_core.analysis.blurring import blurred
from pde_solvers.grids import runge_kutta
from pde_solvers.grids.pointwise import Pointwise, stacked
from pde_solvers.grids.runge_kutta import TABLEAUS, ExplicitStepper, Method
from pde_solvers.grids.stiffness import largest
from pde_solvers.stepping import Cells, Options, Work, completed
from pde_solvers.volumes import costs
from pde_solvers.volumes.balance import Rates
from pde_solvers.volumes.discretisation import MAX_UNKNOWNS, Discretisation
from pde_solvers.volumes.sources import cell_means
from pde_solvers.volumes.steady_states import SteadyStates

_STABLE = {1: 1.0, 4: 2.2}
"""The largest Δt |λ| that a step takes, by order: a margin under the limits of the tableaus."""

_STIFFEST = 1e10
"""Past this Δt |λ| a step would take over 100,000 stages, and the state has blown up."""


class VolumeFamily(Discretisation):
    target = 1e-3

    def __init__(self, problem: Problem) -> None:
        super().__init__(problem)
        self.orders: tuple[int, ...] = (2, 1, 4) if self.diffusive else (4, 1)
        self._stiffness = functools.lru_cache(maxsize=8)(self._initial_stiffness)
        states = SteadyStates(self)
        self._find, self.softest, self.remarks = states.find, states.softest, states.remarks

    @property
    def description(self) -> str:
        if not self.problem.domain.timed:
            return "second-order finite volumes with Newton's method"
        steps = "Runge-Kutta-Chebyshev steps" if 2 in self.orders else "Runge-Kutta steps"
        return f"second-order finite volumes with {steps}" if self.problem.domain.space else steps

    def cost(self, cells: Cells, dt: float | None) -> float:
        size = math.prod(cells) * len(self.channels)
        if dt is None and size > MAX_UNKNOWNS:
            return math.inf
        if dt is None:
            return costs.STEADY_START + costs.STEADY[len(cells)](size)
        stages = 4
        if 2 in self.orders:
            stages = runge_kutta.chebyshev_stages(dt * self._stiffness(cells))
        along_an_axis = costs.DIFFERENCING * len(self.channels) + costs.DIFFERENCE * size
        return stages * (costs.STAGE + len(cells) * along_an_axis)

    def initial(self, cells: Cells, options: Options) -> Tensor:
        starts = [blurred(each) if self.conserving else each for each in self.evolution.starts]
        means = cell_means(Pointwise(starts), self.grid(cells), options, self.balance.points(cells))
        state = stacked(means({}, self.problem.domain.bounds["t"][0]), cells)
        return state.expand(max(map(len, [state, *options.draws.values()])), -1, *cells).clone()

    def stable_dt(self, state: Tensor, time: float, options: Options) -> float:
        rates = self.rates_for(state, options)
        slopes = self.slopes(rates, options)(state, time)
        order = options.order or self.orders[0]
        if order != 2:
            fastest = self.radius(rates.grid, largest(slopes)) / _STABLE[order]
            return 1 / fastest if fastest else math.inf
        # The stages cope with any decay. Advection limits the step, less so where it is diffused.
        means = {
            (row, symbol): float(slope.abs().nan_to_num(0, 0).mean())
            for (row, _, symbol), slope in zip(self.linearisation.entries, slopes, strict=True)
        }
        fastest = 0.0
        for axis in rates.grid.axes:
            for (row, symbol), speed in means.items():
                if symbol == partial(self.channels[row], axis.name):
                    diffusivity = means.get((row, partial(symbol.field, 2 * axis.name)), 0)
                    reach = max(float(axis.widths.min()), diffusivity / speed if speed else 0)
                    fastest += speed / reach
        return 1 / fastest if fastest else math.inf

    def stepper(self, cells: Cells, dt: float, options: Options) -> ExplicitStepper:
        rates = self.rates(cells, options)
        order, slopes = options.order or self.orders[0], self.slopes(rates, options)

        def stabilised(
            rate: runge_kutta.Rate, u: Tensor, time: float | Tensor, dt: float
        ) -> Tensor:
            radius = self.radius(rates.grid, largest(slopes(u.detach(), time)))
            if not dt * radius < _STIFFEST:
                return u * math.nan
            return runge_kutta.chebyshev(
                rate, u, time, dt, runge_kutta.chebyshev_stages(dt * radius)
            )

        methods: dict[int, Method] = {1: TABLEAUS[1], 2: stabilised, 4: TABLEAUS[4]}
        return ExplicitStepper(rates, methods[order], dt, order, rates.grid, adaptive=order == 2)

    def steady(self, cells: Cells, guess: Tensor | None, options: Options) -> Tensor:
        return completed(self.settling(cells, guess, options))

    def settling(self, cells: Cells, guess: Tensor | None, options: Options) -> Work[Tensor]:
        if self.cost(cells, None) == math.inf:
            raise ProblemError(f"cells: in a steady problem, cells × fields may be {MAX_UNKNOWNS}")
        return self._find(cells, guess, options)

    def _initial_stiffness(self, cells: Cells) -> float:
        options = Options(draws=self.problem.one_draw())
        coarse = tuple(min(pair) for pair in zip(cells, self.first_cells(), strict=True))
        slopes = self.slopes(Rates(self.balance, self.grid(coarse), options), options)
        sizes = largest(slopes(self.initial(coarse, options), self.problem.domain.bounds["t"][0]))
        return min(self.radius(self.grid(cells), sizes), 1e300)
