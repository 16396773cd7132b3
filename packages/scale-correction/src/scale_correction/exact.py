"""Conditions built exactly into a network: field = lift + distance · network."""

from collections.abc import Collection, Mapping

import attrs
import sympy

from pde_core.errors import ProblemError
from pde_core.problem import Condition, Problem
from pde_core.scaling import Probe, Scales
from pde_core.structure import find_flow
from pde_core.symbols import Where, coordinate, partials


@attrs.frozen
class BuiltIn:
    lifts: Mapping[str, sympy.Expr]
    """By field: a function that meets its built-in conditions."""
    distances: Mapping[str, sympy.Expr]
    """By field: a function that is zero just where they hold."""
    sides: Mapping[Condition, frozenset[str]]
    """The pieces (or "initial") on which each condition needs no loss."""


def prescribed(condition: Condition) -> tuple[str, sympy.Expr] | None:
    """The field and its value, if the condition just sets one."""
    symbol, *others = partials(condition.residual)
    slope = condition.residual.diff(symbol)
    if others or symbol.axes or partials(slope):
        return None
    value = -condition.residual.xreplace({symbol: sympy.S.Zero}) / slope
    known = set(map(coordinate, condition.place.domain.coordinates))
    return (symbol.field, value) if value.free_symbols <= known else None


def build_in(problem: Problem, scales: Scales, kinds: Collection[str]) -> BuiltIn:
    """Transfinite interpolation of the values that `kinds` select, on whole sides of the box."""
    values: dict[str, dict[str, sympy.Expr]] = {field: {} for field in problem.fields}
    sides: dict[Condition, frozenset[str]] = {}
    for kind in kinds:
        if not (chosen := _select(problem, kind)):
            raise ProblemError(
                f"training.exact: no condition is of the kind '{kind}'. Only values that are set"
                " at the start, or on whole sides of the box, can be built in."
            )
        for condition, side, field, value in chosen:
            values[field][side] = value
            sides[condition] = sides.get(condition, frozenset()) | {side}
    lifts, distances = {}, {}
    for field in problem.fields:
        lifts[field], distances[field] = _interpolate(problem, scales.offsets[field], values[field])
        for side, value in values[field].items():
            misfit = (lifts[field] - value).xreplace(_on(problem, side))
            agrees = Probe(problem)([misfit], scales)[0].abs().max() < 1e-9 * scales.sizes[field]
            # A kink built into the network would be a source that no residual ever sees.
            if not agrees or lifts[field].has(Where) or _seam(problem, scales, field, lifts[field]):
                raise ProblemError(
                    f"training.exact: the values of {field} have a kink, or disagree where sides"
                    " meet, so no smooth network can take them exactly. Leave them to the loss."
                )
    return BuiltIn(lifts, distances, sides)


def seam_misfit(
    problem: Problem, scales: Scales, value: sympy.Expr, axis: str, order: int
) -> float:
    """How far a derivative of `value` is from periodic along `axis`, in the unit of `value`."""
    slope = value.diff(coordinate(axis), order) * scales.lengths[axis] ** order
    low, high = (slope.xreplace(_on(problem, f"{axis}_{end}")) for end in ("min", "max"))
    return float(Probe(problem)([high - low], scales)[0].abs().max())


def _seam(problem: Problem, scales: Scales, field: str, lift: sympy.Expr) -> bool:
    return any(
        seam_misfit(problem, scales, lift, axis, order) > 1e-9 * scales.sizes[field]
        for axis in problem.domain.periodic
        for order in range(4)
    )


def _select(problem: Problem, kind: str) -> list[tuple[Condition, str, str, sympy.Expr]]:
    flow, space = find_flow(problem), problem.domain.space
    across = dict(zip(space, flow.velocity, strict=True)) if flow else {}
    chosen = []
    for condition in problem.conditions:
        if not (setting := prescribed(condition)):
            continue
        for side, mask in condition.place.masks.items():
            axis, _, end = side.partition("_")
            wall = axis in space and end in ("min", "max")
            wanted = {
                "initial": side == "initial",
                "walls": wall,
                "impermeable": wall and setting[0] == across.get(axis) and setting[1] == 0,
            }
            if mask is None and wanted[kind]:
                chosen.append((condition, side, *setting))
    return chosen


def _on(problem: Problem, side: str) -> dict[sympy.Symbol, sympy.Expr]:
    axis, _, end = ("t_min" if side == "initial" else side).partition("_")
    return {coordinate(axis): sympy.Float(problem.domain.bounds[axis][end == "max"])}


def _interpolate(
    problem: Problem, offset: float, values: Mapping[str, sympy.Expr]
) -> tuple[sympy.Expr, sympy.Expr]:
    lift, distance = sympy.Float(offset), sympy.S.One
    for axis, (low, high) in problem.domain.bounds.items():
        along = (coordinate(axis) - low) / (high - low)
        names = ("initial",) if axis == "t" else (f"{axis}_min", f"{axis}_max")
        ends = {n: gap for n, gap in zip(names, (along, 1 - along), strict=False) if n in values}
        lift += sum(
            (1 - gap if len(ends) == 2 else 1) * (values[side] - lift).xreplace(_on(problem, side))
            for side, gap in ends.items()
        )
        distance *= sympy.prod([2 * gap for gap in ends.values()])
    return lift, distance
