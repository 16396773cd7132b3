"""A problem on finite volumes: its grids, its right-hand side on each, and their slopes."""

import functools
import math
from collections.abc import Callable, Sequence

import attrs
import numpy as np
import sympy
import torch
from torch import Tensor

from pde_core import Problem, Solution
from pde_core.analysis.features import find_features
from pde_core.analysis.grading import CELLS_PER_LAYER
from pde_core.geometry.arrays import Floats
from pde_core.language.operators import expanded
from pde_core.scaling import find_scales
from pde_core.symbols import Where, coordinate, label, partial, partials
from pde_solvers.evolution import Evolution, read_evolution
from pde_solvers.grids.averaging import mapped, overlaps
from pde_solvers.grids.derived import WithDefinitions
from pde_solvers.grids.grid import Grid
from pde_solvers.grids.interpolation import GridSolution
from pde_solvers.grids.pointwise import Pointwise, stacked
from pde_solvers.grids.resolution import doubled_to_show
from pde_solvers.grids.stiffness import Linearisation
from pde_solvers.stepping import Cells, Options, Rate, Unfit
from pde_solvers.volumes.balance import Balance, Rates, through_rings
from pde_solvers.volumes.meshing import find_breaks, layered_grid
from pde_solvers.volumes.walls import read_rules, side_name

Slopes = Callable[[Tensor, float | Tensor], list[Tensor]]

MAX_UNKNOWNS = 1 << 21
"""Of a steady problem, whose sparse factors then take a few GB."""


LEAST_CELLS = (0, 32, 16, 8)
"""Along each axis of a first grid, by the number of dimensions."""


