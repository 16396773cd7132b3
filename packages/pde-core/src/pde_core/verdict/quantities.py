"""The numbers that `[quantities]` asks for, taken from any solution."""

import math
from collections.abc import Mapping

import attrs
import numpy as np
import sympy
import torch
from torch import Tensor

from pde_core.analysis.features import Features, find_features, place_tests, with_expressions
from pde_core.analysis.grading import AxisFeatures, Grading
from pde_core.errors import located
from pde_core.geometry import Stream
from pde_core.language.quantities import Quantity, quantity_symbol, read_quantities
from pde_core.running import Solution, frames_of, variables_of
from pde_core.statement import Problem
from pde_core.verdict.quadrature import Rule, instants, interior_rule, scattered, surface_rule

NEGLIGIBLE = 1e-4
"""A quantity that lies, with its error, under this share of its gross amount is a zero."""

_BESIDE = 16
"""In units of round-off."""

_SWEEP, _HISTORY = 1024, 16
"""The points in space, or else in time, at which a gross amount is sought."""

_ZOOMS, _ZOOM_POINTS = 5, 256


@attrs.frozen
class Amount:
    value: float
    gross: float
    """The integral of the integrand's size, or else the largest size over the domain."""

    def excess(self, error: float | None, tolerance: float) -> float:
        """`error` over the most that passes."""
        if error is None or not math.isfinite(self.value + error):
            return math.inf
        if error == 0:
            return 0.0
        as_number = error / (tolerance * abs(self.value)) if self.value else math.inf
        if not self.gross or abs(self.value) > NEGLIGIBLE * self.gross + error:
            return as_number
        return min(as_number, max(error, abs(self.value)) / (NEGLIGIBLE * self.gross))


def measure(problem: Problem, solution: Solution) -> dict[str, float]:
    """Every quantity, in the user's units. With axisymmetry, integrals go round the axis."""
    return {name: amount.value for name, amount in amounts(problem, solution).items()}


def amounts(problem: Problem, solution: Solution, rough: bool = False) -> dict[str, Amount]:
    """The quantities with their gross amounts. `rough` takes another, coarser quadrature."""
    found: dict[str, Amount] = {}
    for name, quantity in read_quantities(problem).items():
        with located(f"quantities.{name}"):
            if quantity.kind == "derived":
                found[name] = _derived(problem, solution, quantity, found)
            else:
                found[name] = _measured(problem, solution, quantity, rough)
    return {name: found[name] for name in problem.quantities}


def _derived(
    problem: Problem, solution: Solution, quantity: Quantity, earlier: Mapping[str, Amount]
) -> Amount:
    """A difference of two equal flows is a zero beside the size of its terms."""
    numbers = {quantity_symbol(name): sympy.Float(each.value) for name, each in earlier.items()}
    terms = [
        quantity.expression.diff(quantity_symbol(name)) * each.gross
        for name, each in earlier.items()
    ]
    # It holds no field, or else there is no space, so any point in the domain serves.
    point = problem.domain.interior(1, Stream(0))[:, : len(problem.domain.space)]
    expressions = [each.xreplace(numbers) for each in (quantity.expression, *terms)]
    values = Rule(point, point.new_ones(1)).values(
        problem, expressions, solution, quantity.at.get("t")
    )
    return Amount(float(values[0, 0]), float(values[0, 1:].nan_to_num(0, 0, 0).abs().sum()))


def _measured(problem: Problem, solution: Solution, quantity: Quantity, rough: bool) -> Amount:
    domain, at, over = problem.domain, quantity.at, quantity.over
    variables = variables_of(solution)
    own = [quantity.expression.xreplace({s: sympy.Float(v) for s, v in variables.items()})]
    own += [test for _, test in place_tests(problem, over.name)] if over else []
    features = with_expressions(find_features(problem, variables), domain, own)
    at = {axis: _off_edges(features[axis], position, axis) for axis, position in at.items()}
    rule = (
        surface_rule(over, features, rough) if over else interior_rule(domain, features, at, rough)
    )

    def values(of: Rule) -> Tensor:
        return of.values(problem, [quantity.expression], solution, at.get("t"))[:, 0]

    if quantity.kind in ("integral", "mean"):
        weights = rule.weights
        if domain.axisymmetric:
            rings = weights * 2 * math.pi * rule.points[:, 0]
            # A mean along the axis itself has no rings to weigh.
            weights = rings if quantity.kind == "integral" or rings.any() else weights
        weights = weights if quantity.kind == "integral" else weights / weights.sum()
        found = values(rule)
        return Amount(float(weights @ found), float(weights @ found.abs()))
    rule = attrs.evolve(rule, widths=None)
    if quantity.kind == "value":
        if domain.space:
            sweep = scattered(domain, features, _SWEEP, Stream(0))[0][:, : len(domain.space)]
            points = torch.cat([rule.points, sweep])
            found = values(Rule(points, points.new_ones(len(points))))
        else:
            times = np.append(at["t"], instants(features["t"], _HISTORY, frames_of(solution)))
            found = rule.values(problem, [quantity.expression], solution, times).flatten()
        return Amount(float(found[0]), float(found.nan_to_num(0, 0, 0).abs().max()))
    sign = 1 if quantity.kind == "max" else -1
    found, points = sign * values(rule), rule.points
    gross = float(found.abs().max())
    # The extreme lies between the nodes, and often on the boundary: close in on it.
    if over is None and any(axis not in at for axis in domain.space):
        reach = _reach(features, domain.space, at, points[found.argmax()])
        for zoom in range(_ZOOMS):
            best = points[found.argmax()]
            steps = (2 * Stream(0, zoom).unit(_ZOOM_POINTS, len(best)) - 1) * reach / 3**zoom
            points = torch.cat([best[None], domain.clamp(best + steps)])
            found = sign * values(Rule(points, points.new_ones(len(points))))
    return Amount(sign * float(found.max()), gross)


def _off_edges(features: AxisFeatures, position: float, axis: str) -> float:
    """On a jump itself, a coefficient and a slope might be taken from different sides."""
    beside = _BESIDE * math.ulp(max(-features.low, features.high))
    for edge in features.edges:
        if abs(position - edge) < beside:
            return edge - beside if axis == "t" else edge + beside
    return position


def _reach(
    features: Features, space: tuple[str, ...], fixed: Mapping[str, float], point: Tensor
) -> Tensor:
    """Along each axis, how far from the best node an extreme may lie."""
    sizes = [
        0.0 if axis in fixed else float(Grading(features[axis], 16, 1.0).size_at(position))
        for axis, position in zip(space, point.tolist(), strict=True)
    ]
    return point.new_tensor(sizes)
