"""A problem as it was understood, written back in the notation of problem files."""

import sympy

from pde_core import Problem
from pde_core.language.notation import as_text

_LONGEST = 400


def equation(problem: Problem, residual: sympy.Expr) -> str:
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
    lines += [f"equation: {equation(problem, item.residual)}" for item in problem.equations]
    return lines + [
        f"{item.place.name}: {equation(problem, item.residual)}" for item in problem.conditions
    ]
