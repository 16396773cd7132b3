"""Lower what a file says of the inside of its domain: inner places, `jump`, `delta` and `inside`.

The equations lose their deltas, which become `Problem.sources`.
"""

import re
from collections.abc import Iterator, Mapping, Sequence

import attrs
import sympy

from pde_core.analysis.continuity import check_surfaces
from pde_core.analysis.singular_parts import singular_parts
from pde_core.analysis.steps import lost_steps
from pde_core.analysis.supports import counted, with_reactions
from pde_core.errors import ProblemError, located
from pde_core.forms import Form
from pde_core.geometry import Domain
from pde_core.inner import Delta, InnerCondition, InnerPlace, Jump, Source, reversed_normal
from pde_core.language.inner_places import read_inner, zeros_of
from pde_core.language.integrals import integrals_in
from pde_core.language.operators import Slope, expanded
from pde_core.language.shape_levels import Distance
from pde_core.statement import Equation, Problem
from pde_core.structure import space_order
from pde_core.symbols import SPACE, coordinate, normal, partials

_ONLY_INSIDE = (
    'jump(...) needs a place inside, such as "at x = 0.5" or a shape: as the key of a condition,'
    " or as the `over` of a quantity"
)
_ONLY_IN_EQUATIONS = "delta(...) belongs in an equation; here, write a narrow bump in its place"


def with_inner(problem: Problem, table: Mapping[str, Sequence[str]]) -> Problem:
    """`table` has the texts of the conditions at inner places, by key."""
    _refuse_idle_shapes(problem)
    for condition in problem.conditions:
        with located(f"conditions.{condition.place.name}"):
            refuse_inner_forms(condition.residual)
    for name, value in (*problem.exact.items(), *problem.guess.items()):
        with located(f"the given values of {name}"):
            refuse_inner_forms(value)
    equations, sources = [], list[Source]()
    for number, equation in enumerate(problem.equations):
        with located(f"equations: {equation.text!r}"):
            equations.append(_regular(problem, equation))
            sources += _sources(number, equation, problem.domain)
    inner: list[InnerCondition] = []
    for key, texts in table.items():
        with located(f"conditions.{key}"):
            inner += _conditions(problem, key, texts)
    problem = attrs.evolve(problem, equations=tuple(equations), sources=tuple(sources))
    problem = with_reactions(attrs.evolve(problem, inner=tuple(counted(problem, inner))))
    check_surfaces(problem)
    singular_parts(problem)
    used = {
        Form.INNER_PLACE: bool(inner),
        Form.JUMP: any(each.residual.has(Jump) for each in inner),
        Form.DELTA: bool(sources),
        Form.NESTED_JUMP: any(_inner_slopes(each.written) for each in equations),
        Form.FACETED_INSIDE: any(each.has(Distance) for each in problem.residuals),
    }
    return attrs.evolve(problem, forms=problem.forms | {form for form in used if used[form]})


def refuse_inner_forms(expression: sympy.Expr, on_a_surface: bool = False) -> None:
    if expression.has(Delta):
        raise ProblemError(_ONLY_IN_EQUATIONS)
    if expression.has(Jump) and not on_a_surface:
        raise ProblemError(_ONLY_INSIDE)


def _refuse_idle_shapes(problem: Problem) -> None:
    """With no region, shapes that nothing names were meant for one."""
    document, shapes = problem.document, problem.document.get("shapes", {})
    rest = [document[key] for key in document if key not in ("shapes", "title")]
    named = set(shapes) & set(re.findall(r"\w+", str(rest)))
    if shapes and "region" not in document["domain"] and not named:
        example = f"box - {next(iter(shapes))}"
        raise ProblemError(f'shapes: need a region in [domain], such as `region = "{example}"`')


def _inner_slopes(written: sympy.Expr) -> set[Slope]:
    return {inner for slope in written.atoms(Slope) for inner in slope.args[0].atoms(Slope)}


