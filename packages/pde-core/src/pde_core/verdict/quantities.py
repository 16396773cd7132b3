"""The `[quantities]` table: numbers to report, taken from any solution.

drag = { integral = "p*nx - nu*u_n", over = "cylinder" }
front = { value = "p", at = { x = 0.15, y = 0.2 } }
peak = { max = "u", at = { x = 0.5 } }
cd = "2*drag/(U^2*D)"
"""

import math
from collections.abc import Mapping
from typing import Any

import attrs
import sympy
import torch
from torch import Tensor

from pde_core.errors import ProblemError, located, suggestion
from pde_core.formulas import evaluate
from pde_core.geometry import Place, Stream, read_place
from pde_core.language.predicates import predicate_in
from pde_core.running import Solution
from pde_core.statement import Problem
from pde_core.symbols import SPACE, coordinate, normal, partials

KINDS = ("value", "integral", "mean", "max", "min")
_CHUNK = 16384
_ZOOMS = 6


@attrs.frozen
class Quantity:
    kind: str
    """One of `KINDS`, or "derived" for arithmetic on earlier quantities."""
    expression: sympy.Expr
    at: Mapping[str, float]
    """The coordinates that are held fixed; time always is."""
    over: Place | None = None


def read_quantities(problem: Problem) -> dict[str, Quantity]:
    quantities: dict[str, Quantity] = {}
    # Arithmetic comes last, as TOML writers put a table's plain values before its subtables.
    for name, entry in sorted(problem.quantities.items(), key=lambda q: isinstance(q[1], str)):
        with located(f"quantities.{name}"):
            if isinstance(entry, str):
                quantities[name] = _derived(problem, entry, list(quantities))
            else:
                quantities[name] = _measured(problem, entry)
    return quantities


def measure(problem: Problem, solution: Solution) -> dict[str, float]:
    """Every quantity, in the user's units. With axisymmetry, integrals go round the axis."""
    found: dict[str, float] = {}
    for name, quantity in read_quantities(problem).items():
        earlier = {_symbol(other): sympy.Float(value) for other, value in found.items()}
        quantity = attrs.evolve(quantity, expression=quantity.expression.xreplace(earlier))
        with located(f"quantities.{name}"):
            found[name] = _reduce(problem, solution, quantity)
    return {name: found[name] for name in problem.quantities}


def _symbol(name: str) -> sympy.Symbol:
    return sympy.Symbol(f"<{name}>", real=True)


def _derived(problem: Problem, text: str, earlier: list[str]) -> Quantity:
    symbols = {**problem.scope.symbols, **{name: _symbol(name) for name in earlier}}
    expression = attrs.evolve(problem.scope, symbols=symbols).expression(text)
    varying = (*map(coordinate, problem.coordinates), *map(normal, SPACE))
    if problem.domain.space and (partials(expression) or expression.has(*varying)):
        raise ProblemError(
            f'varies over the domain; say which number is meant, as in {{ mean = "{text}" }} '
            f'or {{ value = "{text}", at = {{ {problem.coordinates[0]} = ... }} }}'
        )
    ends = {axis: high for axis, (_, high) in problem.domain.bounds.items()}
    return Quantity("derived", expression, ends)


