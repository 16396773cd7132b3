"""Refuse, before any work is done, what is provably wrong with a problem. Nothing else."""

from collections import Counter

import sympy
import torch
from torch import Tensor

from pde_core.analysis.given import typical_variables
from pde_core.errors import ProblemError
from pde_core.formulas import Formulas, located_values
from pde_core.geometry import Stream, uncovered
from pde_core.inner import Jump
from pde_core.language.operators import Slope, expanded
from pde_core.runtime.mirrors import mirrored_points
from pde_core.statement import Equation, Problem
from pde_core.structure import principal_part, space_order, time_orders
from pde_core.symbols import Where, partial, partials, variable

_SAMPLES = 256
_TRIAL_VALUES = (0.37, -0.37, 1.7, 437.0, 1.3e-4)


def check_well_posed(problem: Problem) -> None:
    _check_fields(problem)
    _check_finite(problem)
    if not problem.data:  # measurements can stand in for any condition
        _check_initial(problem)
        _check_walls(problem)
    if problem.scope.backwards:
        _check_direction(problem)


def _check_fields(problem: Problem) -> None:
    named = problem.time_orders
    if unused := [field for field in problem.fields if field not in named]:
        raise ProblemError(f"fields: '{unused[0]}' appears in no equation")
    if problem.unknown_fields and not problem.data:
        raise ProblemError(f"unknowns.{next(iter(problem.unknown_fields))}: a field needs [data]")
    if len(problem.equations) < len(problem.fields) and not problem.data:
        raise ProblemError(
            f"equations: {len(problem.fields)} fields need as many equations, and there are"
            f" {len(problem.equations)}"
        )
    for name in problem.unknowns:
        if not any(residual.has(variable(name)) for residual in problem.residuals):
            raise ProblemError(f"unknowns.{name}: it appears in no equation or condition")


def _trials(
    problem: Problem, expressions: list[sympy.Expr], points: Tensor, normals: Tensor | None = None
) -> Tensor:
    """The values `(expressions, trials, n)` for several arbitrary values of the fields."""
    values = located_values(problem.coordinates, points, normals)
    values |= {s: points.new_tensor([value]) for s, value in typical_variables(problem).items()}
    trials = points.new_tensor(_TRIAL_VALUES)[:, None]
    values |= {symbol: trials * (1 + n / 9) for n, symbol in enumerate(partials(*expressions))}
    return torch.stack([value.expand(len(trials), -1) for value in Formulas(expressions)(values)])


def _known_parts(expression: sympy.Expr) -> list[sympy.Expr]:
    """The largest parts that hold no field, leaving out branches that may never be taken."""
    if not partials(expression):
        return [expression]
    inner = expression.args[:1] if isinstance(expression, Where) else expression.args
    return [part for argument in inner for part in _known_parts(argument)]


def _check_finite(problem: Problem) -> None:
    inside: tuple[Tensor, Tensor | None] = problem.domain.interior(_SAMPLES, Stream(0, 0)), None
    cases = [(f"equations: {e.text!r}", e.residual, inside) for e in problem.equations]
    cases += [(f"exact.{field}", exact, inside) for field, exact in problem.exact.items()]
    cases += [(f"conditions.initial: {f}", guess, inside) for f, guess in problem.guess.items()]
    for condition in problem.conditions:
        key = f"conditions.{condition.place.name}: {condition.text!r}"
        cases.append((key, condition.residual, condition.place.sample(_SAMPLES, Stream(0, 0))))
    for key, expression, (points, normals) in cases:
        parts = _trials(problem, _known_parts(expression) or [sympy.S.Zero], points, normals)
        if not (finite := parts.isfinite().all(0)[0]).all():
            point = points[~finite][0]
            point = mirrored_points(point) if problem.scope.backwards else point
            where = problem.domain.point_text(point.tolist())
            raise ProblemError(f"{key} is NaN or infinite at {where}")


def _check_initial(problem: Problem) -> None:
    if "t" in problem.domain.periodic:
        return
    covered: Counter[tuple[str, int]] = Counter()
    # A state at another moment can stand in for any part of the start.
    mixed = sum("t" in each.place.at and not each.residual.has(Jump) for each in problem.inner)
    for condition in (c for c in problem.conditions if c.place.initial):
        named = {(s.field, s.axes.count("t")) for s in partials(condition.residual)}
        mixed += len(named) > 1
        for state in named:
            covered[state] += round(100 * condition.place.measure / problem.domain.volume)
    for equation in problem.equations:
        evolving = {f: order for f, order in time_orders([equation.residual]).items() if order}
        # Where one equation holds several rates, which of them start freely is not evident.
        if len(evolving) > 1 and covered:
            continue
        for field, order in evolving.items():
            for n in (n for n in range(order) if covered[field, n] < 97 and not mixed):
                label = partial(field, "t" * n).label
                part = " on part of the domain" if covered[field, n] else ""
                start = "final" if problem.scope.backwards else "initial"
                raise ProblemError(
                    f"conditions.{start}: a condition on {label} is missing{part};"
                    f' add "{label} = ..."'
                )


