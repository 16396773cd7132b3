"""Damped Gauss-Newton for pointwise residuals, with the step bent to follow their curvature."""

import functools
import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import attrs
import numpy as np
import threadpoolctl
import torch
from torch import Tensor

from pde_core.errors import Diverged
from pde_core.ranks import ALONE, Ranks

_CHUNK = 1 << 21  # Jacobian entries that are taken at once
_FLOOR, _CARRIED, _FLOOR_RISE = 0.1, 1.5, 4  # the floor halves while fresh points add so little
_GOOD_GAIN, _FAIR_GAIN, _LEAST_GAIN = 0.8, 0.5, 0.05  # halve the damping; keep it; take the step
_HALVINGS = 6  # of a step, before it is given up
_AS_PROMISED = 1.03  # a loss within this of the linear model's needs no bend


@attrs.frozen
class Term:
    """`rows(weights, sample)` is `(n, k)`, and row i depends on row i of each sample tensor alone.

    The loss adds up the mean squares of all the terms' columns. With `tests` `(m, n)`, such as the
    weights of some moments, a term counts the squares of `tests @ rows` instead.
    """

    rows: Callable[[Tensor, Mapping[str, Tensor]], Tensor]
    sample: Mapping[str, Tensor]
    weight: float = 1.0
    tests: Tensor | None = None

    def __len__(self) -> int:
        return len(next(iter(self.sample.values())))

    @property
    def divisor(self) -> float:
        return math.sqrt((len(self) if self.tests is None else 1) / self.weight)

    def tested(self, rows: Tensor) -> Tensor:
        return rows if self.tests is None else torch.tensordot(self.tests, rows, 1)

    def part(self, ranks: Ranks) -> "Term":
        """This process's points. The losses of all the parts add up to the term's."""
        if self.tests is not None:  # each process needs all the points
            return attrs.evolve(self, weight=self.weight / ranks.count)
        own, weight = ranks.cut(len(self))
        sample = {key: value[own] for key, value in self.sample.items()}
        return Term(self.rows, sample, self.weight * weight)


def residuals(terms: Sequence[Term], weights: Tensor) -> Tensor:
    """One vector `(m,)`, whose square is the loss."""
    return torch.cat([t.tested(t.rows(weights, t.sample)).flatten() / t.divisor for t in terms])


