"""Where the rows of a patchwork are taken: in its boxes, between them, and on the walls."""

from collections.abc import Iterator, Sequence
from typing import Any

import attrs
import numpy as np
import torch
from numpy.typing import NDArray

from affine_fourier import BoxTree
from pde_core.analysis.levels import is_ahead, level_test, parted_coverage
from pde_core.geometry import Domain, Place
from pde_core.geometry.arrays import Flags, Floats, Indices
from pde_core.geometry.cut_boxes import (
    Nodes,
    broken_rule,
    inside_test,
    unit_rule,
    whole_rule,
)
from pde_core.inner import InnerPlace
from pinn_solver.patchwork.rows.cut_rules import Boxes, CutRules
from pinn_solver.patchwork.rows.materials import Materials
from pinn_solver.patchwork.rows.packing import Faces, Site, packed, times_of
from pinn_solver.patchwork.rows.pieces import Pieces
from pinn_solver.patchwork.rows.surface_faces import SurfaceFaces

__all__ = ["Faces", "Site", "Sites"]


@attrs.frozen(eq=False)
class _Walls:
    nodes: Nodes
    patches: Indices
    boxes: Indices
    low: Floats
    high: Floats
    """The patch and the box of each node, and the corners of each owner."""


class Sites:
    """Gauss rules of `count` points an axis on a tree. Only boxes that meet the region count."""

    def __init__(
        self,
        domain: Domain,
        tree: BoxTree,
        places: Sequence[Place],
        count: int,
        materials: Materials | None = None,
    ) -> None:
        self.domain, self.tree, self._count = domain, tree, count
        self.materials = materials or Materials()
        self._space = space = len(domain.space)
        self._low, self._high = tree.low[:, :space], tree.high[:, :space]
        self._boxes = boxes = Boxes(domain, self.materials, self._low, self._high, count)
        self._insets = boxes.insets
        self._whole, self._cut = parted_coverage(
            domain, self.materials.curved, self._low, self._high, range(space)
        )
        rules = CutRules(boxes, np.flatnonzero(self._cut))
        within, corners = rules.volume, (tree.low, tree.high)
        self._walls: list[_Walls] = []
        if rules.walls:
            parts, patches = zip(*rules.walls, strict=True)
            walls = Nodes.joined(parts)
            self._walls.append(_Walls(walls, np.concatenate(patches), walls.owners, *corners))
        plain = whole_rule(self._low, self._high, np.flatnonzero(self._whole), range(space), count)
        self._bottom = bottom = Nodes.joined([plain, within])
        self._pieces = pieces = Pieces(tree, boxes, bottom)
        self._surfaces = SurfaceFaces(boxes, pieces)
        self.boxes, self.signs = pieces.boxes, pieces.signs
        """For each row of weights: its box of the tree, and its side of each level."""
        self.filled = np.bincount(self.boxes, minlength=len(tree)) > 0
        self._bottom_rows = pieces.at(bottom.owners, bottom.points)
        whole_rows, cut_rows = np.split(self._bottom_rows, [len(plain.owners)])
        self.frames = pieces.frames(cut_rows, within.points)
        """`(2, rows, d)`: the corners of what each row holds of the region."""
        self.low, self.high = self.frames
        self.cut = self._cut[self.boxes]
        """Which rows lie in a box that a wall or a surface crosses."""
        unit = unit_rule(count, len(domain.bounds))[0]
        self.inside = [attrs.evolve(s, unit=unit) for s in self._sites(plain, whole_rows, *corners)]
        self.inside += self._sites(within, cut_rows, *corners)
        self.faces = [faces for axis in range(space) for faces in self._across_space(axis)]
        for axis, nodes in rules.surfaces():
            self.faces += self._surfaces.on_surfaces(
                axis, nodes, nodes.owners, nodes.owners, *corners
            )
        self.faces += self._across_time() if domain.timed else []
        self.walls = {p: self._on_walls(p) for p in places if not p.initial}

    def start(self, place: Place | None = None) -> list[Site]:
        """The first instant, or the part of it that is `place`."""
        tree, nodes = self.tree, self._bottom
        kept = tree.low[nodes.owners, -1] == tree.lows[0, -1]
        if place is not None:
            kept &= place.holds("initial", torch.from_numpy(nodes.points)).numpy()
        return self._sites(nodes.where(kept), self._bottom_rows[kept], tree.low, tree.low)

    def spot(self, place: InnerPlace) -> list[Site]:
        """A point, a line or an end, in every box that it touches."""
        low, high, names = self.tree.low.copy(), self.tree.high.copy(), self.domain.coordinates
        fixed, at = [*map(names.index, place.at)], [*place.at.values()]
        touched = np.asarray(((low[:, fixed] <= at) & (at <= high[:, fixed])).all(axis=1))
        low[:, fixed] = high[:, fixed] = at
        if place.axis == "t":
            nodes = self._bottom.where(touched[self._bottom.owners])
        else:
            free = [axis for axis in range(self._space) if axis not in fixed]
            near, far = low[:, : self._space], high[:, : self._space]
            nodes = whole_rule(near, far, np.flatnonzero(touched), free, self._count)
            nodes = nodes.where(self.domain.body.contains(nodes.points))
        rows = self._pieces.at(nodes.owners, nodes.points)
        least, most = self.frames[:, rows, : self._space]
        kept = (rows >= 0) & ((least <= nodes.points) & (nodes.points <= most)).all(axis=1)
        kept &= is_ahead(place.part, self.domain.space, nodes.points)
        return self._sites(nodes.where(kept), rows[kept], low, high)

    def by_box(self, values: NDArray[Any]) -> NDArray[Any]:
        """The sums over each box of the tree, of `values` by row. Flags stay flags."""
        sums = np.zeros((len(self.tree), *values.shape[1:]), values.dtype)
        np.add.at(sums, self.boxes, values)
        return sums

    def near_walls(self, twins: Indices) -> Flags:
        """Which pairs of the tree's boxes `(n, 2)` do not lie wholly in one part of the region."""
        return np.asarray(~self._whole[twins].all(axis=1))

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
            step = self._insets * np.eye(space)[axis]
            shifts = (-step[below], period[:, :space] + step[above])
            regions = [inside_test(body, near, far, shift) for shift in shifts]
            levels = [
                level_test(c, self.domain, near, far, s)
                for c in self.materials.curved
                for s in shifts
            ]
            faces = np.flatnonzero(broken)
            nodes = broken_rule(regions + levels, near, far, faces, free, self._count)[0]
            rules.append((nodes, [test(nodes.owners, nodes.points) for test in regions], False))
        for nodes, (behind, ahead), whole in rules:
            joined = behind & ahead & filled[below[nodes.owners]] & filled[above[nodes.owners]]
            yield from self._faces(
                axis, nodes.where(joined), below, above, low, high, period, whole
            )
            for sign, boxes, kept in ((1, below, behind & ~ahead), (-1, above, ahead & ~behind)):
                wall = nodes.where(kept & filled[boxes[nodes.owners]])
                points = wall.points + (period[wall.owners, :space] if sign < 0 else 0)
                normals = np.tile(sign * np.eye(space)[axis], (len(points), 1))
                own = Nodes(boxes[wall.owners], points, wall.weights, normals)
                patches, feet, outwards = self._boxes.identified(own)
                if not body.is_box:  # it may be a curved wall that touches the face
                    points, normals = feet, outwards
                # A wall takes the times of its face, which may be a part of its box's.
                wall = Nodes(wall.owners, points, wall.weights, normals)
                self._walls.append(_Walls(wall, patches, own.owners, low, high))

    def _across_time(self) -> Iterator[Faces]:
        axis = self._space
        below, above, low, high, period = self._pairs(axis)
        filled = np.append(self.filled, False)
        joined, broken = filled[below] & filled[above], self._cut[below] & self._cut[above]
        near, far = low[:, :axis], high[:, :axis]
        plain = whole_rule(near, far, np.flatnonzero(joined & ~broken), range(axis), self._count)
        faces = Boxes(self.domain, self.materials, near, far, self._count)
        parted = CutRules(faces, np.flatnonzero(joined & broken)).volume
        for nodes, whole in ((plain, True), (parted, False)):
            yield from self._faces(axis, nodes, below, above, low, high, period, whole)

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
        below, above, steps = below[nodes.owners], above[nodes.owners], period[nodes.owners]
        rows = self._pieces.at(below, nodes.points)
        others = self._pieces.at(above, nodes.points + steps[:, : self._space])
        plain = (rows >= 0) & (others >= 0)
        if axis == self._space:
            for meeting, there in self._surfaces.moments(nodes.points, low[nodes.owners, -1]):
                kept, plain = plain & there, plain & ~there
                yield from self._surfaces.met(
                    axis, meeting, nodes.where(kept), rows[kept], others[kept], low, high
                )
        elif self.materials.levels:
            parted = (
                plain & (self.signs[rows] != self.signs[others]).any(axis=1) & ~steps.any(axis=1)
            )
            yield from self._surfaces.on_surfaces(
                axis, nodes.where(parted), below[parted], above[parted], low, high
            )
            plain &= ~parted
        nodes, rows, others = nodes.where(plain), rows[plain], others[plain]
        for first, site in packed(
            nodes, rows, times_of(self.domain, low, high), self._count, others
        ):
            faces = nodes.owners[first]
            other = Site(others[first], site.points + period[faces, None], site.weights)
            unit = unit_rule(self._count, len(free))[0][None]
            if not (whole and plain.all()):
                offsets = (site.points - low[faces, None])[..., free]
                unit = offsets / (high - low)[faces][:, None, free]
            yield Faces(axis, site, other, unit)

    def _on_walls(self, place: Place) -> list[Site]:
        """One group for each face, or cut box, and piece."""
        names = [patch.piece for patch in self.domain.body.patches]
        parts, rows, owners = [], [], 0
        for walls in self._walls:
            nodes, patches = walls.nodes, walls.patches
            kept: Flags = np.zeros(len(patches), bool)
            for number in np.unique(patches[patches >= 0]):
                here = patches == number
                points = torch.from_numpy(nodes.points[here])
                kept[here] = place.holds(names[number], points).numpy()
            kept &= nodes.weights > 0
            part, boxes = nodes.where(kept), walls.boxes[kept]
            assert part.normals is not None
            rows.append(self._pieces.at(boxes, part.points - self._insets[boxes] * part.normals))
            parts.append(attrs.evolve(part, owners=part.owners + owners))
            owners += len(walls.low)
        if not parts:
            return []
        found = np.concatenate(rows)
        low, high = (np.vstack(each) for each in zip(*((w.low, w.high) for w in self._walls)))
        return self._sites(Nodes.joined(parts).where(found >= 0), found[found >= 0], low, high)

    def _sites(self, nodes: Nodes, rows: Indices, low: Floats, high: Floats) -> list[Site]:
        """`low` and `high` are the corners of the nodes' owners."""
        return [
            site for _, site in packed(nodes, rows, times_of(self.domain, low, high), self._count)
        ]
