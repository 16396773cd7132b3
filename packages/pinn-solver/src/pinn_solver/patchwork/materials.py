"""The surfaces inside a problem's domain, and the side of each that a point lies on.

A box that a curved one crosses has a network for each pattern of signs that it holds. So the
solution is smooth in every network, however thin a coating is.
"""

import functools
from collections.abc import Sequence

import attrs
import numpy as np
import sympy
import torch
from torch import Tensor

from pde_core.analysis.fluxes import bend
from pde_core.analysis.intervals import enclosure
from pde_core.analysis.outlining import heights
from pde_core.analysis.surfaces import curved_levels, plane_levels
from pde_core.formulas import Formulas, located_values
from pde_core.geometry.arrays import Flags, Floats, Indices
from pde_core.inner import InnerPlace
from pde_core.problem import Problem
from pde_core.symbols import Where, coordinate


def side(number: int) -> sympy.Symbol:
    """Positive in a network that lies ahead of the level of this `number`."""
    return sympy.Symbol(f"side[{number}]", real=True)


@attrs.frozen
class Meeting:
    """What holds where two networks meet on a surface."""

    axis: str | None
    """That which it lies across, if it is a plane."""
    places: tuple[tuple[InnerPlace, int], ...] = ()
    """Those that lie on it, with −1 if their normal is the opposite of its own."""


@attrs.frozen(eq=False, slots=False)
class Materials:
    """Signs are flags `(n, levels)`: whether each of the `curved` and the `planes` is positive."""

    space: tuple[str, ...] = ()
    curved: tuple[sympy.Expr, ...] = ()
    planes: tuple[sympy.Expr, ...] = ()
    places: tuple[InnerPlace, ...] = ()
    """The surfaces with conditions or sources of their own, those across time too."""

    @functools.cached_property
    def levels(self) -> tuple[sympy.Expr, ...]:
        return self.curved + self.planes

    def sided(self, expression: sympy.Expr) -> sympy.Expr:
        """With each test of a curved level decided by the network, and not by the point."""
        sides = {level: side(number) for number, level in enumerate(self.curved)}

        def decided(node: sympy.Expr) -> sympy.Expr:
            if not node.has(Where):
                return node
            if isinstance(node, Where) and node.args[0] in sides:
                return Where(sides[node.args[0]], *map(decided, node.args[1:]))
            return node.func(*map(decided, node.args))

        return decided(expression) if sides else expression

    def curved_signs(self, points: Tensor) -> Tensor:
        """Of `points` `(n, ≥ space)`."""
        return torch.stack(self._evaluate(self.curved, points), 1) > 0

    def signs(self, points: Floats) -> Flags:
        if not self.levels:
            return np.zeros((len(points), 0), bool)
        return torch.stack(self._evaluate(self.levels, torch.from_numpy(points)), 1).numpy() > 0

    def ahead(self, level: sympy.Expr, points: Floats) -> Flags:
        return self._evaluate((level,), torch.from_numpy(points))[0].numpy() > 0

    def ranges(self, level: sympy.Expr, low: Floats, high: Floats) -> tuple[Flags, Flags]:
        """In which boxes a level is surely positive, and in which it may change sign."""
        bounds = dict(zip(map(coordinate, self.space), zip(low.T, high.T), strict=True))
        least, most = (np.broadcast_to(end, len(low)) for end in enclosure(level, bounds))
        return least > 0, ~(least > 0) & ~(most <= 0)

    def _evaluate(self, expressions: tuple[sympy.Expr, ...], points: Tensor) -> list[Tensor]:
        return _formulas(expressions)(located_values(self.space, points[..., : len(self.space)]))

    def nearest(self, numbers: Indices, points: Floats) -> tuple[Floats, Floats]:
        """For points next to the levels of these `numbers`: the feet, and the normals up them."""
        feet, normals = points.copy(), np.zeros_like(points)
        for number in np.unique(numbers):
            own = numbers == number
            distances, normals[own] = heights(self.levels[number], self.space, points[own])
            feet[own] -= distances[:, None] * normals[own]
        return feet, normals

    def between(self, behind: Flags, ahead: Flags) -> Indices:
        """The level that parts each two patterns. Of several that coincide, a plane goes first."""
        return np.asarray(len(self.levels) - 1 - (behind != ahead)[:, ::-1].argmax(axis=1))

    def meetings(
        self, points: Floats, behind: Flags, ahead: Flags
    ) -> tuple[list[Meeting], Indices]:
        """Those at `points` between these signs, and the number of each point's."""
        places = [place for place in self.places if place.axis != "t"]
        numbers = self.between(behind, ahead)
        columns = [np.where(numbers < len(self.curved), -1, numbers)]
        for place in places:
            number = self.levels.index(place.level)
            way = ahead[:, number].astype(int) - behind[:, number]
            columns.append(way * self.ahead(place.part, points))
        kinds, chosen = np.unique(np.column_stack(columns), axis=0, return_inverse=True)
        found = [
            Meeting(
                None if plane < 0 else next(iter(self.levels[plane].free_symbols)).name,
                tuple((place, way) for place, way in zip(places, ways, strict=True) if way),
            )
            for plane, *ways in kinds.tolist()
        ]
        distinct = list(dict.fromkeys(found))
        return distinct, np.array([*map(distinct.index, found)], np.intp)[chosen.ravel()]

    def bends(
        self, points: Tensor, behind: Flags, ahead: Flags, wanted: Sequence[str]
    ) -> dict[sympy.Symbol, Tensor]:
        """At groups of `points` `(g, q, d)` on curved surfaces, along these pairs of axes."""
        found = points.new_zeros(len(wanted), *points.shape[:2])
        numbers = self.between(behind, ahead)
        for number in np.unique(numbers):
            level, own = self.levels[number], numbers == number
            slope = sympy.sqrt(sum(level.diff(coordinate(axis)) ** 2 for axis in self.space))
            seconds = tuple(level.diff(*map(coordinate, axes)) / slope for axes in wanted)
            ways = points.new_tensor(np.where(ahead[own, number], 1, -1))[:, None]
            found[:, own] = ways * torch.stack(self._evaluate(seconds, points[own]))
        return dict(zip(map(bend, wanted), found, strict=True))


@functools.lru_cache(maxsize=1024)
def _formulas(expressions: tuple[sympy.Expr, ...]) -> Formulas:
    return Formulas(expressions)


@functools.lru_cache(maxsize=16)
def materials_of(problem: Problem) -> Materials:
    places = tuple(place for place in problem.inner_places if place.level is not None)
    return Materials(problem.domain.space, curved_levels(problem), plane_levels(problem), places)
