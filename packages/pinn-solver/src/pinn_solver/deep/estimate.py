"""The error of a network, as steps of its weights that are estimated from its own equations.

With J the Jacobian of the uncorrected residual r, there are three kinds of step.

- The linearised correction −J⁺r: the part of the error that the network could still remove.
- The least determined direction, which moves the fields most for a given change in r. That ratio
  is the stability constant κ, and what the correction leaves, r⊥, may hide an error of κ‖r⊥‖.
- Draws J⁺(±r⊥), with random signs (a wild bootstrap). They do the same for every other number,
  such as a flux, by how much it depends on the places where r⊥ is large. On the rows of
  measurements they stand for the noise.

The last two are worst cases, which come true only where the network cannot express its error.
So they count by its blindness, which grows steeply with ‖r⊥‖ / ‖r‖. That share is about 0.03 on a
smooth problem, 0.3 at a cavity's corners, and over 0.65 at a resonance or an unresolved layer.

A later window inherits each step of the one before, so chaos amplifies the estimate.
"""

import math
from collections.abc import Mapping, Sequence
from typing import Any

import attrs
import torch
from torch import Tensor, nn

from pinn_solver.deep.ansatz import REACH, Ansatz
from pinn_solver.deep.linearisation import FLAT, MOST_WEIGHTS, Linearisation
from pinn_solver.deep.stability import Growth, growth
from pinn_solver.deep.waves import least_stability
from pinn_solver.loss.formulation import Formulation

# Set against the true errors of benchmarks/problems/{tuning,typical,hard}, trained and starved.
CORRECTION = 1.5  # the correction is the error to within 5%, while it leaves little of r
_BLIND = 0.85  # the share of r⊥ from which the worst case counts in full
_LEAST_DRAWN = 0.05  # on the draws' worst case, which is ‖J⁺ᵀ ∇Q‖ ‖r⊥‖ for a number Q
_DRAWS, _NOISY_DRAWS = 4, 12  # a bar from n of them is good to about 1/√(2n)
_PROBES, _DENSE = 2048, 1 << 15  # points for the fields, and for the residual
_ITERATIONS = 4  # towards the least determined direction
# A κ that counts as infinite. Null modes gave more, and the benchmarks' softest problem far less.
# A constant answer says nothing of how well a network could show the mode, so less is enough.
_SINGULAR, _SINGULAR_IF_FLAT = 1e5, 1e3
_OVERHEAD, _CUBES, _COLUMNS = 0.4, 1e10, 4e3  # a nominal core's seconds, and its work in one
_HUGE = 1e100  # stands for a square that is not finite, and leaves room to compute
_NUDGE = 1e-6  # a step at which the network is linear in its weights


@attrs.frozen
class Estimate:
    """Of one window."""

    steps: Tensor
    """`(2 + draws, weights)`: the correction, the least determined one, and the draws."""
    singular: bool
    """Whether κ is infinite, as far as the network can tell."""
    residuals: Mapping[str, float]
    """The scaled RMS residual of the equations, and of each place."""
    worst: Tensor
    """The point where the equations' residual is largest."""
    deviations: Tensor
    """The relative error of each unknown, from the data's noise and the network's residual."""
    magnifications: Tensor
    """The same, were the noise as large as the fields."""
    growth: Growth
    """Of a steady state's fastest real mode."""

    def as_state(self) -> dict[str, Any]:
        return attrs.asdict(self, recurse=False)


def estimate_cost(weights: int) -> float:
    return _OVERHEAD + min(weights, MOST_WEIGHTS) ** 3 / _CUBES + weights / _COLUMNS


