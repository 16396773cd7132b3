"""The first tree: cut on every plane where something jumps, and graded towards what is narrow.

Refinement follows the residual, which shows only what the points of a box can see.
"""

import itertools
import math
from collections.abc import Iterator, Mapping, Sequence

import attrs
import numpy as np
import sympy

from affine_fourier import BoxTree
from pde_core.analysis.features import Features, inner_expressions, place_tests
from pde_core.analysis.given import given_parts, on_piece, side_of
from pde_core.analysis.grading import Span
from pde_core.analysis.integration import fixed_parts
from pde_core.analysis.levels import outline
from pde_core.analysis.locating import locate
from pde_core.analysis.surfaces import curved_levels, sharp_points, taken_apart
from pde_core.geometry.arrays import Flags, Floats, Indices, lengths
from pde_core.geometry.landmarks import find_corners
from pde_core.problem import Problem
from pinn_solver.patchwork.flow_layers import FlowLayers

CELLS_PER_BOX = 6
"""A box sees as much as this many of the cells that features are measured in."""

FINEST = 1e-9
"""No box is cut below this share of an axis."""

_GRADING = 3.0
"""A box may be this many times as wide as its distance from a feature."""

_FOR_A_FLOW = ((1.5, 1), (_GRADING, 1), (_GRADING, 2), (_GRADING, 4))
"""The same for a flow's layers, with a factor on their widths. The first that fits is taken."""

_MOST_FOR_A_FLOW, _MORE_FOR_A_FLOW = 700, 1.2
"""They fit in so many boxes, or so many times those without them. More leave no room to refine."""

_LAYER = 20
"""A box holds a layer that asks for cells this many times smaller."""

_NARROW = 1 / 8
_AT_A_CORNER = 1 / 128
"""The share of the smallest shape that boxes take at each of two corners that jut inwards."""

_FLAT = (0.0, 0.0, 0.8, 0.6)
"""By dimensions, the least length of the mean normal of the walls in a box: 0.9 for a quadrant."""

_SMALLEST = (1.0, 1.0, 1 / 64, 1 / 8)
"""The share of its shape below which a box is left as it is, whatever its walls."""

_CELLS_OF_AN_OUTLINE = 4
"""The same for a surface inside the domain, in the cells in which it was found."""

_CELLS_OF_A_SMALL_PART = 8
"""No box is wider than so many of those, where they had to be smaller than usual."""

_MOST_BOXES = (0, 4000, 3000, 600, 120)
"""By the number of coordinates: what one fit can take in about half a minute."""


@attrs.frozen(eq=False)
class _Region:
    """Between `low` and `high` `(d,)`, boxes are no wider than `widths`, or are cut on `plane`."""

    low: Floats
    high: Floats
    widths: Floats
    plane: tuple[int, float] | None = None
    grading: float = _GRADING


