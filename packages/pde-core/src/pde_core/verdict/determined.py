"""Is this the only answer? Conditions that are missing, and data that contradict each other."""

import itertools
from collections.abc import Iterable

import attrs
import sympy
import torch
from torch import Tensor

from pde_core.analysis.features import Features
from pde_core.geometry import Place, Stream, uncovered
from pde_core.geometry.arrays import Floats
from pde_core.running import Solution, frames_of
from pde_core.statement import Condition, Equation, Problem
from pde_core.structure import Flow, space_order, time_orders
from pde_core.symbols import normal, partial, partials
from pde_core.verdict.quadrature import Rule, instants, interior_rule, surface_rule
from pde_core.verdict.satisfied import balance_terms

_SAMPLES, _INSTANTS = 256, 6
_STANDING = 1e-2
"""A wave slower than this share of the fastest brings nothing in."""

_ROUNDED = 1e-4
"""Sources and fluxes that differ by less than this share were meant to be equal."""


def missing_conditions(
    problem: Problem, solution: Solution | None, features: Features
) -> list[str]:
    """Each wave that enters, and each field that diffuses and is not carried out, needs one.

    A linear problem can be asked with no `solution`.
    """
    domain = problem.domain
    # Data can stand in for conditions, and an ODE in x may have them all at one end.
    if problem.data or len(domain.space) + domain.timed < 2:
        return []
    times = instants(features["t"], _INSTANTS, frames_of(solution)) if domain.timed else None
    bare = []
    for piece in walls.pieces if (walls := uncovered(domain, [])) else ():
        places = [c.place for c in problem.conditions if piece in c.place.pieces]
        if (
            sum(place.masks[piece] is None for place in places) >= len(problem.fields)
            and not problem.flow
        ):
            continue
        rule = _samples(problem, piece)
        if problem.flow:
            lacking = _lacking_in_flow(problem, problem.flow, solution, piece, rule, times)
        else:
            given = _given(problem.conditions, piece, rule)
            needed = (count(problem, solution, rule, times) for count in (_entering, _diffusing))
            lacking = torch.as_tensor(sum(needed) > given)
        if lacking.any():
            bare.append(piece)
    bare += _without_inflow(problem, solution)
    if not bare:
        return []
    return [
        f"A condition is missing on {domain.pieces_text(*dict.fromkeys(bare))}: something enters or"
        " diffuses there, and the file does not say what. Any value would give another solution."
    ]


def _given(conditions: Iterable[Condition], piece: str, rule: Rule) -> Tensor:
    """How many of `conditions` hold at each point of a `rule` on `piece`."""
    counts = (each.place.holds(piece, rule.points).long() for each in conditions)
    return sum(counts, torch.zeros(len(rule.points), dtype=torch.long))


def _lacking_in_flow(
    problem: Problem,
    flow: Flow,
    solution: Solution | None,
    piece: str,
    rule: Rule,
    times: Floats | None,
) -> Tensor:
    """At each point: whether a scalar or a wall's velocity is not given, and nothing leaves."""

    def given(*fields: str) -> Tensor:
        return _given(problem.conditions_on(*fields), piece, rule)

    along = [partial(name) for name in flow.velocity]
    outwards = sum(component * normal(axis) for component, axis in zip(along, problem.domain.space))
    values = rule.values(problem, [outwards, *along], solution, times).reshape(
        -1, len(rule.points), 1 + len(along)
    )
    leaving, moving = values[..., 0].mean(0), given(*flow.velocity)
    # An opening needs no velocity, and what leaves through it on the whole needs no value.
    opening = (given(flow.pressure) > 0) | (moving == 0)
    leaving = leaving.where(~opening, leaving[opening].mean())
    stays = leaving <= _STANDING * values.abs().max()
    scalars = set(problem.fields) - {*flow.velocity, flow.pressure}
    missing = [~opening & (moving < len(along)), *(given(name) == 0 for name in scalars)]
    lacking: Tensor = stays & torch.stack(missing).any(0)
    return lacking


def _without_inflow(problem: Problem, solution: Solution | None) -> list[str]:
    """Steady transport has no direction, so either end of its paths may be given."""
    walls, bare = uncovered(problem.domain, []), []
    for equation in problem.equations if not problem.domain.timed else ():
        carried = {symbol.field for symbol in partials(equation.residual) if symbol.axes}
        if walls is None or len(carried) > 1 or space_order(equation.residual) != 1:
            continue
        (field,) = carried
        open_pieces: dict[int, list[str]] = {1: [], -1: []}
        own = problem.conditions_on(field)
        rules = {piece: _samples(problem, piece) for piece in walls.pieces}
        drift = [_along_normal(equation, field, 1)]
        speeds = {
            piece: rule.values(problem, drift, solution, None)[:, 0]
            for piece, rule in rules.items()
        }
        least = _STANDING * torch.cat([*speeds.values()]).abs().max()
        for (piece, rule), sign in itertools.product(rules.items(), open_pieces):
            if ((sign * speeds[piece] < -least) & (_given(own, piece, rule) == 0)).any():
                open_pieces[sign].append(piece)
        fewest = min(open_pieces.values(), key=len)
        bare += fewest
    return bare


def _samples(problem: Problem, piece: str) -> Rule:
    drawn = [
        patch.draw(Stream(0).floats(_SAMPLES, len(problem.domain.space) - 1))
        for patch in problem.domain.patches(piece)
    ]
    points, normals = (torch.cat([*map(torch.from_numpy, each)]) for each in zip(*drawn))
    kept = problem.domain.contains(points)
    return Rule(points[kept], points.new_ones(int(kept.sum())), normals[kept])


