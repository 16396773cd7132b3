"""Where the rows of a patchwork are taken: in its boxes, between them, and on the walls."""

from collections.abc import Iterator, Sequence

import attrs
import numpy as np
import torch

from affine_fourier import BoxTree
from pde_core.geometry import Domain, Place
from pde_core.geometry.arrays import Flags, Floats, Indices, lengths
from pinn_solver.patchwork.cut_boxes import (
    Nodes,
    broken_rule,
    coverage,
    insets,
    inside_test,
    on_boundary,
    unit_rule,
    whole_rule,
)

_PADDING = 1.5
"""Groups whose numbers of points differ by less than this factor are padded to one array."""

_MARGIN, _LEAST_FRAME = 0.05, 1e-3
"""A frame reaches beyond its points by these shares of their extent and of their box."""

_REACH = 1e-4
"""A point lies on a wall if it is within this share of its box of it."""


@attrs.frozen(eq=False)
class Site:
    """Groups of points `(g, q, d)`, each in one of `boxes` `(g,)`. Padding has the weight 0."""

    boxes: Indices
    points: Floats
    weights: Floats
    normals: Floats | None = None
    unit: Floats | None = None
    """`(q, d)`: where every group is its whole box, the points of the unit cube that they share."""


@attrs.frozen(eq=False)
class Faces:
    """The two sides of faces across `axis`. Their points differ only over a period."""

    axis: int
    below: Site
    above: Site
    unit: Floats
    """`(g or 1, q, d − 1)`: the points in the unit square of each face."""


def _frames(tree: BoxTree, within: Nodes) -> Floats:
    """Features that span a whole box are all but parallel on a sliver of it."""
    frames, boxes, space = (
        np.stack([tree.low, tree.high]),
        np.unique(within.owners),
        within.points.shape[1],
    )
    low, high = tree.high[:, :space].copy(), tree.low[:, :space].copy()
    np.minimum.at(low, within.owners, within.points)
    np.maximum.at(high, within.owners, within.points)
    margin = _MARGIN * (high - low) + _LEAST_FRAME * (tree.high - tree.low)[:, :space]
    frames[0, boxes, :space] = np.maximum(low - margin, tree.low[:, :space])[boxes]
    frames[1, boxes, :space] = np.minimum(high + margin, tree.high[:, :space])[boxes]
    return frames


