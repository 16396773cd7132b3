"""Explicit Runge-Kutta steps, with the pressure found anew in every stage."""

import math

import attrs
import torch
from torch import Tensor

from inc_hybrid.flow.boundary import BoundaryValues
from inc_hybrid.flow.sampling import Sampled
from inc_hybrid.flow.scheme import Scheme
from inc_hybrid.flow.staggering import Fields, lower, positions, upper
from inc_hybrid.grid import Grid
from inc_hybrid.stepping import Draws
from pde_core.symbols import partial


@attrs.frozen
class Tableau:
    """A method whose every stage starts from the state and uses only the rate before it."""

    nodes: tuple[float, ...]
    weights: tuple[float, ...]
    courant: float
    """The largest Δt |λ| for waves. Below third order they grow, and diffusion must hold them."""
    decay: float
    """The largest Δt |λ| for decay."""


TABLEAUS = {
    1: Tableau((0,), (1,), 0.5, 2.0),
    2: Tableau((0, 1 / 2), (0, 1), 0.8, 2.0),
    3: Tableau((0, 1 / 3, 2 / 3), (1 / 4, 0, 3 / 4), 1.73, 2.51),
    4: Tableau((0, 1 / 2, 1 / 2, 1), (1 / 6, 1 / 3, 1 / 3, 1 / 6), 2.82, 2.78),
}
_SAFETY = 0.8


@attrs.frozen(eq=False)
class FlowStepper:
    """A `Stepper`. Velocity a sits on the lower face of each cell along axis a."""

    scheme: Scheme
    dt: float
    order: int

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

    def __call__(self, state: Tensor, time: float | Tensor, source: Tensor | None = None) -> Tensor:
        scheme, tableau = self.scheme, TABLEAUS[self.order]
        now = moment = scheme.moment(time)
        values = scheme.boundary(now)
        fields = start = total = scheme.unpack(state, values)
        extra = None if source is None else scheme.spread(source)
        for node, weight in zip((*tableau.nodes[1:], None), tableau.weights, strict=True):
            rates = scheme.rates(fields, moment, values)
            if extra is not None:
                rates = list(map(torch.add, rates, extra))
            if weight:
                total = self._advance(total, rates, weight)
            fields = total if node is None else self._advance(start, rates, node)
            moment = now + (node or 1) * self.dt
            if scheme.boundary.timed:
                values = scheme.boundary(moment)
                fields = scheme.impose(fields, values)
            fields = scheme.layout.project(fields)
        return scheme.pack(fields)

    def _advance(self, fields: Fields, rates: Fields, share: float) -> list[Tensor]:
        return [
            torch.addcmul(field, weight, rate, value=share * self.dt)
            for field, weight, rate in zip(fields, self.scheme.layout.weights, rates, strict=True)
        ]


def stable_dt(scheme: Scheme, state: Tensor, time: float, order: int, draws: Draws) -> float:
    """A step within the limits that advection, diffusion, sources and acceleration set."""
    layout, staggering, tableau = scheme.layout, scheme.staggering, TABLEAUS[order]
    dims, channels = staggering.dims, layout.equations.channels
    now = scheme.moment(time)
    values = scheme.boundary(now)
    fields = scheme.unpack(state, values)

    def crossings(velocity: Fields) -> Tensor:
        speeds = [
            torch.maximum(lower(u, d).abs(), upper(u, d).abs()) for u, d in zip(velocity, dims)
        ]
        return torch.stack(list(map(torch.mul, speeds, staggering.per_width))).sum(0)

    sliding = [
        float((offset.abs() * staggering.per_width[c]).max()) / 2
        for (c, _, _), (gain, offset) in values.ghosts.items()
        if c < len(dims) and bool((gain < 0).any())
    ]
    advection = max(abs(channel.advection) for channel in channels)
    waves = advection * max([float(crossings(fields).max()), *sliding])
    # A flow that starts from rest has no speed yet, so its acceleration stands in.
    rates = list(map(torch.mul, layout.weights, scheme.rates(fields, now, values)))
    speeding = 2 * math.sqrt(advection * float(crossings(layout.project(rates)).max()))
    diffusivities = [channel.diffusivity for channel in channels]
    decay = 4 * max(diffusivities) * sum(float(each.max()) ** 2 for each in staggering.per_width)
    decay += _stiffness(scheme, fields, now, values, draws)
    dt = 1 / math.hypot(max(waves, speeding) / tableau.courant, decay / tableau.decay)
    energy = sum(float(u.square().max()) for u in fields[: len(dims)]) * advection**2
    if order == 1 and energy:
        dt = min(dt, 2 * min(diffusivities) / energy)
    return _SAFETY * dt


def _stiffness(
    scheme: Scheme, fields: Fields, now: Tensor, values: BoundaryValues, draws: Draws
) -> float:
    """A bound on the rates at which sources act: drag, reactions, rotation and buoyancy waves."""
    staggering, channels = scheme.staggering, scheme.layout.equations.channels
    coupling = torch.zeros(len(channels), len(channels), dtype=torch.float64)
    for c, channel in enumerate(channels):
        for other, field in enumerate(scheme.layout.equations.names):
            if (derivative := channel.source.diff(partial(field))) != 0:
                slope = Sampled(derivative, positions(staggering.grid, c), staggering, draws)
                moved = scheme.moved(fields, slope.fields, c, values)
                coupling[c, other] = float(slope(now, moved).abs().nan_to_num(0, 0).max())
        for a, dim in enumerate(staggering.dims if c >= len(staggering.dims) else ()):
            steps = scheme.ghosted(fields[c], c, a, values).diff(dim=dim) * scheme.layout.free[a]
            coupling[c, a] += float((steps.abs() * staggering.per_gap[a]).max())
    return float(torch.linalg.eigvals(coupling).abs().max())