def _regular(problem: Problem, equation: Equation) -> Equation:
    """Without its deltas. Slopes stay nested only where there is a step under them."""
    if equation.written.has(Jump):
        raise ProblemError(_ONLY_INSIDE)
    gone = dict.fromkeys(equation.written.atoms(Delta), sympy.S.Zero)
    written = equation.written.xreplace(gone)
    nested = _inner_slopes(written)
    if not any(any(lost_steps(problem, slope, outermost=False)) for slope in nested):
        outer = written.atoms(Slope) if nested else ()
        written = written.xreplace({s: Slope(expanded(s.args[0]), s.args[1]) for s in outer})
    if not partials(residual := expanded(written) if gone else equation.residual):
        raise ProblemError("apart from delta(...), it says nothing about any field")
    return attrs.evolve(equation, residual=residual, written=written)


def _sources(number: int, equation: Equation, domain: Domain) -> Iterator[Source]:
    for deltas, strength in _by_deltas(equation.residual):
        levels, orders = map(list, zip(*(each.args for each in deltas), strict=True))
        places = zeros_of("delta(...)", levels, domain)
        if not places and not any(level.has(coordinate("t")) for level in levels):
            raise ProblemError(
                "delta(...) lies outside the domain, or its argument never changes sign there."
                " A point is a product, as in delta(x - a)*delta(y - b)"
            )
        for place in places:
            _check_source(place, max(orders), equation, domain)
            there = {coordinate(axis): sympy.Float(at) for axis, at in place.at.items()}
            scale = sympy.S.One
            for level, order in zip(levels, orders, strict=True) if place.at else ():
                slope = level.diff(*level.free_symbols)
                if not slope.xreplace(there) or (order and not slope.is_number):
                    raise ProblemError("write the argument of this delta as x - a")
                scale /= abs(slope.xreplace(there)) * slope**order
            yield Source(number, scale * strength, place, int(max(orders)))


def _by_deltas(residual: sympy.Expr) -> Iterator[tuple[tuple[Delta, ...], sympy.Expr]]:
    """Each product of deltas, with its factor."""
    while deltas := residual.atoms(Delta):
        delta = min(deltas, key=sympy.default_sort_key)
        marked = residual.xreplace({delta: (mark := sympy.Dummy(real=True))})
        factor, residual = marked.diff(mark), marked.xreplace({mark: sympy.S.Zero})
        if factor.has(mark) or factor == 0:
            raise ProblemError("delta(...) must be a plain factor: no power or function of it")
        yield from (((delta, *others), rest) for others, rest in _by_deltas(factor))
        if (alone := factor.xreplace(dict.fromkeys(factor.atoms(Delta), sympy.S.Zero))) != 0:
            yield (delta,), alone


def _check_source(place: InnerPlace, order: int, equation: Equation, domain: Domain) -> None:
    for axis, at in place.at.items():
        if axis == "t" and at == domain.bounds[axis][0]:
            raise ProblemError("an impulse at the start belongs in `initial`")
        if at in domain.bounds[axis]:
            raise ProblemError(
                f"delta(...) lies on the edge {domain.names[axis]} = {at:g}, where it is not clear"
                " how much of it counts. Write it as a condition there, or move the edge"
            )
    if "t" in place.at and len(place.at) > 1:
        raise ProblemError("a release at one place and instant is not taken; write a narrow bump")
    beam = place.axis in domain.space and space_order(equation.residual) > 2
    if order > (1 if beam else 0):
        raise ProblemError(
            "delta(...) may be differentiated once, for a moment on a beam or a plate. Write"
            " anything else as a condition with jump(...)"
        )


def _conditions(problem: Problem, key: str, texts: Sequence[str]) -> Iterator[InnerCondition]:
    normals = [*map(normal, SPACE)]
    for place, way in read_inner(key, problem.domain, problem.scope):
        for text in texts:
            for residual in map(expanded, problem.scope.residuals(text)):
                refuse_inner_forms(residual, on_a_surface=True)
                if integrals_in(residual):
                    raise ProblemError("this place takes no integral(...); use `constraints`")
                if residual.has(Jump) and place.level is None:
                    raise ProblemError("jump(...) needs a place with the domain on both its sides")
                if residual.has(*normals) and place.at and place.axis in (None, "t"):
                    raise ProblemError("this place has no normal (u_n, nx, ny, nz)")
                residual = residual if way > 0 else reversed_normal(residual, normals)
                if place.axis:
                    up = {each: sympy.Integer(each == normal(place.axis)) for each in normals}
                    residual = residual.xreplace(up)
                if not partials(residual):
                    raise ProblemError(f"{text!r} says nothing about any field")
                yield InnerCondition(text, residual, place)
