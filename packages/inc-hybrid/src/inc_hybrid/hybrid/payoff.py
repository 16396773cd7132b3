"""Whether a corrector pays: its cost against that of a plain solver with the same error."""

import math
from collections.abc import Mapping
from typing import NamedTuple

import attrs


class Point(NamedTuple):
    seconds: float
    error: float


@attrs.frozen
class Payoff:
    seconds: float
    """Of the corrected solver."""
    plain_seconds: float
    """Of a plain solver with the same error."""
    at_least: bool
    """Whether that is only a lower bound: the cost of the best one that is less accurate."""
    rival: str | None
    """The cheapest plain solver that was run and is as accurate, if any is."""
    blew_up: bool = False

    @property
    def plain_wins(self) -> bool:
        return not self.at_least and (self.blew_up or self.plain_seconds <= self.seconds)

    @property
    def speed_up(self) -> float:
        return self.plain_seconds / self.seconds

    def break_even(self, training_seconds: float, runs: int) -> int | None:
        """The runs that repay a training, if the seconds are those of so many `runs`."""
        saved = (self.plain_seconds - self.seconds) / runs
        return math.ceil(training_seconds / saved) if saved > 0 and not self.plain_wins else None


def payoff(own: Point, plain: Mapping[str, Point]) -> Payoff:
    """From the two plain solvers on either side of `own`, on a line between their logarithms.

    The reference has no error of its own to draw a line to, so beside it the cost is only bounded.
    """
    finite = {name: point for name, point in plain.items() if point.error < math.inf}
    as_good = [name for name, point in finite.items() if not point.error > own.error]
    rival = min(as_good, key=lambda name: finite[name].seconds, default=None)
    better = Point(math.inf, 0.0) if rival is None else finite[rival]
    cheaper = [point for point in finite.values() if point.seconds < better.seconds]
    worse = min(cheaper, key=lambda point: point.error, default=None)
    if worse is None and rival is None:
        return Payoff(own.seconds, 0.0, True, None)
    if worse is None or (better.error == 0 and better.seconds <= own.seconds):
        seconds, at_least = better.seconds, False
    elif better.error == 0:
        seconds, at_least = worse.seconds, True
    else:
        share = math.log(own.error / worse.error) / math.log(better.error / worse.error)
        seconds, at_least = worse.seconds * (better.seconds / worse.seconds) ** share, False
    return Payoff(own.seconds, seconds, at_least, rival, not own.error < math.inf)