class Discretisation:
    conserving = False
    """Whether cells balance exactly also where data jump along curves, and around an axis."""
    fronts = False
    """Whether a conductivity may change by orders of magnitude from one cell to the next."""

    def __init__(self, problem: Problem) -> None:
        if not problem.domain.is_box:
            raise Unfit("its region is not a box, and only incompressible flow may have obstacles")
        self.problem, self.evolution = problem, _evolution(problem)
        self.channels = self.evolution.channels
        self._expanded = [expanded(rate) for rate in self.evolution.rates]
        rates = self.written_rates()
        fronts = dict(zip(self.channels, self.sizes.tolist())) if self.fronts else None
        for symbol in partials(*self._expanded):
            if len(symbol.axes) > 2 or "t" in symbol.axes:
                term = label(symbol, problem.domain.names)
                raise Unfit(f"finite volumes stop at second order in space, and it has {term}")
        self.rules = read_rules(
            problem, self.channels, self.evolution.rewritten, self.conserving, fronts
        )
        if self.conserving and problem.domain.axisymmetric:
            rates = tuple(map(through_rings, rates))
        self.balance = Balance(rates, self.channels, self.rules, self.conserving, fronts)
        self.breaks = find_breaks(problem)
        self.linearisation = Linearisation(self._expanded, self.channels)
        second = [(r, c) for r, c, symbol in self.linearisation.entries if len(symbol.axes) == 2]
        # Waves show as second derivatives of another channel, and Chebyshev stages only damp.
        self.diffusive = (
            any(row == column for row, column in second)
            and all((row, row) in second for row, _ in second)
            and max(self.evolution.orders.values()) == 1
        )
        self.dispersive = not self.diffusive and any(
            row != column and (column, row) in second for row, column in second
        )
        """As Schrödinger's equation is. An explicit step shrinks with the square of the cells."""
        self._kept: dict[object, tuple[Rates, Options]] = {}
        self._refuse_bare_walls()

    def written_rates(self) -> tuple[sympy.Expr, ...]:
        """What the cells balance."""
        return self.evolution.rates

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

    def rates_for(self, state: Tensor, options: Options) -> Rates:
        """Those on the grid of `state`. A run reads its states over and over, so two are kept."""
        cells = tuple(state.shape[2:])
        key = cells, options.dtype, options.device, id(options.draws)
        if key not in self._kept:
            self._kept = dict(list(self._kept.items())[-1:]) | {
                key: (self.rates(cells, options), options)
            }
        return self._kept[key][0]

    def grid(self, cells: Cells) -> Grid:
        return layered_grid(self.problem, self.breaks, cells)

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

    def short_of_poles(
        self, start: Tensor, time: float, options: Options, bands: Floats | None = None
    ) -> Rate:
        """The right-hand side, but NaN once a denominator has another sign than at `start`.

        A switch in a field acts over the channel's entry of `bands`.
        """
        rates = self.rates_for(start, options)
        plain: Rate = (
            rates
            if bands is None
            else functools.partial(rates.softened, bands=torch.from_numpy(bands))
        )
        if self.fronts or not self._denominators:
            return plain
        evaluation = Pointwise(self._denominators).on(rates.grid, rates.grid.centres, options)

        def denominators(state: Tensor, time: float) -> Tensor:
            values = dict(zip(map(partial, self.channels), state.detach().unbind(1), strict=True))
            return stacked(evaluation(values, time), rates.grid.cells)

        signs = denominators(start, time).sign()

        def rate(state: Tensor, time: float) -> Tensor:
            crossed = (denominators(state, time) * signs < 0).any()
            return plain(state, time) * math.nan if crossed else plain(state, time)

        return rate

    @functools.cached_property
    def _denominators(self) -> list[sympy.Expr]:
        """Those that always count. A field by itself, as in sin(u)/u, may well change sign."""
        always = [rate.replace(Where, lambda *_: sympy.Dummy()) for rate in self._expanded]
        bases = {p.base for rate in always for p in rate.atoms(sympy.Pow) if p.exp.is_negative}
        plain = (b for b in bases if b.is_Add and not b.has(sympy.Dummy) and partials(b))
        return sorted((b for b in plain if not any(s.axes for s in partials(b))), key=str)

    def solution(self, state: Tensor, time: float, options: Options) -> Solution:
        nodes = [axis.nodes(axis.centres) for axis in self.grid(tuple(state.shape[2:])).axes]
        fields = {name: (nodes, values) for name, values in zip(self.channels, state[0])}
        base = GridSolution(fields, width=4)
        return WithDefinitions(base, self.evolution.defined, self.problem, time, options)

    def restrict(self, state: Tensor, cells: Cells) -> Tensor:
        """Each coarse cell takes the mean of the fine ones that it overlaps."""
        pairs = zip(self.grid(tuple(state.shape[2:])).axes, self.grid(cells).axes, strict=True)
        return mapped(state, [overlaps(fine.faces, coarse.faces) for fine, coarse in pairs])

    def slopes(self, rates: Rates, options: Options) -> Slopes:
        """The entries of the linearisation in every cell, for a state and a time."""
        grid, linearisation = rates.grid, self.linearisation
        evaluation = linearisation.slopes.on(grid, grid.centres, options)

        def slopes(state: Tensor, time: float | Tensor) -> list[Tensor]:
            differences = rates.differences(state, time)
            return evaluation({s: differences.at_centres(s) for s in linearisation.inputs}, time)

        return slopes

    def radius(self, grid: Grid, sizes: Sequence[float]) -> float:
        wavenumbers = {axis.name: 2 / float(axis.widths.min()) for axis in grid.axes}
        return float(self.linearisation.radius(sizes, wavenumbers))

    def _refuse_bare_walls(self) -> None:
        """Diffusion needs a condition on each side, unless it vanishes there or that is an axis."""
        domain, cells = self.problem.domain, self.first_cells()
        grid = self.grid(
            tuple(min(count, round(MAX_UNKNOWNS ** (1 / len(cells)) / 2)) for count in cells)
        )
        options = Options(draws=self.problem.one_draw())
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
    order = np.zeros(1, int)
    if weights.shape != (1, 1):
        from scipy.optimize import linear_sum_assignment  # slow to import

        order = linear_sum_assignment(weights, maximize=True)[1]
    rates = tuple(problem.equations[column].written for column in order)
    return Evolution(problem.fields, rates, (), {}, (), (), dict.fromkeys(problem.fields, 0))
