"""How thin the solution's layers are, from the equations' diffusion, advection and reaction."""

import math
from collections.abc import Mapping

import attrs
import sympy
import torch
from torch import Tensor

from pde_core.analysis.given import Variables, prescribes, pulled_towards
from pde_core.formulas import Formulas, located_values
from pde_core.geometry import Stream
from pde_core.statement import Problem
from pde_core.symbols import coordinate, partial, partials
from pde_core.terms import substituted

_SAMPLES = 256
_DISAGREEMENT = 1e-3
"""A condition that the start misses by this share of its terms is switched on suddenly."""


@attrs.frozen
class Transport:
    """The coefficients of a field's own terms along one axis, at typical points and values."""

    diffusion: Tensor
    speed: Tensor
    decay: Tensor
    capacity: Tensor
    """Each `(samples,)`, in capacity · u_t + speed · u_x + decay · u = diffusion · u_xx."""

    def thickness(self, outwards: int, duration: float) -> float:
        """Of a layer that the flow meets along `outwards`, at most `duration` after it began."""
        rate = self.decay.clamp(min=0) + self.capacity.clamp(min=0) / duration
        speed = self.speed * outwards if outwards else self.speed.abs()
        # The root of diffusion k² = speed · k + rate that decays away from the wall.
        root = (speed + (speed**2 + 4 * self.diffusion * rate).sqrt()) / (2 * self.diffusion)
        steepest = float(root.nan_to_num(0, 0, 0).max())
        return 1 / steepest if steepest > 0 else math.inf


def transports(
    problem: Problem, variables: Variables, probes: Mapping[str, list[float]]
) -> list[tuple[str, Transport]]:
    """For each axis and each field that diffuses along it. `probes` are positions to include."""
    domain, found = problem.domain, []
    points = domain.interior(_SAMPLES, Stream(0)).clone()
    for axis, positions in probes.items():
        column = points[: min(len(positions), _SAMPLES // 2), domain.coordinates.index(axis)]
        column[:] = points.new_tensor(positions[: len(column)])
    values = located_values(domain.coordinates, points) | _tensors(variables)
    values |= _typical_fields(problem, values)
    for equation in problem.equations:
        for symbol in partials(equation.residual):
            axis, field = symbol.axes[:1], symbol.field
            if axis not in domain.space or symbol.axes != 2 * axis:
                continue
            terms = [equation.residual.diff(partial(field, a)) for a in (2 * axis, axis, "", "t")]
            if domain.axisymmetric or terms[0].has(coordinate(axis)):
                # Curvature, and the slope of the diffusivity, move nothing.
                spreading = terms[0] / coordinate("x") if domain.axisymmetric and axis == "x" else 0
                terms[1] -= spreading + terms[0].diff(coordinate(axis))
            slopes = {s: points.new_zeros(()) for s in partials(*terms) if s.axes}
            second, *others = Formulas(terms)(values | slopes)
            speed, decay, capacity = (-second.sign() * each for each in others)
            # A growth that saturates makes a layer as a decay does. A linear one makes waves.
            decay = decay.abs() if terms[2].has(partial(field)) else decay
            found.append((axis, Transport(second.abs(), speed, decay, capacity)))
    return found


def _tensors(variables: Variables) -> dict[sympy.Symbol, Tensor]:
    return {symbol: torch.tensor(value, dtype=torch.float64) for symbol, value in variables.items()}


def _typical_fields(
    problem: Problem, values: Mapping[sympy.Symbol, Tensor]
) -> dict[sympy.Symbol, Tensor]:
    """Each field `(samples,)` between the least and the greatest value that conditions give it."""
    levels: dict[str, list[Tensor]] = {field: [] for field in problem.fields}
    for field, level in filter(None, map(pulled_towards, problem.conditions)):
        if level.free_symbols <= set(values):
            levels[field].append(Formulas([level])(values)[0])
    typical = {}
    for number, (field, parts) in enumerate(levels.items()):
        known = torch.cat([*parts, torch.zeros(0, dtype=torch.float64)])
        known = known[known.isfinite()]
        low, high = known.aminmax() if len(known) else known.new_ones(2)
        typical[partial(field)] = torch.lerp(low, high, Stream(0, number).unit(_SAMPLES, 1)[:, 0])
    return typical


def sudden_pieces(problem: Problem, variables: Variables) -> set[str]:
    """The pieces of the boundary whose conditions the start does not meet."""
    initial = (prescribes(each) for each in problem.conditions if each.place.initial)
    starts, sudden = dict(filter(None, initial)), set[str]()
    for condition in problem.conditions if starts else ():
        terms = [substituted(term, starts) for term in sympy.Add.make_args(condition.residual)]
        if condition.place.initial or partials(*terms):
            continue
        start = problem.domain.bounds["t"][0]
        points, normals = condition.place.sample(_SAMPLES, Stream(0), True, (start, start))
        values = located_values(problem.coordinates, points, normals) | _tensors(variables)
        inside = problem.domain.during(start, start).interior(_SAMPLES, Stream(0))
        at_wall = torch.stack(Formulas(terms)(values))
        within = torch.stack(Formulas(terms)(values | located_values(problem.coordinates, inside)))
        # An offset that both sides share hides no disagreement, so only variations set the scale.
        scale = _DISAGREEMENT * within.std(1).nan_to_num(0).sum() + 1e-13 * at_wall.abs().max()
        if (at_wall.sum(0).abs() > scale).any():
            sudden.update(condition.place.pieces)
    return sudden
