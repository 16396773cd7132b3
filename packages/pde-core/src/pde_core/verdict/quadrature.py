"""Points and weights that follow a problem's features, and owe nothing to any method's grid."""

import functools
import math
from collections.abc import Mapping, Sequence

import attrs
import numpy as np
import sympy
import torch
from torch import Tensor

from pde_core.analysis.blurring import blurred, width
from pde_core.analysis.features import Features
from pde_core.analysis.grading import AxisFeatures, Grading, Span
from pde_core.analysis.levels import is_ahead, level_test, parted_coverage, sides_of
from pde_core.analysis.surfaces import curved_levels, hidden_planes
from pde_core.formulas import evaluate
from pde_core.geometry import Domain, Place, Stream
from pde_core.geometry.arrays import Flags, Floats, gauss, lattice
from pde_core.geometry.cut_boxes import Nodes, broken_rule, inside_test, whole_rule
from pde_core.geometry.patches import Patch
from pde_core.geometry.places import masked
from pde_core.inner import Jump
from pde_core.running import OnGrid, Solution
from pde_core.runtime.parameters import middles
from pde_core.statement import Problem

_CHUNK = 1 << 16
_SCATTERED = 1 << 16
_MOST_NODES = 400_000
_ROUGH_SHARE = 8
"""Above three dimensions a rough rule has this many times fewer points, and so errs the more."""

_FINER = 3
"""On a line or a plane, panels are this many times smaller than a feature asks."""

_INWARDS = 1e-9
"""A wall takes its material this share of its coordinates' size within the region."""

_PULSES = 2
"""The middles of this many of the shortest features are always among the instants."""


@attrs.frozen
class _Panels:
    least: int
    growth: float
    order: int
    depth: float
    """The share of the axis that a panel takes at an end or edge, where a flux may be singular."""


_PANELS = (
    _Panels(1, 1, 1, 1),
    _Panels(1024, 0.5, 4, 1e-9),
    _Panels(24, 0.9, 3, 1e-5),
    _Panels(8, 1.2, 3, 1),
)
"""By the number of axes to integrate along: some 5,000, 20,000 and 100,000 nodes."""