class Seeds:
    """What a tree must show. Along `axes`: the coordinates, or those of space alone."""

    def __init__(
        self,
        problem: Problem,
        features: Features,
        variables: Mapping[sympy.Symbol, float],
        axes: Sequence[str],
        starting: bool = True,
        flow: FlowLayers | None = None,
    ) -> None:
        """Unless `starting`, they leave out the features of the start."""
        self._domain, self._axes = problem.domain, list(axes)
        self._low, self._high = np.array(list(problem.domain.bounds.values())).T
        numbers = {symbol: sympy.Float(value) for symbol, value in variables.items()}
        regions = [
            region
            for piece, expression in _given(problem)
            if starting or piece != "initial"
            for part in given_parts(on_piece(expression.xreplace(numbers), problem.domain, piece))
            for term in sympy.Add.make_args(part)
            if term.free_symbols
            for region in self._of_term(term, piece)
        ]
        self._of_flow = [*map(self._region, flow.spans())] if flow else []
        if not (problem.domain.timed or (flow and flow.are_thin)):
            regions += self._layers(features)
        regions += self._corners()
        # No rule may have a point source or a corner within its box.
        for at in sharp_points(problem):
            spans = {axis: Span(position, position, math.inf) for axis, position in at.items()}
            cuts = [(column, at[axis]) for column, axis in enumerate(axes) if axis in at]
            regions += [self._region(spans, plane) for plane in cuts]
        self._outlines = [outline(level, problem.domain) for level in curved_levels(problem)]
        self._cuts = [region for region in regions if region.plane]
        self._sizes = [region for region in regions if not region.plane]
        self.complete = True
        """Whether every tree could show all of it."""

    def _region(self, spans: Mapping[str, Span], plane: tuple[int, float] | None = None) -> _Region:
        low, high = np.full((2, len(self._low)), np.inf) * [[-1], [1]]
        widths = np.full(len(low), np.inf)
        for column, axis in enumerate(self._axes):
            if axis in spans:
                low[column], high[column], widths[column] = spans[axis]
        return _Region(low, high, widths, plane)

    def _of_term(self, term: sympy.Expr, piece: str) -> Iterator[_Region]:
        domain = self._domain
        edges, spans = locate(term, tuple(domain.bounds.items()))
        side = side_of(domain, piece)
        wall = {side[0]: Span(side[1], side[1], math.inf)} if side else {}
        narrow: dict[str, list[Span]] = {}
        for column, axis in enumerate(self._axes):
            low, high = domain.bounds[axis]
            inner = sorted(e for e in edges[axis] if min(e - low, high - e) > FINEST * (high - low))
            yield from (self._region(wall, (column, edge)) for edge in inner)
            found = [Span(a, b, CELLS_PER_BOX * size) for a, b, size in spans.get(axis, ())]
            gaps = itertools.pairwise([low, *inner, high])
            found += [
                Span(a, b, 1.01 * (b - a))
                for a, b in gaps
                if FINEST < (b - a) / (high - low) < _NARROW
            ]
            if found:
                narrow[axis] = found
        for choice in itertools.product(*narrow.values()) if narrow else ():
            chosen = dict(zip(narrow, choice, strict=True))
            if (
                side
                and side[0] != "t"
                and (sizes := [s.size for a, s in chosen.items() if a != "t"])
            ):
                chosen[side[0]] = Span(side[1], side[1], min(sizes))
            yield self._region(wall | chosen)

    def _layers(self, features: Features) -> Iterator[_Region]:
        """An unresolved layer spoils the answer everywhere, and so hides where it is."""
        thin = {
            axis: [
                span for span in features[axis].layers if _LAYER * span.size < features[axis].length
            ]
            for axis in self._axes
        }
        for axis, layers in thin.items():
            # Where other axes have features too, these are points, or would cut up the whole box.
            if not any(features[other].edges or thin[other] for other in thin if other != axis):
                yield from (
                    self._region({axis: Span(a, b, _LAYER * size)}) for a, b, size in layers
                )

    def _corners(self) -> Iterator[_Region]:
        body = self._domain.body
        corners = find_corners(body)
        for corner in corners:
            smallest = min(float((s.high - s.low).max()) for s in body.shapes.values())
            size = smallest * _AT_A_CORNER * max(len(corners) / 2, 1)
            spans = {axis: Span(at, at, size) for axis, at in zip(self._domain.space, corner.tip)}
            yield self._region(spans)
            yield from (self._region(spans, plane) for plane in enumerate(corner.tip))

    def first(self, boxes: int, share: float) -> BoxTree:
        """At least `boxes` boxes, about as wide as long in space."""
        plain, needed, complete = self._first(boxes, share), self._sizes, self.complete
        for grading, factor in _FOR_A_FLOW if self._of_flow else ():
            self._sizes = needed + [
                attrs.evolve(region, widths=factor * region.widths, grading=grading)
                for region in self._of_flow
            ]
            tree, self._sizes, self.complete = self._first(boxes, share), needed, complete
            if len(tree) <= max(_MOST_FOR_A_FLOW, _MORE_FOR_A_FLOW * len(plain)):
                return tree
        return plain

    def _first(self, boxes: int, share: float) -> BoxTree:
        domain, space = self._domain, len(self._domain.space)
        tree = self._cut(self._walled(BoxTree.over(self._low, self._high), share, False), _NARROW)
        periodic = np.array([axis in domain.periodic for axis in self._axes], bool)
        extent = (self._high - self._low)[: len(self._axes)]
        shape = np.where(np.arange(len(extent)) < space, extent / max(extent[:space], default=1), 1)
        counts = np.where(periodic, 2, 1)
        while counts.size and counts.prod() < boxes:
            counts[(shape / counts).argmax()] *= 2
        widest = np.append(1.3 * extent / counts, [np.inf] * (len(self._low) - len(extent)))
        while (wide := tree.high - tree.low > widest).any():
            tree = tree.halved(wide, share)
        return self._walled(self.shown(tree, share), share, True)

    def shown(self, tree: BoxTree, share: float) -> BoxTree:
        """`tree`, refined until it shows every feature."""
        while (wide := self.too_wide(tree.low, tree.high)).any():
            # Planes near the middle come first, so that they leave no slivers.
            finer = self._cut(tree, _NARROW)
            finer = finer if len(finer) > len(tree) else tree.halved(wide, share)
            if len(finer) > _MOST_BOXES[len(self._low)]:
                self.complete = False
                break
            tree = finer
        return self._cut(tree, 0.0)

    def too_wide(self, low: Floats, high: Floats) -> Flags:
        """`(boxes, d)`: along which axes each box would miss something."""
        extent, space = self._high - self._low, len(self._domain.space)
        allowed = np.full(low.shape, np.inf)
        for region in self._sizes:
            gaps = np.maximum(region.low - high, low - region.high).clip(min=0)
            for column, axis in enumerate(self._axes):
                if axis in self._domain.periodic:
                    around = np.maximum(high, region.high) - np.minimum(low, region.low)
                    gaps[:, column] = np.minimum(
                        gaps[:, column], (extent - around)[:, column].clip(min=0)
                    )
            distances = gaps.copy()
            distances[:, :space] = lengths(gaps[:, :space])[:, None]
            allowed = np.minimum(allowed, np.maximum(region.widths, region.grading * distances))
        return np.asarray(high - low > np.maximum(allowed, FINEST * extent))

    def holds(self, tree: BoxTree, nodes: Indices) -> Flags:
        """Which of `nodes` must stay cut in two."""
        low, high, axes = tree.lows[nodes], tree.highs[nodes], tree.axes[nodes]
        rows, cuts = np.arange(len(nodes)), tree.highs[tree.children[nodes, 0], axes]
        planes = {region.plane for region in self._cuts}
        periodic = np.array([axis in self._domain.periodic for axis in self._domain.coordinates])
        too_wide = self.too_wide(low, high) | (periodic & (high - low >= self._high - self._low))
        on_plane = np.array([each in planes for each in zip(axes, cuts)], bool)
        return np.asarray(too_wide[rows, axes] | on_plane)

    def _cut(self, tree: BoxTree, margin: float) -> BoxTree:
        """On the planes that pass through a box, clear of its sides by this share of it."""
        for region in self._cuts:
            assert region.plane is not None
            axis, at = region.plane
            clear = np.maximum(
                margin * (tree.high - tree.low)[:, axis],
                1e-3 * FINEST * (self._high - self._low)[axis],
            )
            crossed = (tree.low[:, axis] + clear < at) & (at < tree.high[:, axis] - clear)
            crossed &= ((tree.low <= region.high) & (tree.high >= region.low)).all(axis=1)
            if crossed.any():
                tree = tree.split(np.flatnonzero(crossed), axis, at)
        return tree

    def _walled(self, tree: BoxTree, share: float, curved: bool) -> BoxTree:
        """Cut on flat walls and inner surfaces. If `curved`, also where they bend."""
        body, space = self._domain.body, len(self._domain.space)
        if not body.is_box:
            rules = [patch.quadrature(1) for patch in body.patches]
            points, normals, weights = map(np.concatenate, zip(*rules, strict=True))
            spans = [(patch.face.high - patch.face.low).max() for patch in body.patches]
            smallest = _SMALLEST[space] * np.repeat(spans, [len(rule[0]) for rule in rules])
            tree = self._flattened(tree, share, points, normals, weights * curved, smallest)
        for each in (each for each in self._outlines if len(each.points)):
            weights = np.full(len(each.points), float(curved))
            smallest = _CELLS_OF_AN_OUTLINE * each.spacing
            tree = self._flattened(tree, share, each.points, each.normals, weights, smallest)
            # A part that is small or thin would slip between the lines of a larger box.
            fine = (each.spacings < each.spacing) & curved
            points, widest = each.points[fine], _CELLS_OF_A_SMALL_PART * each.spacings[fine]
            while fine.any():
                boxes, widths = _owners(tree, points), tree.high - tree.low
                wide = np.zeros(widths.shape, bool)
                np.logical_or.at(wide[:, :space], boxes, widths[boxes, :space] > widest[:, None])
                self.complete &= len(tree) < _MOST_BOXES[len(self._low)]
                if not (wide.any() and self.complete):
                    break
                tree = tree.halved(wide, share)
        return tree

    def _flattened(
        self,
        tree: BoxTree,
        share: float,
        points: Floats,
        normals: Floats,
        weights: Floats,
        smallest: Floats | float,
    ) -> BoxTree:
        """Cut where a surface is flat, and until what has `weights` faces one way in each box."""
        body, space = self._domain.body, len(self._domain.space)
        while len(tree) < _MOST_BOXES[len(self._low)]:
            boxes = _owners(tree, points)
            low, high = tree.low[boxes, :space], tree.high[boxes, :space]
            within = np.minimum(points - low, high - points).min(axis=1) > 2 * body.slack
            flat = np.flatnonzero(within & (abs(normals).max(axis=1) > 1 - 1e-12))
            if len(flat):
                chosen, first = np.unique(boxes[flat], return_index=True)
                axes = abs(normals[flat[first]]).argmax(axis=1)
                tree = tree.split(chosen, axes, points[flat[first], axes])
                continue
            areas = weights * (within & ((high - low).max(axis=1) > smallest))
            means = np.column_stack([np.bincount(boxes, areas * n, len(tree)) for n in normals.T])
            bent = np.linalg.norm(means, axis=1) < _FLAT[space] * np.bincount(
                boxes, areas, len(tree)
            )
            if not bent.any():
                break
            widths = tree.high - tree.low
            widths[:, space:] = 0
            tree = tree.halved(bent[:, None] & (widths > 0.6 * widths.max(1, keepdims=True)), share)
        return tree


