"""A Runge-Kutta step of a flow as compiled code."""

import functools
from collections.abc import Sequence

import sympy
import torch
from torch import Tensor

from pde_core.compiling import compiled
from pde_solvers.compilation.native import Native
from pde_solvers.flow.layout import Layout
from pde_solvers.flow.runge_kutta import step
from pde_solvers.flow.scheme import Scheme

_LARGE = 4096
"""States this large step one by one: one build serves any batch, and each fits a cache."""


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
    native = _native(scheme.layout, order, tuple(scheme.draws))
    if (batch := max(map(len, inputs))) == 1 or state[0].numel() < _LARGE:
        return native(steps, *inputs)
    members = zip(*(each.split(1) * (batch // len(each)) for each in inputs), strict=True)
    return torch.cat([native(steps, *member) for member in members])


@functools.lru_cache(maxsize=8)
def _native(layout: Layout, order: int, symbols: tuple[sympy.Symbol, ...]) -> Native:
    """Its tensors are the state, the time, dt, one for each of `symbols`, and any source."""
    fixed = None if symbols else Scheme(layout, {})

    def forward(state: Tensor, time: Tensor, dt: Tensor, *rest: Tensor) -> Sequence[Tensor]:
        scheme = fixed or Scheme(layout, dict(zip(symbols, rest)))
        source = rest[-1] if len(rest) > len(symbols) else None
        return [step(scheme, order, state, time, dt, source).contiguous(), time + dt]

    return Native(forward, compiled)
