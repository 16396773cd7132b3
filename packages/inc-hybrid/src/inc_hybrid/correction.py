"""The Indirect Neural Corrector (Wei, Franz, List and Thuerey 2025), and its direct rivals.

With a step T of uₜ = N(u) and a network G:

    none            u' = T(u, N)
    indirect        u' = T(u, N + G(u)), with G held over the step
    direct          u' = u* + G(u*),     where u* = T(u, N)
    direct-before   u' = T(u + G(u), N)
    scaled          u' = u* + Δt G(u*)
    scaled-before   u' = u* + Δt G(u)
"""

from collections.abc import Callable
from typing import Literal, Protocol, get_args

import attrs
from torch import Tensor

from pde_solvers.stepping import projected

Mode = Literal["none", "indirect", "direct", "direct-before", "scaled", "scaled-before"]
MODES: tuple[Mode, ...] = get_args(Mode)


class Step(Protocol):
    """What a solver must offer. If it is also `Projecting`, direct corrections are projected."""

    @property
    def dt(self) -> float: ...

    def __call__(self, state: Tensor, time: float | Tensor, source: Tensor | None, /) -> Tensor: ...


@attrs.frozen(eq=False)
class Corrected:
    """A stepper again. `network` maps `(batch, channels, *cells)` to the same shape."""

    stepper: Step
    network: Callable[[Tensor], Tensor]
    mode: Mode = attrs.field(default="indirect", validator=attrs.validators.in_(MODES))

    @property
    def dt(self) -> float:
        return self.stepper.dt

    def __call__(self, u: Tensor, time: float | Tensor, source: Tensor | None = None) -> Tensor:
        step, network, dt = self.stepper, self.network, self.stepper.dt
        match self.mode:
            case "none":
                return step(u, time, source)
            case "indirect":
                return step(u, time, network(u) if source is None else network(u) + source)
            case "direct-before":
                return step(projected(step, u + network(u), time), time, source)
        plain = step(u, time, source)
        correction = network(u if self.mode == "scaled-before" else plain)
        return projected(step, plain + (1 if self.mode == "direct" else dt) * correction, time + dt)
