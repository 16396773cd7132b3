"""Does an answer obey its file? Each condition at its own place, and each equation's balance.

A method that missed a narrow heater converges well, to the answer of another problem.
"""

import functools
import math
from collections.abc import Iterator

import attrs
import numpy as np
import sympy
import torch
from torch import Tensor

from pde_core.analysis.blurring import is_switch
from pde_core.analysis.continuity import residuals_across, surfaces_of
from pde_core.analysis.features import Features
from pde_core.analysis.fluxes import Across, nesting, with_bends
from pde_core.analysis.given import prescribes
from pde_core.analysis.singular_parts import point_sources
from pde_core.analysis.travelling import has_narrow_waves
from pde_core.formulas import evaluate
from pde_core.geometry import uncovered
from pde_core.geometry.arrays import Floats, lattice
from pde_core.inner import Jump, one_sided
from pde_core.language.integrals import integrals_in
from pde_core.language.operators import Slope
from pde_core.running import OnGrid, Solution, frames_of
from pde_core.scaling import find_scales
from pde_core.statement import Condition, Equation, Problem
from pde_core.structure import MOST_TERMS, expanded_terms
from pde_core.symbols import Partial, Where, coordinate, normal, partial, partials
from pde_core.terms import Term, divergence_form, summands
from pde_core.verdict.inner_rules import inner_rule, is_measurable
from pde_core.verdict.norm import Probes, carries_shocks
from pde_core.verdict.quadrature import Rule, instants, interior_rule, sharp_levels, surface_rule

_INSTANTS = (256, 8, 4, 3)
"""The times at which to look, by the number of space dimensions."""

_MORE_INSTANTS, _JITTERS = 4, 3
"""For a front on a grid: the factor on those, and the standard errors that a leak must exceed."""

_STILL = 1e-3
"""A field is taken to vary by at least this share of what its problem leads one to expect."""

_LEAST_FLOW = 1e-3
"""Where nothing flows, this share of what the field's variation could drive stands in."""


