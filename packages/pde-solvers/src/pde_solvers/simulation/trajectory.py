"""A solution in space and time from implicit steps: cubics between states and their slopes."""

import functools
import math
from collections.abc import Callable, Mapping, Sequence

import attrs
import numpy as np
import sympy
import torch
from torch import Tensor

from pde_core import Partial, Solution
from pde_core.geometry.arrays import Floats
from pde_solvers.grids.interpolation import lagrange_weights
from pde_solvers.simulation.levels import within_run
from pde_solvers.simulation.recording import through_channels
from pde_solvers.stepping import Cells

_NODES = (1 - np.cos(np.pi * (np.arange(4) + 0.5) / 4)) / 2
"""Four shares of an interval that fix a cubic. None is an end, where a wall's value may jump."""

_MOST_SKIPPED = 8


def knot(time: float, values: Floats, slopes: Floats) -> Floats:
    """One row of a frame."""
    return np.concatenate([[time], values, slopes])


def between(first: Floats, second: Floats, time: Floats | float, straight: bool = False) -> Floats:
    """Hermite's cubic through two knots, or a `straight` line through two that have no slopes.

    With a column of knots for each of several times, the result has a column for each.
    """
    length = second[0] - first[0]
    share = (time - first[0]) / (length + (length == 0))
    if straight:
        return np.asarray(first[1:] + share * (second[1:] - first[1:]))
    (values, slopes), (later, later_slopes) = (
        row[1:].reshape(2, -1, *row.shape[1:]) for row in (first, second)
    )
    bend = length * share * (1 - share) * ((1 - share) * slopes - share * later_slopes)
    return np.asarray(values + share**2 * (3 - 2 * share) * (later - values) + bend)


class Knots:
    """Keeps only the steps that a cubic through their neighbours would miss."""

    def __init__(self) -> None:
        self.kept: list[Floats] = []
        self._skipped: list[Floats] = []

    @property
    def latest(self) -> float:
        return float((self._skipped or self.kept)[-1][0])

    def add(self, row: Floats, allowed: Floats | None) -> None:
        """With no error `allowed`, every step is kept."""
        if self._skipped and (allowed is None or not self._reaches(row, allowed)):
            self.close()
        self._skipped.append(row)

    def close(self) -> None:
        """Keep the latest step, whatever follows."""
        self.kept += self._skipped[-1:]
        self._skipped = []

    def _reaches(self, row: Floats, allowed: Floats) -> bool:
        """Whether a cubic from the last knot to `row` is right at a step near its middle."""
        first, middle = self.kept[-1], (self.kept[-1][0] + row[0]) / 2
        witness = min(self._skipped, key=lambda each: abs(each[0] - middle))
        if (
            len(self._skipped) >= _MOST_SKIPPED
            or abs(witness[0] - middle) > (middle - first[0]) / 2
        ):
            return False
        miss = between(first, row, witness[0]) - witness[1 : 1 + len(allowed)]
        return bool(np.mean((miss / allowed) ** 2) < 1)


@attrs.frozen(slots=False)
class Trajectory:
    bounds: tuple[float, float]
    ends: Sequence[float]
    """The time that each frame reaches. A frame is `(knots, 1 + 2 · state)`, or has no slopes."""
    cells: Cells
    frame: Callable[[int], Tensor]
    in_space: Callable[[Floats, float], Solution]
    variables: Mapping[sympy.Symbol, Tensor]
    channels: Sequence[str]
    front_faces: Mapping[str, Floats]

    @property
    def end(self) -> float:
        return self.ends[-1] if self.ends else self.bounds[0]

    @property
    def times(self) -> tuple[float, ...]:
        """None if it is complete, as every time is then as cheap to read as any other."""
        if self.end == self.bounds[1]:
            return ()
        return tuple(np.unique(np.linspace(self.bounds[0], self.end, 101)).tolist())

    def partials(self, points: Tensor, wanted: Sequence[Partial]) -> dict[Partial, Tensor]:
        """Values `(n,)` at `points` `(n, space + 1)`."""
        totals = {symbol: points.new_zeros(len(points)) for symbol in wanted}
        if not wanted or not len(points):
            return totals
        start, stop = self.bounds
        times = within_run(points[:, -1], start, self.end, stop - start).numpy()
        for number, in_frame in _groups(np.searchsorted(self.ends, times)):
            knots = self._knots(number)
            following = np.searchsorted(knots[:, 0], times[in_frame]).clip(1, len(knots) - 1)
            if not self.cells and all(symbol.field in self.channels for symbol in wanted):
                pairs = knots[following - 1].T, knots[following].T
                for symbol, total in totals.items():
                    total[in_frame] = self._of_odes(*pairs, times[in_frame], symbol)
                continue
            for index, rows in _groups(following):
                rows = in_frame[rows]
                found = self._within(
                    knots[index - 1 : index + 1], points[rows, :-1], times[rows], wanted
                )
                for symbol, total in totals.items():
                    total[rows] = found[symbol]
        return totals

    @functools.cached_property
    def _knots(self) -> Callable[[int], Floats]:
        return functools.lru_cache(maxsize=2)(lambda number: self.frame(number).numpy())

    def _of_odes(self, first: Floats, second: Floats, times: Floats, symbol: Partial) -> Tensor:
        """Their states need no reading in space, so each time can have knots of its own."""
        asked, order = through_channels(symbol, self.channels)
        rows = [0, *range(1 + self.channels.index(asked.field), len(first), len(self.channels))]
        nodes = first[0] + _NODES[:, None] * (second[0] - first[0]) if order else times[None]
        pair = first[rows], second[rows]
        samples = torch.from_numpy(np.vstack([between(*pair, at, len(rows) == 2) for at in nodes]))
        weights = lagrange_weights(torch.from_numpy(nodes - times).T, order)
        return (weights * (samples - samples[0]).T).sum(1) if order else samples[0]

    def _within(
        self, pair: Floats, places: Tensor, times: Floats, wanted: Sequence[Partial]
    ) -> dict[Partial, Tensor]:
        parts = {symbol: through_channels(symbol, self.channels) for symbol in wanted}
        spatial = list(dict.fromkeys(asked for asked, _ in parts.values()))

        def at(time: float) -> dict[Partial, Tensor]:
            straight = len(pair[0]) == 1 + len(self.channels) * math.prod(self.cells)
            state = between(pair[0], pair[1], time, straight)
            return self.in_space(state, time).partials(places, spatial)

        if not np.ptp(times) and not any(order for _, order in parts.values()):
            now = at(float(times[0]))
            return {symbol: now[asked] for symbol, (asked, _) in parts.items()}
        nodes = pair[0, 0] + _NODES * (pair[1, 0] - pair[0, 0])
        values, offsets = [*map(at, nodes.tolist())], torch.from_numpy(nodes - times[:, None])
        found = {}
        for symbol, (asked, order) in parts.items():
            samples = torch.stack([each[asked] for each in values], 1)
            change = (lagrange_weights(offsets, order) * (samples - samples[:, :1])).sum(1)
            found[symbol] = change if order else change + samples[:, 0]
        return found


def _groups(labels: np.ndarray) -> list[tuple[int, np.ndarray]]:
    """Each label, with the positions that have it."""
    order = labels.argsort(kind="stable")
    distinct, starts = np.unique(labels[order], return_index=True)
    return list(zip(distinct.tolist(), np.split(order, starts[1:]), strict=True))
