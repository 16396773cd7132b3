"""Where waves of constant speed carry the narrow features of a start or a wall, along a line."""

import functools
import itertools
from collections.abc import Iterable, Iterator

import numpy as np
import sympy

from pde_core.analysis.features import Features
from pde_core.analysis.grading import AxisFeatures, Span
from pde_core.statement import Problem
from pde_core.symbols import partial, partials

_NARROW = 1 / 30
"""Of the line. What asks for smaller cells takes thousands, to keep its shape as it travels."""

MOST_CROSSINGS = 200


@functools.lru_cache(maxsize=8)
def wave_speeds(problem: Problem) -> tuple[float, ...]:
    """Of one wave, or of two that run against each other, descending. Otherwise there are none."""
    domain, residuals = problem.domain, sympy.Matrix([e.residual for e in problem.equations])
    if not domain.timed or len(domain.space) != 1 or len(residuals) != len(problem.fields):
        return ()
    order = max(len(symbol.axes) for symbol in partials(*residuals))
    if order * len(problem.fields) not in (1, 2) or residuals.has(partial(problem.fields[0], "xt")):
        return ()
    in_time, in_space = (
        residuals.jacobian([partial(field, order * axis) for field in problem.fields])
        for axis in "tx"
    )
    if in_time.free_symbols or in_space.free_symbols or not in_time.det():
        return ()
    roots = np.linalg.eigvals(np.linalg.solve(*(np.array(m, float) for m in (in_time, in_space))))
    if order == 2:
        roots = np.emath.sqrt(-roots) * [1, -1]
    speeds = sorted(roots.real.tolist(), reverse=True)
    duration, length = (np.ptp(domain.bounds[axis]) for axis in "tx")
    opposed = speeds[0] > 0 > speeds[1] if speeds[1:] else speeds[0] != 0
    few = abs(roots).max() * duration <= MOST_CROSSINGS * length
    return tuple(speeds) if opposed and few and not roots.imag.any() else ()


def has_narrow_waves(problem: Problem, features: Features) -> bool:
    """Whether waves of constant speed carry a narrow feature, a jump or a kink."""
    if not (speeds := wave_speeds(problem)):
        return False
    return bool(features["x"].edges or features["t"].edges) or any(_narrow(features, speeds))


def carried(problem: Problem, features: Features, times: Iterable[float]) -> Features:
    """`features`, and where its narrow ones have travelled to at each of `times`.

    A problem may be given at its last time, so they are followed backwards too.
    """
    if not has_narrow_waves(problem, features):
        return features
    speeds, line, clock = wave_speeds(problem), features["x"], features["t"]
    periodic = bool(problem.domain.periodic)
    corners = itertools.product((line.low, line.high), (clock.low, *clock.edges, clock.high))
    kinks = [*corners, *itertools.product(line.edges, (clock.low, clock.high))]
    edges, spans = [], []
    for time in times:
        for x, t in kinks:
            edges += _reached(line, speeds, periodic, x, time - t)
        for (x, t), reach, size in _narrow(features, speeds):
            places = _reached(line, speeds, periodic, x, time - t)
            places += [at + lap * line.length for at in places for lap in (-1, 1) if periodic]
            spans += [Span(at - reach, at + reach, size) for at in places]
    inside = (span for span in spans if span.high > line.low and span.low < line.high)
    return {**features, "x": line.including(edges, layers=inside)}


def _narrow(
    features: Features, speeds: tuple[float, ...]
) -> Iterator[tuple[tuple[float, float], float, float]]:
    """Each one's middle (x, t), and along the line its reach and the cells that it asks."""
    line, clock = features["x"], features["t"]
    slow, fast = min(map(abs, speeds)), max(map(abs, speeds))
    for low, high, size in line.spans:
        for time in (clock.low, clock.high) if size < _NARROW * line.length else ():
            yield ((low + high) / 2, time), (high - low) / 2 * fast / slow, size * slow / fast
    for low, high, size in clock.spans:
        for wall in (line.low, line.high) if size * slow < _NARROW * line.length else ():
            yield (wall, (low + high) / 2), (high - low) / 2 * fast, size * slow


def _reached(
    line: AxisFeatures, speeds: tuple[float, ...], periodic: bool, start: float, elapsed: float
) -> list[float]:
    """By each wave. A wall turns one of two into the other, and lets a single one leave."""
    if periodic:
        return [line.low + (start + speed * elapsed - line.low) % line.length for speed in speeds]
    if len(speeds) == 1:
        return [start + speeds[0] * elapsed]
    rightwards, leftwards = speeds[0], -speeds[1]
    there, lap = line.length / rightwards, line.length / rightwards + line.length / leftwards
    phases = (start - line.low) / rightwards, there + (line.high - start) / leftwards
    ways = [(phase + elapsed) % lap for phase in phases]
    return np.interp(ways, [0, there, lap], [line.low, line.high, line.low]).tolist()
