"""The keys of `[conditions]` that name places inside the domain: "at x = 0.5", `final`, shapes."""

import re
from collections.abc import Iterator, Mapping
from typing import Any

import attrs
import sympy

from pde_core.analysis.levels import outline
from pde_core.analysis.locating import roots
from pde_core.errors import ProblemError, located
from pde_core.geometry import Domain
from pde_core.geometry.naming import tested
from pde_core.geometry.shapes import Box
from pde_core.inner import InnerPlace
from pde_core.language import shape_levels
from pde_core.language.expressions import Scope
from pde_core.language.operators import expanded
from pde_core.symbols import coordinate, normal

_AT = re.compile(r"at\s+")
_ON_AN_END = 1e-9
"""A position within this share of an axis of its end lies on it."""

Oriented = tuple[InnerPlace, int]
"""With −1 if the file's normal is the opposite of the place's, as on the low sides of a box."""


def split_keys(
    table: Mapping[str, Any], domain: Domain, scope: Scope
) -> tuple[dict[str, Any], dict[str, Any]]:
    """The entries for walls and the start, and those for inner places. A key may name both."""
    outer: dict[str, Any] = {}
    inner: dict[str, Any] = {}
    for key, entry in table.items():
        items = tested(key)
        if not any(is_inner(name, domain) for name, _ in items):
            outer[key] = _joined(outer.get(key), entry)
            continue
        for name, test in items:
            with located(f"conditions.{key}"):
                wall = _wall(name, entry, domain, scope) if is_inner(name, domain) else name
            target, own = outer if wall else inner, wall or name
            own += "" if test is None else f" where {test}"
            target[own] = _joined(target.get(own), entry)
    return outer, inner


def is_inner(name: str, domain: Domain) -> bool:
    """Whether it has the form of such a place. A shape that has walls stands for those."""
    shapes = domain.body.named
    if name in shapes:
        return name != "box" and not domain.patches(name)
    return name == "final" or bool(_AT.match(name))


def _joined(*entries: Any) -> Any:
    given = [entry for entry in entries if entry is not None]
    lists = (entry if isinstance(entry, list) else [entry] for entry in given)
    return given[0] if len(given) == 1 else [text for each in lists for text in each]


def _wall(name: str, entry: object, domain: Domain, scope: Scope) -> str | None:
    """The name of the side or the start that "at ..." is, if it is one."""
    places = _read_at(name, domain, scope) if _AT.match(name) else []
    if len(places) != 1 or not (axis := places[0].axis) or places[0].level is not None:
        return None
    first = places[0].at[axis] == domain.bounds[axis][0]
    if axis == "t" or axis in domain.periodic:
        return "initial" if axis == "t" and first else None
    side = domain.pieces_text(f"{axis}_{'min' if first else 'max'}")
    texts = (text for text in _joined(entry, []) if isinstance(text, str))
    if first and any(each.has(normal(axis)) for text in texts for each in scope.residuals(text)):
        raise ProblemError(f"lies on the wall {side}, whose normal points down; name it so")
    return side


def read_inner(key: str, domain: Domain, scope: Scope) -> list[Oriented]:
    """One name, with any `where`."""
    ((name, test),) = tested(key)
    part = sympy.S.One if test is None else scope.indicator(test)
    if not part.free_symbols <= set(map(coordinate, domain.space)):
        raise ProblemError(f"'where {test}' may use only the space coordinates and constants")
    if _AT.match(name):
        found = [(place, 1) for place in _read_at(name, domain, scope)]
    elif name in domain.body.named:
        found = list(_of_shape(name, domain))
    elif domain.timed:
        found = [(InnerPlace(name, {"t": domain.bounds["t"][1]}), 1)]
    else:
        raise ProblemError("the domain has no time; add `t = [0, 1]` to it, or remove `final`")
    if not found:
        raise ProblemError(f"no part of {name} lies in the region or on it, so it has no points")
    return [(attrs.evolve(place, name=key, part=place.part * part), way) for place, way in found]


