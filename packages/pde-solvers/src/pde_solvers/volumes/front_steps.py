"""Implicit steps for Q(u)ₜ = rate(u) across moving fronts: BDF2, with Newton's method in full.

A higher order gains nothing where each cell changes abruptly, and a Jacobian that is kept from step
to step is wrong as soon as one cell has changed its phase.
"""

import itertools
import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from pde_core import Diverged
from pde_core.geometry.arrays import Floats
from pde_solvers.grids.grid import Grid
from pde_solvers.grids.nudged_jacobian import Nudges
from pde_solvers.stepping import Rate
from pde_solvers.volumes.implicit import Ranges
from pde_solvers.volumes.storage import Storage

_FIRST_STEP, _SHORTEST = 1e-6, 1e-14
"""Shares of the duration, and of the time so far."""

_SAFETY, _MOST_GROWTH, _MOST_SHRINKING = 0.85, 1.8, 0.25
"""Of a step from the one before. BDF2 is stable while steps grow by less than 2.4."""

_TRIES, _HARD, _ITERATIONS = 14, 7, 200
"""Newton's tries before it fails, and before the step stops growing. An iteration in which a cell
enters a new phase is no try: pressure crosses a saturated soil only one cell in each."""

_LEFT, _LEFT_OF_A_CELL = 0.3, 0.01
"""Newton's method leaves these, times the tolerance, of a step's change and of a cell's range."""

_NUDGE, _SETTLED, _LONGEST_UPDATE = 1e-8, 1e-11, 0.5
"""In the variable, whose range is about 1."""


class _Past(NamedTuple):
    """Each array is `(channels, cells)`."""

    time: float
    variable: Floats
    amounts: Floats


