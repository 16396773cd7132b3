"""Gauss rules on the part of a box that lies in a region, from the region's inside test alone.

The axes are integrated one inside the other. Each line is broken where the boundary crosses it, or
crosses an edge of the slice that it sweeps, so that every piece is smooth (Saye, 2015).
"""

import functools
from collections.abc import Callable, Sequence

import attrs
import numpy as np

from pde_core.geometry.arrays import Flags, Floats, Indices, gauss, lattice, lengths, runs
from pde_core.geometry.body import Body

_SAMPLES, _HALVINGS = 9, 22
"""Crossings are sought between this many points of a line, and found to 3e-8 of its length."""

_INSET, _MOST_INSET = 1e-6, 0.01
"""The shares of a box by which tests keep off its sides, on which a flat wall may lie."""

_OFF_ENDS, _SECTIONS, _MOST_JUNCTIONS = 1e-4, (16,) * 4, 3
"""Junctions are sought but for this share at each end of a piece, in rounds of so many parts."""

Test = Callable[[Indices, Floats], Flags]
"""Whether points `(n, space)` of these boxes `(n,)` are inside."""


@attrs.frozen(eq=False)
class Nodes:
    """Points `(n, space)` with their weights, and the number of the box or face of each."""

    owners: Indices
    points: Floats
    weights: Floats
    normals: Floats | None = None

    def where(self, kept: Flags) -> "Nodes":
        normals = None if self.normals is None else self.normals[kept]
        return Nodes(self.owners[kept], self.points[kept], self.weights[kept], normals)

    @classmethod
    def joined(cls, parts: Sequence["Nodes"]) -> "Nodes":
        columns = zip(*(attrs.astuple(part, recurse=False) for part in parts), strict=True)
        return cls(*(np.concatenate(each) for each in columns if each[0] is not None))


@functools.cache
def unit_rule(count: int, dimensions: int) -> tuple[Floats, Floats]:
    """Gauss points `(count ** dimensions, dimensions)` of the unit cube, and their weights."""
    nodes, weights = gauss(np.array([0.0, 1.0]), count)
    return lattice(*[nodes] * dimensions), lattice(*[weights] * dimensions).prod(axis=1)


def insets(body: Body, low: Floats, high: Floats) -> Floats:
    width = high - low
    return np.asarray(np.clip(2 * body.slack, _INSET * width, _MOST_INSET * width))


def inset_boxes(body: Body, low: Floats, high: Floats) -> tuple[Floats, Floats]:
    inset = insets(body, low, high)
    return low + inset, high - inset


def inside_test(body: Body, low: Floats, high: Floats, shift: Floats | float = 0.0) -> Test:
    """For points that are held within their boxes, and then moved by `shift` `(boxes, space)`."""
    least, most = (end + shift for end in inset_boxes(body, low, high))
    moves = np.broadcast_to(shift, low.shape)
    return lambda boxes, points: body.inside(
        (points + moves[boxes]).clip(least[boxes], most[boxes])
    )


def shares_of(normals: Floats, axis: int) -> Floats:
    """The area of a surface that each line along `axis` stands for, over the line's own weight.

    Each direction takes the share n⁴ / Σ n⁴ of the surface, which vanishes where it grazes.
    """
    return np.asarray(abs(normals[:, axis]) ** 3 / (normals**4).sum(axis=1).clip(min=0.1))


def coverage(test: Test, low: Floats, high: Floats, free: Sequence[int]) -> tuple[Flags, Flags]:
    """Which boxes lie wholly inside, and which in part. They extend along the `free` axes."""
    unit = np.zeros((_SAMPLES ** len(free), low.shape[1]))
    unit[:, list(free)] = lattice(*[np.linspace(0, 1, _SAMPLES)] * len(free))
    points = (low[:, None] + unit * (high - low)[:, None]).reshape(-1, low.shape[1])
    found = test(np.arange(len(low)).repeat(len(unit)), points).reshape(len(low), len(unit))
    whole = np.asarray(found.all(axis=1))
    return whole, found.any(axis=1) & ~whole


def whole_rule(low: Floats, high: Floats, boxes: Indices, free: Sequence[int], count: int) -> Nodes:
    nodes, weights = unit_rule(count, len(free))
    unit = np.zeros((len(nodes), low.shape[1]))
    unit[:, list(free)] = nodes
    width = (high - low)[boxes]
    points = (low[boxes, None] + unit * width[:, None]).reshape(
        len(boxes) * len(unit), low.shape[1]
    )
    sizes = width[:, list(free)].prod(axis=1)
    return Nodes(boxes.repeat(len(unit)), points, np.outer(sizes, weights).ravel())


