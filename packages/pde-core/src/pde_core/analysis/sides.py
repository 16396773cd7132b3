"""The sides of the box: distances from them, and the values that conditions set on them."""

import itertools
from collections.abc import Iterator

import sympy

from pde_core.analysis.given import prescribes, side_of
from pde_core.scaling import Probe, Scales
from pde_core.statement import Condition, Problem
from pde_core.symbols import coordinate

NOTICEABLE = 1e-3  # a jump counts from this share of the field's size


def prescribed(condition: Condition) -> tuple[str, sympy.Expr] | None:
    """The field and its value, if the condition just sets one."""
    setting, known = prescribes(condition), map(coordinate, condition.place.domain.coordinates)
    return setting if setting and setting[1].free_symbols <= set(known) else None


def on(problem: Problem, *sides: str) -> dict[sympy.Symbol, sympy.Expr]:
    """The substitution that moves an expression onto `sides`, such as "x_min" or "initial"."""
    planes = filter(None, (side_of(problem.domain, side) for side in sides))
    return {coordinate(axis): sympy.Float(position) for axis, position in planes}


def largest(problem: Problem, scales: Scales, expression: sympy.Expr) -> float:
    return float(Probe(problem)([expression], scales)[0].abs().max())


def seam_misfit(
    problem: Problem, scales: Scales, value: sympy.Expr, axis: str, order: int
) -> float:
    """How far a derivative of `value` is from periodic along `axis`, in the unit of `value`."""
    slope = value.diff(coordinate(axis), order) * scales.lengths[axis] ** order
    low, high = (slope.xreplace(on(problem, f"{axis}_{end}")) for end in ("min", "max"))
    return largest(problem, scales, high - low)


def gaps(problem: Problem) -> dict[str, sympy.Expr]:
    """The distance from each side that has a condition, over the box's least extent."""
    bounds, named = problem.domain.bounds, {p for c in problem.conditions for p in c.place.pieces}
    least = min((bounds[axis][1] - bounds[axis][0] for axis in problem.domain.space), default=1)
    return {
        f"{axis}_{end}": sign * (coordinate(axis) - position) / least
        for axis in problem.domain.space
        for end, sign, position in zip(("min", "max"), (1, -1), bounds[axis], strict=True)
        if f"{axis}_{end}" in named
    }


def tears(problem: Problem, scales: Scales) -> Iterator[tuple[tuple[str, str], str]]:
    """The pairs of sides that give a field different values where they meet, with the field."""
    gap = gaps(problem)
    values = [
        (side, *setting)
        for condition in problem.conditions
        if (setting := prescribed(condition))
        for side, mask in condition.place.masks.items()
        if side in gap and mask is None
    ]
    for (first, field, a), (second, other, b) in itertools.combinations(sorted(values, key=str), 2):
        if field == other and first[0] != second[0]:
            jump = largest(problem, scales, (a - b).xreplace(on(problem, first, second)))
            if jump > NOTICEABLE * scales.sizes[field]:
                yield (first, second), field


def torn_corners(problem: Problem, scales: Scales) -> dict[tuple[str, str], sympy.Expr]:
    """The pairs of sides with a tear, and the gap from where they meet."""
    gap = gaps(problem)
    return {
        (a, b): sympy.sqrt(gap[a] ** 2 + gap[b] ** 2 + 1e-12)
        for (a, b), _ in tears(problem, scales)
    }