@attrs.frozen(eq=False, slots=False)
class Audit:
    problem: Problem
    solution: Solution
    features: Features
    instants: int = 1
    """How many times the usual number."""

    def misfit(self, condition: Condition) -> float:
        """The mean residual at its place, over what its terms amount to there."""
        problem, place = self.problem, condition.place
        if not place.initial:
            rule = surface_rule(place, self.features, True, self._levels)
            return self._misfit(condition.residual, rule, None)
        if not self._remembers(partials(condition.residual)):
            return 0.0
        rule = interior_rule(problem.domain, self.features, {}, True, self._levels)
        rule = attrs.evolve(rule, weights=rule.weights * place.holds("initial", rule.points))
        return self._misfit(condition.residual, rule, problem.domain.bounds["t"][0])

    def inner_misfits(self) -> Iterator[tuple[str, float]]:
        """The same for what is said of places inside the domain, each with its name."""
        problem = self.problem
        owed = [(f"'{c.text}' ({c.place.name})", c.residual, c.place) for c in problem.inner]
        for surface in surfaces_of(problem):
            across = Across(problem, surface.place.axis)
            left = residuals_across(across, surface.stated, surface.sources)
            # What a support takes up is not among them.
            loaded = (r for r in left[: len(left) - len(surface.stated)] if not isinstance(r, Jump))
            owed += [("a source delta(...)", each, surface.place) for each in loaded]
        for name, residual, place in owed:
            rule = inner_rule(place, problem.domain, self.features, True, self._levels)
            if not len(rule.points):
                yield f"{name}, which has no points,", math.inf
                continue
            misfit = self._misfit(with_bends(residual, place), rule, place.at.get("t"))
            if len(set(place.at) - {"t"}) > 1:
                name += ", where a point can fix a free level but bear no load,"
            yield name, misfit

    def _misfit(self, stated: sympy.Expr, rule: Rule, moment: float | None) -> float:
        problem, (times, shares) = self.problem, self._moments
        if moment is not None:
            times, shares = np.array([moment]), shares.new_ones(1)
        weights = torch.outer(shares, rule.weights / rule.weights.sum()).flatten()
        symbols = partials(stated)
        expressions = [stated, *symbols, *map(one_sided(stated).diff, symbols)]
        found = rule.values(problem, expressions, self.solution, times).nan_to_num(0, 0, 0)
        residual, values, slopes = found.flatten(0, -2).split([1, len(symbols), len(symbols)], 1)
        means = {name: self._probes.weights @ each for name, each in self._probed.items()}
        levels = values.new_tensor([0.0 if s.axes else means[s.field] for s in symbols])
        typical = values.new_tensor([*map(self._variation, symbols)])
        sizes = torch.maximum(weights @ (values - levels).abs(), typical)
        amount = float(weights @ slopes.abs() @ sizes)
        if jumps := sorted(stated.atoms(Jump), key=sympy.default_sort_key):
            terms = [stated.xreplace({jump: 2 * jump}) - stated for jump in jumps]
            found = rule.values(problem, terms, self.solution, times).nan_to_num(0, 0, 0)
            amount += float(weights @ found.flatten(0, -2).abs().sum(1))
        return float(weights @ residual[:, 0].abs()) / amount if amount else 0.0

    def imbalance(self, equation: Equation, allowed: float) -> float | None:
        """The net of what crosses the boundary, is made and is stored, over half their gross.

        What another quadrature does not confirm is left out. None if there is no balance to take.
        """
        parts = balance_terms(self.problem, equation)
        if (
            parts is None
            or not self._has_rules(equation)
            or self._torn & {s.field for s in partials(*parts[1])}
        ):
            return None
        nets, gross = self._balance(equation, *parts, rough=True)
        if (leak := float(abs(nets).sum())) > allowed * gross / 2:
            rough_nets, (nets, gross) = nets, self._balance(equation, *parts, rough=False)
            unsure = 2 * float(abs(nets - rough_nets).sum()) + self._switching(parts[0], allowed)
            leak = max(float(abs(nets).sum()) - unsure, 0.0)
        if leak > allowed * gross / 2 and self._jitters:
            many = attrs.evolve(self, instants=_MORE_INSTANTS)
            nets, gross = many._balance(equation, *parts, rough=True)
            jitter = float(nets.diff().square().sum() / 2) ** 0.5
            leak = max(abs(float(nets.sum())) - _JITTERS * jitter, 0.0)
        return 2 * leak / gross if gross else 0.0

    @property
    def _jitters(self) -> bool:
        """Whether a front crosses cells. What is stored at an instant then depends on where in its
        cell the front lies, and only the balance over the whole time says anything."""
        return isinstance(self.solution, OnGrid) and carries_shocks(self.problem)

    def _has_rules(self, equation: Equation) -> bool:
        """There is none on the zeros of a formula, or for the corner forces of a stepped plate."""
        stepped = nesting(equation.written) > 1 and len(self.problem.domain.space) > 1
        # A slug or a jump on its way stores all within a width that no rule for a whole run sees.
        if isinstance(self.solution, OnGrid) and has_narrow_waves(self.problem, self.features):
            return False
        return not stepped and all(map(is_measurable, self.problem.inner_places))

    def _switching(self, terms: list[sympy.Expr], share: float) -> float:
        """What switches could add, were the fields off by `share`. A state may slide along one."""
        switches = {each for term in terms for each in term.atoms(Where) if is_switch(each)}
        values = partials(*(each.args[0] for each in switches))
        if not values:
            return 0.0
        total, (times, shares) = sympy.Add(*terms), self._moments
        sides = []
        for sign in (1, -1):
            off = {value: value + sign * share * self._variation(value) for value in values}
            moved = {each: Where(each.args[0].xreplace(off), *each.args[1:]) for each in switches}
            sides.append(total.xreplace(moved))
        rule = interior_rule(self.problem.domain, self.features, {}, True)
        gaps = rule.values(self.problem, [sides[0] - sides[1]], self.solution, times)[..., 0].abs()
        return float((shares * (gaps.nan_to_num(0, 0) @ rule.weights)).sum())

    def _balance(
        self, equation: Equation, inner: list[sympy.Expr], outer: list[sympy.Expr], rough: bool
    ) -> tuple[Tensor, float]:
        """The net at each moment, and the gross of them all."""
        problem, domain = self.problem, self.problem.domain
        levels, weight = self._levels, _ring(problem) * _conserving_factor(equation)
        parts = [(interior_rule(domain, self.features, {}, rough, levels), inner)]
        if outer and domain.space and (walls := uncovered(domain, [])):
            parts.append((surface_rule(walls, self.features, rough, levels), outer))
        # What a flux gains on a surface is checked there, and here taken as it is found.
        gains = [(s.place, [-Jump(term) for term in outer]) for s in surfaces_of(problem)]
        own = (s for s in point_sources(problem) if problem.equations[s.equation] == equation)
        for place, terms in (*gains, *((s.place, [weight * s.strength]) for s in own)):
            if terms and place.axis != "t":
                parts.append((inner_rule(place, domain, self.features, rough, levels), terms))
        times, shares = self._moments
        nets, gross = torch.zeros_like(shares), 0.0
        for rule, terms in parts:
            values = rule.values(problem, terms, self.solution, times).nan_to_num(0, 0, 0)
            nets += shares * (values.sum(-1) @ rule.weights)
            gross += float((shares * (values.abs().sum(-1) @ rule.weights)).sum())
        symbols = partials(equation.residual)
        changes = [weight * equation.residual.diff(s) * self._variation(s) for s in symbols]
        typical = evaluate(problem, changes, self._probes.points, self.solution).abs().nanmedian(0)
        least = _LEAST_FLOW * domain.volume * float(typical.values.nan_to_num(0, 0).sum())
        return nets, max(gross, least)

    def _remembers(self, symbols: list[Partial]) -> bool:
        """A field with no rate has no start of its own, and that of a flow loses its divergence."""
        orders = self.problem.time_orders
        projected = flow.velocity if (flow := self.problem.flow) else ()
        return any(orders[s.field] and s.field not in projected for s in symbols)

    def _variation(self, symbol: Partial) -> float:
        """The size that a field's variation, or a derivative, has over the whole domain."""
        return self._spreads[symbol.field] / math.prod(self.features[a].length for a in symbol.axes)

    @functools.cached_property
    def _levels(self) -> tuple[sympy.Expr, ...]:
        return sharp_levels(self.problem, self.solution)

    @functools.cached_property
    def _moments(self) -> tuple[Floats | None, Tensor]:
        """Times, with the share of the duration that each stands for."""
        if not self.problem.domain.timed:
            return None, torch.ones(1, dtype=torch.float64)
        time = self.features["t"]
        count = self.instants * _INSTANTS[min(len(self.problem.domain.space), 3)]
        times = instants(time, count, frames_of(self.solution))
        shares = np.diff([time.low, *(times[1:] + times[:-1]) / 2, time.high]) / time.length
        return times, torch.from_numpy(shares)

    @functools.cached_property
    def _probes(self) -> Probes:
        times = self._moments[0]
        frames = () if times is None else (self.features["t"].low, *times)
        return Probes.of(self.problem.domain, self.features, frames, 1024)

    @functools.cached_property
    def _probed(self) -> dict[str, Tensor]:
        return self._probes.read(self.solution, self.problem.fields)

    @functools.cached_property
    def _spreads(self) -> dict[str, float]:
        problem, weights = self.problem, self._probes.weights
        expected = find_scales(problem).sizes
        spreads = {
            field: max(float(weights @ (v - weights @ v).square()) ** 0.5, _STILL * expected[field])
            for field, v in self._probed.items()
        }
        if flow := problem.flow:
            spreads |= dict.fromkeys(flow.velocity, max(spreads[name] for name in flow.velocity))
        if eigen := problem.eigen:  # a field that one mode all but lacks has its size in others
            count = len(eigen.one.fields)
            for alike in (problem.fields[first::count] for first in range(count)):
                spreads |= dict.fromkeys(alike, max(spreads[name] for name in alike))
        return spreads

    @functools.cached_property
    def _torn(self) -> set[str]:
        """Fields whose given values jump along the boundary. Their flux there is infinite."""
        torn = set()
        for field, values in _prescribed_around_corners(self.problem, self.features, self.solution):
            gaps = values.nan_to_num(-math.inf).amax(1) - values.nan_to_num(math.inf).amin(1)
            if gaps.max() > 0.01 * self._spreads[field]:
                torn.add(field)
        flow = self.problem.flow
        return torn | set(flow.velocity) if flow and torn & set(flow.velocity) else torn


