"""A problem in time, rewritten as the first-order system uₜ = rate(u), u(t₀) = start."""

from collections.abc import Mapping, Sequence

import attrs
import sympy

from pde_core import Partial, Problem, partial, partials
from pde_core.analysis.elimination import eliminate
from pde_core.language.operators import Slope, expanded
from pde_core.structure import time_orders
from pde_core.terms import substituted
from pde_solvers.stepping import Unfit


@attrs.frozen
class Evolution:
    """A field u of second order in time becomes two channels, `u` and `u_t`."""

    channels: tuple[str, ...]
    rates: tuple[sympy.Expr, ...]
    """One for each channel, with its divergences as the file wrote them."""
    starts: tuple[sympy.Expr, ...]
    defined: Mapping[str, sympy.Expr]
    """Fields that an equation gives outright, such as a chemical potential."""
    slaved: tuple[str, ...]
    """Fields that only the constraints determine, such as a pressure or a stream function."""
    constraints: tuple[sympy.Expr, ...]
    orders: Mapping[str, int]
    """The order in time of each field."""
    residuals: tuple[sympy.Expr, ...] = ()
    """The equations that the rates were solved from. They may name `defined` fields."""

    def rewritten(self, expression: sympy.Expr) -> sympy.Expr:
        """`expression` in terms of channels and slaved fields."""
        return substituted(_first_order(expression, self.orders), self.defined)


def read_evolution(problem: Problem) -> Evolution:
    residuals = [equation.written for equation in problem.equations]
    orders = dict.fromkeys(problem.fields, 0) | time_orders(residuals)
    channels = [_channel(field, lower) for field in orders for lower in range(orders[field])]
    if not channels:
        raise Unfit("the domain has a time interval, but no equation has a derivative in time")
    residuals = [_first_order(residual, orders) for residual in residuals]
    moving = [
        each.xreplace({slope: expanded(slope) for slope in each.atoms(Slope) if _has_rate(slope)})
        for each in residuals
        if _has_rate(each)
    ]
    moving += [
        partial(_channel(field, lower), "t") - partial(_channel(field, lower + 1))
        for field in orders
        for lower in range(orders[field] - 1)
    ]
    constraints = [expanded(each) for each in residuals if not _has_rate(each)]
    still = [field for field in orders if not orders[field]]
    defined = eliminate(still, constraints)
    rates = solved(moving, [partial(channel, "t") for channel in channels], "the equations")
    return Evolution(
        channels=tuple(channels),
        rates=tuple(substituted(rate, defined) for rate in rates),
        starts=_starts(problem, orders, channels),
        defined=defined,
        slaved=tuple(field for field in still if field not in defined),
        constraints=tuple(constraints),
        orders=orders,
        residuals=tuple(moving),
    )


def _channel(field: str, derivatives: int) -> str:
    return partial(field, "t" * derivatives).label


def _has_rate(expression: sympy.Expr) -> bool:
    return any("t" in symbol.axes for symbol in partials(expression))


def _first_order(expression: sympy.Expr, orders: Mapping[str, int]) -> sympy.Expr:
    def renamed(symbol: Partial) -> Partial:
        absorbed = min(symbol.axes.count("t"), max(orders[symbol.field] - 1, 0))
        return partial(_channel(symbol.field, absorbed), symbol.axes.replace("t", "", absorbed))

    return expression.xreplace({symbol: renamed(symbol) for symbol in partials(expression)})


def _starts(
    problem: Problem, orders: Mapping[str, int], channels: Sequence[str]
) -> tuple[sympy.Expr, ...]:
    given = []
    for condition in problem.conditions:
        if condition.place.initial:
            if not condition.place.whole:
                raise Unfit(f"'{condition.text}' holds on a part of the domain only; use where()")
            # A field with no time derivative has no memory: the equations fix its start.
            if any(orders[symbol.field] for symbol in partials(condition.residual)):
                given.append(_first_order(condition.residual, orders))
    starts = solved(given, [partial(channel) for channel in channels], "the initial conditions")
    if left := partials(*starts):
        raise Unfit(f"the initial conditions depend on {left[0].label}")
    return tuple(starts)


def solved(
    residuals: Sequence[sympy.Expr], unknowns: Sequence[Partial], what: str
) -> list[sympy.Expr]:
    """Linear equations, or equations that become linear one after another."""
    found: dict[Partial, sympy.Expr] = {}
    waiting, missing = list(residuals), list(unknowns)
    while missing and len(waiting) == len(missing):
        single = [each for each in waiting if len(each.free_symbols & {*missing}) == 1][:1]
        group = sympy.Matrix(single or waiting)
        symbols = [symbol for symbol in missing if not single or group.has(symbol)]
        matrix = group.jacobian(symbols)
        if matrix.has(*symbols) or (determinant := matrix.det(method="laplace")) == 0:
            break
        rest = group.xreplace(dict.fromkeys(symbols, sympy.S.Zero))
        found |= zip(symbols, -matrix.adjugate(method="laplace") / determinant * rest, strict=True)
        waiting = [each.xreplace(found) for each in waiting if each not in group]
        missing = [symbol for symbol in missing if symbol not in found]
    if missing:
        names = ", ".join(symbol.label for symbol in missing)
        raise Unfit(f"{what} cannot be solved for {names}")
    return [found[symbol] for symbol in unknowns]
