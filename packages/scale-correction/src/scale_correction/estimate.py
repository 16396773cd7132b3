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

from pde_core.geometry import Stream
from pde_core.structure import floating_fields
from scale_correction.ansatz import Ansatz
from scale_correction.formulation import Formulation
from scale_correction.gauss_newton import Damped, Term, linearize, residuals
from scale_correction.objective import Objective
from scale_correction.requirements import Sample
from scale_correction.sampling import Sampler

_MOST_WEIGHTS = 2000
_PROBES = 2048
_NUDGE = 1e-6
"""Corrections are applied at this size, where the network is linear in its weights."""


@attrs.frozen
class Estimate:
    """Of one window. Each tensor but the last has an entry for each field."""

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
    standard_errors: tuple[float, ...]
    shadow: Tensor
    """The weights, nudged along the correction."""

    def as_state(self) -> dict[str, Any]:
        return attrs.asdict(self, recurse=False)


def estimate(formulation: Formulation, ansatz: Ansatz, shadow: Ansatz | None) -> Estimate:
    """`shadow` is the window before, with the weights `Estimate.shadow`."""
    problem, window = formulation.problem, formulation.window
    objective = formulation.objective(copy.deepcopy(ansatz), torch.float64, corrected=False)
    weights, stream = objective.flat.vector, Stream(formulation.plan.training.seed).child("verdict")
    columns = _columns(len(weights)).to(weights.device)
    count = math.ceil(2 * len(columns) / len(problem.equations))
    interior = Sampler(window, 0.5).interior(max(count, 1024), stream)
    batch = formulation.batch(interior, stream)
    terms = _terms(objective, batch)
    probes = window.interior(_PROBES, stream.child("probes")).to(weights)
    floating = weights.new_tensor([field in floating_fields(problem) for field in problem.fields])

    def fields(weights: Tensor) -> Tensor:
        values: Tensor = objective.flat.at(weights)(probes)
        if not floating.any():
            return values
        anchors = probes.clone()
        anchors[:, : len(window.space)] = probes[0, : len(window.space)]
        values = values - floating * objective.flat.at(weights)(anchors)
        return values - floating * values.mean(0)

    def moved(step: Tensor) -> Tensor:
        """The change in the fields along `step`, to first order."""
        size = _NUDGE / max(float(step.norm()), 1e-300)
        return (fields(weights.index_add(0, columns, size * step)) - values) / size

    with torch.no_grad():
        residual, jacobian = linearize(terms, weights, columns)
        values, solve = fields(weights), Damped(jacobian)
        loss = float(residual @ residual)
        if not math.isfinite(loss + solve.trace):
            lost = torch.full_like(values[0], math.inf).cpu()
            return Estimate(
                values.mean(0).cpu(),
                values.var(0).cpu(),
                lost,
                lost,
                {},
                interior[0],
                (),
                weights.cpu(),
            )
        solve.factor(REG * loss)
        inherited = residual
        if shadow is not None:
            nudged = attrs.evolve(formulation, earlier=shadow).batch(interior, stream)
            inherited = (
                residual
                + (residuals(_terms(objective, nudged), weights) - residuals(terms, weights))
                / CARRY
            )
        step = -solve(inherited)
        correction = moved(step).square().mean(0)
        spread = values.std(0).clamp(min=1e-3 * objective.ansatz.sizes)
    worst = values - values.mean(0) + spread
    for _ in range(4):  # inverse iteration for the direction of κ
        leaf = weights.detach().requires_grad_()
        with torch.enable_grad():
            (pull,) = torch.autograd.grad((fields(leaf) * worst / spread**2).sum(), leaf)
        with torch.no_grad():
            direction = solve.inverse(pull[columns])
            direction /= (jacobian @ direction).norm().clamp(min=1e-300)
            worst = moved(direction)
    with torch.no_grad():
        blocks = [term.rows(weights, term.sample).square().sum(1) for term in terms]
    misfits = {"the equations": float(blocks[0].mean()) ** 0.5}
    for requirement, block in zip(formulation.requirements, blocks[1:], strict=True):
        misfits[requirement.name] = (
            float(block.mean() / (formulation.weight(requirement) or 1)) ** 0.5
        )
    return Estimate(
        mean=values.mean(0).cpu(),
        variance=values.var(0).cpu(),
        correction=correction.cpu(),
        hidden=(worst.square().mean(0) * loss).cpu(),
        residuals=misfits,
        worst=interior[int(blocks[0].argmax())],
        standard_errors=(),
        shadow=weights.index_add(0, columns, CARRY * step).cpu(),
    )


REG = 1e-3
CARRY = 1e-4


def _columns(count: int) -> Tensor:
    """The weights that may move: all of them, or for a large network an even spread."""
    return (
        torch.linspace(0, count - 1, min(count, _MOST_WEIGHTS), dtype=torch.float64).round().long()
    )


def _terms(objective: Objective, batch: list[Sample]) -> list[Term]:
    like = objective.flat.vector
    batch = [{key: value.to(like) for key, value in sample.items()} for sample in batch]
    return objective.terms(batch, like.new_ones(()))
