"""What a network sees beside the state: the parameters, the geometry and the forcing."""

from collections.abc import Callable, Iterator, Sequence

import sympy
import torch
from torch import Tensor

from inc_hybrid.hybrid.cases import Case, Cases
from inc_hybrid.networks.corrector import Surroundings, width_shares
from pde_core import Form, Partial, Problem, coordinate, normal
from pde_solvers.grids.pointwise import TIME, Pointwise, stacked
from pde_solvers.stepping import Cells, Options, Staggered

Seen = Callable[[float | Tensor], Surroundings]
"""At a time."""

_MOST_TERMS = 8
_STRETCHING = 4.0
"""Cells that are a quarter wider than in the middle case give an input of about one."""


def given_terms(problem: Problem) -> list[sympy.Expr]:
    """The sources and coefficients that vary, and the wall values that change or are random."""
    space = problem.domain.space
    changing = [TIME, *(symbol for draw in problem.random.values() for symbol in draw.symbols)]
    inside = (part for each in problem.equations for part in _without_fields(each.residual))
    walls = (each.residual for each in problem.conditions if not each.place.initial)
    on_walls = (part for each in walls for part in _without_fields(each))
    terms = [part for part in inside if part.has(*changing, *map(coordinate, space))]
    terms += [
        part for part in on_walls if part.has(*changing) and not part.has(*map(normal, space))
    ]
    return list(dict.fromkeys(terms))[:_MOST_TERMS]


def _without_fields(expression: sympy.Basic) -> Iterator[sympy.Expr]:
    """The largest parts that hold no field. Such terms of a sum count as one, and so do factors."""
    if not expression.has(Partial):
        yield from [expression] if isinstance(expression, sympy.Expr) else []
        return
    parts = expression.args
    if expression.is_Add or expression.is_Mul:
        parts, known = sympy.sift(parts, lambda part: part.has(Partial), binary=True)
        yield expression.func(*known)
    for part in parts:
        yield from _without_fields(part)


def surroundings(cases: Cases, case: Case, cells: Cells, informed: bool, options: Options) -> Seen:
    """Unless it is `informed`, a network sees the parameters alone."""
    grid = case.family.grid(cells)
    fixed = [torch.tensor(position) for position in cases.positions(case.values)]
    fixed += _geometry(cases, case, cells) if informed else []
    fixed = [each.to(options.device, torch.float32) for each in fixed]
    shares = width_shares(grid).to(options.device)
    numbers = {coordinate(name): sympy.Float(value) for name, value in case.values.items()}
    terms = [term.xreplace(numbers) for term in given_terms(cases.stated)] if informed else []
    if not terms:
        still = Surroundings(fixed, None, shares)
        return lambda _: still
    evaluation = Pointwise(terms).on(grid, grid.centres, options)

    def seen(time: float | Tensor) -> Surroundings:
        # A wall's formula need not be finite away from the wall.
        return Surroundings(fixed, stacked(evaluation({}, time), cells).nan_to_num(0, 0, 0), shares)

    return seen


def _geometry(cases: Cases, case: Case, cells: Cells) -> Sequence[Tensor]:
    """Where the fluid is, and how the cells between walls are stretched with the sizes."""
    found, middle = [], cases.middle.family.grid(cells)
    if isinstance(case.family, Staggered) and not cases.stated.domain.is_box:
        found.append(case.family.fluid(cells)[0].mean(0))
    if Form.SIZES in cases.stated.forms:
        for a, (own, usual) in enumerate(zip(case.family.grid(cells).axes, middle.axes)):
            if not own.periodic:
                stretching = _STRETCHING * (own.widths / usual.widths).log()
                found.append(middle.along(a, stretching).expand(cells))
    return found
