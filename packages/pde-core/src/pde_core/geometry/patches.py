"""The part of a face that passes a test, found once so that drawing points from it stays cheap.

The face's cells are halved wherever the test changes within them. On a curve that locates each
cut to round-off. On a surface it leaves a thin seam of cells, in which points are tested as drawn.
"""

import functools
from collections.abc import Callable, Sequence

import attrs
import numpy as np

from pde_core.geometry.arrays import Flags, Floats, choose, lattice, shares
from pde_core.geometry.shapes import Face, Shape

Test = Callable[[Floats, Floats], Flags]
"""Says which of some points `(n, d)`, with their normals, belong."""

_LEVELS = 34
_MOST_SPLITS = 3000
_SLIVER = 1e-7
_INSET = 1e-6


@attrs.frozen(eq=False, slots=False)
class Patch:
    piece: str
    """The name that a problem file knows it by."""
    face: Face
    sign: int
    """−1 where the face's normals point into the domain."""
    low: Floats
    width: Floats
    """With `low`: the cells `(m, d − 1)` of the face that hold the patch."""
    test: Test | None = None
    """None if the patch is the whole face."""
    rim: Floats | None = None
    """Points along the cuts."""

    @classmethod
    def whole(cls, piece: str, face: Face, sign: int) -> "Patch":
        return cls(piece, face, sign, *face.cells())

    @property
    def exact(self) -> bool:
        """Whether every point of the cells belongs."""
        return self.test is None or self.low.shape[1] < 2

    @functools.cached_property
    def cover(self) -> float:
        """The measure of the cells."""
        share = 1.0 if self.test is None else self.width.prod(axis=1).sum()
        return float(self.face.measure * share)

    @functools.cached_property
    def measure(self) -> float:
        return self.cover if self.exact else float(self.quadrature()[2].sum())

    @functools.cached_property
    def _breaks(self) -> Floats:
        return shares(self.width.prod(axis=1))

    def _at(self, unit: Floats) -> tuple[Floats, Floats]:
        points, normals = self.face.at(unit)
        return points, normals if self.sign > 0 else -normals

    def draw(self, unit: Floats) -> tuple[Floats, Floats]:
        """Uniform points of the cells, with normals. Unless `exact`, they have yet to be tested."""
        if self.test is not None and unit.shape[1]:
            cell, along = choose(self._breaks, unit[:, 0])
            unit = self.low[cell] + self.width[cell] * np.column_stack([along, unit[:, 1:]])
        return self._at(unit)

    def _probe(self, low: Floats, width: Floats, ticks: Sequence[float]) -> tuple[Floats, Floats]:
        """Points and normals at the same `ticks` along each axis of each cell, cell after cell."""
        offsets = lattice(*[np.array(ticks)] * low.shape[1])
        unit = low[:, None] + width[:, None] * offsets
        return self._at(unit.reshape(len(low) * len(offsets), low.shape[1]))

    def outline(self) -> Floats:
        """Points of the patch at the corners of its cells."""
        points, normals = self._probe(self.low, self.width, (_INSET, 1 - _INSET))
        return points if self.test is None else points[self.test(points, normals)]

    def quadrature(self) -> tuple[Floats, Floats, Floats]:
        """Points, normals and weights of the two-point Gauss rule on each cell."""
        points, normals = self._probe(self.low, self.width, (0.5 - 12**-0.5, 0.5 + 12**-0.5))
        count = 2 ** self.low.shape[1]
        weights = np.repeat(self.face.measure * self.width.prod(axis=1) / count, count)
        kept = slice(None) if self.exact or self.test is None else self.test(points, normals)
        return points[kept], normals[kept], weights[kept]

    def restricted(self, test: Test, features: Sequence[Shape] = ()) -> "Patch | None":
        """The part that also passes `test`, if any, on cells small enough to see `features`."""
        if (earlier := self.test) is not None:
            test = functools.partial(_both, earlier, test)
        dimensions = self.low.shape[1]
        halves = lattice(*[np.array([0.0, 0.5])] * dimensions)
        low, width = self.low, self.width
        found: list[tuple[Floats, Floats]] = []
        cut = False
        for level in range(_LEVELS):
            points, normals = self._probe(low, width, (_INSET, 1 - _INSET))
            passed = test(points, normals).reshape(len(low), -1)
            corners = points.reshape(len(low), len(halves), -1)
            some, every = passed.any(axis=1), passed.all(axis=1)
            mixed = some & ~every
            cut = cut or not every.all()
            coarse = _hides(corners, features)
            split = mixed | coarse if coarse.sum() <= _MOST_SPLITS else mixed
            if level == _LEVELS - 1 or not 0 < split.sum() <= _MOST_SPLITS:
                kept = np.asarray(some if dimensions > 1 else every)
                found.append((low[kept], width[kept]))
                break
            found.append((low[every & ~split], width[every & ~split]))
            low = (low[split, None] + width[split, None] * halves).reshape(-1, dimensions)
            width = np.repeat(width[split] / 2, len(halves), axis=0)
        if not cut:
            return self
        low, width = (np.concatenate(arrays) for arrays in zip(*found, strict=True))
        if not len(low):
            return None
        rim = corners[passed & mixed.reshape(-1, 1)]
        part = Patch(self.piece, self.face, self.sign, low, width, test, rim)
        smallest = min((np.min(shape.high - shape.low) for shape in features), default=np.inf)
        return part if part.measure > _SLIVER * min(self.measure, smallest**dimensions) else None


def _both(first: Test, second: Test, points: Floats, normals: Floats) -> Flags:
    return first(points, normals) & second(points, normals)


def _hides(corners: Floats, features: Sequence[Shape]) -> Flags:
    """Which cells are near a feature that could slip between their `corners` `(m, c, d)`."""
    low, high = corners.min(axis=1), corners.max(axis=1)
    extent = high - low
    margin = extent.max(axis=1, keepdims=True) / 4
    largest = extent.max(axis=0)
    hides = np.zeros(len(corners), dtype=bool)
    for shape in features:
        limit = (shape.high - shape.low) / 8
        if (largest > limit).any():
            near = ((low - margin <= shape.high) & (high + margin >= shape.low)).all(axis=1)
            hides |= near & (extent > limit).any(axis=1)
    return hides
