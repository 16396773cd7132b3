"""Points spread over the surface on which a function of the coordinates changes sign.

Interval arithmetic says which cells may hold some of it, so no part can slip between samples.
"""

import functools

import attrs
import numpy as np
import sympy
import torch

from pde_core.analysis.intervals import enclosure
from pde_core.formulas import Formulas, located_values
from pde_core.geometry import Domain
from pde_core.geometry.arrays import Floats, lengths
from pde_core.symbols import coordinate

_CELLS = (0, 0, 1000, 4000)
"""By the number of dimensions: halving ends once so many cells may hold the surface."""

_HALVINGS, _NEWTON_STEPS = 34, 4


@attrs.frozen(eq=False)
class Outline:
    """`points` and `normals` `(n, space)`, each for a cell that is `spacing` wide."""

    points: Floats
    normals: Floats
    spacing: float


@functools.lru_cache(maxsize=1024)
def outline(level: sympy.Expr, domain: Domain) -> Outline:
    """Of the part that lies inside the domain, clear of its walls. The normals point up `level`."""
    position = [*map(coordinate, domain.space)]
    low, width = domain.body.hull.low[None], domain.body.hull.high - domain.body.hull.low
    for _ in range(_HALVINGS):
        for axis in np.flatnonzero(width > 0.6 * width.max()):
            step = width * (np.arange(len(width)) == axis) / 2
            low, width = np.vstack([low, low + step]), width - step
        least, most = enclosure(level, dict(zip(position, zip(low.T, (low + width).T))))
        low = low[np.broadcast_to((least <= 0) & (most > 0), len(low))]
        if not 0 < len(low) < _CELLS[len(position)]:
            break
    points, spacing = low + width / 2, float(width.max())
    for _ in range(_NEWTON_STEPS):
        distances, normals = heights(level, domain.space, points)
        points = points - np.nan_to_num(distances[:, None] * normals, posinf=0, neginf=0)
    kept = (abs(distances) < 1e-3 * spacing) & (abs(points - low - width / 2) <= width).all(axis=1)
    points, normals = points[kept], normals[kept]
    step = (1e-6 * spacing + 2 * domain.body.slack) * normals
    kept = domain.body.inside(points + step) & domain.body.inside(points - step)
    return Outline(points[kept], normals[kept], spacing)


@np.errstate(all="ignore")
def heights(level: sympy.Expr, space: tuple[str, ...], points: Floats) -> tuple[Floats, Floats]:
    """About how far `points` `(n, space)` lie ahead of the surface, and its normals there."""
    values = located_values(space, torch.from_numpy(points))
    found = torch.stack(_with_slopes(level, space)(values), 1).numpy()
    steepness = lengths(found[:, 1:])
    return found[:, 0] / steepness, found[:, 1:] / steepness[:, None]


@functools.lru_cache(maxsize=1024)
def _with_slopes(level: sympy.Expr, space: tuple[str, ...]) -> Formulas:
    return Formulas([level, *(level.diff(coordinate(axis)) for axis in space)])
