"""The Fourier stepper again, in the real basis and built ahead of time, for the CPU."""

import functools
import itertools
import math

import torch
from torch import Tensor

from pde_core import compiling
from pde_core.compiling import Function, compiled
from pde_solvers.compilation.compiled_loop import CompiledLoop, Keep
from pde_solvers.fourier import exponential
from pde_solvers.fourier.real_basis import RealBasis, RealMatrix
from pde_solvers.fourier.stepper import FourierStepper, Products
from pde_solvers.stepping import Options, Stepper

_MAX_POINTS = {1: 512, 2: 192, 3: 128}
"""Along any axis of the padded grid. Beyond that the FFT is quicker."""
_WIDEST_1D = 1 << 20
"""So is it in 1D, once trajectories × points² passes this."""
_TINY, _STAGES_PER_CALL = 512, 8
"""On so few numbers, a call or an allocation takes as long as a stage. Stages then share one."""


def _built(function: Function, *examples: Tensor) -> Function:
    return compiled(function, *examples, tiny=examples[0].numel() <= _TINY)


class CompilableStepper(FourierStepper):
    def compiled(self) -> Stepper:
        products = self.products
        if not (products and products.symbols and self.options.device.type == "cpu"):
            return self
        small = max(products.points) <= _MAX_POINTS[len(products.points)]
        pays = small and compiling.available()
        return CompiledFourierStepper(self, products, self.options) if pays else self


class CompiledFourierStepper:
    """The same steps as `plain`, up to round-off. Gradients are of first order only."""

    def __init__(self, plain: FourierStepper, products: Products, options: Options) -> None:
        self.dt, self.order, self.grid = plain.dt, plain.order, plain.grid
        self.project = plain.project
        self._plain, self._products, operators = plain, products, plain.operators
        like = torch.zeros((), dtype=options.dtype)
        self._basis = basis = RealBasis(plain.modes, products.points, like)
        matrices = [
            operators.inputs(products.symbols),
            operators.projected(operators.outputs),
            *exponential.weights(self.order, operators.generator(), self.dt),
        ]
        self._matrices = [RealMatrix(matrix, basis) for matrix in matrices]
        flat = [weight.flatten() for each in self._matrices for weight in each.weights]
        self._numbers = torch.cat([*flat, flat[0].new_tensor([self.dt])]).to(like)
        self._forcing = None
        if plain.forcing is not None:
            self._forcing = plain.modes.synthesise(plain.forcing, self.grid.cells)
        tiny = math.prod(products.points) <= _TINY
        self._unrolled = max(1, _STAGES_PER_CALL // self.order) if tiny else 1
        self._loop = CompiledLoop(self._block, _built)

    def __call__(self, state: Tensor, time: float | Tensor, source: Tensor | None = None) -> Tensor:
        return self.leap(state, time, 1, source)

    def leap(
        self, state: Tensor, time: float | Tensor, steps: int, source: Tensor | None = None
    ) -> Tensor:
        blocks, left = divmod(steps, self._unrolled)
        if len(self.grid.axes) == 1 and len(state) * self._products.points[0] ** 2 > _WIDEST_1D:
            blocks, left = 0, steps
        if blocks:
            terms = [term for term in (self._forcing, source) if term is not None]
            held = [self._enter(functools.reduce(torch.add, terms))] if terms else []
            now = torch.as_tensor(time, dtype=state.dtype).reshape(-1)
            span = self._unrolled * self.dt
            state = self._loop(blocks, span, self._enter(state), now, self._numbers, *held)
            state = self._basis.synthesise(state, padded=False).movedim((-3, -2), (0, 1))
        return (
            self._plain.leap(state, time + (steps - left) * self.dt, left, source)
            if left
            else state
        )

    def _enter(self, values: Tensor) -> Tensor:
        solenoidal = self._plain.operators.projection is not None
        values = self.project(values) if solenoidal else values
        return self._basis.analyse(values.movedim((0, 1), (-3, -2)), padded=False)

    def _block(
        self, keep: Keep, state: Tensor, time: Tensor, numbers: Tensor, held: Tensor | None = None
    ) -> Tensor:
        shapes = [weight.shape for matrix in self._matrices for weight in matrix.weights]
        views = map(Tensor.view, numbers[:-1].split([shape.numel() for shape in shapes]), shapes)
        inputs, outputs, *weights = (
            functools.partial(matrix, list(itertools.islice(views, len(matrix.weights))))
            for matrix in self._matrices
        )

        def nonlinear(values: Tensor, now: float | Tensor) -> Tensor:
            values = values if self._products.inputs.identity else inputs(values)
            fields = keep(self._basis.synthesise(values)).unbind(-2)
            known = dict(zip(self._products.symbols, (each.movedim(-2, 0) for each in fields)))
            shape = (fields[0].shape[-2], *self._products.points)
            products = [
                p.expand(shape).movedim(0, -2) for p in self._products.evaluation(known, now)
            ]
            joined = torch.stack(products, -2) if products[1:] else products[0].unsqueeze(-2)
            spectra = self._basis.analyse(joined)
            return outputs(spectra, held)

        # The step is among the numbers, so that one library serves them all.
        for index in range(self._unrolled):
            state = exponential.step(
                weights, nonlinear, state, time + index * numbers[-1], numbers[-1]
            )
        return state
