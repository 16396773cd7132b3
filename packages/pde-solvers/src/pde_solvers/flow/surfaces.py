"""The boundary of a flow, sorted into the sides of its bounding box and the obstacles inside."""

import functools
import itertools
from collections.abc import Iterator

import attrs
import numpy as np
import sympy
import torch
from scipy.spatial import KDTree
from torch import Tensor

from pde_core import Formulas, Problem, located_values
from pde_core.geometry import Place, uncovered
from pde_solvers.flow.conditions import Advective, Opening, Robin, Rules, read_obstacle, read_side
from pde_solvers.flow.equations import FlowEquations
from pde_solvers.stepping import Draws, Unfit

Side = tuple[int, int]
"""An axis, and 0 for its low end or 1 for its high end."""

MAX_LEAK = 0.01
"""The share by which the given inflow and outflow may differ, as tables and profiles do."""
MOMENTS = (0.0, 0.377, 1.0)
"""Shares of the duration at which that is checked. The middle one is no node of a plain wave."""
_GOLDEN = 0.618


@attrs.frozen(eq=False)
class Part:
    """A part of one piece of the boundary on which the same conditions hold, as a quadrature."""

    side: Side | None
    """None on an obstacle."""
    piece: str
    members: tuple[bool, ...]
    """Which of the places it belongs to."""
    rules: Rules
    points: Tensor
    normals: Tensor
    weights: Tensor


