"""The discretisation in space, shared by time steps and steady solves.

Second-order finite volumes. Each control volume exchanges the plain mean of two neighbours, carried
by the mass flux through its own face, so that advection conserves energy on stretched grids too.
"""

from collections.abc import Sequence

import torch
from torch import Tensor

from pde_core.symbols import Partial
from pde_solvers.flow.boundary import Boundary, BoundaryValues
from pde_solvers.flow.layout import Layout
from pde_solvers.flow.sampling import Sampled
from pde_solvers.flow.staggering import Fields, end, lower, midway, upper, wrapped
from pde_solvers.stepping import Draws


class Scheme:
    def __init__(self, layout: Layout, draws: Draws) -> None:
        self.layout, self.staggering, self.draws = layout, layout.staggering, draws
        self.boundary = Boundary(layout, draws)
        self.sources = {
            c: Sampled(each.source, layout.lines[c], self.staggering, draws)
            for c, each in enumerate(layout.equations.channels)
            if each.source != 0
        }

    def moment(self, time: float | Tensor) -> Tensor:
        """A number or `(batch,)`, shaped to broadcast against fields."""
        time = torch.as_tensor(time, dtype=self.staggering.dtype, device=self.staggering.device)
        return time.view(-1, *[1] * len(self.staggering.dims))

    def impose(self, fields: Fields, values: BoundaryValues) -> list[Tensor]:
        return list(map(torch.addcmul, values.fixed, self.layout.free, fields))

    def pack(self, fields: Fields) -> Tensor:
        """The state `(batch, channels, *cells)`: each cell keeps its lower faces."""
        dims = self.staggering.dims
        return torch.stack([*map(lower, fields, dims), *fields[len(dims) :]], 1)

    def spread(self, state: Tensor) -> list[Tensor]:
        """The fields of `state`, with the last face along each axis copied from its neighbour."""
        fields = list(state.unbind(1))
        for a, (dim, periodic) in enumerate(zip(self.staggering.dims, self.staggering.periodic)):
            fields[a] = torch.cat([fields[a], end(fields[a], dim, int(not periodic))], dim)
        return fields

    def unpack(self, state: Tensor, values: BoundaryValues) -> list[Tensor]:
        """The fields of `state`. The last face is given, or at an opening follows from ∇·u = 0."""
        fields = self.impose(self.spread(state), values)
        for a in self.layout.open_ends:
            dim, count = self.staggering.dims[a], state.shape[a + 2]
            excess = end(self.staggering.divergence(fields), dim, 1)
            reach = end(self.layout.free[a], dim, 1) / end(self.staggering.per_width[a], dim, 1)
            inner, last = fields[a].split([count, 1], dim)
            fields[a] = torch.cat([inner, torch.addcmul(last, excess, reach, value=-1)], dim)
        return fields

    def ghosted(self, field: Tensor, channel: int, a: int, values: BoundaryValues) -> Tensor:
        """`field` with a ghost cell at both ends of an axis along which it sits at centres."""
        dim = self.staggering.dims[a]
        if self.staggering.periodic[a]:
            return wrapped(field, dim)
        low, high = (
            torch.addcmul(offset, gain, end(field, dim, side))
            for side in (0, 1)
            for gain, offset in [values.ghosts[channel, a, side]]
        )
        return torch.cat([low, field, high], dim)

    def rates(
        self, fields: Fields, time: Tensor, values: BoundaryValues, inertia: float = 1.0
    ) -> list[Tensor]:
        """The right-hand sides before weights and projection. `inertia` scales all advection."""
        rates = self.transport(fields, values, inertia)
        for c, source in self.sources.items():
            rates[c] = rates[c] + source(time, self.moved(fields, source.fields, c, values))
        return self.layout.outlets.carrying(fields, rates)

    def transport(self, fields: Fields, values: BoundaryValues, inertia: float) -> list[Tensor]:
        """The rates of diffusion and advection alone."""
        layout, staggering, dims = self.layout, self.staggering, self.staggering.dims
        halves = {
            (c, a): (lower(padded, dim), upper(padded, dim))
            for c, field in enumerate(fields)
            for a, dim in enumerate(dims)
            for padded in [field if a == c else self.ghosted(field, c, a, values)]
        }
        means = {key: torch.lerp(below, above, 0.5) for key, (below, above) in halves.items()}
        rates = []
        for c, transport in enumerate(layout.equations.channels):
            rate = None
            for a, dim in enumerate(dims):
                if c >= len(dims):
                    carrier = fields[a]
                elif a == c or staggering.uniform[c]:
                    carrier = means[a, c]
                else:
                    carrier = torch.lerp(*halves[a, c], staggering.upper_share[c])
                speed = transport.advection * inertia
                (below, above), conductance = halves[c, a], layout.conductances[c, a]
                diffusion = (above - below) * conductance
                flux = torch.addcmul(diffusion, carrier, means[c, a], value=-speed)
                if a == c:
                    flux = self._close(flux, diffusion, fields[c], a, speed, values)
                change = upper(flux, dim) - lower(flux, dim)
                scale = staggering.per_span[a] if a == c else staggering.per_width[a]
                rate = change * scale if rate is None else torch.addcmul(rate, change, scale)
            assert rate is not None
            if c in layout.drains:
                rate = torch.addcmul(rate, layout.drains[c], fields[c], value=-1)
            if c in layout.feeds:
                rate = rate + layout.feeds[c]
            rates.append(rate)
        return rates

    def _close(
        self,
        flux: Tensor,
        diffusion: Tensor,
        velocity: Tensor,
        a: int,
        speed: float,
        values: BoundaryValues,
    ) -> Tensor:
        """The flux of momentum a along axis a, at cell centres and on both sides of the box."""
        dim = self.staggering.dims[a]
        if self.staggering.periodic[a]:
            return wrapped(flux, dim)
        ends = [end(flux, dim, side) for side in (0, 1)]
        for side, inner in enumerate(ends):
            if (a, a, side) in values.openings:
                pressure, share = values.openings[a, a, side]
                through, viscous = end(velocity, dim, side), end(diffusion, dim, side)
                # Fluid that enters brings no extra momentum, or backflow would feed itself.
                leaves = through * (speed * (2 * side - 1)) > 0
                carried = torch.where(leaves, through.square() * speed, viscous - inner)
                ends[side] = share * viscous - carried - pressure
        return torch.cat([ends[0], flux, ends[1]], dim)

    def moved(
        self, fields: Fields, wanted: Sequence[Partial], target: int, values: BoundaryValues
    ) -> dict[Partial, Tensor]:
        """The `wanted` fields, averaged onto the nodes of the channel `target`."""
        dims, moved = self.staggering.dims, {}
        for symbol in wanted:
            c = self.layout.equations.names.index(symbol.field)
            field = fields[c]
            if c != target and target < len(dims):
                field = midway(self.ghosted(field, c, target, values), dims[target])
            moved[symbol] = midway(field, dims[c]) if c != target and c < len(dims) else field
        return moved
