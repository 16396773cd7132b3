"""A run of the corrected solver from one start."""

import functools
from collections.abc import Callable, Mapping, MutableMapping, Sequence
from typing import Any

import attrs
import torch
from torch import Tensor

from inc_hybrid.hybrid.cases import values_text
from inc_hybrid.hybrid.corrected_solver import CorrectedSolver
from inc_hybrid.hybrid.starts import starts
from inc_hybrid.hybrid.testbed import Testbed, seeded
from inc_hybrid.hybrid.trained import Trained, signature
from inc_hybrid.hybrid.user_data import prolonged
from inc_hybrid.hybrid.verification import reference_cells, verification_seconds, verified
from pde_core import Assessment, Diverged, ProblemError
from pde_solvers.simulation.recording import Recording
from pde_solvers.simulation.schedule import Schedule
from pde_solvers.stepping import Options

Fetch = Callable[[], tuple[Trained, Tensor | None]]
"""The corrector, and a start `(1, channels, *cells)` unless it is the problem's own."""

_PIECE = 200
"""The most steps between two looks at the state."""
_BRIEF_SECONDS = 10.0
"""Nominal ones. A verification this short is made whatever validation has shown."""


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
        at = f", at {values_text(self.values)}" if self.values else ""
        return [
            f"Solver: {self.testbed.family.description}, on {size} cells with a step of"
            f" {self.testbed.dt:g}, corrected in mode '{self.mode}'{at}."
        ]

    @property
    def values(self) -> Mapping[str, float]:
        """Those of the parameters."""
        return self.testbed.values

    def step(self, spent: float = 0.0) -> Mapping[str, float]:
        testbed = self.testbed
        if self.trained is None:
            trained, start = self._fetch()
            trained.require_fit(testbed)
            if start is None:
                start = testbed.family.restrict(self._own_start, testbed.cells)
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

    def solution(self) -> Recording:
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

    def end_for(self, other: Testbed) -> Tensor:
        """The last state, as a start for the same problem with any values of its parameters."""
        if not self.done:
            raise ProblemError("the run has not finished. Carry on with `corrix resume`.")
        own, theirs = signature(self.testbed), signature(other)
        if any(own[part] != theirs[part] for part in ("domain", "grid")) or (
            self.testbed.family.channels != other.family.channels
        ):
            raise ProblemError("it has other fields, or another grid")
        state = self._state.to(other.settings.device, other.dtype)
        return state if self.values == other.values else other.admissible(state, self._draws)

    def assess(self) -> Assessment:
        """It runs the fine solver too, unless that is both costly and of little promise."""
        facts = {"mode": self.mode, "cells": list(self.testbed.cells), "dt": self.testbed.dt}
        testbed, first = self.testbed, self._store.get("frame-0")
        if self.trained is None or first is None or not self.done:
            return Assessment(None, ("The roll-out has not finished.",), facts)
        cells, first = reference_cells(testbed), first.to(testbed.settings.device)
        restarted = bool(testbed.settings.spin_up) or not self._is_own(first)
        if reason := self._reason_to_doubt(self.trained.errors[self.mode]):
            return Assessment(None, (reason,), facts, restarted=restarted)
        if not restarted:
            start = testbed.family.initial(cells, Options(None, self._draws, device=first.device))
        elif cells == testbed.fine_cells and self._is_own(first):
            start = self._own_start.double()
        else:
            start = testbed.admissible(prolonged(testbed, first, cells), self._draws)
        try:
            found = verified(testbed, self.solution(), start)
        except Diverged as failure:
            found = Assessment(None, (f"The roll-out could not be checked. {failure}",))
        return attrs.evolve(found, facts=facts, restarted=restarted)

    def _is_own(self, first: Tensor) -> bool:
        """Whether the first frame is the problem's start, up to the rounding of another device."""
        own = self.testbed.family.restrict(self._own_start, self.testbed.cells)
        return bool((first - own).norm() <= 1e3 * torch.finfo(own.dtype).eps * own.norm())

    def _reason_to_doubt(self, errors: Tensor) -> str | None:
        """What validation says against a roll-out that it would take long to verify."""
        if not len(errors):
            return (
                "The corrector learned statistics, and follows no single trajectory. See"
                " `corrix hybrid compare`."
            )
        if verification_seconds(self.testbed) <= _BRIEF_SECONDS:
            return None
        if self._left_range is not None:
            return f"At t = {self._left_range:.4g} the state left the range of the training data."
        validated = min(self.steps, len(errors))
        if validated < self.steps or not errors[validated - 1] < self.testbed.problem.tolerance:
            return (
                f"This run takes {self.steps} steps. Over {validated} of them, the corrector's"
                f" error on validation starts was {errors[validated - 1]:.2g}, without what the"
                " coarse cells cannot show. See `corrix hybrid compare`."
            )
        return None

    def state_dict(self) -> dict[str, Any]:
        return {
            "trained": self.trained and attrs.asdict(self.trained),
            "state": self._state,
            "counts": [self.steps, self._frames, self._left_range],
        }

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        self.trained = None
        if state["trained"]:  # it has been found to fit this very problem
            self.trained = Trained(**{**state["trained"], "signature": signature(self.testbed)})
        self._state = state["state"].to(self.testbed.settings.device)
        self.steps, self._frames, self._left_range = state["counts"]

    @functools.cached_property
    def _own_start(self) -> Tensor:
        """The problem's, on the fine grid and after any spin-up."""
        spin_up = self.testbed.settings.spin_up
        testbed = self.testbed.for_one_run(self.testbed.fine_cells, spin_up)
        return starts(testbed, 1, *self._purpose, perturb=bool(spin_up))[0]

    @functools.cached_property
    def _stepper(self) -> CorrectedSolver:
        assert self.trained is not None
        return self.trained.stepper(self.testbed, self.mode, self._draws)

    def _advance(self, state: Tensor, interval: int, step: int, steps: int) -> Tensor:
        first = sum(self._schedule.ticks[:interval]) + step
        return self._stepper.leap(state, self.testbed.time(first), steps)
