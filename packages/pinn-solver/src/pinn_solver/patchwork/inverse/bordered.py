"""Gauss-Newton on the weights and the unknown numbers at once, which add a few dense columns.

With no data every row can be met, so it converges as Newton's method does.
"""

from typing import cast

import attrs
import torch
from torch import Tensor

from pde_core.errors import Diverged
from pde_core.symbols import variable
from pinn_solver.patchwork.fitting import Fit
from pinn_solver.patchwork.rows.model import Model
from scale_correction import SparseJacobian, sparse_gauss_newton

_DIFFERENCE = 1e-5
_LOOSE = 1e-11
"""An unknown stays where it is if the fields take up all but this share of what it changes."""


def responses(model: Model, weights: Tensor) -> tuple[Tensor, Tensor]:
    """For each unknown, how the weights follow it, and how the residual changes once they have."""
    assert model.jacobian
    return model.jacobian.solve(_columns(model, weights))


def _columns(model: Model, weights: Tensor) -> Tensor:
    return torch.stack([_slopes(model, weights, n) for n in range(len(model.unknowns))])


def _slopes(model: Model, weights: Tensor, number: int) -> Tensor:
    """Of the residual by one unknown. One that stands in an integral takes differences."""
    problem, values = model.system.problem, model.unknowns
    parts = (e for i in problem.integrals for e in (i.kernel, i.density, *i.limits))
    if not any(part.has(variable([*problem.unknowns][number])) for part in parts):
        return model.rows(model.reader(weights, lambda r: r.by_unknowns[number]))
    step, sides = _DIFFERENCE * (values[number] or 1.0), []
    for change in (step, -step):
        model.unknowns = [value + change * (n == number) for n, value in enumerate(values)]
        sides.append(model.residual(weights))
    model.unknowns = values
    return (sides[0] - sides[1]) / (2 * step)


@attrs.define
class _Bordered:
    """A `SparseModel` and its own Jacobian. Its weights are the model's, and then the unknowns."""

    model: Model
    _steps: Tensor = attrs.field(init=False)
    _left: Tensor = attrs.field(init=False)
    _inverse: Tensor = attrs.field(init=False)

    def weights(self, state: Tensor) -> Tensor:
        return state[: -len(self.model.unknowns)].view(self.model.shape).flatten(1)

    def enter(self, state: Tensor) -> Tensor:
        """Set the unknowns, and give the weights."""
        self.model.unknowns = state[-len(self.model.unknowns) :].tolist()
        return self.weights(state)

    def linearise(self, weights: Tensor, rate: float) -> SparseJacobian:
        model, own = self.model, self.enter(weights)
        jacobian = model.linearise(own, rate)
        columns = _columns(model, own)
        if not columns.isfinite().all():
            raise Diverged("The linearised equations are not finite.")
        self._steps, self._left = jacobian.solve(columns)
        norms = columns.norm(dim=1, keepdim=True).clamp(min=1e-300)
        self._inverse = torch.linalg.pinv((self._left / norms).T, atol=_LOOSE) / norms
        return cast(SparseJacobian, self)

    def solve(self, residual: Tensor) -> tuple[Tensor, Tensor]:
        assert self.model.jacobian
        step, left = self.model.jacobian.solve(residual)
        moves = -self._inverse @ left
        step = step + torch.tensordot(moves, self._steps, 1)
        return torch.cat([step.flatten(), moves]), left + moves @ self._left

    def residual(self, weights: Tensor) -> Tensor:
        return self.model.residual(self.enter(weights))

    def memory(self, change: Tensor) -> Tensor:
        return self.model.memory(self.weights(change))

    def distance(self, change: Tensor) -> float:
        """An unknown counts by what it does to the fields."""
        moves = change[-len(self.model.unknowns) :]
        own = (abs(float(move)) * self.model.distance(s) for move, s in zip(moves, self._steps))
        return max(self.model.distance(self.weights(change)), *own)


def bordered(first: Fit, rate: float, steps: int) -> Fit:
    joint = _Bordered(first.model)
    state = torch.cat([first.weights.flatten(), first.weights.new_tensor(first.unknowns)])
    try:
        descent = sparse_gauss_newton(joint, state, rate, steps)
    except Diverged:
        return attrs.evolve(first, converged=False)
    weights = joint.enter(descent.weights)
    return Fit(first.model, weights, descent.converged, first.model.unknowns)
