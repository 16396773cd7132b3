"""A stage of Adam or SOAP, with warm-up and cosine decay."""

import functools
import math
from collections.abc import Mapping, Sequence
from typing import Any

import torch
from torch import Tensor

from pde_core import Ranks, compiling
from pde_core.capturing import captured
from pde_core.runtime.memory import require_memory
from pinn_solver.deep.ansatz import Ansatz
from pinn_solver.deep.stage import Stage
from pinn_solver.loss.formulation import Formulation
from pinn_solver.planning.plan import Phase
from scale_correction.lag import Lag
from scale_correction.soap import Soap

HISTORY = ("loss", "physical_mse", "corrected_mse", "correction_rms")
_COPIES = 8  # numbers that are held for each unit, derivative and point
_OVERHEAD, _PASS_RATE = 6e-4, 7.5e9  # a nominal core's seconds a step, and operations a second


def learning_rate(peak: float, final: float, warmup: int, step: int, progress: float) -> float:
    """A linear rise over `warmup` steps, times half a cosine from `peak` down to `final`."""
    decayed = final + (peak - final) * (1 + math.cos(math.pi * progress)) / 2
    return decayed * min((step + 1) / max(warmup, 1), 1)


def _pooled(row: Tensor, share: float, ranks: Ranks) -> Tensor:
    """`HISTORY` over all the points, from this process's, which has `share` of the interior."""
    total = ranks.summed(torch.cat([row[:1], share * row[1:3], share * row[3:].square()]))
    return torch.cat([total[:3], total[3:].sqrt()])


class Descent(Stage):
    renewal = 200

    def __init__(self, formulation: Formulation, phase: Phase, ansatz: Ansatz) -> None:
        dtype = torch.float64 if formulation.plan.training.precision == "float64" else torch.float32
        super().__init__(formulation, phase, ansatz, dtype)
        self.weights.grad = self._gradient = torch.zeros_like(self.weights)
        self._buffers = dict(self.objective.named_buffers())
        self._evaluate: compiling.Function | None = None

    @functools.cached_property
    def lag(self) -> Lag:
        """Made on first use, since an optimizer takes torch over a second to import."""
        optimizer: torch.optim.Optimizer
        if self.phase.optimizer == "adam":
            optimizer = torch.optim.Adam([self.weights], fused=True)
        else:
            flat = self.objective.flat
            for name, gradient in flat.split(self._gradient).items():
                flat.named[name].grad = gradient
            optimizer = Soap(flat.named.values())
        return Lag([self.weights], [self.previous_iterate], optimizer)

    def cost(self) -> float:
        return _OVERHEAD + self.pass_cost / _PASS_RATE

    def is_built(self) -> bool:
        function, inputs, _ = self._call(0)
        return compiling.is_built(function, *inputs)

    def _call(self, index: int) -> tuple[compiling.Function, list[Tensor], float]:
        """This process's part of a step: its function and inputs, and its share of the points."""
        ranks = self.formulation.plan.ranks
        if self._evaluate is None:  # not before, so that a smaller machine can still read the run
            units = sum(len(w) for w in self.objective.flat.named.values() if w.ndim > 1)
            numbers = _COPIES * units * self.pass_cost / len(self.weights) / ranks.count
            needed = numbers * self.weights.itemsize
            require_memory(needed, self.training.device, "training.points", "Take fewer points.")
        batch = self.draw(index)
        parts, shares = zip(*(ranks.cut(len(sample["points"])) for sample in batch), strict=True)
        inputs = [self.weights, self.previous_iterate, self.weights.new_tensor(self.stretch)]
        inputs += self._buffers.values()
        inputs += (value[own] for sample, own in zip(batch, parts) for value in sample.values())
        layout = [list(sample) for sample in batch]
        return functools.partial(self._loss_and_gradient, layout, shares), inputs, shares[0]

    def step(self, index: int, progress: float) -> dict[str, float]:
        training, ranks = self.training, self.formulation.plan.ranks
        function, inputs, share = self._call(index)
        rate = learning_rate(
            training.rate or 0, training.final_rate, training.warmup, self.steps, progress
        )
        self.lag.optimizer.param_groups[0]["lr"] = rate
        if self._evaluate is None:
            self._evaluate = function
            if not self.weights.is_cpu:
                self._evaluate = captured(function, *inputs)
            elif training.compile and compiling.available():
                self._evaluate = compiling.compiled(function, *inputs)
        gradient, row = self._evaluate(*inputs)
        if ranks.count > 1:
            gradient, row = ranks.summed(gradient), _pooled(row, share, ranks)
        self._gradient.copy_(gradient)
        self.lag.step(lambda: row[0])
        ranks.agree(self.weights)
        self.steps += 1
        history = dict(zip(HISTORY, row.tolist(), strict=True))
        self.residuals = [math.sqrt(history["loss"]) + 1e-300]
        return history | {"rate": rate}

    def _loss_and_gradient(
        self,
        layout: list[list[str]],
        shares: Sequence[float],
        weights: Tensor,
        previous: Tensor,
        stretch: Tensor,
        *rest: Tensor,
    ) -> tuple[Tensor, Tensor]:
        """Every number of the problem is an argument, so one build serves all their values."""
        tensors = iter(rest)
        buffers = {name: next(tensors) for name in self._buffers}
        batch = [{key: next(tensors) for key in sample} for sample in layout]
        with torch.enable_grad():
            weights = weights.detach().requires_grad_()
            row = torch.func.functional_call(
                self.objective, buffers, (weights, previous, batch, stretch, shares)
            )
            (gradient,) = torch.autograd.grad(row["loss"], weights)
        return gradient, torch.stack([row[name].detach() for name in HISTORY])

    def state_dict(self) -> dict[str, Any]:
        return {**super().state_dict(), "lag": self.lag.state_dict() if self.steps else None}

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        super().load_state_dict(state)
        if self.steps:
            self.lag.load_state_dict(state["lag"])
        else:
            self.previous_iterate.copy_(self.weights)
