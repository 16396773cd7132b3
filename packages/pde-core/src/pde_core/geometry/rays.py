"""The inside test for closed meshes: a ray from an inner point crosses an odd number of facets."""

import numpy as np

from pde_core.geometry.arrays import Flags, Floats, Indices, runs

_MOST_PAIRS = 1 << 20


class Rays:
    """Facets, binned by their shadows along the ray so that each ray meets only a few."""

    def __init__(self, facets: Floats) -> None:
        """`facets` is `(m, d, d)`: segments in the plane, or triangles in space."""
        count, dimensions, _ = facets.shape
        self._origin = facets.min(axis=(0, 1))
        # In a frame with irrational angles, rays from grid points miss the edges of tidy meshes.
        skewed = np.sin(np.arange(1.0, dimensions**2 + 1) ** 2).reshape(dimensions, dimensions)
        self._frame = np.linalg.qr(skewed)[0] / np.ptp(facets, axis=(0, 1))[:, None]
        turned = (facets - self._origin) @ self._frame
        edges = turned[:, 1:] - turned[:, :1]
        facing = np.linalg.det(edges[..., :-1]) != 0
        turned, edges = turned[facing], edges[facing]
        self._corners = turned[:, 0]
        self._inverses = np.linalg.inv(edges[..., :-1])
        self._rises = edges[..., -1]

        shadows = turned[..., :-1]
        self._low, self._extent = shadows.min(axis=(0, 1)), np.ptp(shadows, axis=(0, 1))
        self._bins = 8 * int(count ** (1 / (dimensions - 1)))
        while True:
            first = self._bin(shadows.min(axis=1))
            spans = self._bin(shadows.max(axis=1)) - first + 1
            if spans.prod(axis=1).sum() <= 2 * _MOST_PAIRS:
                break
            self._bins //= 2
        facet, step = runs(spans.prod(axis=1))
        offsets = np.column_stack(np.divmod(step, spans[facet, 0])[::-1])[:, : dimensions - 1]
        touched = self._touches(facet, first[facet] + offsets)
        facet, bins = facet[touched], self._flat(first[facet] + offsets)[touched]
        self._members = facet[np.argsort(bins, kind="stable")]
        self._counts = np.bincount(bins, minlength=self._bins ** (dimensions - 1))
        self._starts = np.cumsum(self._counts) - self._counts

    def _touches(self, facet: Indices, bins: Indices) -> Flags:
        """Whether each facet's shadow reaches its bin. Slivers miss most of their bounding box."""
        size, inverses = self._extent / self._bins, self._inverses[facet]
        offsets = self._low + (bins + 0.5) * size - self._corners[facet, :-1]
        weights = np.einsum("ni,nij->jn", offsets, inverses)
        margins = np.einsum("i,nij->jn", 0.51 * size, np.abs(inverses))
        last = 1 - weights.sum(axis=0) + np.abs(inverses.sum(axis=2)) @ (0.51 * size)
        return np.asarray((weights + margins >= 0).all(axis=0) & (last >= 0))

    def _bin(self, shadows: Floats) -> Indices:
        scaled = (shadows - self._low) * (self._bins / self._extent)
        return np.asarray(scaled.clip(0, self._bins - 1), dtype=np.intp)

    def _flat(self, bins: Indices) -> Indices:
        return np.asarray(bins @ self._bins ** np.arange(bins.shape[1]))

    def inside(self, points: Floats) -> Flags:
        turned = (points - self._origin) @ self._frame
        bins = self._flat(self._bin(turned[:, :-1]))
        if self._counts[bins].sum() > _MOST_PAIRS:
            return np.concatenate([self.inside(half) for half in np.array_split(points, 2)])
        point, step = runs(self._counts[bins])
        facet = self._members[self._starts[bins][point] + step]
        offsets = turned[point] - self._corners[facet]
        weights = np.einsum("ni,nij->jn", offsets[:, :-1], self._inverses[facet])
        above = np.einsum("jn,nj->n", weights, self._rises[facet]) > offsets[:, -1]
        crossed = above & (weights.min(axis=0) >= 0) & (weights.sum(axis=0) < 1)
        return np.asarray(np.bincount(point[crossed], minlength=len(points)) % 2 == 1)
