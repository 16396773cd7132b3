"""Extra network inputs that carry what a smooth network cannot: kinks, jumps and thin layers.

Each comes from the structure of the problem. None holds any part of its solution.
"""

import math
from collections.abc import Iterator, Mapping

import attrs
import sympy

from pde_core import Probe, Problem, Scales, coordinate, normal, partials
from pde_core.analysis.sides import NOTICEABLE, gaps, on, prescribed, seam_misfit, torn_corners
from pde_core.language.operators import interfaces

MAX_INPUTS = 24
_FADE = 4  # residuals fade within so many layers of a torn corner, and a 4th of the radius
_ONSET = 0.25  # the power of age that keeps the residual of a jump's heat kernel square integrable
_KINK = 10  # a kink counts so many times less than a jump


@attrs.frozen
class Singular:
    inputs: tuple[sympy.Expr, ...]
    """Functions of the coordinates, each spanning about 1."""
    fade: sympy.Expr
    """Multiplies a residual once for each order in space, so that it stays bounded."""
    corners: tuple[tuple[str, str], ...]
    """Pairs of sides whose values disagree where they meet."""


def singular_inputs(
    problem: Problem, scales: Scales, diffusivities: Mapping[str, float], layer: float
) -> Singular:
    inputs: list[sympy.Expr] = []
    fade, onset = sympy.S.One, sympy.S.One
    for name in problem.domain.logarithmic:
        low, high = problem.domain.bounds[name]
        inputs.append(sympy.log(coordinate(name) / low) / math.log(high / low))
    if problem.domain.axisymmetric:  # u_x / x is bounded for a solution, but not for a network
        fade = sympy.sqrt(
            coordinate("x") / (coordinate("x") + problem.domain.bounds["x"][1] / _FADE)
        )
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
                    onset = (age / (end - start)) ** _ONSET
    corners = torn_corners(problem, scales) if layer else {}
    if layer:
        inputs += [
            sympy.log(1 + gap / layer) / math.log(1 + 1 / layer) for gap in gaps(problem).values()
        ]
        for (first, second), radius in corners.items():
            inputs.append((gaps(problem)[first] - gaps(problem)[second]) / radius / 2)
            fade *= radius / (radius + _FADE * layer)
    return Singular(tuple(dict.fromkeys(inputs))[:MAX_INPUTS], fade * onset, tuple(corners))


def _rough_starts(
    problem: Problem, scales: Scales
) -> Iterator[tuple[str, sympy.Expr, float, sympy.Expr]]:
    """Where a start is not smooth.

    Each gives the field, the gap from there, its largest value, and 0 if it is a mere kink.
    """
    domain, probe = problem.domain, Probe(problem)
    initial = [prescribed(c) for c in problem.conditions if c.place.initial and c.place.whole]
    for field, start in filter(None, initial):
        noticeable = NOTICEABLE * scales.sizes[field]
        for axis in sorted(domain.periodic - {"t"}):
            low, high = domain.bounds[axis]
            angle, radius = math.pi * (coordinate(axis) - low) / (high - low), scales.lengths[axis]
            jump, kink = (seam_misfit(problem, scales, start, axis, n) for n in (0, 1))
            if max(jump, kink / _KINK) > noticeable:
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
            for side in sorted(set(condition.place.pieces) & set(gaps(problem))):
                outward = {normal(axis): sympy.S.Zero for axis in domain.space}
                outward[normal(side[0])] = sympy.Integer(1 if "max" in side else -1)
                misfit = probe([at_start.xreplace(on(problem, side) | outward)], scales)[0]
                if misfit.abs().max() > NOTICEABLE * size:
                    ((symbol, position),) = on(problem, side).items()
                    extent = math.pi * scales.lengths[side[0]]
                    yield field, symbol - position, extent, 0 if any(s.axes for s in symbols) else 1
