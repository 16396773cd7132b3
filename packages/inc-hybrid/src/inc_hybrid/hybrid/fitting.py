"""Train one corrector in one mode."""

import copy
import math
from collections.abc import Callable, Iterable, Mapping
from typing import Any

import torch
from torch import Tensor

from inc_hybrid.correction import Mode
from inc_hybrid.hybrid.corrected_solver import CorrectedSolver
from inc_hybrid.hybrid.losses import GROWING, Following, Matching
from inc_hybrid.hybrid.testbed import Testbed
from inc_hybrid.hybrid.trajectories import Block, Trajectories
from inc_hybrid.hybrid.unrolling import weight_norm
from inc_hybrid.networks.layers import without_tf32
from pde_core import Diverged, Ranks
from pde_core.runtime.memory import require_memory
from pde_solvers.stepping import STEP_BYTES

OptimizerFactory = Callable[[Iterable[Tensor]], torch.optim.Optimizer]

_WARM_UP = 20
"""Steps over which the learning rate rises."""
_VALIDATIONS, _LEAST_STEPS = 10, 40
"""Validations in a training, and the fewest steps that each is worth."""
_RECENCY = 8
"""In the mean of the weights, step n counts as n to about this power."""
_PATIENCE = 50
"""Batches in a row that may blow up before training gives in."""


def require_room(testbed: Testbed) -> None:
    given, channels = testbed.settings, len(testbed.family.channels)
    network = 4 * 6 * given.width * given.depth
    step = network + channels * STEP_BYTES * (1 if given.compile else given.substeps)
    kept = given.unroll * (8 * channels if given.checkpoint else step)
    needed = (given.batch or 1) * math.prod(testbed.cells) * (step + kept)
    advice = "Lower it, hybrid.unroll or hybrid.width, or set hybrid.checkpoint."
    require_memory(needed, given.device, "hybrid.batch", advice)


class Fit:
    """It ends with the weights that did best on the validation starts.

    Statistics take too long to validate, and swing about their targets as the weights do. For them
    it ends with a mean of the later weights.
    """

    def __init__(
        self,
        testbed: Testbed,
        mode: Mode,
        data: tuple[Trajectories, ...],
        optimizer: OptimizerFactory,
        ranks: Ranks,
    ) -> None:
        """`data` is the trajectories for training, and those for validation."""
        self.testbed, self.mode, self.corrector = testbed, mode, testbed.corrector()
        self._optimizer, self._ranks = optimizer(self.corrector.parameters()), ranks
        lesson = Matching if testbed.settings.loss == "statistics" else Following
        self._lesson: Matching | Following = lesson(testbed, self.corrector, data, ranks)
        self._solvers: dict[object, CorrectedSolver] = {}
        self.steps = self._failures = self._validations = 0
        self.best, self._best_loss = copy.deepcopy(self.corrector.state_dict()), math.inf

    def hybrid(self, block: Block) -> CorrectedSolver:
        """With the present weights."""
        key = block.case, block.members if self.testbed.forced else ()
        if key not in self._solvers:
            self._solvers[key] = CorrectedSolver(block.case, self.corrector, self.mode, block.draws)
        self._solvers[key].refresh()
        return self._solvers[key]

    def step(self, share: float) -> dict[str, float]:
        """One optimizer step, `share` of the way through. At 1 the last validation follows."""
        given, parameters = self.testbed.settings, list(self.corrector.parameters())
        unroll = round(given.unroll ** min(share / GROWING, 1))
        rate = given.rate * min((self.steps + 1) / _WARM_UP, (1 + math.cos(math.pi * share)) / 2)
        loss = self._lesson.loss(self.hybrid, self.steps, unroll, share)
        self._optimizer.zero_grad()
        with without_tf32(loss.is_cuda):
            (loss + given.penalty / self._ranks.count * weight_norm(parameters)).backward()
        for parameter in parameters:
            assert parameter.grad is not None
            parameter.grad = self._ranks.summed(parameter.grad)
        loss = self._ranks.summed(loss)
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
            self._ranks.agree(*parameters)
            row["loss"] = float(loss.detach())
        if isinstance(self._lesson, Matching):
            for name, tensor in self.corrector.state_dict().items():
                self.best[name].lerp_(tensor, min(_RECENCY / self.steps, 1))
        elif share * _VALIDATIONS >= self._validations + 1:
            self._validations = int(share * _VALIDATIONS)
            # In a hasty run, validating would cost more than training, and choose nothing.
            worthwhile = self.steps >= _LEAST_STEPS * self._validations
            if worthwhile or (share == 1 and self._best_loss < math.inf):
                row |= self._validate(self._lesson.validation(self.hybrid))
            elif share == 1:
                self.best = copy.deepcopy(self.corrector.state_dict())
        return row

    def state_dict(self) -> dict[str, Any]:
        return {
            "weights": dict(self.corrector.state_dict()),
            "optimizer": self._optimizer.state_dict(),
            "best": dict(self.best),
            "carried": self._lesson.carried,
            "counts": [self.steps, self._failures, self._validations, self._best_loss],
        }

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        self.corrector.load_state_dict(state["weights"])
        self._optimizer.load_state_dict(state["optimizer"])
        device = self.testbed.settings.device
        self.best = {name: tensor.to(device) for name, tensor in state["best"].items()}
        self._lesson.carried = state["carried"]
        self.steps, self._failures, self._validations, self._best_loss = state["counts"]

    def _validate(self, loss: float) -> dict[str, float]:
        loss = loss if loss < math.inf else math.inf
        if loss < self._best_loss or self._best_loss == math.inf:
            self.best, self._best_loss = copy.deepcopy(self.corrector.state_dict()), loss
        return {"validation": loss} if loss < math.inf else {}
