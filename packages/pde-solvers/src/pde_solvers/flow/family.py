"""Incompressible flow as a `Family` of solvers."""

import bisect
import contextlib
import functools
import math
from collections.abc import Sequence

import sympy
import torch
from torch import Tensor

from pde_core import Diverged, Problem, find_features
from pde_solvers.evolution import read_evolution
from pde_solvers.flow.disturbances import FEW_STEPS, MANY_STEPS, growing
from pde_solvers.flow.equations import read_equations
from pde_solvers.flow.layout import Layout
from pde_solvers.flow.narrows import is_sharp, narrows
from pde_solvers.flow.newton import Newton, factorisation_cost
from pde_solvers.flow.sampling import Sampled
from pde_solvers.flow.scales import flow_scales
from pde_solvers.flow.scheme import Scheme
from pde_solvers.flow.solution import FlowSolution
from pde_solvers.flow.spacing import Spacing
from pde_solvers.flow.stability import stable_dt
from pde_solvers.flow.staggering import Staggering, volumes
from pde_solvers.flow.steady import TOLERANCE, march, stable_state, steady_state
from pde_solvers.flow.stepper import FlowStepper
from pde_solvers.flow.stokes_fit import reach_of
from pde_solvers.flow.surfaces import MAX_LEAK, MOMENTS, Surfaces
from pde_solvers.flow.transfer import restricted, sampled
from pde_solvers.grids.grid import Grid
from pde_solvers.grids.resolution import resolving
from pde_solvers.grids.runge_kutta import TABLEAUS
from pde_solvers.stepping import Cells, Options, Unfit, Work, completed

LEAST_CELLS = 4
MAX_FACTOR_BYTES = 4e9
_DEFAULT_ORDER = 3
_DOUBLINGS = (200, 2000, 12_000)
"""Reynolds numbers past which the first grid is twice as fine: layers thin as their root."""
_THIN_LAYERS = 500
"""The Reynolds number from which crowded cells at walls repay their shorter steps."""
_SLIGHT_STRETCH = 0.1
"""Enough to put faces on edges."""
_MOST_FIRST_STEPS = 2000
_SMALL_SECONDS = 0.15
"""Of a factorisation. Up to this, about 64² cells, looking for disturbances costs a run little."""
_MANY_MODES = 1000
"""From this Reynolds number on, weakly damped modes crowd around those that grow."""