def _along_normal(equation: Equation, field: str, order: int) -> sympy.Expr:
    """The coefficient of a field's first or second derivative across the wall."""
    symbols = (s for s in partials(equation.residual) if s.field == field and "t" not in s.axes)
    terms = (
        equation.residual.diff(s) * sympy.Mul(*map(normal, s.axes))
        for s in symbols
        if len(s.axes) == order
    )
    return sympy.Add(*terms)


def _entering(
    problem: Problem, solution: Solution | None, rule: Rule, times: Floats | None
) -> Tensor | int:
    """At each point and time, the characteristics of the first-order equations that point in."""
    waves = [
        equation
        for equation in problem.equations
        if space_order(equation.residual) < 2
        and max(time_orders([equation.residual]).values()) == 1
    ]
    fields = [name for name, order in time_orders(e.residual for e in waves).items() if order]
    if not waves or len(fields) != len(waves):
        return 0
    entries = [e.residual.diff(partial(field, "t")) for e in waves for field in fields]
    entries += [_along_normal(e, field, 1) for e in waves for field in fields]
    inside = problem.domain.interior(len(rule.points), Stream(0))[:, : len(problem.domain.space)]

    def speeds(where: Rule) -> Tensor:
        values = where.values(problem, entries, solution, times)
        capacity, flux = values.unflatten(-1, (2, len(fields), len(fields))).unbind(-3)
        roots: Tensor = torch.linalg.eigvals(
            torch.linalg.solve_ex(capacity, flux)[0].nan_to_num(0, 0, 0)
        )
        return roots.real

    at_wall, within = speeds(rule), speeds(attrs.evolve(rule, points=inside))
    return (at_wall < -_STANDING * torch.maximum(at_wall.abs().max(), within.abs().max())).sum(-1)


def _diffusing(
    problem: Problem, solution: Solution | None, rule: Rule, times: Floats | None
) -> Tensor | int:
    count: Tensor | int = 0
    for equation in (e for e in problem.equations if space_order(e.residual) == 2):
        seconds = [s for s in partials(equation.residual) if len(s.axes) == 2 and "t" not in s.axes]
        field = seconds[0].field
        pure = [equation.residual.diff(s) for s in seconds if s.axes[0] == s.axes[1]]
        if any(s.field != field for s in seconds) or not pure:
            continue
        terms = [_along_normal(equation, field, order) for order in (2, 1)]
        values = rule.values(problem, [*terms, *pure], solution, times)
        diffusion, drift, along_axes = values[..., 0], values[..., 1], values[..., 2:]
        elliptic = values.isfinite().all(-1) & (along_axes.amin(-1) * along_axes.amax(-1) >= 0)
        count = count + (elliptic & (diffusion != 0) & (drift * diffusion >= 0)).long()
    return count


def contradictions(problem: Problem, solution: Solution, features: Features) -> list[str]:
    """A steady field with no level exists only if its sources and its walls' fluxes add up to 0."""
    if problem.domain.timed or problem.unknowns or problem.inner_places or not problem.domain.space:
        return []
    said = []
    for field in problem.floating_fields:
        for equation in problem.equations:
            if not (parts := _given_flows(problem, solution, equation, field)):
                continue
            (net, gross), (rough, _) = (
                _total(problem, solution, features, parts, r) for r in (False, True)
            )
            if abs(net) > _ROUNDED * gross + 10 * abs(net - rough):
                said.append(
                    f"There is no steady state: nothing fixes the level of {field}, so what its"
                    " sources and walls bring must add up to 0, and it misses by"
                    f" {2 * abs(net) / gross:.2%}."
                )
    return said


_Flows = list[tuple[Place | None, sympy.Expr]]


def _given_flows(problem: Problem, solution: Solution, equation: Equation, field: str) -> _Flows:
    """A balance's terms with each wall's flux taken from its condition, if no field is left."""
    terms = balance_terms(problem, equation)
    if terms is None or {s.field for s in partials(equation.residual)} != {field}:
        return []
    inner, flux = sympy.Add(*terms[0]), sympy.Add(*terms[1])
    conditions = problem.conditions_on(field)
    if partials(inner) or uncovered(problem.domain, [c.place for c in conditions]):
        return []
    slopes = {partial(field, axis): normal(axis) for axis in problem.domain.space}
    at_rest = dict.fromkeys(slopes, sympy.S.Zero)
    flows: _Flows = [(None, inner)]
    for condition in conditions:
        # Along the normal, the two must differ by a factor and a constant alone.
        ours, theirs = (
            sum(each.diff(s) * n for s, n in slopes.items()) for each in (flux, condition.residual)
        )
        given = (flux - ours / theirs * condition.residual) if theirs != 0 else flux
        sample = _samples(problem, condition.place.pieces[0])
        if set(partials(given)) - set(slopes) or partials(ours, theirs):
            return []
        left = sample.values(problem, [ours, *map(given.diff, slopes)], solution, None).abs()
        if not left[:, 1:].max() <= _ROUNDED * left[:, 0].max():
            return []
        flows.append((condition.place, given.xreplace(at_rest)))
    return flows


def _total(
    problem: Problem, solution: Solution, features: Features, flows: _Flows, rough: bool
) -> tuple[float, float]:
    net = gross = 0.0
    for place, term in flows:
        rule = (
            interior_rule(problem.domain, features, {}, rough)
            if place is None
            else surface_rule(place, features, rough)
        )
        values = rule.values(problem, [term], solution, None)[:, 0]
        net, gross = net + float(rule.weights @ values), gross + float(rule.weights @ values.abs())
    return net, gross
