"""Levels by implicit steps, which stop at every edge in time and before every pulse."""

import bisect
import math
from collections.abc import Mapping
from typing import Any

import attrs
import numpy as np
import torch
from torch import Tensor

from pde_core import Diverged, Solution
from pde_core.analysis.grading import COINCIDENT, AxisFeatures
from pde_core.geometry.arrays import Floats
from pde_solvers.simulation.levels import Level, Stored
from pde_solvers.simulation.trajectory import Knots, Trajectory, knot
from pde_solvers.stepping import Options, finite_start
from pde_solvers.volumes.graded import GradedFamily
from pde_solvers.volumes.implicit import Integrator, Ranges, Steps, Stretch

_BETWEEN_KNOTS = 3
"""How many times the tolerance a cubic may miss a step by."""

_PIECE_SECONDS, _FRAME_SECONDS, _RESTART_SECONDS = 0.3, 1.0, 20.0
"""Nominal seconds of one call, and before a frame is stored: at a stop, or by making one."""

_LEAST_RUN = 300
"""A restart costs some 20 steps, so it is never forced sooner than this."""

_STALLING, _OVER_EFFORT = 4000, 100
"""Steps over which the pace is judged, which no sudden start takes, and the factor allowed."""

_ALMOST = 0.99

_USUAL_STEPS = 150
"""Of a first level."""


@attrs.define
class _Progress:
    """Since the last stored frame. A resumed run repeats it, and so needs none of it."""

    time: float
    state: Tensor
    ranges: Ranges
    knots: Knots = attrs.field(factory=Knots)
    integrator: Steps | None = None
    steps: int = 0