def _owners(tree: BoxTree, points: Floats) -> Indices:
    """The box of each point in space, at the first instant."""
    padded = np.hstack([points, np.tile(tree.lows[0, points.shape[1] :], (len(points), 1))])
    nodes, rows, axes = np.zeros(len(points), np.intp), np.arange(len(points)), tree.axes
    cuts = tree.highs[tree.children[:, 0], axes]
    while (tree.children[nodes, 0] != nodes).any():
        nodes = tree.children[nodes, (padded[rows, axes[nodes]] > cuts[nodes]).astype(np.intp)]
    return np.searchsorted(tree.leaves, nodes)


def _given(problem: Problem) -> Iterator[tuple[str, sympy.Expr]]:
    """Each expression of the problem, with the piece on which it holds, or ""."""
    yield from (("", each) for e in problem.equations for each in taken_apart(e.residual, problem))
    yield from (("", each) for each in inner_expressions(problem))
    over_region = (each for each in problem.integrals if len(each.axes) > 1)
    yield from (("", part) for each in over_region for part in fixed_parts(each))
    for condition in problem.conditions:
        yield from ((piece, condition.residual) for piece in condition.place.masks)
    for key in dict.fromkeys(condition.place.name for condition in problem.conditions):
        yield from place_tests(problem, key)
