"""A Runge-Kutta step and its gradient as compiled code.

The gradient takes the step again, so a roll-out keeps one state per step and nothing in between.
"""

import functools
import itertools
from collections.abc import Sequence
from typing import Any

import attrs
import sympy
import torch
from torch import Tensor
from torch.autograd.function import once_differentiable

from inc_hybrid.flow.layout import Layout
from inc_hybrid.flow.runge_kutta import step
from inc_hybrid.flow.scheme import Scheme
from pde_core.compiling import Function, compiled


@attrs.frozen
class _Signature:
    """A step's tensors are the state, the time, dt, one for each of `draws`, and any source."""

    layout: Layout
    order: int
    draws: tuple[sympy.Symbol, ...]
    shapes: tuple[torch.Size, ...]


def compiled_steps(
    scheme: Scheme,
    order: int,
    state: Tensor,
    time: Tensor,
    dt: float,
    source: Tensor | None,
    steps: int,
) -> Tensor:
    """`runge_kutta.step` several times over, on the CPU."""
    given = [state, time, time.new_tensor([dt]), *scheme.draws.values()]
    # Native code reads its arguments as raw memory, so another dtype must never reach it.
    inputs = [each.to(time) for each in (given if source is None else [*given, source])]
    signature = _Signature(
        scheme.layout, order, tuple(scheme.draws), tuple(t.shape for t in inputs)
    )
    if torch.is_grad_enabled() and any(each.requires_grad for each in inputs):
        result: Tensor = _Steps.apply(signature, steps, *inputs)  # type: ignore[no-untyped-call]
        return result
    kernel, (state, time, *held) = _kernel(signature, ()), inputs
    for _ in range(steps):
        state, time = kernel(state, time, *held)
    return state


class _Steps(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, signature: _Signature, steps: int, *inputs: Tensor) -> Tensor:
        kernel, (state, time, *held) = _kernel(signature, ()), inputs
        trail = []
        for _ in range(steps):
            trail += [state, time]
            state, time = kernel(state, time, *held)
        context.signature = signature
        context.save_for_backward(*held, *trail)
        return state

    @staticmethod
    @once_differentiable
    def backward(context: Any, cotangent: Tensor) -> tuple[Tensor | None, ...]:
        wanted, saved = (True, *context.needs_input_grad[3:]), context.saved_tensors
        kernel, held = _kernel(context.signature, wanted), saved[: len(wanted) - 2]
        totals: list[Tensor] = []
        for index in reversed(range(len(held), len(saved), 2)):
            cotangent, *others = kernel(saved[index], saved[index + 1], *held, cotangent)
            totals = list(map(torch.add, totals, others)) if totals else others
        found = iter([cotangent, *totals])
        return None, None, *(next(found) if needed else None for needed in wanted)


@functools.lru_cache(maxsize=16)
def _kernel(signature: _Signature, wanted: tuple[bool, ...]) -> Function:
    """The next state and time, or the gradients of the `wanted` inputs given the next state's."""
    layout, symbols = signature.layout, signature.draws
    fixed = None if symbols else Scheme(layout, {})

    def forward(state: Tensor, time: Tensor, dt: Tensor, *rest: Tensor) -> Sequence[Tensor]:
        scheme = fixed or Scheme(layout, dict(zip(symbols, rest)))
        source = rest[-1] if len(rest) > len(symbols) else None
        return [step(scheme, signature.order, state, time, dt, source).contiguous(), time + dt]

    def backward(*tensors: Tensor) -> Sequence[Tensor]:
        inputs = [each.detach().requires_grad_(flag) for each, flag in zip(tensors, wanted)]
        with torch.enable_grad():
            result = forward(*inputs)[0]
        leaves = list(itertools.compress(inputs, wanted))
        return torch.autograd.grad(result, leaves, tensors[-1], materialize_grads=True)

    with torch.inference_mode(False):
        examples = [torch.ones(shape, dtype=layout.staggering.dtype) for shape in signature.shapes]
        if wanted:
            return compiled(backward, *examples, forward(*examples)[0])
        return compiled(forward, *examples)