def _check_direction(problem: Problem) -> None:
    """Diffusion cannot be undone. This is for a problem that has been reversed in time."""
    points = problem.domain.interior(_SAMPLES, Stream(0, 0))
    for equation in (each for each in problem.equations if space_order(each.residual) == 2):
        (field, order), *others = time_orders([equation.residual]).items()
        if others or order != 1:
            continue
        rate = equation.residual.diff(partial(field, "t"))
        signs = [rate * equation.residual.diff(partial(field, 2 * a)) for a in problem.domain.space]
        if (_trials(problem, signs, points) > 0).flatten(1).all(1).any():
            raise ProblemError(
                f"conditions.final: in {equation.text!r}, {field} diffuses forwards in time, so its"
                " final state does not determine the earlier ones. Check the signs, give `initial`,"
                " or give the final state as [data]."
            )


def _wall_conditions(problem: Problem, equation: Equation, points: Tensor) -> int:
    """How many conditions an equation needs on every wall: none unless it is elliptic there.

    Any odd derivative may carry the field out through the wall, and then it needs none.
    """
    residual, space = equation.residual, problem.domain.space
    principal = principal_part(residual)
    field, order = principal[0].field, space_order(residual)
    diffusive = [s for s in equation.written.atoms(Slope) if any(p.axes for p in partials(s))]
    rest = expanded(equation.written.xreplace(dict.fromkeys(diffusive, sympy.S.Zero)))
    if problem.domain.axisymmetric:  # curvature gives a first derivative, but moves nothing
        rest = rest.xreplace({partial(field, "x"): sympy.S.Zero})
    if order not in (2, 4) or any(len(s.axes.rstrip("t")) % 2 for s in partials(rest)):
        return 0
    if any(symbol.field != field or "t" in symbol.axes for symbol in principal):
        return 0
    # The symbol of the operator must keep one sign in every direction.
    directions = 2 * Stream(0).unit(64, len(space)) - 1
    directions = torch.cat([directions, torch.eye(len(space), dtype=directions.dtype)])
    powers = torch.stack([directions[:, [*map(space.index, s.axes)]].prod(1) for s in principal], 1)
    coefficients = _trials(problem, [residual.diff(symbol) for symbol in principal], points)
    signs = (powers @ coefficients.flatten(1)).sign()
    return order // 2 if (signs == 1).all() or (signs == -1).all() else 0


def _check_walls(problem: Problem) -> None:
    domain = problem.domain
    conditions = [condition for condition in problem.conditions if not condition.place.initial]
    if not (walls := uncovered(domain, [])):
        return
    points = walls.sample(_SAMPLES, Stream(0, 0))[0]
    needed = sum(_wall_conditions(problem, e, points) for e in problem.equations)
    spare = max(len(problem.constraints) - len(problem.unknowns), 0)
    sloped = any(space_order(equation.residual) for equation in problem.equations)
    if sloped and not (domain.timed or conditions or problem.inner or domain.periodic or spare):
        raise ProblemError("conditions: there are none; add some, such as boundary = ...")
    if len(domain.space) == 1 and not domain.timed:  # an ODE may have all conditions at one end
        ends = [piece in walls.pieces for c in conditions for piece in c.place.pieces]
        count = sum(ends) + max(ends.count(False) - needed, 0)  # an axis needs its own for symmetry
        count += spare + sum(not each.residual.has(Jump) for each in problem.inner)
        if count < needed * len(walls.pieces):
            sides = " or ".join(map(domain.pieces_text, walls.pieces))
            raise ProblemError(
                f"conditions: the equations need {needed * len(walls.pieces)} at the ends, and"
                f" there are {count}; add the missing ones to {sides}"
            )
        return
    if needed and (bare := uncovered(domain, [condition.place for condition in conditions])):
        raise ProblemError(
            f"conditions: {bare.name} has no condition, and the equations need one on"
            " every wall. Name it, use `boundary`, or make its axis periodic."
        )
    for piece in walls.pieces:
        if (count := sum(piece in condition.place.pieces for condition in conditions)) < needed:
            raise ProblemError(
                f"conditions: {domain.pieces_text(piece)} has {count} and the equations need"
                f" {needed} on every wall"
            )
