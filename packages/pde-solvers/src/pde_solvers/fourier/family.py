"""Periodic problems in time, in one to three dimensions."""

import functools
import math
from collections.abc import Callable, Sequence

import attrs
import numpy as np
import sympy
import torch
from torch import Tensor

from pde_core import Partial, Problem, ProblemError, Solution, partials
from pde_core.analysis.blurring import blurred
from pde_core.language.operators import jumping_flux
from pde_core.verdict.norm import ROUND_OFF
from pde_solvers.evolution import read_evolution
from pde_solvers.fourier import exponential
from pde_solvers.fourier.compiled import CompilableStepper
from pde_solvers.fourier.modes import Modes
from pde_solvers.fourier.operators import ModeMatrix, Operators
from pde_solvers.fourier.splitting import Splitting, split
from pde_solvers.fourier.stepper import Products, complex_like
from pde_solvers.grids.derived import WithDefinitions
from pde_solvers.grids.grid import Grid
from pde_solvers.grids.interpolation import Nodes, interpolate
from pde_solvers.grids.pointwise import Pointwise, stacked
from pde_solvers.grids.resolution import resolving
from pde_solvers.grids.stiffness import Linearisation, largest
from pde_solvers.stepping import Cells, Options, Unfit, Work, completed

_MAX_ENTRIES = 1 << 25
"""Cells × channels²: the matrices of the modes take about 160 bytes for each."""

_LEAST_CELLS = {1: 32, 2: 16, 3: 8}
"""Along each axis of a first grid, by the number of dimensions."""

_STEP_SECONDS, _SECONDS_PER_POINT = 1e-4, 2.5e-8
"""Nominal: a step's overhead, and each transform of one padded point. A linear step counts half."""

_MOST_OVERSAMPLED, _MOST_SAMPLES = 32, 1 << 20
"""Given functions are sampled up to this many times finer, on up to this many points."""

_INTERPOLATION = {1: (4, 256, 10), 2: (2, 128, 10), 3: (2, 48, 8)}
"""By dimensions: how many times finer a series is tabulated, the least nodes, and the stencil."""

_MEAN_WEIGHT = ROUND_OFF**2
"""Of the mean's power in the variance, so that round-off on a constant does not look rough."""

_UNBALANCED = 1e-4
"""A constraint's mean may miss zero by this share of its terms, as sampling leaves some."""


