"""What a patchwork must satisfy, as formulas: in its boxes, on walls, and from box to box."""

from collections.abc import Mapping, Sequence

import attrs
import sympy
import torch

from pde_core.analysis.continuity import residuals_across
from pde_core.analysis.fluxes import Across
from pde_core.formulas import Formulas
from pde_core.inner import reversed_normal
from pde_core.language.operators import Slope, jumping_flux
from pde_core.problem import Equation, Problem
from pde_core.structure import space_order
from pde_core.symbols import Partial, coordinate, in_order, normal, partial, partials, variable
from pinn_solver.patchwork.rows.materials import Meeting, materials_of
from pinn_solver.patchwork.rows.point_sources import with_known_parts
from pinn_solver.patchwork.rows.two_sided import from_behind, held_back, is_far, mirrored, opposite

RATE = sympy.Symbol("[rate]", real=True)
"""The factor on the sequential correction."""


def given(number: int) -> sympy.Symbol:
    """A value that comes with each point: a measurement, or the end of the window before."""
    return sympy.Symbol(f"given[{number}]", real=True)


class Relations:
    """Some residuals. Each pair of one of them and a derivative that it holds is a term.

    On a surface they also hold the far side's derivatives, which have no terms here.
    """

    def __init__(
        self, problem: Problem, residuals: Sequence[sympy.Expr], memory: Sequence[sympy.Expr] = ()
    ) -> None:
        self.count, unknowns = len(residuals), [*map(variable, problem.unknowns)]
        residuals, memory = (
            [*map(materials_of(problem).sided, each)] for each in (residuals, memory)
        )
        residuals = [with_known_parts(problem, residual) for residual in residuals]
        corrected = [r + RATE * m for r, m in zip(residuals, memory)] or residuals
        self.terms = [(row, s) for row, each in enumerate(corrected) for s in _near(each)]
        self.symbols = _near(*corrected)
        self.orders = {s: tuple(map(s.axes.count, problem.coordinates)) for s in self.symbols}
        self.columns = {s: problem.fields.index(s.field) for s in self.symbols}
        slopes = [corrected[row].diff(symbol) for row, symbol in self.terms]
        self.values, self.slopes = Formulas(residuals), Formulas(slopes)
        self.memory = Formulas(memory)
        self.coefficients = slopes
        """The slopes as expressions."""
        self.by_unknowns = [Formulas(r.diff(name) for r in residuals) for name in unknowns]
        self.guards = Formulas(_guards(residuals, unknowns))
        self.linear = not any(each.has(Partial) for each in slopes)
        self.autonomous = not any(each.has(coordinate("t"), *unknowns) for each in slopes)
        self.term_rows = torch.tensor([row for row, _ in self.terms])
        self.term_fields = torch.tensor([self.columns[s] for _, s in self.terms])
        self.term_orders = torch.tensor([self.orders[s] for _, s in self.terms])


def _near(*residuals: sympy.Expr) -> list[Partial]:
    return in_order(opposite(s) if is_far(s) else s for s in partials(*residuals))


def _guards(residuals: Sequence[sympy.Expr], unknowns: Sequence[sympy.Symbol]) -> list[sympy.Expr]:
    """What a step must not take through zero: denominators, and unknown diffusivities."""
    powers = (power for each in residuals for power in each.atoms(sympy.Pow))
    guards = {p.base for p in powers if p.exp.is_negative and p.base.has(Partial, *unknowns)}
    leading = (r.diff(s) for r in residuals for s in partials(r) if len(s.axes) > 1)
    guards |= {each for each in leading if unknowns and each.has(*unknowns)}
    return sorted(guards, key=sympy.default_sort_key)


