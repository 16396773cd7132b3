"""Train one corrector in one mode."""

import copy
import math
from collections.abc import Callable, Iterable, Mapping
from typing import Any

import torch
from torch import Tensor

from inc_hybrid.correction import Corrected, Mode
from inc_hybrid.hybrid.testbed import Testbed, seeded
from inc_hybrid.hybrid.trajectories import Trajectories
from inc_hybrid.hybrid.unrolling import unrolled_loss, weight_norm
from pde_core.errors import Diverged

OptimizerFactory = Callable[[Iterable[Tensor]], torch.optim.Optimizer]

_VALIDATIONS = 10
_PATIENCE = 50
"""Batches in a row that may blow up before training gives in."""


class Fit:
    """It ends with the weights that did best on the validation starts."""

    def __init__(
        self,
        testbed: Testbed,
        mode: Mode,
        training: Trajectories,
        validation: Trajectories,
        optimizer: OptimizerFactory,
    ) -> None:
        self.testbed, self.mode, self.corrector = testbed, mode, testbed.corrector()
        self._training, self._validation = training, validation
        self._optimizer = optimizer(self.corrector.parameters())
        pieces, first, draws = training.windows(64, 1, seeded("units", testbed.settings.seed))
        defects = (pieces[1] - testbed.coarse(draws)(pieces[0], self._time(first))) / testbed.dt
        self.corrector.calibrate(pieces[0], defects)
        # The plain solver's loss over one step is then about 1, whatever the units.
        relative = (self.corrector.size / self.corrector.spread).square().mean().sqrt()
        self._scale = self.corrector.spread * testbed.dt * relative.clamp(min=1e-300)
        self.steps = self._failures = self._validations = 0
        self.best, self._best_loss = copy.deepcopy(self.corrector.state_dict()), math.inf

    def step(self, share: float) -> dict[str, float]:
        """One optimizer step, `share` of the way through. At 1 the last validation follows."""
        given, parameters = self.testbed.settings, list(self.corrector.parameters())
        unroll = round(given.unroll ** min(share / 0.8, 1))
        rate = given.rate * min((self.steps + 1) / 20, (1 + math.cos(math.pi * share)) / 2)
        loss = self._loss(self._training, given.batch, unroll, ("batch", given.seed, self.steps))
        self._optimizer.zero_grad()
        (loss + given.penalty * weight_norm(parameters)).backward()
        finite = torch.nn.utils.clip_grad_norm_(parameters, 1.0).isfinite() and loss.isfinite()
        if not finite and self._failures >= _PATIENCE:
            raise Diverged(
                f"Roll-outs of {unroll} steps in mode '{self.mode}' keep blowing up. Lower"
                " hybrid.unroll, hybrid.rate or hybrid.dt."
            )
        self.steps, self._failures = self.steps + 1, 0 if finite else self._failures + 1
        row = {"unroll": float(unroll)}
        if finite:
            for group in self._optimizer.param_groups:
                group["lr"] = rate
            self._optimizer.step()
            row["loss"] = float(loss.detach())
        if share * _VALIDATIONS >= self._validations + 1:
            self._validations = int(share * _VALIDATIONS)
            row |= self._validate()
        return row

    def state_dict(self) -> dict[str, Any]:
        return {
            "weights": dict(self.corrector.state_dict()),
            "optimizer": self._optimizer.state_dict(),
            "best": dict(self.best),
            "counts": [self.steps, self._failures, self._validations, self._best_loss],
        }

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        self.corrector.load_state_dict(state["weights"])
        self._optimizer.load_state_dict(state["optimizer"])
        self.best = state["best"]
        self.steps, self._failures, self._validations, self._best_loss = state["counts"]

    @torch.no_grad()
    def _validate(self) -> dict[str, float]:
        """Over longer roll-outs than training sees, which show an instability sooner."""
        steps = min(8 * self.testbed.settings.unroll, self._validation.states.shape[1] - 1)
        loss = float(self._loss(self._validation, 32, steps, ("validation",)))
        if loss < self._best_loss or self._best_loss == math.inf:
            self.best = copy.deepcopy(self.corrector.state_dict())
            self._best_loss = loss if loss < math.inf else math.inf
        return {"validation": loss} if loss < math.inf else {}

    def _loss(
        self, data: Trajectories, count: int, steps: int, purpose: tuple[object, ...]
    ) -> Tensor:
        pieces, first, draws = data.windows(count, steps, seeded(*purpose))
        stepper = Corrected(self.testbed.coarse(draws), self.corrector, self.mode)
        recompute = self.testbed.settings.checkpoint and torch.is_grad_enabled()
        return unrolled_loss(stepper, pieces, self._time(first), self._scale * steps, recompute)

    def _time(self, steps: Tensor) -> Tensor:
        return self.testbed.start + self.testbed.dt * steps.double()
