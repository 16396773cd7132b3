"""Where the frames of a run lie in time, and the steps between them."""

import functools
import itertools
import math
from collections.abc import Sequence
from fractions import Fraction

import attrs
import numpy as np
import torch
from torch import Tensor

from pde_core import ProblemError
from pde_core.analysis.grading import AxisFeatures, Grading, Span

MAX_STEPS = 10**8
_TICKS = 1 << 60
"""Of one equal interval, where frames also lie on edges."""

_MARGIN, _CROWDED = 1e-14, 1e-3
_AT_AN_EDGE, _GROWTH, _MOST_ADDED = 1 / 16, 0.8, 400


@attrs.frozen(slots=False)
class Schedule:
    """Frames lie on whole `ticks`, so that equal steps in different intervals are equal floats."""

    start: float
    end: float
    ticks: tuple[int, ...]
    """The length of each interval between frames. With a given dt, a tick is one step."""
    margin: float = 0.0
    """How far the steps keep from each frame: a stage on an edge could read its wrong side."""

    @classmethod
    def dividing(cls, bounds: tuple[float, float], frames: int, dt: float | None) -> "Schedule":
        if dt is None:
            return cls(*bounds, (1,) * frames)
        if (exact := (bounds[1] - bounds[0]) / dt) > MAX_STEPS:
            raise ProblemError(
                f"simulate.dt: {dt:g} needs more than the limit of {MAX_STEPS} steps"
            )
        steps = max(1, math.ceil(exact * (1 - 1e-9)))
        marks = sorted({steps * frame // frames for frame in range(frames + 1)})
        return cls(*bounds, tuple(b - a for a, b in itertools.pairwise(marks)))

    @classmethod
    def following(cls, time: AxisFeatures, frames: int) -> "Schedule":
        """Equal intervals, but for further frames on each edge, and graded towards each pulse."""
        interval, ends = time.length / frames, [time.low, *time.edges, time.high]
        pulses = [s for s in (*time.spans, *time.layers) if s.high - s.low < interval > s.size]
        # Steps are short at an edge, as values between them are interpolated across its kink.
        gaps = np.minimum(np.diff(ends), interval)
        sides = [Span(e, e, _AT_AN_EDGE * min(gaps[n : n + 2])) for n, e in enumerate(time.edges)]
        for followed in (pulses + sides, pulses, []):
            grading = Grading(attrs.evolve(time, spans=(), layers=tuple(followed)), frames, _GROWTH)
            if grading.cells <= frames + _MOST_ADDED:
                break
        else:
            return cls.dividing((time.low, time.high), frames, None)
        faces = grading.faces()
        added = np.array([*faces[1:-1][grading.size_at(faces[1:-1]) < interval / 2], *time.edges])
        shares = ((added - time.low) / interval).tolist()
        # An equal interval makes way for an added frame that all but coincides with its end.
        crowded = {round(share) for share in shares if abs(share - round(share)) < _CROWDED}
        evenly = {0, frames, *(set(range(frames)) - crowded)}
        marks = sorted(round(share * _TICKS) for share in {*shares, *evenly})
        margin = _MARGIN * max(-time.low, time.high) if time.edges else 0.0
        return cls(time.low, time.high, tuple(b - a for a, b in itertools.pairwise(marks)), margin)

    @functools.cached_property
    def times(self) -> tuple[float, ...]:
        marks = [0, *itertools.accumulate(self.ticks)]
        inner = (self.start + (self.end - self.start) * mark / marks[-1] for mark in marks[:-1])
        return (*inner, self.end)

    def dt(self, interval: int, count: int) -> float:
        """The step that crosses an interval in `count` steps."""
        share = Fraction(self.ticks[interval], sum(self.ticks) * count)
        return (self.end - self.start) * share - 2 * self.margin / count

    def step_times(self, counts: Sequence[int]) -> Tensor:
        """The time of every state in the first intervals, which take `counts` steps each."""
        parts = [
            self.times[interval] + self.dt(interval, count) * torch.arange(count).double()
            for interval, count in enumerate(counts)
        ]
        return torch.cat([*parts, torch.tensor([self.times[len(counts)]], dtype=torch.float64)])
