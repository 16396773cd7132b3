"""SOAP (Vyas et al. 2024): Adam in the eigenbasis of Shampoo's two factors."""

import math
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.optim.optimizer import ParamsT

_LARGEST_RATIO = 3.0
"""Adam's ratio stays below this. Here a turning basis could leave it unbounded."""


class Soap(torch.optim.Optimizer):
    """For a weight matrix with gradient G, track L = E[G Gᵀ] and R = E[Gᵀ G], and take Adam's step
    on Q_Lᵀ G Q_R, where Q are their eigenvectors, refreshed every `refresh` steps.

    Vectors get plain Adam, and higher tensors are flattened after their first axis.
    """

    def __init__(
        self,
        params: ParamsT,
        lr: float = 1e-3,
        betas: tuple[float, float] = (0.9, 0.99),
        eps: float = 1e-12,
        refresh: int = 10,
    ) -> None:
        super().__init__(params, {"lr": lr, "betas": betas, "eps": eps, "refresh": refresh})

    @torch.no_grad()
    def step(self, closure: Callable[[], Any] | None = None) -> Any:
        with torch.enable_grad():
            loss = closure() if closure else None
        for group in self.param_groups:
            for weight in group["params"]:
                if weight.grad is not None:
                    self._update(weight, _as_matrix(weight.grad), group)
        return loss

    def _update(self, weight: Tensor, gradient: Tensor, group: dict[str, Any]) -> None:
        (first, second), state = group["betas"], self.state[weight]
        if not state:
            state.update(_start(gradient))
        step = state["step"] = state["step"] + 1
        if "left" in state:
            state["left"].addmm_(gradient, gradient.T, beta=second, alpha=1 - second)
            state["right"].addmm_(gradient.T, gradient, beta=second, alpha=1 - second)
        mean = state["mean"].lerp_(gradient, 1 - first)
        square = state["square"].lerp_(_rotate(gradient, state).square(), 1 - second)
        direction = _rotate(mean, state) / square.sqrt().add_(group["eps"])
        direction.clamp_(-_LARGEST_RATIO, _LARGEST_RATIO)
        if "left" in state:
            direction = state["left_basis"] @ direction @ state["right_basis"].T
            if step % group["refresh"] == 0:
                _refresh(state)
        rate = group["lr"] * math.sqrt(1 - second**step) / (1 - first**step)
        weight.sub_(direction.view_as(weight), alpha=rate)


def _as_matrix(tensor: Tensor) -> Tensor:
    return tensor.flatten(1) if tensor.ndim > 2 else tensor


def _start(gradient: Tensor) -> dict[str, Any]:
    state = {"step": 0, "mean": torch.zeros_like(gradient), "square": torch.zeros_like(gradient)}
    if gradient.ndim == 2:
        for side, factor in (("left", gradient @ gradient.T), ("right", gradient.T @ gradient)):
            state[side] = factor
            state[f"{side}_basis"] = torch.linalg.eigh(factor.double())[1].to(factor)
    return state


def _rotate(matrix: Tensor, state: dict[str, Any]) -> Tensor:
    return state["left_basis"].T @ matrix @ state["right_basis"] if "left" in state else matrix


def _refresh(state: dict[str, Any]) -> None:
    """One step of subspace iteration, with the second moments kept in the order of the basis."""
    for axis, side in enumerate(("left", "right")):
        basis = state[f"{side}_basis"]
        power = state[side] @ basis
        order = (basis * power).sum(0).argsort(descending=True, stable=True)
        state["square"].copy_(state["square"].index_select(axis, order))
        basis.copy_(torch.linalg.qr(power[:, order])[0])
