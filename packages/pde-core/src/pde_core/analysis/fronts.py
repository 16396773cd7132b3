"""Diffusion that makes fronts: melting, wetting and flow in a porous medium."""

import functools
import itertools
import math
from collections.abc import Iterator, Mapping
from typing import Protocol, runtime_checkable

import sympy
import torch

from pde_core.analysis.elimination import eliminate
from pde_core.analysis.features import Features
from pde_core.analysis.given import pulled_towards, typical_variables
from pde_core.analysis.grading import Span
from pde_core.formulas import Formulas, located_values
from pde_core.geometry import Stream
from pde_core.geometry.arrays import Floats
from pde_core.running import Solution
from pde_core.statement import Problem
from pde_core.symbols import Partial, Where, partial, partials
from pde_core.terms import substituted

_CONTRAST = 50
"""A conductivity or a capacity that changes by this factor with the field makes a front."""

_PLACES, _VALUES, _BEYOND = 8, 1 << 13, 0.01
"""It is read at some places, for many values, which reach this share beyond any threshold."""

_MOST_BRANCHES = 64


@runtime_checkable
class WithFronts(Protocol):
    """A solution that may jump within any of its cells."""

    @property
    def front_faces(self) -> Mapping[str, Floats]:
        """Those of its cells, by axis. A solution with no front gives none."""


def with_fronts(features: Features, solution: Solution) -> Features:
    """`features`, and a panel for each cell: two coarser rules can misplace a front alike."""
    found = dict(features)
    for axis, faces in solution.front_faces.items() if isinstance(solution, WithFronts) else ():
        cells = (Span(low, high, high - low) for low, high in itertools.pairwise(faces.tolist()))
        found[axis] = found[axis].including(layers=cells)
    return found


def thresholds(formula: sympy.Expr, value: Partial) -> list[float]:
    """The values of a field at which `formula` may change branch, ascending.

    >>> u = partial("u")
    >>> thresholds(Where(1 - Where(u, u / 4, 0), u, 1), u)
    [0.0, 4.0]
    """
    levels = {each for test in formula.atoms(Where) for each in _branches(test.args[0])}
    straight = [
        each for each in levels if each.free_symbols == {value} and each.diff(value).is_number
    ]
    return sorted({float(-each.subs(value, 0) / each.diff(value)) + 0.0 for each in straight})


def _branches(node: sympy.Expr) -> Iterator[sympy.Expr]:
    tests = sorted(node.atoms(Where), key=sympy.default_sort_key)
    if not tests:
        yield node
    elif 2 ** len(tests) <= _MOST_BRANCHES:
        for branch in tests[0].args[1:]:
            yield from _branches(node.xreplace({tests[0]: branch}))


@functools.lru_cache(maxsize=8)
def diffuses_to_a_front(problem: Problem) -> bool:
    """Whether a diffusion in time all but stops at some of the values that its field takes."""
    if not problem.domain.timed:
        return False
    residuals = [equation.residual for equation in problem.equations]
    plain = [each for each in residuals if not any(symbol.axes for symbol in partials(each))]
    defined = eliminate([f for f in problem.fields if not problem.time_orders[f]], plain)
    for residual in (substituted(each, defined) for each in residuals):
        for symbol in partials(residual):
            if len(symbol.axes) == 2 and "t" not in symbol.axes:
                terms = (symbol, partial(symbol.field, "t"))
                formulas = [residual.diff(each) for each in terms]
                own = [each for each in formulas if partials(each) == [partial(symbol.field)]]
                if any(_contrast(problem, each) > _CONTRAST for each in own):
                    return True
    return False


def _contrast(problem: Problem, formula: sympy.Expr) -> float:
    """Of a function of one field, between its thresholds and the values that conditions give."""
    (value,), points = partials(formula), problem.domain.interior(1024, Stream(0))
    given = located_values(problem.coordinates, points)
    given |= {s: points.new_tensor(v) for s, v in typical_variables(problem).items()}
    if not formula.free_symbols <= {*given, value}:
        return 1.0
    marks = points.new_tensor(thresholds(formula, value))
    levels = [marks]
    for field, level in filter(None, map(pulled_towards, problem.conditions)):
        if field == value.field and level.free_symbols <= set(given):
            levels += Formulas([level])(given)
    known = torch.cat(levels)
    if not len(known := known[known.isfinite()]):
        return 1.0
    low, high = map(float, known.aminmax())
    reach = _BEYOND * (high - low or abs(high) or 1)
    values = torch.linspace(low, high, _VALUES, dtype=torch.float64)
    values = torch.cat([values, marks - reach, marks + reach, (marks[1:] + marks[:-1]) / 2])
    some = {s: each[:_PLACES] if each.ndim else each for s, each in given.items()}
    sizes = Formulas([formula])(some | {value: values[:, None]})[0].abs()
    most, least = sizes.nan_to_num(0, 0).amax(0), sizes.nan_to_num(math.inf).amin(0)
    return float((most / least).nan_to_num(1).max())
