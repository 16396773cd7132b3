"""Steppers made of another: several of its steps as one, or its step as a CUDA graph."""

from collections.abc import Sequence

import torch
from torch import Tensor

from pde_core.capturing import captured
from pde_solvers.compilation.native import Native
from pde_solvers.stepping import Stepper, advance, compiled


class _Wrapper:
    def __init__(self, inner: Stepper, count: int = 1) -> None:
        self._inner, self._count = inner, count
        self.dt, self.order, self.grid = count * inner.dt, inner.order, inner.grid
        self.project = getattr(inner, "project", None)


class Substepped(_Wrapper):
    """Each step is `count` steps of `inner`, with one source held over them all."""

    def __call__(self, state: Tensor, time: float | Tensor, source: Tensor | None = None) -> Tensor:
        return advance(self._inner, state, time, self._count, source)


class Graphed(_Wrapper):
    """`inner` on a CUDA device. Gradients reach the state and the source, to first order."""

    def __init__(self, inner: Stepper) -> None:
        super().__init__(inner)

        def step(state: Tensor, time: Tensor, *source: Tensor) -> Sequence[Tensor]:
            return [inner(state, time, *source), time + inner.dt]

        self._native = Native(step, captured)

    def __call__(self, state: Tensor, time: float | Tensor, source: Tensor | None = None) -> Tensor:
        return self.leap(state, time, 1, source)

    def leap(
        self, state: Tensor, time: float | Tensor, steps: int, source: Tensor | None = None
    ) -> Tensor:
        now = torch.as_tensor(time, dtype=state.dtype, device=state.device)
        held = () if source is None else (source,)
        return self._native(steps, state, now.expand(len(state)), *held)


def quickest(stepper: Stepper, device: torch.device, worth_compiling: bool) -> Stepper:
    """A graph takes milliseconds to record, but a library takes many seconds to build."""
    if device.type != "cpu":
        return stepper if getattr(stepper, "adaptive", False) else Graphed(stepper)
    return compiled(stepper) if worth_compiling else stepper
