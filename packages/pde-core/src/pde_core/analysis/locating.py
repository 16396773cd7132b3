"""Where one given function of the coordinates jumps or is narrow, found by bisection.

Interval arithmetic says which boxes may hide something, and only those are split.
"""

import functools
import itertools
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence

import numpy as np
import sympy

from pde_core.analysis.grading import COINCIDENT, Span
from pde_core.analysis.intervals import Interval, enclosure
from pde_core.geometry.arrays import Flags, Floats, lattice
from pde_core.symbols import Where, coordinate

Bounds = tuple[tuple[str, tuple[float, float]], ...]
"""Each coordinate with its interval."""

_MOST_BOXES = 20_000
_HALVINGS = 34
"""Nothing narrower than 6e-11 of an axis is looked for."""

_MOST_HALVED = 4
"""Axes at once. Each further axis of a function also halves the boxes that a search may hold."""

_STEEP = 0.25
"""A box is split while the function may vary in it by more than this share of its range."""

_CHANGE_PER_CELL = 0.6
"""The share of its range by which a function may change across a cell: five cells to a wave."""

_BOXES_ACROSS, _CELLS_ACROSS = 12, 4
"""A curved interface is outlined by this many boxes, and asks for this many cells."""

_NARROW = 1 / 4
"""What shows in cells of this share of an axis is no feature."""

_SEARCHES, _NEAR, _NEGLIGIBLE = 3, 1 / 200, 1e-4
"""A further search leaves out boxes under the share `_NEAR` of an axis, which lie on what was
found, and whatever holds a negligible share of that."""

_AT_A_POLE = 1e-4
"""The share of an axis that cells take where a function is infinite."""


@functools.lru_cache(maxsize=1024)
@np.errstate(all="ignore")
def locate(
    function: sympy.Expr, bounds: Bounds
) -> tuple[dict[str, list[float]], dict[str, list[Span]]]:
    """By axis, the edges and the narrow spans of `function`, which holds only coordinates."""
    limits = dict(bounds)
    edges: dict[str, list[float]] = {axis: [] for axis in limits}
    found: list[tuple[str, Span]] = []
    for level in dict.fromkeys(_levels(function)):
        if len(level.free_symbols) == 1:
            axis = next(iter(level.free_symbols)).name
            edges[axis] += roots(level, *limits[axis])
    for branch in sorted(function.atoms(Where), key=sympy.default_sort_key):
        if is_curved(branch) and branch.args[0] in _levels(function):
            found += _interface(branch.args[0], _Boxes(function, limits))
    for term in dict.fromkeys(_smooth_terms(function)):
        # The 1/r of polar coordinates is infinite on the axis, but the solution is smooth there.
        power = term.is_Pow and term.base.is_Symbol and term.exp.is_negative
        if not (power and limits[term.base.name][0] == 0):
            found += _waves(term, limits) or _bumps(_Boxes(term, limits, edges))
    spans: dict[str, list[Span]] = defaultdict(list)
    for axis, span in found:
        if span.size < _NARROW * (limits[axis][1] - limits[axis][0]):
            spans[axis].append(span)
    return edges, dict(spans)


def roots(level: sympy.Expr, low: float, high: float) -> list[float]:
    """Where a function of one coordinate starts or stops being positive, to round-off."""
    (symbol,), parts = level.free_symbols, 16
    left, right = np.array([low], float), np.array([high], float)
    for depth in range(15):
        ticks = np.linspace(left, right, parts + 1, axis=1)
        left, right = ticks[:, :-1].ravel(), ticks[:, 1:].ravel()
        least, most = enclosure(level, {symbol: (left, right)})
        kept = (least <= 0) & (most > 0)
        if parts**depth > 2**_HALVINGS or kept.sum() > _MOST_BOXES:
            kept = np.not_equal(*(enclosure(level, {symbol: (x, x)})[0] > 0 for x in (left, right)))
        left, right = left[kept][:_MOST_BOXES], right[kept][:_MOST_BOXES]
        if not len(left):
            break
    return [float(root) for root in right]


def is_curved(branch: Where) -> bool:
    """Whether it jumps on a surface that no one axis crosses squarely."""
    return len(branch.args[0].free_symbols) > 1 and not is_kink(branch)


def is_kink(branch: Where) -> bool:
    """Whether it is `abs`, `min` or `max`, which do not jump."""
    level, a, b = branch.args
    return bool(level in (a - b, b - a) or level == a == -b)


def _levels(node: sympy.Expr) -> Iterator[sympy.Expr]:
    """The tests that choose a value. A test inside a test only shapes that one."""
    if isinstance(node, Where):
        yield node.args[0]
    for argument in node.args[1:] if isinstance(node, Where) else node.args:
        yield from _levels(argument)


