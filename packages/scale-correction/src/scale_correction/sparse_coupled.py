"""Least squares for a sparse Jacobian plus a dense part that is only known by its products.

An integral ties every weight to every other, but it is smooth or of low rank. So the factors of
the sparse part make good directions, and the step is the best one in the span of all directions so
far. They are kept, so that further solves with the same Jacobian take few new ones.
"""

from collections.abc import Callable

import attrs
import torch
from torch import Tensor
from torch.nn.functional import pad

from scale_correction.dissection import Dissection
from scale_correction.sparse_jacobian import SparseJacobian

_SETTLED, _ROUND_OFF = 1e-7, 1e-28
"""A solve ends when the factors promise the first share of what is left, or the second of all."""

_INVERTED = 1e-10
"""The share of the gradient's energy that `inverse` leaves."""

_DEPENDENT = 1e-14
"""A direction is nothing new if only this share of its image is."""

_MOST_DIRECTIONS, _MOST_NUMBERS = 600, 5e7


@attrs.define
class _Span:
    steps: Tensor
    images: Tensor
    """`(room, rows)`, of which the first `count` are orthonormal."""
    count: int = 0


@attrs.frozen(eq=False, slots=False)
class CoupledJacobian(SparseJacobian):
    """J = S + D. A residual has the rows of the sparse S, and then any that only D has."""

    guide: SparseJacobian
    """S, with further rows where it has no hold on some change of the weights."""
    damping: Tensor
    """`(blocks, m)`: faint rows, which keep a step finite where J has no hold either."""
    forward: Callable[[Tensor], Tensor]
    """D step."""
    backward: Callable[[Tensor], Tensor]
    """Dᵀ residual."""
    numbers: float = 0.0
    """Those that the two hold."""
    _spans: list[_Span] = attrs.field(factory=list, init=False)

    @property
    def plan(self) -> Dissection:
        return self.guide.plan

    @property
    def held(self) -> float:
        return self.guide.held + self.numbers + _MOST_NUMBERS

    def image(self, step: Tensor) -> Tensor:
        if step.ndim > 2:
            return torch.stack([*map(self.image, step)])
        dense, sparse = self.forward(step), super().image(step)
        return dense + pad(sparse, (0, len(dense) - len(sparse)))

    def gradient(self, residual: Tensor) -> Tensor:
        if residual.ndim > 1:
            return torch.stack([*map(self.gradient, residual)])
        count = sum(part.slopes.shape[:2].numel() for part in (*self.rows, self.links[0]))
        return super().gradient(residual[:count]) + self.backward(residual)

    def solve(self, residual: Tensor) -> tuple[Tensor, Tensor]:
        if residual.ndim > 1:
            steps, left = zip(*map(self.solve, residual), strict=True)
            return torch.stack(steps), torch.stack(left)
        pull = residual.new_zeros(len(self.positions), self.links[0].slopes.shape[2])
        return self._minimised(residual, pull, _ROUND_OFF * float(residual @ residual), _SETTLED)

    def inverse(self, gradient: Tensor) -> Tensor:
        if gradient.ndim > 2:
            return torch.stack([*map(self.inverse, gradient)])
        energy = float((gradient * self.guide.inverse(gradient)).sum())
        return self._minimised(self.forward(0 * gradient), -gradient, _INVERTED * energy, 0.0)[0]

    def _minimised(
        self, residual: Tensor, pull: Tensor, floor: float, share: float
    ) -> tuple[Tensor, Tensor]:
        """The step that minimises ‖residual + J step‖² / 2 + pull · step, and the first sum."""
        rows, residual = len(residual), pad(residual, (0, pull.numel()))
        span = self._span(residual, pull.numel())
        total, first = pull.new_zeros(pull.numel()), 0
        self.solves.append(0)
        while True:
            self.solves[-1] += 1
            steps, images = span.steps[first : span.count], span.images[first : span.count]
            lengths = -(images @ residual + steps @ pull.flatten())
            total, residual = total + lengths @ steps, residual + lengths @ images
            damped, first = self.damping * residual[rows:].view_as(pull), span.count
            gradient = self.gradient(residual[:rows]) + damped + pull
            descent = self.guide.inverse(gradient)
            energy = float((gradient * descent).sum())
            if not (
                energy > floor + share * float(residual @ residual) and self._add(span, descent)
            ):
                return total.view_as(pull), residual[:rows]

    def _span(self, residual: Tensor, weights: int) -> _Span:
        """With room for a solve."""
        if not self._spans:
            room = min(_MOST_DIRECTIONS, int(_MOST_NUMBERS / (weights + len(residual))))
            steps, images = (residual.new_empty(room, size) for size in (weights, len(residual)))
            self._spans.append(_Span(steps, images))
        span = self._spans[0]
        if span.count > len(span.steps) / 2:
            span.count = 0
        return span

    def _add(self, span: _Span, descent: Tensor) -> bool:
        step = descent.flatten()
        image = torch.cat([self.image(descent), self.damping.flatten() * step])
        steps, images, size = span.steps[: span.count], span.images[: span.count], image.norm()
        for _ in range(2):  # the second pass takes out what round-off left of the first
            shares = images @ image
            step, image = step - shares @ steps, image - shares @ images
        if span.count == len(span.steps) or not (new := image.norm()) > _DEPENDENT * size:
            return False
        span.steps[span.count], span.images[span.count] = step / new, image / new
        span.count += 1
        return True
