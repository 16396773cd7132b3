"""The sequential correction of Scale-PINN (Chiu et al., arXiv:2602.19475).

    M(f) = f / τ_sc − (γ / τ_α) Δf
    corrected residual = r(f_k) + M(f_k) − stop_gradient(M(f_{k−1}))

f_k is the network at optimizer step k, and Δ leaves out time. τ_sc is `tau`, τ_α is `tau_alpha`
and γ is `gamma`. The residual r must be oriented so that ∂f/∂τ = −r is stable.
"""

import copy
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import attrs
import torch
from torch import Tensor, nn

from pde_core.derivatives import Pointwise, derivatives
from pde_core.jets.channels import Laplacian
from scale_correction.flat import Flat
from scale_correction.gauss_newton import Term
from scale_correction.lag import Lag


def memory(value: Tensor, laplacian: Tensor, inertia: Tensor, smoothing: Tensor) -> Tensor:
    """M(f) `(n, fields)`, where `inertia` is 1 / τ_sc and `smoothing` is γ / τ_α, `(fields,)`."""
    return inertia * value - smoothing * laplacian


def correction(current: Tensor, previous: Tensor) -> Tensor:
    """M(f_k) − M(f_{k−1}). Where the two are equal it is zero, but its gradient is not."""
    return current - previous.detach()


def diagnostics(residual: Tensor, correction: Tensor) -> dict[str, Tensor]:
    """Of `(n, equations)`: the sums of the equations' mean squares, and the correction's RMS."""
    residual, correction = residual.detach(), correction.detach()
    return {
        "physical_mse": residual.square().mean(0).sum(),
        "corrected_mse": (residual + correction).square().mean(0).sum(),
        "correction_rms": correction.square().mean().sqrt(),
    }


@attrs.frozen
class Memory:
    """M for a pointwise function whose input columns `space` are the space coordinates.

    `gamma` is one number, or one for each field; give a pressure 0.
    """

    tau: float
    gamma: float | Sequence[float] = 0.0
    space: tuple[int, ...] = attrs.field(default=(), converter=tuple[int, ...])
    tau_alpha: float = 1.0
    strength: float = 1.0

    def __attrs_post_init__(self) -> None:
        if not (self.tau > 0 and self.tau_alpha > 0 and self.strength >= 0):
            raise ValueError("tau and tau_alpha must be above 0, and strength at least 0")
        if torch.tensor(self.gamma).any() and not self.space:
            raise ValueError("gamma needs `space`, the input columns that the Laplacian runs over")

    def __call__(self, function: Pointwise, points: Tensor) -> Tensor:
        value, laplacian = derivatives(function, points, [(), Laplacian(self.space)]).values()
        inertia, gamma = (torch.tensor(c, dtype=torch.float64) for c in (1 / self.tau, self.gamma))
        smoothing = gamma / self.tau_alpha
        return self.strength * memory(value, laplacian, inertia.to(value), smoothing.to(value))


def corrected_term(
    flat: Flat, residual: Callable[[Pointwise, Tensor], Tensor], memory: Memory, points: Tensor
) -> Term:
    """The corrected residual for Gauss-Newton, whose step then is an implicit one in pseudo-time.

    It is that of the next iterate, so its previous iterate is the module as it stands.
    """

    def rows(weights: Tensor, sample: Mapping[str, Tensor]) -> Tensor:
        function, points = flat.at(weights), sample["points"]
        term = correction(memory(function, points), sample["previous"])
        return _paired(residual(function, points), term) + term

    return Term(rows, {"points": points, "previous": memory(flat.module, points).detach()})


def _paired(residual: Tensor, term: Tensor) -> Tensor:
    if residual.shape != term.shape:
        raise ValueError(f"the residual must have a column for each field: {tuple(term.shape)}")
    return residual


class SequentialCorrection:
    """Wraps any pointwise module, from points `(n, d)` to fields `(n, f)`, and its optimizer."""

    def __init__(self, model: nn.Module, optimizer: torch.optim.Optimizer, memory: Memory) -> None:
        self.model, self.memory = model, memory
        self.previous_iterate = copy.deepcopy(model).requires_grad_(False)
        self.diagnostics: dict[str, float] = {}
        previous: list[Tensor] = list(self.previous_iterate.parameters())
        self._lag = Lag(list(model.parameters()), previous, optimizer)

    def corrected(self, residual: Tensor, points: Tensor) -> Tensor:
        """The corrected residual. Column i of `residual` `(n, f)` pairs with field i."""
        term = correction(*(self.memory(f, points) for f in (self.model, self.previous_iterate)))
        found = diagnostics(_paired(residual, term), term)
        self.diagnostics = {name: float(value) for name, value in found.items()}
        return residual + term

    def step(self, loss: Callable[[], Tensor]) -> float:
        """One optimizer step on `loss()`. Raises `Diverged`, with nothing changed, if it must."""
        before_update = []

        def closure() -> Tensor:
            self._lag.optimizer.zero_grad()
            value = loss()
            before_update.append(self.diagnostics)
            torch.autograd.backward(value)
            return value.detach()

        value = self._lag.step(closure)
        self.diagnostics = before_update[0]
        return value

    def state_dict(self) -> dict[str, Any]:
        return {**self._lag.state_dict(), "diagnostics": self.diagnostics}

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        self._lag.load_state_dict(state)
        self.diagnostics = dict(state["diagnostics"])
