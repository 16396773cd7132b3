"""Read what the conditions at one point of the boundary say about each channel."""

from collections.abc import Sequence

import attrs
import sympy

from pde_core import Condition, Partial, coordinate, normal, partial, partials
from pde_core.structure import same
from pde_core.terms import substituted
from pde_solvers.flow.equations import FlowEquations
from pde_solvers.stepping import Unfit

ZERO, ONE = sympy.S.Zero, sympy.S.One


@attrs.frozen
class Robin:
    """value · φ + slope · ∂φ/∂n = given. The velocity through a side is always given outright."""

    value: sympy.Expr
    slope: sympy.Expr
    given: sympy.Expr

    @property
    def fixes(self) -> bool:
        return bool(self.slope == 0)


INSULATED, AT_REST = Robin(ZERO, ONE, ZERO), Robin(ONE, ZERO, ZERO)


@attrs.frozen
class Opening:
    """The velocity u through the side is free, and p − (1 − share) ρ ν ∂u/∂n = pressure."""

    pressure: sympy.Expr
    share: float


@attrs.frozen
class Advective:
    """φₜ + speed · ∂φ/∂n = 0. The outermost nodes obey this in place of their equation."""

    speed: float


Rule = Robin | Opening | Advective


@attrs.frozen
class Rules:
    channels: tuple[Rule, ...]
    level: sympy.Expr | None = None
    """A pressure that is given beside the velocity, and so can only set the level."""
    assumed: tuple[str, ...] = ()
    """What was filled in where the conditions are silent."""


def read_side(
    conditions: Sequence[Condition],
    equations: FlowEquations,
    space: Sequence[str],
    a: int,
    side: int,
) -> Rules:
    """The rules on the low (0) or high (1) `side` of the bounding box along axis `a`."""
    axis, outward, through = space[a], 2 * side - 1, equations.names[a]
    where = f"{axis}_{('min', 'max')[side]}"
    facing = {normal(other): sympy.Integer(outward if other == axis else 0) for other in space}
    residuals = {condition: condition.residual.xreplace(facing) for condition in conditions}
    given, residuals = _peel_values(residuals, equations, axis)
    rules: dict[str, Rule] = {field: Robin(ONE, ZERO, value) for field, value in given.items()}
    opening, mirrored = None, None
    for condition, residual in residuals.items():
        field = partials(residual)[0].field
        if residual.has(partial(equations.pressure)) and opening is None:
            unknowns = [partial(equations.pressure), partial(through, axis)]
            level, stress, value = _linear(condition, residual, unknowns)
            viscous = -stress / level / (equations.density * equations.viscosity)
            if not (viscous.is_number and -1e-9 < viscous < 2 + 1e-9):
                raise _refusal(condition, "is neither a pressure nor a normal stress")
            opening = Opening(value / level, 1 - float(viscous))
            if through in given and viscous:
                raise _refusal(condition, f"sets a stress where {through} is given")
            continue
        if field in rules:
            raise _refusal(condition, f"is a second condition on {field}")
        if residual.has(partial(field, "t")) and field != equations.pressure:
            rules[field] = _advective(condition, residual, field, axis, outward)
            continue
        value, slope, rest = _linear(condition, residual, [partial(field), partial(field, axis)])
        if field in (through, equations.pressure) and (value != 0 or rest != 0):
            raise _refusal(condition, f"is not supported: give {field} itself")
        if field == equations.pressure:
            mirrored = condition
        rules[field] = Robin(value, outward * slope, rest)
    along = [field for field in equations.names[: len(space)] if field != through]
    if mirrored and (through not in given or set(along) & set(given)):
        raise _refusal(mirrored, "is not needed, as the pressure follows from the flow; remove it")
    assumed = [
        f"{field}_n = 0 on {where}"
        for field in equations.names
        if field not in rules and field != through
    ]
    channels = [rules.get(field, INSULATED) for field in equations.names]
    if through in given or isinstance(channels[a], Advective):
        return Rules(tuple(channels), opening.pressure if opening else None, tuple(assumed))
    if opening is None:
        if through not in rules and set(along) & set(given):
            raise Unfit(f"{where} needs a condition on {through} or on {equations.pressure}")
        assumed.append(f"free outflow at {equations.pressure} = 0 on {where}")
        opening = Opening(ZERO, 0.0)
    # With both the pressure and a zero slope, the one condition that can hold is their sum.
    channels[a] = attrs.evolve(opening, share=0.0) if through in rules else opening
    return Rules(tuple(channels), None, tuple(assumed))


