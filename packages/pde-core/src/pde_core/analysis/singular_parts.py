"""What a point or line source adds to the fields: the solution in an unbounded, uniform medium.

The rest is far smoother, and is all that a method has to find. With P the highest derivatives of
the equations, det P is a power Δᵏ of a Laplacian, and the part is adj P applied to the fundamental
solution of Δᵏ (Hörmander's method). That gives log r and 1/r, r² log r for a plate, Kelvin's
solution for a solid and the Stokeslet.
"""

import functools
import itertools
import math
from collections.abc import Iterator, Mapping, Sequence

import attrs
import sympy

from pde_core.errors import ProblemError, located
from pde_core.exponential_integral import E1
from pde_core.geometry import Domain
from pde_core.inner import Source
from pde_core.language.algebra import checked
from pde_core.statement import Problem
from pde_core.symbols import Partial, Where, coordinate, partial, partials, variable

ON_A_SOURCE = 1e-12
"""A point within this share of the coordinates' size of a source lies on it."""

_BESIDE = 1e-9
"""The share of an axis at which the material around a source is read."""

_CLEARANCE = 40
"""In units of what still counts as lying on a wall."""

_NOT_TAKEN = (
    "a point or line source needs equations whose highest derivatives are those of diffusion, or of"
    " an isotropic solid, plate or viscous flow. Write a narrow bump in its place"
)

_SQUARE = sympy.Symbol("[square]", positive=True)
"""Of the distance from the source."""


@attrs.frozen
class SingularPart:
    field: str
    formula: sympy.Expr
    at: Mapping[str, float]
    power: int
    """It goes as this power of the distance, but for a logarithm."""

    def is_infinite(self, symbol: Partial) -> bool:
        """Whether it leaves that field or derivative without a value on the source."""
        across = sum(axis in self.at for axis in symbol.axes)
        return symbol.field == self.field and across >= self.power


def point_sources(problem: Problem) -> list[Source]:
    """Lines too."""
    return [source for source in problem.sources if source.place.level is None]


@functools.lru_cache(maxsize=16)
def singular_parts(problem: Problem) -> tuple[SingularPart, ...]:
    parts: list[SingularPart] = []
    for source in point_sources(problem):
        with located(f"equations: {problem.equations[source.equation].text!r}"):
            parts += _of_source(problem, source)
    return tuple(parts)


def reach(problem: Problem) -> float:
    """The distance within which a point lies on a source."""
    hull = problem.domain.body.hull
    return ON_A_SOURCE * float(max(abs(hull.low).max(), abs(hull.high).max()))


def _of_source(problem: Problem, source: Source) -> Iterator[SingularPart]:
    at, domain = source.place.at, problem.domain
    if not is_clear(domain, at):
        raise ProblemError(
            "delta(...) lies on a wall, where it is not clear how much of it counts. Write a flux"
            " through a small part of the wall"
        )
    there = {coordinate(axis): sympy.Float(position) for axis, position in at.items()}
    strength = checked(source.strength.xreplace(there))
    if partials(strength):
        raise ProblemError("the strength of a point or line source cannot depend on a field")
    waves = sympy.symbols(f"[wave]:{len(at)}", real=True)
    fields, symbol = _principal(problem, source, waves)
    determinant = sympy.Poly(symbol.det(method="berkowitz"), *waves)
    count = determinant.total_degree() // 2
    lead = determinant.coeff_monomial(waves[0] ** (2 * count))
    metric = sympy.eye(len(at))
    if count == 1 and lead != 0:
        metric = sympy.hessian(determinant.as_expr(), waves) / (2 * lead)
    _check_elliptic(problem, determinant.as_expr(), lead, metric, waves, count)
    offsets = sympy.Matrix([coordinate(axis) - position for axis, position in at.items()])
    square = (offsets.T * metric.inv() * offsets)[0] + (1e-3 * reach(problem)) ** 2
    kernel = _fundamental(len(at), count, domain.body.size) / sympy.sqrt(metric.det())
    if len(fields) == 1 and count == 1:
        kernel = _spreading(problem, source, fields[0], lead, kernel)
    for row, field in enumerate(fields):
        operator = sympy.Poly(symbol.cofactor(0, row) if len(fields) > 1 else 1, *waves)
        if formula := _applied(operator, kernel, waves):
            formula = formula.xreplace({_SQUARE: square, **dict(zip(waves, offsets))})
            power = 2 * count - len(at) - operator.total_degree()
            yield SingularPart(field, -strength / lead * formula, at, power)


def is_clear(domain: Domain, at: Mapping[str, float]) -> bool:
    """Whether a point or a line has the region all around it."""
    step = _CLEARANCE * (1e-6 * domain.body.size + domain.body.slack)
    corners = itertools.product(*((position - step, position + step) for position in at.values()))
    return all(domain.meets(dict(zip(at, corner, strict=True))) for corner in corners)


