"""Derivatives of steps, whose deltas are lost when an expression is worked out.

Where `level` = 0, the sum Σ aᵢ ∂ᵢEᵢ holds the term Σ aᵢ [Eᵢ] ∂ᵢ(level) δ(level), in which [E] is
the jump of E. That sum is measured on each such surface. So a kink has none, nor has the
divergence of a flux whose normal part is continuous.
"""

from collections.abc import Iterator, Mapping

import attrs
import sympy
import torch
from torch import Tensor

from pde_core.formulas import Formulas, located_values
from pde_core.geometry import Place, Stream
from pde_core.inner import Delta
from pde_core.language.operators import Slope, expanded, stays_nested
from pde_core.statement import Problem
from pde_core.symbols import AXES, Where, coordinate, differentiate, partials, variable

_SAMPLES = 256
_NEWTON_STEPS = 60
"""Towards a tiny circle each step halves the distance, so this reaches one of any size."""
_NEAR, _FARTHER, _WIDE = 1e-11, 1e-8, 0.1
"""Distances from a surface, as shares of the domain or of a field. A jump is the same at the first
two, which a steep slope is not, and is weighed against the change over the third."""
_NEGLIGIBLE = 1e-4
"""Of that change. Branches whose constants were rounded miss each other by about this much."""
_ROUND_OFF = 1e-12

_State = dict[sympy.Symbol, Tensor]


@attrs.frozen
class Step:
    """`inner` jumps where `level` is zero, and is differentiated along `axis`."""

    inner: sympy.Expr
    axis: str
    level: sympy.Expr


def lost_steps(
    problem: Problem, verbatim: sympy.Expr, place: Place | None = None, outermost: bool = True
) -> Iterator[Step]:
    """Those of an expression from a `verbatim` scope, at `place` or else inside the domain.

    The outermost derivative of a flux is kept as a `Slope`, and so loses nothing. Nor does one
    that stays nested in it.
    """
    lost: dict[Slope, sympy.Expr] = {}
    verbatim = verbatim.xreplace(dict.fromkeys(verbatim.atoms(Delta), sympy.S.Zero))
    for slope in _outermost_slopes(verbatim):
        nested = outermost and place is None and stays_nested(slope.args[0], _worked_out(slope))
        yield from lost_steps(problem, slope.args[0], place, nested)
        inner, axis = _worked_out(slope.args[0]), slope.args[1].name
        if not (outermost and isinstance(problem.scope.operators.diff(inner, axis), Slope)):
            lost[slope] = inner
    marks = {slope: sympy.Dummy(real=True) for slope in lost}
    marked = _worked_out(verbatim.xreplace(marks))
    levels = {branch.args[0] for inner in lost.values() for branch in inner.atoms(Where)}
    for level in sorted(levels, key=sympy.default_sort_key):
        weights = [marked.diff(marks[s]) * differentiate(level, s.args[1].name) for s in lost]
        if (index := _jumping(problem, place, level, weights, list(lost.values()))) is not None:
            inner, axis = list(lost)[index].args
            yield Step(inner, axis.name, level)


def _outermost_slopes(expression: sympy.Basic) -> list[Slope]:
    if not expression.has(Where):
        return []
    if isinstance(expression, Slope):
        return [expression]
    return list(dict.fromkeys(s for part in expression.args for s in _outermost_slopes(part)))


def _worked_out(verbatim: sympy.Expr) -> sympy.Expr:
    return verbatim.replace(Slope, lambda *arguments: expanded(Slope(*arguments)))


