"""Waves that an equation carries, and that are too short for the network.

Its own moves then say nothing of them, and a faint one on a smooth field would go unseen.
"""

import itertools

import sympy
import torch

from pde_core.symbols import partial
from pinn_solver.deep.linearisation import Linearisation
from pinn_solver.loss.objective import Rows

_FEWEST_RADIANS = 15  # across the window. Any network makes longer waves.
_RESOLVED = 0.05  # the most that may be left of a forcing with such a wave's length
_RESONANCE = 100  # 1 / |sin(k L)| is under this for 99.4% of lengths


def least_stability(linear: Linearisation) -> float:
    """What κ must be taken for, if u_xx + k² u or its like has such waves; or else 0."""
    problem, points, least = linear.formulation.problem, linear.batch[0]["points"], 0.0
    domain = problem.domain
    axes = ("t",) if domain.timed else () if linear.formulation.plan.flow else domain.space
    waves = [
        (index, axis, _power_of_wavenumber(equation.residual, field, axis, order), order)
        for index, equation in enumerate(problem.equations)
        for field, axis, order in itertools.product(problem.fields, axes, (2, 4))
        if equation.residual.has(partial(field))
        and equation.residual.has(partial(field, axis * order))
    ]
    for index, axis, power, order in waves:
        column, (low, high) = problem.coordinates.index(axis), domain.bounds[axis]
        rows = Rows(problem, [power], [1.0]).to(points)
        powers = rows(*linear.objective.at(linear.weights), {"points": points}).nan_to_num(0, 0, 0)
        number = float(powers.clamp(min=0).pow(1 / order).mean())
        if (radians := number * (high - low)) < _FEWEST_RADIANS:
            continue
        forcing, solve = torch.zeros_like(linear.plain.residual), linear.plain.solve
        inside = linear.blocks(forcing)[0].view(len(points), -1)
        inside[:, index] = torch.cos(number * (points[:, column] - low))
        left = forcing - solve.jacobian @ solve(forcing)
        if left.norm() > _RESOLVED * forcing.norm():
            least = max(least, radians if axis == "t" else radians * _RESONANCE)
    return least


def _power_of_wavenumber(residual: sympy.Expr, field: str, axis: str, order: int) -> sympy.Expr:
    """k² or k⁴, which is negative where there are no waves: a drift can overdamp them."""
    value, drift, stiffness = (residual.diff(partial(field, axis * n)) for n in (0, 1, order))
    return value / stiffness - (drift / stiffness) ** 2 / 4 if order == 2 else -value / stiffness
