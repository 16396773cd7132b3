"""Everything that is worked out once per grid: which nodes are free, and the pressure solve."""

import attrs
import torch
from torch import Tensor

from pde_core.analysis.features import Features
from pde_solvers.flow.conditions import AT_REST, Robin, Rule
from pde_solvers.flow.equations import FlowEquations
from pde_solvers.flow.immersion import Immersion, immerse
from pde_solvers.flow.outlets import Outlets
from pde_solvers.flow.poisson import Poisson
from pde_solvers.flow.sampling import Line, copies
from pde_solvers.flow.staggering import (
    Fields,
    Staggering,
    bordered,
    end,
    lower,
    points,
    positions,
    spans,
    upper,
    volumes,
    wrapped,
)
from pde_solvers.flow.surfaces import Surfaces

Parts = list[tuple[Tensor, Rule]]


@attrs.frozen(eq=False)
class Border:
    """The nodes of one channel on one side of the box, with a mask `(*nodes)` for each rule."""

    lines: list[Line]
    width: float
    """That of the cells along the side."""
    parts: Parts
    patches: Parts
    """The same at the points of the `lines`."""


class Layout:
    def __init__(
        self,
        equations: FlowEquations,
        surfaces: Surfaces,
        staggering: Staggering,
        features: Features | None,
    ) -> None:
        """Given values are means that follow the `features`, or else samples at the nodes."""
        self.graded = features is not None
        self.equations, self.surfaces, self.staggering = equations, surfaces, staggering
        grid, cast, dims = staggering.grid, staggering.cast, staggering.dims
        channels = range(len(equations.channels))
        following = [
            [
                Line.following(axis, faces, (features or {}).get(axis.name), cast)
                for faces in (False, True)
            ]
            for axis in grid.axes
        ]
        self.lines = [[pair[a == c] for a, pair in enumerate(following)] for c in channels]
        immersions = [self._immersion(channel) for channel in channels]
        self.solid = [immersion.solid for immersion in immersions]
        self.crossings = [immersion.crossings for immersion in immersions]
        self.borders = {
            (channel, a, side): self._border(channel, a, side)
            for channel in channels
            for a, axis in enumerate(grid.axes)
            for side in (() if axis.periodic else (0, 1))
        }
        weights = [immersion.weight for immersion in immersions]
        for (channel, a, side), border in self.borders.items():
            for mask, rule in border.parts:
                if channel == a and isinstance(rule, Robin):
                    end(weights[a], dims[a], side)[mask] = 0
        self.outlets = Outlets(staggering, {key: each.parts for key, each in self.borders.items()})
        yielding = self.outlets.without_pressure(weights[: len(dims)])
        opened = [weight > 0 for weight in yielding]
        self.wet = torch.stack([lower(o, d) | upper(o, d) for o, d in zip(opened, dims)]).any(0)
        """The cells `(*cells)` that have a face which yields to the pressure."""
        self.open_ends = [a for a in range(len(dims)) if self._ends_open(a, weights[a])]
        """The axes whose last face is not given."""
        self.free = [cast(weight > 0) for weight in weights]
        self.weights = [cast(weight) for weight in weights]
        self.held = [cast(immersion.held) for immersion in immersions]
        self.drains, self.feeds = {}, {}
        self.conductances = {}
        """By channel and axis: the diffusivity over the distance between neighbouring nodes."""
        for c, (immersion, transport) in enumerate(zip(immersions, equations.channels)):
            if immersion.drain.any():
                self.drains[c] = cast(transport.diffusivity * immersion.drain)
            if immersion.feed.any():
                self.feeds[c] = cast(transport.diffusivity * immersion.feed)
            for a in range(len(dims)):
                inverse = staggering.per_width[a] if a == c else staggering.per_gap[a]
                self.conductances[c, a] = transport.diffusivity * inverse
            if c >= len(dims) and surfaces.obstacles:
                self._insulate(c)
        self.poisson = Poisson(staggering, yielding, self.wet)
        self._pushes = [cast(w) * per_span for w, per_span in zip(yielding, staggering.per_span)]
        self.outward = [cast(self._outward(a)) for a in range(len(dims))]
        """For each face on the rim of the wet cells, its area, signed by the outward direction."""

    def project(self, fields: Fields) -> list[Tensor]:
        """`fields` with the divergence taken out of the velocity by a pressure."""
        fields = self.balanced(fields)
        potential = self.poisson(self.staggering.divergence(fields))
        velocity = [
            torch.addcmul(fields[a], push, self.staggering.jump(potential, a), value=-1)
            for a, push in enumerate(self._pushes)
        ]
        return [*velocity, *fields[len(velocity) :]]

    def balanced(self, fields: Fields) -> Fields:
        """`fields`, with as much leaving as enters where no pressure can see to that."""
        if self.poisson.closed and self.outlets.take_up_mass:
            return self.outlets.balanced(fields, self.outward)
        return fields

    def _ends_open(self, a: int, weight: Tensor) -> bool:
        return (a, a, 1) in self.borders and bool(end(weight, self.staggering.dims[a], 1).any())

    def _immersion(self, channel: int) -> Immersion:
        if self.surfaces.obstacles:
            return immerse(self.surfaces, self.staggering.grid, channel)
        shape = [len(line) for line in positions(self.staggering.grid, channel)]
        zero = torch.zeros(shape, dtype=torch.float64)
        return Immersion(zero.bool(), zero, zero, zero, torch.ones_like(zero), torch.zeros(0))

    def _border(self, channel: int, a: int, side: int) -> Border:
        axis, lines = self.staggering.grid.axes[a], list(self.lines[channel])
        lines[a] = Line.at(end(axis.faces, -1, side))
        nodes = points([line.nodes for line in lines])
        covered = (
            end(self.solid[a], a - len(lines), side) if channel == a else self.surfaces.solid(nodes)
        )
        parts = patches = self._parts(channel, a, side, nodes, covered)
        if any(line.mean is not None for line in lines):
            at = points([line.points for line in lines])
            patches = self._parts(channel, a, side, at, copies(covered.double(), lines) > 0)
        return Border(lines, float(axis.widths[-side]), parts, patches)

    def _parts(self, channel: int, a: int, side: int, at: Tensor, covered: Tensor) -> Parts:
        owners = self.surfaces.owners((a, side), at)
        covered = covered | (not owners)
        parts = [(mask & ~covered, rules.channels[channel]) for mask, rules in owners]
        if channel == a:  # these nodes are solid, and hold their value already
            parts.append((covered, AT_REST))
        elif covered.any():
            behind = self.surfaces.owners(None, at)
            parts += [(mask & covered, rules.channels[channel]) for mask, rules in behind]
        return [(mask, rule) for mask, rule in parts if mask.any()]

    def _outward(self, a: int) -> Tensor:
        grid, dim = self.staggering.grid, self.staggering.dims[a]
        padded = (wrapped if grid.axes[a].periodic else bordered)(self.wet.double(), dim)
        area = volumes(grid, a) / grid.along(a, spans(grid.axes[a]))
        if grid.axes[a].periodic:
            end(area, dim, 1).zero_()
        return -padded.diff(dim=dim) * area

    def _insulate(self, channel: int) -> None:
        """Nothing diffuses through a blocked face, unless a wall of given value is behind it."""
        staggering, given = self.staggering, self.solid[channel]
        for a, dim in enumerate(staggering.dims):
            behind = wrapped(given, dim) if staggering.periodic[a] else bordered(given, dim, True)
            conducts = ~self.solid[a] | lower(behind, dim) | upper(behind, dim)
            self.conductances[channel, a] = self.conductances[channel, a] * staggering.cast(
                conducts
            )
        active = staggering.cast(
            self.wet | ~self.surfaces.solid(points(positions(staggering.grid, -1)))
        )
        self.free[channel] *= active
        self.weights[channel] *= active
