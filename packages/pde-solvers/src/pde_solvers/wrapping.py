"""Steppers made of another: several of its steps as one, or its step with no Python in it."""

from collections.abc import Callable

import torch
from torch import Tensor

from pde_core import compiling
from pde_core.capturing import captured
from pde_solvers.compilation.compiled_loop import CompiledLoop, shared_library
from pde_solvers.stepping import Compiling, Stepper, advance, compiled, is_adaptive, projected


class _Wrapper:
    def __init__(self, inner: Stepper, count: int = 1) -> None:
        self._inner, self._count = inner, count
        self.dt, self.order, self.grid = count * inner.dt, inner.order, inner.grid

    def project(self, state: Tensor, time: float | Tensor) -> Tensor:
        return projected(self._inner, state, time)


class Substepped(_Wrapper):
    """Each step is `count` steps of `inner`, with one source held over them all."""

    def __call__(self, state: Tensor, time: float | Tensor, source: Tensor | None = None) -> Tensor:
        return advance(self._inner, state, time, self._count, source)


class Graphed(_Wrapper):
    """`inner` as a CUDA graph, or as what else `build` makes of it.

    Gradients reach the state and the source, to first order.
    """

    def __init__(
        self, inner: Stepper, build: Callable[..., compiling.Function] | None = None
    ) -> None:
        super().__init__(inner)
        self._loop = CompiledLoop(lambda _, *inputs: inner(*inputs), build or captured)

    def __call__(self, state: Tensor, time: float | Tensor, source: Tensor | None = None) -> Tensor:
        return self.leap(state, time, 1, source)

    def leap(
        self, state: Tensor, time: float | Tensor, steps: int, source: Tensor | None = None
    ) -> Tensor:
        now = torch.as_tensor(time, dtype=state.dtype, device=state.device)
        held = () if source is None else (source,)
        return self._loop(steps, self.dt, state, now.expand(len(state)), *held)


def quickest(stepper: Stepper, device: torch.device, worth_compiling: bool) -> Stepper:
    """A graph takes milliseconds to record, but a library takes many seconds to build."""
    if device.type != "cpu":
        return stepper if is_adaptive(stepper) else Graphed(stepper)
    return compiled(stepper) if worth_compiling else stepper


def native(stepper: Stepper) -> Stepper:
    """`stepper` as a library for the CPU, even if it has no compiled form of its own."""
    if isinstance(stepper, Compiling) or is_adaptive(stepper) or not compiling.available():
        return compiled(stepper)
    return Graphed(stepper, shared_library)
