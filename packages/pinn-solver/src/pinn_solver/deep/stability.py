"""Whether time would stay at a steady state, and where it would go instead.

With r oriented so that M ∂f/∂τ = −r, a mode with J φ = μ M φ grows if μ < 0. The modes are found
among the network's own moves, as the leading ones of M (J + σ M)⁺. Their values are 1 / (μ + σ).
"""

from typing import Literal

import numpy as np
import torch
from torch import Tensor

from pde_core.symbols import partial
from pinn_solver.deep.ansatz import Ansatz
from pinn_solver.deep.linearisation import Linearisation, moved
from pinn_solver.loss.objective import Rows
from scale_correction.gauss_newton import Damped, Term, linearize

_MODES, _RESTARTS = 4, 4  # of Arnoldi's method
_MARGIN = 1.25  # σ over the fastest local growth, so that J + σ M is regular
_RESOLVED = 0.5  # a mode counts if what it leaves of its equation is under this share of μ M φ
_AMPLITUDES = torch.logspace(-3, 6, 46).tolist()  # that are tried, over the fields' sizes


Growth = Literal["none", "bounded", "endless"]


@torch.no_grad()
def growth(linear: Linearisation) -> tuple[Growth, Ansatz]:
    """Whether a real mode grows, and the fields at which it stops if it does."""
    plan = linear.formulation.plan
    if not plan.has_several_states or not all(plan.pairs):
        return "none", linear.ansatz
    linear = linear.plain
    masses, points = linear.formulation.masses().to(linear.weights), linear.batch[0]["points"]
    term = Term(lambda w, sample: masses(linear.objective.flat.at(w), {}, sample), linear.batch[0])
    mass = linearize([term], linear.weights, linear.columns)[1]
    shift, solve = 0.0 if plan.flow else _MARGIN * _local_growth(linear, points), linear.solve
    if shift:
        solve = linear.factorised(solve.jacobian + shift * _padded(mass, solve))
    if (mode := _growing_mode(solve, mass, shift)) is None:
        return "none", linear.ansatz
    # The rows' share in the mode: what a residual adds to the mode's own rate of change.
    shares = solve.jacobian @ solve.inverse(mass @ mode @ mass)
    step = _resting_place(linear, linear.of_all_weights(mode), shares)
    return "bounded" if step.any() else "endless", moved(linear.ansatz, step)


def _padded(rows: Tensor, solve: Damped) -> Tensor:
    """The equations' `rows`, with zeros for the conditions."""
    return torch.cat([rows, rows.new_zeros(len(solve.jacobian) - len(rows), *rows.shape[1:])])


def _local_growth(linear: Linearisation, points: Tensor) -> float:
    """The fastest growth of the reactions alone. Diffusion can only slow it."""
    plan, problem = linear.formulation.plan, linear.formulation.problem
    pairs = [pair for pair in plan.pairs if pair]
    rates = [
        -equation.residual.diff(partial(other.field)) / pair.lead
        for equation, pair in zip(problem.equations, pairs, strict=True)
        for other in pairs
    ]
    rows = Rows(problem, rates, [1.0] * len(rates)).to(points)
    matrices = rows(*linear.objective.at(linear.weights), {"points": points}).nan_to_num()
    growth = torch.linalg.eigvals(matrices.unflatten(1, (len(pairs), -1))).real
    return max(float(growth.max()), 0.0)


def _growing_mode(solve: Damped, mass: Tensor, shift: float) -> Tensor | None:
    """As a step of the weights that may move."""
    from scipy.sparse.linalg import ArpackNoConvergence, LinearOperator, eigs  # slow to import

    def step(rows: np.ndarray) -> Tensor:
        return solve(_padded(torch.tensor(rows).to(mass), solve))

    size = len(mass)
    operator = LinearOperator((size, size), lambda rows: (mass @ step(rows)).cpu().numpy())
    start = 1 + np.random.default_rng(0).standard_normal(size)
    try:
        values, vectors = eigs(operator, _MODES, v0=start, maxiter=_RESTARTS, tol=1e-3)
    except ArpackNoConvergence as partly:
        values, vectors = partly.eigenvalues, partly.eigenvectors
    for value, vector in sorted(zip(values, vectors.T), key=lambda pair: (1 / pair[0]).real):
        mode, rate = step(vector.real), shift - 1 / value.real
        left = solve.jacobian @ mode - _padded(mass @ mode, solve) / value.real
        if not value.imag and left.norm() < _RESOLVED * rate * (mass @ mode).norm():
            return mode
    return None


def _resting_place(linear: Linearisation, mode: Tensor, shares: Tensor) -> Tensor:
    """The multiple of `mode` at which its share of the residual first changes sign."""
    ansatz, points = linear.ansatz, linear.interior
    mode = mode / float(mode.norm())
    ahead = moved(ansatz, mode)
    change = (ahead(points) - ansatz(points)) / ansatz.sizes
    unit = 1 / float(change.abs().max())
    # Time leaves on the side on which it started. From the state itself, it rises.
    lead = (linear.formulation.plan.start(points) - ansatz(points)) / ansatz.sizes + _AMPLITUDES[0]
    rises = float((change * lead).sum()) > 0
    state, ahead = linear.objective.flat.module, ahead.to(linear.weights)

    def drift(amplitude: float) -> float:
        rows = linear.objective.residuals(
            lambda z: state(z) * (1 - amplitude) + ahead(z) * amplitude, linear.batch
        )
        return float(shares @ (rows - linear.residual)) / amplitude

    for direction in (unit, -unit) if rises else (-unit, unit):
        first = drift(direction * _AMPLITUDES[0])
        for amplitude in _AMPLITUDES[1:]:
            if first * drift(direction * amplitude) < 0:
                return torch.mul(mode, direction * amplitude)
    return 0 * mode
