"""The `[quantities]` table: numbers to report, taken from any solution.

drag = { integral = "p*nx - nu*u_n", over = "cylinder" }
front = { value = "p", at = { x = 0.15, y = 0.2 } }
peak = { max = "u", at = { x = 0.5 } }
heat = { integral = "T", history = true }
cd = "2*drag/(U^2*D)"
"""

from collections.abc import Mapping
from typing import Any

import attrs
import sympy

from pde_core.errors import ProblemError, located, refuse_unknown
from pde_core.geometry import Place, read_place
from pde_core.language.inner_forms import refuse_inner_forms
from pde_core.language.inner_places import Oriented, inner_surfaces
from pde_core.language.predicates import WhereTests
from pde_core.statement import Problem
from pde_core.symbols import SPACE, coordinate, normal, partials

KINDS = ("value", "integral", "mean", "max", "min")
HISTORY_STEPS = 100
"""A history is resolved from the first of this many equal steps on."""


@attrs.frozen
class Quantity:
    kind: str
    """One of `KINDS`, or "derived" for arithmetic on earlier quantities."""
    expression: sympy.Expr
    at: Mapping[str, float]
    """The coordinates that are held fixed; time always is."""
    over: Place | None = None
    history: bool = False
    """Whether its course in time is reported too. Arithmetic has one if all its parts have."""
    inner: tuple[Oriented, ...] = ()
    """The surfaces inside the domain that it is taken over, in place of `over`."""


def read_quantities(problem: Problem) -> dict[str, Quantity]:
    quantities: dict[str, Quantity] = {}
    # Arithmetic comes last, as TOML writers put a table's plain values before its subtables.
    for name, entry in sorted(problem.quantities.items(), key=lambda q: isinstance(q[1], str)):
        with located(f"quantities.{name}"):
            if isinstance(entry, str):
                quantities[name] = _derived(problem, entry, quantities)
            else:
                quantities[name] = _measured(problem, entry)
    return quantities


def quantity_times(problem: Problem) -> list[float]:
    """The moments at which something is asked for."""
    if not problem.domain.timed or problem.domain.parameters:
        return []
    entries = [entry for entry in problem.quantities.values() if isinstance(entry, Mapping)]
    moments = {_fixed(problem, entry.get("at", {}))["t"] for entry in entries}
    if any(entry.get("history") for entry in entries):
        start, end = problem.domain.bounds["t"]
        moments.add(start + (end - start) / HISTORY_STEPS)
    return sorted(moments)


def quantity_symbol(name: str) -> sympy.Symbol:
    return sympy.Symbol(f"<{name}>", real=True)


def _derived(problem: Problem, text: str, earlier: Mapping[str, Quantity]) -> Quantity:
    symbols = {**problem.scope.symbols, **{name: quantity_symbol(name) for name in earlier}}
    expression = attrs.evolve(problem.scope, symbols=symbols).expression(text)
    varying = (*map(coordinate, problem.coordinates), *map(normal, SPACE))
    moves = expression.free_symbols & set(map(coordinate, SPACE))  # as an integral may
    if problem.domain.space and (partials(expression) or expression.has(*varying) or moves):
        raise ProblemError(
            f'varies over the domain; say which number is meant, as in {{ mean = "{text}" }} '
            f'or {{ value = "{text}", at = {{ {next(iter(problem.scope.axes))} = ... }} }}'
        )
    ends = {axis: high for axis, (_, high) in problem.domain.bounds.items()}
    ends |= _fixed(problem, {})
    parts = [each for name, each in earlier.items() if expression.has(quantity_symbol(name))]
    history = bool(parts) and all(each.history for each in parts)
    return Quantity("derived", expression, ends, history=history)


def _measured(problem: Problem, entry: object) -> Quantity:
    if not isinstance(entry, Mapping):
        raise ProblemError('must be a table such as { mean = "u" }, or an expression in quotes')
    refuse_unknown(entry, (*KINDS, "at", "over", "history"))
    kinds = [kind for kind in KINDS if kind in entry]
    if len(kinds) != 1 or not isinstance(entry[kinds[0]], str):
        raise ProblemError(f"needs exactly one of {', '.join(KINDS)}, with an expression in quotes")
    kind, domain = kinds[0], problem.domain
    if not isinstance(history := entry.get("history", False), bool):
        raise ProblemError("history: write true or false, with no quotes")
    if history and not domain.timed:
        raise ProblemError("history: this problem is steady, as [domain] has no t")
    expression = problem.parse(entry[kind])
    with located("at"):
        at = _fixed(problem, entry.get("at", {}))
    free = [axis for axis in domain.space if axis not in at]
    if kind == "value" and (free or "over" in entry):
        example = ", ".join(f"{domain.names[axis]} = ..." for axis in domain.space)
        raise ProblemError(
            f"a value is taken at a point: give `at = {{ {example} }}` and no `over`"
        )
    over = None
    inner: tuple[Oriented, ...] = ()
    if entry.get("over", "domain") != "domain":
        with located("over"):
            if not isinstance(entry["over"], str) or len(free) < len(domain.space):
                raise ProblemError("names a place, in quotes; `at` may then fix only the time")
            if not (inner := inner_surfaces(entry["over"], domain, problem.scope)):
                over = read_place(entry["over"], domain, WhereTests(problem.scope))
    elif expression.has(*map(normal, SPACE)):
        raise ProblemError("normals (u_n, nx, ny, nz) exist only on a boundary; name it in `over`")
    elif len(free) < len(domain.space) and not domain.meets(at):
        raise ProblemError("at: lies outside the region")
    refuse_inner_forms(expression, bool(inner))
    return Quantity(kind, expression, at, over, history, inner)


def _fixed(problem: Problem, value: Any) -> dict[str, float]:
    bounds = {name: problem.domain.bounds[axis] for name, axis in problem.scope.axes.items()}
    if problem.scope.backwards:
        bounds["t"] = (-bounds["t"][1], -bounds["t"][0])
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
    if problem.scope.backwards:
        at["t"] = -at["t"]
    return {problem.scope.axes[name]: position for name, position in at.items()}
