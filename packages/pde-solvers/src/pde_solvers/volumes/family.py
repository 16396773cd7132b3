"""Equations of up to second order in space on a box, steady or in time; also systems of ODEs."""

import contextlib
import functools
import math
from collections.abc import Callable, Sequence

import attrs
import numpy as np
import sympy
import torch
from scipy.optimize import linear_sum_assignment
from torch import Tensor

from pde_core.analysis.blurring import blurred
from pde_core.analysis.features import find_features
from pde_core.analysis.grading import CELLS_PER_LAYER
from pde_core.errors import Diverged, ProblemError
from pde_core.geometry.arrays import Floats
from pde_core.language.operators import expanded
from pde_core.problem import Problem
from pde_core.running import Solution
from pde_core.scaling import find_scales
from pde_core.symbols import Where, coordinate, partial, partials
from pde_solvers.evolution import Evolution, read_evolution
from pde_solvers.grids import runge_kutta
from pde_solvers.grids.averaging import mapped, overlaps
from pde_solvers.grids.derived import WithDefinitions
from pde_solvers.grids.grid import Grid
from pde_solvers.grids.interpolation import GridSolution
from pde_solvers.grids.pointwise import Pointwise, stacked
from pde_solvers.grids.resolution import doubled_to_show
from pde_solvers.grids.runge_kutta import TABLEAUS, ExplicitStepper, Method
from pde_solvers.grids.stiffness import Linearisation, largest
from pde_solvers.stepping import Cells, Options, Rate, Unfit
from pde_solvers.volumes.balance import Balance, Rates, through_rings
from pde_solvers.volumes.linear import LARGEST_DIRECT_3D
from pde_solvers.volumes.meshing import find_breaks, layered_grid
from pde_solvers.volumes.sources import cell_means
from pde_solvers.volumes.steady import PseudoTime, SteadyBalance
from pde_solvers.volumes.walls import read_rules, side_name

MAX_UNKNOWNS = 1 << 21
"""Of a steady problem, whose sparse factors then take a few GB."""


LEAST_CELLS = (0, 32, 16, 8)
"""Along each axis of a first grid, by the number of dimensions."""

_LONGEST_MARCH = 40_000
"""The unknowns up to which a steady solve marches in pseudo-time before it tries Newton."""


