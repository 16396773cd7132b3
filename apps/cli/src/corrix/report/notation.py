"""A problem as it was understood, written back in the notation of problem files."""

import sympy

from pde_core import Problem
from pde_core.language.integrals import SKETCH
from pde_core.language.notation import as_text

_LONGEST = 400


def equation(problem: Problem, residual: sympy.Expr) -> str:
    residual = residual.xreplace({SKETCH: sympy.S.Zero})
    return f"{as_text(residual, _LONGEST, problem.domain.names)} = 0"


def understood(problem: Problem) -> list[str]:
    """The domain, and the equations and conditions with definitions and operators worked out."""
    domain = problem.domain
    spans = [
        f"{domain.names[axis]} in [{low:g}, {high:g}]"
        + (" (periodic)" if axis in domain.periodic else "")
        for axis, (low, high) in domain.bounds.items()
    ]
    spans += [] if domain.is_box else [f"region {problem.document['domain'].get('region')}"]
    lines = [f"fields: {', '.join(problem.fields)}", f"domain: {', '.join(spans)}"]
    for number, item in enumerate(problem.equations):
        terms = (source.term for source in problem.sources if source.equation == number)
        lines.append(f"equation: {equation(problem, sympy.Add(item.residual, *terms))}")
    stated = [(c.place.name, c.residual) for c in problem.conditions]
    stated += [(c.place.name, c.residual) for c in problem.inner]
    stated += [("constraint", each.residual) for each in problem.constraints]
    return lines + [f"{place}: {equation(problem, residual)}" for place, residual in stated]
