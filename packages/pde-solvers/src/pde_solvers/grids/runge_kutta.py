"""Explicit one-step methods for uₜ = rate(u, t) + source."""

import functools
import math
from collections.abc import Callable
from typing import TypeVar

import attrs
import torch
from torch import Tensor

from pde_solvers.grids.grid import Grid

State = TypeVar("State")
Rate = Callable[[Tensor, float | Tensor], Tensor]
Method = Callable[[Rate, Tensor, float | Tensor, float], Tensor]

_DAMPING = 1.0
"""More than the customary 2/13: it costs few stages, and a rough start then fades quickly."""
_REACH = 0.55
"""With that damping, s stages are stable up to about this times s² on the negative axis."""


@attrs.frozen
class Tableau:
    """A method whose every stage starts from the state and uses only the rate before it."""

    nodes: tuple[float, ...]
    weights: tuple[float, ...]
    courant: float
    """The largest Δt |λ| for waves. Below third order they grow, and diffusion must hold them."""
    decay: float
    """The largest Δt |λ| for decay."""

    def __call__(self, rate: Rate, u: Tensor, time: float | Tensor, dt: float) -> Tensor:
        return self.step(
            lambda u, node: rate(u, time + node * dt),
            lambda u, slope, share: torch.add(u, slope, alpha=share * dt),
            u,
        )

    def step(
        self,
        rate: Callable[[State, float], State],
        moved: Callable[[State, State, float], State],
        start: State,
    ) -> State:
        """`rate` is at a share of the step, and `moved` goes along a slope for a share of it."""
        stage = total = start
        for node, weight, onwards in zip(self.nodes, self.weights, (*self.nodes[1:], 0)):
            slope = rate(stage, node)
            if weight:
                total = moved(total, slope, weight)
            if onwards:
                stage = moved(start, slope, onwards)
        return total


TABLEAUS = {
    1: Tableau((0,), (1,), 0.5, 2.0),
    2: Tableau((0, 1 / 2), (0, 1), 0.8, 2.0),
    3: Tableau((0, 1 / 3, 2 / 3), (1 / 4, 0, 3 / 4), 1.73, 2.51),
    4: Tableau((0, 1 / 2, 1 / 2, 1), (1 / 6, 1 / 3, 1 / 3, 1 / 6), 2.82, 2.78),
}
"""By order."""


def ssp_rk3(rate: Rate, u: Tensor, time: float | Tensor, dt: float) -> Tensor:
    """Shu and Osher's convex combination of Euler steps, which adds no oscillation of its own."""
    euler = TABLEAUS[1]
    first = euler(rate, u, time, dt)
    second = torch.lerp(u, euler(rate, first, time + dt, dt), 1 / 4)
    return torch.lerp(u, euler(rate, second, time + dt / 2, dt), 2 / 3)


def chebyshev_stages(stiffness: float) -> int:
    """The stages that make `chebyshev` stable for decay rates up to `stiffness` / dt."""
    return 2 + int(math.sqrt(1 + stiffness / _REACH))


def chebyshev(rate: Rate, u: Tensor, time: float | Tensor, dt: float, stages: int) -> Tensor:
    """Runge-Kutta-Chebyshev of order 2 (Sommeijer, Shampine and Verwer 1997).

    Its stable step for diffusion grows with the square of the number of stages.
    """
    first, rows = _chebyshev_rows(stages)
    start = dt * rate(u, time)
    # Only changes are carried, so that an offset such as 300 K does not gather round-off.
    before, change = torch.zeros_like(u), first * start
    for node, last, earlier, slope, opening in rows:
        following = torch.add(last * change, before, alpha=earlier)
        following = torch.add(following, rate(u + change, time + node * dt), alpha=slope * dt)
        before, change = change, torch.add(following, start, alpha=opening)
    return u + change


@functools.lru_cache(maxsize=16)
def _chebyshev_rows(stages: int) -> tuple[float, list[tuple[float, ...]]]:
    w0 = 1 + _DAMPING / stages**2
    value, slope, curve = [1.0, w0], [0.0, 1.0], [0.0, 0.0]
    for _ in range(stages - 1):
        curve.append(2 * w0 * curve[-1] - curve[-2] + 4 * slope[-1])
        slope.append(2 * w0 * slope[-1] - slope[-2] + 2 * value[-1])
        value.append(2 * w0 * value[-1] - value[-2])
    w1 = slope[-1] / curve[-1]
    b = [curve[max(j, 2)] / slope[max(j, 2)] ** 2 for j in range(stages + 1)]
    rows: list[tuple[float, ...]] = []
    for j in range(2, stages + 1):
        weight = 2 * w1 * b[j] / b[j - 1]
        node, opening = w1 * b[j - 1] * slope[j - 1], (b[j - 1] * value[j - 1] - 1) * weight
        rows.append((node, weight * w0 / w1, -b[j] / b[j - 2], weight, opening))
    return b[1] * w1, rows


@attrs.frozen(eq=False)
class ExplicitStepper:
    rate: Rate
    method: Method
    dt: float
    order: int
    grid: Grid
    adaptive: bool = False
    """Whether its work depends on the values of the state."""

    def __call__(self, state: Tensor, time: float | Tensor, source: Tensor | None = None) -> Tensor:
        if source is None:
            return self.method(self.rate, state, time, self.dt)
        return self.method(lambda u, now: self.rate(u, now) + source, state, time, self.dt)
