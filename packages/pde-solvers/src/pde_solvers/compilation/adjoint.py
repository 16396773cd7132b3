"""Linear maps whose adjoints are known, and cheaper than what autograd would make of them."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

Map = Callable[[Tensor], Tensor]


def linear(forward: Map, adjoint: Map, given: Tensor) -> Tensor:
    """`forward(given)`, differentiable to any order."""
    if not given.requires_grad:
        return forward(given)
    result: Tensor = _Linear.apply(given, forward, adjoint)  # type: ignore[no-untyped-call]
    return result


class _Linear(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, given: Tensor, forward: Map, adjoint: Map) -> Tensor:
        context.maps = adjoint, forward
        return forward(given.detach())

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> tuple[Tensor, None, None]:
        adjoint, forward = context.maps
        return linear(adjoint, forward, gradient), None, None
