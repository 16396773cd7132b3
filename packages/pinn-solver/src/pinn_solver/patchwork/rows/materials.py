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

from pde_core.analysis.fluxes import bend, bend_of
from pde_core.analysis.levels import at_points, heights, is_ahead, signs_at
from pde_core.analysis.surfaces import curved_levels, plane_levels, unfolded
from pde_core.geometry.arrays import Flags, Floats, Indices
from pde_core.inner import InnerPlace
from pde_core.problem import Problem
from pde_core.symbols import Where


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

        whole = unfolded(expression)
        return decided(whole) if sides else whole

    def curved_signs(self, points: Tensor) -> Tensor:
        """Of `points` `(n, ≥ space)`."""
        return signs_at(self.curved, self.space, points)

    def signs(self, points: Floats) -> Flags:
        if not self.levels:
            return np.zeros((len(points), 0), bool)
        return signs_at(self.levels, self.space, torch.from_numpy(points)).numpy()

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
            columns.append(way * is_ahead(place.part, self.space, points))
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
            seconds = tuple(bend_of(level, axes) for axes in wanted)
            ways = points.new_tensor(np.where(ahead[own, number], 1, -1))[:, None]
            found[:, own] = ways * at_points(seconds, self.space, points[own]).movedim(-1, 0)
        return dict(zip(map(bend, wanted), found, strict=True))


@functools.lru_cache(maxsize=16)
def materials_of(problem: Problem) -> Materials:
    places = tuple(place for place in problem.inner_places if place.level is not None)
    return Materials(problem.domain.space, curved_levels(problem), plane_levels(problem), places)
