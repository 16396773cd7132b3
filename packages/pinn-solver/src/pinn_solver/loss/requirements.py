"""What a network must meet besides its equations, and where each of those things is sampled."""

import functools
import itertools
from collections.abc import Callable, Iterator
from typing import TypeAlias

import attrs
import sympy
import torch
from torch import Tensor

from pde_core import Condition, Domain, Place, Problem, Stream, partial, partials
from pde_core.derivatives import Partials, Pointwise
from pde_core.language.measurements import Measurements
from pde_core.structure import time_orders
from pinn_solver.deep.hard_conditions import BuiltIn
from pinn_solver.loss.materials import Materials, continuous, surface
from pinn_solver.loss.sampling import Sampler

Sample: TypeAlias = dict[str, Tensor]
"""`points`, and any of `normals`, `twins` and `targets`, with a row for each point."""

_MOST_MEASUREMENTS = 2048  # of a field in one step; more are drawn from
_ACROSS = 1e-9  # of the coordinates' size: how far beside an interface its two sides are read


@attrs.frozen
class Requirement:
    """At the points of a sample: expressions − their values at the twins − the targets = 0."""

    kind: str
    """"initial", "boundary", "interface" or "data": the name of its loss weight."""
    name: str
    expressions: tuple[sympy.Expr, ...]
    draw: Callable[[int, Stream], Sample]
    place: Place | None = None
    share: float = 1.0
    """Its part of the points and the weight of its kind."""


def conditions(problem: Problem, window: Domain, built_in: BuiltIn) -> Iterator[Requirement]:
    """The conditions that are not built in. Initial ones hold in the first window only."""
    groups: dict[str, list[Condition]] = {}
    for condition in problem.conditions:
        if set(condition.place.masks) - built_in.sides.get(condition, frozenset()):
            groups.setdefault(condition.place.name, []).append(condition)
    walls = [group[0].place for group in groups.values() if not group[0].place.initial]
    during = window.bounds.get("t")
    for name, group in groups.items():
        place, residuals = group[0].place, tuple(condition.residual for condition in group)
        draw = functools.partial(_on_place, place, during)
        if not place.initial:
            share = (place.measure / sum(wall.measure for wall in walls) + 1 / len(walls)) / 2
            yield Requirement("boundary", name, residuals, draw, place, share)
        elif during and during[0] == problem.domain.bounds["t"][0]:
            yield Requirement("initial", name, residuals, draw, place)


def _on_place(
    place: Place, during: tuple[float, float] | None, count: int, stream: Stream
) -> Sample:
    points, normals = place.sample(count, stream, balanced=True, during=during)
    return {"points": points, "normals": normals}


def handover(problem: Problem, sampler: Sampler, earlier: Pointwise) -> Requirement:
    """A later window starts from the state in which the `earlier` network ended."""
    walls = [condition.residual for condition in problem.conditions if not condition.place.initial]
    orders = time_orders([equation.residual for equation in problem.equations] + walls)
    state = [partial(field, "t" * n) for field, order in orders.items() for n in range(order)]
    partials_of = Partials(problem.coordinates, problem.fields, state)

    def draw(count: int, stream: Stream) -> Sample:
        points = sampler.crowded(sampler.window.interior(count, stream.child("handover")))
        points[:, -1] = sampler.window.bounds["t"][0]
        values = partials_of(earlier, points)
        return {"points": points, "targets": torch.stack([values[s] for s in state], 1)}

    return Requirement("initial", "initial", tuple(state), draw)


def seams(problem: Problem, window: Domain, order: int) -> Iterator[Requirement]:
    """Equal values and derivatives at opposite sides, for periods that are not built in."""

    def draw(column: int, count: int, stream: Stream) -> Sample:
        points = window.interior(count, stream.child(column))
        twins = points.clone()
        points[:, column], twins[:, column] = window.bounds[window.coordinates[column]]
        return {"points": points, "twins": twins}

    symbols = partials(*(equation.residual for equation in problem.equations))
    for axis in sorted(window.periodic):
        needed = {(s.field, n) for s in symbols for n in range(min(s.axes.count(axis), order + 1))}
        if matched := tuple(partial(field, axis * n) for field, n in sorted(needed)):
            across = functools.partial(draw, window.coordinates.index(axis))
            yield Requirement(
                "boundary", "periodic", matched, across, share=1 / len(window.periodic)
            )


def measurements(problem: Problem) -> Iterator[Requirement]:
    def draw(measured: Measurements, _: int, stream: Stream) -> Sample:
        chosen: Tensor | slice = slice(None)
        if len(measured.values) > _MOST_MEASUREMENTS:
            chosen = (stream.unit(_MOST_MEASUREMENTS, 1)[:, 0] * len(measured.values)).long()
        return {"points": measured.points[chosen], "targets": measured.values[chosen, None]}

    for measured in problem.data:
        value = (partial(measured.field),)
        yield Requirement(
            "data", f"data of {measured.field}", value, functools.partial(draw, measured)
        )


def joints(problem: Problem, window: Domain, materials: Materials) -> Iterator[Requirement]:
    """Continuous values and fluxes across each surface where a coefficient jumps."""
    for level in materials.levels:
        draw = functools.partial(_across, window, *surface(problem, level))
        share = 1 / len(materials.levels)
        yield Requirement("interface", "interface", continuous(problem), draw, share=share)


def _across(window: Domain, sheet: Tensor, normals: Tensor, count: int, stream: Stream) -> Sample:
    unit = stream.child("interface").unit(count, 2)
    chosen = (unit[:, 0] * len(sheet)).long()
    points, nudge = sheet[chosen], torch.zeros_like(sheet[chosen])
    if window.timed:
        start, end = window.bounds["t"]
        points[:, -1] = start + unit[:, 1] * (end - start)
    reach = max(map(abs, itertools.chain(*(window.bounds[axis] for axis in window.space))))
    nudge[:, : normals.shape[1]] = _ACROSS * reach * normals[chosen]
    return {"points": points + nudge, "twins": points - nudge, "normals": normals[chosen]}
