"""Keep a steady solve on its own side of a pole. The roots beyond one are not physical."""

import sympy

from pde_core import Probe, Problem, Scales, Where, partials
from pde_core.terms import substituted

_NEAREST = 1e-6  # the least that a denominator may become, over what it is at the start
_USUAL = 0.5  # the same, on the states that are to show an equation's size


def magnitude(problem: Problem, scales: Scales, residual: sympy.Expr) -> float:
    """That of `Probe`, which a few states beside a pole would otherwise blow up."""
    return Probe(problem).magnitude(fenced(problem, scales, residual, _USUAL), scales)


def fenced(
    problem: Problem, scales: Scales, residual: sympy.Expr, nearest: float = _NEAREST
) -> sympy.Expr:
    """`residual`, with each polynomial denominator held just short of zero.

    Beyond a pole the residual is then large, and pushes straight back.
    """
    fences = {}
    for power in residual.atoms(sympy.Pow):
        base, symbols = power.base, partials(power.base)
        if power.exp.is_negative and symbols and base.is_polynomial(*symbols):
            start = Probe(problem)([substituted(base, problem.guess)], scales, {})[0]
            if (start > 0).all() or (start < 0).all():
                least = nearest * float(start[start.abs().argmin()])
                fences[power] = Where(base / least - 1, base, least) ** power.exp
    return residual.xreplace(fences)
