"""Explicit one-step methods for uₜ = rate(u, t) + source."""

import functools
import math
from collections.abc import Callable

import attrs
import torch
from torch import Tensor

from pde_solvers.grids.grid import Grid

Rate = Callable[[Tensor, float | Tensor], Tensor]
Method = Callable[[Rate, Tensor, float | Tensor, float], Tensor]

_DAMPING = 1.0
"""More than the customary 2/13: it costs few stages, and a rough start then fades quickly."""


def euler(rate: Rate, u: Tensor, time: float | Tensor, dt: float) -> Tensor:
    return torch.add(u, rate(u, time), alpha=dt)


def ssp_rk3(rate: Rate, u: Tensor, time: float | Tensor, dt: float) -> Tensor:
    """Shu and Osher's convex combination of Euler steps, which adds no oscillation of its own."""
    first = euler(rate, u, time, dt)
    second = torch.lerp(u, euler(rate, first, time + dt, dt), 1 / 4)
    return torch.lerp(u, euler(rate, second, time + dt / 2, dt), 2 / 3)


def rk4(rate: Rate, u: Tensor, time: float | Tensor, dt: float) -> Tensor:
    a = rate(u, time)
    b = rate(torch.add(u, a, alpha=dt / 2), time + dt / 2)
    c = rate(torch.add(u, b, alpha=dt / 2), time + dt / 2)
    d = rate(torch.add(u, c, alpha=dt), time + dt)
    return torch.add(u, torch.add(a + d, b + c, alpha=2), alpha=dt / 6)


def chebyshev_stages(stiffness: float) -> int:
    """The stages that make `chebyshev` stable for decay rates up to `stiffness` / dt."""
    return 2 + int(math.sqrt(1 + stiffness / 0.55))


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
