"""What a shape and a face offer, and the two shapes that need no mesh: boxes and balls."""

import math
from collections.abc import Sequence
from typing import Protocol

import attrs
import numpy as np

from pde_core.geometry.arrays import Flags, Floats, lattice, lengths

CELLS = 4096
"""About how many cells a face starts with, in the search for the parts that bound a region."""


class Face(Protocol):
    """A part of a shape's surface in d dimensions, as the image of the unit cube in d − 1."""

    @property
    def low(self) -> Floats: ...

    @property
    def high(self) -> Floats: ...

    @property
    def measure(self) -> float: ...

    def at(self, unit: Floats) -> tuple[Floats, Floats]:
        """Points and outward normals `(n, d)` for `unit` `(n, d − 1)`. Keeps shares of area."""

    def nearest(self, points: Floats) -> tuple[Floats, Floats]:
        """The closest points of the face to `points` `(n, d)`, and the normals there."""

    def cells(self) -> tuple[Floats, Floats]:
        """Low corners and widths `(m, d − 1)` of cells on which `at` is smooth."""

    def creases(self) -> Floats:
        """Points `(m, d)` along the face's corners and edges."""


class Shape(Protocol):
    @property
    def low(self) -> Floats: ...

    @property
    def high(self) -> Floats: ...

    def inside(self, points: Floats) -> Flags:
        """Which of `points` `(n, d)` lie in the shape. Those on its surface may go either way."""

    def faces(self) -> Sequence[Face]: ...


def even_cells(dimensions: int) -> tuple[Floats, Floats]:
    count = round(CELLS ** (1 / max(dimensions, 1))) if dimensions < 3 else 1
    low = lattice(*[np.arange(count) / count] * dimensions)
    return low, np.full_like(low, 1 / count)


@attrs.frozen(eq=False)
class Side:
    """One flat side of a box."""

    low: Floats
    high: Floats
    normal: Floats
    spans: Floats
    """The edge vectors `(d − 1, d)`."""

    @property
    def measure(self) -> float:
        return float(self.spans.sum(axis=1).prod())

    def at(self, unit: Floats) -> tuple[Floats, Floats]:
        return self.low + unit @ self.spans, self.normal[None].repeat(len(unit), axis=0)

    def nearest(self, points: Floats) -> tuple[Floats, Floats]:
        return points.clip(self.low, self.high), self.normal[None].repeat(len(points), axis=0)

    def cells(self) -> tuple[Floats, Floats]:
        return even_cells(len(self.spans))

    def creases(self) -> Floats:
        unit = lattice(*[np.linspace(0, 1, 129)] * len(self.spans))
        return self.at(unit[(unit % 1 == 0).any(axis=1)])[0]


@attrs.frozen(eq=False)
class Box:
    low: Floats
    high: Floats

    def inside(self, points: Floats) -> Flags:
        # Column by column, because NumPy reduces along a short last axis slowly.
        within = np.ones(len(points), dtype=bool)
        for column, low, high in zip(points.T, self.low, self.high, strict=True):
            within &= (column >= low) & (column <= high)
        return within

    def faces(self) -> list[Side]:
        """The sides in the order x_min, x_max, y_min, ..."""
        sides = []
        for axis, direction in enumerate(np.eye(len(self.low))):
            spans = np.delete(np.diag(self.high - self.low), axis, axis=0)
            for sign, level in ((-1.0, self.low), (1.0, self.high)):
                low, high = (np.where(direction, level, end) for end in (self.low, self.high))
                sides.append(Side(low, high, sign * direction + 0.0, spans))
        return sides


@attrs.frozen(eq=False)
class Ball:
    """A disk or a ball, and its own single face."""

    center: Floats
    radius: float

    @property
    def low(self) -> Floats:
        return self.center - self.radius

    @property
    def high(self) -> Floats:
        return self.center + self.radius

    @property
    def measure(self) -> float:
        return math.pi * (2 * self.radius if len(self.center) == 2 else 4 * self.radius**2)

    def inside(self, points: Floats) -> Flags:
        return lengths(points - self.center) <= self.radius

    def faces(self) -> list["Ball"]:
        return [self]

    def at(self, unit: Floats) -> tuple[Floats, Floats]:
        normals = directions(unit)
        return self.center + self.radius * normals, normals

    def nearest(self, points: Floats) -> tuple[Floats, Floats]:
        offsets = points - self.center
        offsets[lengths(offsets) == 0, 0] = 1.0
        normals = offsets / lengths(offsets)[:, None]
        return self.center + self.radius * normals, normals

    def cells(self) -> tuple[Floats, Floats]:
        if len(self.center) == 2:
            return even_cells(1)
        # Equal steps of latitude keep the cells small at the poles too.
        count = math.isqrt(CELLS)
        heights = (1 - np.cos(np.linspace(0, math.pi, count + 1))) / 2
        low = lattice(np.arange(count) / count, heights[:-1])
        return low, lattice(np.full(count, 1 / count), np.diff(heights))

    def creases(self) -> Floats:
        return np.zeros((0, len(self.center)))


def directions(unit: Floats) -> Floats:
    """Uniform unit vectors in 2 or 3 dimensions from uniform `unit` `(n, 1 or 2)`."""
    angle = 2 * math.pi * unit[:, 0]
    if unit.shape[1] == 1:
        return np.column_stack([np.cos(angle), np.sin(angle)])
    height = 2 * unit[:, 1] - 1
    radius = np.sqrt(1 - height**2)
    return np.column_stack([radius * np.cos(angle), radius * np.sin(angle), height])
