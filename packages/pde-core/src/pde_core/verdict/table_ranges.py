"""Tables that a solution reads well beyond their range, where they only hold their last value."""

from collections.abc import Iterator, Mapping

import sympy
import torch
from torch import Tensor

from pde_core.formulas import evaluate
from pde_core.geometry import Place, Stream, uncovered
from pde_core.inner import one_sided
from pde_core.language.notation import as_text
from pde_core.language.quantities import read_quantities
from pde_core.language.shown import read_shown
from pde_core.language.tables import Interpolated
from pde_core.running import Solution
from pde_core.statement import Problem
from pde_core.symbols import Where

MARGIN = 0.06
"""Of a table's range. Values at the centres of ten cells fall 5.6% short of either end."""
_SAMPLES = 4096
_INSTANTS = 10
"""Intervals of time. A simulation is cheap to read at few instants."""
_LONGEST_ARGUMENT = 40


def beyond_tables(problem: Problem, solution: Solution) -> list[str]:
    """A doubt for each such table, unless the file says that it is constant beyond its range."""
    tables = problem.document.get("tables", {})
    watched = {name for name, entry in tables.items() if "beyond" not in _as_table(entry)}
    doubts: dict[str, str] = {}
    for expression, place, at in _uses(problem) if watched else ():
        for call, in_use in dict.fromkeys(_calls(expression, sympy.S.One)):
            if (name := call.table) not in watched - set(doubts):
                continue
            points, normals = _points(problem, place, at)
            values = evaluate(problem, [in_use, *call.args], points, solution, normals)
            for argument, knots, read in zip(call.args, call.knots, values[values[:, 0] > 0].T[1:]):
                low, high = float(knots[0]), float(knots[-1])
                excess = torch.maximum(low - read, read - high).nan_to_num()
                if (excess > MARGIN * (high - low)).any():
                    covered = as_text(argument, _LONGEST_ARGUMENT, problem.domain.names)
                    doubts[name] = (
                        f"The table {name} covers {covered} from"
                        f" {low:g} to {high:g}, but is read at {float(read[excess.argmax()]):.4g}."
                        " Check its units, or extend it. If its end values do hold there, write"
                        f' {name} = {{ file = "...", beyond = "constant" }}.'
                    )
    return list(doubts.values())


def _as_table(entry: object) -> Mapping[str, object]:
    return entry if isinstance(entry, Mapping) else {}


def _uses(problem: Problem) -> Iterator[tuple[sympy.Expr, Place | None, Mapping[str, float]]]:
    """Each expression, with its place (None for the region) and the coordinates that it fixes."""
    walls = uncovered(problem.domain, [])
    for equation in problem.equations:
        yield equation.written, None, {}
        if walls:  # where a field is often at its extreme
            yield equation.written, walls, {}
    for condition in problem.conditions:
        yield condition.residual, condition.place, {}
    yield from ((one_sided(each.residual), None, each.place.at) for each in problem.inner)
    yield from ((each.strength, None, each.place.at) for each in problem.sources)
    for quantity in read_quantities(problem).values():
        if quantity.kind != "derived":
            at = {a: v for a, v in quantity.at.items() if a != "t" or not quantity.history}
            yield quantity.expression, quantity.over, at
    for expression in read_shown(problem).expressions.values():
        yield expression, None, {}


def _calls(expression: sympy.Expr, in_use: sympy.Expr) -> Iterator[tuple[Interpolated, sympy.Expr]]:
    """The tables in `expression`, each with a function that is 1 where its branch is taken."""
    if not expression.has(Interpolated):
        return
    if isinstance(expression, Interpolated):
        yield expression, in_use
    uses = [in_use] * len(expression.args)
    if isinstance(expression, Where):
        uses[1:] = Where(expression.args[0], in_use, 0), Where(expression.args[0], 0, in_use)
    for part, use in zip(expression.args, uses, strict=True):
        yield from _calls(part, use)


def _points(
    problem: Problem, place: Place | None, at: Mapping[str, float]
) -> tuple[Tensor, Tensor | None]:
    domain, normals = problem.domain, None
    if place is None:
        points = domain.interior(_SAMPLES, Stream(0))
    else:
        points, normals = place.sample(_SAMPLES, Stream(0), balanced=True)
    if domain.timed:
        first, last = domain.bounds["t"]
        step = (last - first) / _INSTANTS
        points[:, -1] = first + step * ((points[:, -1] - first) / step).round()
    for axis, position in at.items():
        points[:, domain.coordinates.index(axis)] = position
    return (points[domain.contains(points)], None) if place is None else (points, normals)
