"""Read the coefficients of a flow from its equations.

    uₜ + c (u·∇)u + ∇p / ρ = ν Δu + f        ∇·u = 0        Tₜ + c (u·∇)T = κ ΔT + s

c, ρ, ν and κ are constants. f and s are any expressions without derivatives or pressure.
"""

import math

import attrs
import sympy

from pde_core import Equation, Partial, Problem, partial, partials
from pde_solvers.stepping import Unfit


@attrs.frozen
class Transport:
    """The equation of one channel."""

    field: str
    advection: float
    diffusivity: float
    source: sympy.Expr


@attrs.frozen
class FlowEquations:
    channels: tuple[Transport, ...]
    """The velocity components in the order of the axes, then the scalars."""
    pressure: str
    density: float

    @property
    def names(self) -> tuple[str, ...]:
        return tuple(channel.field for channel in self.channels)

    @property
    def viscosity(self) -> float:
        return self.channels[0].diffusivity


def read_equations(problem: Problem) -> FlowEquations:
    """The problem's equations in the form above, or `Unfit` with the term that stands out."""
    flow, space = problem.flow, problem.domain.space
    if flow is None:
        raise Unfit("the equations are not those of an incompressible flow")
    if problem.domain.axisymmetric:
        raise Unfit("the staggered grid does not do axisymmetric flow")
    reader = _Reader(flow.velocity, space, "t" in problem.coordinates)
    channels, densities = [], []
    for field, axis, index in zip(flow.velocity, space, flow.momentum, strict=True):
        channel, density = reader.read(
            problem.equations[index], field, partial(flow.pressure, axis)
        )
        channels.append(channel)
        densities.append(density)
    for channel, density in zip(channels, densities, strict=True):
        pairs = (
            (density, densities[0]),
            (channel.advection, channels[0].advection),
            (channel.diffusivity, channels[0].diffusivity),
        )
        if not all(math.isclose(*pair, rel_tol=1e-9) for pair in pairs):
            raise Unfit(
                f"the momentum equations of {channels[0].field} and {channel.field} differ in "
                "density, viscosity or advection"
            )
    scalars = [field for field in problem.fields if field not in (*flow.velocity, flow.pressure)]
    others = [
        equation
        for index, equation in enumerate(problem.equations)
        if index not in (*flow.momentum, flow.continuity)
    ]
    if len(others) != len(scalars):
        raise Unfit("each field besides velocity and pressure needs one transport equation")
    for field in scalars:
        own = [e for e in others if partial(field, 2 * space[0]) in partials(e.residual)]
        if len(own) != 1:
            raise Unfit(f"{field} needs exactly one equation in which it diffuses")
        channels.append(reader.read(own[0], field)[0])
    return FlowEquations(tuple(channels), flow.pressure, densities[0])


@attrs.frozen
class _Reader:
    velocity: tuple[str, ...]
    space: tuple[str, ...]
    timed: bool

    def read(
        self, equation: Equation, field: str, push: Partial | None = None
    ) -> tuple[Transport, float]:
        """The equation of `field`, and the density if `push` is its pressure gradient."""
        residual = self._without_divergence(equation.residual, field)

        def constant(*symbols: Partial) -> float:
            coefficient = sympy.expand_mul(residual.diff(*symbols))
            if not coefficient.is_number:
                term = "*".join(symbol.label for symbol in symbols)
                raise Unfit(f"the coefficient of {term} in '{equation.text}' is not constant")
            return float(coefficient)

        carried = [(partial(u), partial(field, x)) for u, x in zip(self.velocity, self.space)]
        curvatures = [partial(field, 2 * axis) for axis in self.space]
        diffusion, advection = -constant(curvatures[0]), constant(*carried[0])
        mass = constant(partial(field, "t"))
        if self.timed and not mass:
            raise Unfit(f"'{equation.text}' has no {field}_t")
        scale = mass or math.copysign(advection or diffusion, diffusion)
        if not diffusion or diffusion / scale < 0:
            raise Unfit(f"'{equation.text}' needs a positive coefficient of lap({field})")
        pressure = constant(push) if push else 0.0
        terms = [
            mass * partial(field, "t"),
            *(advection * speed * slope for speed, slope in carried),
            *(-diffusion * curvature for curvature in curvatures),
            *([pressure * push] if push else []),
        ]
        known = sympy.Add(*terms).as_coefficients_dict()
        rest = sum(
            (value - known[term]) * term
            for term, value in (dict.fromkeys(known, 0) | residual.as_coefficients_dict()).items()
            if not math.isclose(value, known[term], rel_tol=1e-9)
        )
        source = -sympy.S.One * rest / scale
        if strays := [symbol.label for symbol in partials(source) if symbol.axes]:
            raise Unfit(
                f"the term with {strays[0]} in '{equation.text}' is not advection by the velocity, "
                "constant diffusion or a source without derivatives"
            )
        transport = Transport(field, advection / scale, diffusion / scale, source)
        return transport, scale / (pressure or math.inf)

    def _without_divergence(self, residual: sympy.Expr, field: str) -> sympy.Expr:
        """Use continuity to bring conservative and stress forms to the one advective form."""
        *kept, (spare, axis) = sorted(zip(self.velocity, self.space), key=lambda p: p[0] != field)
        continuity = {
            symbol: -sum(partial(u, symbol.axes.replace(axis, x, 1)) for u, x in kept)
            for symbol in partials(residual)
            if symbol.field == spare and axis in symbol.axes
        }
        return sympy.expand_mul(residual.xreplace(continuity))
