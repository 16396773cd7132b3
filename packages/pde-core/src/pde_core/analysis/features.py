"""The features of a problem: all that a method must see, found from its expressions.

Two resolutions that both miss a narrow source or a short pulse agree, and are both wrong.
"""

import functools
import itertools
import math
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

import sympy

from pde_core.analysis.given import (
    Variables,
    given_parts,
    on_piece,
    prescribes,
    side_of,
    typical_variables,
)
from pde_core.analysis.grading import CELLS_PER_LAYER, COINCIDENT, AxisFeatures, Span
from pde_core.analysis.layers import sudden_pieces, transports
from pde_core.analysis.locating import locate
from pde_core.geometry import Domain
from pde_core.geometry.naming import tests_in
from pde_core.inner import one_sided
from pde_core.language.operators import Slope
from pde_core.language.quantities import quantity_times
from pde_core.statement import Problem
from pde_core.structure import principal_part
from pde_core.symbols import AXES, Partial, Where, partials

Features = Mapping[str, AxisFeatures]
"""By axis, in space and in time."""

_CELLS_PER_THICKNESS = 2
_TAIL = 12
"""A layer against the flow is followed over so many thicknesses, or it sends wiggles upstream."""

_SUDDEN = 0.01
"""A sudden start is followed from this share of the duration on."""

_AT_A_SOURCE = 1e-3
"""The share of an axis that cells take at a point source."""

_AT_A_JUMP = 1 / 8
_AT_A_JUNCTION = (1, 1, 1e-3, 1 / 200)
"""The share of a feature's width that cells take at its edge in a plane or a solid, and by the
number of dimensions where a given value ends: the flux there goes as 1/√r."""


def find_features(
    problem: Problem, variables: Mapping[sympy.Symbol, Any] | None = None
) -> Features:
    """`variables` are the unknowns and random values. By default they take typical ones."""
    values = typical_variables(problem) | dict(variables or {})
    return _features(problem, tuple((symbol, float(value)) for symbol, value in values.items()))


def with_expressions(
    features: Features, domain: Domain, expressions: Iterable[sympy.Expr]
) -> dict[str, AxisFeatures]:
    """`features`, and those of further `expressions`, whose variables have their values."""
    found = dict(features)
    for part in dict.fromkeys(part for each in expressions for part in given_parts(_bare(each))):
        edges, spans = locate(part, tuple(domain.bounds.items()))
        found = {a: own.including(edges[a], spans.get(a, ())) for a, own in found.items()}
    return {axis: own.including(spans=_between_edges(own)) for axis, own in found.items()}


def inner_expressions(problem: Problem) -> list[sympy.Expr]:
    """What is given at inner places and by sources, and steps where those lie."""
    found = [one_sided(condition.residual) for condition in problem.inner]
    found += [source.strength for source in problem.sources]
    places = problem.inner_places
    steps = (Where(place.level, 1, 0) for place in places if place.level is not None)
    return [*found, *steps, *(place.part for place in places)]


def place_tests(problem: Problem, key: str) -> list[tuple[str, sympy.Expr]]:
    """Each piece that `key` may name in part, with the indicator of that part."""
    pieces = problem.domain.pieces
    return [
        (piece, problem.scope.indicator(text))
        for name, text in tests_in(key)
        for piece in ([name] if name in (*pieces, "initial") else pieces)
    ]


@functools.lru_cache(maxsize=8)
def _features(problem: Problem, variables: tuple[tuple[sympy.Symbol, float], ...]) -> Features:
    domain, numbers = problem.domain, {symbol: sympy.Float(value) for symbol, value in variables}
    blank = {a: AxisFeatures(*domain.bounds[a]) for a in AXES if a in domain.bounds}
    written = [equation.written for equation in problem.equations]
    written += inner_expressions(problem)
    inside = [each.xreplace(numbers) for each in (*written, *_resistances(problem))]
    on_walls: dict[str, list[sympy.Expr]] = {}
    for piece, expression in _on_pieces(problem):
        on_walls.setdefault(piece, []).append(on_piece(expression.xreplace(numbers), domain, piece))
    found = with_expressions(blank, domain, itertools.chain(inside, *on_walls.values()))
    points = [source.place.at for source in problem.sources if source.place.level is None]
    found = {a: own.including([at[a] for at in points if a in at]) for a, own in found.items()}
    layers = [*_singular(problem, found, blank, on_walls), *_thin(problem, found, dict(variables))]
    for axis, position in (item for at in points for item in at.items()):
        layers.append((axis, Span(position, position, _AT_A_SOURCE * found[axis].length)))
    return {
        axis: own.including(layers=(span for along, span in layers if along == axis))
        for axis, own in found.items()
    }


def _bare(expression: sympy.Expr) -> sympy.Expr:
    """Without the axes that slopes name, which are no functions."""
    return expression.replace(Slope, lambda inner, _: inner * Partial("slope"))