class Surfaces:
    def __init__(self, problem: Problem, equations: FlowEquations) -> None:
        self.problem, self.domain = problem, problem.domain
        self.low, self.high = torch.tensor(
            [self.domain.bounds[axis] for axis in self.domain.space], dtype=torch.float64
        ).T
        self._margin = 1e-7 * self.domain.body.size + 2 * self.domain.body.slack
        conditions = [condition for condition in problem.conditions if not condition.place.initial]
        self._places = list(dict.fromkeys(condition.place for condition in conditions))
        self.parts = []
        for side, piece, members, *quadrature in self._survey():
            places = list(itertools.compress(self._places, members))
            own = [condition for condition in conditions if condition.place in places]
            if side is None:
                rules = read_obstacle(own, equations, self.domain.space, piece)
            else:
                rules = read_side(own, equations, self.domain.space, *side)
            self.parts.append(Part(side, piece, members, rules, *quadrature))
        self.obstacles = [part for part in self.parts if part.side is None]
        start = self.domain.bounds.get("t", (0.0, 0.0))[0]
        pressures = [
            float(self.values(part, rule.pressure, start).mean())
            for part in self.parts
            for rule in part.rules.channels
            if isinstance(rule, Opening)
        ]
        self.closed = not pressures
        self.ambient = pressures[0] if pressures else 0.0
        """Pressures are computed relative to this, so that 1 bar costs no digits."""
        if self.closed:
            self._check_balance()
        elif levels := [s.piece for s in self.parts if s.rules.level is not None]:
            raise Unfit(f"{levels[0]} is given both the velocity and the pressure; remove one")

    def _survey(
        self,
    ) -> Iterator[tuple[Side | None, str, tuple[bool, ...], Tensor, Tensor, Tensor]]:
        bare = uncovered(self.domain, self._places)
        places: list[Place] = [*self._places, *([bare] if bare else [])]
        found: dict[tuple[Side | None, str, tuple[bool, ...]], list[Tensor]] = {}
        for number, place in enumerate(places):
            for patch in place.mixture.patches:
                points, normals, weights = map(torch.from_numpy, patch.quadrature())
                members = self._members(patch.piece, points)
                # Places overlap, and the first of them speaks for the points that they share.
                fresh = ~members[:, :number].any(1)
                flush = (torch.stack([self.low, self.high], 1) - points[..., None]).abs()
                flush = (flush < self._margin) & (normals.abs() > 1 - 1e-9)[..., None]
                sides = torch.where(flush.flatten(1).any(1), flush.flatten(1).byte().argmax(1), -1)
                labels = torch.column_stack([sides, members])
                for label in np.unique(labels[fresh].numpy(), axis=0).tolist():
                    chosen = (labels == torch.tensor(label)).all(1)
                    side = divmod(label[0], 2) if label[0] >= 0 else None
                    key = side, patch.piece, tuple(map(bool, label[1:]))
                    rows = torch.column_stack([points, normals, weights])[chosen]
                    found.setdefault(key, []).append(rows)
        for key, rows_of_patches in found.items():
            points, normals, weights = torch.cat(rows_of_patches).split(len(self.low), dim=1)
            yield *key, points, normals, weights[:, 0]

    @functools.cached_property
    def _outline(self) -> tuple[KDTree, Tensor]:
        points = torch.cat([part.points for part in self.obstacles])
        return KDTree(points), torch.cat([part.normals for part in self.obstacles])

    def nearest_normals(self, points: Tensor) -> Tensor:
        """The normal `(n, d)` of the obstacle closest to each of `points` `(n, d)`."""
        tree, normals = self._outline
        return normals[tree.query(points)[1]]

    def _members(self, piece: str, points: Tensor) -> Tensor:
        members = torch.zeros(len(points), len(self._places), dtype=torch.bool)
        for column, place in enumerate(self._places):
            members[:, column] = place.holds(piece, points)
        return members

    def _check_balance(self) -> None:
        if any(s.side and isinstance(s.rules.channels[s.side[0]], Advective) for s in self.parts):
            return
        start, stop = self.domain.bounds.get("t", (0.0, 0.0))
        for time in {start + (stop - start) * share for share in MOMENTS}:
            fluxes = [
                self.values(part, rule.given, time) * part.normals[:, a] * part.weights
                for part in self.parts
                for a, rule in enumerate(part.rules.channels[: len(self.low)])
                if isinstance(rule, Robin) and rule.fixes
            ]
            flux = torch.cat([torch.zeros(1), *fluxes])
            net, gross = float(flux.sum()), float(flux.abs().sum())
            if abs(net) > MAX_LEAK * gross + 1e-9 * self.speed() * self.domain.walls.measure:
                raise Unfit(
                    f"the given velocities have a net outflow of {net:.3g}, and the fluid is"
                    " incompressible; give a pressure in place of the velocity at the outlet"
                )

    def values(
        self, part: Part, expression: sympy.Expr, time: float | Tensor, draws: Draws | None = None
    ) -> Tensor:
        """`expression` `(n,)` at the points of `part`, by default for one typical random draw."""
        times = torch.as_tensor(time, dtype=torch.float64).expand(len(part.points))
        points = torch.column_stack([part.points, times])[:, : len(self.domain.coordinates)]
        values = located_values(self.domain.coordinates, points)
        values |= draws or self.problem.one_draw()
        return Formulas([expression])(values)[0]

    def extremes(self, channel: int) -> Tensor:
        """Values `(n,)` that the boundary gives to a channel over the whole of the time."""
        start, stop = self.domain.bounds.get("t", (0.0, 0.0))
        samples = [torch.zeros(0, dtype=torch.float64)]
        for part in self.parts:
            rule = part.rules.channels[channel]
            if isinstance(rule, Robin) and rule.fixes:
                shares = torch.arange(len(part.points), dtype=torch.float64) * _GOLDEN % 1
                samples.append(self.values(part, rule.given, start + (stop - start) * shares))
        return torch.cat(samples)

    def speed(self) -> float:
        """The largest velocity component that the boundary gives."""
        given = [self.extremes(a).abs() for a in range(len(self.low))]
        return float(torch.cat([*given, torch.zeros(1)]).max())

    def wrap(self, points: Tensor, margin: float = 0.0) -> Tensor:
        """`points` `(..., d)` brought into the bounding box, and `margin` away from its sides."""
        periodic = torch.tensor([axis in self.domain.periodic for axis in self.domain.space])
        inside = torch.where(
            periodic, self.low + (points - self.low) % (self.high - self.low), points
        )
        return inside.clamp(self.low + margin, self.high - margin)

    def solid(self, points: Tensor) -> Tensor:
        """Which `points` `(..., d)` lie in an obstacle or on its surface."""
        if not self.obstacles:
            return torch.zeros(points.shape[:-1], dtype=torch.bool)
        centres = self.wrap(points, 2 * self._margin).reshape(-1, len(self.low)).numpy()
        # Unequal steps leave any seam between two shapes, along an axis or diagonal.
        steps = itertools.product(*((-s, s) for s in (1.0, 0.83, 0.71)[: len(self.low)]))
        fluid = [self.domain.body.inside(centres + self._margin * np.array(step)) for step in steps]
        return ~torch.from_numpy(np.all(fluid, axis=0)).view(points.shape[:-1])

    def owners(self, side: Side | None, points: Tensor) -> list[tuple[Tensor, Rules]]:
        """Masks `(...)` that split `points` `(..., d)` on a side or on obstacles by rule."""
        parts = [part for part in self.parts if part.side == side]
        if len(parts) < 2:
            return [(torch.ones(points.shape[:-1], dtype=torch.bool), s.rules) for s in parts]
        flat = self.wrap(points, self._margin).reshape(-1, len(self.low))
        if side is not None:
            flat[:, side[0]] = (self.low, self.high)[side[1]][side[0]]
        sizes = torch.tensor([len(part.points) for part in parts])
        closest = KDTree(torch.cat([part.points for part in parts])).query(flat)[1]
        nearest = torch.repeat_interleave(sizes)[closest]
        owner, pieces = nearest.clone(), np.array([part.piece for part in parts])
        for number, part in enumerate(parts):  # `where` draws the exact line within a piece
            agrees = (self._members(part.piece, flat) == torch.tensor(part.members)).all(1)
            owner[agrees & torch.from_numpy(pieces == part.piece)[nearest]] = number
        return [((owner == n).view(points.shape[:-1]), s.rules) for n, s in enumerate(parts)]
