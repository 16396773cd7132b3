"""Shapes with flat facets: polygons in the plane, and triangulated surfaces in space."""

import functools
from typing import Any

import numpy as np

from pde_core.geometry.arrays import Flags, Floats, Indices, choose, lengths, runs, shares
from pde_core.geometry.rays import Rays
from pde_core.geometry.shapes import CELLS, Box

_CANDIDATES = 24
_CHUNK = 8192
_FAR, _FAR_SLACK = 3, 0.1
"""From so many cells off, the distance to a cell's centre serves, and is sought to this share."""


def area_vectors(facets: Floats) -> Floats:
    """Normals `(m, d)` of facets `(m, d, d)`, as long as the facets are large."""
    edges = facets[:, 1:] - facets[:, :1]
    if facets.shape[1] == 2:
        return np.column_stack([edges[:, 0, 1], -edges[:, 0, 0]])
    return np.asarray(np.cross(edges[:, 0], edges[:, 1]) / 2, dtype=np.float64)


class Mesh:
    """A closed surface, and its own single face. The order of a facet's corners does not matter."""

    def __init__(self, facets: Floats) -> None:
        """`facets` is `(m, d, d)`: m segments or triangles of d corners each."""
        self.low: Floats = facets.min(axis=(0, 1))
        self.high: Floats = facets.max(axis=(0, 1))
        self._rays = Rays(facets)
        sizes = lengths(area_vectors(facets))
        facets = facets[sizes > 1e-13 * sizes.sum()]
        if facets.shape[1] == 3:
            # With the sharpest corner first, `cells` cuts slivers across their length.
            opposite = lengths(np.roll(facets, 1, axis=1) - np.roll(facets, 2, axis=1))
            order = (opposite.argmin(axis=1)[:, None] + np.arange(3)) % 3
            facets = np.take_along_axis(facets, order[..., None], axis=1)
        self.facets = facets
        vectors = area_vectors(facets)
        self.sizes = lengths(vectors)
        self.measure = float(self.sizes.sum())
        self._breaks = shares(self.sizes)
        normals = vectors / self.sizes[:, None]
        ahead = facets.mean(axis=1) + 1e-9 * (self.high - self.low).min() * normals
        self.normals: Floats = np.where(self._rays.inside(ahead)[:, None], -normals, normals)

    def inside(self, points: Floats) -> Flags:
        within = Box(self.low, self.high).inside(points)
        if within.any():
            within[within] = self._rays.inside(points[within])
        return within

    def faces(self) -> list["Mesh"]:
        return [self]

    def at(self, unit: Floats) -> tuple[Floats, Floats]:
        index, along = choose(self._breaks, unit[:, 0])
        corners = self.facets[index]
        target = corners[:, 1]
        if unit.shape[1] == 2:
            along, target = np.sqrt(along), target + unit[:, 1:] * (corners[:, 2] - target)
        return corners[:, 0] + along[:, None] * (target - corners[:, 0]), self.normals[index]

    @functools.cached_property
    def _spacing(self) -> float:
        """The longest side of a cell."""
        edges = lengths(self.facets[:, 1] - self.facets[:, 0]).sum()
        even = (self.measure / CELLS) ** (1 / (self.facets.shape[1] - 1))
        return float(max(even, edges / (32 * CELLS)))

    def cells(self) -> tuple[Floats, Floats]:
        dimensions = self.facets.shape[1] - 1
        cuts = np.ceil(lengths(np.diff(self.facets, axis=1)) / self._spacing).astype(np.intp)
        facet, step = runs(cuts.prod(axis=1))
        across, along = np.divmod(step, cuts[facet, 0])
        start, end = (((along + shift) / cuts[facet, 0]) ** dimensions for shift in (0, 1))
        share = np.diff(self._breaks)[facet]
        low = [self._breaks[facet] + share * start, across / cuts[facet, -1]]
        width = [share * (end - start), 1 / cuts[facet, -1]]
        return np.column_stack(low[:dimensions]), np.column_stack(width[:dimensions])

    def creases(self) -> Floats:
        corners = self.facets[:: 1 + len(self.facets) // CELLS]
        if corners.shape[1] == 2:
            return np.unique(corners.reshape(-1, 2), axis=0)
        steps = np.linspace(0, 1, 2 + CELLS // len(corners), endpoint=False)[:, None, None, None]
        return np.asarray(corners + steps * (np.roll(corners, 1, axis=1) - corners)).reshape(-1, 3)

    @functools.cached_property
    def _landmarks(self) -> tuple[Any, Indices]:
        """A search tree over the centres of the cells, and the facet of each."""
        from scipy.spatial import KDTree  # slow to import, and only distances need it

        low, width = self.cells()
        centres = low + width / 2
        return KDTree(self.at(centres)[0]), choose(self._breaks, centres[:, 0])[0]

    def may_reach(self, points: Floats, reach: float) -> Flags:
        """False where a point is surely further off. It is far quicker than `nearest`."""
        bound = reach + _FAR * self._spacing
        return np.asarray(self._landmarks[0].query(points, distance_upper_bound=bound)[0] < np.inf)

    def gaps(self, points: Floats) -> tuple[Floats, Floats]:
        """The distances of `points`, to 20% where they are far, and the nearest facets' normals."""
        tree, owners = self._landmarks
        gaps, cells = tree.query(np.nan_to_num(points), eps=_FAR_SLACK)
        normals, near = self.normals[owners[cells]], gaps < _FAR * self._spacing
        if near.any():
            feet, normals[near] = self.nearest(points[near])
            gaps[near] = lengths(points[near] - feet)
        return gaps, normals

    def nearest(self, points: Floats) -> tuple[Floats, Floats]:
        if len(points) > _CHUNK:
            halves = [self.nearest(half) for half in np.array_split(points, 2)]
            feet, normals = zip(*halves, strict=True)
            return np.concatenate(feet), np.concatenate(normals)
        tree, owners = self._landmarks
        candidates = owners[tree.query(points, _CANDIDATES)[1]]
        options = _feet(points[:, None], self.facets[candidates], self.normals[candidates])
        best = np.arange(len(points)), lengths(options - points[:, None]).argmin(axis=1)
        return options[best], self.normals[candidates[best]]


def _feet(points: Floats, facets: Floats, normals: Floats) -> Floats:
    """The closest point `(n, k, d)` on each of `facets` `(n, k, d, d)` to `points` `(n, 1, d)`."""
    edges = np.roll(facets, -1, axis=2) - facets
    offsets = points[:, :, None] - facets
    along = (np.einsum("nkcd,nkcd->nkc", offsets, edges) / lengths(edges) ** 2).clip(0, 1)
    on_edges = facets + along[..., None] * edges
    closest = lengths(on_edges - points[:, :, None]).argmin(axis=2)
    feet: Floats = np.take_along_axis(on_edges, closest[..., None, None], axis=2)[:, :, 0]
    if facets.shape[2] == 2:
        return feet
    turns = np.einsum("nkcd,nkd->nkc", np.cross(edges, offsets), normals)
    over = (turns > 0).all(axis=2) | (turns < 0).all(axis=2)
    heights = np.einsum("nkd,nkd->nk", offsets[:, :, 0], normals)
    return np.where(over[..., None], points - heights[..., None] * normals, feet)