def _prescribed_around_corners(
    problem: Problem, features: Features, solution: Solution
) -> Iterator[tuple[str, Tensor]]:
    """By field, `(corners, k)`: the values given just beside each corner and edge, or else NaN."""
    domain = problem.domain
    axes = [features[axis] for axis in domain.space]
    if len(axes) not in (2, 3):
        return
    corners = lattice(
        *(np.array([a.low, *a.edges[:16], (a.low + a.high) / 2, a.high]) for a in axes)
    )
    steps = lattice(*(np.array([-1e-9, 0, 1e-9]) * a.length for a in axes))
    near = torch.from_numpy((corners[:, None] + steps).reshape(-1, len(axes)))
    low, high = near.new_tensor([(a.low, a.high) for a in axes]).T
    rule = Rule(near.clamp(low, high), near.new_ones(len(near)))
    sides = [f"{axis}_{end}" for end in ("min", "max") for axis in domain.space]
    on_side = dict(zip(sides, torch.cat([rule.points == low, rule.points == high], 1).T))
    given: dict[str, list[Tensor]] = {}
    for condition in problem.conditions:
        if (value := prescribes(condition)) and not value[1].has(*map(normal, domain.space)):
            found = rule.values(problem, [value[1]], solution, domain.bounds.get("t", (None,))[-1])
            for piece in set(condition.place.pieces) & set(sides):
                holds = on_side[piece] & condition.place.holds(piece, rule.points)
                values = found[:, 0].where(holds, math.nan).view(len(corners), -1)
                given.setdefault(value[0], []).append(values)
    yield from ((field, torch.cat(parts, 1)) for field, parts in given.items())


