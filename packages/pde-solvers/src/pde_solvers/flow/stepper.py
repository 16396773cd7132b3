"""The time stepper of a flow, in eager torch or compiled."""

import functools

import attrs
import sympy
import torch
from torch import Tensor

from pde_core import compiling
from pde_solvers.compilation.compiled_loop import CompiledLoop, Keep, shared_library
from pde_solvers.flow.layout import Layout
from pde_solvers.flow.scheme import Scheme
from pde_solvers.flow.staggering import Fields
from pde_solvers.grids.grid import Grid
from pde_solvers.grids.runge_kutta import TABLEAUS


@attrs.frozen(eq=False)
class FlowStepper:
    """A `Stepper`. Velocity a sits on the lower face of each cell along axis a."""

    scheme: Scheme
    dt: float
    order: int
    native: bool = False
    """Whether steps run as compiled code."""

    @property
    def grid(self) -> Grid:
        return self.scheme.staggering.grid

    @property
    def fluid(self) -> Tensor:
        """`(1, channels, *cells)`: 1 where the state is free, and 0 where a wall fixes it."""
        return self.scheme.pack([free[None] for free in self.scheme.layout.free])

    def project(self, state: Tensor, time: float | Tensor = 0.0) -> Tensor:
        """The nearest `(batch, channels, *cells)` that meets the walls and has no divergence."""
        scheme = self.scheme
        fields = scheme.unpack(state, scheme.boundary(scheme.moment(time)))
        return scheme.pack(scheme.layout.project(fields))

    def compiled(self) -> "FlowStepper":
        """The same stepper as native code, on a CPU with a C++ compiler; otherwise as it is.

        The first step of each shape builds a library in the user's cache, and the first gradient
        another. They serve every `dt`, and other coefficients and sizes. Gradients are then of
        first order only.
        """
        on_cpu = self.scheme.staggering.device.type == "cpu"
        return attrs.evolve(self, native=on_cpu and compiling.available())

    def __call__(self, state: Tensor, time: float | Tensor, source: Tensor | None = None) -> Tensor:
        return self.leap(state, time, 1, source)

    def leap(
        self, state: Tensor, time: float | Tensor, steps: int, source: Tensor | None = None
    ) -> Tensor:
        now = self.scheme.moment(time)
        if not self.native:
            for index in range(steps):
                state = _step(
                    self.scheme, self.order, state, now + index * self.dt, self.dt, source
                )
            return state
        given = [state, now, now.new_tensor([self.dt]), *self.scheme.draws.values()]
        inputs = [each.to(now) for each in (given if source is None else [*given, source])]
        loop = _loop(self.scheme.layout, self.order, tuple(self.scheme.draws))
        return loop.by_members(steps, self.dt, *inputs)


def _step(
    scheme: Scheme,
    order: int,
    state: Tensor,
    time: Tensor,
    dt: float | Tensor,
    source: Tensor | None,
) -> Tensor:
    """Runge-Kutta, with the pressure found anew in every stage."""
    walls = functools.cache(lambda node: scheme.boundary(time + node * dt))
    extra = None if source is None else scheme.spread(source)
    strides = [weight * dt for weight in scheme.layout.weights]

    def settled(fields: Fields, node: float) -> Fields:
        imposed = scheme.impose(fields, walls(node)) if scheme.boundary.timed else fields
        return scheme.layout.project(imposed)

    def rate(fields: Fields, node: float) -> Fields:
        rates = scheme.rates(
            settled(fields, node) if node else fields, time + node * dt, walls(node)
        )
        return rates if extra is None else list(map(torch.add, rates, extra))

    def moved(fields: Fields, rates: Fields, share: float) -> Fields:
        return [torch.addcmul(*each, value=share) for each in zip(fields, strides, rates)]

    return scheme.pack(
        settled(TABLEAUS[order].step(rate, moved, scheme.unpack(state, walls(0))), 1)
    )


@functools.lru_cache(maxsize=64)
def _loop(layout: Layout, order: int, symbols: tuple[sympy.Symbol, ...]) -> CompiledLoop:
    """It holds dt, one tensor for each of `symbols`, and any source."""
    fixed = None if symbols else Scheme(layout, {})

    def step(_: Keep, state: Tensor, time: Tensor, dt: Tensor, *rest: Tensor) -> Tensor:
        scheme = fixed or Scheme(layout, dict(zip(symbols, rest)))
        source = rest[-1] if len(rest) > len(symbols) else None
        return _step(scheme, order, state, time, dt, source).contiguous()

    return CompiledLoop(step, shared_library)
