"""When more work would buy little."""

import math

import attrs

from pde_core.runtime.machine import memory_bytes

EFFORT, TARGET = 120.0, 1e-7
"""The usual limit on the work, and the error at which a run stops whatever it has spent."""

_PROGRAM_BYTES, _NUMBER_BYTES = 5e8, 11.5
MOST_NUMBERS = min(max((memory_bytes() - _PROGRAM_BYTES) / _NUMBER_BYTES, 1e7), 3.0e8)
"""Held at once by one factorisation. With its companion and the program, that is under 4 GB, and
within what a smaller machine or container has."""

_DOUBTFUL = 0.8
"""From this share of the tolerance on, the verdict is at stake and all the effort may be spent."""

_MARGIN, _FOR_MARGIN = 0.05, 0.1
"""For an error of this share of the tolerance, a run spends up to this share of its effort."""

_FOR_POLISH, _FAST = 7.0, 1.0
"""Past that it spends up to the first, while the error falls as this power of the effort."""

_FINE, _FREE = 1e-5, 1.5
"""If it falls more slowly, or is under the first, the run spends no more than the second."""

_TIMED = 0.1
"""After this much effort, the clock shows what a unit of it takes."""

_STALLED, _PATIENCE = 0.3, 6
"""It has stalled if the error falls more slowly than this power, after so many answers."""


@attrs.define
class Budget:
    most_steps: int
    most_effort: float
    tolerance: float
    target: float
    steps: int = 0
    effort: float = 0.0
    spent: float = 0.0
    """The share of the clock's budget that was gone before this step."""
    before: float = 0.0
    """The effort before this step."""
    record: list[list[float]] = attrs.field(factory=list)
    """The effort and the error of each answer so far."""

    @property
    def left(self) -> float:
        """The effort that the limits still allow."""
        if self.spent >= 1 or 0 < self.most_steps <= self.steps:
            return 0.0
        by_clock = self.before / self.spent if self.spent and self.before > _TIMED else math.inf
        return max(min(self.most_effort or math.inf, by_clock) - self.effort, 0.0)

    @property
    def progress(self) -> float:
        by_steps = self.steps / self.most_steps if self.most_steps else 0.0
        by_effort = math.sqrt(self.effort / (self.most_effort or EFFORT))
        return min(max(by_steps, by_effort, self.spent), 1.0)

    @property
    def for_margin(self) -> float:
        return _FOR_MARGIN * (self.most_effort or EFFORT)

    def worth(self, error: float, noise: float = 0.0) -> float:
        """The further effort that an answer with this `error` is worth, given the data's noise."""
        if error <= min(max(self.target, _MARGIN * noise), _MARGIN * self.tolerance):
            return 0.0
        power = self._power(error)
        if error >= _DOUBTFUL * self.tolerance:
            stalled = power < _STALLED and len(self.record) > _PATIENCE and error < 0.3
            limit = self.for_margin if stalled else math.inf
        elif self.target < TARGET:
            limit = math.inf if power > _STALLED else _FOR_POLISH
        elif error >= _MARGIN * self.tolerance:
            limit = self.for_margin
        else:
            limit = _FOR_POLISH if power > _FAST and error > _FINE else _FREE
        return min(max(limit - self.effort, 0.0), self.left)

    def _power(self, error: float) -> float:
        """Of the effort, as which the error has fallen since that was a third."""
        earlier = [entry for entry in self.record if entry[0] <= self.effort / 3] or self.record[:1]
        if not (earlier and 0 < error < math.inf and earlier[-1][0] < self.effort):
            return math.inf
        effort, before = earlier[-1]
        return math.log(max(before, 1e-300) / error) / math.log(self.effort / effort)
