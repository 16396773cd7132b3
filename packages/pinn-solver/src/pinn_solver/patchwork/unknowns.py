"""Unknown numbers from measurements. The fields are fitted for each trial, so they drop out."""

import functools

import numpy as np
import torch
from torch import Tensor

from pde_core.geometry.arrays import Floats
from pde_core.symbols import variable
from pde_core.verdict.digits import with_error
from pinn_solver.patchwork.fitting import Fit, settle
from pinn_solver.patchwork.model import DATA

_EQUATIONS = 0.1
"""How much the other rows count beside the data: enough to heed a spare condition, and too little
for the error of a coarse tree to choose the unknowns."""

_TRIALS, _STEPS, _SETTLED = 60, 12, 1e-9
_UNDETERMINED = 300
"""An unknown is undetermined if it would magnify the data's relative noise this many times."""

_FREE, _SOFT, _SOFTENING = 2e-6, 0.05, 1.5
"""With no data, an unknown is free if its hold is under the first, or under the second and falls
by the third with two more degrees."""

_DIFFERENCE, _TINY = 1e-5, 1e-150


def estimate(first: Fit) -> Fit:
    """By a trust region, from `first`. One that must keep its sign moves by its logarithm."""
    from scipy.optimize import least_squares  # slow to import, and only inverse problems need it

    model, guesses = first.model, np.array(first.unknowns)
    guarded = {s for group in model.groups for s in group.sampled.relations.guards.symbols}
    signed = np.array([variable(name) in guarded for name in model.system.problem.unknowns])
    scales, latest = np.where(guesses == 0, 1.0, guesses), first

    @functools.lru_cache(maxsize=1)
    def trial(*steps: float) -> Fit:
        nonlocal latest
        model.unknowns = np.where(
            signed, guesses * np.exp(np.clip(steps, -50, 50)), guesses + scales * steps
        ).tolist()
        fitted = settle(model, latest.weights, 0.0, _STEPS)
        latest = fitted if fitted.converged else latest
        return fitted

    def misfits(steps: Floats) -> Floats:
        fitted = trial(*steps)
        rows = (model.residual(fitted.weights) * _emphasis(fitted)).cpu().numpy()
        return rows if fitted.converged else rows * np.nan

    def slopes(steps: Floats) -> Floats:
        fitted = trial(*steps)
        return np.asarray(
            _sensitivities(fitted).numpy() * np.where(signed, fitted.unknowns, scales)
        )

    if not (first.converged and np.isfinite(misfits(0 * guesses)).all()):
        return first
    found = least_squares(
        misfits, 0 * guesses, slopes, xtol=_SETTLED, ftol=_SETTLED, gtol=None, max_nfev=_TRIALS
    )
    best = trial(*found.x)
    return Fit(model, best.weights, best.converged and found.success, best.unknowns)


def _emphasis(fitted: Fit) -> Tensor:
    return torch.where(fitted.model.of_kind("data", fitted.weights), 1 / DATA, _EQUATIONS)


def _responses(fitted: Fit) -> tuple[Tensor, Tensor]:
    """For each unknown, how the weights follow it, and how the residual changes once they have."""
    assert fitted.model.jacobian
    slopes = [_slopes(fitted, number) for number in range(len(fitted.unknowns))]
    return fitted.model.jacobian.solve(torch.stack(slopes))


def _slopes(fitted: Fit, number: int) -> Tensor:
    """Of the residual by one unknown. One that stands in an integral takes differences."""
    model, weights, values = fitted.model, fitted.weights, fitted.unknowns
    problem = model.system.problem
    parts = (e for i in problem.integrals for e in (i.kernel, i.density, *i.limits))
    if not any(part.has(variable([*problem.unknowns][number])) for part in parts):
        return model.rows(model.reader(weights, lambda r: r.by_unknowns[number]))
    step, sides = _DIFFERENCE * (values[number] or 1.0), []
    for change in (step, -step):
        model.unknowns = [value + change * (n == number) for n, value in enumerate(values)]
        sides.append(model.residual(weights))
    model.unknowns = values
    return (sides[0] - sides[1]) / (2 * step)


def _sensitivities(fitted: Fit) -> Tensor:
    """`(rows, unknowns)`: how the misfits change once the fields have followed."""
    return (_responses(fitted)[1] * _emphasis(fitted)).T.cpu()


def _holds(fitted: Fit) -> Tensor:
    """For each unknown, the least residual that changes it and the fields by a size of 1."""
    steps, left = _responses(fitted)
    sizes = left.new_tensor([fitted.model.distance(step) for step in steps])
    sizes = torch.hypot(sizes, 1 / left.new_tensor(fitted.unknowns).abs().clamp(min=_TINY))
    _, values, directions = torch.linalg.svd((left / sizes[:, None]).T, full_matrices=False)
    holds: Tensor = 1 / (directions / values.clamp(min=_TINY)[:, None]).norm(dim=0)
    return holds.cpu()


def unfixed(fine: Fit, coarse: Fit) -> list[str]:
    """With no data: a doubt if only the network's own error holds some unknown in place."""
    holds, rougher = _holds(fine), _holds(coarse)
    free = (holds < _FREE) | ((holds < _SOFT) & (rougher > _SOFTENING * holds))
    names = [name for name, flag in zip(fine.model.system.problem.unknowns, free) if flag]
    cure = "Each unknown needs a constraint, a spare condition or [data] that depends on it."
    return [f"Nothing fixes {' and '.join(names)}. {cure}"] if names else []


def standard_errors(fitted: Fit) -> tuple[list[float], list[str]]:
    """From the scatter of the data about the fit, with the doubts that they raise."""
    model, problem = fitted.model, fitted.model.system.problem
    values = torch.tensor(fitted.unknowns, dtype=torch.float64).abs()
    _, sizes, directions = torch.linalg.svd(_sensitivities(fitted) * values, full_matrices=False)
    reach = (directions / sizes.clamp(min=_TINY)[:, None]).norm(dim=0)
    misfits = model.residual(fitted.weights)[model.of_kind("data", fitted.weights)] / DATA
    noise = float(misfits.norm()) / max(len(misfits) - len(values), 1) ** 0.5
    deviations, doubts = (values * reach * noise).tolist(), []
    if loose := [name for name, times in zip(problem.unknowns, reach) if not times < _UNDETERMINED]:
        fault = f"tell {' and '.join(loose)} apart" if loose[1:] else f"determine {loose[0]}"
        doubts.append(f"The data cannot {fault}. Fix a value, or measure something else.")
    for name, value, deviation in zip(problem.unknowns, fitted.unknowns, deviations):
        if name not in loose and not deviation < problem.tolerance * abs(value):
            doubts.append(
                f"{name} = {with_error(value, deviation)} is not within the tolerance."
                " That counts the data's noise, so it may take more data or a larger tolerance."
            )
    return deviations, doubts
