"""The pseudo-spectral stepper: products on a padded grid, and everything else mode by mode."""

import functools
from collections.abc import Sequence

import torch
from torch import Tensor

from pde_core import Partial
from pde_solvers.fourier import exponential
from pde_solvers.fourier.operators import ModeMatrix, Operators
from pde_solvers.grids.pointwise import Pointwise, stacked
from pde_solvers.stepping import Options


class Products:
    """The spectra of some expressions of the fields, free of aliasing."""

    def __init__(
        self,
        expressions: Pointwise,
        symbols: Sequence[Partial],
        operators: Operators,
        points: tuple[int, ...],
        options: Options,
    ) -> None:
        self.modes, self.symbols, self.points = operators.modes, symbols, points
        self.expressions = expressions
        self.inputs = ModeMatrix(operators.inputs(symbols), complex_like(options))
        self.evaluation = expressions.on(self.modes.grid, self.modes.positions(points), options)

    def values(self, spectrum: Tensor, time: float | Tensor) -> list[Tensor]:
        if not self.symbols:
            return self.evaluation({}, time)
        fields = self.modes.synthesise(self.inputs(spectrum), self.points).unbind(1)
        return self.evaluation(dict(zip(self.symbols, fields, strict=True)), time)

    def __call__(self, spectrum: Tensor, time: float | Tensor) -> Tensor:
        return self.modes.analyse(stacked(self.values(spectrum, time), self.points))


def complex_like(options: Options) -> Tensor:
    return torch.zeros((), dtype=options.dtype.to_complex(), device=options.device)


class FourierStepper:
    def __init__(
        self,
        operators: Operators,
        products: Products | None,
        forcing: Tensor | None,
        dt: float,
        options: Options,
    ) -> None:
        """`forcing` is the spectrum `(batch, channels, *modes)` of the terms that never change."""
        self.dt, self.order, self.options = dt, options.order or 4, options
        self.operators, self.modes = operators, operators.modes
        self.grid = self.modes.grid
        applied = functools.partial(ModeMatrix, like=complex_like(options))
        weights = exponential.weights(self.order if products else 1, operators.generator(), dt)
        self._weights = [applied(weight) for weight in weights]
        self.products, self.forcing = products, forcing
        self._outputs = applied(operators.projected(operators.outputs)) if products else None
        self._projection = None if operators.projection is None else applied(operators.projection)

    def __call__(self, state: Tensor, time: float | Tensor, source: Tensor | None = None) -> Tensor:
        return self.leap(state, time, 1, source)

    def leap(
        self, state: Tensor, time: float | Tensor, steps: int, source: Tensor | None = None
    ) -> Tensor:
        """Several steps with one source, which stay among the modes in between."""
        held = self.forcing
        if source is not None:
            held = self.modes.analyse(source) + (0 if held is None else held)
        spectrum = self._solenoidal(self.modes.analyse(state))
        held = None if held is None else self._solenoidal(held)

        def nonlinear(spectrum: Tensor, time: float | Tensor) -> Tensor:
            if self.products and self._outputs:
                return self._outputs(self.products(spectrum, time), held)
            return torch.zeros_like(spectrum) if held is None else held

        for index in range(steps):
            now = time + index * self.dt
            spectrum = exponential.step(self._weights, nonlinear, spectrum, now, self.dt)
        return self.modes.synthesise(spectrum, self.grid.cells)

    def project(self, state: Tensor, time: float | Tensor = 0.0) -> Tensor:
        """The nearest state that the modes hold and that satisfies continuity."""
        return self.modes.synthesise(self._solenoidal(self.modes.analyse(state)), self.grid.cells)

    def _solenoidal(self, spectrum: Tensor) -> Tensor:
        return self._projection(spectrum) if self._projection else spectrum