class FourierFamily:
    description = "de-aliased Fourier modes with exponential time differencing"
    orders = exponential.ORDERS
    target = 1e-6

    def __init__(self, problem: Problem, conserving: bool = False) -> None:
        """If `conserving`, a jump in the given data weighs the same wherever it falls."""
        self._conserving = conserving
        domain = problem.domain
        if not (domain.timed and domain.space and domain.is_box):
            raise Unfit("it needs a box in space, and an interval of time")
        if walled := [axis for axis in domain.space if axis not in domain.periodic]:
            raise Unfit(f"{problem.domain.names[walled[0]]} is not periodic")
        if any(jumping_flux(equation.written) for equation in problem.equations):
            raise Unfit("a coefficient in a flux jumps")
        self._problem, self._evolution = problem, read_evolution(problem)
        self._whole = split(problem, self._evolution)
        self._splitting = split(problem, self._evolution, up_to_gradients=True)
        self.channels = self._evolution.channels
        self._linearisation = Linearisation(self._splitting.remainder, self.channels)
        self._operators, self._whole_operators = (
            functools.lru_cache(maxsize=2)(functools.partial(self._build_operators, splitting))
            for splitting in (self._splitting, self._whole)
        )
        self._rates = functools.lru_cache(maxsize=2)(self._build_rates)

    def first_cells(self) -> Cells:
        space = self._problem.domain.space
        least = dict.fromkeys(space, _LEAST_CELLS[len(space)])
        return tuple(resolving(self._problem, least).values())

    def grid(self, cells: Cells) -> Grid:
        return Grid.uniform(self._problem.domain, cells)

    def cost(self, cells: Cells, dt: float | None) -> float:
        if not self._fits(cells):
            return math.inf
        transforms = len(partials(*self._splitting.products)) + len(self._splitting.products)
        points = math.prod(cells) * ((self._splitting.degree + 1) / 2) ** len(cells)
        return _STEP_SECONDS + _SECONDS_PER_POINT * points * max(transforms, 0.5)

    def initial(self, cells: Cells, options: Options) -> Tensor:
        operators = self._operators(cells)
        spectrum = self._spectrum(self._evolution.starts, operators.modes, options)
        if operators.projection is not None:
            spectrum = ModeMatrix(operators.projection, spectrum)(spectrum)
        elif self._evolution.slaved:
            self._check_solvable(operators, spectrum)
        batch = max(map(len, [spectrum, *options.draws.values()]))
        return operators.modes.synthesise(spectrum, cells).expand(batch, -1, *cells)

    def stable_dt(self, state: Tensor, time: float, options: Options) -> float:
        """The step in which N turns no wave by more than a radian, unless L damps that wave."""
        cells, linearisation = tuple(state.shape[2:]), self._linearisation
        operators = self._operators(cells)
        slopes = Products(linearisation.slopes, linearisation.inputs, operators, cells, options)
        sizes = largest(slopes.values(operators.modes.analyse(state), time))
        wavenumbers, damping, mobility = self._rates(cells)
        rates = linearisation.radius(sizes, wavenumbers) * mobility
        fastest = rates[rates > damping].max(initial=0)
        return 1 / float(fastest) if fastest else math.inf

    def stepper(self, cells: Cells, dt: float, options: Options) -> CompilableStepper:
        operators = self._operators(cells)
        products = self._bound(self._splitting, operators, options)
        forcing = self._forcing(operators, options)
        return CompilableStepper(operators, products, forcing, dt, options)

    def steady(self, cells: Cells, guess: Tensor | None, options: Options) -> Tensor:
        return completed(self.settling(cells, guess, options))

    def settling(self, cells: Cells, guess: Tensor | None, options: Options) -> Work[Tensor]:
        raise Unfit("Fourier modes only step in time")

    def remarks(self, state: Tensor, options: Options) -> tuple[str, ...]:
        return ()

    def solution(self, state: Tensor, time: float, options: Options) -> Solution:
        operators = self._operators(tuple(state.shape[2:]))
        spectrum = operators.modes.analyse(state)
        names = [*self.channels, *self._evolution.slaved]

        def field(name: str) -> Tensor:
            if self._splitting.flow and name == self._splitting.flow.pressure:
                return self._pressure(operators.modes.grid.cells, spectrum, time, options)
            return (operators.fields[..., names.index(name), :].movedim(-1, 0) * spectrum[0]).sum(0)

        series = _Series(operators.modes, functools.cache(field))
        return WithDefinitions(series, self._evolution.defined, self._problem, time, options)

    def restrict(self, state: Tensor, cells: Cells) -> Tensor:
        modes = Modes(self.grid(cells))
        return modes.synthesise(modes.project(state), cells)

    def roughness(self, state: Tensor) -> Tensor:
        modes = self._operators(tuple(state.shape[2:])).modes
        power = modes.analyse(state).abs().square().sum(0).contiguous()
        power.flatten(1)[:, 0] *= _MEAN_WEIGHT
        upper = torch.zeros(modes.shape, dtype=torch.bool)
        for wavenumber in modes.wavenumbers.values():
            upper |= wavenumber.abs() > wavenumber.max() / 2
        return torch.stack([power[:, upper].sum(1), power.flatten(1).sum(1)])

    def _fits(self, cells: Cells) -> bool:
        return math.prod(cells) * len(self.channels) ** 2 <= _MAX_ENTRIES

    def _build_operators(self, splitting: Splitting, cells: Cells) -> Operators:
        if not self._fits(cells):
            raise ProblemError(f"cells: with Fourier modes, cells × fields² may be {_MAX_ENTRIES}")
        return Operators(self._evolution, splitting, Modes(self.grid(cells)))

    def _build_rates(self, cells: Cells) -> tuple[dict[str, np.ndarray], np.ndarray, np.ndarray]:
        """Wavenumbers, the least damping and the mobility along the diagonal of the modes."""
        operators = self._operators(cells)
        modes = operators.modes
        shares = torch.cat([torch.zeros(1), torch.logspace(-3, 0, 40)])
        index = tuple((shares * top).ceil().long().clamp(max=top) for top in modes.highest)
        waves = {a: k.expand(modes.shape)[index].numpy() for a, k in modes.wavenumbers.items()}
        damping = -torch.linalg.eigvals(operators.linear[index]).real.amax(-1)
        return waves, damping.numpy(), operators.mobility[index].abs().amax((1, 2)).numpy()

    def _bound(
        self, splitting: Splitting, operators: Operators, options: Options
    ) -> Products | None:
        if not splitting.products:
            return None
        points, symbols = operators.modes.padded(splitting.degree), partials(*splitting.products)
        return Products(splitting.pointwise, symbols, operators, points, options)

    def _forcing(self, operators: Operators, options: Options) -> Tensor | None:
        if not any(term != 0 for term in self._splitting.forcing):
            return None
        spectrum = self._spectrum(self._splitting.forcing, operators.modes, options)
        return spectrum * operators.mobility[..., 0].movedim(-1, 0).to(spectrum)

    def _spectrum(
        self, expressions: Sequence[sympy.Expr], modes: Modes, options: Options
    ) -> Tensor:
        """Sampled on a finer grid, so that a kink or a jump does not alias onto the low modes."""
        cells = modes.grid.cells
        room = int((_MOST_SAMPLES / math.prod(cells)) ** (1 / len(cells)))
        factor = max(1, min(_MOST_OVERSAMPLED, room))
        fine = self.grid(tuple(factor * count for count in cells))
        exact = attrs.evolve(options, dtype=torch.float64, device="cpu")
        if self._conserving:
            expressions = [blurred(sympy.S.One * each, straight=True) for each in expressions]
        widths = [axis.widths for axis in fine.axes]
        evaluation = Pointwise(expressions).on(fine, fine.centres, exact, widths)
        values = stacked(evaluation({}, self._problem.domain.bounds["t"][0]), fine.cells)
        return modes.project(values).to(complex_like(options))

    def _pressure(self, cells: Cells, spectrum: Tensor, time: float, options: Options) -> Tensor:
        operators = self._whole_operators(cells)
        rates = ModeMatrix(operators.linear, spectrum)(spectrum, self._forcing(operators, options))
        if products := self._bound(self._whole, operators, options):
            rates = ModeMatrix(operators.outputs, spectrum)(products(spectrum, time), rates)
        return ModeMatrix(operators.pressure, spectrum)(rates)[0, 0]

    def _check_solvable(self, operators: Operators, spectrum: Tensor) -> None:
        """The constraints must also hold for the means, where their derivatives vanish."""
        zero = (0,) * len(operators.modes.shape)
        matrix = operators.constraints[zero] @ operators.fields[zero]
        left = matrix @ spectrum[0].flatten(1)[:, 0].to(matrix)
        size = operators.constraints[zero][:, : len(self.channels)].abs().max()
        mismatch = left + torch.tensor(self._splitting.offsets)
        if (mismatch.abs() > _UNBALANCED * size * float(spectrum.abs().max())).any():
            raise ProblemError(
                f"conditions.initial: the equation for {', '.join(self._evolution.slaved)} has no"
                " periodic solution unless its other terms have a mean of zero"
            )


@attrs.frozen
class _Series:
    """Fourier series, evaluated by local interpolation on a grid finer than their own."""

    modes: Modes
    spectrum: Callable[[str], Tensor]

    def partials(self, points: Tensor, wanted: Sequence[Partial]) -> dict[Partial, Tensor]:
        axes = self.modes.grid.axes
        factor, least, width = _INTERPOLATION[len(axes)]
        counts = [max(factor * axis.cells, least) for axis in axes]
        nodes = [
            Nodes(a.name, a.centres[0] + torch.arange(n).double() * (a.length / n), a.length)
            for a, n in zip(axes, counts, strict=True)
        ]
        spectra = [self.spectrum(s.field) * self.modes.derivative(s.axes) for s in wanted]
        if not spectra:
            return {}
        values = self.modes.synthesise(torch.stack(spectra), counts)
        return dict(zip(wanted, interpolate(nodes, values, points, width=width), strict=True))
