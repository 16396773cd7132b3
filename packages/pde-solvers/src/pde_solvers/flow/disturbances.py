"""The small disturbances of a steady flow that grow, as exp(λt).

The Cayley transform μ = (σ + λ)/(σ − λ) puts them, and only them, outside the unit circle, where
Arnoldi's method finds them first. It takes one factorisation.
"""

from typing import NamedTuple

import numpy as np
import torch
from scipy.sparse.linalg import ArpackError, ArpackNoConvergence, LinearOperator, eigs
from torch import Tensor

from pde_solvers.flow.newton import Newton

FEW_STEPS, MANY_STEPS = 40, 200
"""Enough for convection and for a cylinder's wake, and for the cavity at Re 10,000."""

_SHIFT = 3
"""σ in turnovers: about the frequency of a wake or a shear layer."""
_MODES = 4
_TOLERANCE = 1e-7
"""Tight, as a fast flow amplifies for a while much that is no mode."""
_NEUTRAL = 1e-4
"""Of the rate of diffusion. Slower modes only shift a periodic pattern or a free level."""


class Disturbance(NamedTuple):
    growth: float
    frequency: float
    shape: Tensor
    """The real part `(count,)`."""


def growing(
    newton: Newton, vector: Tensor, turnover: float, steps: int = FEW_STEPS
) -> list[Disturbance]:
    """Those that so many `steps` of Arnoldi's method find, the fastest first."""
    shift = _SHIFT * max(turnover, newton.turnover(vector))
    solve, count = newton.factorise(vector, 1.0, shift), len(vector)
    noise = torch.randn(count, dtype=torch.float64, generator=torch.Generator().manual_seed(0))
    start = solve(shift * solve(noise))
    weights = newton.weights(start)
    if count <= steps or not weights.isfinite().all():
        return []

    def cayley(scaled: np.ndarray) -> np.ndarray:
        given = torch.tensor(scaled)
        return (2 * shift * solve(given / weights) * weights - given).numpy()

    operator, first = LinearOperator((count, count), cayley, dtype=float), (start * weights).numpy()
    try:
        values, shapes = eigs(operator, _MODES, v0=first, ncv=steps, maxiter=1, tol=_TOLERANCE)
    except ArpackNoConvergence as partial:  # the rule, as the modes that decay lie close together
        values, shapes = partial.eigenvalues, partial.eigenvectors
    except ArpackError:
        return []
    found, slowest = [], _NEUTRAL * newton.diffusion_rate
    for value, shape in zip(values, shapes.T, strict=True):
        rate = shift * (value - 1) / (value + 1)
        if rate.real > slowest and abs(value + 1) > _NEUTRAL:  # −1 is the penalty's own
            frequency = float(abs(rate.imag)) if abs(rate.imag) > slowest else 0.0
            found.append(
                Disturbance(float(rate.real), frequency, torch.tensor(shape.real) / weights)
            )
    return sorted(found, key=lambda mode: -mode.growth)
