"""Unknown fields: their curvature is penalised, by an amount that cross-validation chooses."""

import math

import attrs
import torch
from torch import Tensor

from pinn_solver.patchwork.fitting import Fit, settle
from pinn_solver.patchwork.model import Model

STIFFEST, _SOFTEST, _RUNG = 0.1, 1e-8, 1.6
"""The amounts that are tried, from the first down."""

_WORSE = 1.02
"""The search ends at this multiple of the best score. Stiff fits all score about the same."""

_STEPS, _PROBES = 12, 4


def smoothed(first: Fit) -> Fit:
    """From `first`, whose model holds the amount to start from. It then holds the chosen one."""
    model, best, least = first.model, first, math.inf
    fitted, chosen = first, model.smoothing
    while fitted.converged and (score := _score(fitted)) < _WORSE * least:
        if score < least:
            best, least, chosen = fitted, score, model.smoothing
        if model.smoothing < _SOFTEST:
            break
        model.smoothing /= _RUNG
        fitted = settle(model, fitted.weights, 0.0, _STEPS)
    model.smoothing = chosen
    model.linearise(best.weights)
    return best


def _signs(model: Model, weights: Tensor, seed: int) -> Tensor:
    """A residual of ±1 in each measurement's row."""
    data = model.of_kind("data", weights)
    signs = torch.randint(2, data.shape, generator=torch.Generator().manual_seed(seed))
    return data * (2 * signs - 1).to(weights)


def _misfit(fitted: Fit) -> tuple[float, float, int]:
    """The data's squared misfit, the degrees of freedom that went into it, and their number."""
    model, weights = fitted.model, fitted.weights
    assert model.jacobian
    probes = [_signs(model, weights, seed) for seed in range(_PROBES)]
    left = sum(float(probe @ model.jacobian.solve(probe)[1]) for probe in probes) / _PROBES
    count = int(probes[0].count_nonzero())
    return float((model.residual(weights) * probes[0]).square().sum()), count - left, count


def _score(fitted: Fit) -> float:
    """Generalised cross-validation, with the trace from random signs."""
    misfit, used, count = _misfit(fitted)
    return misfit / max(count - used, 1e-3) ** 2


def shaken(coarse: Fit, fine: Fit) -> Fit:
    """`coarse`, as fresh noise would move it. With its stiffer smoothing, it shows every error."""
    misfit, used, count = _misfit(fine)
    noise = math.sqrt(misfit / max(count - used, 1)) * _signs(coarse.model, coarse.weights, _PROBES)
    assert coarse.model.jacobian
    return attrs.evolve(coarse, weights=coarse.weights + coarse.model.jacobian.solve(noise)[0])


def stiffer(amount: float) -> float:
    return _RUNG * amount