def _smooth_terms(node: sympy.Expr) -> Iterator[sympy.Expr]:
    """Parts to search apart, so that a low bump is not judged by a high background."""
    varying = [argument.free_symbols for argument in node.args if argument.free_symbols]
    apart = sum(map(len, varying)) == len(node.free_symbols)
    if node.is_Add or (node.is_Mul and apart):
        for argument in node.args:
            yield from _smooth_terms(argument)
    elif curved := [branch for branch in node.atoms(Where) if is_curved(branch)]:
        for side in (1, 2):
            yield from _smooth_terms(node.xreplace({each: each.args[side] for each in curved}))
    elif varying and not _is_flat(node):
        yield node


def _is_flat(node: sympy.Expr) -> bool:
    return node.is_number or (isinstance(node, Where) and all(map(_is_flat, node.args[1:])))


def _waves(term: sympy.Expr, limits: Mapping[str, tuple[float, float]]) -> list[tuple[str, Span]]:
    """A plane wave is equally narrow everywhere, and so needs no search."""
    if term.func not in (sympy.sin, sympy.cos):
        return []
    rates = {symbol.name: term.args[0].diff(symbol) for symbol in term.free_symbols}
    if not all(rate.is_number and rate for rate in rates.values()):
        return []
    return [
        (axis, Span(*limits[axis], 2 * _CHANGE_PER_CELL / abs(float(rates[axis]))))
        for axis in sorted(rates)
    ]


class _Boxes:
    """Boxes `(m, d)` in the coordinates of one function. None lies across an edge."""

    def __init__(
        self,
        function: sympy.Expr,
        limits: Mapping[str, tuple[float, float]],
        edges: Mapping[str, Sequence[float]] | None = None,
    ) -> None:
        self.function = function
        self.axes = [axis for axis in limits if function.has(coordinate(axis))]
        self.lengths = np.array([limits[axis][1] - limits[axis][0] for axis in self.axes])
        ticks = [np.unique([*limits[axis], *(edges or {}).get(axis, ())]) for axis in self.axes]
        self.most = _MOST_BOXES >> max(len(self.axes) - _MOST_HALVED, 0)
        inset = COINCIDENT * self.lengths
        self.low = lattice(*(each[:-1] for each in ticks)) + inset
        self.high = lattice(*(each[1:] for each in ticks)) - inset
        self.keep((self.high > self.low).all(axis=1))

    def bounds(self, expression: sympy.Expr, low: Floats, high: Floats) -> Interval:
        ranges = dict(zip(map(coordinate, self.axes), zip(low.T, high.T), strict=True))
        return tuple(np.broadcast_to(end, len(low)) for end in enclosure(expression, ranges))  # type: ignore[return-value]

    def variation(self, low: Floats, high: Floats) -> Floats:
        least, most = self.bounds(self.function, low, high)
        return np.asarray(most - least)

    def samples(self, offsets: Floats) -> Floats:
        """The function `(m, k)` at the same places `(k, d)` within each box."""
        points = self.low[:, None] + offsets * (self.high - self.low)[:, None]
        points = points.reshape(-1, len(self.axes))
        values = self.bounds(self.function, points, points)[0].reshape(len(self.low), len(offsets))
        return np.where(np.isfinite(values), values, np.nan)

    def keep(self, kept: Flags) -> None:
        self.low, self.high = self.low[kept], self.high[kept]

    def halve(self, along: Flags) -> None:
        """Split each box along the axes that its row of `along` `(m, d)` marks."""
        for axis in range(len(self.axes)):
            rows = along[:, axis]
            low, high = self.low[rows], self.high[rows]
            low[:, axis] = self.high[rows, axis] = (low[:, axis] + high[:, axis]) / 2
            self.low, self.high = np.vstack([self.low, low]), np.vstack([self.high, high])
            along = np.vstack([along, along[rows]])


def _bumps(boxes: _Boxes) -> Iterator[tuple[str, Span]]:
    """The highest first. A lower one elsewhere may hold as much, so the rest is searched again."""
    negligible = 0.0
    for _ in range(_SEARCHES):
        (low, high, changes), sizes = _resolved(boxes, negligible)
        for column, axis in enumerate(boxes.axes):
            own = sizes[:, column]
            octaves = np.floor(np.log2(own))
            for octave in np.unique(octaves[own < _NARROW * boxes.lengths[column]]):
                alike = octaves == octave
                size = float(own[alike].min())
                for start, stop in _runs(low[alike, column], high[alike, column], size):
                    yield axis, Span(start, stop, size)
        shares = (high - low) / boxes.lengths
        near = (shares < _NEAR).any(axis=1)
        if near.all() or not (sizes < _NEAR * boxes.lengths).any():
            return
        negligible = max(negligible, _NEGLIGIBLE * changes[near].max(1) @ shares[near].prod(1))
        boxes.low, boxes.high = low[~near], high[~near]