def _principal(
    problem: Problem, source: Source, waves: Sequence[sympy.Symbol]
) -> tuple[list[str], sympy.Matrix]:
    """The fields that the source drives, and P on them. The source's equation comes first."""
    at, residuals = source.place.at, [equation.residual for equation in problem.equations]

    def order(symbol: Partial) -> int:
        return sum(axis in at for axis in symbol.axes)

    tops = {f: max(order(s) for s in partials(*residuals) if s.field == f) for f in problem.fields}
    leading = []
    for residual in residuals:
        lack = {s: tops[s.field] - order(s) for s in partials(residual) if tops[s.field]}
        leading.append([s for s in lack if lack[s] == min(lack.values())])
    rows, fields = [source.equation], {s.field for s in leading[source.equation]}
    for _ in residuals:
        near = (n for n, own in enumerate(leading) if fields & {s.field for s in own if order(s)})
        rows = list(dict.fromkeys([*rows, *near]))
        fields = {s.field for row in rows for s in leading[row]}
    names = [field for field in problem.fields if field in fields]
    if len(names) != len(rows) or any(order(s) < len(s.axes) for n in rows for s in leading[n]):
        raise ProblemError(_NOT_TAKEN)
    matrix = sympy.zeros(len(rows))
    for row, number in enumerate(rows):
        for symbol in leading[number]:
            factor = _around(
                problem, residuals[number].diff(symbol), at, sum(tops[f] for f in names)
            )
            wave = sympy.Mul(*(waves[list(at).index(axis)] for axis in symbol.axes))
            matrix[row, names.index(symbol.field)] += factor * wave
    return names, matrix


def _around(
    problem: Problem, factor: sympy.Expr, at: Mapping[str, float], order: int
) -> sympy.Expr:
    """A coefficient at the source. Between two conductors, their mean carries the flux away."""
    if partials(factor):
        raise ProblemError("at a point or line source, a diffusivity cannot depend on a field")
    there = {coordinate(axis): sympy.Float(position) for axis, position in at.items()}
    size, found = _BESIDE * problem.domain.body.size, []
    for ways in itertools.product((-1, 1), repeat=len(at)):
        # Unequal steps keep off a diagonal surface too.
        steps = (way * size * (1 + number / math.pi) for number, way in enumerate(ways))
        beside = {symbol: there[symbol] + step for symbol, step in zip(there, steps, strict=True)}
        sided = factor.replace(Where, lambda t, a, b, s=beside: Where(t.xreplace(s), a, b))
        found.append(checked(sided.xreplace(there)))
    kinds = set(found)
    if len(kinds) > 1 and (order > 2 or len(kinds) > 2 or 2 * found.count(found[0]) != len(found)):
        raise ProblemError("delta(...) lies where materials meet; move it into one of them")
    return sympy.Add(*kinds) / len(kinds)


def _check_elliptic(
    problem: Problem,
    determinant: sympy.Expr,
    lead: sympy.Expr,
    metric: sympy.Matrix,
    waves: Sequence[sympy.Symbol],
    count: int,
) -> None:
    """That the determinant is `lead` times a power of a positive form, at some typical values."""
    bounds = problem.domain.bounds
    values = {coordinate(a): low + (high - low) / math.e for a, (low, high) in bounds.items()}
    values |= {variable(name): guess for name, guess in problem.unknowns.items()}
    values |= {symbol: float(value) for symbol, value in problem.one_draw().items()}
    values |= {wave: math.sqrt(1 + number) for number, wave in enumerate(waves)}
    form = (sympy.Matrix([waves]) * metric * sympy.Matrix(waves))[0]
    ratio = (determinant / (lead * form**count)).subs(values)
    alike = count and ratio.is_comparable and abs(ratio - 1) < 1e-9
    if not (alike and metric.subs(values).is_positive_definite):
        raise ProblemError(_NOT_TAKEN)


def _fundamental(dimensions: int, count: int, length: float) -> sympy.Expr:
    """Φ with Δᶜᵒᵘⁿᵗ Φ = δ. In a plane its logarithm is of the distance over `length`."""
    if dimensions == 3:
        power = sympy.Rational(2 * count - 3, 2)
        return -(_SQUARE**power) / (4 * math.pi * math.factorial(2 * count - 2))
    scale = math.pi * 4**count * math.factorial(count - 1) ** 2
    return _SQUARE ** (count - 1) * sympy.log(_SQUARE / length**2) / scale


def _spreading(
    problem: Problem, source: Source, field: str, lead: sympy.Expr, kernel: sympy.Expr
) -> sympy.Expr:
    """Where the field diffuses in time, the kernel of a source that is switched on at the start."""
    if problem.time_orders[field] != 1:
        return kernel
    capacity = problem.equations[source.equation].residual.diff(partial(field, "t"))
    if partials(capacity) or capacity == 0:
        return kernel
    start, end = problem.domain.bounds["t"]
    elapsed = coordinate("t") - start + ON_A_SOURCE**2 * (end - start)
    depth = -4 * lead / _around(problem, capacity, source.place.at, 2) * elapsed
    if len(source.place.at) == 3:
        return kernel * sympy.erfc(sympy.sqrt(_SQUARE / depth))
    return -kernel.diff(_SQUARE) * _SQUARE * E1(_SQUARE / depth)


def _applied(operator: sympy.Poly, kernel: sympy.Expr, waves: Sequence[sympy.Symbol]) -> sympy.Expr:
    """In the result, `waves` stand for the offsets from the source."""
    total = sympy.S.Zero
    for orders, factor in operator.terms():
        term = kernel
        for wave in (w for w, order in zip(waves, orders, strict=True) for _ in range(order)):
            term = sympy.expand_mul(term.diff(wave) + 2 * wave * term.diff(_SQUARE))
        total += factor * term
    return total
