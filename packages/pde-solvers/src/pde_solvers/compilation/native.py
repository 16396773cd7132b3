"""A step and its gradient with no Python between their kernels: compiled, or as a CUDA graph.

The gradient takes the step again, so a roll-out keeps one state per step and nothing in between.
"""

import itertools
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor
from torch.autograd.function import once_differentiable

from pde_core.compiling import Function


class Native:
    """Repeats `step(state, time, *held)`, which returns the next state and time.

    `build` is `compiled` or `captured`. It is called once for each set of shapes.
    """

    def __init__(self, step: Function, build: Callable[..., Function]) -> None:
        self._step, self._build = step, build
        self._kernels: dict[object, Function] = {}

    def __call__(self, steps: int, *inputs: Tensor) -> Tensor:
        if torch.is_grad_enabled() and any(each.requires_grad for each in inputs):
            result: Tensor = _Steps.apply(self, steps, *inputs)  # type: ignore[no-untyped-call]
            return result
        kernel, (state, time, *held) = self.kernel(inputs), inputs
        for _ in range(steps):
            state, time = kernel(state, time, *held)
        return state

    def kernel(self, inputs: Sequence[Tensor], wanted: tuple[bool, ...] = ()) -> Function:
        """The step, or the gradients of the `wanted` inputs given that of the next state."""
        key = (wanted, *(each.shape for each in inputs))

        def backward(*tensors: Tensor) -> Sequence[Tensor]:
            given = [each.detach().requires_grad_(flag) for each, flag in zip(tensors, wanted)]
            with torch.enable_grad():
                result = self._step(*given)[0]
            leaves = list(itertools.compress(given, wanted))
            return torch.autograd.grad(result, leaves, tensors[-1], materialize_grads=True)

        if key not in self._kernels:
            with torch.inference_mode(False):
                examples = [each.new_ones(each.shape) for each in inputs]
                self._kernels[key] = (
                    self._build(backward, *examples, self._step(*examples)[0])
                    if wanted
                    else self._build(self._step, *examples)
                )
        return self._kernels[key]


class _Steps(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, native: Native, steps: int, *inputs: Tensor) -> Tensor:
        kernel, (state, time, *held) = native.kernel(inputs), inputs
        wanted = (True, *context.needs_input_grad[3:])
        context.wanted, context.kernel = wanted, native.kernel(inputs, wanted)
        trail = []
        for _ in range(steps):
            trail += [state, time]
            state, time = kernel(state, time, *held)
        context.save_for_backward(*held, *trail)
        return state

    @staticmethod
    @once_differentiable
    def backward(context: Any, cotangent: Tensor) -> tuple[Tensor | None, ...]:
        wanted, saved = context.wanted, context.saved_tensors
        held = saved[: len(wanted) - 2]
        totals: list[Tensor] = []
        for index in reversed(range(len(held), len(saved), 2)):
            cotangent, *others = context.kernel(saved[index], saved[index + 1], *held, cotangent)
            totals = list(map(torch.add, totals, others)) if totals else others
        found = iter([cotangent, *totals])
        return None, None, *(next(found) if needed else None for needed in wanted)
