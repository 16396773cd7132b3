"""Recognise what the equations are, whatever their names, order, sides and factors."""

import math
from collections.abc import Iterable, Sequence
from typing import Protocol

import attrs
import sympy

from pde_core.geometry import Domain
from pde_core.symbols import Partial, coordinate, partial, partials

MOST_TERMS = 2000


@attrs.frozen
class Flow:
    """An incompressible flow: one velocity component and momentum equation per space axis."""

    velocity: tuple[str, ...]
    pressure: str
    momentum: tuple[int, ...]
    continuity: int


class Classified(Protocol):
    """A `Problem`."""

    @property
    def flow(self) -> Flow | None: ...


def find_flow(problem: Classified) -> Flow | None:
    return problem.flow


def flow_in(residuals: Sequence[sympy.Expr], fields: Sequence[str], domain: Domain) -> Flow | None:
    for continuity, residual in enumerate(residuals):
        if not (velocity := _divergence_of(residual, domain)):
            continue
        for pressure in (field for field in fields if field not in velocity):
            uses = {
                index: [symbol.axes for symbol in partials(other) if symbol.field == pressure]
                for index, other in enumerate(residuals)
            }
            owner = {"+".join(axes): index for index, axes in uses.items() if axes}
            space = domain.space
            if set(owner) == set(space) and sum(map(bool, uses.values())) == len(space):
                momentum = tuple(owner[axis] for axis in space)
                if all(
                    any(symbol.field == component for symbol in partials(residuals[index]))
                    for component, index in zip(velocity, momentum, strict=True)
                ):
                    return Flow(velocity, pressure, momentum, continuity)
    return None


def _divergence_of(residual: sympy.Expr, domain: Domain) -> tuple[str, ...]:
    """The components of the vector whose divergence is a multiple of `residual`, if any."""
    space = domain.space
    slopes = sorted((symbol for symbol in partials(residual) if symbol.axes), key=lambda s: s.axes)
    if len(space) < 2 or tuple(symbol.axes for symbol in slopes) != space:
        return ()
    velocity = tuple(symbol.field for symbol in slopes)
    divergence = sum(slopes)
    if domain.axisymmetric:
        divergence += partial(velocity[0]) / coordinate("x")
    factor = residual.diff(slopes[0])
    if partials(factor) or len(set(velocity)) < len(space):
        return ()
    return velocity if same(residual, factor * divergence) else ()


def same(a: sympy.Expr, b: sympy.Expr) -> bool:
    """Whether two expressions have the same terms, with coefficients equal up to round-off."""
    if expanded_terms(a) + expanded_terms(b) > MOST_TERMS:
        return bool(a == b)
    left, right = (sympy.expand_mul(side).as_coefficients_dict() for side in (a, b))
    return all(math.isclose(left[term], right[term], rel_tol=1e-12) for term in {*left, *right})


def expanded_terms(expression: sympy.Expr) -> int:
    counts = [*map(expanded_terms, expression.args)] or [1]
    return sum(counts) if expression.is_Add else math.prod(counts)


def time_orders(residuals: Iterable[sympy.Expr]) -> dict[str, int]:
    """For each field that the residuals name, its highest order of differentiation in time."""
    orders: dict[str, int] = {}
    for symbol in partials(*residuals):
        orders[symbol.field] = max(orders.get(symbol.field, 0), symbol.axes.count("t"))
    return orders


def principal_part(residual: sympy.Expr) -> list[Partial]:
    """The derivatives of highest order in space."""
    order = {symbol: len(symbol.axes.rstrip("t")) for symbol in partials(residual)}
    return [symbol for symbol in order if order[symbol] == max(order.values())]


def space_order(residual: sympy.Expr) -> int:
    return len(principal_part(residual)[0].axes.rstrip("t"))