def _resistances(problem: Problem) -> Iterator[sympy.Expr]:
    """A solution is steep where its diffusivity all but vanishes."""
    for equation in problem.equations:
        for symbol in principal_part(equation.residual):
            diffusivity = equation.residual.diff(symbol)
            if len(symbol.axes) == 2 and not diffusivity.has(Partial, Where):
                yield 1 / diffusivity


def _on_pieces(problem: Problem) -> Iterator[tuple[str, sympy.Expr]]:
    for condition in problem.conditions:
        yield from ((piece, condition.residual) for piece in condition.place.masks)
    for key in dict.fromkeys(condition.place.name for condition in problem.conditions):
        yield from place_tests(problem, key)


def _between_edges(features: AxisFeatures) -> Iterator[Span]:
    for low, high in itertools.pairwise([features.low, *features.edges, features.high]):
        if features.edges:
            yield Span(low, high, (high - low) / CELLS_PER_LAYER)


def _singular(
    problem: Problem, found: Features, blank: Features, on_walls: Mapping[str, list[sympy.Expr]]
) -> Iterator[tuple[str, Span]]:
    """In a plane or a solid, what is narrow along a wall reaches as short a way into the region."""
    domain = problem.domain
    if len(domain.space) < 2:
        return
    thinnest = min(found[axis].length for axis in domain.space)
    valued = {piece for c in problem.conditions if prescribes(c) for piece in c.place.pieces}
    for axis in (a for a in domain.space if a not in domain.periodic):
        yield from ((axis, Span(end, end, thinnest)) for end in domain.bounds[axis])
    for piece, expressions in on_walls.items():
        if piece == "initial":
            continue
        own = with_expressions(blank, domain, expressions)
        share = _AT_A_JUNCTION[min(len(domain.space), 3)] if piece in valued else _AT_A_JUMP
        sizes = [own[axis].finest for axis in domain.space if own[axis].spans]
        for axis in domain.space:
            for edge in own[axis].edges:
                touching = [s.size for s in own[axis].spans if s.low <= edge <= s.high]
                sizes.append(share * min(CELLS_PER_LAYER * min(touching), thinnest))
                yield axis, Span(edge, edge, sizes[-1])
        if sizes and (side := side_of(domain, piece)):
            yield side[0], Span(side[1], side[1], min(sizes))


def _thin(problem: Problem, found: Features, variables: Variables) -> Iterator[tuple[str, Span]]:
    """Layers at walls and edges: of fast flow, fast decay, and diffusion that has just begun."""
    domain = problem.domain
    duration = _shortest_time(problem, found["t"]) if domain.timed else math.inf
    sudden = sudden_pieces(problem, variables) if domain.timed else set()
    early = min(duration, _SUDDEN * found["t"].length) if domain.timed else math.inf
    if sudden:
        yield "t", Span(found["t"].low, found["t"].low, early / _CELLS_PER_THICKNESS)
    # A wall that only says that a slope vanishes raises no layer of its own.
    active = {
        piece
        for condition in problem.conditions
        for piece in condition.place.pieces
        if not _is_insulated(on_piece(condition.residual, domain, piece))
    }
    middles = {a: [(s.low + s.high) / 2 for s in found[a].spans] for a in domain.space}
    for axis, transport in transports(problem, variables, middles) if domain.space else ():
        for outwards, piece in ((-1, f"{axis}_min"), (1, f"{axis}_max")):
            if piece in active:
                wall = domain.bounds[axis][outwards > 0]
                thickness = transport.thickness(outwards, early if piece in sudden else duration)
                yield axis, Span(wall, wall, thickness / _CELLS_PER_THICKNESS)
                if (
                    thickness < math.inf
                    and (transport.speed * outwards * thickness > transport.diffusion / 2).any()
                ):
                    yield (
                        axis,
                        Span(wall - _TAIL * thickness, wall + _TAIL * thickness, thickness * 2),
                    )
        size = transport.thickness(0, duration) / _CELLS_PER_THICKNESS
        yield from ((axis, Span(edge, edge, size)) for edge in found[axis].edges)


def _is_insulated(residual: sympy.Expr) -> bool:
    slopes = [symbol for symbol in partials(residual) if symbol.axes]
    return bool(residual.xreplace(dict.fromkeys(slopes, sympy.S.Zero)).is_zero)


def _shortest_time(problem: Problem, time: AxisFeatures) -> float:
    """Of a pulse, or from the start or an edge to a moment at which a quantity is asked for."""
    durations = [time.length, *(CELLS_PER_LAYER * span.size for span in time.spans)]
    for moment in quantity_times(problem):
        durations += [moment - edge for edge in (time.low, *time.edges)]
    return min(each for each in durations if each > 10 * COINCIDENT * time.length)
