"""Surfaces that are given as the zeros of a level: their sides, their normals and their outlines.

Interval arithmetic says which boxes may hold some of one, so no part can slip between samples.
"""

import functools
from collections.abc import Sequence

import attrs
import numpy as np
import sympy
import torch
from torch import Tensor

from pde_core.analysis.intervals import enclosure
from pde_core.formulas import Formulas, located_values
from pde_core.geometry import Domain
from pde_core.geometry.arrays import Flags, Floats, Indices, lattice, lengths
from pde_core.geometry.cut_boxes import Test, coverage, inset_boxes, inside_test
from pde_core.language.shape_levels import Distance
from pde_core.symbols import Where, coordinate

_CELLS = (0, 0, 1000, 4000)
"""By the number of dimensions: halving ends once so many cells may hold the surface."""

_HALVINGS, _NEWTON_STEPS = 34, 5
_FURTHER = 14
"""So many more halvings seek the parts that are smaller or thinner than those cells."""

_SPREAD = 0.5
"""A cell hides such a part if the mean of the normals at its corners is shorter than this."""


@attrs.frozen(eq=False)
class Outline:
    """`points` and `normals` `(n, space)`, and the width `(n,)` of the cell of each."""

    points: Floats
    normals: Floats
    spacings: Floats
    spacing: float
    """The usual one. Any other belongs to a small or thin part."""


@functools.lru_cache(maxsize=1024)
def outline(level: sympy.Expr, domain: Domain) -> Outline:
    """Of the part that lies inside the domain, clear of its walls. The normals point up `level`."""
    space, body = domain.space, domain.body
    low, width = body.hull.low[None], body.hull.high - body.hull.low
    for _ in range(_HALVINGS):
        low, width = _halved(level, space, low, width)
        if not 0 < len(low) < _CELLS[len(space)]:
            break
    usual, parts = float(width.max()), []
    for _ in range(_FURTHER):
        points, normals, shown = _shown(level, space, low, width)
        parts.append((points[shown], normals[shown], np.full(shown.sum(), width.max())))
        if not 0 < (~shown).sum() < _CELLS[len(space)]:
            rest = ~shown & np.isfinite(points).all(axis=1)
            parts.append((points[rest], normals[rest], np.full(rest.sum(), width.max())))
            break
        low, width = _halved(level, space, low[~shown], width)
    points, normals, spacings = map(np.concatenate, zip(*parts, strict=True))
    step = (1e-6 * spacings[:, None] + 2 * body.slack) * normals
    kept = body.inside(points + step) & body.inside(points - step)
    return Outline(points[kept], normals[kept], spacings[kept], usual)


def _halved(
    level: sympy.Expr, space: tuple[str, ...], low: Floats, width: Floats
) -> tuple[Floats, Floats]:
    """The halves of cells, along their longer sides, that may hold some of the surface."""
    for axis in np.flatnonzero(width > 0.6 * width.max()):
        step = width * (np.arange(len(width)) == axis) / 2
        low, width = np.vstack([low, low + step]), width - step
    return low[sides_of(level, space, low, low + width)[1]], width


def _shown(
    level: sympy.Expr, space: tuple[str, ...], low: Floats, width: Floats
) -> tuple[Floats, Floats, Flags]:
    """Each cell's point of the surface, or NaN, its normal, and whether the cell hides no more."""
    points = low + width / 2
    for _ in range(_NEWTON_STEPS):
        distances, normals = heights(level, space, points)
        points = points - np.nan_to_num(distances[:, None] * normals, posinf=0, neginf=0)
    near = (abs(points - low - width / 2) <= width.max()).all(axis=1)
    found = near & (abs(distances) < 1e-6 * width.max())
    corners = lattice(*[np.array([0.0, 1.0])] * len(space)) * width
    means = np.mean([heights(level, space, low + corner)[1] for corner in corners], axis=0)
    return np.where(found[:, None], points, np.nan), normals, found & (lengths(means) > _SPREAD)


@np.errstate(all="ignore")
def heights(level: sympy.Expr, space: tuple[str, ...], points: Floats) -> tuple[Floats, Floats]:
    """About how far `points` `(n, space)` lie ahead of the surface, and its normals there."""
    if isinstance(level, Distance):
        return level.heights(points)
    found = at_points(_with_slopes(level, space), space, torch.from_numpy(points)).numpy()
    steepness = lengths(found[:, 1:])
    return found[:, 0] / steepness, found[:, 1:] / steepness[:, None]


@functools.lru_cache(maxsize=1024)
def _with_slopes(level: sympy.Expr, space: tuple[str, ...]) -> tuple[sympy.Expr, ...]:
    return (level, *(level.diff(coordinate(axis)) for axis in space))


def at_points(levels: tuple[sympy.Expr, ...], space: tuple[str, ...], points: Tensor) -> Tensor:
    """The values `(..., levels)` at `points` `(..., ≥ space)`."""
    found = _formulas(levels)(located_values(space, points[..., : len(space)]))
    return torch.stack([each.expand(points.shape[:-1]) for each in found], -1)


_formulas = functools.lru_cache(maxsize=1024)(Formulas)


def signs_at(levels: tuple[sympy.Expr, ...], space: tuple[str, ...], points: Tensor) -> Tensor:
    """`(..., levels)`: where each is positive."""
    return at_points(_steps(levels), space, points) > 0


@functools.lru_cache(maxsize=1024)
def _steps(levels: tuple[sympy.Expr, ...]) -> tuple[sympy.Expr, ...]:
    """A test of a distance is cheaper than its value."""
    return tuple(Where(each, 1, 0) if isinstance(each, Distance) else each for each in levels)


def is_ahead(level: sympy.Expr, space: tuple[str, ...], points: Floats) -> Flags:
    return signs_at((level,), space, torch.from_numpy(points))[:, 0].numpy()


def sides_of(
    level: sympy.Expr, space: tuple[str, ...], low: Floats, high: Floats
) -> tuple[Flags, Flags]:
    """In which boxes it is surely positive, and in which it may change sign."""
    ranges = dict(zip(map(coordinate, space), zip(low.T, high.T), strict=True))
    least, most = (np.broadcast_to(end, len(low)) for end in enclosure(level, ranges))
    return least > 0, ~(least > 0) & ~(most <= 0)


def level_test(
    level: sympy.Expr, domain: Domain, low: Floats, high: Floats, shift: Floats | float = 0.0
) -> Test:
    """As `inside_test`. Most boxes lie far from any one surface, and need no evaluation."""
    least, most = (end + shift for end in inset_boxes(domain.body, low, high))
    ahead, crossed = sides_of(level, domain.space, least, most)
    moves = np.broadcast_to(shift, low.shape)

    def test(boxes: Indices, points: Floats) -> Flags:
        found, near = ahead[boxes], crossed[boxes]
        own = boxes[near]
        held = (points[near] + moves[own]).clip(least[own], most[own])
        found[near] = is_ahead(level, domain.space, held)
        return found

    return test


def parted_coverage(
    domain: Domain, levels: Sequence[sympy.Expr], low: Floats, high: Floats, free: Sequence[int]
) -> tuple[Flags, Flags]:
    """Which boxes lie wholly in the region and on one side of each level, and which are cut."""
    whole, cut = np.ones(len(low), bool), np.zeros(len(low), bool)
    if not domain.is_box:
        whole, cut = coverage(inside_test(domain.body, low, high), low, high, free)
    for level in levels:
        crossed = sides_of(level, domain.space, *inset_boxes(domain.body, low, high))[1]
        whole, cut = whole & ~crossed, cut | (whole & crossed)
    return whole, cut