def _measured(problem: Problem, entry: object) -> Quantity:
    if not isinstance(entry, Mapping):
        raise ProblemError('must be a table such as { mean = "u" }, or an expression in quotes')
    known = (*KINDS, "at", "over")
    if unknown := [key for key in entry if key not in known]:
        raise ProblemError(f"unknown key '{unknown[0]}'. {suggestion(unknown[0], known)}")
    kinds = [kind for kind in KINDS if kind in entry]
    if len(kinds) != 1 or not isinstance(entry[kinds[0]], str):
        raise ProblemError(f"needs exactly one of {', '.join(KINDS)}, with an expression in quotes")
    kind, domain = kinds[0], problem.domain
    expression = problem.parse(entry[kind])
    with located("at"):
        at = _fixed(problem, entry.get("at", {}))
    free = [axis for axis in domain.space if axis not in at]
    if kind == "value" and (free or "over" in entry):
        example = ", ".join(f"{axis} = ..." for axis in domain.space)
        raise ProblemError(
            f"a value is taken at a point: give `at = {{ {example} }}` and no `over`"
        )
    over = None
    if entry.get("over", "domain") != "domain":
        with located("over"):
            if not isinstance(entry["over"], str) or len(free) < len(domain.space):
                raise ProblemError("names a place, in quotes; `at` may then fix only the time")
            over = read_place(entry["over"], domain, predicate_in(problem.scope))
    elif expression.has(*map(normal, SPACE)):
        raise ProblemError("normals (u_n, nx, ny, nz) exist only on a boundary; name it in `over`")
    elif len(free) < len(domain.space) and not len(domain.quadrature(at)[1]):
        raise ProblemError("at: lies outside the region")
    return Quantity(kind, expression, at, over)


def _fixed(problem: Problem, value: Any) -> dict[str, float]:
    bounds = problem.domain.bounds
    if isinstance(value, list) and len(value) in (len(problem.domain.space), len(bounds)):
        value = dict(zip(bounds, value, strict=False))
    if not isinstance(value, Mapping) or not set(value) <= set(bounds):
        raise ProblemError(
            f"must be a table of coordinates, of which there are {', '.join(bounds)}"
        )
    at = {"t": bounds["t"][1]} if "t" in bounds else {}
    for axis in value:
        (low, high), position = bounds[axis], problem.number(value[axis])
        at[axis] = min(max(position, low), high)
        if abs(at[axis] - position) > 1e-6 * (high - low):
            raise ProblemError(f"{axis} = {position:g} lies outside [{low:g}, {high:g}]")
    return at


def _reduce(problem: Problem, solution: Solution, quantity: Quantity) -> float:
    domain, at = problem.domain, quantity.at

    def values(points: Tensor, normals: Tensor | None = None) -> Tensor:
        if "t" in at:
            points = torch.nn.functional.pad(points, (0, 1), value=at["t"])
        rows = torch.arange(len(points)).split(_CHUNK)
        parts = [(points[part], None if normals is None else normals[part]) for part in rows]
        found = [evaluate(problem, [quantity.expression], p, solution, n) for p, n in parts]
        return torch.cat(found)[:, 0].detach()

    if quantity.kind == "derived":
        # It holds no field, or else there is no space, so any point in the domain serves.
        return float(values(domain.interior(1, Stream(0))[:, : len(domain.space)]))
    if quantity.over is None:
        (points, weights), normals = domain.quadrature(at), None
    else:
        points, normals, weights = quantity.over.quadrature()
    found = values(points, normals)
    if quantity.kind in ("max", "min"):
        sign = 1 if quantity.kind == "max" else -1
        free = points.new_tensor([axis not in at for axis in domain.space])
        reach = (
            free
            * points.new_tensor([high - low for low, high in domain.bounds.values()])[: len(free)]
        )
        # The extreme lies between the nodes, and often on the boundary: close in on it.
        for zoom in range(_ZOOMS if quantity.over is None and free.any() else 0):
            best = points[(sign * found).argmax()]
            steps = (2 * Stream(0, zoom).unit(1024, len(free)) - 1) * reach / 16 / 4**zoom
            points = torch.cat([best[None], domain.clamp(best + steps)])
            found = values(points)
        return sign * float((sign * found).max())
    if domain.axisymmetric and quantity.kind != "value":
        rings = weights * 2 * math.pi * points[:, 0]
        # A mean along the axis itself has no rings to weigh.
        weights = rings if quantity.kind == "integral" or rings.any() else weights
    total = float(weights @ found)
    return total if quantity.kind == "integral" else total / float(weights.sum())
