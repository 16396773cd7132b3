"""The numbers that `[quantities]` asks for, taken from any solution."""

import math
from collections.abc import Iterable, Iterator, Mapping

import attrs
import numpy as np
import sympy
import torch
from torch import Tensor

from pde_core.analysis.features import Features, find_features, place_tests, with_expressions
from pde_core.analysis.fronts import with_fronts
from pde_core.analysis.grading import AxisFeatures, Grading
from pde_core.analysis.travelling import carried
from pde_core.errors import located
from pde_core.formulas import evaluate
from pde_core.geometry import Stream
from pde_core.geometry.arrays import Floats, Indices
from pde_core.language.quantities import Quantity, quantity_symbol, read_quantities
from pde_core.running import Solution, frames_of, variables_of
from pde_core.runtime.parameters import middles
from pde_core.statement import Problem
from pde_core.verdict.climbing import climbed
from pde_core.verdict.inner_rules import quantity_rule
from pde_core.verdict.integrals import integrated
from pde_core.verdict.quadrature import Rule, instants, scattered

NEGLIGIBLE = 1e-4
"""A quantity that lies, with its error, under this share of its gross amount is a zero."""

LEAST_ERROR = 1e-7
"""No bar claims more digits: round-off can bias every resolution alike."""

_BESIDE = 16
"""In units of round-off."""

_SWEEP, _HISTORY = 1024, 16
"""The points in space, or else in time, at which a gross amount is sought."""

_FEWEST = 32
"""Of those points at each time, where many times share them."""

_AT_ONCE = 32
"""The times that are evaluated together."""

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


@attrs.frozen(eq=False)
class Course:
    """An `Amount` at each of several times."""

    values: Floats
    gross: Floats

    @classmethod
    def of(cls, amounts: Iterable[tuple[Tensor, Tensor]]) -> "Course":
        return cls(*np.array([(float(value), float(gross)) for value, gross in amounts]).T.copy())

    def joined(self, other: "Course", order: Indices) -> "Course":
        values, gross = np.append(self.values, other.values), np.append(self.gross, other.gross)
        return Course(values[order], gross[order])


def measure(problem: Problem, solution: Solution) -> dict[str, float]:
    """Every quantity, in the user's units. With axisymmetry, integrals go round the axis."""
    return {name: amount.value for name, amount in amounts(problem, solution).items()}


def amounts(problem: Problem, solution: Solution, rough: bool = False) -> dict[str, Amount]:
    """The quantities with their gross amounts. `rough` takes another, coarser quadrature."""
    found = courses(problem, solution, read_quantities(problem), None, rough)
    return {name: Amount(float(c.values[0]), float(c.gross[0])) for name, c in found.items()}


def courses(
    problem: Problem,
    solution: Solution,
    quantities: Mapping[str, Quantity],
    times: Floats | None,
    rough: bool = False,
    most_points: int | None = None,
) -> dict[str, Course]:
    """`quantities` at `times`, or else each at its own one, in the order of the file.

    `most_points` limits the rules that are made of quasi-random points.
    """
    found: dict[str, Course] = {}
    solution = integrated(problem, solution, [q.expression for q in quantities.values()], rough)
    for name, quantity in quantities.items():
        moments = np.array([quantity.at.get("t", 0.0)]) if times is None else times
        with located(f"quantities.{name}"):
            if quantity.kind == "derived":
                found[name] = _derived(problem, solution, quantity, moments, found)
            else:
                found[name] = _measured(problem, solution, quantity, moments, rough, most_points)
        if name.startswith("im(") and (real := f"re{name[2:]}") in found:
            # One part of a complex number may be a zero beside the other.
            gross = np.hypot(found[real].gross, found[name].gross)
            found |= {part: Course(found[part].values, gross) for part in (real, name)}
    return {name: found[name] for name in problem.quantities if name in found}


def _derived(
    problem: Problem,
    solution: Solution,
    quantity: Quantity,
    times: Floats,
    earlier: Mapping[str, Course],
) -> Course:
    """A difference of two equal flows is a zero beside the size of its terms."""
    given = {quantity_symbol(name): torch.from_numpy(c.values) for name, c in earlier.items()}
    # It holds no field, or else there is no space, so any point in the domain serves.
    points = problem.domain.interior(1, Stream(0)).repeat(len(times), 1)
    if problem.domain.timed:
        points[:, -1] = torch.from_numpy(times)
    expressions = [quantity.expression, *map(quantity.expression.diff, given)]
    found = evaluate(problem, expressions, points, solution, given=given).detach()
    sizes = torch.from_numpy(np.reshape([c.gross for c in earlier.values()], (-1, len(times))))
    terms = (found[:, 1:] * sizes.T).nan_to_num(0, 0, 0)
    return Course(found[:, 0].numpy(), terms.abs().sum(1).numpy())