class ImplicitMarch:
    """A `Procedure`. `effort` is the cost in nominal seconds past which a level is given up."""

    def __init__(
        self, family: GradedFamily, time: AxisFeatures, options: Options, effort: float
    ) -> None:
        self._family, self._time, self._options, self._effort = family, time, options, effort
        self._stops, self._sizes = _stops(time)
        self._margin = 2 * COINCIDENT * time.length + 8 * math.ulp(max(-time.low, time.high))
        self._share = 0.0
        self.resume(None)

    @property
    def within(self) -> float:
        """By the steps that the level before leads one to expect: they crowd at sudden changes."""
        return 1.0 if self.at and self.at["time"] == self._time.high else self._share

    def resume(self, at: Mapping[str, Any] | None) -> None:
        self.at, self._share = at, self._share if at else 0.0
        self._progress: _Progress | None = None

    def first_counts(self, finer: float) -> list[int]:
        return []

    def cost(self, level: Level, earlier: Level | None) -> float:
        steps, before = (sum(earlier.counts), earlier.resolution) if earlier else (_USUAL_STEPS, 1)
        more = self._family.more_steps(level.resolution / before)
        return steps * more * self._family.step_cost(level.cells)

    def advance(self, running: Stored, earlier: Stored | None) -> tuple[int, dict[str, float]]:
        level, cost = running[0], self._family.step_cost(running[0].cells)
        self._progress = progress = self._progress or self._taken_up(level, earlier)
        expected = self.cost(level, earlier[0] if earlier else None) / cost
        for _ in range(math.ceil(_PIECE_SECONDS / cost)):
            try:
                stopped = self._step(level, progress)
                if self._is_hopeless(level, progress, cost):
                    raise Diverged("the steps became too many for simulate.effort")
            except Diverged as cause:
                time = self._store(running, progress)
                raise Diverged(
                    f"The solution could not be followed past t = {time:.6g}, where {cause}. The"
                    " equations themselves may have no solution after that."
                ) from None
            spent = cost * progress.steps
            elapsed = (progress.knots.latest - self._time.low) / self._time.length
            taken = (sum(level.counts) + progress.steps) / expected if earlier else elapsed
            self._share = min(taken, _ALMOST)
            due = spent > _RESTART_SECONDS and progress.steps > _LEAST_RUN
            if due or (stopped and (spent > _FRAME_SECONDS or progress.time == self._time.high)):
                time = self._store(running, progress)
                return progress.steps, {"time": time}
        return 0, {}

    def solution(self, stored: Stored) -> Solution:
        (level, frames), bounds = stored, (self._time.low, self._time.high)

        def in_space(values: Floats, time: float) -> Solution:
            state = torch.from_numpy(values).view(1, -1, *level.cells)
            return self._family.solution(state, time, self._options)

        def frame(number: int) -> Tensor:
            if level.ends:
                return frames[number]
            start = self._family.initial(level.cells, self._options).flatten().numpy()
            return torch.from_numpy(knot(bounds[0], start, start[:0])).expand(2, -1)

        return Trajectory(
            bounds,
            list(level.ends),
            level.cells,
            frame,
            in_space,
            self._options.draws,
            self._family.channels,
            self._family.grid(level.cells).faces if self._family.fronts else {},
        )

    def step_times(self, level: Level) -> None:
        return None

    def _is_hopeless(self, level: Level, progress: _Progress, cost: float) -> bool:
        """Whether the effort is spent twice over, or the recent pace would spend it many times."""
        if cost * (sum(level.counts) + progress.steps) > 2 * self._effort:
            return True
        if progress.steps < _STALLING or progress.integrator is None:
            return False
        gained = progress.time + progress.integrator.time - progress.knots.kept[0][0]
        return bool(
            cost * progress.steps * self._time.length > _OVER_EFFORT * self._effort * gained
        )

    def _taken_up(self, level: Level, earlier: Stored | None) -> _Progress:
        if self.at:
            return _Progress(self.at["time"], self.at["state"], Ranges(*self.at["ranges"].numpy()))
        state = finite_start(self._family.initial(level.cells, self._options))
        ranges = Ranges.at(state, self._family.sizes)
        if earlier:
            knots = earlier[1][len(earlier[0].ends) - 1].numpy()
            volumes = self._family.grid(earlier[0].cells).volumes
            states = knots[:, 1:].reshape(len(knots), -1, state.shape[1], volumes.numel())[:, 0]
            ranges = ranges.informed_by(states, volumes.flatten().numpy())
        return _Progress(self._time.low, state, ranges)

    def _step(self, level: Level, progress: _Progress) -> bool:
        """Whether it ends on a stop."""
        stop, knots = self._stops[bisect.bisect(self._stops, progress.time)], progress.knots
        starting = progress.integrator is None
        integrator = progress.integrator = progress.integrator or self._begun(level, progress, stop)
        before = integrator.values
        integrator.step()
        progress.steps += 1
        time = stop if integrator.done else min(progress.time + integrator.time, stop)
        slope, allowed = np.zeros(0), None
        if isinstance(integrator, Integrator):
            slope = integrator.slope()
            allowed = _BETWEEN_KNOTS * integrator.allowed
        if starting:
            knots.kept.append(knot(progress.time, before, slope))
        if time > knots.latest:
            knots.add(knot(time, integrator.values, slope), allowed)
        progress.state, progress.ranges = integrator.state, integrator.ranges
        if integrator.done:
            knots.close()
            progress.time, progress.integrator = stop, None
        return integrator.done

    def _begun(self, level: Level, progress: _Progress, stop: float) -> Steps:
        start = progress.time
        margin = min(self._margin, (stop - start) / 4)
        stretch = Stretch(start, stop, margin, self._sizes.get(start, math.inf) / 8)
        return self._family.integrator(
            progress.state, progress.ranges, stretch, level.resolution, self._options
        )

    def _store(self, running: Stored, progress: _Progress) -> float:
        (level, frames), knots = running, progress.knots
        knots.close()
        if len(knots.kept) > 1:
            frames[len(level.ends)] = torch.from_numpy(np.stack(knots.kept))
            level.ends.append(float(knots.kept[-1][0]))
            level.counts.append(progress.steps)
        time = level.ends[-1] if level.ends else self._time.low
        ranges = torch.from_numpy(np.stack(attrs.astuple(progress.ranges)))
        self.resume({"time": time, "state": progress.state, "ranges": ranges})
        return time


def _stops(time: AxisFeatures) -> tuple[list[float], dict[float, float]]:
    """The times that no step may cross, and the size of the feature that begins at each."""
    stops = [time.low, *time.edges, time.high]
    sizes: dict[float, float] = {}
    for span in sorted(time.spans, key=lambda each: each.size):
        near = stops[bisect.bisect(stops, span.low - span.size / 2, hi=len(stops) - 1)]
        if abs(near - span.low) > span.size:
            bisect.insort(stops, near := span.low)
        sizes.setdefault(near, span.size)
    return stops, sizes
