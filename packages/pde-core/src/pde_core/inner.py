"""What a problem says of places inside its domain: conditions there, and concentrated sources."""

from collections.abc import Mapping

import attrs
import sympy

from pde_core.errors import ProblemError
from pde_core.geometry.shapes import Shape
from pde_core.symbols import coordinate


class Jump(sympy.Function):  # type: ignore[misc]
    """`Jump(e)`: e ahead of the normal, minus e behind it."""

    is_real = True


class Delta(sympy.Function):  # type: ignore[misc]
    """`Delta(level, order)`: Dirac's δ(level), differentiated `order` times."""

    is_real = True

    def fdiff(self, argindex: int = 1) -> sympy.Expr:
        return Delta(self.args[0], self.args[1] + 1)


def jump(jumped: sympy.Expr) -> sympy.Expr:
    if jumped.has(Jump):
        raise ProblemError("jump(...) cannot hold another jump")
    return Jump(jumped) if jumped.free_symbols else sympy.S.Zero


def delta(level: sympy.Expr) -> sympy.Expr:
    if level.has(Delta) or not level.free_symbols:
        raise ProblemError("delta(...) takes a function of the coordinates, as in delta(x - 1)")
    return Delta(level, 0)


@attrs.frozen(eq=False)
class InnerPlace:
    """A surface with two sides, or else a spot: a point, a line or an end, which has no `level`."""

    name: str
    at: Mapping[str, float]
    """The coordinates that it fixes. A curved or slanted surface fixes none."""
    level: sympy.Expr | None = None
    """It is zero on the surface, and the normal points to where it is positive."""
    part: sympy.Expr = sympy.S.One
    """1 on the part that is meant, and 0 on the rest."""
    shape: Shape | None = None
    """Whose surface it is, if it is curved."""

    @classmethod
    def plane(cls, name: str, axis: str, position: float) -> "InnerPlace":
        return cls(name, {axis: position}, coordinate(axis) - position)

    @property
    def axis(self) -> str | None:
        """That which it lies across, if it is a plane."""
        return next(iter(self.at)) if len(self.at) == 1 else None


@attrs.frozen(eq=False)
class InnerCondition:
    """Its residual is the mean over both sides, in which each `Jump` is one number."""

    text: str
    residual: sympy.Expr
    place: InnerPlace
    releases: bool = False
    """Whether it holds no jump, and takes the place of a continuity, as a support does."""


@attrs.frozen(eq=False)
class Source:
    """A term `strength` · δ of an equation's residual. On a plane, δ is of the distance up it."""

    equation: int
    strength: sympy.Expr
    place: InnerPlace
    order: int = 0
    """How often δ is differentiated: once for a moment on a beam."""

    @property
    def term(self) -> sympy.Expr:
        levels = [coordinate(axis) - at for axis, at in self.place.at.items()] or [self.place.level]
        return self.strength * sympy.Mul(*(Delta(level, self.order) for level in levels))


def one_sided(residual: sympy.Expr) -> sympy.Expr:
    """With each jump as the side ahead. It has the same symbols, and is as linear."""
    return residual.replace(Jump, lambda jumped: jumped)


def without_plain_jumps(residual: sympy.Expr) -> sympy.Expr:
    """The jump of a field itself says nothing about its level."""
    plain = (each for each in residual.atoms(Jump) if each.args[0].as_coeff_Mul()[1].is_Symbol)
    return residual.xreplace({each: sympy.Dummy() for each in plain})


def reversed_normal(residual: sympy.Expr, normals: list[sympy.Symbol]) -> sympy.Expr:
    """The same condition, for a normal that points the other way."""
    turned = residual.xreplace({each: -each for each in normals})
    return turned.replace(Jump, lambda jumped: -Jump(jumped))
