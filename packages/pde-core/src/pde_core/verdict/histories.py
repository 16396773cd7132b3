"""The course in time of each quantity with `history = true`, and its errors."""

import functools
import math
from collections.abc import Callable, Iterator, Mapping, Sequence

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


@attrs.frozen
class _Effort:
    steps: int
    """The equal ones, before times are added."""
    most_times: int
    stride: int
    """The companions are read at one time in so many."""


_CHEAP, _COSTLY = _Effort(HISTORY_STEPS, 2000, 1), _Effort(HISTORY_STEPS // 2, 400, 4)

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

_QUADRATURE_STRIDE = 16
"""A rough quadrature serves at all times. The usual one corrects it at one time in so many."""

_POINTS_BY_TOLERANCE = 40
"""Over the tolerance, the quasi-random points of the rough one. Its error falls about as 1/n."""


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
    effort = _COSTLY if any(_is_costly(problem, each) for each in asked.values()) else _CHEAP

    def quickly(of: Solution, times: Floats) -> dict[str, Course]:
        points = math.ceil(_POINTS_BY_TOLERANCE / min(problem.tolerance, 0.01))
        return courses(problem, of, asked, times, rough=True, most_points=points)

    times, found = _sampled(functools.partial(quickly, solution), frames_of(solution), time, effort)
    late = ~_is_early(times, time)
    compared = ~late | _every(effort.stride, late)
    others = [(each.factor, quickly(each.solution, times[compared])) for each in companions]
    anchors = _every(_QUADRATURE_STRIDE, late)
    careful = courses(problem, solution, asked, times[anchors])
    values, errors, doubts = {}, {}, list[str]()
    for name, quick in found.items():
        shift = np.interp(times, times[anchors], careful[name].values - quick.values[anchors])
        course = Course(quick.values + shift, quick.gross)
        misses = [f * (other[name].values - quick.values[compared]) for f, other in others]
        error = abs(shift)
        error[compared] += np.linalg.norm(misses, axis=0) if others else math.nan
        error[~late] = _EARLY_FACTOR * _widened(error, 1)[~late]
        error[late] = _widened(error[late], _NEIGHBOURS)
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


def _is_costly(problem: Problem, quantity: Quantity) -> bool:
    """Whether it needs a whole plane or solid at each time."""
    free = sum(axis not in quantity.at for axis in problem.domain.space)
    return free - bool(quantity.over or quantity.inner) > 1


def _every(stride: int, among: Flags) -> Flags:
    """One in so many of the times `among`, with the first and the last."""
    chosen, rows = np.zeros_like(among), np.flatnonzero(among)
    chosen[rows[::stride]] = chosen[rows[-1]] = True
    return chosen


def _sampled(
    measure: Callable[[Floats], dict[str, Course]],
    frames: Sequence[float],
    time: AxisFeatures,
    effort: _Effort,
) -> tuple[Floats, dict[str, Course]]:
    """At a grid's frames, or else at equal steps, at the pulses, and wherever a course bends."""
    if len(frames) > 1:
        return np.array(frames), measure(np.array(frames))
    times, most = _first_times(time, effort), effort.most_times
    found = measure(times)
    spots = time.low + time.length * _SPOT_CHECKS
    checks = measure(spots)
    while len(times) < most:
        added = _bends(times, found, time)
        if any(_is_aliased(times, found[name], spots, checks[name]) for name in found):
            added = (times[:-1] + times[1:]) / 2
        if not len(added := added[: most - len(times)]):
            break
        more = measure(added)
        order = np.argsort(times := np.append(times, added))
        times = times[order]
        found = {name: course.joined(more[name], order) for name, course in found.items()}
    return times, found


def _is_aliased(times: Floats, course: Course, spots: Floats, checks: Course) -> bool:
    """Equal steps see no bend in a wave whose period divides them."""
    misses = abs(np.interp(spots, times, course.values) - checks.values)
    extent = max(np.ptp([*course.values[1:], *checks.values]), _BEND * checks.gross.max())
    return bool(np.median(misses) > _ALIASED * extent)


def _first_times(time: AxisFeatures, effort: _Effort) -> Floats:
    even, most_extra = np.linspace(time.low, time.high, effort.steps + 1), effort.most_times // 4
    grading = Grading(attrs.evolve(time, layers=()), least=1, growth=1.0)
    faces = grading.faces(min(grading.cells, most_extra))
    widths = np.diff(faces)
    narrow = widths < time.length / effort.steps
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
