"""How much of a run is left, by playing its ladder through with errors that go on shrinking."""

import math
from collections.abc import Sequence

import attrs

from pde_solvers.simulation.levels import Level
from pde_solvers.simulation.refinement import Ladder

_FIRST_DIFFERENCE = 0.02
"""Between the first two levels, until it is known."""

_GAIN, _GAIN_AT_A_FRONT = 3.5, 1.9
"""By how much a level shrinks the difference, until that is known: just under its order's."""

_LIKELY = 0.6
"""The chance that a level which is foreseen will run, if the one before it does."""

_ONE_MORE, _LEAST_SPARE = 0.1, 0.3
"""Left for a level that was not foreseen: this share of its cost, or at least this of the last."""


def share_of_the_rest(ladder: Ladder, levels: Sequence[Level]) -> float:
    """The cost of the last level, which is about to run, over that of all that remains."""
    played, costs, level = list(levels[:-1]), list[float](), levels[-1]
    while True:
        costs.append(ladder.cost(level) * _LIKELY ** len(costs))
        played.append(_as_if_finished(ladder, played, level))
        if (following := ladder.following(played)) is None:
            break
        level = following
    finer = ladder.refined(level) if level.role == "result" else None
    further = min(ladder.cost(finer), ladder.effort) * _LIKELY ** (len(costs) - 1) if finer else 0
    spare = max(_ONE_MORE * further, _LEAST_SPARE * costs[-1])
    return costs[0] / (sum(costs) + spare) if math.isfinite(sum(costs)) else 0.0


def _as_if_finished(ladder: Ladder, levels: Sequence[Level], level: Level) -> Level:
    results = [each for each in levels if each.outcome == "finished"]
    if not results:
        return attrs.evolve(level, outcome="finished")
    last, before = results[-1], results[max(len(results) - 2, 0)]
    gain = _GAIN_AT_A_FRONT if ladder.fronts else _GAIN
    if before.difference and last.difference and before is not last:
        gain = max(before.difference / last.difference, 1)
    quantities = {
        name: [value + (value - before.quantities[name][0]) / gain, gross]
        for name, (value, gross) in last.quantities.items()
    }
    return attrs.evolve(
        level,
        outcome="finished",
        difference=_FIRST_DIFFERENCE if last.difference is None else last.difference / gain,
        quantities=quantities,
        unresolved=last.unresolved**2,
    )