def broken_rule(
    tests: Sequence[Test],
    low: Floats,
    high: Floats,
    boxes: Indices,
    free: Sequence[int],
    count: int,
    junctions: bool = False,
) -> tuple[Nodes, Nodes, Indices]:
    """A rule over `boxes` in pieces on which no test changes, and where its lines cross walls.

    The lines run along the last of `free`. Each crossing has the weight of its line, and comes
    with the number of its test. With `junctions`, slices also break where two surfaces meet.
    """
    nodes = crossed = Nodes(boxes, low[boxes], np.ones(len(boxes)))
    roots, masses = unit_rule(count, 1)
    tested = np.zeros(len(boxes), np.intp)
    for level, axis in enumerate(free):
        inner, owners = list(free[level + 1 :]), nodes.owners
        width, numbers = (high - low)[owners], np.arange(len(owners))
        corners = lattice(*[np.array([0.0, 1.0])] * len(inner))
        line = numbers.repeat(len(corners))
        starts = nodes.points[line]
        starts[:, inner] += np.tile(corners, (len(owners), 1)) * width[line][:, inner]
        found = [_crossings(test, owners[line], starts, axis, width[line, axis]) for test in tests]
        hits, shares = (np.concatenate(each) for each in zip(*found, strict=True))
        hits, tested = line[hits], np.arange(len(tests)).repeat([len(each) for each, _ in found])
        crossed = _along(nodes, hits, axis, shares * width[hits, axis], 1.0)
        line = np.concatenate([numbers, numbers, hits])
        breaks = np.concatenate([0.0 * numbers, 0.0 * numbers + 1, shares])
        line, first, last = _between(line, breaks)
        if junctions and len(inner) == 1:
            ends = _along(nodes, line, axis, first * width[line, axis], 1.0)
            spans = (last - first) * width[line, axis]
            turns, shares = _junctions(tests, ends, axis, spans, inner[0], high - low)
            breaks = np.concatenate([first, last, first[turns] + shares * (last - first)[turns]])
            line, first, last = _between(np.concatenate([line, line, line[turns]]), breaks)
        span = width[line, axis, None]
        sizes = (last - first)[:, None] * span
        offsets = first[:, None] * span + sizes * roots[:, 0]
        nodes = _along(nodes, line.repeat(count), axis, offsets.ravel(), (sizes * masses).ravel())
    return nodes, crossed, tested


def _between(lines: Indices, breaks: Floats) -> tuple[Indices, Floats, Floats]:
    """The pieces between the `breaks` of each line: their lines, starts and ends."""
    order = np.lexsort((breaks, lines))
    lines, breaks = lines[order], breaks[order]
    pieces = np.flatnonzero((np.diff(lines) == 0) & (np.diff(breaks) > 10 * _INSET))
    return lines[pieces], breaks[pieces], breaks[pieces + 1]


def _junctions(
    tests: Sequence[Test], starts: Nodes, axis: int, spans: Floats, across: int, widths: Floats
) -> tuple[Indices, Floats]:
    """Where, along `spans` from `starts`, the lines `across` meet the tests in another order."""

    def orders(pieces: Indices, shares: Floats) -> Floats:
        """One number for each line, which tells any two orders apart."""
        lines = _along(starts, pieces, axis, shares * spans[pieces], 1.0)
        reach = widths[lines.owners, across]
        found = [_crossings(test, lines.owners, lines.points, across, reach) for test in tests]
        hits, places = (np.concatenate(each) for each in zip(*found, strict=True))
        numbers = np.arange(len(tests)).repeat([len(each) for each, _ in found])
        ranks = runs(np.bincount(hits, minlength=len(pieces)))[1]
        codes = np.sqrt(2 + numbers[np.lexsort((places, hits))] + np.pi * ranks)
        return np.bincount(np.sort(hits), codes, len(pieces)).astype(float)

    pieces = np.arange(len(spans))
    shares, step = np.full(len(spans), _OFF_ENDS), np.array(1 - 2 * _OFF_ENDS)
    for parts in (1, *_SECTIONS):
        if not len(pieces):
            break
        step /= parts
        ticks = shares[:, None] + step * np.arange(parts + 1)
        found = orders(pieces.repeat(parts + 1), ticks.ravel()).reshape(ticks.shape)
        rows, before = np.nonzero(found[:, 1:] != found[:, :-1])
        # Surfaces that coincide swap places at random, so a piece keeps only so many.
        kept = runs(np.bincount(pieces[rows]))[1] < _MOST_JUNCTIONS
        pieces, shares = pieces[rows][kept], ticks[rows, before][kept]
    return pieces, shares + step / 2


def _along(
    nodes: Nodes, lines: Indices, axis: int, offsets: Floats, weights: Floats | float
) -> Nodes:
    points = nodes.points[lines]
    points[:, axis] += offsets
    return Nodes(nodes.owners[lines], points, nodes.weights[lines] * weights)


def _crossings(
    test: Test, boxes: Indices, starts: Floats, axis: int, spans: Floats
) -> tuple[Indices, Floats]:
    """For each change of `test` along the lines: the line, and the share of it."""

    def at(lines: Indices, shares: Floats) -> Flags:
        points = starts[lines]
        points[:, axis] += shares * spans[lines]
        return test(boxes[lines], points)

    ticks = np.linspace(0, 1, _SAMPLES)
    found = at(np.arange(len(boxes)).repeat(_SAMPLES), np.tile(ticks, len(boxes)))
    found = found.reshape(len(boxes), _SAMPLES)
    lines, before = np.nonzero(found[:, 1:] != found[:, :-1])
    shares, step, state = ticks[before], ticks[1], found[lines, before]
    for _ in range(_HALVINGS if len(lines) else 0):
        step /= 2
        shares = shares + step * (at(lines, shares + step) == state)
    return lines, shares + step / 2


def on_boundary(body: Body, points: Floats, reach: Floats) -> tuple[Indices, Floats, Floats]:
    """The patch within `reach` of each point, or −1, with its nearest point and the normal."""
    chosen, least = np.full(len(points), -1), reach.copy()
    feet, normals = points.copy(), np.zeros_like(points)
    for number, patch in enumerate(body.patches):
        margin = reach[:, None]
        within = (points >= patch.face.low - margin) & (points <= patch.face.high + margin)
        if not len(near := np.flatnonzero(within.all(axis=1))):
            continue
        found, outwards = patch.face.nearest(points[near])
        gaps, outwards = lengths(found - points[near]), patch.sign * outwards
        better = gaps < least[near]
        if patch.test is not None and better.any():
            better[better] = patch.test(found[better], outwards[better])
        rows = near[better]
        chosen[rows], least[rows] = number, gaps[better] - body.slack
        feet[rows], normals[rows] = found[better], outwards[better]
    return chosen, feet, normals
