"""What a flow's cells must show: the features of its file, and the gaps between its walls."""

import itertools
import math
from collections.abc import Iterable, Iterator
from typing import NamedTuple

import attrs
import torch
from torch import Tensor

from pde_core.analysis.features import Features
from pde_core.analysis.grading import AxisFeatures, Span
from pde_solvers.flow.surfaces import Part, Surfaces

_SMOOTH = 1 / 16
"""The share of an axis from which any first grid shows a feature or a gap."""
_CELLS_PER_GAP = 4
_TOUCHING = 1e-5
"""Walls nearer than this share of the smaller one's size have no gap between them."""
_FLAT_SHARE = 0.02
"""Of an obstacle's surface: the least that makes a flat wall."""
_STEADY_LAYERS = 1 / 8
"""Boundary layers and junctions get cells down to this share of those of the finest feature."""


class _Wall(NamedTuple):
    """Across one axis, at `level`, with the corners `low` and `high` of what it covers."""

    level: float
    low: Tensor
    high: Tensor


def narrows(surfaces: Surfaces, features: Features, smallest: float) -> list[AxisFeatures]:
    """For each axis in space, with no cell asked to be under the `smallest`.

    A flow has its own rule for plain walls, so layers count only beside a sharp feature.
    """
    space, timed = surfaces.domain.space, surfaces.domain.timed
    sharp = [features[axis] for axis in space if is_sharp(features[axis])]
    finest = min((span.size for own in sharp for span in own.spans), default=math.inf)
    thinnest_layer = finest if timed else _STEADY_LAYERS * finest
    gaps = list(_gaps(surfaces))

    def at_least(size: float, spans: Iterable[Span]) -> tuple[Span, ...]:
        return tuple(span._replace(size=max(span.size, size, smallest)) for span in spans)

    return [
        attrs.evolve(
            own,
            spans=at_least(0.0, [*own.spans, *(span for b, span in gaps if b == a)]),
            layers=at_least(thinnest_layer, own.layers if sharp else ()),
        )
        for a, own in enumerate(map(features.__getitem__, space))
    ]


def is_sharp(features: AxisFeatures) -> bool:
    """Whether there is more to them than smooth profiles, which any first grid shows."""
    smooth = _SMOOTH * features.length
    return bool(features.edges) or any(span.size < smooth for span in features.spans)


def flat_levels(part: Part, a: int) -> list[float]:
    """Where `part` has flat walls across axis `a`."""
    flat = part.normals[:, a].abs() > 1 - 1e-12
    levels, counts = part.points[flat, a].unique(return_counts=True)
    return list(levels[counts > _FLAT_SHARE * len(flat)].tolist())


def _gaps(surfaces: Surfaces) -> Iterator[tuple[int, Span]]:
    """By axis, across walls that face each other and at their ends. Coarse cells shut them."""
    for a, length in enumerate(surfaces.high - surfaces.low):
        others = [b for b in range(len(surfaces.low)) if b != a]
        for floor, roof in itertools.product(_walls(surfaces, a, -1), _walls(surfaces, a, 1)):
            low, high = torch.maximum(floor.low, roof.low), torch.minimum(floor.high, roof.high)
            size = min(float((wall.high - wall.low).norm()) for wall in (floor, roof))
            width = roof.level - floor.level
            if _TOUCHING * size < width < _SMOOTH * length and (low < high)[others].all():
                yield a, Span(floor.level, roof.level, width / _CELLS_PER_GAP)
                for b, end in itertools.product(others, (low, high)):
                    yield b, Span(float(end[b]), float(end[b]), width)


def _walls(surfaces: Surfaces, a: int, outwards: int) -> Iterator[_Wall]:
    """Those at which the fluid ends in the direction `outwards`."""
    if surfaces.domain.space[a] not in surfaces.domain.periodic:
        side = surfaces.high if outwards > 0 else surfaces.low
        yield _Wall(float(side[a]), surfaces.low, surfaces.high)
    for part in surfaces.obstacles:
        facing = part.normals[:, a] * outwards > 0.99
        for level in flat_levels(part, a):
            if len(own := part.points[facing & (part.points[:, a] == level)]):
                yield _Wall(level, *own.aminmax(dim=0))
        # Little passes a curved gap, and in time its thin cells would shorten every step.
        tip = (part.points[:, a] * outwards).argmin()
        if facing[tip] and not surfaces.domain.timed:
            yield _Wall(float(part.points[tip, a]), *part.points.aminmax(dim=0))
