"""Steps and their gradient with no Python between their kernels: compiled, or as a CUDA graph.

The gradient takes each step again, so a roll-out keeps one state per step, and what a step marks.
"""

import itertools
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor
from torch.autograd.function import once_differentiable

from pde_core import compiling
from pde_core.compiling import Function
from pde_solvers.compilation.adjoint import linear

Keep = Callable[[Tensor], Tensor]
"""Returns its argument, and keeps it for the gradient, which then need not compute it again."""

_LARGE = 4096
"""States this large step one by one: one build serves any batch, and each fits a cache."""
_TINY = 512
"""On so few numbers, a call or an allocation takes as long as the work."""


def is_tiny(numbers: int) -> bool:
    return numbers <= _TINY


def shared_library(function: Function, *examples: Tensor) -> Function:
    """A `build` whose libraries serve any coefficients, wall values and sizes."""
    return compiling.compiled(function, *examples, tiny=is_tiny(examples[0].numel()), shared=True)


class CompiledLoop:
    """Repeats `step(keep, state, time, *held)`, which returns the next state.

    `build` is `compiled` or `captured`. It is called once for each set of shapes.
    """

    def __init__(self, step: Callable[..., Tensor], build: Callable[..., Function]) -> None:
        self._step, self._build = step, build
        self._built: dict[object, Function] = {}

    def __call__(self, steps: int, dt: float, state: Tensor, time: Tensor, *held: Tensor) -> Tensor:
        if torch.is_grad_enabled() and any(each.requires_grad for each in (state, time, *held)):
            return _Steps.apply(self, steps, dt, state, time, *held)  # type: ignore[no-untyped-call,no-any-return]
        step = self.kernel("plain", self._plain, state, time, *held)
        for now in _times(time, steps, dt):
            (state,) = step(state, now, *held)
        return state

    def by_members(self, steps: int, dt: float, state: Tensor, *others: Tensor) -> Tensor:
        """The same, for inputs that are all `(batch or 1, ...)`, and a step that holds no batch."""
        inputs = state, *others
        if (batch := max(map(len, inputs))) == 1 or state[0].numel() < _LARGE:
            return self(steps, dt, *inputs)
        members = zip(*(each.split(1) * (batch // len(each)) for each in inputs), strict=True)
        return torch.cat([self(steps, dt, *member) for member in members])

    def kernel(self, name: object, function: Function, *inputs: Tensor) -> Function:
        if (key := (name, *(each.shape for each in inputs))) not in self._built:
            with torch.inference_mode(False), torch.no_grad():
                examples = (each.new_ones(each.shape) for each in inputs)
                self._built[key] = self._build(function, *examples)
        return self._built[key]

    def _plain(self, *inputs: Tensor) -> list[Tensor]:
        return [self._step(lambda tensor: tensor, *inputs)]

    def keeping(self, *inputs: Tensor) -> list[Tensor]:
        """The next state, and then anything that the step keeps, as one stack."""
        kept: list[Tensor] = []

        def keep(tensor: Tensor) -> Tensor:
            kept.append(tensor)
            return tensor

        state = self._step(keep, *inputs)
        return [state, torch.stack(kept)] if kept else [state]

    def adjoint(self, wanted: Sequence[bool]) -> Function:
        """From the next state's gradient, the inputs and what was kept, to those `wanted`."""

        def gradients(cotangent: Tensor, *known: Tensor) -> Sequence[Tensor]:
            given = [each.detach().requires_grad_(flag) for each, flag in zip(known, wanted)]
            saved = itertools.chain(*known[len(wanted) :])

            def keep(new: Tensor) -> Tensor:
                """Nothing reads the value of `new`, so the compiler drops its work."""
                return linear(lambda _: next(saved).detach(), lambda gradient: gradient, new)

            with torch.enable_grad():
                result = self._step(keep, *given)
            leaves = list(itertools.compress(given, wanted))
            return torch.autograd.grad(result, leaves, cotangent, materialize_grads=True)

        return gradients


def _times(time: Tensor, steps: int, dt: float) -> Sequence[Tensor]:
    if steps == 1:
        return [time]
    counts = torch.arange(steps, dtype=time.dtype, device=time.device)
    return (time + dt * counts.view(-1, *[1] * time.ndim)).unbind()


class _Steps(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, loop: CompiledLoop, steps: int, dt: float, *inputs: Tensor) -> Tensor:
        step, (state, time, *held) = loop.kernel("keeping", loop.keeping, *inputs), inputs
        trail = []
        for now in _times(time, steps, dt):
            following, *kept = step(state, now, *held)
            trail += (known := [state, now, *held, *kept])
            state = following
        context.wanted = wanted = (True, *context.needs_input_grad[4:])
        context.kernel = loop.kernel(wanted, loop.adjoint(wanted), state, *known)
        context.width = len(known)
        context.save_for_backward(*trail)
        return state

    @staticmethod
    @once_differentiable
    def backward(context: Any, cotangent: Tensor) -> tuple[Tensor | None, ...]:
        trail, totals = context.saved_tensors, list[Tensor]()
        for first in reversed(range(0, len(trail), context.width)):
            cotangent, *others = context.kernel(cotangent, *trail[first : first + context.width])
            totals = list(map(torch.add, totals, others)) if totals else others
        found = iter([cotangent, *totals])
        return None, None, None, *(next(found) if needed else None for needed in context.wanted)
