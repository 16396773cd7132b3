"""The features along one axis, and cells that are graded towards them."""

import functools
import itertools
import math
from collections.abc import Iterable
from typing import NamedTuple

import attrs
import numpy as np

from pde_core.geometry.arrays import Floats

COINCIDENT = 1e-12
"""Two edges nearer than this share of their axis are one."""

CELLS_PER_LAYER = 4
"""The fewest cells between two edges: enough for a cubic."""


class Span(NamedTuple):
    """Something between `low` and `high` shows only in cells no larger than `size`."""

    low: float
    high: float
    size: float


@attrs.frozen
class AxisFeatures:
    low: float
    high: float
    edges: tuple[float, ...] = ()
    """Where something jumps or has a kink, ascending and strictly inside."""
    spans: tuple[Span, ...] = ()
    """What the file itself holds: narrow sources, short pulses, and the layers between edges."""
    layers: tuple[Span, ...] = ()
    """Where the solution is expected to be steep: boundary layers and singular points."""

    @property
    def length(self) -> float:
        return self.high - self.low

    @property
    def finest(self) -> float:
        return min((span.size for span in self.spans + self.layers), default=self.length)

    def including(
        self, edges: Iterable[float] = (), spans: Iterable[Span] = (), layers: Iterable[Span] = ()
    ) -> "AxisFeatures":
        kept, gap = [self.low], COINCIDENT * self.length
        for edge in sorted([*self.edges, *edges]):
            if min(edge - kept[-1], self.high - edge) > gap:
                kept.append(edge)
        return AxisFeatures(
            self.low,
            self.high,
            tuple(kept[1:]),
            tuple(dict.fromkeys([*self.spans, *spans])),
            tuple(dict.fromkeys([*self.layers, *layers])),
        )

    def worst_shown(self, faces: Floats) -> tuple[float, Span | None]:
        """The most that cells among `faces` exceed what a span asks, as a factor, and that span."""
        widths = np.diff(faces)
        worst: tuple[float, Span | None] = 0.0, None
        for span in self.spans:
            inset = (span.high - span.low) / 100
            first, last = np.searchsorted(faces, [span.low + inset, span.high - inset])
            excess = float(widths[max(first - 1, 0) : max(last, 1)].max()) / span.size
            worst = (excess, span) if excess > worst[0] else worst
        return worst


@attrs.frozen(slots=False)
class Grading:
    """Cells as small as each feature asks, which grow steadily with the distance from it.

    >>> spot = AxisFeatures(0, 1, spans=(Span(0.5, 0.5, 1e-6),))
    >>> faces = Grading(spot, least=8, growth=0.5).faces()
    >>> len(faces) < 60, bool(np.diff(faces).min() < 2e-6)
    (True, True)
    """

    features: AxisFeatures
    least: int
    """The number of cells if there were no features."""
    growth: float
    """The logarithm of the ratio between neighbouring cells."""

    @property
    def cells(self) -> int:
        """The fewest that show every feature. Each layer has an even number."""
        return int(self._counts.sum())

    def size_at(self, positions: Floats | float) -> Floats:
        marks, sizes, _ = self._table
        return np.asarray(np.interp(positions, marks, sizes))

    def cells_below(self, positions: Floats) -> Floats:
        marks, _, counted = self._table
        return np.asarray(np.interp(positions, marks, counted))

    def fits_edges(self, cells: int) -> bool:
        return cells >= CELLS_PER_LAYER * len(self._counts)

    def faces(self, cells: int | None = None) -> Floats:
        """`(cells + 1,)`, with one on each edge if there are enough."""
        cells, features = cells or self.cells, self.features
        ends = np.array([features.low, *features.edges, features.high])
        if self.fits_edges(cells):
            # With fewer cells than were asked for, every layer still keeps its least.
            floor = CELLS_PER_LAYER if cells < self.cells else 0
            shares = np.cumsum([0, *(self._counts - floor)])
            spare = cells - floor * len(self._counts)
            counts = np.diff(np.round(shares * spare / shares[-1])).astype(int) + floor
        else:
            ends, counts = ends[[0, -1]], np.array([cells])
        numbers = np.cumsum([0, *counts])
        faces = self._positions(np.interp(np.arange(cells + 1), numbers, self.cells_below(ends)))
        faces[numbers] = ends
        return faces

    @functools.cached_property
    def _counts(self) -> np.ndarray:
        features = self.features
        wanted = np.diff(self.cells_below(np.array([features.low, *features.edges, features.high])))
        return np.asarray(np.maximum(2 * np.ceil(wanted / 2 - 0.1), CELLS_PER_LAYER), int)

    @functools.cached_property
    def _table(self) -> tuple[Floats, Floats, Floats]:
        """Marks between which the size is linear, the sizes there, and the cells below each."""
        features, growth = self.features, self.growth
        spans = np.array([*features.spans, *features.layers], float).reshape(-1, 3)
        ends = spans[:, :2].clip(features.low, features.high)
        marks = np.unique([features.low, features.high, *features.edges, *ends.ravel()])
        sizes = np.full(len(marks), features.length / self.least)
        ceilings = sizes[1:].copy()
        for (first, last), size in zip(np.searchsorted(marks, ends), spans[:, 2], strict=True):
            for limited in (sizes[first : last + 1], ceilings[first:last]):
                np.minimum(limited, max(size, COINCIDENT * features.length), out=limited)
        gaps = np.diff(marks)
        for left, right in itertools.pairwise(range(len(marks))):
            sizes[right] = min(sizes[right], sizes[left] + growth * gaps[left])
        for right, left in itertools.pairwise(reversed(range(len(marks)))):
            sizes[left] = min(sizes[left], sizes[right] + growth * gaps[left])
        # Between two marks the size rises to a plateau, and falls again.
        tops = np.minimum(ceilings, (sizes[1:] + sizes[:-1] + growth * gaps) / 2)
        rise = marks[:-1] + (tops - sizes[:-1]) / growth
        fall = marks[1:] - (tops - sizes[1:]) / growth
        marks = np.append(np.column_stack([marks[:-1], rise, fall]), marks[-1])
        marks = np.maximum.accumulate(marks.clip(max=features.high))
        sizes = np.append(np.column_stack([sizes[:-1], tops, tops]), sizes[-1])
        cells = np.diff(marks) / sizes[:-1] / _mean_growth(np.diff(np.log(sizes)))
        return marks, sizes, np.cumsum([0, *cells])

    def _positions(self, cells_below: Floats) -> Floats:
        marks, sizes, counted = self._table
        piece = (np.searchsorted(counted, cells_below, "right") - 1).clip(0, len(marks) - 2)
        cells = cells_below - counted[piece]
        share = cells / np.maximum(np.diff(counted), math.ulp(1))[piece]
        growth = _mean_growth(share.clip(0, 1) * np.diff(np.log(sizes))[piece])
        return np.asarray(marks[piece] + cells * sizes[piece] * growth)


def _mean_growth(exponent: Floats) -> Floats:
    """The mean of exp(s) for s from 0 to `exponent`."""
    return np.divide(np.expm1(exponent), exponent, np.ones_like(exponent), where=exponent != 0)
