"""The time stepper of a flow, in eager torch or compiled."""

import attrs
from torch import Tensor

from pde_core import compiling
from pde_solvers.flow.kernels import compiled_steps
from pde_solvers.flow.runge_kutta import step
from pde_solvers.flow.scheme import Scheme
from pde_solvers.grids.grid import Grid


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
        another. They serve every `dt`. Gradients are then of first order only.
        """
        on_cpu = self.scheme.staggering.device.type == "cpu"
        return attrs.evolve(self, native=on_cpu and compiling.available())

    def __call__(self, state: Tensor, time: float | Tensor, source: Tensor | None = None) -> Tensor:
        return self.leap(state, time, 1, source)

    def leap(
        self, state: Tensor, time: float | Tensor, steps: int, source: Tensor | None = None
    ) -> Tensor:
        now = self.scheme.moment(time)
        if self.native:
            return compiled_steps(self.scheme, self.order, state, now, self.dt, source, steps)
        for index in range(steps):
            state = step(self.scheme, self.order, state, now + index * self.dt, self.dt, source)
        return state
