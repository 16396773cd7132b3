"""Equations in time, read as conservation laws Q(u)ₜ + ∇·F(u) = the rest."""

import contextlib
import math
from collections.abc import Sequence

import attrs
import sympy

from pde_core import Problem, Stream, evaluate
from pde_core.language import algebra
from pde_core.language.operators import Slope, expanded, interfaces
from pde_core.symbols import Partial, Where, coordinate, differentiate, partial, partials
from pde_core.terms import Term, divergence_form, split_flux, substituted
from pde_solvers.evolution import Evolution, read_evolution, solved
from pde_solvers.stepping import Unfit

_THIN_SHOCKS = {True: 1000, False: 100}
"""The Péclet number from which viscous shocks are captured, by whether the box is periodic."""

_GUARD = 2e-3
"""The most that is taken for a guard against dividing by zero."""

_MOST_EXPANDED = 2000
"""The size of an expression past which multiplying it out takes too long."""


@attrs.frozen
class ConservationLaw:
    fluxes: dict[str, list[sympy.Expr]]
    """For each axis that has any, the flux of each channel."""
    rest: list[sympy.Expr]
    conserved: list[sympy.Expr]
    """Q, one for each channel: the channel itself, or a product such as a momentum h u."""
    recovered: list[sympy.Expr]
    """The inverse of Q, whose values the channels' symbols then stand for."""
    values: list[Partial]

    def waves(self, axis: str) -> sympy.Matrix:
        """∂F/∂Q, whose eigenvalues are the speeds of the waves along `axis`."""
        return self.in_channels(sympy.Matrix(self.fluxes[axis]).jacobian(self.values))

    def in_channels(self, rates: sympy.Matrix) -> sympy.Matrix:
        """Rates of Q, as those of the channels."""
        if self.conserved == self.values:
            return rates
        return sympy.Matrix(self.conserved).jacobian(self.values).LUsolve(rates).applyfunc(_short)

    @property
    def speeds(self) -> dict[str, sympy.Expr]:
        """For each axis with a flux, the sum of the squared wave speeds."""
        return {axis: (self.waves(axis) ** 2).trace() for axis in self.fluxes}

    def spectrum(self, axis: str) -> tuple[sympy.Expr, sympy.Expr]:
        """The mean of the wave speeds, and the square of the most that any can differ from it.

        That is Samuelson's bound: exact for shallow water, and 1.15 times the speed of sound.
        """
        waves, count = self.waves(axis), len(self.values)
        mean = waves.trace() / count
        return _short(mean), _short((count - 1) * ((waves * waves).trace() / count - mean**2))

    @property
    def densities(self) -> list[int]:
        """The channels of a system that something is divided by, such as a depth."""
        amounts = dict(zip(self.values, self.conserved, strict=True))
        bases = {base.xreplace(amounts).as_coeff_Mul()[1] for base in _divisors(self.recovered)}
        bases |= {base for fluxes in self.fluxes.values() for base in _divisors(fluxes)}
        guarded = {v for v in self.values for base in bases if _is_all_but(base, v)}
        return [n for n, value in enumerate(self.values) if value in guarded and self.values[1:]]


def _is_all_but(base: sympy.Expr, value: Partial) -> bool:
    """Whether it is `value`, or that kept from zero, as by max(h, 1e-8)."""
    return base.free_symbols == {value} and all(
        abs(base.subs(value, at) - at) < _GUARD for at in (0, 1)
    )


def _divisors(expressions: Sequence[sympy.Expr]) -> set[sympy.Expr]:
    powers = sympy.Tuple(*expressions).atoms(sympy.Pow)
    return {power.base for power in powers if power.exp.is_negative}


def _short(expression: sympy.Expr) -> sympy.Expr:
    """Multiplied out, if enough then cancels."""
    if algebra.size(expression) > _MOST_EXPANDED:
        return expression
    return min(expression, sympy.expand(expression, deep=True), key=algebra.size)


