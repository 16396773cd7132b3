"""The course in time of each quantity with `history = true`, and its errors."""

import math
from collections.abc import Iterator, Mapping, Sequence

import attrs
import numpy as np

from pde_core.analysis.features import Features
from pde_core.analysis.grading import AxisFeatures, Grading
from pde_core.geometry.arrays import Floats
from pde_core.language.quantities import HISTORY_STEPS, Quantity, read_quantities
from pde_core.running import Companion, Solution, frames_of
from pde_core.statement import Problem
from pde_core.verdict.digits import with_error
from pde_core.verdict.quantities import LEAST_ERROR, Amount, Course, courses

_MOST_TIMES = 2000
_MOST_INTEGRALS = 400
"""The limit where a quantity needs a whole plane or solid at each time."""

_BEND = 0.01
"""Times are added until a straight line between two of them is within this share of the range."""

_QUADRATURE_STRIDE = 10
"""The error of the quadrature changes slowly, and is taken at one time in so many."""


@attrs.frozen(eq=False)
class Histories:
    times: Floats
    values: Mapping[str, Floats]
    errors: Mapping[str, Floats]
    """Absolute. Both are NaN at the start if the quantity has no value there."""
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
    times, found = _sampled(problem, solution, asked, features["t"])
    others = [(c.factor, courses(problem, c.solution, asked, times)) for c in companions]
    some = np.unique([*range(1, len(times), _QUADRATURE_STRIDE), len(times) - 1])
    rough = courses(problem, solution, asked, times[some], rough=True)
    values, errors, doubts = {}, {}, list[str]()
    for name, course in found.items():
        misses = [factor * (other[name].values - course.values) for factor, other in others]
        error = np.linalg.norm(misses, axis=0) if others else np.full(len(times), math.nan)
        error += np.interp(times, times[some], abs(rough[name].values - course.values[some]))
        error = np.maximum(error, LEAST_ERROR * abs(course.values))
        peak = Amount(float(abs(course.values[1:]).max()), float(course.gross[1:].max()))
        excess = np.array([peak.excess(each, problem.tolerance) for each in error.tolist()])
        values[name], errors[name] = course.values.copy(), error
        if others:
            doubts += _unresolved(name, times[1:], course.values[1:], error[1:], excess[1:])
            if not excess[0] < 1:  # a start that disagrees with a wall has an infinite flux
                values[name][0] = error[0] = math.nan
    return Histories(times, values, errors, tuple(doubts))


def _unresolved(
    name: str, times: Floats, values: Floats, errors: Floats, excess: Floats
) -> Iterator[str]:
    if not excess[worst := excess.argmax()] < 1:
        yield (
            f"The history of {name} is not within the tolerance at {(excess >= 1).sum()} of"
            f" {len(times) + 1} times. At t = {times[worst]:.4g} it is"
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
    while len(added := _bends(times, found, time)[: most - len(times)]):
        more = courses(problem, solution, asked, added)
        order = np.argsort(times := np.append(times, added))
        times = times[order]
        found = {name: course.joined(more[name], order) for name, course in found.items()}
    return times, found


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
    for course in found.values():
        values = course.values
        slopes = np.diff(values) / steps
        # A chord misses a parabola by an eighth of its curvature times the square of the step.
        miss = abs(np.diff(slopes)) * np.maximum(steps[:-1], steps[1:]) / 8
        extent = max(np.ptp(values[1:]), _BEND * course.gross[1:].max())
        bend[1:-1] = np.fmax(bend[1:-1], miss / extent if extent else 0.0)
    bends = np.maximum(bend[:-1], bend[1:])
    # Right after the start or a switch a flux may be infinite, and no step would be short enough.
    bends[np.isin(times[:-1], [time.low, *time.edges]) | (steps < 1e-4 * time.length)] = 0
    worst_first = np.argsort(-bends, kind="stable")[: np.count_nonzero(bends > _BEND)]
    return np.asarray((times[:-1] + steps / 2)[worst_first])
