"""Where the frames of a run lie in time, and the steps between them."""

import functools
import itertools
import math
from collections.abc import Sequence
from fractions import Fraction

import attrs
import torch
from torch import Tensor

from pde_core.errors import ProblemError

MAX_STEPS = 10**8


@attrs.frozen(slots=False)
class Schedule:
    """Frames lie on whole `ticks`, so that equal steps in different intervals are equal floats."""

    start: float
    end: float
    ticks: tuple[int, ...]
    """The length of each interval between frames. With a given dt, a tick is one step."""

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

    @functools.cached_property
    def times(self) -> tuple[float, ...]:
        marks = [0, *itertools.accumulate(self.ticks)]
        inner = (self.start + (self.end - self.start) * mark / marks[-1] for mark in marks[:-1])
        return (*inner, self.end)

    def dt(self, interval: int, count: int) -> float:
        """The step that crosses an interval in `count` steps."""
        return (self.end - self.start) * Fraction(self.ticks[interval], sum(self.ticks) * count)

    def step_times(self, counts: Sequence[int]) -> Tensor:
        """The time of every state in the first intervals, which take `counts` steps each."""
        parts = [
            self.times[interval] + self.dt(interval, count) * torch.arange(count).double()
            for interval, count in enumerate(counts)
        ]
        return torch.cat([*parts, torch.tensor([self.times[len(counts)]], dtype=torch.float64)])
