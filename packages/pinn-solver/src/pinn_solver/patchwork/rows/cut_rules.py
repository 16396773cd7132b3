"""Gauss rules on the boxes that a wall or a curved surface cuts, and on what cuts them."""

from collections.abc import Iterator

import attrs
import numpy as np

from pde_core.analysis.levels import level_test
from pde_core.geometry import Domain
from pde_core.geometry.arrays import Flags, Floats, Indices, lengths
from pde_core.geometry.cut_boxes import (
    Nodes,
    broken_rule,
    insets,
    inside_test,
    on_boundary,
    shares_of,
    whole_rule,
)
from pinn_solver.patchwork.rows.materials import Materials

_REACH = 1e-4
"""A point lies on a wall if it is within this share of its box of it."""

_SQUARELY = 0.5
"""Lines along one axis serve for a surface whose normal has at least this much of that axis."""


@attrs.frozen(eq=False)
class Boxes:
    """Their corners `(n, space)`, and the `count` of Gauss points an axis."""

    domain: Domain
    materials: Materials
    low: Floats
    high: Floats
    count: int
    insets: Floats = attrs.field(init=False)

    @insets.default
    def _usual_insets(self) -> Floats:
        return insets(self.domain.body, self.low, self.high)

    def signs(self, boxes: Indices, points: Floats) -> Flags:
        """Of points that are held just within their boxes."""
        if self.materials.levels:
            points = points.clip((self.low + self.insets)[boxes], (self.high - self.insets)[boxes])
        return self.materials.signs(points)

    def identified(self, nodes: Nodes) -> tuple[Indices, Floats, Floats]:
        """The patch of the boundary that each lies on, or −1, with its foot and the normal."""
        reach = _REACH * lengths(self.high - self.low)[nodes.owners] + 10 * self.domain.body.slack
        return on_boundary(self.domain.body, nodes.points, reach)


class CutRules:
    """The volume takes the lines that meet its surfaces most squarely."""

    def __init__(self, boxes: Boxes, cut: Indices) -> None:
        self._boxes, low, high = boxes, boxes.low, boxes.high
        self.walls: list[tuple[Nodes, Indices]] = []
        """From the lines along each axis: the nodes, and the patch of each."""
        self._crossings: list[tuple[Nodes, Indices]] = []
        """The same for the curved levels, with the number of each."""
        domain, space = boxes.domain, range(low.shape[1])
        self.volume = whole_rule(low, high, cut[:0], space, boxes.count)
        if not len(cut):
            return
        region, rules, facing = inside_test(domain.body, low, high), [], []
        tests = [
            region,
            *(level_test(level, domain, low, high) for level in boxes.materials.curved),
        ]
        for axis in space:
            free = [*(other for other in space if other != axis), axis]
            nodes, crossed, numbers = broken_rule(
                tests, low, high, cut, free, boxes.count, len(tests) > 1
            )
            rules.append(nodes.where(region(nodes.owners, nodes.points)))
            wall, inner = crossed.where(numbers == 0), crossed.where(numbers > 0)
            patches, feet, normals = boxes.identified(wall)
            wall = Nodes(wall.owners, feet, wall.weights * shares_of(normals, axis), normals)
            levels = numbers[numbers > 0] - 1
            normals = np.nan_to_num(boxes.materials.nearest(levels, inner.points)[1])
            areas = np.concatenate([wall.weights, inner.weights * shares_of(normals, axis)])
            facing.append(np.bincount(np.append(wall.owners, inner.owners), areas, len(low)))
            self.walls.append((wall, patches))
            self._crossings.append((attrs.evolve(inner, normals=normals), levels))
        best = np.argmax(facing, axis=0)
        self.volume = Nodes.joined([r.where(best[r.owners] == a) for a, r in enumerate(rules)])

    def surfaces(self) -> Iterator[tuple[int, Nodes]]:
        """Each axis, with its share of the nodes on the curved levels."""
        boxes, materials, body = self._boxes, self._boxes.materials, self._boxes.domain.body
        least = np.ones((len(boxes.low), len(materials.curved), body.dimensions))
        for nodes, levels in self._crossings:
            assert nodes.normals is not None
            np.minimum.at(least, (nodes.owners, levels), abs(nodes.normals))
        for axis, (nodes, levels) in enumerate(self._crossings if materials.curved else ()):
            assert nodes.normals is not None
            own = least[nodes.owners, levels]
            alone = (own.argmax(axis=1) == axis) / abs(nodes.normals[:, axis]).clip(min=_SQUARELY)
            shares = np.where(own.max(axis=1) >= _SQUARELY, alone, shares_of(nodes.normals, axis))
            step = boxes.insets[nodes.owners] * np.eye(body.dimensions)[axis]
            sides = nodes.points - step, nodes.points + step
            # A surface that several levels share counts once, and one along a wall not at all.
            kept = levels == materials.between(*(boxes.signs(nodes.owners, p) for p in sides))
            kept &= (shares > 0) & body.inside(sides[0]) & body.inside(sides[1])
            yield axis, attrs.evolve(nodes, weights=nodes.weights * shares).where(kept)