def inner_surfaces(key: str, domain: Domain, scope: Scope) -> tuple[Oriented, ...]:
    """Those that a quantity is taken over, or none if `key` names walls."""
    items = tested(key)
    if not any(is_inner(name, domain) for name, _ in items):
        return ()
    if not all(is_inner(name, domain) for name, _ in items):
        raise ProblemError("names both walls and places inside; take a quantity over each")
    keys = (name if test is None else f"{name} where {test}" for name, test in items)
    found = tuple(each for own in keys for each in read_inner(own, domain, scope))
    if not all(p.level is not None and (p.axis in domain.space or p.shape) for p, _ in found):
        raise ProblemError("must be a wall, a shape, or a plane with the domain on both its sides")
    return found


def _read_at(name: str, domain: Domain, scope: Scope) -> list[InnerPlace]:
    texts = re.split(r"\band\b|&", name[2:])
    levels = [expanded(level) for text in texts for level in scope.residuals(text)]
    if not (places := zeros_of(name, levels, domain)):
        raise ProblemError("lies outside the domain, so it has no points")
    return places


def zeros_of(name: str, levels: list[sympy.Expr], domain: Domain) -> list[InnerPlace]:
    """The places in the domain at which all of `levels` are zero."""
    space = set(map(coordinate, domain.space))
    known = space | ({coordinate("t")} if domain.timed else set())
    if not all(level.free_symbols and level.free_symbols <= known for level in levels):
        raise ProblemError(
            "a place is given by the coordinates and constants alone, and by no field, unknown or"
            " parameter"
        )
    if any(len(level.free_symbols) > 1 for level in levels):
        if len(levels) > 1 or not levels[0].free_symbols <= space or len(space) > 3:
            raise ProblemError(
                "a curved or slanted place must stand still, and cannot be crossed with another"
            )
        return [InnerPlace(name, {}, levels[0])] if len(outline(levels[0], domain).points) else []
    points: list[dict[str, float]] = [{}]
    for level in levels:
        axis = next(iter(level.free_symbols)).name
        if any(axis in point for point in points):
            raise ProblemError(f"{domain.names[axis]} is fixed twice; part two places by a comma")
        points = [{**point, axis: at} for point in points for at in _positions(level, domain)]
    return [_fixing(name, at, domain) for at in points if domain.meets(at)]


def _positions(level: sympy.Expr, domain: Domain) -> list[float]:
    (symbol,) = level.free_symbols
    low, high = domain.bounds[symbol.name]
    slack = _ON_AN_END * (high - low)
    if (slope := level.diff(symbol)).is_number and slope:
        found = [float(-level.xreplace({symbol: sympy.S.Zero}) / slope)]
    else:
        found = roots(level, low - slack / 2, high + slack / 2)
    on_ends = (next((end for end in (low, high) if abs(at - end) <= slack), at) for at in found)
    return [at for at in on_ends if low <= at <= high]


def _fixing(name: str, at: Mapping[str, float], domain: Domain) -> InnerPlace:
    (axis, position), *others = at.items()
    if others or position in domain.bounds[axis]:
        return InnerPlace(name, at)
    return InnerPlace.plane(name, axis, position)


def _of_shape(name: str, domain: Domain) -> Iterator[Oriented]:
    shape, space = domain.body.named[name], domain.space
    if not isinstance(shape, Box):
        level = shape_levels.surface_level(shape, space)
        if len(outline(level, domain).points):
            yield InnerPlace(name, {}, level, shape=shape), 1
        return
    for column, axis in enumerate(space):
        others = [number for number in range(len(space)) if number != column]
        face, part = Box(shape.low[others], shape.high[others]), sympy.S.One
        if others:
            part = shape_levels.inside(face, [space[n] for n in others], part, sympy.S.Zero)
        for way, end in ((-1, shape.low), (1, shape.high)):
            for place in zeros_of(name, [coordinate(axis) - float(end[column])], domain):
                if place.level is not None:
                    yield attrs.evolve(place, part=part), way
