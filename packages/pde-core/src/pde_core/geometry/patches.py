"""The part of a face that passes a test, found once so that drawing points from it stays cheap.

The face's cells are halved wherever the test changes within them. On a curve that locates each
cut to round-off. On a surface it leaves a thin seam of cells, in which points are tested as drawn.
"""

import functools
from collections.abc import Callable, Sequence

import attrs
import numpy as np

from pde_core.geometry.arrays import Flags, Floats, choose, gauss, lattice, shares
from pde_core.geometry.shapes import Face, Shape, Side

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

    def quadrature(self, order: int = 2) -> tuple[Floats, Floats, Floats]:
        """Points, normals and weights of a Gauss rule on each cell."""
        nodes, masses = gauss(np.array([0.0, 1.0]), order)
        points, normals = self._probe(self.low, self.width, nodes.tolist())
        within = lattice(*[masses] * self.low.shape[1]).prod(axis=1)
        weights = np.outer(self.face.measure * self.width.prod(axis=1), within).ravel()
        kept = slice(None) if self.exact or self.test is None else self.test(points, normals)
        return points[kept], normals[kept], weights[kept]

    def divided(self, cuts: Sequence[Floats]) -> "Patch":
        """On cells that follow `cuts`, ascending positions along each axis."""
        face, low, width = self.face, self.low, self.width
        if isinstance(face, Side) and self.test is None:
            ticks = []
            for span in face.spans:
                axis = int(span.argmax())
                shares = (cuts[axis] - face.low[axis]) / span[axis]
                ticks.append(np.unique([0, 1, *shares.clip(0, 1)]))
            low, width = lattice(*(t[:-1] for t in ticks)), lattice(*map(np.diff, ticks))
            return attrs.evolve(self, low=low, width=width)
        # Cells that follow no axis are halved until none holds two cuts.
        halves = lattice(*[np.array([0.0, 0.5])] * low.shape[1])
        for _ in range(_LEVELS if low.shape[1] else 0):
            corners = self._probe(low, width, (_INSET, 1 - _INSET))[0].reshape(
                len(low), len(halves), -1
            )
            held = [np.ptp(np.searchsorted(c, corners[..., a]), axis=1) for a, c in enumerate(cuts)]
            split = np.max(held, axis=0) > 1
            if not 0 < split.sum() <= _MOST_SPLITS:
                break
            parts = _halved(low[split], width[split], halves)
            low, width = (np.vstack([old[~split], new]) for old, new in zip((low, width), parts))
        return attrs.evolve(self, low=low, width=width)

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
            low, width = _halved(low[split], width[split], halves)
        if not cut:
            return self
        low, width = (np.concatenate(arrays) for arrays in zip(*found, strict=True))
        if not len(low):
            return None
        rim = corners[passed & mixed.reshape(-1, 1)]
        part = Patch(self.piece, self.face, self.sign, low, width, test, rim)
        smallest = min((np.min(shape.high - shape.low) for shape in features), default=np.inf)
        finest = len(self.low) * self.face.measure * self.width.prod(axis=1).min()
        return part if part.measure > _SLIVER * min(finest, smallest**dimensions) else None


def _halved(low: Floats, width: Floats, halves: Floats) -> tuple[Floats, Floats]:
    corners = (low[:, None] + width[:, None] * halves).reshape(-1, low.shape[1])
    return corners, np.repeat(width / 2, len(halves), axis=0)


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
