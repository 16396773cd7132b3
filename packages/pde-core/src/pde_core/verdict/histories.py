"""The course in time of each quantity with `history = true`, and its errors."""

import math
from collections.abc import Iterator, Mapping, Sequence

import attrs
import numpy as np
import sympy
from numpy.lib.stride_tricks import sliding_window_view

from pde_core.analysis.features import Features, with_expressions
from pde_core.analysis.grading import AxisFeatures, Grading
from pde_core.geometry.arrays import Flags, Floats
from pde_core.language.quantities import HISTORY_STEPS, Quantity, read_quantities
from pde_core.running import Companion, Solution, frames_of, variables_of
from pde_core.statement import Problem
from pde_core.verdict.digits import with_error
from pde_core.verdict.quantities import LEAST_ERROR, Amount, Course, courses

_MOST_TIMES = 2000
_MOST_INTEGRALS = 400
"""The limit where a quantity needs a whole plane or solid at each time."""

_BEND = 0.01
"""Times are added until a straight line between two of them is within this share of the range."""

_SPOT_CHECKS = np.sqrt([2, 3, 5, 7, 11, 13, 17]) % 1
_ALIASED = 0.03
"""All steps are halved if most of these shares of the time lie so far off the line."""

_SHORTEST = 1e-5
"""Of the whole time: no step is divided further."""

_EARLY_SHARE, _EARLY_FACTOR = 0.1, 4
"""Early is within one step of the start or a switch, and within this share of the way to the next.
Two solutions both miss the thinnest layers then, so their difference counts so many times."""

_NEIGHBOURS = 8
"""Two courses may cross by chance, so a time takes the largest error of so many on each side."""

_QUADRATURE_STRIDE = 10
"""The error of the quadrature changes slowly, and is taken at one time in so many."""


@attrs.frozen(eq=False)
class Histories:
    times: Floats
    values: Mapping[str, Floats]
    errors: Mapping[str, Floats]
    """Absolute. Both are NaN at an early time that is not resolved."""
    doubts: tuple[str, ...]

    def columns(self) -> dict[str, Floats]:
        errors = {f"error({name})": each for name, each in self.errors.items()}
        return {"t": self.times, **self.values, **errors}


def histories(
    problem: Problem, solution: Solution, companions: Sequence[Companion], features: Features
) -> Histories | None:
    """Each is judged against its largest size. None if the problem asks for no history."""
    asked = {name: each for name, each in read_quantities(problem).items() if each.history}
    if not asked:
        return None
    variables = {symbol: sympy.Float(value) for symbol, value in variables_of(solution).items()}
    own = (q.expression.xreplace(variables) for q in asked.values() if q.kind != "derived")
    time = with_expressions(features, problem.domain, own)["t"]
    times, found = _sampled(problem, solution, asked, time)
    others = [(c.factor, courses(problem, c.solution, asked, times)) for c in companions]
    some = np.unique([*range(1, len(times), _QUADRATURE_STRIDE), len(times) - 1])
    rough = courses(problem, solution, asked, times[some], rough=True)
    late = ~_is_early(times, time)
    values, errors, doubts = {}, {}, list[str]()
    for name, course in found.items():
        misses = [factor * (other[name].values - course.values) for factor, other in others]
        error = np.linalg.norm(misses, axis=0) if others else np.full(len(times), math.nan)
        error += np.interp(times, times[some], abs(rough[name].values - course.values[some]))
        error[late] = _widened(error[late], _NEIGHBOURS)
        error[~late] = _EARLY_FACTOR * _widened(error, 1)[~late]
        error = np.maximum(error, LEAST_ERROR * abs(course.values))
        # An early value may be huge, and must not excuse the later ones.
        peak, gross = abs(course.values[late]).max(), float(course.gross[late].max())
        sizes = np.fmax(peak, abs(course.values)).tolist()
        excess = np.array(
            [Amount(s, gross).excess(e, problem.tolerance) for s, e in zip(sizes, error.tolist())]
        )
        blank = ~late & ~(excess < 1) & bool(others)
        values[name], errors[name] = (np.where(blank, np.nan, x) for x in (course.values, error))
        if others:
            doubts += _unresolved(name, times, course.values, error, np.where(late, excess, 0))
    return Histories(times, values, errors, tuple(doubts))


