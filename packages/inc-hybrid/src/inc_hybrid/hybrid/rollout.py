"""A run of the corrected solver from one start."""

import functools
from collections.abc import Callable, Mapping, MutableMapping, Sequence
from typing import Any

import attrs
import torch
from torch import Tensor

from inc_hybrid.correction import Corrected
from inc_hybrid.hybrid.starts import starts
from inc_hybrid.hybrid.testbed import Testbed, seeded
from inc_hybrid.hybrid.trained import Trained
from pde_core.errors import Diverged, ProblemError
from pde_core.running import Assessment, Solution
from pde_solvers.simulation.recording import Recording
from pde_solvers.simulation.schedule import Schedule
from pde_solvers.stepping import Options

Fetch = Callable[[], tuple[Trained, Tensor | None]]
"""The corrector, and a start `(1, channels, *cells)` unless it is the problem's own."""

_PIECE = 200


class Rollout:
    """A `Run`. It calls `fetch` in its first step, and from then on needs only its own state."""

    threads = 1

    def __init__(self, testbed: Testbed, fetch: Fetch, store: MutableMapping[str, Tensor]) -> None:
        self.testbed, self._fetch, self._store = testbed, fetch, store
        self.mode, self._purpose = testbed.settings.modes[0], ("shown", testbed.settings.seed)
        # A corrector knows one step only, so the run ends on the first step at or after the end.
        end = testbed.time(testbed.steps)
        frames = (100, 50, 20)[len(testbed.cells) - 1]
        self._schedule = Schedule.dividing((testbed.start, end), frames, testbed.dt)
        self._draws = testbed.problem.drawn(seeded(*self._purpose), 1)
        self.trained: Trained | None = None
        self._state = torch.zeros(0)
        self.steps = self._frames = 0
        self._left_range: float | None = None

    @property
    def done(self) -> bool:
        return self._frames == len(self._schedule.ticks)

    @property
    def progress(self) -> float:
        return self.steps / self.testbed.steps

    @property
    def choices(self) -> Sequence[str]:
        size = " × ".join(map(str, self.testbed.cells))
        return [
            f"Solver: {self.testbed.family.description}, on {size} cells with a step of"
            f" {self.testbed.dt:g}, corrected in mode '{self.mode}'."
        ]

    def step(self, spent: float = 0.0) -> Mapping[str, float]:
        testbed = self.testbed
        if self.trained is None:
            trained, start = self._fetch()
            trained.require_fit(testbed)
            if start is None:
                start = starts(testbed, 1, *self._purpose, perturb=bool(testbed.settings.spin_up))[
                    0
                ]
                start = testbed.family.restrict(start, testbed.cells)
            self._store["frame-0"] = start.cpu()
            self.trained, self._state = trained, start
            self._left_range = None if trained.covers(start) else testbed.start
        goal = sum(self._schedule.ticks[: self._frames + 1])
        steps = min(goal - self.steps, _PIECE)
        state = self._advance(self._state, 0, self.steps, steps)
        time = testbed.time(self.steps + steps)
        if not state.abs().max() < 1e6 * (self.trained.extremes.abs().max() + 1e-300):
            raise Diverged(f"The corrected solver blew up before t = {time:.6g}.")
        if self.steps + steps == goal:
            self._store[f"frame-{self._frames + 1}"] = state.cpu()
            self._frames += 1
        self._state, self.steps = state, self.steps + steps
        if self._left_range is None and not self.trained.covers(state):
            self._left_range = time
        return {"time": time}

    def solution(self) -> Solution:
        if self.trained is None:
            raise ProblemError("the corrector has not been rolled out yet")
        family, options = self.testbed.family, Options(self.testbed.settings.order, self._draws)
        return Recording(
            self._schedule,
            self._schedule.ticks[: self._frames],
            self.testbed.cells,
            lambda frame: self._store[f"frame-{frame}"].to(self.testbed.settings.device),
            self._advance,
            lambda state, time: family.solution(state.cpu().double(), time, options),
            self._draws,
        )

    def assess(self) -> Assessment:
        """The error is that of other starts like this one, so it holds only where they do."""
        facts = {"mode": self.mode, "cells": list(self.testbed.cells), "dt": self.testbed.dt}
        if self.trained is None or not self.done:
            return Assessment(None, ("The roll-out has not finished.",), facts)
        errors = self.trained.errors[self.mode]
        if not len(errors):
            reason = (
                "The corrector learned statistics, and follows no single trajectory. See"
                " `corrix hybrid compare`."
            )
            return Assessment(None, (reason,), facts)
        if self._left_range is not None:
            reason = f"At t = {self._left_range:.4g} the state left the range of the training data."
            return Assessment(None, (reason,), facts)
        if self.steps > len(errors):
            reason = (
                f"The corrector was validated for {len(errors)} steps, with an error of"
                f" {errors[-1]:.2g}, and this run takes {self.steps}. See `corrix hybrid compare`."
            )
            return Assessment(None, (reason,), facts)
        reason = "The estimate is the error on validation starts, against the fine solver's means."
        return Assessment(float(errors[self.steps - 1]), (reason,), facts)

    def state_dict(self) -> dict[str, Any]:
        return {
            "trained": self.trained and attrs.asdict(self.trained),
            "state": self._state,
            "counts": [self.steps, self._frames, self._left_range],
        }

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        self.trained = None
        if state["trained"]:  # it has been found to fit this very problem
            self.trained = Trained(**{**state["trained"], "signature": self.testbed.signature()})
        self._state = state["state"].to(self.testbed.settings.device)
        self.steps, self._frames, self._left_range = state["counts"]

    @functools.cached_property
    def _stepper(self) -> Corrected:
        assert self.trained is not None
        return self.trained.stepper(self.testbed, self.mode, self._draws)

    def _advance(self, state: Tensor, interval: int, step: int, steps: int) -> Tensor:
        first = sum(self._schedule.ticks[:interval]) + step
        for index in range(first, first + steps):
            state = self._stepper(state, self.testbed.time(index))
        return state
