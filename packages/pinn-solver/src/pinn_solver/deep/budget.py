"""How much of a run is gone: by its steps, its counted work, or the caller's clock."""

import math

import attrs

_PACES, _MOST_RESERVE = 16, 0.4  # the recent steps that are timed; the share kept for judging


@attrs.frozen
class Allowance:
    """The steps left at the present cost of a step, and the steps left at any cost."""

    by_work: float
    by_count: float
    window_steps: int

    def windows(self, dearer: float = 1.0) -> float:
        """How many windows it pays for, if a step costs `dearer` times as much."""
        return min(self.by_work / dearer, self.by_count) / self.window_steps

    def covers(self, windows: float, dearer: float = 1.0) -> bool:
        return self.windows(dearer) >= windows


@attrs.define
class Budget:
    """Work is in seconds of a nominal core. A limit of 0 is none."""

    most_steps: int
    most_work: float
    steps: int = 0
    work: float = 0.0
    progress: float = 0.0
    _spent: float = 0.0
    _paces: list[float] = attrs.field(factory=list)

    def charge(self, cost: float, spent: float, reserve: float) -> None:
        """Count a step. `spent` is the share of the clock that was gone before it.

        On the clock, leave time for the work `reserve`, at the quickest recent pace.
        """
        self.steps += 1
        self.work += cost
        if 0 < self._spent < spent:
            self._paces = [*self._paces[1 - _PACES :], (spent - self._spent) / cost]
        self._spent = spent
        if len(self._paces) > 2:
            spent /= 1 - min(min(self._paces) * (reserve + cost), _MOST_RESERVE)
        counted = (
            self.steps / (self.most_steps or math.inf),
            self.work / (self.most_work or math.inf),
        )
        self.progress = min(max(*counted, spent, self.progress), 1.0)

    def reached(self, share: float) -> bool:
        return self.progress >= share - 1e-12

    def allowance(self, cost: float, window_steps: int) -> Allowance:
        by_count = self.most_steps - self.steps if self.most_steps else math.inf
        by_work = (1 / self.progress - 1) * self.work / cost
        return Allowance(
            by_work if self.most_work or self._spent else math.inf, by_count, window_steps
        )
