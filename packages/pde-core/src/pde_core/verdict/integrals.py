"""Integrals of an answer, on rules that owe nothing to its method, and the checks on them."""

import functools
from collections.abc import Iterator, Mapping, Sequence

import attrs
import sympy
import torch
from torch import Tensor

from pde_core.analysis.features import Features, find_features, with_expressions
from pde_core.analysis.grading import Grading
from pde_core.analysis.integration import Integration, Rules, fixed_parts
from pde_core.analysis.sketches import held_along
from pde_core.formulas import evaluate
from pde_core.geometry import Stream
from pde_core.language.integrals import SKETCH, IntegralSymbol, integrals_in
from pde_core.running import Solution, variables_of
from pde_core.statement import Equation, Problem
from pde_core.symbols import Partial, partials, variable
from pde_core.verdict.quadrature import interior_rule, sharp_levels

_PANELS, _ROUGH_PANELS, _MOST_PANELS, _ORDER = 40, 27, 200, 6
_NODES = 1 << 19
"""About so many nodes are held at once."""

_POINTS, _POINTS_IN_A_REGION = 64, 8
"""At which an equation or a constraint is checked; the second where each takes a whole region."""

_EQUATION_SLACK = 5
"""Derivatives are less accurate than fields, so an equation may miss by so many tolerances."""


@attrs.frozen(eq=False, slots=False)
class Integrated:
    """`solution`, with the values of integrals too. `rough` takes another, coarser quadrature."""

    problem: Problem
    solution: Solution
    rough: bool = False

    @property
    def variables(self) -> Mapping[sympy.Symbol, float]:
        return variables_of(self.solution)

    def partials(self, points: Tensor, wanted: Sequence[Partial]) -> dict[Partial, Tensor]:
        return self.solution.partials(points, wanted)

    def integral(self, points: Tensor, wanted: IntegralSymbol, gross: bool = False) -> Tensor:
        domain, rules = self.problem.domain, self._rules(wanted)
        shared = not set(wanted.varies) & set(domain.space)
        # Points that differ only along the integral's own axes share their nodes.
        if shared or set(wanted.varies) <= set(wanted.axes):
            chunks: Sequence[Tensor] = [points]
        else:
            chunks = points.split(_NODES // (_ORDER * _MOST_PANELS))
        found = (Integration(wanted, each, domain, rules, self.variables) for each in chunks)
        return torch.cat([each(self._read, gross) for each in found])

    def _read(self, integration: Integration) -> dict[sympy.Symbol, Tensor]:
        nodes = integration.nodes
        numbers = {symbol: nodes.new_tensor(value) for symbol, value in self.variables.items()}
        return numbers | self.partials(nodes, partials(integration.integral.density))

    def _rules(self, integral: IntegralSymbol) -> Rules:
        domain, features = self.problem.domain, self._features(integral)
        least = _ROUGH_PANELS if self.rough else _PANELS
        gradings = {axis: Grading(own, least, 1.0) for axis, own in features.items()}

        @functools.cache
        def region() -> tuple[Tensor, Tensor]:
            levels = sharp_levels(self.problem, self.solution)
            rule = interior_rule(domain, features, {}, self.rough or domain.timed, levels)
            return rule.points, rule.weights

        panels = {
            axis: each.faces(min(each.cells, _MOST_PANELS)) for axis, each in gradings.items()
        }
        return Rules(panels, _ORDER, region)

    def _features(self, integral: IntegralSymbol) -> Features:
        numbers = {symbol: sympy.Float(value) for symbol, value in self.variables.items()}
        own = [part.xreplace(numbers) for part in fixed_parts(integral)]
        problem = self.problem
        return with_expressions(find_features(problem, self.variables), problem.domain, own)


def integrated(
    problem: Problem, solution: Solution, expressions: Sequence[sympy.Expr], rough: bool = False
) -> Solution:
    """`solution`, able to give any integrals that `expressions` hold."""
    return Integrated(problem, solution, rough) if integrals_in(*expressions) else solution


def unmet_integrals(problem: Problem, solution: Solution, tolerance: float) -> Iterator[str]:
    """A sentence for each constraint that is missed, and each equation with an integral."""
    answer = Integrated(problem, solution)
    for constraint in problem.constraints:
        if not (misfit := _misfit(answer, constraint)) <= tolerance:
            yield (
                f"The answer misses the constraint '{constraint.text}' by {misfit:.1%}."
                " Each constraint needs an unknown, or a free level, that can meet it."
            )
    for number, equation in enumerate(problem.equations, 1):
        nonlocal_ = integrals_in(equation.residual)
        if nonlocal_ and not (misfit := _misfit(answer, equation)) <= _EQUATION_SLACK * tolerance:
            yield f"With its integrals taken afresh, equation {number} is off by {misfit:.1%}."


def _misfit(answer: Integrated, equation: Equation) -> float:
    """The median residual, which a singular point does not move, over the size of the terms."""
    problem, residual = answer.problem, equation.residual.xreplace({SKETCH: sympy.S.Zero})
    integrals, fields = integrals_in(residual), partials(residual)
    count = _POINTS if fields or held_along(residual) else 1
    if any(len(each.axes) > 1 and "t" in each.varies for each in integrals):
        count = min(count, _POINTS_IN_A_REGION)
    points = problem.domain.interior(count, Stream(0))
    given = {each: answer.integral(points, each) for each in integrals}
    numbers = [*fields, *map(variable, problem.unknowns)]
    terms = [residual, *(s * residual.diff(s) for s in numbers), *map(residual.diff, integrals)]
    found = evaluate(problem, terms, points, answer.solution, given=given).abs()
    for column, each in enumerate(integrals, 1 + len(numbers)):
        found[:, column] *= answer.integral(points, each, gross=True)
    missed, size = float(found[:, 0].median()), float(found[:, 1:].sum(1).nanmean())
    return missed / max(size, missed) if missed else 0.0