def _widened(errors: Floats, reach: int) -> Floats:
    return np.asarray(sliding_window_view(np.pad(errors, reach), 2 * reach + 1).max(1))


def _is_early(times: Floats, time: AxisFeatures) -> Flags:
    """Whether each is just after the start or a switch, where a flux may be infinite."""
    stops = np.array([time.low, *time.edges, time.high])
    last = (np.searchsorted(stops, times) - 1).clip(0)
    step = np.minimum(time.length / HISTORY_STEPS, _EARLY_SHARE * np.diff(stops)[last])
    return np.asarray((times - stops[last] < 0.99 * step) & (times < times[-1]))


def _unresolved(
    name: str, times: Floats, values: Floats, errors: Floats, excess: Floats
) -> Iterator[str]:
    if not excess[worst := excess.argmax()] < 1:
        yield (
            f"The history of {name} is not within the tolerance at {(excess >= 1).sum()} of"
            f" {len(times)} times. At t = {times[worst]:.4g} it is"
            f" {with_error(values[worst], errors[worst])}."
        )


def _sampled(
    problem: Problem, solution: Solution, asked: Mapping[str, Quantity], time: AxisFeatures
) -> tuple[Floats, dict[str, Course]]:
    """At a grid's frames, or else at equal steps, at the pulses, and wherever a course bends."""
    if len(frames := np.array(frames_of(solution))) > 1:
        return frames, courses(problem, solution, asked, frames)
    pointwise = len(problem.domain.space) < 2 or all(
        each.kind in ("value", "derived") for each in asked.values()
    )
    most = _MOST_TIMES if pointwise else _MOST_INTEGRALS
    times = _first_times(time, most // 4)
    found = courses(problem, solution, asked, times)
    spots = time.low + time.length * _SPOT_CHECKS
    checks = courses(problem, solution, asked, spots)
    while len(times) < most:
        added = _bends(times, found, time)
        if any(_is_aliased(times, found[name], spots, checks[name]) for name in found):
            added = (times[:-1] + times[1:]) / 2
        if not len(added := added[: most - len(times)]):
            break
        more = courses(problem, solution, asked, added)
        order = np.argsort(times := np.append(times, added))
        times = times[order]
        found = {name: course.joined(more[name], order) for name, course in found.items()}
    return times, found


def _is_aliased(times: Floats, course: Course, spots: Floats, checks: Course) -> bool:
    """Equal steps see no bend in a wave whose period divides them."""
    misses = abs(np.interp(spots, times, course.values) - checks.values)
    extent = max(np.ptp([*course.values[1:], *checks.values]), _BEND * checks.gross.max())
    return bool(np.median(misses) > _ALIASED * extent)


def _first_times(time: AxisFeatures, most_extra: int) -> Floats:
    even = np.linspace(time.low, time.high, HISTORY_STEPS + 1)
    grading = Grading(attrs.evolve(time, layers=()), least=1, growth=1.0)
    faces = grading.faces(min(grading.cells, most_extra))
    widths = np.diff(faces)
    narrow = widths < time.length / HISTORY_STEPS
    extra = np.array([*(faces[:-1] + widths / 2)[narrow], *time.edges[:most_extra]])
    return np.union1d(even, extra[~np.isclose(extra[:, None], even, 0, 1e-9 * time.length).any(1)])


def _bends(times: Floats, found: Mapping[str, Course], time: AxisFeatures) -> Floats:
    """The middles of the steps beside a time at which some course is far from straight."""
    steps, bend = np.diff(times), np.zeros(len(times))
    late = ~_is_early(times, time)
    for course in found.values():
        values = course.values
        slopes = np.diff(values) / steps
        # A chord misses a parabola by an eighth of its curvature times the square of the step.
        miss = abs(np.diff(slopes)) * np.maximum(steps[:-1], steps[1:]) / 8
        extent = max(np.ptp(values[late]), _BEND * course.gross[late].max())
        extent = np.fmax(extent, abs(values[1:-1] - values[late].mean()))
        bend[1:-1] = np.fmax(bend[1:-1], miss / extent.clip(1e-300))
    bends = np.maximum(bend[:-1], bend[1:])
    bends[steps < _SHORTEST * time.length] = 0
    worst_first = np.argsort(-bends, kind="stable")[: np.count_nonzero(bends > _BEND)]
    return np.asarray((times[:-1] + steps / 2)[worst_first])
