"""The faces at which two networks meet on a surface inside the domain, in space or across time."""

from collections.abc import Iterator

import attrs
import numpy as np

from pde_core.analysis.levels import is_ahead
from pde_core.geometry.arrays import Flags, Floats, Indices
from pde_core.geometry.cut_boxes import Nodes
from pinn_solver.patchwork.rows.cut_rules import Boxes
from pinn_solver.patchwork.rows.materials import Meeting
from pinn_solver.patchwork.rows.packing import Faces, packed, times_of
from pinn_solver.patchwork.rows.pieces import Pieces

_SAME_TIME = 1e-11
"""Moments that differ by less than this share of the duration are one."""


@attrs.frozen(eq=False)
class SurfaceFaces:
    """`low` and `high` are always the corners of the nodes' owners."""

    boxes: Boxes
    pieces: Pieces

    def moments(self, points: Floats, times: Floats) -> Iterator[tuple[Meeting, Flags]]:
        """What holds across the moments that the problem names, and at which of the `points`."""
        if not (places := [place for place in self.boxes.materials.places if place.axis == "t"]):
            return
        slack = _SAME_TIME * np.ptp(self.boxes.domain.bounds["t"])
        there = np.column_stack(
            [
                (abs(times - p.at["t"]) <= slack)
                & is_ahead(p.part, self.boxes.domain.space, points)
                for p in places
            ]
        )
        for kind in np.unique(there[there.any(axis=1)], axis=0):
            named = tuple((place, 1) for place, holds in zip(places, kind, strict=True) if holds)
            yield Meeting("t", named), np.asarray((there == kind).all(axis=1))

    def on_surfaces(
        self, axis: int, nodes: Nodes, below: Indices, above: Indices, low: Floats, high: Floats
    ) -> Iterator[Faces]:
        """`nodes` lie on surfaces that `axis` leads across, from the boxes `below` to `above`."""
        up = np.eye(len(self.boxes.domain.space))[axis]
        rows = self.pieces.at(below, nodes.points - self.boxes.insets[below] * up)
        others = self.pieces.at(above, nodes.points + self.boxes.insets[above] * up)
        kept = (rows >= 0) & (others >= 0) & (rows != others)
        if not kept.any():
            return
        nodes, rows, others = nodes.where(kept), rows[kept], others[kept]
        behind, ahead = self.pieces.signs[rows], self.pieces.signs[others]
        numbers = self.boxes.materials.between(behind, ahead)
        feet, normals = self.boxes.materials.nearest(numbers, nodes.points)
        normals *= np.where(ahead[np.arange(len(numbers)), numbers], 1, -1)[:, None]
        nodes = Nodes(nodes.owners, feet, nodes.weights, normals)
        meetings, chosen = self.boxes.materials.meetings(feet, behind, ahead)
        for number, meeting in enumerate(meetings):
            kept = (chosen == number) & np.isfinite(feet).all(axis=1)
            yield from self.met(
                axis, meeting, nodes.where(kept), rows[kept], others[kept], low, high
            )

    def met(
        self,
        axis: int,
        meeting: Meeting,
        nodes: Nodes,
        rows: Indices,
        others: Indices,
        low: Floats,
        high: Floats,
    ) -> Iterator[Faces]:
        for first, site in packed(
            nodes, rows, times_of(self.boxes.domain, low, high), self.boxes.count, others
        ):
            along = np.delete(site.points, axis, axis=2)
            extent = np.ptp(along, axis=1, keepdims=True)
            unit = (along - along.min(axis=1, keepdims=True)) / np.where(extent > 0, extent, 1)
            yield Faces(axis, site, attrs.evolve(site, boxes=others[first]), unit, meeting)
