"""Global balances: what crosses the boundary against what is made or stored inside.

A residual is only seen at points. A leak between them, at a corner or a jump, still shows here.
"""

import sympy
import torch
from torch import Tensor

from pde_core.formulas import evaluate
from pde_core.geometry import Stream, uncovered
from pde_core.problem import Equation, Problem
from pde_core.running import Solution
from pde_core.scaling import Probe, Scales
from pde_core.structure import MOST_TERMS, expanded_terms
from pde_core.symbols import coordinate, normal, partial
from pde_core.terms import Term, divergence_form

_POINTS, _REPEATS = 2048, 4


def imbalances(problem: Problem, solution: Solution, scales: Scales) -> dict[int, float]:
    """By the number of each equation with a flux: its net over its gross, beyond sampling noise."""
    domain = problem.domain
    if not domain.space or not (walls := uncovered(domain, [])):
        return {}
    parts = {
        number: found
        for number, equation in enumerate(problem.equations, 1)
        if (found := _integrands(problem, equation))
    }
    if not parts:
        return {}
    inner, outer = ([each for part in parts.values() for each in part[side]] for side in (0, 1))
    integrals = []
    for repeat in range(_REPEATS):
        stream = Stream(0, repeat).child("balance")
        points, normals = walls.sample(_POINTS // 2, stream)
        inside = evaluate(problem, inner, domain.interior(_POINTS, stream), solution)
        across = evaluate(problem, outer, points, solution, normals)
        integrals.append((domain.volume * _means(inside), walls.measure * _means(across)))
    volumes, surfaces = (
        torch.stack(each).split([len(part[side]) for part in parts.values()], -1)
        for side, each in enumerate(zip(*integrals, strict=True))
    )
    found_by_number = {}
    for number, volume, surface in zip(parts, volumes, surfaces, strict=True):
        net, gross = torch.cat([volume, surface], -1).sum(-1).T
        # Where nothing flows, the gross is round-off, and the equation's own size stands in.
        typical = Probe(problem).magnitude(problem.equations[number - 1].residual, scales)
        radius = domain.bounds["x"][1] if domain.axisymmetric else 1
        least = 0.02 * typical * domain.volume * radius
        beyond = (net.mean().abs() - 3 * net.std()).clamp(min=0)
        found_by_number[number] = float(beyond / gross.mean().clamp(min=least))
    return found_by_number


def _means(values: Tensor) -> Tensor:
    """`(2, columns)`: of the values, and of their sizes."""
    return torch.stack([values.nanmean(0), values.abs().nanmean(0)])


def _integrands(
    problem: Problem, equation: Equation
) -> tuple[list[sympy.Expr], list[sympy.Expr]] | None:
    """Over the region, and over its boundary. By the divergence theorem they sum to zero."""
    if expanded_terms(equation.written) > MOST_TERMS:
        return None
    weight = coordinate("x") if problem.domain.axisymmetric else sympy.S.One
    inner, outer = [sympy.S.Zero], []
    for term in divergence_form(equation.written, problem.domain.space):
        axes = term.axes + getattr(term.body, "axes", "").strip("t")
        if not term.axes and axes:  # a bare derivative that no rule pulled out
            term = Term(term.factor, axes[0], partial(term.body.field, term.body.axes[1:]))
        if not term.axes:
            inner.append(weight * term.expanded)
            continue
        flux = Term(term.factor, term.axes[1:], term.body).expanded
        outer.append(weight * flux * normal(term.axes[0]))
        inner.append(-flux * weight.diff(coordinate(term.axes[0])))
    return (inner, outer) if outer else None
