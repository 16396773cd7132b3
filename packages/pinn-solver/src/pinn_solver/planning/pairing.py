"""Which field corrects which equation, and with what sign and scale, from the equations alone."""

import math
from collections.abc import Sequence

import attrs
import sympy
import torch

from pde_core import Probe, Problem, ProblemError, Scales, coordinate, partial, partials, suggestion
from pde_core.structure import Flow, principal_part
from pinn_solver.loss.poles import magnitude


@attrs.frozen
class Pair:
    """`residual / lead` is oriented and scaled like ∂field/∂τ + ..., and takes M(field)."""

    field: str
    lead: sympy.Expr
    diffusivity: float = 0.0
    inertia: float = 1.0
    """The factor on field / τ. For a pressure it carries the density and the squared speed."""


def time_scale(problem: Problem, scales: Scales) -> float:
    """The unit of pseudo-time: the time to cross a flow, the duration, or else 1."""
    if (flow := problem.flow) and _rate(problem, flow, flow.momentum[0], flow.velocity[0]):
        crossing = torch.pi * min(scales.lengths[axis] for axis in problem.domain.space)
        return min(crossing / _speed(flow, scales), 2 * scales.lengths.get("t", torch.inf))
    return 2 * scales.lengths.get("t", 0.5)


def viscous_length(problem: Problem, scales: Scales, pairs: Sequence[Pair | None]) -> float:
    """ν / U, over which viscosity and inertia balance. It is infinite for a flow that lacks one."""
    if not (flow := problem.flow):
        return math.inf
    viscosity = sum(pair.diffusivity for pair in pairs if pair and pair.field == flow.velocity[0])
    advects = _rate(problem, flow, flow.momentum[0], flow.velocity[0]) != 0
    return viscosity / _speed(flow, scales) if viscosity and advects else math.inf


def find_pairs(problem: Problem, scales: Scales, speed: float | None = None) -> list[Pair] | None:
    """One pair for each equation, or None where no rule applies. It never guesses.

    `speed` is the unit of velocity in a pressure's pair, and by default the flow's own.
    """
    flow = problem.flow
    pairs: dict[int, Pair | None] = {}
    for index, equation in enumerate(problem.equations):
        if flow and index in flow.momentum:
            pairs[index] = _pair(
                problem, scales, flow, index, flow.velocity[flow.momentum.index(index)]
            )
        elif not flow or index != flow.continuity:
            # Coupled through derivatives, as a vorticity form is, a system may relax unstably.
            moving = {symbol.field for symbol in partials(equation.residual) if symbol.axes}
            moving -= set(flow.velocity if flow else ())
            pairs[index] = (
                _pair(problem, scales, flow, index, *moving) if len(moving) == 1 else None
            )
    if flow and (first := pairs[flow.momentum[0]]):
        pairs[flow.continuity] = _pressure(problem, scales, flow, first, speed)
    found = [pair for _, pair in sorted(pairs.items()) if pair]
    whole = len({pair.field for pair in found}) == len(problem.equations)
    return found if whole else None


def named_pairs(problem: Problem, scales: Scales, names: Sequence[str]) -> list[Pair | None]:
    """Pairs that the user gave: for each equation a field, "-field" to flip it, or ""."""
    if len(names) != len(problem.equations):
        raise ProblemError(
            f"correction.pairs: give one entry for each of the {len(problem.equations)} equations"
        )
    pairs: list[Pair | None] = []
    for name, equation in zip(names, problem.equations, strict=True):
        field, lead = name.removeprefix("-"), sympy.Integer(-1 if name.startswith("-") else 1)
        if name and field not in problem.fields:
            raise ProblemError(
                f"correction.pairs: '{field}' is not a field. {suggestion(field, problem.fields)}"
            )
        pairs.append(
            _with_diffusivity(problem, scales, equation.residual, field, lead) if name else None
        )
    return pairs


def _speed(flow: Flow, scales: Scales) -> float:
    return max(scales.sizes[component] for component in flow.velocity)


def _rate(problem: Problem, flow: Flow | None, index: int, field: str) -> sympy.Expr:
    """The coefficient of the field's rate of change, in time or along the flow; 0 if none."""
    residual = problem.equations[index].residual
    rate = residual.diff(partial(field, "t"))
    if rate != 0 or not flow:
        return rate
    # Across the field's own direction, the conservative and advective forms agree.
    across = 1 if field == flow.velocity[0] else 0
    return residual.diff(
        partial(flow.velocity[across]), partial(field, problem.domain.space[across])
    )


def _sign(problem: Problem, scales: Scales, expression: sympy.Expr) -> int:
    """1 or -1 if `expression` keeps that sign, and 0 otherwise."""
    values = Probe(problem)([expression], scales)[0]
    values = values[values.isfinite()]
    return 0 if not len(values) else 1 if (values > 0).all() else -1 if (values < 0).all() else 0


def _pair(
    problem: Problem, scales: Scales, flow: Flow | None, index: int, field: str
) -> Pair | None:
    residual = problem.equations[index].residual
    if any("t" in symbol.axes and symbol.axes != "t" for symbol in partials(residual)):
        return None
    if (lead := _rate(problem, flow, index, field)) != 0:
        if not _sign(problem, scales, lead):
            return None
        if not lead.free_symbols <= set(map(coordinate, problem.coordinates)):
            lead = sympy.Float(Probe(problem)([lead], scales)[0].nanmean().item())
        return _with_diffusivity(problem, scales, residual, field, lead)
    order = len(principal_part(residual)[0].axes)
    pure = [residual.diff(partial(field, axis * order)) for axis in problem.domain.space]
    signs = {_sign(problem, scales, coefficient) for coefficient in pure}
    if order not in (2, 4) or signs not in ({1}, {-1}):
        return None
    size = magnitude(problem, scales, residual) / scales.sizes[field]
    lead = sympy.Float(signs.pop() * (order - 3) * size * time_scale(problem, scales))  # −Δ or +Δ²
    return _with_diffusivity(problem, scales, residual, field, lead)


def _with_diffusivity(
    problem: Problem, scales: Scales, residual: sympy.Expr, field: str, lead: sympy.Expr
) -> Pair:
    slopes = [-residual.diff(partial(field, 2 * axis)) / lead for axis in problem.domain.space]
    values = [float(slope.nanmean()) for slope in Probe(problem)(slopes, scales)]
    return Pair(field, lead, max(min(values, default=0.0), 0.0))


def _pressure(
    problem: Problem, scales: Scales, flow: Flow, momentum: Pair, speed: float | None
) -> Pair | None:
    axis, probe = problem.domain.space[0], Probe(problem)
    push = problem.equations[flow.momentum[0]].residual.diff(partial(flow.pressure, axis))
    lead = problem.equations[flow.continuity].residual.diff(partial(flow.velocity[0], axis))
    if not (sign := _sign(problem, scales, push / momentum.lead)):
        return None
    if _rate(problem, flow, flow.momentum[0], flow.velocity[0]) != 0:
        inertia = probe([push / momentum.lead], scales)[0].nanmean().abs().item()
        inertia /= (speed or _speed(flow, scales)) ** 2
    else:
        inertia = _speed(flow, scales) / scales.lengths[axis] / scales.sizes[flow.pressure]
    return Pair(flow.pressure, sign * lead, 0.0, inertia)
