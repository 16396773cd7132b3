"""Many steps with no Python between their kernels, forwards and backwards."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor
from torch.autograd.function import once_differentiable

from pde_core.compiling import Function, compiled

_STACK_NUMBERS = 512

Keep = Callable[[Tensor], Tensor]
"""Returns its argument, and marks it as worth keeping for the gradient. All are of one shape."""
Block = Callable[[Tensor, Tensor, Tensor, Tensor, Keep], Tensor]
"""From a state, a held source, the time and some coefficients, to a later state."""


class CompiledLoop:
    """Repeats a block of steps that spans `duration`. It compiles once for each shape of input.

    Gradients reach the state and the source. The block must be linear in both, but for what it
    computes from the tensors that it keeps: the backward pass sees only those.
    """

    def __init__(self, block: Block, duration: float, coefficients: Tensor) -> None:
        self._block, self.duration, self.coefficients = block, duration, coefficients
        self._built: dict[object, Function] = {}

    def __call__(self, state: Tensor, held: Tensor, time: Tensor, blocks: int) -> Tensor:
        offsets = self.duration * torch.arange(blocks, dtype=time.dtype)
        times = (time + offsets[:, None]).unbind()
        if torch.is_grad_enabled() and (state.requires_grad or held.requires_grad):
            return _Repeat.apply(state, held, times, self)  # type: ignore[no-untyped-call,no-any-return]
        block = self.built(self.forwards, state, held, times[0])
        for now in times:
            (state,) = block(self.coefficients, state, held, now)
        return state

    def built(self, function: Function, *inputs: Tensor) -> Function:
        key = (function, *(tensor.shape for tensor in inputs))
        if key not in self._built:
            from torch._inductor import config

            # On a tiny grid, allocating the buffers would take as long as filling them.
            tiny = inputs[0].numel() <= _STACK_NUMBERS
            with config.patch({"aot_inductor.allow_stack_allocation": tiny}):
                self._built[key] = compiled(function, self.coefficients, *inputs)
        return self._built[key]

    def forwards(self, numbers: Tensor, state: Tensor, held: Tensor, time: Tensor) -> list[Tensor]:
        return [self._block(state, held, time, numbers, lambda tensor: tensor)]

    def keeping(self, numbers: Tensor, state: Tensor, held: Tensor, time: Tensor) -> list[Tensor]:
        kept: list[Tensor] = []

        def keep(tensor: Tensor) -> Tensor:
            kept.append(tensor)
            return tensor

        return [self._block(state, held, time, numbers, keep), torch.stack(kept)]

    def backwards(
        self, numbers: Tensor, cotangent: Tensor, held: Tensor, time: Tensor, kept: Tensor
    ) -> Sequence[Tensor]:
        # Nothing reads the values of this forward pass, so the compiler drops its work.
        saved = iter(kept)
        with torch.enable_grad():
            inputs = [torch.zeros_like(each, requires_grad=True) for each in (cotangent, held)]
            result = self._block(
                inputs[0],
                inputs[1],
                time,
                numbers,
                lambda new: _Known.apply(new, next(saved)),  # type: ignore[no-untyped-call]
            )
            return torch.autograd.grad(result, inputs, cotangent, materialize_grads=True)


class _Known(torch.autograd.Function):
    """A tensor with the value that it had in the forward pass."""

    @staticmethod
    def forward(context: Any, new: Tensor, saved: Tensor) -> Tensor:
        return saved.view_as(saved)

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> tuple[Tensor, None]:
        return gradient, None


class _Repeat(torch.autograd.Function):
    @staticmethod
    def forward(
        context: Any, state: Tensor, held: Tensor, times: Sequence[Tensor], loop: CompiledLoop
    ) -> Tensor:
        block, kept = loop.built(loop.keeping, state, held, times[0]), []
        for now in times:
            state, new = block(loop.coefficients, state, held, now)
            kept.append(new)
        context.loop, context.times = loop, times
        context.save_for_backward(held, *kept)
        return state

    @staticmethod
    @once_differentiable
    def backward(context: Any, cotangent: Tensor) -> tuple[Tensor | None, ...]:
        (held, *kept), loop, times = context.saved_tensors, context.loop, context.times
        block = loop.built(loop.backwards, cotangent, held, times[0], kept[0])
        total = torch.zeros_like(held) if context.needs_input_grad[1] else None
        for now, own in zip(reversed(times), reversed(kept), strict=True):
            cotangent, by_held = block(loop.coefficients, cotangent, held, now, own)
            total = None if total is None else total.add_(by_held)
        return cotangent, total, None, None
