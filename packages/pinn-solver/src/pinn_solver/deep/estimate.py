"""The error of a network, estimated from its own equations on points that it has not seen.

With J the Jacobian of the uncorrected residual r, two things are measured.

- The linearised correction −J⁺r: the part of the error that the network could still remove. A
  later window also inherits the correction of the one before, so chaos amplifies the estimate.
- The stability constant κ, the most that a change in the weights can move the fields for a given
  change in r. The part of r that the network cannot remove may hide an error of up to κ‖r‖. A
  resonance, or a condition that is missing, makes κ large.
"""

import copy
import math
from collections.abc import Mapping
from typing import Any

import attrs
import torch
from torch import Tensor

from pde_core.errors import Diverged
from pde_core.geometry import Stream
from pde_core.structure import floating_fields
from pinn_solver.deep.ansatz import REACH, Ansatz
from pinn_solver.loss.formulation import Formulation
from pinn_solver.loss.objective import Objective
from pinn_solver.loss.requirements import Sample
from scale_correction.gauss_newton import Damped, Term, linearize, residuals

_MOST_WEIGHTS = 2000
_PROBES = 2048
_DENSE = 1 << 15
_NUDGE = 1e-6
"""Corrections are applied at this size, where the network is linear in its weights."""
_CARRY = 1e-4
"""The share of a correction that is handed on to the next window, and scaled back up there."""
_DAMPING = 1e-3
_DRAWS = 16

Spread = tuple[Tensor, float]


@attrs.frozen
class Estimate:
    """Of one window. The first four have an entry for each field."""

    mean: Tensor
    variance: Tensor
    correction: Tensor
    """The mean square of the linearised correction."""
    hidden: Tensor
    """The square of κ‖r‖."""
    residuals: Mapping[str, float]
    """The scaled RMS residual of the equations, and of each place."""
    worst: Tensor
    """The point where the equations' residual is largest."""
    spread: Spread
    """The covariance of the unknowns' logarithms for a noise of 1, and the data's noise."""
    shadow: Tensor
    """The weights, nudged along the correction."""
    scatter: Tensor
    """By field, the RMS change that another draw of the data's noise would make."""

    def as_state(self) -> dict[str, Any]:
        return attrs.asdict(self, recurse=False)


def estimate_cost(weights: int) -> float:
    """In seconds of a nominal core."""
    return 0.4 + min(weights, _MOST_WEIGHTS) ** 3 / 1e10 + weights / 1e4


