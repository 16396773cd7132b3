"""Finite volumes on cells that are graded towards a problem's features, steady or implicit."""

import functools
import math

import torch
from torch import Tensor

from pde_core import Features, Problem, Solution
from pde_core.analysis.grading import Grading
from pde_core.symbols import SPACE, coordinate, partials
from pde_solvers.grids.derived import WithDefinitions
from pde_solvers.grids.grid import Axis, Grid
from pde_solvers.stepping import Cells, Options, Unfit
from pde_solvers.volumes import costs
from pde_solvers.volumes.discretisation import LEAST_CELLS, MAX_UNKNOWNS
from pde_solvers.volumes.family import VolumeFamily
from pde_solvers.volumes.implicit import Integrator, Ranges, Steps, Stretch
from pde_solvers.volumes.solution import Extrapolated, VolumeSolution

_GROWTH = (1, 0.25, 0.5, 0.9)
"""Of the first grid, by the number of dimensions. Each refinement divides it."""


_TOLERANCE, _TIGHTENING = 1e-4, 2.5
"""Of a first level, and the power of the resolution by which it falls. Space has 2."""

_TOLERANCE_OF_ODES, _TIGHTENING_OF_ODES, _TIGHTEST = 1e-5, 5 / 3, 1e-12
"""Tenfold from level to level."""

_MORE_STEPS = 0.5
"""The power of the resolution by which the steps grow in number. ODEs have half of it."""

_BAND = 30
"""A switch acts over this many times the tolerance, and so sharpens from level to level."""


class Travelling(Unfit):
    """Waves move, and so need fine cells everywhere."""


class GradedFamily(VolumeFamily):
    """Thin cells would shorten every explicit step, so a simulation integrates it implicitly."""

    conserving = True

    def __init__(self, problem: Problem, features: Features) -> None:
        space = problem.domain.space
        self._gradings = [
            Grading(features[axis], LEAST_CELLS[len(space)], _GROWTH[len(space)]) for axis in space
        ]
        self._grid = functools.lru_cache(maxsize=8)(self._new_grid)
        super().__init__(problem)
        slopes = any(symbol.axes for _, _, symbol in self.linearisation.entries)
        if problem.domain.timed and slopes and not (self.diffusive or self.dispersive):
            raise Travelling("it carries waves")

    @property
    def description(self) -> str:
        method = "Radau" if self.dispersive else "BDF"
        steps = f"implicit steps ({method})" if self.problem.domain.timed else "Newton's method"
        return f"second-order finite volumes with {steps}" if self._gradings else steps

    def first_cells(self) -> Cells:
        return tuple(grading.cells for grading in self._gradings)

    def grid(self, cells: Cells) -> Grid:
        return self._grid(tuple(cells))

    def integrator(
        self, start: Tensor, ranges: Ranges, stretch: Stretch, resolution: float, options: Options
    ) -> Steps:
        grid = self.grid(tuple(start.shape[2:]))
        tolerance = max(_TOLERANCE_OF_ODES / resolution**_TIGHTENING_OF_ODES, _TIGHTEST)
        if grid.axes:
            tolerance = _TOLERANCE / max(resolution, 0.5) ** _TIGHTENING
        bands = _BAND * tolerance * ranges.expected
        rate = stretch.within(self.short_of_poles(start, stretch.first, options, bands))
        first = stretch.longest_first
        return Integrator(
            rate, grid, start, ranges, tolerance, stretch.duration, first, self.dispersive
        )

    def more_steps(self, finer: float) -> float:
        """The factor on the implicit steps of a level that is `finer` times as fine."""
        return float(finer ** (_MORE_STEPS if self._gradings else _MORE_STEPS / 2))

    def step_cost(self, cells: Cells) -> float:
        """The nominal seconds of one implicit step, with its share of the factorisations."""
        size = math.prod(cells) * len(self.channels)
        overhead = costs.EVALUATION * (1 + len(cells) * len(self.channels))
        if not self.problem.is_linear:
            overhead *= costs.NONLINEAR_EVALUATIONS
        if self.dispersive:
            return costs.RADAU * (overhead + costs.GRADED[len(cells)](size) / costs.STEPS_PER_SOLVE)
        if self._separates:
            return overhead + costs.SEPARATED_STEP(size)
        return overhead + costs.GRADED[len(cells)](size) / costs.STEPS_PER_SOLVE

    def cost(self, cells: Cells, dt: float | None) -> float:
        if dt is not None:
            return super().cost(cells, dt)
        size = math.prod(cells) * len(self.channels)
        if size > MAX_UNKNOWNS * (2 if self._separates else 1):
            return math.inf
        solving = costs.SEPARATED if self._separates else costs.GRADED[len(cells)]
        return costs.STEADY_START + solving(size)

    def solution(self, state: Tensor, time: float, options: Options) -> Solution:
        base = VolumeSolution(self.rates_for(state, options).differences(state, time))
        return WithDefinitions(base, self.evolution.defined, self.problem, time, options)

    def extrapolated(self, fine: Tensor, coarse: Tensor, options: Options) -> Solution:
        """From the steady states of two grids, without the error of second order."""
        first, second = (
            VolumeSolution(self.rates_for(state, options).differences(state, 0.0))
            for state in (fine, coarse)
        )
        return Extrapolated(first, second, (fine.numel() / coarse.numel()) ** (1 / (fine.ndim - 2)))

    @functools.cached_property
    def _separates(self) -> bool:
        """Whether to expect a Jacobian that is a sum over the axes, and so cheap to invert."""
        linear, domain = self.linearisation, self.problem.domain
        rules = [rule for side in self.rules.values() for rule in side]
        terms = [rule.residual.diff(each) for rule in rules for each in (rule.value, rule.slope)]
        along = [
            formula.free_symbols <= {*map(coordinate, symbol.axes)} and len({*symbol.axes}) < 2
            for formula, (_, _, symbol) in zip(linear.formulas, linear.entries, strict=True)
        ]
        kinds = [{rule.residual.has(rule.value) for rule in side} for side in self.rules.values()]
        walls = all(
            len(side) < 2 or kind == {False} for side, kind in zip(self.rules.values(), kinds)
        )
        return (
            len(domain.space) > 1 == len(self.channels)
            and all(along)
            and walls
            and not any(term.has(*map(coordinate, SPACE)) or partials(term) for term in terms)
            and not domain.periodic
            and (domain.timed or not self.problem.floating_fields)
        )

    def _new_grid(self, cells: Cells) -> Grid:
        domain, axes = self.problem.domain, []
        for name, grading, count in zip(domain.space, self._gradings, cells, strict=True):
            breaks = grading.features.edges if grading.fits_edges(count) else ()
            faces = torch.from_numpy(grading.faces(count))
            axes.append(Axis(name, faces, name in domain.periodic, breaks))
        return Grid(tuple(axes))
