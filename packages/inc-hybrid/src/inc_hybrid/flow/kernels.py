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


def compiled_step(
    scheme: Scheme, order: int, state: Tensor, time: Tensor, dt: float, source: Tensor | None
) -> Tensor:
    """`runge_kutta.step`, on the CPU."""
    given = [state, time, time.new_tensor([dt]), *scheme.draws.values()]
    # Native code reads its arguments as raw memory, so another dtype must never reach it.
    inputs = [each.to(time) for each in (given if source is None else [*given, source])]
    signature = _Signature(
        scheme.layout, order, tuple(scheme.draws), tuple(t.shape for t in inputs)
    )
    if torch.is_grad_enabled() and any(each.requires_grad for each in inputs):
        result: Tensor = _Step.apply(signature, *inputs)
        return result
    return _kernel(signature, ())(*inputs)[0]


class _Step(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, signature: _Signature, *inputs: Tensor) -> Tensor:
        context.signature = signature
        context.save_for_backward(*inputs)
        return _kernel(signature, ())(*inputs)[0]

    @staticmethod
    @once_differentiable
    def backward(context: Any, cotangent: Tensor) -> tuple[Tensor | None, ...]:
        # Always including the state spares the first step of a roll-out a library of its own.
        wanted = (True, *context.needs_input_grad[2:])
        found = iter(_kernel(context.signature, wanted)(*context.saved_tensors, cotangent))
        return None, *(next(found) if needed else None for needed in wanted)


@functools.lru_cache(maxsize=16)
def _kernel(signature: _Signature, wanted: tuple[bool, ...]) -> Function:
    """The step, or if any inputs are `wanted`, their gradients given one more: the result's."""
    layout, symbols = signature.layout, signature.draws
    fixed = None if symbols else Scheme(layout, {})

    def forward(state: Tensor, time: Tensor, dt: Tensor, *rest: Tensor) -> Sequence[Tensor]:
        scheme = fixed or Scheme(layout, dict(zip(symbols, rest)))
        source = rest[-1] if len(rest) > len(symbols) else None
        return [step(scheme, signature.order, state, time, dt, source).contiguous()]

    def backward(*tensors: Tensor) -> Sequence[Tensor]:
        inputs = [each.detach().requires_grad_(flag) for each, flag in zip(tensors, wanted)]
        with torch.enable_grad():
            result = forward(*inputs)
        leaves = list(itertools.compress(inputs, wanted))
        return torch.autograd.grad(result, leaves, tensors[-1], materialize_grads=True)

    with torch.inference_mode(False):
        examples = [torch.ones(shape, dtype=layout.staggering.dtype) for shape in signature.shapes]
        if wanted:
            return compiled(backward, *examples, *forward(*examples))
        return compiled(forward, *examples)