class VolumeFamily:
    target = 1e-3
    conserving = False
    """Whether cells balance exactly also where data jump along curves, and around an axis."""

    def __init__(self, problem: Problem) -> None:
        if not problem.domain.is_box:
            raise Unfit("its region is not a box, and only incompressible flow may have obstacles")
        self.problem, self.evolution = problem, _evolution(problem)
        self.channels, rates = self.evolution.channels, self.evolution.rates
        self._expanded = [expanded(rate) for rate in rates]
        for symbol in partials(*self._expanded):
            if len(symbol.axes) > 2 or "t" in symbol.axes:
                raise Unfit(
                    f"finite volumes stop at second order in space, and it has {symbol.label}"
                )
        self.rules = read_rules(problem, self.channels, self.evolution.rewritten, self.conserving)
        if self.conserving and problem.domain.axisymmetric:
            rates = tuple(map(through_rings, rates))
        self.balance = Balance(rates, self.channels, self.rules, self.conserving)
        self.breaks = find_breaks(problem)
        self.linearisation = Linearisation(self._expanded, self.channels)
        second = [(r, c) for r, c, symbol in self.linearisation.entries if len(symbol.axes) == 2]
        # Waves show as second derivatives of another channel, and Chebyshev stages only damp.
        self.diffusive = (
            any(row == column for row, column in second)
            and all((row, row) in second for row, _ in second)
            and max(self.evolution.orders.values()) == 1
        )
        self.orders: tuple[int, ...] = (2, 1, 4) if self.diffusive else (4, 1)
        self._stiffness = functools.lru_cache(maxsize=8)(self._initial_stiffness)
        self._latest: tuple[Tensor, SteadyBalance] | None = None
        self._kept: dict[object, tuple[Rates, Options]] = {}
        self._refuse_bare_walls()

    @property
    def description(self) -> str:
        if not self.problem.domain.timed:
            return "second-order finite volumes with Newton's method"
        steps = "Runge-Kutta-Chebyshev steps" if 2 in self.orders else "Runge-Kutta steps"
        return f"second-order finite volumes with {steps}" if self.problem.domain.space else steps

    def first_cells(self) -> Cells:
        features, cells = find_features(self.problem), []
        for name, breaks in self.breaks.items():
            count = max(LEAST_CELLS[len(self.breaks)], 2 * CELLS_PER_LAYER * (len(breaks) + 1))
            # A layer between two breaks has cells of its own, however thin it is.
            spans = tuple(s for s in features[name].spans if not {s.low, s.high} <= {*breaks})
            cells.append(doubled_to_show(attrs.evolve(features[name], spans=spans), count))
        return tuple(cells)

    def rates(self, cells: Cells, options: Options) -> Rates:
        return Rates(self.balance, self.grid(cells), options)

    def kept_rates(self, cells: Cells, options: Options) -> Rates:
        """The same, for reading one run's states over and over. It keeps the last two."""
        key = cells, options.dtype, options.device, id(options.draws)
        if key not in self._kept:
            self._kept = dict(list(self._kept.items())[-1:]) | {
                key: (self.rates(cells, options), options)
            }
        return self._kept[key][0]

    def grid(self, cells: Cells) -> Grid:
        return layered_grid(self.problem, self.breaks, cells)

    def cost(self, cells: Cells, dt: float | None) -> float:
        size = math.prod(cells) * len(self.channels)
        if dt is None and size > MAX_UNKNOWNS:
            return math.inf
        if dt is None:
            return 0.1 + (1e-5 * size, 2e-5 * size, 3e-7 * size**1.4, 1e-6 * size**1.3)[len(cells)]
        stages = 4
        if 2 in self.orders:
            stages = runge_kutta.chebyshev_stages(dt * self._stiffness(cells))
        return stages * (2e-5 + len(cells) * (6e-5 * len(self.channels) + 8e-9 * size))

    def initial(self, cells: Cells, options: Options) -> Tensor:
        starts = [blurred(each) if self.conserving else each for each in self.evolution.starts]
        means = cell_means(Pointwise(starts), self.grid(cells), options, self.balance.points(cells))
        state = stacked(means({}, self.problem.domain.bounds["t"][0]), cells)
        return state.expand(max(map(len, [state, *options.draws.values()])), -1, *cells).clone()

    def stable_dt(self, state: Tensor, time: float, options: Options) -> float:
        rates = self.kept_rates(tuple(state.shape[2:]), options)
        slopes = self.slopes(rates, options)(state, time)
        order = options.order or self.orders[0]
        if order != 2:
            fastest = self.radius(rates.grid, largest(slopes)) / (2.2 if order == 4 else 1.0)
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
            if not dt * radius < 1e10:
                return u * math.nan
            return runge_kutta.chebyshev(
                rate, u, time, dt, runge_kutta.chebyshev_stages(dt * radius)
            )

        methods: dict[int, Method] = {1: TABLEAUS[1], 2: stabilised, 4: TABLEAUS[4]}
        return ExplicitStepper(rates, methods[order], dt, order, rates.grid, adaptive=order == 2)

    def steady(self, cells: Cells, guess: Tensor | None, options: Options) -> Tensor:
        if self.cost(cells, None) == math.inf:
            raise ProblemError(f"cells: in a steady problem, cells × fields may be {MAX_UNKNOWNS}")
        start = self._guess(cells, guess, options)
        balance = self._balance(start, options)
        if guess is not None and not self.problem.is_linear:
            with contextlib.suppress(Diverged):
                return self._found(balance, balance.root(start))
        pseudo = None if self.problem.is_linear else self._pseudo_time(start, options)
        if pseudo is None or balance.floating:
            return self._found(balance, balance.root(start))
        marches = start.numel() <= (_LONGEST_MARCH if len(cells) < 3 else LARGEST_DIRECT_3D)
        return self._found(
            balance, balance.stable_root(start, pseudo, marches or bool(self.problem.guess))
        )

    def softest(self, state: Tensor, options: Options) -> float | None:
        pseudo = self._pseudo_time(state, options)
        return self._balance(state, options).softest(state, pseudo) if pseudo else None

    def remarks(self, state: Tensor, options: Options) -> tuple[str, ...]:
        if self.problem.is_linear or len(self.channels) > 1 or self.problem.floating_fields:
            return ()
        pseudo = self._pseudo_time(state, options)
        if pseudo is None or self._balance(state, options).is_stable(state, pseudo):
            return ()
        return ("If this is a diffusion, its state is unstable, and time led to no stable one.",)

    @functools.cached_property
    def sizes(self) -> Floats:
        """About how far each channel strays."""
        scales, orders = find_scales(self.problem), self.evolution.orders
        return np.array(
            [
                scales.sizes[field] / scales.lengths.get("t", 1) ** order
                for field in orders
                for order in range(orders[field] if self.problem.domain.timed else 1)
            ]
        )

    def short_of_poles(self, start: Tensor, time: float, options: Options) -> Rate:
        """The right-hand side, but NaN once a denominator has another sign than at `start`."""
        rates = self.kept_rates(tuple(start.shape[2:]), options)
        if not self._denominators:
            return rates
        centres = [axis.centres for axis in rates.grid.axes]
        evaluation = Pointwise(self._denominators).on(rates.grid, centres, options)

        def denominators(state: Tensor, time: float) -> Tensor:
            values = dict(zip(map(partial, self.channels), state.detach().unbind(1), strict=True))
            return stacked(evaluation(values, time), rates.grid.cells)

        signs = denominators(start, time).sign()

        def rate(state: Tensor, time: float) -> Tensor:
            crossed = (denominators(state, time) * signs < 0).any()
            return rates(state, time) * math.nan if crossed else rates(state, time)

        return rate

    @functools.cached_property
    def _denominators(self) -> list[sympy.Expr]:
        """Those that always count. A field by itself, as in sin(u)/u, may well change sign."""
        always = [rate.replace(Where, lambda *_: sympy.Dummy()) for rate in self._expanded]
        bases = {p.base for rate in always for p in rate.atoms(sympy.Pow) if p.exp.is_negative}
        plain = (b for b in bases if b.is_Add and not b.has(sympy.Dummy) and partials(b))
        return sorted((b for b in plain if not any(s.axes for s in partials(b))), key=str)

    def _guess(self, cells: Cells, coarser: Tensor | None, options: Options) -> Tensor:
        """The result on another grid, the file's guess, or else the mean of the walls' values."""
        rates, floating = self.kept_rates(cells, options), self.problem.floating_fields
        centres = [axis.centres for axis in rates.grid.axes]
        start = torch.zeros(1, len(self.channels), *cells, dtype=torch.float64)
        for channel, field in enumerate(self.channels):
            levels = [part for wall in rates.walls.values() for part in wall.levels(field, 0.0)]
            if coarser is not None and field not in floating and not self.problem.is_linear:
                points, wanted = torch.cartesian_prod(*centres).view(-1, len(cells)), partial(field)
                values = self.solution(coarser, 0.0, options).partials(points, [wanted])[wanted]
                start[0, channel] = values.view(cells)
            elif field in self.problem.guess:
                given = Pointwise([self.problem.guess[field]]).on(rates.grid, centres, options)
                start[:, channel] = given({}, 0.0)[0]
            elif sum(map(len, levels)):
                start[0, channel] = torch.cat(levels).mean()
        return start

    def _balance(self, state: Tensor, options: Options) -> SteadyBalance:
        """That of the latest solve, with its factors, if `state` is what that found."""
        if self._latest and self._latest[0].shape == state.shape and self._latest[0].equal(state):
            return self._latest[1]
        self._latest, rate = None, self.short_of_poles(state, 0.0, options)
        floating = [self.channels.index(field) for field in self.problem.floating_fields]
        return SteadyBalance(lambda u: rate(u, 0.0), self.grid(tuple(state.shape[2:])), floating)

    def _found(self, balance: SteadyBalance, state: Tensor) -> Tensor:
        self._latest = state, balance
        return state

    def _pseudo_time(self, state: Tensor, options: Options) -> PseudoTime | None:
        """None unless every field diffuses, which says which way time would run."""
        rates, sizes = self.kept_rates(tuple(state.shape[2:]), options), self.sizes
        # A diffusivity may vanish at the start itself.
        shifted = state + torch.from_numpy(1e-2 * sizes).view(-1, *[1] * len(rates.lines))
        spreading = np.zeros((2, len(self.channels)))
        slopes = self.slopes(rates, options)(shifted, 0.0)
        for (row, column, symbol), slope in zip(self.linearisation.entries, slopes, strict=True):
            if row == column and symbol.axes == 2 * symbol.axes[:1] != "":
                rate = float(slope.nanmean()) / rates.lines[symbol.axes[0]].axis.length ** 2
                spreading[:, row] += rate, abs(rate)
        if not (spreading[1].all() and np.allclose(abs(spreading[0]) / spreading[1], 1)):
            return None
        return PseudoTime(np.sign(spreading[0]), 1 / spreading[1].min(), sizes)

    def solution(self, state: Tensor, time: float, options: Options) -> Solution:
        nodes = [axis.nodes(axis.centres) for axis in self.grid(tuple(state.shape[2:])).axes]
        fields = {name: (nodes, values) for name, values in zip(self.channels, state[0])}
        base = GridSolution(fields, width=4)
        return WithDefinitions(base, self.evolution.defined, self.problem, time, options)

    def restrict(self, state: Tensor, cells: Cells) -> Tensor:
        """Each coarse cell takes the mean of the fine ones that it overlaps."""
        pairs = zip(self.grid(tuple(state.shape[2:])).axes, self.grid(cells).axes, strict=True)
        return mapped(state, [overlaps(fine.faces, coarse.faces) for fine, coarse in pairs])

    def slopes(
        self, rates: Rates, options: Options
    ) -> Callable[[Tensor, float | Tensor], list[Tensor]]:
        """The entries of the linearisation in every cell, for a state and a time."""
        grid, linearisation = rates.grid, self.linearisation
        evaluation = linearisation.slopes.on(grid, [axis.centres for axis in grid.axes], options)

        def slopes(state: Tensor, time: float | Tensor) -> list[Tensor]:
            differences = rates.differences(state, time)
            return evaluation({s: differences.at_centres(s) for s in linearisation.inputs}, time)

        return slopes

    def radius(self, grid: Grid, sizes: Sequence[float]) -> float:
        wavenumbers = {axis.name: 2 / float(axis.widths.min()) for axis in grid.axes}
        return float(self.linearisation.radius(sizes, wavenumbers))

    def _initial_stiffness(self, cells: Cells) -> float:
        options = Options(draws=self.problem.drawn(torch.Generator().manual_seed(0), 1))
        coarse = tuple(min(pair) for pair in zip(cells, self.first_cells(), strict=True))
        slopes = self.slopes(Rates(self.balance, self.grid(coarse), options), options)
        sizes = largest(slopes(self.initial(coarse, options), self.problem.domain.bounds["t"][0]))
        return min(self.radius(self.grid(cells), sizes), 1e300)

    def _refuse_bare_walls(self) -> None:
        """Diffusion needs a condition on each side, unless it vanishes there or that is an axis."""
        domain, cells = self.problem.domain, self.first_cells()
        grid = self.grid(
            tuple(min(count, round(MAX_UNKNOWNS ** (1 / len(cells)) / 2)) for count in cells)
        )
        options = Options(draws=self.problem.drawn(torch.Generator().manual_seed(0), 1))
        for (index, sign), wall in Rates(self.balance, grid, options).walls.items():
            axis = domain.space[index]
            there = {coordinate(axis): sympy.Float(domain.bounds[axis][sign > 0])}
            rates = [rate.subs(there) for rate in self._expanded]
            if any(rate.has(sympy.zoo, sympy.nan) for rate in rates):
                continue
            for symbol in partials(*rates):
                if symbol.axes == 2 * axis and symbol.field not in wall.whole:
                    name = side_name(domain.space, (index, sign))
                    raise Unfit(f"{symbol.field} needs a condition on all of {name}")


def _evolution(problem: Problem) -> Evolution:
    """A steady problem is one whose rates vanish, with each equation set against its own field."""
    if problem.domain.timed:
        evolution = read_evolution(problem)
        if evolution.slaved:
            raise Unfit(
                f"between walls every field must evolve, and {evolution.slaved[0]} does not"
            )
        return evolution
    weights = np.zeros((len(problem.fields),) * 2)
    for column, equation in enumerate(problem.equations):
        for symbol in partials(equation.residual):
            weights[problem.fields.index(symbol.field), column] += 10 ** len(symbol.axes)
    order = linear_sum_assignment(weights, maximize=True)[1]
    rates = tuple(problem.equations[column].written for column in order)
    return Evolution(problem.fields, rates, (), {}, (), (), dict.fromkeys(problem.fields, 0))