class System:
    """All the relations of a problem. `memory` is M for each equation, or empty."""

    def __init__(
        self,
        problem: Problem,
        variables: Mapping[sympy.Symbol, float],
        memory: Sequence[sympy.Expr] = (),
    ) -> None:
        self.problem, self.variables = problem, variables
        residuals = [equation.residual for equation in problem.equations]
        self.equations = Relations(problem, residuals, memory)
        self.conditions = {
            place: Relations(problem, [c.residual for c in problem.conditions if c.place is place])
            for place in dict.fromkeys(condition.place for condition in problem.conditions)
        }
        joins = [continuous_across(problem, axis) for axis in problem.coordinates]
        self.joins = [Relations(problem, each) if each else None for each in joins]
        self.handed: list[Partial] = joins[-1] if problem.domain.timed else []
        """What one window in time takes from the one before."""
        self.floating, flow = problem.floating_fields, problem.flow
        viscous = flow and space_order(residuals[flow.momentum[0]]) == 2
        self.pressure = problem.fields.index(flow.pressure) if flow and viscous else None
        self.velocity = [*map(problem.fields.index, flow.velocity)] if flow else []
        self.displacement = _displacement(problem)
        self.materials = materials_of(problem)
        self.spots = {
            place: Relations(problem, [c.residual for c in problem.inner if c.place is place])
            for place in dict.fromkeys(condition.place for condition in problem.inner)
            if place.level is None
        }
        self._meetings: dict[Meeting, tuple[Relations, Relations]] = {}
        parts = [self.equations, *self.conditions.values(), *filter(None, self.joins)]
        parts += self.spots.values()
        parts += [r for p in self.materials.places for r in self.at(Meeting(p.axis, ((p, 1),)))]
        self.linear = problem.is_linear and all(part.linear for part in parts)
        self.autonomous = all(part.autonomous for part in parts)

    def at(self, meeting: Meeting) -> tuple[Relations, Relations]:
        """What holds on a surface, as the sides behind and ahead of its normal see it."""
        if meeting not in self._meetings:
            problem, ways = self.problem, dict(meeting.places)
            normals = [*map(normal, problem.domain.space)]
            stated = [
                attrs.evolve(c, residual=reversed_normal(c.residual, normals)) if way < 0 else c
                for c in problem.inner
                if (way := ways.get(c.place))
            ]
            sources = [source for source in problem.sources if source.place in ways]
            axes = (*problem.domain.space, *filter(None, [meeting.axis]))
            residuals = [
                from_behind(held_back(self.materials.sided(residual), axes))
                for residual in residuals_across(Across(problem, meeting.axis), stated, sources)
            ]
            ahead = [*map(mirrored, residuals)]
            self._meetings[meeting] = Relations(problem, residuals), Relations(problem, ahead)
        return self._meetings[meeting]

    def pinning(self, *symbols: Partial) -> Relations:
        """That each of `symbols` has its `given` value."""
        return Relations(self.problem, [s - given(number) for number, s in enumerate(symbols)])


def continuous_across(problem: Problem, axis: str) -> list[sympy.Expr]:
    """The derivatives below the equations' highest, with a written flux in place of a slope."""
    symbols = partials(*(equation.residual for equation in problem.equations))
    joins: dict[Partial, sympy.Expr] = {}
    for symbol in symbols:
        lower = (partial(symbol.field, axis * order) for order in range(symbol.axes.count(axis)))
        joins |= {each: each for each in lower}
    for equation in problem.equations if axis != "t" else ():
        if (flux := _flux(problem, equation, axis)) is not None:
            depth = axis * (space_order(equation.residual) - 1)
            held = (s for s in partials(flux) if s.axes == depth and joins.get(s) == s)
            if replaced := next(held, None):
                joins[replaced] = held_back(flux, (axis,))
    return list(joins.values())


def _flux(problem: Problem, equation: Equation, axis: str) -> sympy.Expr | None:
    """What the equation conserves across `axis`, if it is written as the slope of something."""
    written, order = equation.written, space_order(equation.residual)
    inners = (slope.args[0] for slope in written.atoms(Slope) if slope.args[1].name == axis)
    conserved = order == 2 and any(symbol.axes == axis for symbol in partials(*inners))
    if order > 2 or not (conserved or axis in jumping_flux(written)):
        return None
    return Across(problem, axis).fluxes(equation)[0]


def _displacement(problem: Problem) -> list[int]:
    """The components of an elastic body's, one for each axis: u_xy stands beside v_yy."""
    sheared = set()
    for equation in problem.equations:
        seconds = [s for s in partials(equation.residual) if len(s.axes) == 2 and "t" not in s.axes]
        if len({symbol.field for symbol in seconds}) > 1:
            sheared |= {symbol.field for symbol in seconds if len(set(symbol.axes)) == 2}
    whole = len(sheared) == len(problem.domain.space) and not problem.flow
    return sorted(map(problem.fields.index, sheared)) if whole else []
