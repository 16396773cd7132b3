"""Obstacles as an immersed boundary, for one channel at a time.

Nodes in a solid hold the wall's value. Where the link from a free node to its neighbour meets the
wall at a fraction θ of its length, the Laplacian takes its slope over that shorter distance:

    Δφ = (stencil of the bare grid) − drain · φ + feed

A small θ would make that stiff, so such a node is given more inertia: its whole rate, pressure
gradient included, is multiplied by a weight below 1. Steady states do not depend on the weight.
"""

import attrs
import torch
from torch import Tensor

from pde_core.formulas import Formulas, located_values
from pde_solvers.flow.conditions import Robin
from pde_solvers.flow.staggering import ghost_widths, midway, points, positions, spans
from pde_solvers.flow.surfaces import Surfaces
from pde_solvers.grids.grid import Grid

LEAST_FRACTION = 0.01
"""The least θ, which keeps the weights and the Newton matrix well scaled."""
_BISECTIONS = 12
_TRACING_STEPS = 24


@attrs.frozen(eq=False)
class Immersion:
    """Tensors `(*nodes)`, float64 or bool."""

    solid: Tensor
    held: Tensor
    """The wall's value in solid nodes, and zero elsewhere."""
    drain: Tensor
    feed: Tensor
    weight: Tensor
    crossings: Tensor
    """Rows `(n, d + 1)`: where a link meets the wall, and the value there."""


@attrs.frozen(eq=False)
class _Links:
    """From each node `(*nodes)` to its neighbour in one direction along one axis."""

    dim: int
    neighbour: Tensor
    """The neighbour's index `(n,)` along the axis."""
    step: Tensor
    """The vector `(..., d)` to it. At the end of an axis it reaches to the side of the box."""
    coupling: Tensor
    """Its coefficient in the Laplacian."""
    to_side: Tensor

    def across(self, values: Tensor) -> Tensor:
        return values.index_select(self.dim, self.neighbour)


def immerse(surfaces: Surfaces, grid: Grid, channel: int) -> Immersion:
    nodes = points(positions(grid, channel))
    directions = [_links(grid, channel, a, sign) for a in range(len(grid.axes)) for sign in (1, -1)]
    solid, close = surfaces.solid(nodes), _close_to_walls(surfaces, grid, nodes)
    thin = torch.zeros_like(solid)
    for links in directions:  # a wall thinner than a cell takes over the node nearest to it
        free = close & ~solid & ~links.across(solid) & ~links.to_side
        thin[free] |= _meets_wall(surfaces, nodes[free], links.step.expand_as(nodes)[free] / 2)
    solid |= thin
    fluid = ~solid
    held, drain, feed, excess, diagonal = torch.zeros(5, *solid.shape, dtype=torch.float64)
    # Only the first layers of a solid are ever read.
    for links in directions:
        close |= links.across(fluid)
    held[solid & close], fixes = _wall_values(surfaces, channel, nodes[solid & close])
    solid[solid & close] &= fixes  # next to an insulated wall, a scalar stays free
    crossings = []
    for links in directions:
        cut, behind = fluid & links.across(solid), links.across(held)
        # A wall may also lie between the last node and the side of the box.
        last = fluid & links.to_side
        side = (nodes + links.step)[last]
        behind[last], fixes = _wall_values(surfaces, channel, side)
        cut[last] = fixes & surfaces.solid(side)
        start, step = nodes[cut], links.step.expand_as(nodes)[cut]
        fraction = _fraction(surfaces, start, step)
        crossing = start + fraction[:, None] * step
        wall = _wall_values(surfaces, channel, crossing)[0]
        crossings.append(torch.column_stack([crossing, wall]))
        coupling = links.coupling.expand_as(cut)[cut]
        drain[cut] += coupling * (1 / fraction - 1)
        feed[cut] += coupling * (wall / fraction - behind[cut])
        excess[cut] += coupling * (1 / fraction - 2)
        diagonal += torch.where(links.to_side, links.coupling / 2, links.coupling)
    # By Gershgorin's theorem, no eigenvalue then exceeds those of the bare grid.
    weight = 1 / (1 + (excess / (2 * diagonal) - 1e-3).clamp(min=0))
    return Immersion(solid, held, drain, feed, weight.masked_fill(solid, 0), torch.cat(crossings))