def linearize(
    terms: Sequence[Term], weights: Tensor, columns: Tensor | None = None
) -> tuple[Tensor, Tensor]:
    """The residuals `(m,)` and their Jacobian `(m, weights)`, or just its `columns`.

    Points are independent, so one backward pass for each column of a term serves all its points.
    """

    def at_point(term: Term, weights: Tensor, point: Mapping[str, Tensor]) -> tuple[Tensor, Tensor]:
        rows = term.rows(weights, {key: value[None] for key, value in point.items()})
        if rows.ndim != 2 or len(rows) != 1:
            raise ValueError(f"a term must give one row a point, (n, k), not {tuple(rows.shape)}")
        return (rows[0] / term.divisor,) * 2

    jacobians, rows, chunk = list[Tensor](), list[Tensor](), max(_CHUNK // len(weights), 16)
    for term in terms:
        slope = torch.func.jacrev(functools.partial(at_point, term), has_aux=True)
        pieces = []
        for start in range(0, len(term), chunk):
            points = {key: value[start : start + chunk] for key, value in term.sample.items()}
            jacobian, value = torch.func.vmap(slope, (None, 0))(weights, points)
            pieces.append((jacobian if columns is None else jacobian[..., columns], value))
        if term.tests is not None:
            slopes, values = (term.tested(torch.cat(parts)) for parts in zip(*pieces))
            pieces = [(slopes, values)]
        jacobians += (jacobian.flatten(0, 1) for jacobian, _ in pieces)
        rows += (value.flatten() for _, value in pieces)
    return torch.cat(rows), torch.cat(jacobians)


def gram(matrix: Tensor) -> Tensor:
    """matrix · matrixᵀ. NumPy sees the symmetry and does half the work; torch does not."""
    if matrix.device.type != "cpu":
        return matrix @ matrix.T
    array = matrix.numpy()
    with (
        _thread_pools().limit(limits=torch.get_num_threads(), user_api="blas"),
        np.errstate(all="ignore"),
    ):
        return torch.from_numpy(array @ array.T)


_thread_pools = functools.cache(threadpoolctl.ThreadpoolController)


class Damped:
    """Solves min ‖J δ − r‖² + λ‖δ‖², among the samples or the weights, whichever are fewer."""

    def __init__(self, jacobian: Tensor, ranks: Ranks = ALONE) -> None:
        self.jacobian = jacobian
        self.dual = len(jacobian) < jacobian.shape[1]
        wide = jacobian if self.dual else jacobian.T
        self.gram = ranks.summed(gram(wide.tensor_split(ranks.count, 1)[ranks.index]))
        self.trace = float(self.gram.trace())

    def factor(self, damping: float) -> float:
        """Factorise with the least λ, from `damping` up, that round-off allows. Returns it."""
        diagonal = self.gram.diagonal().clone()
        damping = max(damping, torch.finfo(diagonal.dtype).eps * self.trace / 10, 1e-30)
        while True:
            self.gram.diagonal().copy_(diagonal + damping)
            self.root, failed = torch.linalg.cholesky_ex(self.gram.T)
            if not failed:
                self.gram.diagonal().copy_(diagonal)
                return damping
            damping *= 10

    def inverse(self, vector: Tensor) -> Tensor:
        """(Gram matrix + λ)⁻¹ · vector."""
        half = torch.linalg.solve_triangular(self.root, vector[:, None], upper=False)
        solved: Tensor = torch.linalg.solve_triangular(self.root.T, half, upper=True)
        return solved[:, 0]

    def __call__(self, residual: Tensor) -> Tensor:
        if self.dual:
            return self.inverse(residual) @ self.jacobian
        return self.inverse(residual @ self.jacobian)


@attrs.define
class GaussNewton:
    """Levenberg-Marquardt on a vector of weights, which `step` updates in place.

    A straight step soon leaves the narrow, curved valley of a network's loss. Each bend reuses
    the factorisation to pull the residual back to what the linear model promised, for the price
    of one forward pass.
    """

    damping: float = 1.0
    floor: float = _FLOOR
    """The least damping, over the loss. With less, a step overfits its points."""
    bends: int = 4
    gain: float = attrs.field(default=1.0, init=False)
    """The fall in loss of the last full step, over the fall that its linear model promised."""
    reached: float = attrs.field(default=math.inf, init=False)
    """The loss after the last step, on that step's own points."""

    @torch.no_grad()
    def step(self, weights: Tensor, terms: Sequence[Term], ranks: Ranks = ALONE) -> float:
        """Returns the loss before the step, or raises `Diverged` with nothing changed."""
        terms = [term.part(ranks) for term in terms]
        residual, jacobian = map(ranks.joined, linearize(terms, weights))
        solve = Damped(jacobian, ranks)

        def evaluate(trial: Tensor) -> Tensor:
            ranks.agree(trial)
            return ranks.joined(residuals(terms, trial))

        loss = float(residual @ residual)
        if not math.isfinite(loss + solve.trace):
            raise Diverged("the residual or its Jacobian is not finite")
        # Where the last step's gain carried over to new points, the floor only holds it back.
        carried = loss < _CARRIED * self.reached
        self.floor = self.floor / 2 if carried else min(_FLOOR_RISE * self.floor, _FLOOR)
        self.reached = loss
        damping = solve.factor(max(self.damping, self.floor * loss))
        step = -solve(residual)
        change = jacobian @ step
        for halvings in range(_HALVINGS):
            target = residual + change / 2**halvings
            trial, reached = self._bend(evaluate, solve, weights + step / 2**halvings, target)
            gain = (loss - reached) / max(loss - float(target @ target), 1e-300)
            if not halvings:
                self.gain = gain
                factor = 0.5 if gain > _GOOD_GAIN else 1 if gain > _FAIR_GAIN else 2
                self.damping = factor * damping
            if gain > _LEAST_GAIN:
                self.reached = reached
                weights.copy_(trial)
                break
        return loss

    def state_dict(self) -> dict[str, Any]:
        return attrs.asdict(self)

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        for name in attrs.fields_dict(GaussNewton):
            setattr(self, name, state[name])

    def _bend(
        self, evaluate: Callable[[Tensor], Tensor], solve: Damped, trial: Tensor, target: Tensor
    ) -> tuple[Tensor, float]:
        found = evaluate(trial)
        loss = float((found @ found).nan_to_num(math.inf, math.inf))
        for _ in range(self.bends):
            if not _AS_PROMISED * float(target @ target) < loss < math.inf:
                break
            bent = trial - solve(found - target)
            found = evaluate(bent)
            if not float(found @ found) < loss:
                break
            trial, loss = bent, float(found @ found)
        return trial, loss
