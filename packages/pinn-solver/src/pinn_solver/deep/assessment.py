"""From the estimates of the windows to one estimated error, and to words."""

import math
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from pde_core.running import Assessment
from pde_core.symbols import variable
from pinn_solver.deep.balances import imbalances
from pinn_solver.deep.estimate import Estimate
from pinn_solver.deep.solution import NetworkSolution
from pinn_solver.planning.plan import Plan

_CORRECTION, _HIDDEN = 1.5, 0.1
"""Factors on the linearised correction, which is usually the error to within 30%, and on κ‖r‖,
which is a worst case that a residual orthogonal to the network's moves stays far below."""
_USUALLY_HIDDEN = 0.025
"""The factor on κ‖r‖ that comes nearest to true errors. It serves where the verdict is clear."""
_UNDETERMINED = 300
"""An unknown is undetermined if it would magnify the data's relative noise this many times."""


def relative_errors(
    plan: Plan, ends: Sequence[float], estimates: Sequence[Estimate], caution: float = _HIDDEN
) -> tuple[Tensor, Tensor]:
    """The error `(windows, fields)` over each field's spread, and that spread `(fields,)`.

    `ends` are the start of the first window, and then the end of each.
    """
    shares = _shares(ends)
    mean, variance, correction, hidden = (
        torch.stack([getattr(estimate, name) for estimate in estimates])
        for name in ("mean", "variance", "correction", "hidden")
    )
    spread = (shares @ (variance + (mean - shares @ mean).square())).sqrt()
    squares = _CORRECTION**2 * correction + caution**2 * hidden
    sizes = shares.new_tensor([plan.scales.sizes[field] for field in plan.problem.fields])
    constant = (spread < 10 * (shares @ squares).sqrt()) & (spread < 1e-4 * sizes)
    unit = torch.where(constant, torch.maximum((shares @ mean).abs(), sizes), spread)
    return (squares.sqrt() / unit).nan_to_num(math.inf, math.inf), unit


def _shares(ends: Sequence[float]) -> Tensor:
    return torch.tensor(ends, dtype=torch.float64).diff() / (ends[-1] - ends[0])


def assess(
    plan: Plan,
    ends: Sequence[float],
    estimates: Sequence[Estimate],
    solution: NetworkSolution,
) -> Assessment:
    problem, (errors, units) = plan.problem, relative_errors(plan, ends, estimates)
    worst, field = (_shares(ends) @ errors.square()).sqrt().max(0)
    if worst < problem.tolerance / 3:
        usual = relative_errors(plan, ends, estimates, _USUALLY_HIDDEN)[0]
        worst = (_shares(ends) @ usual.square()).sqrt().max()
    reasons = []
    if not worst < problem.tolerance:
        first = int((errors[:, field] >= problem.tolerance).int().argmax())
        reasons = _advice(plan, problem.fields[field], estimates[first], float(units[field]))
        if first:
            reasons.insert(0, f"It holds up to about t = {ends[first]:.4g}.")
    facts: dict[str, Any] = {"windows": len(estimates)} if problem.domain.timed else {}
    if balances := imbalances(problem, solution, plan.scales):
        facts["imbalances"] = {f"equation {number}": leak for number, leak in balances.items()}
        number = max(balances, key=balances.__getitem__)
        if balances[number] > max(problem.tolerance, float(worst)):
            worst = worst.new_tensor(balances[number])
            reasons.append(
                f"In equation {number}, what crosses the boundary misses what is made inside by"
                f" {balances[number]:.1%}. Look for a singularity or a jump, where it can leak."
            )
    if problem.unknown_fields:
        scatter = dict(zip(problem.fields, estimates[-1].scatter.tolist(), strict=True))
        facts["standard_errors"] = {name: scatter[name] for name in problem.unknown_fields}
        if not worst < problem.tolerance and problem.fields[field] in problem.unknown_fields:
            reasons.append(f"The data may not determine {problem.fields[field]} everywhere.")
    if problem.unknowns:
        found = {name: solution.variables[variable(name)] for name in problem.unknowns}
        covariance, noise = estimates[-1].spread
        reach = dict(zip(found, covariance.diagonal().abs().sqrt().tolist(), strict=True))
        deviations = {name: abs(found[name]) * reach[name] * noise for name in found}
        facts["unknowns"] = found
        facts["standard_errors"] = deviations | facts.get("standard_errors", {})
        if loose := [name for name in found if not reach[name] < _UNDETERMINED]:
            fault = f"tell {' and '.join(loose)} apart" if loose[1:] else f"determine {loose[0]}"
            advice = f"The data cannot {fault}. Fix a value, or measure something else."
            return Assessment(None, (advice, *reasons), facts)
    return Assessment(float(worst) if worst.isfinite() else None, tuple(reasons), facts)


def _advice(plan: Plan, field: str, estimate: Estimate, unit: float) -> list[str]:
    name, residual = max(estimate.residuals.items(), key=lambda item: item[1])
    point = zip(plan.problem.coordinates, estimate.worst.tolist(), strict=True)
    where = ", ".join(f"{axis} = {value:.4g}" for axis, value in point)
    advice = [
        f"The least certain field is {field}. The largest scaled residual, {residual:.2g}, is that"
        f" of {name}; the equations are worst near {where}."
    ]
    if math.sqrt(estimate.hidden[plan.problem.fields.index(field)]) > 1e4 * residual * unit:
        advice.append(
            "A tiny residual allows a large error here: look for a resonance or missing condition."
        )
    advice.append(
        "Give it longer with --time, look there for a singularity or conditions that disagree, or"
        " check it against `corrix simulate`."
    )
    return advice