def _resolved(boxes: _Boxes, negligible: float) -> tuple[Floats, Floats]:
    """Split until no box may hold much of the function's range, or more than a `negligible` mean.

    Returns their corners and the changes across them `(3, m, d)`, and the cells that they ask for.
    """
    count = len(boxes.axes)
    ends = np.vstack([(1 + sign * np.eye(count)) / 2 for sign in (-1, 1)])
    leaves, least, most, pole = [], np.inf, -np.inf, False
    for depth in range(_HALVINGS + 1):
        values = boxes.samples(ends)
        least = np.fmin.reduce(values, None, initial=least)
        most = np.fmax.reduce(values, None, initial=most)
        variation = boxes.variation(boxes.low, boxes.high)
        weighty = variation * ((boxes.high - boxes.low) / boxes.lengths).prod(1) > negligible
        steep = weighty & (variation > _STEEP * (most - least) + COINCIDENT * abs(most))
        if count > _MOST_HALVED:  # there is no room for all, so follow those that may vary most
            steep[np.argsort(-np.where(steep, variation, 0))[boxes.most :]] = False
        last = depth == _HALVINGS or steep.sum() > boxes.most
        changes = np.nan_to_num(abs(values[:, count:] - values[:, :count]))
        changes[~weighty & (depth == 0)] = 0  # the tail of a bump that was found before
        leaves.append(np.stack([boxes.low, boxes.high, changes])[:, ~steep | last])
        if last or not steep.any():
            pole = depth == _HALVINGS and steep.any()
            break
        boxes.keep(steep)
        # Split along the axes whose narrowing would tighten the bounds most.
        middle, gains = (boxes.low + boxes.high) / 2, []
        for pinned in np.eye(count, dtype=bool):
            narrowed = (np.where(pinned, middle, end) for end in (boxes.low, boxes.high))
            gains.append(variation[steep] - boxes.variation(*narrowed))
        gain = np.column_stack(gains)
        ranks = np.argsort(np.argsort(-gain, axis=1), axis=1)
        boxes.halve(~(gain < gain.max(axis=1, keepdims=True) / 2) & (ranks < _MOST_HALVED))
    low, high, changes = found = np.concatenate(leaves, axis=1)
    sizes = np.where(
        changes > 0, _CHANGE_PER_CELL * (most - least) / changes * (high - low), np.inf
    )
    return found, np.maximum(sizes, _AT_A_POLE * boxes.lengths) if pole else sizes


def _interface(level: sympy.Expr, boxes: _Boxes) -> Iterator[tuple[str, Span]]:
    """Close in on the zeros of `level`, until samples see what the bounds say is there."""
    corners = np.array([*itertools.product((0.0, 1.0), repeat=len(boxes.axes))])
    own = np.array([level.has(coordinate(axis)) for axis in boxes.axes])
    for _ in range(_HALVINGS):
        least, most = boxes.bounds(level, boxes.low, boxes.high)
        boxes.keep((least <= 0) & (most > 0) & (boxes.variation(boxes.low, boxes.high) > 0))
        if not len(boxes.low):
            return
        widths = boxes.high[0] - boxes.low[0]
        runs = [_runs(low, high, w / 2) for low, high, w in zip(boxes.low.T, boxes.high.T, widths)]
        shortest = np.array([min(stop - start for start, stop in each) for each in runs])
        if len(boxes.low) > boxes.most:
            break
        values, blurred = boxes.samples(corners), shortest < _BOXES_ACROSS * widths
        seen = np.fmax.reduce(values, 1) - np.fmin.reduce(values, 1)
        thin = np.mean(seen > _STEEP * boxes.variation(boxes.low, boxes.high)) < _STEEP
        if not (thin or blurred[own].any()):
            break
        # A test on other coordinates may hide the jump as well.
        along = (blurred & own) if blurred[own].any() and not thin else own | thin
        boxes.halve(np.broadcast_to(along, boxes.low.shape))
    else:
        return  # the level only touches zero
    for column in np.flatnonzero(own):
        # Boxes that had to be far smaller than the outline show a thin layer.
        layered = shortest[column] > 4 * _BOXES_ACROSS * widths[column]
        for start, stop in runs[column]:
            size = widths[column] / 2 if layered else (stop - start) / _CELLS_ACROSS
            yield boxes.axes[column], Span(start, stop, float(size))


def _runs(low: Floats, high: Floats, gap: float) -> list[tuple[float, float]]:
    """The union of intervals, with gaps under `gap` closed."""
    order = np.argsort(low)
    low, high = low[order], np.maximum.accumulate(high[order])
    breaks = np.flatnonzero(low[1:] > high[:-1] + gap)
    return list(zip(low[[0, *breaks + 1]].tolist(), high[[*breaks, -1]].tolist(), strict=True))
