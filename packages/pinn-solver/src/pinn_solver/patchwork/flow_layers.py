"""Where a steady flow in a plane varies quickly: along walls, in wakes, and under a lid's ends.

Least squares lets a layer that it cannot resolve spoil the flow upstream too, and then the residual
no longer shows where boxes are missing. So the first tree holds the layers.
"""

import math
from collections.abc import Iterator

import attrs
import numpy as np

from pde_core.analysis.given import prescribes, side_of
from pde_core.analysis.grading import Span
from pde_core.analysis.sides import NOTICEABLE, largest, on, torn_corners
from pde_core.geometry.arrays import Floats, lengths
from pde_core.problem import Problem
from pde_core.scaling import Scales
from pinn_solver.patchwork.task import Task
from pinn_solver.planning.pairing import viscous_length

_LAYERS, _THIN = 3.0, 1 / 4
"""A box at a wall of length l holds so many times √(ν l / U). Under this share of l, it is thin."""

_ALONG = 12
"""No box is longer than the region is wide, unless over so many would then lie along it."""

_WAKE = 1.5
"""Across a wake, boxes are so many times as wide as at its wall."""

_TURNED, _OPPOSITE, _NOSE = 0.6, -0.7, 1 / 6
"""A box reaches until the cosine between the wall's normals falls to the first. Below the second
is the far side of a thin body. Round a nose, boxes shrink to this share at most."""

_MARKS = 400
"""The most points at which a curved wall is looked at."""

_AT_A_TEAR, _FADE = 1 / 2000, 1 / 64
"""Shares of the least extent: of the box at a tear, and of the distance from which blame fades."""

Spans = dict[str, Span]


@attrs.frozen(eq=False)
class FlowLayers:
    problem: Problem
    scales: Scales
    viscous_length: float
    """ν / U."""
    tears: Floats
    """`(n, 2)`: the corners at which two walls give a field different values."""

    @classmethod
    def of(cls, task: Task) -> "FlowLayers | None":
        problem, scales, domain = task.problem, task.scales, task.problem.domain
        if not problem.flow or domain.timed or len(domain.space) != 2:
            return None
        tears = [
            [*map(float, on(problem, *sides).values())] for sides in torn_corners(problem, scales)
        ]
        return cls(
            problem, scales, viscous_length(problem, scales, task.pairs), np.reshape(tears, (-1, 2))
        )

    @property
    def are_thin(self) -> bool:
        """Whether inertia rules, at least on the scale of the box."""
        return self._width(self._least) < _THIN * self._least

    def spans(self) -> Iterator[Spans]:
        """Regions, each with the widths that its boxes may have."""
        space, body = self.problem.domain.space, self.problem.domain.body
        yield from (self._at(tear, _AT_A_TEAR * self._least) for tear in self.tears)
        if self.are_thin:
            longest = max(self._least, float(np.max(body.hull.high - body.hull.low)) / _ALONG)
            yield {axis: Span(-math.inf, math.inf, longest) for axis in space}
        walls, inlets = self._walls_and_inlets()
        for piece in walls:
            if side := side_of(self.problem.domain, piece):
                if self.are_thin:
                    yield {side[0]: Span(side[1], side[1], self._width(self._least))}
                continue
            patches = [patch for patch in body.patches if patch.piece == piece]
            points, normals, _ = map(np.concatenate, zip(*(p.quadrature(1) for p in patches)))
            low, high = points.min(axis=0), points.max(axis=0)
            size = min((high - low).max(), self._least)
            width = min(self._width(size), size)
            yield from self._along(points, normals, width)
            for inlet in inlets if patches[0].sign < 0 and self.are_thin else ():
                yield self._wake(inlet, low, high, _WAKE * width)

    def fade(self, centres: Floats) -> Floats:
        """The factor on the blame of boxes. No box meets a tear, and its harm shrinks with it."""
        distances = np.linalg.norm(centres[:, None] - self.tears, axis=2).min(1, initial=np.inf)
        return np.asarray((distances / (_FADE * self._least)).clip(max=1) ** 3)

    @property
    def _least(self) -> float:
        return min(high - low for low, high in self.problem.domain.bounds.values())

    def _width(self, wall: float) -> float:
        return _LAYERS * math.sqrt(self.viscous_length * wall)

    def _at(self, point: Floats, width: float) -> Spans:
        return {axis: Span(at, at, width) for axis, at in zip(self.problem.domain.space, point)}

    def _walls_and_inlets(self) -> tuple[list[str], list[str]]:
        """The pieces that the flow sticks to, and the sides through which it is driven."""
        problem, flow = self.problem, self.problem.flow
        assert flow
        held: dict[str, set[str]] = {}
        inlets = []
        for condition in problem.conditions:
            if not (given := prescribes(condition)) or given[0] not in flow.velocity:
                continue
            axis, speed = (
                problem.domain.space[flow.velocity.index(given[0])],
                self.scales.sizes[given[0]],
            )
            for piece in condition.place.pieces:
                side = side_of(problem.domain, piece)
                across = side is not None and side[0] == axis
                if across and largest(problem, self.scales, given[1]) > NOTICEABLE * speed:
                    inlets.append(piece)
                else:
                    held.setdefault(piece, set()).add(given[0])
        return [piece for piece in held if len(held[piece]) == len(flow.velocity)], inlets

    def _along(self, points: Floats, normals: Floats, width: float) -> Iterator[Spans]:
        """About two marks to a box, each narrower where the wall bends."""
        step = 1 + len(points) // _MARKS
        points, normals = points[::step], normals[::step]
        cosines, gaps = normals @ normals.T, np.linalg.norm(points[:, None] - points, axis=2)
        turns = np.where((cosines < _TURNED) & (cosines > _OPPOSITE), gaps, np.inf).min(axis=1)
        widths = turns.clip(_NOSE * width, width)
        while len(points):
            mark = widths.argmin()
            yield self._at(points[mark], widths[mark])
            far = lengths(points - points[mark]) > widths[mark] / 2
            points, widths = points[far], widths[far]

    def _wake(self, inlet: str, low: Floats, high: Floats, width: float) -> Spans:
        """From an obstacle between the corners `low` and `high`, straight away from the inlet."""
        spans = {}
        for axis, start, end in zip(self.problem.domain.space, low, high):
            if inlet == f"{axis}_min":
                spans[axis] = Span(start, math.inf, math.inf)
            elif inlet == f"{axis}_max":
                spans[axis] = Span(-math.inf, end, math.inf)
            else:
                spans[axis] = Span(start, end, width)
        return spans