class Sites:
    """Gauss rules of `count` points an axis on a tree. Only boxes that meet the region count."""

    def __init__(self, domain: Domain, tree: BoxTree, places: Sequence[Place], count: int) -> None:
        self.domain, self.tree, self._count = domain, tree, count
        self._space = space = len(domain.space)
        self._low, self._high = tree.low[:, :space], tree.high[:, :space]
        self._whole, self._cut = np.ones(len(tree), bool), np.zeros(len(tree), bool)
        self._walls: list[tuple[Nodes, Indices, Indices, Floats, Floats]] = []
        """Nodes with the patch of each, and by owner the box and the corners."""
        if not domain.is_box:
            test = inside_test(domain.body, self._low, self._high)
            self._whole, self._cut = coverage(test, self._low, self._high, range(space))
        within = self._volume(self._low, self._high, np.flatnonzero(self._cut), True)
        self.filled = self._whole | (np.bincount(within.owners, minlength=len(tree)) > 0)
        self._rows = np.where(self.filled, self.filled.cumsum() - 1, -1)
        self.frames = _frames(tree, within)[:, self.filled]
        """`(2, boxes, d)`: the corners of what each box holds of the region."""
        self.low, self.high = self.frames
        self.cut = self._cut[self.filled]
        """Which boxes a wall crosses."""
        plain = whole_rule(self._low, self._high, np.flatnonzero(self._whole), range(space), count)
        unit = unit_rule(count, len(domain.bounds))[0]
        every = np.arange(len(tree)), tree.low, tree.high
        self.inside = [attrs.evolve(site, unit=unit) for _, site in self._packed(plain, *every)]
        self.inside += [site for _, site in self._packed(within, *every)]
        self._bottom = Nodes.joined([plain, within])
        self.faces = [faces for axis in range(space) for faces in self._across_space(axis)]
        self.faces += self._across_time() if domain.timed else []
        self.walls = {p: list(self._on_walls(p)) for p in places if not p.initial}

    def start(self, place: Place | None = None) -> list[Site]:
        """The first instant, or the part of it that is `place`."""
        tree, nodes = self.tree, self._bottom
        kept = tree.low[nodes.owners, -1] == tree.lows[0, -1]
        if place is not None:
            kept &= place.holds("initial", torch.from_numpy(nodes.points)).numpy()
        packed = self._packed(nodes.where(kept), np.arange(len(tree)), tree.low, tree.low)
        return [site for _, site in packed]

    def near_walls(self, twins: Indices) -> Flags:
        """Which pairs of the tree's boxes `(n, 2)` do not lie wholly in the region."""
        return np.asarray(~self._whole[twins].all(axis=1))

    def _volume(self, low: Floats, high: Floats, cut: Indices, with_walls: bool = False) -> Nodes:
        """The rule of boxes that a wall crosses, on the lines that meet it most squarely."""
        body, space = self.domain.body, range(self._space)
        if not len(cut):
            return whole_rule(low, high, cut, space, self._count)
        test, rules, facing, found = inside_test(body, low, high), [], [], []
        for axis in space:
            free = [*(other for other in space if other != axis), axis]
            nodes, crossed = broken_rule([test], low, high, cut, free, self._count)
            rules.append(nodes.where(test(nodes.owners, nodes.points)))
            patches, feet, normals = self._identified(crossed, low, high)
            # Each direction takes the share n⁴ / Σ n⁴ of a wall, which vanishes where it grazes.
            shares = abs(normals[:, axis]) ** 3 / (normals**4).sum(axis=1).clip(min=0.1)
            walls = Nodes(crossed.owners, feet, crossed.weights * shares, normals)
            facing.append(np.bincount(walls.owners, walls.weights, len(low)))
            found.append((walls, patches))
        if with_walls:
            parts, numbers = zip(*found, strict=True)
            every = np.arange(len(low)), self.tree.low, self.tree.high
            self._walls.append((Nodes.joined(parts), np.concatenate(numbers), *every))
        best = np.argmax(facing, axis=0)
        return Nodes.joined([rule.where(best[rule.owners] == a) for a, rule in enumerate(rules)])

    def _identified(
        self, nodes: Nodes, low: Floats, high: Floats
    ) -> tuple[Indices, Floats, Floats]:
        reach = _REACH * lengths(high - low)[nodes.owners] + 10 * self.domain.body.slack
        return on_boundary(self.domain.body, nodes.points, reach)

    def _pairs(self, axis: int) -> tuple[Indices, Indices, Floats, Floats, Floats]:
        """The boxes below and above each face, or −1, its corners, and the step to the far side."""
        tree, periodic = self.tree, self.domain.coordinates[axis] in self.domain.periodic
        below, above = tree.neighbours(axis, periodic)
        first = last = np.zeros(0, np.intp)
        if not periodic:
            first = np.flatnonzero(tree.low[:, axis] == tree.lows[0, axis])
            last = np.flatnonzero(tree.high[:, axis] == tree.highs[0, axis])
        one, other = np.concatenate([below, first, last]), np.concatenate([above, first, last])
        low, high = (
            np.maximum(tree.low[one], tree.low[other]),
            np.minimum(tree.high[one], tree.high[other]),
        )
        planes = np.concatenate(
            [tree.high[below, axis], tree.low[first, axis], tree.high[last, axis]]
        )
        low[:, axis] = high[:, axis] = planes
        period = np.zeros_like(low)
        period[: len(above), axis] = tree.low[above, axis] - planes[: len(above)]
        below = np.concatenate([below, np.full_like(first, -1), last])
        return below, np.concatenate([above, first, np.full_like(last, -1)]), low, high, period

    def _across_space(self, axis: int) -> Iterator[Faces]:
        """The faces with the region on both sides. Those with it on one side are flat walls."""
        space, body = self._space, self.domain.body
        below, above, low, high, period = self._pairs(axis)
        near, far = low[:, :space], high[:, :space]
        free = [other for other in range(space) if other != axis]
        cut = np.append(self._cut, False)
        broken, filled = cut[below] | cut[above], np.append(self.filled, False)
        nodes = whole_rule(near, far, np.flatnonzero(~broken), free, self._count)
        sides = [filled[boxes[nodes.owners]] for boxes in (below, above)]
        rules = [(nodes, sides, True)]
        if broken.any():
            step = insets(body, self._low, self._high) * np.eye(space)[axis]
            shifts = (-step[below], period[:, :space] + step[above])
            tests = [inside_test(body, near, far, shift) for shift in shifts]
            nodes = broken_rule(tests, near, far, np.flatnonzero(broken), free, self._count)[0]
            sides = [test(nodes.owners, nodes.points) for test in tests]
            rules.append((nodes, sides, False))
        for nodes, (behind, ahead), whole in rules:
            joined = behind & ahead & filled[below[nodes.owners]] & filled[above[nodes.owners]]
            yield from self._faces(
                axis, nodes.where(joined), below, above, low, high, period, whole
            )
            for sign, boxes, kept in ((1, below, behind & ~ahead), (-1, above, ahead & ~behind)):
                wall = nodes.where(kept & filled[boxes[nodes.owners]])
                points = wall.points + (period[wall.owners, :space] if sign < 0 else 0)
                normals = np.tile(sign * np.eye(space)[axis], (len(points), 1))
                wall = Nodes(boxes[wall.owners], points, wall.weights, normals)
                patches, feet, outwards = self._identified(wall, self._low, self._high)
                if not body.is_box:  # it may be a curved wall that touches the face
                    wall = attrs.evolve(wall, points=feet, normals=outwards)
                # A wall takes the times of its face, which may be a part of its box's.
                faces = nodes.owners[kept & filled[boxes[nodes.owners]]]
                self._walls.append((attrs.evolve(wall, owners=faces), patches, boxes, low, high))

    def _across_time(self) -> list[Faces]:
        axis = self._space
        below, above, low, high, period = self._pairs(axis)
        filled = np.append(self.filled, False)
        joined, broken = filled[below] & filled[above], self._cut[below] & self._cut[above]
        near, far = low[:, :axis], high[:, :axis]
        plain = whole_rule(near, far, np.flatnonzero(joined & ~broken), range(axis), self._count)
        rules = ((plain, True), (self._volume(near, far, np.flatnonzero(joined & broken)), False))
        return [
            faces
            for nodes, whole in rules
            for faces in self._faces(axis, nodes, below, above, low, high, period, whole)
        ]

    def _faces(
        self,
        axis: int,
        nodes: Nodes,
        below: Indices,
        above: Indices,
        low: Floats,
        high: Floats,
        period: Floats,
        whole: bool,
    ) -> Iterator[Faces]:
        free = [other for other in range(low.shape[1]) if other != axis]
        for faces, site in self._packed(nodes, below, low, high):
            other = Site(self._rows[above[faces]], site.points + period[faces, None], site.weights)
            unit = unit_rule(self._count, len(free))[0][None]
            if not whole:
                unit = (site.points - low[faces, None])[..., free] / (high - low)[faces][
                    :, None, free
                ]
            yield Faces(axis, site, other, unit)

    def _on_walls(self, place: Place) -> Iterator[Site]:
        """One group for each face, or cut box, and piece."""
        names = [patch.piece for patch in self.domain.body.patches]
        parts, boxes, lows, highs = [], list[Indices](), list[Floats](), list[Floats]()
        for nodes, patches, owners, low, high in self._walls:
            kept: Flags = np.zeros(len(patches), bool)
            for number in np.unique(patches[patches >= 0]):
                here = patches == number
                kept[here] = place.holds(
                    names[number], torch.from_numpy(nodes.points[here])
                ).numpy()
            part = nodes.where(kept & (nodes.weights > 0) & self.filled[owners[nodes.owners]])
            parts.append(attrs.evolve(part, owners=part.owners + sum(map(len, boxes))))
            boxes, lows, highs = [*boxes, owners], [*lows, low], [*highs, high]
        if parts:
            packed = self._packed(
                Nodes.joined(parts), np.hstack(boxes), np.vstack(lows), np.vstack(highs)
            )
            yield from (site for _, site in packed)

    def _packed(
        self, nodes: Nodes, boxes: Indices, low: Floats, high: Floats
    ) -> Iterator[tuple[Indices, Site]]:
        """A group for each owner, over its interval of time. Also the owners of each site."""
        order = np.argsort(nodes.owners, kind="stable")
        owners, first, counts = np.unique(
            nodes.owners[order], return_index=True, return_counts=True
        )
        buckets = np.ceil(np.log(counts) / np.log(_PADDING))
        for bucket in np.unique(buckets):
            chosen = buckets == bucket
            members, sizes = owners[chosen], counts[chosen, None]
            slots = np.arange(sizes.max())
            rows = order[first[chosen, None] + np.minimum(slots, sizes - 1)]
            points, weights = nodes.points[rows], nodes.weights[rows] * (slots < sizes)
            normals = None if nodes.normals is None else nodes.normals[rows]
            if self.domain.timed:
                start, length = low[members, -1:], (high - low)[members, -1:]
                times, shares = start, np.ones_like(start)
                if length.any():
                    roots, masses = unit_rule(self._count, 1)
                    times, shares = start + length * roots[:, 0], length * masses
                count = times.shape[1]
                column = np.tile(times, len(slots))[..., None]
                points = np.concatenate([points.repeat(count, axis=1), column], axis=2)
                weights = (weights[..., None] * shares[:, None]).reshape(len(members), -1)
                normals = None if normals is None else normals.repeat(count, axis=1)
            yield members, Site(self._rows[boxes[members]], points, weights, normals)