def _ring(problem: Problem) -> sympy.Expr:
    return coordinate("x") if problem.domain.axisymmetric else sympy.S.One


def _conserving_factor(equation: Equation) -> sympy.Expr:
    """What makes an equation a balance again, as r² does for u_t = (r² u_r)_r / r²."""
    terms = (body.as_independent(Slope) for _, body in summands(equation.written))
    factors = {factor for factor, rest in terms if isinstance(rest, Slope)}
    return 1 / factors.pop() if len(factors) == 1 and not partials(*factors) else sympy.S.One


def balance_terms(
    problem: Problem, equation: Equation
) -> tuple[list[sympy.Expr], list[sympy.Expr]] | None:
    """Integrands over the region and over its boundary, which by Gauss's theorem sum to zero."""
    # `verdict.integrals` checks an equation with an integral, at far fewer points.
    if expanded_terms(equation.written) > MOST_TERMS or integrals_in(equation.written):
        return None
    ring, factor = _ring(problem), _conserving_factor(equation)
    written = sympy.Add(*(number * factor * body for number, body in summands(equation.written)))
    inner, outer = [sympy.S.Zero], []
    for term in divergence_form(written, problem.domain.space):
        if not term.axes and isinstance(term.body, Partial) and term.body.axes.strip("t"):
            term = Term(
                term.factor, term.body.axes[0], partial(term.body.field, term.body.axes[1:])
            )
        if not term.axes:
            inner.append(ring * term.expanded)
            continue
        flux = Term(term.factor, term.axes[1:], term.body).expanded
        outer.append(ring * flux * normal(term.axes[0]))
        inner.append(-flux * ring.diff(coordinate(term.axes[0])))
    return inner, outer
