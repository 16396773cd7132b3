"""Split a periodic problem into uₜ = L u + N(u, t) + forcing, symbolically."""

import math
from collections import defaultdict
from collections.abc import Sequence

import attrs
import sympy

from pde_core import Flow, Problem
from pde_core.language.operators import expanded
from pde_core.symbols import SPACE, Partial, coordinate, partial, partials
from pde_core.terms import Term, divergence_form, summands
from pde_solvers.evolution import Evolution
from pde_solvers.grids.pointwise import Pointwise, is_static
from pde_solvers.stepping import Unfit

_HIGHEST_DEGREE = 5
"""Products of more factors may alias, as padding for them would over triple each axis."""


@attrs.frozen
class Entry:
    """factor · ∂_axes, from column to row of a matrix of constant-coefficient operators."""

    row: int
    column: int
    factor: float
    axes: str


@attrs.frozen
class Splitting:
    """Rows are channels. The columns of `linear` are the channels, then the slaved fields."""

    linear: tuple[Entry, ...]
    inertia: tuple[Entry, ...]
    """Terms such as u_xxt, whose columns are the channels' rates."""
    products: tuple[sympy.Expr, ...]
    """What must be evaluated on the grid and transformed back, once each."""
    pointwise: Pointwise
    outputs: tuple[Entry, ...]
    """How the products, as columns, enter the rates."""
    remainder: tuple[sympy.Expr, ...]
    """N for each channel, expanded."""
    forcing: tuple[sympy.Expr, ...]
    constraints: tuple[Entry, ...]
    offsets: tuple[float, ...]
    """The constant term of each constraint."""
    flow: Flow | None
    degree: int
    """The number of factors in the largest product."""


def split(problem: Problem, evolution: Evolution, up_to_gradients: bool = False) -> Splitting:
    """With `up_to_gradients`, a flow's pressure takes up one product (Basdevant's form)."""
    space, flow = problem.domain.space, problem.flow
    columns = [*evolution.channels, *evolution.slaved]
    linear, inertia, forcing, remainder = [], [], [], []
    uses: dict[sympy.Expr, dict[tuple[int, str], float]] = defaultdict(lambda: defaultdict(float))
    for row, (channel, rate) in enumerate(zip(evolution.channels, evolution.rates, strict=True)):
        forcing.append(sympy.S.Zero)
        remainder.append(sympy.S.Zero)
        for term in divergence_form(_transported(rate, channel, flow, space), space):
            body = term.body
            axes = term.axes + body.axes if isinstance(body, Partial) else term.axes
            if isinstance(body, Partial) and body.field == channel and "t" in axes:
                inertia.append(Entry(row, row, term.factor, axes.replace("t", "")))
            elif any("t" in symbol.axes for symbol in partials(body)):
                raise Unfit(f"the rate of {channel} depends on a mixed derivative in time")
            elif isinstance(body, Partial) and not _is_reaction(term, channel, evolution):
                linear.append(Entry(row, columns.index(body.field), term.factor, axes))
            elif is_static(body) and not term.axes:
                forcing[row] += term.factor * body
            else:
                uses[body][row, term.axes] += term.factor
                remainder[row] += term.expanded
    if flow and up_to_gradients and {*flow.velocity} <= {*evolution.channels}:
        squares = [partial(name) ** 2 for name in flow.velocity]
        gradient = [entry.factor for entry in linear if columns[entry.column] == flow.pressure]
        factors = [factor for square in squares for factor in uses.get(square, {}).values()]
        diagonal = [[(columns.index(name), axis)] for name, axis in zip(flow.velocity, space)]
        alike = len(set(gradient)) == len(set(factors)) == 1
        if alike and [list(uses.get(square, ())) for square in squares] == diagonal:
            del uses[squares[-1]]
            uses |= {square - squares[-1]: uses.pop(square) for square in squares[:-1]}
    products, outputs = _merged(uses)
    constraints, offsets = _constraints(evolution, columns)
    if flow and (len(offsets) > 1 or flow.pressure in {s.field for s in partials(*products)}):
        raise Unfit("a periodic flow may have no constraint but continuity, and a constant density")
    return Splitting(
        linear=tuple(linear),
        inertia=tuple(inertia),
        products=tuple(products),
        pointwise=Pointwise(products),
        outputs=tuple(outputs),
        remainder=tuple(remainder),
        forcing=tuple(forcing),
        constraints=tuple(constraints),
        offsets=tuple(offsets),
        flow=flow,
        degree=min(max(map(_degree, products), default=1), _HIGHEST_DEGREE),
    )


def _is_reaction(term: Term, channel: str, evolution: Evolution) -> bool:
    """Whether a linear term only exchanges between fields. Leaving it out keeps L diagonal."""
    plain = not term.axes and not term.body.axes and term.body.field in evolution.channels
    return plain and term.body.field != channel and max(evolution.orders.values()) == 1


def _transported(
    rate: sympy.Expr, channel: str, flow: Flow | None, space: Sequence[str]
) -> sympy.Expr:
    """Add the multiple of ∇·u = 0 that turns advection into a divergence."""
    if flow is None:
        return rate
    factors = {body: factor for factor, body in summands(rate)}
    advection = partial(flow.velocity[0]) * partial(channel, space[0])
    divergence = sum(partial(name, axis) for name, axis in zip(flow.velocity, space, strict=True))
    return rate + factors.get(advection, 0) * partial(channel) * divergence


def _merged(
    uses: dict[sympy.Expr, dict[tuple[int, str], float]],
) -> tuple[list[sympy.Expr], list[Entry]]:
    """Add up the bodies that enter the rates in the same way, so that they share a transform."""
    groups: list[tuple[dict[tuple[int, str], float], list[sympy.Expr]]] = []
    for body, use in uses.items():
        for pattern, members in groups:
            if pattern.keys() == use.keys():
                ratios = [use[key] / pattern[key] for key in pattern]
                if all(math.isclose(ratio, ratios[0], rel_tol=1e-14) for ratio in ratios):
                    members.append(ratios[0] * body)
                    break
        else:
            groups.append((use, [body]))
    outputs = [
        Entry(row, column, factor, axes)
        for column, (pattern, _) in enumerate(groups)
        for (row, axes), factor in pattern.items()
    ]
    return [sympy.Add(*members) for _, members in groups], outputs


def _constraints(evolution: Evolution, columns: Sequence[str]) -> tuple[list[Entry], list[float]]:
    if len(evolution.constraints) != len(evolution.slaved):
        raise Unfit("there are more equations than fields")
    entries, offsets = [], [0.0] * len(evolution.constraints)
    for row, constraint in enumerate(evolution.constraints):
        for factor, body in summands(expanded(constraint)):
            if isinstance(body, Partial):
                entries.append(Entry(row, columns.index(body.field), factor, body.axes))
            elif body == 1:
                offsets[row] = factor
            else:
                raise Unfit(
                    "an equation with no time derivative must be linear, with constant coefficients"
                )
    return entries, offsets


def _degree(expression: sympy.Expr) -> int:
    """Given functions of space count as one factor, and other functions of fields as three."""
    if not expression.has(Partial):
        return int(expression.has(*map(coordinate, SPACE)))
    if expression.is_Add or expression.is_Mul:
        degrees = list(map(_degree, expression.args))
        return max(degrees) if expression.is_Add else sum(degrees)
    if expression.is_Pow and expression.exp.is_Integer and expression.exp > 0:
        return int(expression.exp) * _degree(expression.base)
    return 1 if expression.is_Symbol else 3
