"""Sparse Gauss-Newton on the corrected residual r(w) + rate · (M(w) − M(previous w)).

With M(f) = f / τ a step is one of backward Euler, of length τ / rate. So the iteration goes where
time would lead. As the weights settle the rate fades to 0, and it ends as Newton's method.
"""

from typing import Protocol

import attrs
from torch import Tensor

from scale_correction.sparse_jacobian import SparseJacobian

_LENGTHS = (1.0, 0.5, 0.2, 0.05, 0.01)
_FADE, _FADED = 4.0, 0.03
"""The factor by which the rate changes, and the share of its start below which it is dropped."""

_SPEEDING = 1.1
"""While each step is this much faster than the last, the state is leaving an unstable one."""

_ACCURACY, _NOISE = 1e-3, 1e-9
"""A change is nothing under this share of the least residual, or if it stalls below the second."""

_NEAR, _CONTRACTING = 0.2, 0.3
"""Factors are reused after a step under the first, while each change shrinks by the second."""


class SparseModel(Protocol):
    """Weights and residuals are laid out as `SparseJacobian` says."""

    def linearise(self, weights: Tensor, rate: float) -> SparseJacobian:
        """The slopes of r + rate · M. It may rescale the rows that the next two then give."""

    def residual(self, weights: Tensor) -> Tensor:
        """Not finite where the weights are out of bounds."""

    def memory(self, change: Tensor) -> Tensor:
        """M, which is linear, of a change in the weights."""

    def distance(self, change: Tensor) -> float:
        """The size of a change, on a scale where the residuals and the fields are about 1."""


@attrs.frozen(eq=False)
class Descent:
    weights: Tensor
    converged: bool


def sparse_gauss_newton(
    model: SparseModel, weights: Tensor, rate: float = 0.0, steps: int = 30
) -> Descent:
    """At most `steps` factorisations. A `rate` of 0 gives the plain method."""
    least, speed = _FADED * rate, 0.0
    for _ in range(steps):
        jacobian = model.linearise(weights, rate)
        step, left = jacobian.solve(model.residual(weights))
        size, accuracy = model.distance(step), _ACCURACY * float(left.norm())
        damped = _damped(model, jacobian, weights, step, rate, max(accuracy, _NOISE))
        if damped is None:
            if not least:
                break
            rate = _FADE**2 * max(rate, least)
            continue
        length, following = damped
        weights = weights + length * step
        if rate:
            earlier, speed = speed, rate * size
            if length < 1:
                rate *= 2
            elif size <= accuracy or speed < _SPEEDING * earlier:
                rate = rate / _FADE if rate > least and size > accuracy else 0.0
        elif length == 1 and size < _NEAR:
            weights, converged = _with_old_factors(model, jacobian, weights, following, accuracy)
            if converged:
                return Descent(weights, True)
    return Descent(weights, False)


def _damped(
    model: SparseModel,
    jacobian: SparseJacobian,
    weights: Tensor,
    step: Tensor,
    rate: float,
    accuracy: float,
) -> tuple[float, Tensor] | None:
    """The longest share of `step` after which the next would be shorter, and that next step.

    Unlike a test on the loss, this one does not depend on how the rows are weighed.
    """
    size = model.distance(step)
    for length in _LENGTHS:
        corrected = model.residual(weights + length * step)
        if rate:
            corrected = corrected + rate * model.memory(length * step)
        if corrected.isfinite().all():
            following = jacobian.solve(corrected)[0]
            if model.distance(following) < max((1 - length / 4) * size, accuracy):
                return length, following
    return None


def _with_old_factors(
    model: SparseModel, jacobian: SparseJacobian, weights: Tensor, step: Tensor, accuracy: float
) -> tuple[Tensor, bool]:
    size = model.distance(step)
    while size > accuracy:
        residual = model.residual(weights + step)
        if not residual.isfinite().all():
            return weights, False
        following = jacobian.solve(residual)[0]
        earlier, size = size, model.distance(following)
        if not size < _CONTRACTING * earlier:
            return weights + step if size < earlier else weights, size < _NOISE
        weights, step = weights + step, following
    return weights + step, True