def read_law(evolution: Evolution, space: Sequence[str], products: bool = False) -> ConservationLaw:
    """With `products`, a written diff(h*u, t) conserves h u, which sets the speed of a shock."""
    values = [partial(channel) for channel in evolution.channels]
    conserved, recovered, rates = values, values, list(evolution.rates)
    if products:
        with contextlib.suppress(Unfit):
            conserved, recovered, rates = _stored(evolution, values)
    fluxes: dict[str, list[sympy.Expr]] = {}
    rest = [sympy.S.Zero] * len(values)
    inviscid = all(len(symbol.axes) < 2 for symbol in partials(*map(expanded, evolution.rates)))
    for row, rate in enumerate(rates):
        terms = divergence_form(rate, space)
        for term in [part for each in terms for part in _by_parts(each)] if inviscid else terms:
            symbols = partials(term.body)
            if len(term.axes) == 1 and symbols and set(symbols) <= set(values):
                fluxes.setdefault(term.axes, [sympy.S.Zero] * len(values))
                fluxes[term.axes][row] -= term.factor * term.body
            elif term.axes and not isinstance(term.body, Partial):
                inner = attrs.evolve(term, axes=term.axes[1:]).expanded
                rest[row] += Slope(inner, coordinate(term.axes[0]))
            else:
                rest[row] += term.expanded
    return ConservationLaw(fluxes, rest, conserved, recovered, values)


def _stored(evolution: Evolution, values: list[Partial]) -> tuple[list[sympy.Expr], ...]:
    """Q, its inverse and its rates, if each equation's time derivatives are those of a product."""
    conserved, rates = [], []
    for residual in evolution.residuals:
        product, rest = split_flux(substituted(residual, evolution.defined), "t")
        if any("t" in symbol.axes for symbol in partials(rest)):
            raise Unfit("a time derivative is of no polynomial in the fields")
        conserved.append(product)
        rates.append(-rest)
    if not partials(*sympy.Matrix(conserved).jacobian(values)):
        raise Unfit("no product is stored")
    amounts = [sympy.Dummy() for _ in values]
    inverse = solved([q - a for q, a in zip(conserved, amounts, strict=True)], values, "Q")
    return conserved, [each.xreplace(dict(zip(amounts, values))) for each in inverse], rates


def _by_parts(term: Term) -> list[Term]:
    """Advection c uₓ at a given, smooth speed c(x, t), as (c u)ₓ − cₓ u."""
    symbols = partials(term.body)
    if term.axes or len(symbols) != 1 or not (axis := symbols[0].axes):
        return [term]
    speed, value = term.body / symbols[0], partial(symbols[0].field)
    if speed.has(Partial) or interfaces(speed):
        return [term]
    correction = Term(-term.factor, "", differentiate(speed, axis) * value)
    return [Term(term.factor, axis, speed * value), correction]


def expects_shocks(problem: Problem, products: bool = False) -> bool:
    """Whether a flux carries or makes fronts that diffusion leaves too thin to resolve cheaply."""
    domain = problem.domain
    if not (domain.timed and domain.space):
        return False
    evolution = read_evolution(problem)
    law = read_law(evolution, domain.space, products)
    rest = [expanded(each) for each in law.in_channels(sympy.Matrix(law.rest))]
    if evolution.slaved or not law.fluxes or any(len(s.axes) > 2 for s in partials(*rest)):
        return False
    squares = list(law.speeds.values())
    steepens = bool(partials(*squares))
    rough = any(start.has(Where) for start in evolution.starts)
    diffusivities = [each.diff(s) for each in rest for s in partials(each) if len(s.axes) == 2]
    if not diffusivities:
        return steepens or rough or not set(law.fluxes) <= domain.periodic
    if not (steepens or rough) or max(evolution.orders.values()) > 1:
        return False
    points = domain.interior(1024, Stream(0))
    starts = dict(zip(evolution.channels, evolution.starts, strict=True))

    def size(expressions: Sequence[sympy.Expr]) -> float:
        at_start = [substituted(each, starts) for each in expressions]
        values = evaluate(problem, at_start, points, given=problem.one_draw())
        return float(values.nan_to_num(0, 0, 0).abs().max())

    length = max(high - low for low, high in map(domain.bounds.__getitem__, law.fluxes))
    # A forcing f builds up speeds of √(f L) from rest.
    forcing = size([each.xreplace(dict.fromkeys(partials(each), sympy.S.Zero)) for each in rest])
    bending = size([each.diff(u, 2) for each in squares for u in partials(each)] or [sympy.S.Zero])
    speed = math.sqrt(size(squares) + forcing * length * math.sqrt(bending / 2))
    return speed * length > _THIN_SHOCKS[set(domain.space) <= domain.periodic] * size(diffusivities)
