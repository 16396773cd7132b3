"""Extra network inputs that carry what a smooth network cannot: kinks, jumps and thin layers.

Each comes from the structure of the problem. None holds any part of its solution.
"""

import itertools
import math
from collections.abc import Iterator, Mapping

import attrs
import sympy

from pde_core.errors import ProblemError
from pde_core.formulas import evaluate
from pde_core.geometry import Stream
from pde_core.operators import interfaces, jumping_flux
from pde_core.problem import Problem
from pde_core.scaling import Probe, Scales
from pde_core.structure import principal_part
from pde_core.symbols import Where, coordinate, normal, partials
from scale_correction.exact import prescribed, seam_misfit

MAX_INPUTS = 24
_NOTICEABLE = 1e-3


@attrs.frozen
class Singular:
    inputs: tuple[sympy.Expr, ...]
    """Functions of the coordinates, each spanning about 1."""
    fade: sympy.Expr
    """Multiplies the residuals, so that they stay square-integrable at a singularity."""


def singular_inputs(
    problem: Problem, scales: Scales, diffusivities: Mapping[str, float], layer: float
) -> Singular:
    inputs = [Where(level, level, -level) for level in material_levels(problem)]
    fade = sympy.S.One
    if problem.domain.timed:
        start, end = problem.domain.bounds["t"]
        age = coordinate("t") - start + 1e-12 * (end - start)
        for field, gap, extent, sign in _rough_starts(problem, scales):
            if diffusivities.get(field):
                # The heat kernel's answers to a kink |gap| and to a jump at gap = 0.
                width = sympy.sqrt(4 * diffusivities[field] * age)
                step = sympy.erf(gap / width)
                bump = width * sympy.exp(-((gap / width) ** 2)) / math.sqrt(math.pi)
                inputs.append((gap * step + bump) / extent)
                if sign != 0:
                    inputs.append(sign * step / 2)
                    fade = sympy.sqrt(age / (end - start))
    if layer:
        gaps = _wall_gaps(problem)
        inputs += [sympy.log(1 + gap / layer) / math.log(1 + 1 / layer) for gap in gaps.values()]
        for first, second in sorted(_torn_corners(problem, scales)):
            squared = gaps[first] ** 2 + gaps[second] ** 2
            fade *= (squared / (squared + (FADE * layer) ** 2)) ** POWER
    return Singular(tuple(dict.fromkeys(inputs))[:MAX_INPUTS], fade)


import os

FADE = float(os.environ.get("FADE", 1))
POWER = float(os.environ.get("POWER", 0.5))


def material_levels(problem: Problem) -> list[sympy.Expr]:
    """Functions of size 1 that change sign where a second-order equation's coefficients jump."""
    levels: list[sympy.Expr] = []
    points = problem.domain.interior(1024, Stream(0))
    seen = []
    for equation in problem.equations:
        order = len(principal_part(equation.residual)[0].axes.rstrip("t"))
        if order != 2 and jumping_flux(equation.written):
            raise ProblemError(
                f"equations: {equation.text!r} differentiates a flux that jumps; solve can keep"
                " that continuous only in equations of second order in space"
            )
        for level in interfaces(equation.residual) if order == 2 else ():
            values = evaluate(problem, [level], points)[:, 0]
            inside = values > 0
            if 0 < inside.sum() < len(inside) and not any((inside == s).all() for s in seen):
                seen += [inside, ~inside]
                levels.append(level / float(values.abs().max()))
    if len(levels) > MAX_INPUTS:
        raise ProblemError(f"equations: the limit is {MAX_INPUTS} surfaces where coefficients jump")
    return levels


def _wall_gaps(problem: Problem) -> dict[str, sympy.Expr]:
    """The distance from each side of the box that has a condition, over the box's least extent."""
    bounds, named = problem.domain.bounds, {p for c in problem.conditions for p in c.place.pieces}
    least = min((bounds[axis][1] - bounds[axis][0] for axis in problem.domain.space), default=1)
    return {
        f"{axis}_{end}": sign * (coordinate(axis) - position) / least
        for axis in problem.domain.space
        for end, sign, position in zip(("min", "max"), (1, -1), bounds[axis], strict=True)
        if f"{axis}_{end}" in named
    }


def _position(problem: Problem, side: str) -> dict[sympy.Symbol, sympy.Expr]:
    axis, _, end = side.partition("_")
    return {coordinate(axis): sympy.Float(problem.domain.bounds[axis][end == "max"])}


def _torn_corners(problem: Problem, scales: Scales) -> set[tuple[str, str]]:
    """Pairs of sides that give a field different values where they meet."""
    gaps = _wall_gaps(problem)
    values = [
        (side, *setting)
        for condition in problem.conditions
        if (setting := prescribed(condition))
        for side in condition.place.pieces
        if side in gaps
    ]
    torn = set()
    for (first, field, a), (second, other, b) in itertools.combinations(sorted(values, key=str), 2):
        if field == other and first[0] != second[0]:
            jump = (a - b).xreplace(_position(problem, first) | _position(problem, second))
            if Probe(problem)([jump], scales)[0].abs().max() > _NOTICEABLE * scales.sizes[field]:
                torn.add((first, second))
    return torn


def _rough_starts(
    problem: Problem, scales: Scales
) -> Iterator[tuple[str, sympy.Expr, float, sympy.Expr]]:
    """Where a start is not smooth: the field, the distance from there and its greatest value, and
    a factor that is 0 for a mere kink."""
    domain, probe = problem.domain, Probe(problem)
    initial = [prescribed(c) for c in problem.conditions if c.place.initial and c.place.whole]
    for field, start in filter(None, initial):
        noticeable = _NOTICEABLE * scales.sizes[field]
        for axis in sorted(domain.periodic - {"t"}):
            low, high = domain.bounds[axis]
            angle, radius = math.pi * (coordinate(axis) - low) / (high - low), scales.lengths[axis]
            jump, kink = (seam_misfit(problem, scales, start, axis, n) for n in (0, 1))
            if max(jump, kink / 10) > noticeable:
                sign = sympy.cos(angle) if jump > noticeable else 0
                yield field, radius * sympy.sin(angle), radius, sign
        for level in interfaces(start):
            values, *slopes = probe(
                [level, *(level.diff(coordinate(a)) for a in domain.space)], scales
            )
            steepness = math.hypot(*(float(slope[values.abs().argmin()]) for slope in slopes))
            if values.min() < 0 < values.max() and steepness:
                yield field, level / steepness, float(values.abs().max()) / steepness, 1
        for condition in problem.conditions:
            symbols = partials(condition.residual)
            if any(symbol.field != field or "t" in symbol.axes for symbol in symbols):
                continue
            at_start = condition.residual.xreplace(
                {s: start.diff(*map(coordinate, s.axes)) if s.axes else start for s in symbols}
            ).xreplace({coordinate("t"): sympy.Float(domain.bounds["t"][0])})
            size = Probe(problem, condition.place).magnitude(condition.residual, scales)
            for side in sorted(set(condition.place.pieces) & set(_wall_gaps(problem))):
                outward = {
                    normal(a): sympy.Integer((a == side[0]) * (1 if "max" in side else -1))
                    for a in domain.space
                }
                misfit = probe([at_start.xreplace(_position(problem, side) | outward)], scales)[0]
                if misfit.abs().max() > _NOTICEABLE * size:
                    ((symbol, position),) = _position(problem, side).items()
                    extent = math.pi * scales.lengths[side[0]]
                    yield field, symbol - position, extent, int(not any(s.axes for s in symbols))
