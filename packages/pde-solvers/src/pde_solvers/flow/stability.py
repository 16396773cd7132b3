"""The longest step that an explicit method can safely take."""

import math

import torch
from torch import Tensor

from pde_core.symbols import partial
from pde_solvers.flow.boundary import BoundaryValues
from pde_solvers.flow.sampling import Sampled
from pde_solvers.flow.scheme import Scheme
from pde_solvers.flow.staggering import Fields, lower, upper
from pde_solvers.grids.runge_kutta import TABLEAUS

_SAFETY = 0.8
"""The flow may speed up between two looks at it."""


def stable_dt(scheme: Scheme, state: Tensor, time: float, order: int) -> float:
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
        float((offset.abs() * staggering.per_gap[c]).max()) / 2
        for (c, _, _), (gain, offset) in values.ghosts.items()
        if c < len(dims) and bool((gain < 0).any())
    ]
    advection = max(abs(channel.advection) for channel in channels)
    waves = advection * max([float(crossings(fields).max()), *sliding])
    waves = max(waves, layout.outlets.fastest)
    # A flow that starts from rest has no speed yet, so its acceleration stands in.
    rates = list(map(torch.mul, layout.weights, scheme.rates(fields, now, values)))
    speeding = 2 * math.sqrt(advection * float(crossings(layout.project(rates)).max()))
    diffusivities = [channel.diffusivity for channel in channels]
    decay = 4 * max(diffusivities) * sum(float(each.max()) ** 2 for each in staggering.per_width)
    decay += _stiffness(scheme, fields, now, values)
    dt = 1 / math.hypot(max(waves, speeding) / tableau.courant, decay / tableau.decay)
    energy = sum(float(u.square().max()) for u in fields[: len(dims)]) * advection**2
    if order == 1 and energy:
        dt = min(dt, 2 * min(diffusivities) / energy)
    return _SAFETY * dt


def _stiffness(scheme: Scheme, fields: Fields, now: Tensor, values: BoundaryValues) -> float:
    """A bound on the rates at which sources act: drag, reactions, rotation and buoyancy waves."""
    staggering, channels = scheme.staggering, scheme.layout.equations.channels
    coupling = torch.zeros(len(channels), len(channels), dtype=torch.float64)
    for c, channel in enumerate(channels):
        for other, field in enumerate(scheme.layout.equations.names):
            if (derivative := channel.source.diff(partial(field))) != 0:
                slope = Sampled(derivative, scheme.layout.lines[c], staggering, scheme.draws)
                moved = scheme.moved(fields, slope.fields, c, values)
                coupling[c, other] = float(slope(now, moved).abs().nan_to_num(0, 0).max())
        for a, dim in enumerate(staggering.dims if c >= len(staggering.dims) else ()):
            steps = scheme.ghosted(fields[c], c, a, values).diff(dim=dim) * scheme.layout.free[a]
            coupling[c, a] += float((steps.abs() * staggering.per_gap[a]).max())
    return float(torch.linalg.eigvals(coupling).abs().max())
