"""From the estimates of the windows to one estimated error, and to words."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

import sympy
import torch

from pde_core.running import Assessment
from pde_core.symbols import variable
from scale_correction.estimate import Estimate
from scale_correction.plan import Plan

_HIDDEN = 0.1


def assess(
    plan: Plan,
    spans: Sequence[float],
    estimates: Sequence[Estimate],
    variables: Mapping[sympy.Symbol, float],
    facts: Mapping[str, Any],
) -> Assessment:
    problem = plan.problem
    shares = torch.tensor(spans, dtype=torch.float64) / sum(spans)
    mean, variance, correction, hidden = (
        torch.stack([getattr(estimate, name) for estimate in estimates])
        for name in ("mean", "variance", "correction", "hidden")
    )
    spread = (shares @ (variance + (mean - shares @ mean).square())).sqrt()
    error = (shares @ (correction + _HIDDEN**2 * hidden)).sqrt()
    sizes = torch.tensor(
        [plan.scales.sizes[field] for field in problem.fields], dtype=torch.float64
    )
    size = torch.maximum((shares @ mean).abs(), sizes)
    constant = (spread < 10 * error) & (spread < 1e-3 * sizes)
    relative = error / torch.where(constant, size, spread)
    facts = dict(
        facts,
        parts=[
            ((shares @ correction).sqrt() / spread).tolist(),
            ((shares @ hidden).sqrt() / spread).tolist(),
        ],
        residuals=estimates[-1].residuals,
    )
    if problem.unknowns:
        facts["unknowns"] = {name: variables[variable(name)] for name in problem.unknowns}
    worst = float(relative.max())
    return Assessment(worst if math.isfinite(worst) else None, (), facts)