def _measured(
    problem: Problem,
    solution: Solution,
    quantity: Quantity,
    times: Floats,
    rough: bool,
    most_points: int | None,
) -> Course:
    domain, over = problem.domain, quantity.over
    variables = variables_of(solution)
    own = [quantity.expression.xreplace({s: sympy.Float(v) for s, v in variables.items()})]
    own += [test for _, test in place_tests(problem, over.name)] if over else []
    features: Features = with_expressions(find_features(problem, variables), domain, own)
    at = {axis: _off_edges(features[axis], place, axis) for axis, place in quantity.at.items()}
    if domain.timed:
        times = np.array([_off_edges(features["t"], time, "t") for time in times.tolist()])
        features = carried(problem, features, times.tolist())
        if quantity.kind != "value" and not most_points:
            features = with_fronts(features, solution)
    rule = quantity_rule(problem, solution, quantity, features, at, rough)
    rule = rule.thinned(most_points) if most_points else rule

    def values(of: Rule, moments: Floats) -> Iterator[Tensor]:
        """At the points of a rule, for one moment after another."""
        for some in np.array_split(moments, range(0, len(moments), _AT_ONCE)[1:]):
            yield from of.values(problem, [quantity.expression], solution, some)[..., 0]

    if quantity.kind in ("integral", "mean"):
        weights = rule.weights
        if domain.axisymmetric:
            rings = weights * 2 * math.pi * rule.points[:, 0]
            # A mean along the axis itself has no rings to weigh.
            weights = rings if quantity.kind == "integral" or rings.any() else weights
        weights = weights if quantity.kind == "integral" else weights / weights.sum()
        return Course.of((weights @ found, weights @ found.abs()) for found in values(rule, times))
    rule = attrs.evolve(rule, widths=None)
    if quantity.kind == "value":
        if not domain.space:
            moments = np.append(times, instants(features["t"], _HISTORY, frames_of(solution)))
            every = torch.cat([*values(rule, moments)])
            return Course.of((each, _largest(every)) for each in every[: len(times)])
        sweep = scattered(domain, features, _SWEEP, Stream(0))[0][:, : len(domain.space)]
        rule = _unweighted(torch.cat([rule.points, sweep[: max(_SWEEP // len(times), _FEWEST)]]))
        return Course.of((found[0], _largest(found)) for found in values(rule, times))
    sign = 1 if quantity.kind == "max" else -1

    tops = [(*(sign * found).max(0), found.abs().max()) for found in values(rule, times)]
    highest, nodes, gross = map(torch.stack, zip(*tops))
    if len(domain.space) > 3:
        normals = None if rule.normals is None else rule.normals[nodes]
        start = attrs.evolve(_unweighted(rule.points[nodes]), normals=normals)
        highest = climbed(problem, solution, sign * quantity.expression, start, at, times)
    elif not (over or quantity.inner) and any(axis not in at for axis in domain.space):
        reach = _reach(features, domain.space, at, rule.points[nodes])
        signed = sign * quantity.expression
        highest = _closed_in(problem, solution, signed, rule.points[nodes], reach, times)
    return Course((sign * highest).numpy(), gross.numpy())


def _closed_in(
    problem: Problem,
    solution: Solution,
    expression: sympy.Expr,
    best: Tensor,
    reach: Tensor,
    times: Floats,
) -> Tensor:
    """A maximum lies between the nodes, and often on the boundary. Each time has its `best`."""
    domain, each = problem.domain, torch.arange(len(times))
    low, high = best.new_tensor([domain.bounds[axis] for axis in domain.space]).T
    held = best.new_tensor([*middles(domain).values()]).expand(len(times), -1)
    rest = torch.cat([held, torch.from_numpy(times)[:, None]], 1)[:, None]
    for zoom in range(_ZOOMS):
        steps = (2 * Stream(0, zoom).unit(_ZOOM_POINTS, len(low)) - 1) / 3**zoom
        steps = torch.cat([torch.zeros_like(steps[:1]), steps])
        places = (best[:, None] + steps * reach[:, None]).clamp(low, high)
        points = torch.cat([places, rest.expand(-1, len(steps), -1)], 2)
        points = points[..., : len(domain.coordinates)]
        inside = domain.contains(places.flatten(0, 1)).view(len(times), -1)
        found = torch.full(inside.shape, -math.inf, dtype=best.dtype)
        found[inside] = evaluate(problem, [expression], points[inside], solution).detach()[:, 0]
        highest, chosen = found.max(1)
        best = places[each, chosen]
    return highest


def _unweighted(points: Tensor) -> Rule:
    return Rule(points, points.new_ones(len(points)))


def _largest(values: Tensor) -> Tensor:
    return values.nan_to_num(0, 0, 0).abs().max()


def _off_edges(features: AxisFeatures, position: float, axis: str) -> float:
    """On a jump itself, a coefficient and a slope might be taken from different sides."""
    beside = _BESIDE * math.ulp(max(-features.low, features.high))
    for edge in features.edges:
        if abs(position - edge) < beside:
            return edge - beside if axis == "t" else edge + beside
    return position


def _reach(
    features: Features, space: tuple[str, ...], fixed: Mapping[str, float], nodes: Tensor
) -> Tensor:
    """Along each axis, how far from each of the best `nodes` an extreme may lie."""
    sizes = [
        0 * along if axis in fixed else Grading(features[axis], 16, 1.0).size_at(along)
        for axis, along in zip(space, nodes.numpy().T, strict=True)
    ]
    return torch.from_numpy(np.column_stack(sizes))
