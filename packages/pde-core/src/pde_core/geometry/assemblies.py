"""Several bodies in one triangulated surface, which may overlap, touch or be hollow."""

import functools
from collections.abc import Sequence

import attrs
import numpy as np

from pde_core.geometry.arrays import Flags, Floats, Indices
from pde_core.geometry.meshes import Mesh
from pde_core.geometry.patches import Patch

_CONTACT = 1e-6
"""Of the largest coordinate: surfaces this close touch. STL files hold about seven digits."""


@attrs.frozen(eq=False)
class Assembly:
    """The union of solids."""

    solids: Sequence[Mesh]
    low: Floats
    high: Floats

    def inside(self, points: Floats) -> Flags:
        return np.asarray(np.any([solid.inside(points) for solid in self.solids], axis=0))

    def faces(self) -> Sequence[Mesh]:
        return self.solids

    def outer(self, patch: Patch) -> Patch | None:
        """What no other solid covers of one's surface. Of two that coincide, the earlier counts."""
        own = next(solid for solid in self.solids if solid is patch.face)
        earlier = self.solids[: self.solids.index(own)]
        slack = _CONTACT * np.abs([self.low, self.high]).max()
        near = [
            solid
            for solid in self.solids
            if solid is not own
            and (np.maximum(solid.low - own.high, own.low - solid.high) <= slack).all()
        ]
        before = [solid for solid in near if solid in earlier]
        test = functools.partial(_exposed, near, before, patch.sign * slack)
        return patch.restricted(test, near) if near else patch


def _exposed(
    others: Sequence[Mesh], earlier: Sequence[Mesh], step: float, points: Floats, normals: Floats
) -> Flags:
    covered = [solid.inside(points + step * normals) for solid in others]
    covered += [solid.inside(points - step * normals) for solid in earlier]
    return np.asarray(~np.any(covered, axis=0))


def bodies(edges: Indices) -> Indices:
    """The closed surface that each triangle belongs to, from the numbers `(n, 3)` of its edges.

    Where bodies share an edge, its triangles are paired off in the order of the file.
    """
    from scipy.sparse import coo_array
    from scipy.sparse.csgraph import connected_components

    def joined(pairs: Indices) -> Indices:
        links = coo_array((np.ones(len(pairs)), tuple(pairs.T // 3)), shape=(len(edges),) * 2)
        return np.asarray(connected_components(links, directed=False)[1])

    _, edge, uses = np.unique(edges.ravel(), return_inverse=True, return_counts=True)
    pairs = edge.argsort(kind="stable").reshape(-1, 2)
    sheets = joined(pairs[uses[edge[pairs[:, 0]]] == 2])
    return joined(np.lexsort([sheets.repeat(3), edge]).reshape(-1, 2))


def assemble(surfaces: Sequence[Mesh]) -> Assembly:
    """One that lies inside another, clear of its walls, is a cavity. One in a cavity is solid."""
    low = np.min([surface.low for surface in surfaces], axis=0)
    high = np.max([surface.high for surface in surfaces], axis=0)
    encloses = functools.partial(_encloses, _CONTACT * np.abs([low, high]).max())
    depths: dict[Mesh, int] = {}
    cavities: dict[Mesh, list[Floats]] = {surface: [] for surface in surfaces}
    for surface in sorted(surfaces, key=lambda mesh: -np.prod(mesh.high - mesh.low)):
        around = [outer for outer in depths if encloses(outer, surface)]
        depths[surface] = max((depths[outer] + 1 for outer in around), default=0)
        for outer in (outer for outer in around if depths[outer] == depths[surface] - 1):
            cavities[outer].append(surface.facets)
    solids = [
        Mesh(np.concatenate([surface.facets, *cavities[surface]])) if cavities[surface] else surface
        for surface in surfaces
        if depths[surface] % 2 == 0
    ]
    return Assembly(solids, low, high)


def _encloses(slack: float, outer: Mesh, inner: Mesh) -> bool:
    if (inner.low <= outer.low + slack).any() or (inner.high >= outer.high - slack).any():
        return False
    points, normals, _ = Patch.whole("", inner, 1).quadrature()
    return bool(outer.inside(np.vstack([points + slack * normals, *inner.facets])).all())