def _jumping(
    problem: Problem,
    place: Place | None,
    level: sympy.Expr,
    weights: list[sympy.Expr],
    inners: list[sympy.Expr],
) -> int | None:
    """The index of the largest term of Σ weight · [inner] across `level`, unless the sum is 0."""
    if all(weight == 0 for weight in weights):
        return None
    start, normals = _arbitrary_state(problem, place, [level, *weights, *inners])
    root, across = _on_surface(problem, level, start)
    formulas = Formulas([level, *inners])

    def sides(distance: float) -> Tensor:
        """`(ahead and behind, 1 + inners, n)`"""
        moves = ({s: root[s] + way * distance * across[s] for s in across} for way in (1, -1))
        return torch.stack([torch.stack(formulas(root | move)) for move in moves])

    near = sides(_NEAR)
    crosses = (near[0, 0] > 0) & (near[1, 0] <= 0) & _belongs(problem, place, start, root, normals)
    near, farther, wide = near[:, 1:], sides(_FARTHER)[:, 1:], sides(_WIDE)[:, 1:]
    factors = torch.stack(Formulas(weights)(root))
    terms = factors * (near[0] - near[1])
    jump, rise = terms.sum(0).abs(), (factors * (farther[0] - farther[1])).sum(0).abs()
    change = (wide - near).abs().nan_to_num(posinf=0)
    noise = (factors.abs() * (_NEGLIGIBLE * change + _ROUND_OFF * near.abs()).sum(0)).sum(0)
    found = crosses & (jump > rise / 2) & (jump > noise)
    return int(terms[:, found].abs().sum(1).argmax()) if found.any() else None


def _arbitrary_state(
    problem: Problem, place: Place | None, expressions: list[sympy.Expr]
) -> tuple[_State, Tensor | None]:
    """Points of the place, at which fields take either sign and sizes from 0.01 to 1000."""
    normals = None
    if place is None:
        points = problem.domain.interior(_SAMPLES, Stream(0))
    else:
        points, normals = place.sample(_SAMPLES, Stream(0))
    generator = torch.Generator().manual_seed(0)
    state = located_values(problem.coordinates, points, normals)
    state |= problem.drawn(generator, _SAMPLES)
    state |= {variable(name): points.new_tensor(guess) for name, guess in problem.unknowns.items()}
    symbols = set().union(*(expression.free_symbols for expression in expressions)) - set(state)
    for symbol in sorted(symbols, key=sympy.default_sort_key):
        sign, size = torch.rand(2, _SAMPLES, generator=generator, dtype=torch.float64)
        state[symbol] = (sign - 0.25).sign() * 10 ** (5 * size - 2)
    return state, normals


def _on_surface(problem: Problem, level: sympy.Expr, start: _State) -> tuple[_State, _State]:
    """Roots of `level` by Newton's method, and the way up it, as long as the domain or the field.

    The fields move if the level has any, and otherwise the points do.
    """
    scales = {symbol: start[symbol].abs() for symbol in partials(level)} or {
        coordinate(axis): torch.full((_SAMPLES,), high - low, dtype=torch.float64)
        for axis, (low, high) in problem.domain.bounds.items()
        if axis in AXES
    }
    formulas = Formulas([level, *map(level.diff, scales)])
    lengths, root = torch.stack(list(scales.values())), dict(start)
    for _ in range(_NEWTON_STEPS):
        value, *slopes = formulas(root)
        gradient = torch.stack(slopes) * lengths
        size = gradient.square().sum(0).sqrt()
        moves = lengths * gradient / size * (value / size)
        root |= {symbol: root[symbol] - move for symbol, move in zip(scales, moves, strict=True)}
        if not ((value / size).abs() > _ROUND_OFF).any():
            break
    reach = (lengths + torch.stack([root[symbol].abs() for symbol in scales])) * gradient / size
    return root, dict(zip(scales, reach, strict=True))


def _belongs(
    problem: Problem, place: Place | None, start: _State, root: _State, normals: Tensor | None
) -> Tensor:
    """Which roots lie at the place. One on a wall, or at the last time, is outside the interior."""
    domain = problem.domain

    def points(state: Mapping[sympy.Symbol, Tensor]) -> Tensor:
        return torch.stack([state[coordinate(axis)] for axis in domain.coordinates], 1)

    found = points(root).nan_to_num(0, 0, 0)
    moved, belongs = found - points(start), domain.contains(found)
    if domain.timed:
        first, last = domain.bounds["t"]
        belongs &= (first - _NEAR * (last - first) <= found[:, -1]) & (found[:, -1] < last)
    if place is not None and place.initial:
        belongs &= moved[:, -1] == 0
    elif normals is not None:
        return belongs & ((moved[:, : len(domain.space)] * normals).sum(1) == 0)
    if domain.space:
        belongs &= domain.distance(found) < -_NEAR * domain.body.size
    return belongs
