"""The Fourier stepper again, in the real basis and built ahead of time, for the CPU."""

import functools
import math
from collections.abc import Callable

import torch
from torch import Tensor

from pde_core import compiling
from pde_solvers.compilation.compiled_loop import CompiledLoop, Keep, is_tiny, shared_library
from pde_solvers.fourier import exponential
from pde_solvers.fourier.real_basis import RealBasis, RealMatrix
from pde_solvers.fourier.stepper import FourierStepper, Products
from pde_solvers.stepping import Options, Stepper

_MAX_POINTS = {1: 512, 2: 192, 3: 128}
"""Along any axis of the padded grid. Beyond that the FFT is quicker."""
_WIDEST_1D = 1 << 20
"""So is it in 1D, once trajectories × points² passes this."""
_STAGES_PER_CALL = 8
"""On a tiny grid, so many share one."""


class CompilableStepper(FourierStepper):
    def compiled(self) -> Stepper:
        products = self._compilable()
        return CompiledFourierStepper(self, products, self.options) if products else self

    def traceable(self) -> Stepper | None:
        products = self._compilable()
        return RealStepper(self, products, self.options) if products else None

    def _compilable(self) -> Products | None:
        products = self.products
        if not (products and products.symbols and self.options.device.type == "cpu"):
            return None
        small = max(products.points) <= _MAX_POINTS[len(products.points)]
        return products if small and compiling.available() else None


class RealStepper:
    """The same steps as `plain`, up to round-off, with no complex number and no FFT."""

    def __init__(self, plain: FourierStepper, products: Products, options: Options) -> None:
        self.dt, self.order, self.grid = plain.dt, plain.order, plain.grid
        self._products, operators = products, plain.operators
        like = torch.zeros((), dtype=options.dtype)
        self._basis = basis = RealBasis(plain.modes, products.points, like)

        def real(matrix: Tensor) -> Callable[..., Tensor]:
            return RealMatrix(matrix, basis, like)

        self._inputs = real(operators.inputs(products.symbols))
        self._outputs = real(operators.projected(operators.outputs))
        weights = exponential.weights(self.order, operators.generator(), self.dt)
        self._weights = [real(weight) for weight in weights]
        self._projection = None if operators.projection is None else real(operators.projection)
        self._forcing = None
        if plain.forcing is not None:
            self._forcing = plain.modes.synthesise(plain.forcing, self.grid.cells)

    def __call__(self, state: Tensor, time: float | Tensor, source: Tensor | None = None) -> Tensor:
        return self.leap(state, time, 1, source)

    def leap(
        self, state: Tensor, time: float | Tensor, steps: int, source: Tensor | None = None
    ) -> Tensor:
        held = self._held(source)
        return self._leave(self._steps(steps, lambda same: same, self._enter(state), time, *held))

    def project(self, state: Tensor, time: float | Tensor = 0.0) -> Tensor:
        return self._leave(self._enter(state))

    def _held(self, source: Tensor | None) -> list[Tensor]:
        terms = [term for term in (self._forcing, source) if term is not None]
        return [self._enter(functools.reduce(torch.add, terms))] if terms else []

    def _enter(self, values: Tensor) -> Tensor:
        values = self._basis.analyse(values.movedim((0, 1), (-3, -2)), padded=False)
        return self._projection(values) if self._projection else values

    def _leave(self, values: Tensor) -> Tensor:
        return self._basis.synthesise(values, padded=False).movedim((-3, -2), (0, 1))

    def _steps(
        self,
        count: int,
        keep: Keep,
        state: Tensor,
        time: float | Tensor,
        held: Tensor | None = None,
    ) -> Tensor:
        def nonlinear(values: Tensor, now: float | Tensor) -> Tensor:
            values = values if self._products.inputs.identity else self._inputs(values)
            fields = keep(self._basis.synthesise(values)).unbind(-2)
            known = dict(zip(self._products.symbols, (each.movedim(-2, 0) for each in fields)))
            shape = (fields[0].shape[-2], *self._products.points)
            products = [
                p.expand(shape).movedim(0, -2) for p in self._products.evaluation(known, now)
            ]
            joined = torch.stack(products, -2) if products[1:] else products[0].unsqueeze(-2)
            return self._outputs(self._basis.analyse(joined), held)

        for index in range(count):
            now = time + index * self.dt
            state = exponential.step(self._weights, nonlinear, state, now, self.dt)
        return state


class CompiledFourierStepper(RealStepper):
    """Gradients are of first order only."""

    def __init__(self, plain: FourierStepper, products: Products, options: Options) -> None:
        super().__init__(plain, products, options)
        self._plain, tiny = plain, is_tiny(math.prod(products.points))
        self._unrolled = max(1, _STAGES_PER_CALL // self.order) if tiny else 1
        self._loop = CompiledLoop(functools.partial(self._steps, self._unrolled), shared_library)

    def leap(
        self, state: Tensor, time: float | Tensor, steps: int, source: Tensor | None = None
    ) -> Tensor:
        blocks, left = divmod(steps, self._unrolled)
        if len(self.grid.axes) == 1 and len(state) * self._products.points[0] ** 2 > _WIDEST_1D:
            blocks, left = 0, steps
        if blocks:
            now = torch.as_tensor(time, dtype=state.dtype).reshape(-1)
            span, held = self._unrolled * self.dt, self._held(source)
            state = self._leave(self._loop(blocks, span, self._enter(state), now, *held))
        return (
            self._plain.leap(state, time + (steps - left) * self.dt, left, source)
            if left
            else state
        )