def _wall_values(surfaces: Surfaces, channel: int, at: Tensor) -> tuple[Tensor, Tensor]:
    """What the obstacle nearest to each of `at` `(n, d)` gives a channel, and whether it does."""
    values, fixes = at.new_zeros(len(at)), torch.zeros(len(at), dtype=torch.bool)
    located = located_values(surfaces.domain.space, surfaces.wrap(at))
    for mask, rules in surfaces.owners(None, at):
        rule = rules.channels[channel]
        if isinstance(rule, Robin) and rule.fixes:
            values = torch.where(mask, Formulas([rule.given])(located)[0], values)
            fixes |= mask
    return values, fixes


def _links(grid: Grid, channel: int, a: int, sign: int) -> _Links:
    axis, ghosts = grid.axes[a], ghost_widths(grid.axes[a])
    gaps, extents = (ghosts, spans(axis)) if a == channel else (midway(ghosts, -1), axis.widths)
    lengths = gaps[1:] if sign > 0 else gaps[:-1]
    own = torch.arange(len(extents))
    neighbour = (own + sign) % axis.cells if axis.periodic else (own + sign).clamp(0, len(own) - 1)
    direction = sign * torch.eye(len(grid.axes), dtype=torch.float64)[a]
    to_side = (neighbour == own) & (a != channel)
    lengths = torch.where(to_side, lengths / 2, lengths)
    step = grid.along(a, lengths.where((neighbour != own) | to_side, 0))[..., None] * direction
    coupling = grid.along(a, 1 / (lengths * extents))
    return _Links(a - len(grid.axes), neighbour, step, coupling, grid.along(a, to_side))


def _close_to_walls(surfaces: Surfaces, grid: Grid, nodes: Tensor) -> Tensor:
    close = torch.zeros(nodes.shape[:-1], dtype=torch.bool)
    for part in surfaces.obstacles:
        cells = [
            (torch.searchsorted(axis.faces, column.contiguous()) - 1).clamp(0, axis.cells - 1)
            for axis, column in zip(grid.axes, part.points.T, strict=True)
        ]
        close[tuple(cells)] = True
    for dim in range(close.ndim):
        close = close | close.roll(1, dim) | close.roll(-1, dim)
    return close


def _meets_wall(surfaces: Surfaces, start: Tensor, step: Tensor) -> Tensor:
    """Which segments `(n, d)` touch a solid. Each stride is the distance to the nearest wall."""
    length, met = step.norm(dim=1), torch.zeros(len(start), dtype=torch.bool)
    going, fraction = length.nonzero()[:, 0], torch.zeros_like(length)
    for _ in range(_TRACING_STEPS):
        here = start[going] + fraction[going, None] * step[going]
        met[going] = surfaces.solid(here)
        reach = float(length.max()) if len(going) else 0.0
        clear = surfaces.domain.body.clearance(surfaces.wrap(here).numpy(), reach)
        fraction[going] += torch.from_numpy(clear) / length[going] + 1e-3
        if not len(going := going[~met[going] & (fraction[going] < 1) & torch.tensor(clear > 0)]):
            break
    return met


def _fraction(surfaces: Surfaces, start: Tensor, step: Tensor) -> Tensor:
    """How far `(n,)` along each segment `(n, d)` the wall begins."""
    fraction = torch.ones(len(start), dtype=torch.float64)
    for halving in range(1, _BISECTIONS + 1):
        trial = fraction - 0.5**halving
        fraction = torch.where(surfaces.solid(start + trial[:, None] * step), trial, fraction)
    return fraction.clamp(min=LEAST_FRACTION)
