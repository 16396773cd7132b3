"""The key `show`: definitions to draw and export beside the fields.

show = ["von_mises", "heat_flux"]
"""

import attrs
import sympy

from pde_core.errors import ProblemError, located
from pde_core.language import algebra
from pde_core.language.complex_numbers import is_complex
from pde_core.language.inner_forms import refuse_inner_forms
from pde_core.language.integrals import integrals_in
from pde_core.language.operators import expanded
from pde_core.language.syntax import part_names
from pde_core.statement import Problem
from pde_core.symbols import SPACE, normal, partial

MAX_SHOWN = 64


@attrs.frozen
class Shown:
    expressions: dict[str, sympy.Expr]
    """By the name of their column. The components of a vector q are `q.x`, `q.y` and so on."""
    vectors: dict[str, tuple[str, ...]]
    """The columns of each vector that has one component for each space axis."""


def read_shown(problem: Problem) -> Shown:
    texts = problem.show if isinstance(problem.show, list) else [problem.show]
    shown = Shown({}, {})
    with located("show"):
        if not all(isinstance(text, str) for text in texts):
            raise ProblemError('list definitions in quotes, as in show = ["von_mises"]')
        if len(texts) > MAX_SHOWN:
            raise ProblemError(f"the limit is {MAX_SHOWN}")
        for text in (str(each).strip() for each in texts):
            if text in problem.scope.axes:
                raise ProblemError(f"'{text}' is a coordinate, which every output has already")
            if text not in (*problem.fields, *problem.complex_fields):
                with located(text[:40]):
                    _add(shown, problem, text)
    return shown


def fields_and_shown(problem: Problem) -> dict[str, sympy.Expr]:
    """All that pictures, `eval` and `export` hold, by name."""
    return {field: partial(field) for field in problem.fields} | read_shown(problem).expressions


def _add(shown: Shown, problem: Problem, text: str) -> None:
    domain = problem.domain
    value = problem.scope.value(text)
    if is_complex(value):
        for part in part_names(text):
            _add(shown, problem, part)
        return
    if not isinstance(value, tuple):
        parts = {text: value}
    elif any(isinstance(part, tuple) for part in value):
        raise ProblemError("this is a tensor. Define the components to show, or an invariant")
    elif len(value) == len(domain.space):
        parts = {f"{text}.{domain.names[axis]}": part for axis, part in zip(domain.space, value)}
        shown.vectors[text] = tuple(parts)
    else:
        parts = {f"{text}.{number}": part for number, part in enumerate(value, 1)}
    for name, part in parts.items():
        expression = algebra.checked(expanded(algebra.scalar(part)))
        if expression.has(*map(normal, SPACE)):
            raise ProblemError(
                "normals (u_n, nx, ny, nz) exist only on a boundary. Ask for it in [quantities]"
            )
        refuse_inner_forms(expression, False)
        if integrals_in(expression):
            raise ProblemError("it holds an integral. Make it a field, with an equation of its own")
        shown.expressions[name] = expression
