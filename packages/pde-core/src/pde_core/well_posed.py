"""Refuse, before any work is done, what is provably wrong with a problem. Nothing else."""

from typing import TYPE_CHECKING

import sympy
import torch
from torch import Tensor

from pde_core.errors import ProblemError
from pde_core.formulas import Formulas, located_values
from pde_core.geometry import Stream, uncovered
from pde_core.structure import principal_part, time_orders
from pde_core.symbols import partial, partials, variable

if TYPE_CHECKING:
    from pde_core.problem import Problem

_SAMPLES = 256
_TRIAL_VALUES = (0.37, -0.37, 1.7, 437.0, 1.3e-4)


def check_well_posed(problem: "Problem") -> None:
    _check_fields(problem)
    _check_finite(problem)
    if not problem.data:  # measurements can stand in for any condition
        _check_initial(problem)
        _check_walls(problem)


def _check_fields(problem: "Problem") -> None:
    named = time_orders(equation.residual for equation in problem.equations)
    if unused := [field for field in problem.fields if field not in named]:
        raise ProblemError(f"fields: '{unused[0]}' appears in no equation")
    if len(problem.equations) < len(problem.fields) and not problem.data:
        raise ProblemError(
            f"equations: {len(problem.fields)} fields need as many equations, and there are"
            f" {len(problem.equations)}"
        )
    relations = [relation.residual for relation in (*problem.equations, *problem.conditions)]
    for name in problem.unknowns:
        if not any(residual.has(variable(name)) for residual in relations):
            raise ProblemError(f"unknowns.{name}: it appears in no equation or condition")


def _trials(
    problem: "Problem", expression: sympy.Expr, points: Tensor, normals: Tensor | None = None
) -> Tensor:
    """The values `(trials, n)` of `expression` for several arbitrary values of the fields."""
    values = located_values(problem.coordinates, points, normals)
    values |= problem.drawn(torch.Generator().manual_seed(0), 1)
    values |= {variable(name): points.new_tensor(guess) for name, guess in problem.unknowns.items()}
    trials = points.new_tensor(_TRIAL_VALUES)[:, None]
    values |= {symbol: trials * 1.1**n for n, symbol in enumerate(partials(expression))}
    return Formulas([expression])(values)[0].expand(len(trials), -1)


def _check_finite(problem: "Problem") -> None:
    inside = problem.domain.interior(_SAMPLES, Stream(0, 0)), None
    cases = [(f"equations: {e.text!r}", e.residual, inside) for e in problem.equations] + [
        (f"exact.{field}", exact, inside) for field, exact in problem.exact.items()
    ]
    for condition in problem.conditions:
        key = f"conditions.{condition.place.name}: {condition.text!r}"
        cases.append((key, condition.residual, condition.place.sample(_SAMPLES, Stream(0, 0))))
    for key, expression, (points, normals) in cases:
        finite = _trials(problem, expression, points, normals).isfinite().any(0)
        # Where fields are involved, a root or logarithm may just dislike the trial values.
        if partials(expression) and not finite.any():
            known = [part for part in sympy.preorder_traversal(expression) if not partials(part)]
            finite = _trials(problem, sympy.Add(*known), points, normals).isfinite().any(0)
        if not finite.all():
            point = zip(problem.coordinates, points[~finite][0].tolist(), strict=True)
            where = ", ".join(f"{axis} = {value:.4g}" for axis, value in point)
            raise ProblemError(f"{key} is NaN or infinite at {where}")


def _check_initial(problem: "Problem") -> None:
    if "t" in problem.domain.periodic:
        return
    given = partials(*(c.residual for c in problem.conditions if c.place.initial))
    stated = {(symbol.field, symbol.axes.count("t")) for symbol in given}
    count = sum(condition.place.initial for condition in problem.conditions)
    needed = set()
    for equation in problem.equations:
        evolving = {f: order for f, order in time_orders([equation.residual]).items() if order}
        if len(evolving) == 1:
            needed |= {(field, n) for field, order in evolving.items() for n in range(order)}
    for field, order in sorted(needed - stated):
        if count < len(needed):
            label = partial(field, "t" * order).label
            raise ProblemError(
                f'conditions.initial: a condition on {label} is missing; add "{label} = ..."'
            )


def _wall_conditions(problem: "Problem", residual: sympy.Expr, points: Tensor) -> int:
    """How many conditions an equation needs on every wall: none unless it is elliptic there.

    Any odd derivative may carry the field out through the wall, and then it needs none.
    """
    principal, space = principal_part(residual), problem.domain.space
    field, order = principal[0].field, len(principal[0].axes.rstrip("t"))
    pure = [partial(field, axis * order) for axis in space]
    odd = [s for s in partials(residual) if len(s.axes.rstrip("t")) % 2]
    if problem.domain.axisymmetric or residual.atoms(sympy.Function):
        # Curvature and a varying conductivity also give first derivatives, but move nothing.
        odd = [symbol for symbol in odd if symbol.field != field]
    if order % 2 or not order or odd or not set(pure) <= set(principal):
        return 0
    if order == 2 and len(principal) > len(pure):
        return 0
    signs = torch.stack([_trials(problem, residual.diff(s), points).sign() for s in pure])
    return order // 2 if (signs == 1).all() or (signs == -1).all() else 0


def _check_walls(problem: "Problem") -> None:
    domain = problem.domain
    conditions = [condition for condition in problem.conditions if not condition.place.initial]
    if not (walls := uncovered(domain, [])):
        return
    points = walls.sample(_SAMPLES, Stream(0, 0))[0]
    needed = sum(_wall_conditions(problem, e.residual, points) for e in problem.equations)
    if domain.coordinates == domain.space and not conditions and not domain.periodic:
        if any(symbol.axes for e in problem.equations for symbol in partials(e.residual)):
            raise ProblemError("conditions: there are none; add some, such as boundary = ...")
    if len(domain.coordinates) == 1:  # an ODE in x may have all its conditions at one end
        count = sum(len(condition.place.pieces) for condition in conditions)
        if count < needed * len(walls.pieces):
            raise ProblemError(
                f"conditions: the equations need {needed * len(walls.pieces)} at the ends, and"
                f" there are {count}; add the missing ones to {' or '.join(walls.pieces)}"
            )
        return
    if needed and (bare := uncovered(domain, [condition.place for condition in conditions])):
        raise ProblemError(
            f"conditions: {', '.join(bare.pieces)} has no condition, and the equations need one on"
            " every wall. Name it, use `boundary`, or make its axis periodic."
        )
    for piece in walls.pieces:
        if (count := sum(piece in condition.place.pieces for condition in conditions)) < needed:
            raise ProblemError(
                f"conditions: {piece} has {count} and the equations need {needed} on every wall"
            )
