"""The space that a problem lives in: a region of shapes, and the patches that bound it."""

import functools
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from pde_core.errors import ProblemError
from pde_core.geometry.arrays import Flags, Floats, lattice, lengths
from pde_core.geometry.assemblies import Assembly
from pde_core.geometry.meshes import Mesh
from pde_core.geometry.patches import Patch
from pde_core.geometry.regions import Region
from pde_core.geometry.shapes import Box, Face, Shape, directions
from pde_core.geometry.streams import Stream

LEAST_FILL = 1e-4
_EMPTY = "is empty: nothing is left of its shapes"


def _outer(shape: Shape, patch: Patch) -> Patch | None:
    return shape.outer(patch) if isinstance(shape, Assembly) else patch


class Body:
    """A region with its boundary worked out. Points are `(n, d)`, with no time."""

    def __init__(
        self,
        region: Region,
        shapes: Mapping[str, Shape],
        faces: Sequence[tuple[str, str, Face]],
        precision: float,
        named: Mapping[str, Shape] | None = None,
    ) -> None:
        """`faces` holds (shape, piece, face). Of two that coincide, the earlier one counts.

        `precision` is the relative error of the shapes' coordinates.
        """
        self.region, self.shapes = region, shapes
        self.named = named or shapes
        """All the shapes of the file, also those that the region leaves out."""
        hull = region.hull(shapes)
        if (hull.low >= hull.high).any():
            raise ProblemError(_EMPTY)
        self.is_box = len(shapes) == 1 and "box" in shapes and len(region.uses()) == 1
        self.dimensions = len(hull.low)
        self.size = float((hull.high - hull.low).min()) if self.dimensions else 1.0
        self.slack = 1e-9 * self.size + precision * np.abs([hull.low, hull.high]).max(initial=0)
        """Surfaces closer than this count as one."""
        if self.slack > self.size / 100 and not self.is_box:
            raise ProblemError("is empty, or too thin for the digits of its coordinates")
        self._lows = np.array([shape.low for shape in shapes.values()])
        self._highs = np.array([shape.high for shape in shapes.values()])

        uses = region.uses()
        candidates = [
            (name, outer)
            for name, piece, face in faces
            for sign in (1, -1)
            if (name, sign) in uses
            and (outer := _outer(shapes[name], Patch.whole(piece, face, sign)))
        ]
        self.patches = tuple(
            part
            for name, patch in candidates
            if (part := patch if len(uses) == 1 else self._exposed(name, patch))
        )
        self.hull = hull
        self.volume = float(np.prod(hull.high - hull.low))
        self.fill = 1.0
        if not self.is_box:
            self._fit()

    def _exposed(self, name: str, patch: Patch) -> Patch | None:
        others = [shape for other, shape in self.shapes.items() if other != name]
        return patch.restricted(functools.partial(self._bounds, name, patch.sign), others)

    def _bounds(self, name: str, sign: int, points: Floats, normals: Floats) -> Flags:
        """Where the region lies behind a face of shape `name` and not ahead of it."""
        behind = self._members(points - self.slack * normals, skip=name)
        ahead = self._members(points + self.slack * normals, skip=name)
        # A face knows the side that its own shape is on, even at a tip thinner than the slack.
        (behind if sign > 0 else ahead)[name] = np.ones(len(points), dtype=bool)
        exposed = self.region.inside(behind) & ~self.region.inside(ahead)
        for earlier in self.shapes:
            if earlier == name:
                break
            exposed &= behind[earlier] == ahead[earlier]
        return exposed

    def _fit(self) -> None:
        """Shrink the hull onto the boundary, and take the volume."""
        if not self.patches:
            raise ProblemError(_EMPTY)
        outline = np.concatenate([patch.outline() for patch in self.patches])
        # The outline falls a little short of the true extremes, so only clear gaps are closed.
        margin = 0.02 * np.ptp(outline, axis=0)
        levels = np.concatenate([self._lows, self._highs])
        ends = []
        for sign, end in ((-1, self.hull.low), (1, self.hull.high)):
            reach = (sign * outline).max(axis=0)
            beyond = np.where(sign * levels >= reach - self.slack, sign * levels, np.inf)
            ends.append(sign * np.min([beyond.min(axis=0), reach + margin, sign * end], axis=0))
        self.hull = Box(*ends)
        self.volume = self.enclosed(order=2)
        self.fill = min(self.volume / float(np.prod(self.hull.high - self.hull.low)), 0.99)
        if self.fill < LEAST_FILL:
            raise ProblemError(
                f"fills under {LEAST_FILL:g} of its bounding box, which is the limit"
            )

    def enclosed(self, order: int) -> float:
        """The volume by the divergence theorem, with a Gauss rule of this order on the boundary."""
        centre = (self.hull.low + self.hull.high) / 2
        rules = (patch.quadrature(order) for patch in self.patches)
        moment = sum(weights @ ((points - centre) * normals) for points, normals, weights in rules)
        return float(np.mean(moment))

    def _members(self, points: Floats, skip: str = "") -> dict[str, Flags]:
        """The inside test of each shape. `skip`, and shapes far from all the points, hold none."""
        columns = np.ascontiguousarray(points.T)
        low, high = (
            np.fmin.reduce(columns, 1, initial=np.inf),
            np.fmax.reduce(columns, 1, initial=-np.inf),
        )
        near = ((self._lows <= high) & (self._highs >= low)).all(axis=1)
        nowhere = np.zeros(len(points), dtype=bool)
        return {
            name: shape.inside(points) if close and name != skip else nowhere
            for (name, shape), close in zip(self.shapes.items(), near, strict=True)
        }

    def inside(self, points: Floats) -> Flags:
        """Points on the boundary may go either way."""
        return self.region.inside(self._members(points))

    def contains(self, points: Floats) -> Flags:
        """Inside, or on the boundary to about six digits."""
        margin = 1e-6 * (self.hull.high - self.hull.low) + self.slack
        within = Box(self.hull.low - margin, self.hull.high + margin).inside(points)
        if self.is_box:
            return within
        tolerance = 1e-6 * self.size + self.slack
        unsure = np.flatnonzero(within & ~self.inside(points))
        # These steps close the seams between shapes, and the distance finds sharp tips.
        for step in lattice(*[np.array([-tolerance, tolerance])] * self.dimensions):
            unsure = unsure[~self.inside(points[unsure] + step)]
        if len(unsure):
            within[unsure] = self.clearance(points[unsure], tolerance) <= tolerance
        return within

    def clearance(self, points: Floats, reach: float = np.inf) -> Floats:
        """The distance to the boundary. Beyond `reach` it may be overstated."""
        least = np.full(len(points), np.inf)
        for patch in self.patches:
            near = np.flatnonzero(
                Box(patch.face.low - reach, patch.face.high + reach).inside(points)
            )
            if isinstance(patch.face, Mesh):
                near = near[patch.face.may_reach(points[near], reach)]
            feet, normals = patch.face.nearest(points[near])
            gaps = lengths(points[near] - feet)
            if patch.test is not None:
                # Where the foot is cut away, the closest point of the patch is on its outline.
                lost = (gaps <= reach) & ~patch.test(feet, patch.sign * normals)
                if lost.any():
                    gaps[lost] = self._outlines[patch].query(points[near[lost]])[0]
            least[near] = np.minimum(least[near], gaps)
        return least

    @functools.cached_property
    def _outlines(self) -> dict[Patch, Any]:
        from scipy.spatial import KDTree  # slow to import, and only distances need it

        return {patch: KDTree(patch.outline()) for patch in self.patches if patch.test is not None}

    @functools.cached_property
    def reentrant(self) -> Floats:
        """Points on corners and edges that jut into the region, where solutions are singular."""
        if self.is_box or self.dimensions < 2:
            return np.zeros((0, self.dimensions))
        creases = [patch.face.creases() for patch in self.patches]
        points = np.concatenate(creases + [p.rim for p in self.patches if p.rim is not None])
        points = points[:: 1 + len(points) // 2048]
        around = directions(Stream(0).floats(32, self.dimensions - 1))
        radius = max(1e-3 * (self._highs - self._lows).min(), 10 * self.slack)
        filled = np.mean([self.inside(points + radius * step) for step in around], axis=0)
        points = points[filled > 0.6]
        return np.asarray(points[self.clearance(points, radius) <= radius])
