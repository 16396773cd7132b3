"""What an equation carries across a surface, found from the spikes that its derivatives make there.

Where a level φ is zero, the derivative ∂ᵢf of something that jumps by [f] holds [f] φᵢ δ(φ), and
a further derivative holds δ′ too. An equation holds across the surface only if its spikes cancel.
That gives k ∂ₙT for conduction, the traction in a solid, and Kirchhoff's moment and shear.
"""

import functools
import math
from collections import Counter, defaultdict
from collections.abc import Iterator

import attrs
import sympy

from pde_core.errors import ProblemError
from pde_core.inner import InnerPlace
from pde_core.language.operators import Slope, expanded, interfaces
from pde_core.statement import Equation, Problem
from pde_core.symbols import (
    USUAL_SPACE,
    Partial,
    coordinate,
    differentiate,
    normal,
    partial,
    partials,
)

_LEVEL = "|level|"
"""The name of a curved surface's level, scaled to a slope of 1 at the point in question."""

Spikes = dict[int, sympy.Expr]
"""By k, the factor on the k-th derivative of δ."""


def bend(axes: str) -> sympy.Symbol:
    """A second derivative of a surface's level, over the length of its gradient."""
    return sympy.Symbol(f"bend[{axes}]", real=True)


def steepness(level: sympy.Expr) -> sympy.Expr:
    return sympy.sqrt(sum(level.diff(symbol) ** 2 for symbol in level.free_symbols))


def bend_of(level: sympy.Expr, axes: str) -> sympy.Expr:
    return level.diff(*map(coordinate, axes)) / steepness(level)


def with_bends(residual: sympy.Expr, place: InnerPlace) -> sympy.Expr:
    """With those of a curved `place` as functions of the coordinates."""
    pairs = (a + b for a in USUAL_SPACE for b in USUAL_SPACE if residual.has(bend(a + b)))
    return residual.xreplace({bend(axes): bend_of(place.level, axes) for axes in pairs})


def nesting(written: sympy.Expr) -> int:
    """How many slopes deep it is."""
    return max((1 + nesting(slope.args[0]) for slope in written.atoms(Slope)), default=0)


@attrs.frozen(eq=False, slots=False)
class Across:
    """A plane across `axis`, or else any surface in space, with the symbols `normal` and `bend`."""

    problem: Problem
    axis: str | None = None

    def order(self, *expressions: sympy.Expr) -> int:
        """The most derivatives across the surface."""
        axes = (symbol.axes for symbol in partials(*expressions) if symbol.field != _LEVEL)
        counts = (each.count(self.axis) if self.axis else len(each.rstrip("t")) for each in axes)
        return max(counts, default=0)

    @functools.cached_property
    def orders(self) -> Counter[str]:
        """That of each field in the equations."""
        found = Counter[str]()
        for symbol in partials(*(equation.residual for equation in self.problem.equations)):
            found[symbol.field] = max(found[symbol.field], self.order(symbol))
        return found

    def derivative(self, expression: sympy.Expr, times: int = 1) -> sympy.Expr:
        """Along the straight line of the normal."""
        for _ in range(times):
            axes = [self.axis] if self.axis else self.problem.domain.space
            slopes = (differentiate(expression, a) * (1 if self.axis else normal(a)) for a in axes)
            expression = sympy.Add(*slopes)
        return expression

    def lead(self, equation: Equation, depth: int = 1) -> sympy.Expr:
        """The factor on its highest derivative, by which `fluxes` divides it."""
        top = self.order(equation.residual)
        terms = list(self._derivatives(self._written(equation), top - depth))
        leading = (f for f, inner, a in terms if self._tilt(a) and self.order(inner) == top - 1)
        return next(leading, sympy.S.One)

    def fluxes(self, equation: Equation, depth: int = 1) -> list[sympy.Expr]:
        """What does not jump unless there is a source: the flux, and then any moment."""
        smooth, lead = self.order(equation.residual) - depth, self.lead(equation, depth)
        return self.cancelling(self._spikes(self._written(equation), smooth, lead), depth)

    def cancelling(self, spikes: Spikes, depth: int) -> list[sympy.Expr]:
        """The factors on δ, δ′ and so on, once they are constant along the normal."""
        if depth > 2 and not self.axis:
            raise ProblemError("on a curved surface, a coefficient may jump under two derivatives")
        factors = (
            sympy.Add(
                *(
                    (-1) ** (k - i) * math.comb(k, i) * self.derivative(each, k - i)
                    for k, each in spikes.items()
                    if k >= i
                )
            )
            for i in range(depth)
        )
        return [*map(_with_normals, factors)]

    def _written(self, equation: Equation) -> sympy.Expr:
        return equation.residual if self.axis == "t" else equation.written

    def _tilt(self, axis: str) -> sympy.Expr:
        return sympy.Integer(axis == self.axis) if self.axis else partial(_LEVEL, axis)

    def _spikes(self, written: sympy.Expr, smooth: int, lead: sympy.Expr) -> Spikes:
        """Derivatives of the fields up to the order `smooth` have none."""
        spikes: Spikes = defaultdict(lambda: sympy.S.Zero)
        for factor, inner, axis in self._derivatives(written, smooth):
            factor, tilt = factor / lead, self._tilt(axis)
            if interfaces(factor) and not interfaces(inner) and self.order(inner) < smooth:
                continue  # as in ρc ∂(u T): what is differentiated does not jump
            spikes[0] += factor * tilt * expanded(inner)
            for k, each in self._spikes(inner, smooth, sympy.S.One).items():
                spikes[k] += factor * differentiate(each, axis)
                spikes[k + 1] += factor * tilt * each
        return {k: each for k, each in spikes.items() if each != 0}

    def _derivatives(
        self, written: sympy.Expr, smooth: int
    ) -> Iterator[tuple[sympy.Expr, sympy.Expr, str]]:
        """The outermost that may have a spike: each with its factor, its inside and its axis."""
        slopes = sorted(written.atoms(Slope), key=sympy.default_sort_key)
        marks = {slope: sympy.Dummy(real=True) for slope in slopes}
        marked = written.xreplace(marks)
        back = {mark: expanded(slope) for slope, mark in marks.items()}
        for slope in (slope for slope in slopes if marked.has(marks[slope])):
            yield marked.diff(marks[slope]).xreplace(back), slope.args[0], slope.args[1].name
        for symbol in partials(marked):
            if self.order(symbol) > max(min(smooth, self.orders[symbol.field] - 1), 0):
                axis = self.axis or symbol.axes[0]
                inner = partial(symbol.field, symbol.axes.replace(axis, "", 1))
                yield marked.diff(symbol).xreplace(back), inner, axis


def _with_normals(expression: sympy.Expr) -> sympy.Expr:
    slopes = (symbol for symbol in expression.atoms(Partial) if symbol.field == _LEVEL)
    return expression.xreplace({s: (bend if s.axes[1:] else normal)(s.axes) for s in slopes})