class FlowFamily:
    """`stretch` thins the cells at walls and obstacles: 0 is uniform, and None chooses.

    If `graded`, the cells and the given values also follow the file's features, and the stress on
    obstacles converges. Correctors, and runs from before version 0.3, keep the grids that they had.
    """

    orders = tuple(TABLEAUS)
    target = 1e-3

    def __init__(
        self, problem: Problem, stretch: float | None = None, graded: bool = False
    ) -> None:
        self._problem, self._equations = problem, read_equations(problem)
        self._surfaces = Surfaces(problem, self._equations)
        self.channels = self._equations.names
        self._starts = []
        if problem.domain.timed:
            evolution = read_evolution(problem)
            self._starts = [evolution.starts[evolution.channels.index(c)] for c in self.channels]
        self._scales = flow_scales(self._surfaces, self._equations, self._starts)
        self._features = find_features(problem) if graded else None
        self._narrows = self._features and narrows(self._surfaces, self._features, self._thinnest())
        self.stretch = self._default_stretch() if stretch is None else stretch
        self._spacing = Spacing(
            self._surfaces, self.stretch, *self._across(), self._narrows or None
        )
        self._grid = functools.lru_cache(maxsize=8)(self._spacing.grid)
        self._layout = functools.lru_cache(maxsize=4)(self._new_layout)

    @property
    def description(self) -> str:
        grid = f"a staggered grid with stretch {self.stretch:.2g}"
        walls = " and immersed obstacles" if self._surfaces.obstacles else ""
        method = "a direct pressure solve" if self._problem.domain.timed else "Newton's method"
        assumed = dict.fromkeys(a for s in self._surfaces.parts for a in s.rules.assumed)
        notes = f" (assuming {', '.join(assumed)})" if assumed else ""
        return f"incompressible flow on {grid}{walls}, by {method}{notes}"

    def follow(self, other: "FlowFamily") -> None:
        """Take the grids of the same flow with other sizes. Each cell keeps its place by a wall."""
        self.stretch = other.stretch
        self._spacing = Spacing(self._surfaces, self.stretch, *self._across(), None)
        moved = functools.partial(self._spacing.moved, other._spacing)
        self._grid = functools.lru_cache(maxsize=8)(moved)

    def has_second_fit(self, cells: Cells) -> bool:
        narrower = reach_of(self.grid(cells), narrow=True) < reach_of(self.grid(cells))
        return bool(self._features and self._surfaces.obstacles) and narrower

    def _default_stretch(self) -> float:
        reynolds, sides = self._scales.reynolds, [part.side for part in self._surfaces.parts]
        if not self._problem.domain.timed:  # from 1 at Re 100 to 2 at Re 10,000
            return round(min(max(math.log10(reynolds + 1) / 2, 1.0), 2.0), 1)
        # In time, thin cells shorten every step.
        if self._surfaces.obstacles or (sides and reynolds > _THIN_LAYERS):
            return 1.0
        has_edges = len(set(sides)) < len(sides) or any(map(is_sharp, self._narrows or ()))
        return _SLIGHT_STRETCH if has_edges else 0.0

    def _across(self) -> tuple[int, int]:
        """The first grid's cells across the box, and across an obstacle."""
        if len(self._problem.domain.space) == 3:
            return 16 if self._scales.reynolds > _DOUBLINGS[0] else 8, 4
        return 16 << bisect.bisect_left(_DOUBLINGS, self._scales.reynolds), 8

    def _thinnest(self) -> float:
        """The smallest cell that explicit steps can afford on the first grid."""
        start, end = self._problem.domain.bounds.get("t", (0.0, 0.0))
        step = (end - start) / _MOST_FIRST_STEPS
        diffusivity = max(channel.diffusivity for channel in self._equations.channels)
        return max(2 * math.sqrt(diffusivity * step), self._scales.speed * step)

    def first_cells(self) -> Cells:
        if self._features:
            return self._spacing.first_cells
        least = resolving(self._problem, dict.fromkeys(self._problem.domain.space, 8))
        return tuple(map(max, self._spacing.first_cells, least.values()))

    def grid(self, cells: Cells) -> Grid:
        return self._grid(tuple(cells))

    def cost(self, cells: Cells, dt: float | None) -> float:
        """Fitted to timings: for a step, the calls, the stencils and the dense transforms."""
        count, channels = math.prod(cells), len(self.channels)
        if dt is not None:
            dense = sum(cells) - max(cells)
            return channels * len(cells) * (2e-4 + count * (2.5e-8 + 4e-11 * dense))
        seconds, memory = factorisation_cost(cells, channels)
        return 0.1 + 2 * seconds if memory <= MAX_FACTOR_BYTES else math.inf

    def initial(self, cells: Cells, options: Options) -> Tensor:
        scheme = self._scheme(cells, options)
        start = self._problem.domain.bounds["t"][0]
        _require_passage(scheme)
        fields = _on_nodes(scheme, self._starts, start)
        fields = scheme.impose(fields, scheme.boundary(scheme.moment(start)))
        return scheme.pack(scheme.layout.project(fields))

    def stable_dt(self, state: Tensor, time: float, options: Options) -> float:
        scheme = self._scheme(tuple(state.shape[2:]), options)
        with torch.no_grad():
            return stable_dt(scheme, state, time, options.order or _DEFAULT_ORDER)

    def stepper(self, cells: Cells, dt: float, options: Options) -> FlowStepper:
        return FlowStepper(self._scheme(cells, options), dt, options.order or _DEFAULT_ORDER)

    def steady(self, cells: Cells, guess: Tensor | None, options: Options) -> Tensor:
        return completed(self.settling(cells, guess, options))

    def settling(self, cells: Cells, guess: Tensor | None, options: Options) -> Work[Tensor]:
        """Always in float64 on the CPU. Without a guess, coarser grids provide one."""
        if (memory := factorisation_cost(cells, len(self.channels))[1]) > MAX_FACTOR_BYTES:
            raise Unfit(
                f"a steady flow on {'x'.join(map(str, cells))} cells needs about {memory / 1e9:.0f}"
                f" GB, and the limit is {MAX_FACTOR_BYTES / 1e9:.0f} GB; take fewer cells"
            )
        options = Options(draws=options.draws)
        if guess is None and (half := self._halved(cells)):
            with contextlib.suppress(Diverged):
                guess = yield from self.settling(half, None, options)
        scheme, scales = self._scheme(cells, options), self._scales
        _require_passage(scheme)
        newton = Newton(scheme)
        near: Tensor | None
        if guess is not None:
            coarse = self.solution(guess, 0.0, options)
            near = start = newton.unknowns.gather(sampled(coarse, scheme.layout))
        elif given := self._problem.guess:
            starts = [given.get(name, sympy.S.Zero) for name in self.channels]
            start = newton.unknowns.gather(_on_nodes(scheme, starts, 0.0))
            near = yield from march(newton, start, max(scales.turnover, newton.turnover(start)))
        else:
            near, start = None, newton.rest()
        found = yield from steady_state(newton, near, scales.reynolds, scales.turnover)
        if guess is None or self._is_small(cells):
            found = yield from stable_state(newton, found, scales.turnover, start)
        return scheme.pack(newton.fields(newton.without_noise(found)))

    def remarks(self, state: Tensor, options: Options) -> tuple[str, ...]:
        """Whether a steady state is unstable, as a coarse grid shows it."""
        cells, scales = tuple(state.shape[2:]), self._scales
        while not self._is_small(cells) and (half := self._halved(cells)):
            cells = half
        scheme = self._scheme(cells, Options(draws=options.draws))
        newton, solution = Newton(scheme), self.solution(state, 0.0, options)
        near = newton.unknowns.gather(sampled(solution, scheme.layout))
        if (found := completed(newton.converge(near, 1.0, TOLERANCE, 8))) is None:
            return ()
        steps = MANY_STEPS if scales.reynolds > _MANY_MODES else FEW_STEPS
        return tuple(
            f"This steady flow is unstable: on {'x'.join(map(str, cells))} cells a disturbance "
            + (f"with a period of {2 * math.pi / mode.frequency:.3g} " if mode.frequency else "")
            + f"doubles in a time of {math.log(2) / mode.growth:.3g}. A real flow would not stay"
            " in it; add a time interval and a start to follow one."
            for mode in growing(newton, found, scales.turnover, steps)[:1]
        )

    def solution(self, state: Tensor, time: float, options: Options) -> FlowSolution:
        scheme = self._scheme(tuple(state.shape[2:]), Options(draws=options.draws))
        return FlowSolution(scheme, state, time, options.second_fit)

    def fluid(self, cells: Cells) -> Tensor:
        return self.stepper(cells, 1.0, Options()).fluid

    def restrict(self, state: Tensor, cells: Cells) -> Tensor:
        """Fluxes through faces and the contents of cells are kept, and so is ∇·u = 0."""
        return restricted(state, self.grid(tuple(state.shape[2:])), self.grid(cells))

    def _halved(self, cells: Cells) -> Cells | None:
        """Half of `cells`, unless that is too coarse to show the flow."""
        half = tuple((count + 1) // 2 for count in cells)
        enough = math.prod(half) >= math.prod(self.first_cells()) and min(half) >= 2 * LEAST_CELLS
        return half if enough else None

    def _is_small(self, cells: Cells) -> bool:
        return factorisation_cost(cells, len(self.channels))[0] <= _SMALL_SECONDS

    def _scheme(self, cells: Cells, options: Options) -> Scheme:
        return Scheme(self._layout(tuple(cells), options.dtype, options.device), options.draws)

    def _new_layout(self, cells: Cells, dtype: torch.dtype, device: torch.device) -> Layout:
        if min(cells) < LEAST_CELLS:
            raise Unfit(f"flow needs at least {LEAST_CELLS} cells along each axis")
        staggering = Staggering(self.grid(cells), dtype, device)
        return Layout(self._equations, self._surfaces, staggering, self._features)


def _on_nodes(scheme: Scheme, expressions: Sequence[sympy.Expr], time: float) -> list[Tensor]:
    """One expression for each channel, as fields `(batch, *nodes)`."""
    batch, fields = max(map(len, scheme.draws.values()), default=1), []
    for c, (expression, free) in enumerate(zip(expressions, scheme.layout.free, strict=True)):
        lines = scheme.layout.lines[c]
        values = Sampled(expression, lines, scheme.staggering, scheme.draws)(scheme.moment(time))
        # A formula need not be finite inside an obstacle.
        fields.append(torch.where(free > 0, values, 0).expand(batch, *free.shape))
    return fields


@torch.no_grad()
def _require_passage(scheme: Scheme) -> None:
    """A gap or an outlet narrower than a cell may be shut, so that an inflow has nowhere to go."""
    layout, staggering = scheme.layout, scheme.staggering
    start, stop = layout.surfaces.domain.bounds.get("t", (0.0, 0.0))
    shut = layout.poisson.closed != layout.surfaces.closed
    for share in MOMENTS if layout.surfaces.obstacles else ():
        fixed = scheme.boundary(scheme.moment(start + share * (stop - start))).fixed
        batch = max(map(len, scheme.draws.values()), default=1)
        given = [field.expand(batch, *free.shape) for field, free in zip(fixed, layout.free)]
        wet = staggering.cast(volumes(staggering.grid) * layout.wet)
        inflow, lost = (
            (staggering.divergence(each) * wet).abs() for each in (given, layout.project(given))
        )
        # What enters a sealed region all ends up in the one cell that sets its level.
        shut |= bool(lost.max() > MAX_LEAK * inflow.sum() / batch)
    if shut:
        cells = "x".join(map(str, staggering.grid.cells))
        raise Diverged(f"on {cells} cells the inflow finds no way out. Try more cells")
