"""Conditions built exactly into a network: field = lift + distance · network."""

from collections.abc import Collection, Mapping

import attrs
import sympy

from pde_core import Condition, Problem, ProblemError, Scales, Where, coordinate
from pde_core.analysis.sides import gaps, largest, on, prescribed, seam_misfit, torn_corners

_MET, _PERIODIC = 1e-6, 1e-9  # of a field's size: what a lift may miss a wall by, and a period


@attrs.frozen
class BuiltIn:
    lifts: Mapping[str, sympy.Expr]
    """By field: a function that meets its built-in conditions."""
    distances: Mapping[str, sympy.Expr]
    """By field: a function that is zero just where they hold."""
    sides: Mapping[Condition, frozenset[str]]
    """The pieces (or "initial") on which each condition needs no loss."""


def build_in(problem: Problem, scales: Scales, kinds: Collection[str], layer: float) -> BuiltIn:
    """Build in the values that `kinds` select, on whole sides of the box.

    They are interpolated across the box, or with a `layer` blended in within that of the walls.
    """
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
        offset, given = scales.offsets[field], values[field]
        blended = bool(layer and given) and "initial" not in given
        lifts[field], distances[field] = (
            _blend(problem, scales, offset, given, layer)
            if blended
            else _interpolate(problem, offset, given)
        )
        misfits = [(lifts[field] - v).xreplace(on(problem, side)) for side, v in given.items()]
        torn = any(not largest(problem, scales, m) < _MET * scales.sizes[field] for m in misfits)
        # A kink built into the network would be a source that no residual ever sees.
        if torn or lifts[field].has(Where) or _seam(problem, scales, field, lifts[field]):
            raise ProblemError(
                f"training.exact: the values of {field} have a kink, or disagree where sides meet."
                " Leave them to the loss, or for a corner give training.layer."
            )
    return BuiltIn(lifts, distances, sides)


def _seam(problem: Problem, scales: Scales, field: str, lift: sympy.Expr) -> bool:
    return any(
        seam_misfit(problem, scales, lift, axis, order) > _PERIODIC * scales.sizes[field]
        for axis in problem.domain.periodic
        for order in range(4)
    )


def _select(problem: Problem, kind: str) -> list[tuple[Condition, str, str, sympy.Expr]]:
    flow, space = problem.flow, problem.domain.space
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


def _interpolate(
    problem: Problem, offset: float, values: Mapping[str, sympy.Expr]
) -> tuple[sympy.Expr, sympy.Expr]:
    lift, distance = sympy.Float(offset), sympy.S.One
    for axis, (low, high) in problem.domain.bounds.items():
        along = (coordinate(axis) - low) / (high - low)
        names = ("initial",) if axis == "t" else (f"{axis}_min", f"{axis}_max")
        ends = {n: gap for n, gap in zip(names, (along, 1 - along), strict=False) if n in values}
        lift += sum(
            (1 - gap if len(ends) == 2 else 1) * (values[side] - lift).xreplace(on(problem, side))
            for side, gap in ends.items()
        )
        distance *= sympy.prod([2 * gap for gap in ends.values()])
    return lift, distance


def _blend(
    problem: Problem, scales: Scales, offset: float, values: Mapping[str, sympy.Expr], layer: float
) -> tuple[sympy.Expr, sympy.Expr]:
    """A mean of the sides' values, weighted by layer / gap, and of the network, weighted by 1.

    Towards a corner where the values jump, the field depends on the angle alone. There the
    network's weight grows like the sides', so that it can shape that dependence.
    """
    gap = {side: distance / layer for side, distance in gaps(problem).items() if side in values}
    free = 1 + sum(layer / radius for radius in torn_corners(problem, scales).values())
    # Multiplied through by all the gaps, the weights stay finite on the walls.
    weights = {side: sympy.prod([gap[other] for other in gap if other != side]) for side in gap}
    own = free * sympy.prod(gap.values())
    total = own + sum(weights.values()) + 1e-15
    return offset + sum(
        (values[side] - offset) * weights[side] for side in gap
    ) / total, own / total