@torch.no_grad()
def estimate(
    formulation: Formulation, ansatz: Ansatz, earlier: Sequence[Ansatz], untrained: nn.Module
) -> Estimate:
    """`earlier` is the window before, moved by each of its steps; empty for the first."""
    linear = Linearisation(formulation, ansatz)
    solve, (inside, *blocks) = linear.solve, linear.blocks(linear.residual)
    named = list(zip(formulation.requirements, blocks, strict=True))
    correction = -solve(linear.residual)
    # A spike can slip between the few points that a Jacobian affords. Its integral is what acts.
    count = _DENSE // max(len(linear.weights) // MOST_WEIGHTS, 1)
    dense = linear.sampler.interior(count, linear.stream.child("dense"))
    squares = linear.objective.misfit(dense).square().nan_to_num(_HUGE, _HUGE)
    largest = inside.view(len(linear.interior), -1).square().sum(1).max() * len(linear.interior)
    unseen = float(squares.where(squares > largest, 0).sqrt().mean())
    noise = _noise([rows for r, rows in named if r.kind == "data"], formulation)
    # The data's rows come last.
    left = (linear.residual + solve.jacobian @ correction)[: len(linear.residual) - len(noise)]
    seen = float(left.norm()) + 1e-300
    share = seen / (float(linear.residual[: len(left)].norm()) + 1e-300)
    blindness = min(share / _BLIND, 1.0) ** 4
    hidden = math.hypot(blindness * seen, unseen)
    drawn = math.hypot(max(_LEAST_DRAWN, blindness / 2) * seen, unseen)
    scatter = torch.cat([left * (math.sqrt(len(left)) * drawn / seen), noise])
    generator, draws = torch.Generator().manual_seed(0), _NOISY_DRAWS if len(noise) else _DRAWS
    signs = 2 * torch.randint(2, (draws, len(scatter)), generator=generator).to(scatter) - 1
    direction, stability = _least_determined(linear)
    if (least := least_stability(linear)) > stability:
        hidden = math.hypot(seen, unseen) * least / stability
    steps = [correction, direction * hidden]
    steps += [solve(sign * scatter) / math.sqrt(draws) for sign in signs]
    for index, before in enumerate(earlier):
        steps[index] = steps[index] - solve(linear.handed_on(before))
    misfits = {r.name: math.sqrt(rows @ rows / (formulation.weight(r) or 1)) for r, rows in named}
    deviations, magnifications = _of_unknowns(linear, steps[0], scatter)
    probing = linear.probing(untrained)
    if probing is not linear:
        stability = _least_determined(probing)[1]
    return Estimate(
        steps=torch.stack([linear.of_all_weights(step) for step in steps]),
        singular=stability > (_SINGULAR_IF_FLAT if linear.flat_fields().all() else _SINGULAR),
        residuals={"the equations": math.sqrt(squares.mean()), **misfits},
        worst=dense[int(squares.argmax())].clone(),
        deviations=deviations,
        magnifications=magnifications,
        growth=growth(probing)[0],
    )


def _noise(misfits: list[Tensor], formulation: Formulation) -> Tensor:
    """On each measured field's rows, its RMS misfit, made up for what the unknowns absorbed."""
    count = sum(map(len, misfits))
    factor = count / max(count - len(formulation.problem.unknowns), 1)
    levels = [(factor * rows.square().mean()).sqrt().expand(len(rows)) for rows in misfits]
    return torch.cat(levels) if levels else torch.zeros(0, device=formulation.plan.training.device)


def _of_unknowns(linear: Linearisation, step: Tensor, scatter: Tensor) -> tuple[Tensor, Tensor]:
    """`Estimate.deviations` and `.magnifications`. The unknowns are the first of the weights."""
    formulation, solve = linear.formulation, linear.solve
    count = len(formulation.problem.unknowns)
    deviations, magnifications = torch.full((2, count), math.inf, dtype=torch.float64)
    terms = zip(formulation.requirements, linear.terms[1:], strict=True)
    measured = [formulation.weight(r) / len(term) for r, term in terms if r.kind == "data"]
    for index, basis in enumerate(torch.eye(count, len(step)).to(step) if measured else ()):
        column = solve.inverse(basis)
        drawn = (solve.jacobian @ column * scatter).norm()
        deviations[index] = REACH * math.hypot(drawn, CORRECTION * step[index])
        magnifications[index] = REACH * math.sqrt(abs(column[index]) * min(measured))
    return deviations, magnifications


def _least_determined(linear: Linearisation) -> tuple[Tensor, float]:
    """The step that moves the fields most for a unit of residual, and κ, by inverse iteration."""
    problem, flat, solve = linear.formulation.problem, linear.objective.flat, linear.solve
    points = problem.domain.interior(_PROBES, linear.stream.child("probe")).to(linear.weights)
    levelless, space = problem.floating_fields, len(problem.domain.space)
    floating = points.new_tensor([field in levelless for field in problem.fields])
    anchors = points.clone()
    anchors[:, :space] = points[0, :space]

    def fields(weights: Tensor) -> Tensor:
        values: Tensor = flat.at(weights)(points)
        if levelless:
            values = values - floating * flat.at(weights)(anchors)
        return values - floating * values.mean(0)

    weights, sizes = linear.weights.detach().requires_grad_(), linear.objective.ansatz.sizes
    with torch.enable_grad():
        values = fields(weights)
    spread = values.std(0).clamp(min=FLAT * sizes)
    # A flat start would miss every odd mode of a symmetric problem.
    change = values - values.mean(0) + spread * (1 + linear.stream.unit(_PROBES, 1).to(values))
    for _ in range(_ITERATIONS):
        (pull,) = torch.autograd.grad(values, weights, change / spread**2, retain_graph=True)
        direction = solve.inverse(pull[linear.columns])
        direction /= (solve.jacobian @ direction).norm().clamp(min=1e-300)
        size = _NUDGE / max(float(direction.norm()), 1e-300)
        change = (fields(weights.index_add(0, linear.columns, size * direction)) - values) / size
    return direction, float((change / sizes).square().mean(0).max().sqrt())