@attrs.frozen(eq=False)
class Rule:
    """A weighted sum over `points` `(n, space)` is an integral in the plane, with no 2πr."""

    points: Tensor
    weights: Tensor
    normals: Tensor | None = None
    widths: Tensor | None = None
    """`(n, space)`: the box that each point stands for, in a product rule."""
    gaps: Tensor | None = None
    """`(n, coordinates)`: on a surface inside the domain, the steps to the side ahead."""
    is_sequence: bool = False
    """Whether its points are quasi-random, so that the first of them make a rule too."""

    def thinned(self, most: int) -> "Rule":
        """With no more points than that, if it is a sequence."""
        if not self.is_sequence:
            return self
        weights = self.weights[:most]
        return Rule(self.points[:most], weights * self.weights.sum() / weights.sum())

    def values(
        self,
        problem: Problem,
        expressions: Sequence[sympy.Expr],
        solution: Solution | None,
        times: Floats | float | None,
    ) -> Tensor:
        """`(*shape of times, n, len(expressions))`, with any parameters at their middles."""
        domain, count = problem.domain, len(self.points)
        moments = torch.tensor(np.ravel(0.0 if times is None else times))
        held = moments.new_tensor([*middles(domain).values()])
        if self.widths is not None:
            expressions = [blurred(sympy.S.One * each) for each in expressions]
        parts = []
        for numbers in torch.arange(len(moments) * count).split(_CHUNK):
            rows, time = numbers % count, moments[numbers // count, None]
            points = torch.cat([self.points[rows], held.expand(len(rows), -1), time], 1)
            normals = None if self.normals is None else self.normals[rows]
            sizes = () if self.widths is None else self.widths[rows].unbind(1)
            given = dict(zip(map(width, domain.space), sizes))
            points = points[:, : len(domain.coordinates)]
            if self.gaps is None:
                parts.append(evaluate(problem, expressions, points, solution, normals, given))
            else:
                sides = points + self.gaps[rows], points - self.gaps[rows]
                parts.append(_between(problem, expressions, sides, solution, normals))
        return torch.cat(parts).detach().view(*np.array(times).shape, count, len(expressions))


def _between(
    problem: Problem,
    expressions: Sequence[sympy.Expr],
    sides: tuple[Tensor, Tensor],
    solution: Solution | None,
    normals: Tensor | None,
) -> Tensor:
    """The means over the points ahead of a surface and those behind it, with their jumps."""
    expressions = [sympy.S.One * each for each in expressions]
    marks = {jump: sympy.Dummy(real=True) for each in expressions for jump in each.atoms(Jump)}
    jumped, marked = [j.args[0] for j in marks], [each.xreplace(marks) for each in expressions]
    given = {}
    if marks:
        ahead, behind = (evaluate(problem, jumped, each, solution, normals) for each in sides)
        given = dict(zip(marks.values(), (ahead - behind).T, strict=True))
    ahead, behind = (evaluate(problem, marked, each, solution, normals, given) for each in sides)
    return (ahead + behind) / 2


def sharp_levels(problem: Problem, solution: Solution | None) -> tuple[sympy.Expr, ...]:
    """The curved surfaces at which a rule must break. A grid has blurred them."""
    sharp = not isinstance(solution, OnGrid) and len(problem.domain.space) <= 3
    return curved_levels(problem) + hidden_planes(problem) if sharp else ()


def interior_rule(
    domain: Domain,
    features: Features,
    fixed: Mapping[str, float],
    rough: bool = False,
    levels: Sequence[sympy.Expr] = (),
) -> Rule:
    """Along the axes that are not `fixed`. A `rough` rule differs enough to show the error."""
    free = [axis for axis in domain.space if axis not in fixed]
    if levels and free:
        faces, order = _faces(features, free, len(free), rough)
        ticks = tuple(tuple(faces[a]) if a in free else (fixed[a],) * 2 for a in domain.space)
        return _parted_rule(domain, tuple(levels), ticks, order)
    if len(free) >= len(_PANELS):
        return _scattered_rule(domain, features, fixed, _SCATTERED, rough)
    if not domain.is_box and len(free) == len(domain.space):
        in_space = attrs.evolve(domain, bounds={axis: domain.bounds[axis] for axis in free})
        points, weights = scattered(in_space, features, _SCATTERED, Stream(int(rough)))
        volume = domain.body.enclosed(1) if rough else domain.volume
        return Rule(points, weights * volume, is_sequence=True)
    faces, order = _faces(features, free, len(free), rough)
    while order > 1 and math.prod(order * len(each) for each in faces.values()) > _MOST_NODES:
        order -= 1
    lines = [
        gauss(faces[axis], order) if axis in free else (np.array([fixed[axis]]), np.ones(1))
        for axis in domain.space
    ]
    nodes, factors = (lattice(*(line[part] for line in lines)) for part in (0, 1))
    kept = slice(None) if domain.is_box else domain.body.contains(nodes)
    nodes, factors = nodes[kept], factors[kept]
    widths = factors * [axis in free for axis in domain.space]
    weights = torch.from_numpy(factors.prod(axis=1))
    return Rule(torch.from_numpy(nodes), weights, widths=torch.from_numpy(widths))


@functools.lru_cache(maxsize=8)
def _parted_rule(
    domain: Domain, levels: tuple[sympy.Expr, ...], ticks: tuple[tuple[float, ...], ...], order: int
) -> Rule:
    """On the cells between `ticks`, broken at the walls and the levels."""
    low, high = (
        lattice(*(np.array(t[part]) for t in ticks)) for part in (slice(-1), slice(1, None))
    )
    free = np.flatnonzero(high[0] > low[0]).tolist()
    whole, cut = parted_coverage(domain, levels, low, high, free)
    parts = [whole_rule(low, high, np.flatnonzero(whole), free, order)]
    low, high = low[cut], high[cut]
    region = inside_test(domain.body, low, high)
    tests = [region, *(level_test(level, domain, low, high) for level in levels)]
    # Lines that graze a surface meet it least often.
    rules = []
    for axis in free if cut.any() else ():
        axes = [*(other for other in free if other != axis), axis]
        nodes, crossed, _ = broken_rule(tests, low, high, np.arange(len(low)), axes, order)
        rules.append((nodes, np.bincount(crossed.owners, crossed.weights, len(low))))
    for number, (nodes, _) in enumerate(rules):
        best = np.argmax([areas for _, areas in rules], axis=0)[nodes.owners] == number
        parts.append(nodes.where(best & region(nodes.owners, nodes.points)))
    joined = Nodes.joined(parts)
    return Rule(torch.from_numpy(joined.points), torch.from_numpy(joined.weights))


def _parted(patch: Patch, space: tuple[str, ...], levels: Sequence[sympy.Expr]) -> list[Patch]:
    """Its parts on either side of each level that crosses it."""
    parts, face = [patch], patch.face
    for level in (v for v in levels if sides_of(v, space, face.low[None], face.high[None])[1][0]):

        def test(side: bool, points: Floats, normals: Floats, level: sympy.Expr = level) -> Flags:
            inwards = _INWARDS * np.abs([face.low, face.high]).max() * normals
            return np.equal(is_ahead(level, space, points - inwards), side)

        halves = (p.restricted(functools.partial(test, s)) for p in parts for s in (False, True))
        parts = [half for half in halves if half]
    return parts


def surface_rule(
    place: Place, features: Features, rough: bool = False, levels: Sequence[sympy.Expr] = ()
) -> Rule:
    domain, rules = place.domain, []
    if len(domain.space) >= len(_PANELS):
        return _sides_rule(place, features, rough)
    faces, order = _faces(features, domain.space, len(domain.space) - 1, rough)
    for piece, mask in place.masks.items():
        for patch in domain.patches(piece):
            if part := masked(patch.divided(list(faces.values())), mask, ()):
                for each in _parted(part, domain.space, levels):
                    rules.append(each.quadrature(order if len(each.low) < _SCATTERED / 4 else 2))
    points, normals, weights = (torch.from_numpy(np.concatenate(each)) for each in zip(*rules))
    widths = None
    if (
        len(domain.space) == 3 and not levels
    ):  # a square of each point's area stands in for its cell
        widths = weights.sqrt()[:, None] * (1 - normals**2).clamp(min=0).sqrt()
    return Rule(points, weights, normals, widths)


def _scattered_rule(
    box: Domain, features: Features, fixed: Mapping[str, float], count: int, rough: bool
) -> Rule:
    """Sobol points, for more dimensions than a product rule can afford."""
    free = {axis: box.bounds[axis] for axis in box.space if axis not in fixed}
    count = count // _ROUGH_SHARE if rough else count
    drawn, weights = scattered(attrs.evolve(box, bounds=free), features, count, Stream(int(rough)))
    columns = dict(zip(free, drawn.T)) | {
        a: drawn.new_full((count,), at) for a, at in fixed.items()
    }
    volume = math.prod(high - low for low, high in free.values())
    return Rule(torch.stack([columns[axis] for axis in box.space], 1), weights * volume)


def _sides_rule(place: Place, features: Features, rough: bool) -> Rule:
    """On whole sides of a box. Opposite ones get the same points, so that errors cancel."""
    box, points, weights, normals = place.domain, [], [], []
    count = _SCATTERED >> (len(place.pieces) - 1).bit_length()  # Sobol points go by powers of 2
    for piece in place.pieces:
        (patch,), axis = box.patches(piece), piece[0]
        position = box.bounds[axis][piece.endswith("max")]
        rule = _scattered_rule(box, features, {axis: position}, count, rough)
        outwards = torch.from_numpy(patch.face.nearest(rule.points.numpy())[1])
        points.append(rule.points)
        weights.append(rule.weights)
        normals.append(outwards)
    return Rule(torch.cat(points), torch.cat(weights), torch.cat(normals))


def _faces(
    features: Features, axes: Sequence[str], dimensions: int, rough: bool
) -> tuple[dict[str, Floats], int]:
    panels, faces = _PANELS[dimensions], {}
    if rough:
        panels = _Panels(
            round(0.7 * panels.least), 1.15 * panels.growth, panels.order, panels.depth**0.5
        )
    for axis in axes:
        own = features[axis]
        points = (own.low, *own.edges, own.high)
        if dimensions < 3:
            own = own.including(spans=(s._replace(size=s.size / _FINER) for s in own.spans))
        singular = own.including(layers=(Span(at, at, panels.depth * own.length) for at in points))
        grading = Grading(singular, panels.least, panels.growth)
        most = round(_MOST_NODES ** (1 / max(dimensions, 1)))
        faces[axis] = grading.faces(min(grading.cells, most))
    return faces, panels.order


def scattered(
    domain: Domain, features: Features, count: int, stream: Stream
) -> tuple[Tensor, Tensor]:
    """About `count` points `(n, coordinates)`, crowded at the features, and weights of sum 1."""
    unit = stream.floats(min(round(count / domain.body.fill), 16 * count), len(domain.bounds))
    weights = np.ones(len(unit))
    for column, axis in enumerate(domain.coordinates):
        if axis in features:
            own = features[axis]
            shares = (_crowded(own) - own.low) / own.length
            # Half of the points are spread evenly, so that no weight is over twice the mean.
            drawn = (shares + np.linspace(0, 1, len(shares))) / 2
            cell = np.searchsorted(drawn[1:-1], unit[:, column])
            weights *= (np.diff(shares) / np.diff(drawn))[cell]
            unit[:, column] = np.interp(unit[:, column], drawn, shares)
    points = domain.spread(unit)
    kept = slice(None) if domain.is_box else domain.body.inside(points[:, : len(domain.space)])
    return torch.from_numpy(points[kept]), torch.from_numpy(weights[kept] / weights[kept].sum())


def _crowded(features: AxisFeatures) -> Floats:
    grading = Grading(features, least=8, growth=0.7)
    return grading.faces(min(grading.cells, _SCATTERED))


def instants(features: AxisFeatures, count: int, frames: Sequence[float] = ()) -> Floats:
    """About `count` times after the start, crowded at the features, and among `frames` if any."""
    faces = Grading(attrs.evolve(features, edges=()), count, 1.0).faces(count)
    pulses = sorted(features.spans, key=lambda span: span.size)[:_PULSES]
    times = np.unique([*(faces[1:] + faces[:-1]) / 2, *((s.low + s.high) / 2 for s in pulses)])
    return np.unique(nearest(times, np.array(frames[1:]))) if len(frames) > 1 else times


def nearest(times: Floats, among: Floats) -> Floats:
    return np.asarray(among[np.searchsorted((among[1:] + among[:-1]) / 2, times)])
