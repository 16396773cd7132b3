"""Newton's method for instant after instant on one tree, with factors kept while they pay."""

import math
from collections.abc import Mapping
from typing import Any

import attrs
import numpy as np
import torch
from torch import Tensor

from affine_fourier import BoxFeatures, BoxTree
from pde_core.errors import Diverged
from pinn_solver.patchwork import effort
from pinn_solver.patchwork.fitting import settle
from pinn_solver.patchwork.solution import restored_tree, tree_state
from pinn_solver.patchwork.task import Task
from pinn_solver.patchwork.timed.instant import Frozen, Instant, Stage

_CORRECTIONS, _DIVERGING = 8, 0.9
"""Factors fail after so many corrections, or if one is over this share of the last."""

_FORGETTING = 0.8
"""The power by which the corrections' contraction is doubted from stage to stage, as in Hairer and
Wanner's RADAU5."""

_LINEARISATIONS = 3
"""The most that one stage may take."""

_LATELY = 4
"""The stages over which the number of corrections is smoothed."""


@attrs.define
class _Factors:
    """Where the slopes were taken, and how well they have served since."""

    stage: Stage
    weights: Tensor
    contraction: float = 1.0
    stages: int = 0
    corrections: int = 0
    lately: float = 0.0
    """The corrections of a recent stage."""


class StageSolver:
    def __init__(self, task: Task, frozen: Frozen) -> None:
        self._task, self.frozen = task, frozen
        self._made_from: tuple[BoxTree, int, Tensor] | None = None
        self._model: Instant | None = None
        self._factors: _Factors | None = None
        self.effort = 0.0
        """That which its model does not count."""

    @property
    def model(self) -> Instant:
        """A resumed run builds again what it had, and pays nothing."""
        if self._model is None:
            self._model = self._built()
            if self._factors:
                self._linearise(self._factors)
            self._model.spent()
        return self._model

    def _built(self) -> Instant:
        assert self._made_from
        (tree, degree, units), task = self._made_from, self._task
        features = BoxFeatures(tree.lows.shape[1], degree, task.network.frequency)
        return Instant(self.frozen, tree, features.to(task.training.device), units)

    def use(self, tree: BoxTree, degree: int, units: Tensor) -> None:
        made = self._made_from
        same_tree = made and np.array_equal(made[0].highs, tree.highs)
        if not (made and same_tree and made[1] == degree and torch.equal(made[2], units)):
            self._made_from, self._model, self._factors = (tree, degree, units), None, None
            self._model = self._built()

    def matching(self, tau: float) -> float:
        """That of the factors, if only round-off tells them apart."""
        own = self._factors.stage.tau if self._factors else tau
        return own if math.isclose(tau, own, rel_tol=1e-9) else tau

    def solve(self, stage: Stage, guess: Tensor, accuracy: float) -> Tensor | None:
        """The state, from a `guess` at the fields' weights. None if Newton's method fails."""
        factors = self._factors
        stale = not factors or factors.stage.tau != stage.tau or self._is_slow(factors)
        for _ in range(_LINEARISATIONS):
            if stale:
                self._linearise(_Factors(stage, guess))
            self.model.hold(stage)
            guess, converged = self._corrected(guess, accuracy)
            if not converged and self.frozen.is_constant:  # round-off has spoilt the factors
                guess, converged = settle(self.model, guess, 0.0, 1).weights, True
            if converged:
                return torch.cat([guess[None], stage.rates(guess)[:-1]])
            stale = True
        return None

    def _is_slow(self, factors: _Factors) -> bool:
        """Whether stages now cost more than they have on average, with the factorisation."""
        if self.frozen.is_constant or not (jacobian := self.model.jacobian):
            return False
        price = effort.of_factors(jacobian, self.model.sites.cut.mean()) / self.model.of_correction
        return factors.lately * factors.stages > price + factors.corrections

    def _linearise(self, factors: _Factors) -> None:
        model = self.model
        self._factors = factors
        model.hold(factors.stage)
        model.linearise(factors.weights)

    def _corrected(self, weights: Tensor, accuracy: float) -> tuple[Tensor, bool]:
        """The weights after the last correction that helped, and whether they are done."""
        model, factors, earlier = self.model, self._factors, math.inf
        assert factors and model.jacobian
        if not self.frozen.is_constant:
            factors.contraction **= _FORGETTING
        for count in range(1, _CORRECTIONS + 1):
            self.effort += model.of_correction
            try:
                change = model.jacobian.inverse(model.jacobian.gradient(model.residual(weights)))
            except Diverged:
                break
            size = model.distance(change)
            if not size < max(_DIVERGING * earlier, accuracy):
                break
            if count > 1:
                factors.contraction = min(max(size / earlier, 1e-12), 1.0)
            weights, earlier = weights - change, size
            if size * min(2 * factors.contraction, 1.0) <= accuracy:
                factors.stages += 1
                factors.corrections += count
                factors.lately += (count - factors.lately) / min(factors.stages, _LATELY)
                return weights, True
        return weights, False

    def spent(self) -> float:
        """The effort since the last call."""
        spent, self.effort = self.effort, 0.0
        return spent + (self._model.spent() if self._model else 0.0)

    def state_dict(self) -> dict[str, Any]:
        made = self._made_from
        return {
            "made_from": made and [tree_state(made[0]), *made[1:]],
            "factors": self._factors and attrs.asdict(self._factors),
        }

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        made, factors, device = state["made_from"], state["factors"], self._task.training.device
        self._made_from, self._model = made and (restored_tree(made[0]), *made[1:]), None
        if factors:
            stage, weights = Stage.restored(factors["stage"], device), factors["weights"].to(device)
            factors = _Factors(**{**factors, "stage": stage, "weights": weights})
        self._factors = factors
