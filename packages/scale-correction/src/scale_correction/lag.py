"""An optimizer step that keeps the previous iterate exactly one step behind, or does nothing."""

import copy
import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import attrs
import torch
from torch import Tensor

from pde_core.errors import Diverged, ProblemError


@attrs.define
class Lag:
    weights: list[Tensor]
    previous: list[Tensor]
    optimizer: torch.optim.Optimizer

    def step(self, closure: Callable[[], Tensor]) -> float:
        """Update the weights, given a closure that fills their gradients and returns the loss."""
        with torch.enable_grad():
            losses = [closure()]
        loss = float(losses[0])
        gradients = [weight.grad for weight in self.weights if weight.grad is not None]
        if not (math.isfinite(loss) and _finite(gradients)):
            raise Diverged("the loss or its gradient is not finite")
        with torch.no_grad():
            before = [weight.clone() for weight in self.weights]
            state = _snapshot(self.optimizer.state)
            # L-BFGS evaluates the loss again along its line search; the others need it once.
            self.optimizer.step(lambda: losses.pop() if losses else closure())  # type: ignore[arg-type, return-value]
            if not _finite(self.weights):
                _copy(self.weights, before)
                self.optimizer.state.clear()
                self.optimizer.state.update(state)
                raise Diverged("the update is not finite")
            _copy(self.previous, before)
        return loss

    def state_dict(self) -> dict[str, Any]:
        return {
            "weights": [weight.detach().clone() for weight in self.weights],
            "previous": [weight.clone() for weight in self.previous],
            "optimizer": copy.deepcopy(self.optimizer.state_dict()),
        }

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        restore(self.previous, state.get("previous"), "previous iterate")
        restore(self.weights, state.get("weights"), "weights")
        self.optimizer.load_state_dict(copy.deepcopy(state["optimizer"]))


def restore(targets: list[Tensor], saved: object, name: str) -> None:
    """Copy `saved` into `targets`, if it is whole."""
    if not (
        isinstance(saved, list)
        and all(isinstance(tensor, Tensor) and tensor.isfinite().all() for tensor in saved)
        and [tensor.shape for tensor in saved] == [target.shape for target in targets]
    ):
        raise ProblemError(f"the saved state is missing its {name}, or holds a corrupt one")
    with torch.no_grad():
        _copy(targets, saved)


def _copy(targets: Sequence[Tensor], sources: Sequence[Tensor]) -> None:
    for target, source in zip(targets, sources, strict=True):
        target.copy_(source)


def _finite(tensors: Sequence[Tensor]) -> bool:
    """Whether the squares are finite too, as an optimizer's second moments must be."""
    return all(math.isfinite(torch.linalg.vector_norm(tensor)) for tensor in tensors)


def _snapshot(state: Any) -> Any:
    if isinstance(state, dict):
        return {key: _snapshot(value) for key, value in state.items()}
    if isinstance(state, list):
        return [_snapshot(value) for value in state]
    return state.clone() if isinstance(state, Tensor) else state