def _advective(
    condition: Condition, residual: sympy.Expr, field: str, axis: str, outward: int
) -> Advective:
    rate, slope, rest = _linear(condition, residual, [partial(field, "t"), partial(field, axis)])
    speed = outward * slope / rate
    if rest != 0 or not (speed.is_number and speed > 0):
        raise _refusal(
            condition,
            f"is no advective outlet: write {field}_t + c*{field}_n = 0, with a c above 0",
        )
    return Advective(float(speed))


def read_obstacle(
    conditions: Sequence[Condition], equations: FlowEquations, space: Sequence[str], name: str
) -> Rules:
    """The rules on a surface inside the bounding box: given values, or insulation for a scalar."""
    given, residuals = _peel_values({c: c.residual for c in conditions}, equations, None)
    velocity, scalars = equations.names[: len(space)], equations.names[len(space) :]
    stated = set(given)
    for condition, residual in residuals.items():
        field = partials(residual)[0].field
        factor = residual.diff(partial(field, space[0])) / normal(space[0])
        flux = sum(normal(axis) * partial(field, axis) for axis in space)
        if field not in scalars or field in given or not same(residual, factor * flux):
            raise _refusal(
                condition, "is not supported on an obstacle, which takes values and insulation only"
            )
        stated.add(field)
    if missing := [field for field in velocity if field not in given]:
        raise Unfit(f"the obstacle {name} needs a value for {missing[0]}")
    for field, value in given.items():
        if not value.free_symbols <= set(map(coordinate, space)):
            raise Unfit(f"{field} on the obstacle {name} may depend on the position only")
    channels = (Robin(ONE, ZERO, given[f]) if f in given else INSULATED for f in equations.names)
    assumed = (f"{field}_n = 0 on {name}" for field in scalars if field not in stated)
    return Rules(tuple(channels), None, tuple(assumed))


def _peel_values(
    residuals: dict[Condition, sympy.Expr], equations: FlowEquations, axis: str | None
) -> tuple[dict[str, sympy.Expr], dict[Condition, sympy.Expr]]:
    """The values that conditions give outright, and the other conditions with those put in."""
    given: dict[str, sympy.Expr] = {}
    others = {}
    for condition, residual in residuals.items():
        symbols = partials(residual)
        if len(symbols) == 1 and not symbols[0].axes and symbols[0].field != equations.pressure:
            factor, value = _linear(condition, residual, symbols)
            if not same(given.setdefault(symbols[0].field, value / factor), value / factor):
                raise _refusal(condition, "contradicts another condition there")
        else:
            others[condition] = residual
    left: dict[Condition, sympy.Expr] = {}
    for condition, residual in others.items():
        known = {
            symbol: substituted(symbol, given)
            for symbol in partials(residual)
            if not symbol.axes or (axis and axis not in symbol.axes)
        }
        reduced = sympy.expand_mul(residual.xreplace(known))
        if partials(reduced):
            if reduced not in left.values():
                left[condition] = reduced
        elif reduced != 0:
            raise _refusal(condition, "contradicts another condition there")
    return given, left


def _linear(
    condition: Condition, residual: sympy.Expr, unknowns: Sequence[Partial]
) -> list[sympy.Expr]:
    """The factor of each of `unknowns`, and then the right-hand side."""
    parts = [residual.diff(unknown) for unknown in unknowns]
    parts.append(-residual.xreplace(dict.fromkeys(unknowns, ZERO)))
    if partials(*parts) or any(partials(call) for call in residual.atoms(sympy.Function)):
        raise _refusal(condition, "is not linear in one field and its normal derivative")
    return parts


def _refusal(condition: Condition, reason: str) -> Unfit:
    return Unfit(f"the condition '{condition.text}' on {condition.place.name} {reason}")