class FrontIntegrator:
    """As `Integrator`. A channel with no entry in `storages` is its own amount.

    `marks` `(n, channels)` are the values at which the rate changes branch, or else NaN.
    Errors are those of the amounts in L1, against all that has changed since the start.
    """

    def __init__(
        self,
        rate: Rate,
        grid: Grid,
        start: Tensor,
        ranges: Ranges,
        storages: Sequence[Storage | None],
        marks: Floats,
        nudges: Nudges,
        tolerance: float,
        duration: float,
        longest: float,
        longest_first: float,
    ) -> None:
        self._rate, self._shape, self._storages, self._nudges = rate, start.shape, storages, nudges
        self.ranges, self._tolerance = ranges, tolerance
        self._duration, self._longest = duration, longest
        self._volumes = grid.volumes.flatten().numpy()
        self._sizes = np.maximum(ranges.expected, ranges.high - ranges.low)[:, None]
        values = start.reshape(len(storages), -1).numpy()
        variable = self._variable(values)
        self._marks = self._variable(marks[..., None] + 0 * values)
        self.values, amounts = values.ravel(), self._read(variable)[1]
        self._past, self._origin = [_Past(0.0, variable, amounts)], amounts
        self._units = np.ptp(self._read(variable + np.array([-0.5, 0.5])[:, None, None])[1], axis=0)
        self._step = min(_FIRST_STEP * duration, longest_first)

    @property
    def time(self) -> float:
        return self._past[-1].time

    @property
    def done(self) -> bool:
        return self.time == self._duration

    @property
    def state(self) -> Tensor:
        return torch.from_numpy(self.values).view(self._shape)

    @np.errstate(all="ignore")
    def step(self) -> None:
        """One try, which may leave the time as it is."""
        left = self._duration - self.time
        step = left / math.ceil(left / min(self._step, self._longest) - 1e-9)
        if step < _SHORTEST * max(self.time, _SHORTEST * self._duration):
            raise Diverged("the steps shrank to nothing")
        found = self._solved(self._duration if step == left else self.time + step)
        if found is None:
            self._step = _MOST_SHRINKING * step
            return
        now, tries = found
        error = self._error(now)
        growth = _SAFETY * error ** (-1 / 3) if error else math.inf
        most = _MOST_GROWTH if tries < _HARD else 1
        self._step = step * min(max(growth, _MOST_SHRINKING), most)
        if error < 2:
            self._past = [*self._past[-2:], now]
            values = self._read(now.variable)[0]
            self.values, self.ranges = values.ravel(), self.ranges.widened(values)

    def _solved(self, time: float) -> tuple[_Past, int] | None:
        """Of Q − base = weight · rate, which is Euler's step until there is a past."""
        last, before = self._past[-1], self._past[max(len(self._past) - 2, 0)]
        step = time - last.time
        ratio = 0.0 if before is last else step / (last.time - before.time)
        base = last.amounts + ratio**2 / (1 + 2 * ratio) * (last.amounts - before.amounts)
        weight = step * (1 + ratio) / (1 + 2 * ratio)
        variable = last.variable + ratio * (last.variable - before.variable)

        def residuals(variables: Floats) -> tuple[Floats, Floats]:
            values, amounts = self._read(variables)
            with torch.inference_mode():
                rates = self._rate(torch.from_numpy(values).view(-1, *self._shape[1:]), time)
            reached = base + weight * rates.numpy().reshape(values.shape)
            return amounts - reached, reached

        settled, least = False, _LEFT_OF_A_CELL * (self._units * self._volumes).min(1)
        visited, tries = self._phases(variable), 0
        for iteration in itertools.count():
            # A difference across a threshold would be the slope of neither phase.
            crosses = self._phases(variable) != self._phases(variable + _NUDGE)
            nudge = np.where(crosses, -_NUDGE, _NUDGE)
            nudged = self._nudges.around(variable, nudge)
            misses, reached = residuals(
                nudged[: None if self._nudges.cheap or not iteration else 1]
            )
            if not np.isfinite(misses).all():
                break
            allowed = self._tolerance * (_LEFT * self._size(reached[0] - last.amounts) + least)
            if iteration and (self._size(misses[0]) <= allowed).all():
                # What the fluxes brought is kept, so that no miss adds up from step to step.
                return _Past(time, variable, reached[0]), tries
            if settled:
                return _Past(time, variable, reached[0] + misses[0]), tries
            if len(misses) == 1:
                misses = np.concatenate([misses, residuals(nudged[1:])[0]])
            update = self._nudges.newton(misses / self._units, nudge)
            if update is None or tries == _TRIES or iteration == _ITERATIONS:
                break
            settled = abs(update).max() < _SETTLED * (1 + abs(variable).max())
            variable = self._moved(variable, update)
            phases = self._phases(variable)
            tries += not (phases & ~visited).any()
            visited |= phases
        return None

    def _phases(self, variable: Floats) -> np.ndarray:
        """The phase of each cell, as one bit."""
        return np.asarray(1 << (variable > self._marks).sum(0))

    def _moved(self, variable: Floats, update: Floats) -> Floats:
        """No farther than just into the next phase, of whose slopes the update knew nothing."""
        above = np.where(self._marks >= variable, self._marks, math.inf).min(0, initial=math.inf)
        below = np.where(self._marks < variable, self._marks, -math.inf).max(0, initial=-math.inf)
        moved = variable + update.clip(-_LONGEST_UPDATE, _LONGEST_UPDATE)
        return np.asarray(moved.clip(below - _SETTLED, above + _SETTLED))

    def _error(self, now: _Past) -> float:
        """Over the tolerance, from how far the amounts leave the curve through their past."""
        times, differences = zip(*((each.time, each.amounts) for each in (*self._past, now)))
        order, step = len(self._past), now.time - self.time
        for span in range(1, order + 1):
            differences = tuple(
                (differences[n + 1] - differences[n]) / (times[n + span] - times[n])
                for n in range(len(differences) - 1)
            )
        misses = abs(differences[0]) * step**order
        worst = (misses * self._volumes).argmax(1)
        one_cell = self._units[np.arange(len(worst)), worst] * self._volumes[worst]
        scale = self._size(now.amounts - self._origin) + one_cell
        return float((self._size(misses) / scale).max()) / self._tolerance

    def _size(self, amounts: Floats) -> Floats:
        return np.asarray(abs(amounts) @ self._volumes)

    def _variable(self, values: Floats) -> Floats:
        variable = values / self._sizes
        for channel, storage in enumerate(self._storages):
            if storage:
                variable[..., channel, :] = storage.variable(values[..., channel, :])
        return variable

    def _read(self, variable: Floats) -> tuple[Floats, Floats]:
        """The values and the amounts, like `variable` `(..., channels, cells)`."""
        values = variable * self._sizes
        amounts = values.copy()
        for channel, storage in enumerate(self._storages):
            if storage:
                own = (..., channel, slice(None))
                values[own], amounts[own] = storage.read(variable[own])
        return values, amounts
