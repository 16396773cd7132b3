"""What the schemes in time share: a leg of steps on one tree, which goes on from the last."""

import abc
import copy
import math
from collections.abc import Mapping
from typing import Any

import attrs
import numpy as np
import torch
from torch import Tensor

from affine_fourier import Patchwork
from pde_core.geometry.arrays import Floats
from pinn_solver.patchwork.determinacy import local_growth
from pinn_solver.patchwork.fitting import Fit, values_of
from pinn_solver.patchwork.solution import network_state, restored_network
from pinn_solver.patchwork.task import Task
from pinn_solver.patchwork.timed.instant import Frozen, Instant, Stage
from pinn_solver.patchwork.timed.lagrange import interpolation
from pinn_solver.patchwork.timed.stage_solver import StageSolver

STEPS = 16
"""Those of a leg. They cost about what its factors do."""

OPENING = 3
"""The first steps after a start or a switch, which may be of order 1. A pressure lags in them."""

_NEWTON = 0.5, 1.5
"""The share of a step's allowed error to which it is solved: the answer's, and its companion's."""

_BEFORE = 8
"""A leg may end on a switch, and so its stages lie this many units of round-off early."""


@attrs.define
class Leg:
    start: float = 0.0
    restarts: bool = True
    """Whether it takes only the last state of the leg before."""
    order: int = 0
    tau: float = 0.0
    allowed: float = 0.0
    """The error that it aims at."""
    times: list[float] = attrs.field(factory=list)
    """From `start`: of the states that it sets out from, and of all its steps."""
    states: list[Tensor] = attrs.field(factory=list)
    """So far."""
    errors: list[float] = attrs.field(factory=list)
    """Of each step, if the scheme measures them as it goes."""
    stage: Stage | None = None
    """The latest."""
    dropped: int = 0
    """The steps by which it was cut short."""

    @property
    def remaining(self) -> int:
        return len(self.times) - len(self.states)


class Integrator(abc.ABC):
    def __init__(self, task: Task, frozen: Frozen, is_companion: bool) -> None:
        """Each error of a companion must be several times the answer's, or it would hide that."""
        self._task, self._is_companion = task, is_companion
        self.solver, self.leg = StageSolver(task, frozen), Leg()
        self._past: tuple[list[float], Patchwork] | None = None
        """The last leg that was kept: its times, which end at 0, and all its states."""

    @property
    def model(self) -> Instant:
        return self.solver.model

    @abc.abstractmethod
    def _plan(self, restarts: bool, allowed: float) -> tuple[int, Floats]:
        """The order and the times of a leg, for τ = 1."""

    @abc.abstractmethod
    def step(self) -> bool:
        """Take the leg's next step. False if Newton's method does not converge."""

    @abc.abstractmethod
    def time_error(self) -> float:
        """The sum over a finished leg's steps."""

    def opening_error(self) -> float:
        """That of a finished leg's first steps, if they are of lower order."""
        return 0.0

    def begin(self, start: float, end: float, restarts: bool, allowed: float, dropped: int) -> None:
        """A leg that aims at the `allowed` error, without its last `dropped` steps."""
        order, times = self._plan(restarts, allowed)
        times = times[: len(times) - dropped]
        tau = self.solver.matching((end - start) / float(times[-1]))
        before = tau * times[times <= 0]
        states = self._recalled(before, order + 2)
        states = states.reshape(len(before), self.solver.frozen.levels, *states.shape[1:])
        planned = [*(tau * times[:-1]).tolist(), end - start]
        copies = [state.clone(memory_format=torch.contiguous_format) for state in states]
        self.leg = Leg(start, restarts, order, tau, allowed, planned, copies)

    def _recalled(self, times: Floats, points: int) -> Tensor:
        model = self.model
        if self._past is None:
            return model.first_state()
        known, network = self._past
        stored = network.weight.data
        mixing = torch.from_numpy(interpolation(known, times, points))
        mixed = mixing @ stored.view(len(stored), len(known), -1)
        if np.array_equal(network.tree.highs, model.sites.tree.highs):
            fields = mixed.view(len(stored), -1, model.shape[1] * model.shape[2])
            return fields.transpose(0, 1).to(model.device)
        wanted = copy.deepcopy(network)
        wanted.weight.data = mixed.view(len(stored), -1, stored.shape[2])
        return model.nearest(values_of(wanted))

    def _solved(self, time: float, base: Tensor, guess: Tensor) -> Tensor | None:
        """The state at the leg's `time` whose rate is (state − `base`) / τ."""
        leg, moment = self.leg, self.leg.start + time
        leg.stage = Stage.after(moment - _BEFORE * math.ulp(moment), leg.tau, base)
        return self.solver.solve(
            leg.stage, guess, _NEWTON[self._is_companion] * leg.allowed / STEPS
        )

    def keep(self) -> None:
        """The next leg goes on from the end of this one."""
        leg = self.leg
        times = [time - leg.times[-1] for time in leg.times]
        self._past, self.leg = (times, self.model.holding(torch.cat(leg.states))), Leg()

    def fit(self) -> Fit:
        """The end of a finished leg. Its errors answer for the leg's second half."""
        leg, model = self.leg, self.model
        assert leg.stage
        model.hold(leg.stage)
        model.passed = torch.stack([leg.states[-1 - STEPS // part][0] for part in (4, 2)])
        return Fit(model, leg.states[-1][0], True, [])

    def growth(self) -> float:
        """The fastest of the reactions, at the end of a finished leg."""
        stage, weights, model = self.leg.stage, self.leg.states[-1][0], self.model
        assert stage
        model.hold(Stage(stage.time, math.inf, stage.rates(weights)))
        return float(local_growth(Fit(model, weights, True, [])) ** (1 / model.frozen.levels))

    def state_dict(self) -> dict[str, Any]:
        past = self._past and [self._past[0], network_state(self._past[1])]
        return {"leg": attrs.asdict(self.leg), "past": past, "solver": self.solver.state_dict()}

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        leg, past, device = state["leg"], state["past"], self._task.training.device
        self._past = past and (past[0], restored_network(past[1], self._task.problem))
        states = [each.to(device) for each in leg["states"]]
        stage = leg["stage"] and Stage.restored(leg["stage"], device)
        self.leg = Leg(**{**leg, "states": states, "stage": stage})
        self.solver.load_state_dict(state["solver"])