def estimate(formulation: Formulation, ansatz: Ansatz, shadow: Ansatz | None) -> Estimate:
    """`shadow` is the window before, with the weights `Estimate.shadow`."""
    problem, window = formulation.problem, formulation.window
    objective = formulation.objective(copy.deepcopy(ansatz), torch.float64, corrected=False)
    weights, stream = objective.flat.vector, Stream(formulation.plan.training.seed).child("verdict")
    columns = _columns(len(weights), len(problem.unknowns)).to(weights.device)
    count = math.ceil(2 * len(columns) / len(problem.equations))
    cluster = max(formulation.sampler.cluster, 0.5)
    sampler = attrs.evolve(formulation.sampler, cluster=cluster, lattice=0, imported=None)
    interior = sampler.interior(max(count, 1024), stream)
    terms = _terms(objective, formulation.batch(interior, stream))
    probe = _Probe(formulation, objective, columns, window.interior(_PROBES, stream.child("probe")))
    with torch.no_grad():
        residual, jacobian = linearize(terms, weights, columns)
        solve, loss = Damped(jacobian), float(residual @ residual)
        if not math.isfinite(loss + solve.trace):
            raise Diverged("the residual is not finite everywhere in the domain")
        solve.factor(_DAMPING * loss)
        inherited = residual
        if shadow is not None:
            nudged = attrs.evolve(formulation, earlier=shadow).batch(interior, stream)
            inherited = (
                residual + (residuals(_terms(objective, nudged), weights) - residual) / _CARRY
            )
        step = -solve(inherited)
        blocks = [term.rows(weights, term.sample).square().sum(1) for term in terms]
    named = list(zip(formulation.requirements, blocks[1:], strict=True))
    misfits = {
        r.name: float(rows.mean() / (formulation.weight(r) or 1)) ** 0.5 for r, rows in named
    }
    measured = [rows for requirement, rows in named if requirement.kind == "data"]
    # Noise in the measurements is no fault of the network, and shows in `correction` already.
    unmet = max(loss - sum(float(rows.mean()) for rows in measured), 0.0)
    # A narrow source or a corner can slip between the few points that a Jacobian affords.
    dense = sampler.interior(_DENSE // max(len(weights) // 2000, 1), stream.child("dense"))
    squares = objective.misfit(dense).square().nan_to_num(math.inf, math.inf)
    unmet = max(unmet, float(squares.mean()))
    spread = _spread(solve, len(problem.unknowns), measured, formulation)
    return Estimate(
        mean=probe.values.mean(0).cpu(),
        variance=probe.values.var(0).cpu(),
        correction=probe.moved(step).square().mean(0).cpu(),
        hidden=(probe.most_moved(solve).square().mean(0) * unmet).cpu(),
        residuals={"the equations": float(squares.mean()) ** 0.5, **misfits},
        worst=dense[int(squares.argmax())].clone(),
        spread=spread,
        shadow=weights.index_add(0, columns, _CARRY * step).cpu(),
        scatter=_scatter(probe, solve, residual, sum(map(len, measured))),
    )


class _Probe:
    """The fields at fixed points, and how they move with the weights `columns`."""

    def __init__(
        self, formulation: Formulation, objective: Objective, columns: Tensor, points: Tensor
    ) -> None:
        problem, self.flat, self.columns = formulation.problem, objective.flat, columns
        self.points, self.sizes = points.to(self.flat.vector), objective.ansatz.sizes
        floating, space = floating_fields(problem), len(problem.domain.space)
        self.floating = self.points.new_tensor([field in floating for field in problem.fields])
        self.anchors = self.points.clone()
        self.anchors[:, :space] = self.points[0, :space]
        self.values = self._fields(self.flat.vector)

    def _fields(self, weights: Tensor) -> Tensor:
        function = self.flat.at(weights)
        values: Tensor = function(self.points)
        if self.floating.any():
            values = values - self.floating * function(self.anchors)
            values = values - self.floating * values.mean(0)
        return values

    def moved(self, step: Tensor) -> Tensor:
        """The change `(n, fields)` along `step`, to first order."""
        size = _NUDGE / max(float(step.norm()), 1e-300)
        nudged = self.flat.vector.index_add(0, self.columns, size * step)
        return (self._fields(nudged) - self.values) / size

    def most_moved(self, solve: Damped) -> Tensor:
        """The largest change that a unit of residual allows, by inverse iteration."""
        spread = self.values.std(0).clamp(min=1e-3 * self.sizes)
        change = self.values - self.values.mean(0) + spread
        weights = self.flat.vector.detach().requires_grad_()
        with torch.enable_grad():
            fields = self._fields(weights)
        for _ in range(4):
            (pull,) = torch.autograd.grad(fields, weights, change / spread**2, retain_graph=True)
            direction = solve.inverse(pull[self.columns])
            change = self.moved(direction) / (solve.jacobian @ direction).norm().clamp(min=1e-300)
        return change


def _spread(solve: Damped, count: int, measured: list[Tensor], formulation: Formulation) -> Spread:
    """The covariance of the unknowns' logarithms for noise of the fields' size, and the noise."""
    if not count or not measured:
        return torch.full((count, count), math.inf), 1.0
    size = sum(map(len, measured))
    weight = max(formulation.weight(r) for r in formulation.requirements if r.kind == "data")
    basis = torch.eye(count, len(solve.gram)).to(solve.gram)
    inverse = torch.stack([solve.inverse(row)[:count] for row in basis])
    noise = sum(float(rows.sum()) for rows in measured) / (weight or 1) / max(size - count, 1)
    return (REACH**2 * inverse * weight * len(measured) / size).cpu(), math.sqrt(noise)


def _scatter(probe: _Probe, solve: Damped, residual: Tensor, count: int) -> Tensor:
    """The last `count` rows are the data's. Their misfits, with random signs, stand for noise."""
    generator, squares = torch.Generator().manual_seed(0), torch.zeros_like(probe.sizes)
    for _ in range(_DRAWS if count else 0):
        signs = torch.zeros(len(residual))
        signs[-count:] = 2 * torch.randint(2, (count,), generator=generator) - 1
        squares += probe.moved(solve(residual * signs.to(residual))).square().mean(0) / _DRAWS
    return squares.sqrt().cpu()


def _columns(count: int, unknowns: int) -> Tensor:
    """The weights that may move: all, or the unknowns and an even spread of a large network's."""
    spread = torch.linspace(unknowns, count - 1, min(count - unknowns, _MOST_WEIGHTS)).round()
    return torch.cat([torch.arange(unknowns), spread.long()])


def _terms(objective: Objective, batch: list[Sample]) -> list[Term]:
    like = objective.flat.vector
    batch = [{key: value.to(like) for key, value in sample.items()} for sample in batch]
    return objective.terms(batch, like.new_ones(()))
