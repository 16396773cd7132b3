"""Groups of rows: those within one box each, and those that join two.

Plain least squares leaks heat, mass and force, and converges slowly to a wrong shape. So the mean
and the first moments of every group's residual, its balances, count far more than the rest.
"""

from collections.abc import Callable, Mapping
from typing import Literal

import torch
from torch import Tensor
from torch.nn.functional import pad

from affine_fourier import BoxFeatures
from pinn_solver.patchwork.rows.sampled import Sampled
from pinn_solver.patchwork.rows.weighing import Weighing
from scale_correction import Rows

BALANCE = 1000.0
"""At 100 a slender cantilever bends half as far as it should; far more, and round-off shows."""

_WALLS = 3.0
"""The weight of conditions over that of jumps, which two boxes answer for."""

_START = 0.25
"""That of the start of a window. From about 1 on, waves grow from window to window."""

_POINT = 3e-3
"""That of a condition at a point, over its box's. It can fix what the equations leave free, and is
too weak to bend them."""

Kind = Literal["equation", "wall", "start", "point", "data", "gauge"]
Reader = Callable[[Sampled], Tensor]
"""Gives the values `(g, relations, q)` of some formulas."""

Slopes = Mapping[Sampled, Tensor]


class Group:
    """Its rows are the residuals at its points, and then their balances."""

    def __init__(self, kind: Kind, sampled: Sampled, balance: float = BALANCE) -> None:
        self.kind, self.sampled, self._moments = kind, sampled, sampled.moments()
        self._balance = balance
        self.signs: Tensor | None = None
        """Those that its guards must keep, or 0."""

    def count_more(self, moments: Tensor) -> None:
        """Add rows for `moments` `(g, k, q)`, which hold their weights."""
        self._moments = torch.cat([self._moments, moments / self._balance], 1)

    def weigh(self, weighing: Weighing, slopes: Slopes, emphasis: float = 1.0) -> None:
        """`emphasis` is the weight of a group that is no equation or condition."""
        sampled, boxes = self.sampled, self.sampled.boxes
        self._balances = self._balance * self._moments
        if self.kind == "equation":
            self._units, weight = weighing.equations[boxes], weighing.stiffness[boxes]
            self._balances[:, 0] *= weighing.leakiness[boxes, None].sqrt()
            higher = BALANCE * weighing.higher_moments(sampled)
            self._balances = torch.cat([self._balances, higher], 1)
        elif self.kind in ("wall", "start"):
            self._units = weighing.on_surface(sampled, slopes[sampled])
            weight = (_WALLS if self.kind == "wall" else _START) ** 2 * (
                weighing.admittance[boxes] * _facing(sampled)
            ).sum(1)
        elif self.kind == "point":
            self._units = weighing.on_surface(sampled, slopes[sampled])
            self._balances = self._balances[:, :0]
            weight = (
                _POINT**2 * weighing.stiffness[boxes] * (2 * sampled.half).prod(1) / sampled.measure
            )
        else:
            sizes = weighing.sizes[boxes] if self.kind == "gauge" else weighing.units
            self._units = (1 / sizes[..., sampled.relations.term_fields]).expand(len(boxes), -1)
            self._balances = self._balances[:, :0]
            weight = torch.full_like(sampled.measure, emphasis**2)
        self._scales = self._units[..., None] * (weight[:, None] * sampled.weights).sqrt()[:, None]

    def rows(self, read: Reader) -> Tensor:
        scaled = read(self.sampled) * self._scales
        return torch.cat([scaled, scaled @ self._balances.mT], 2).flatten()

    def jacobian(self, slopes: Slopes, shape: tuple[int, int]) -> Rows:
        """For the weights of a box, which have this `shape`."""
        sampled, (groups, count, points) = self.sampled, self._scales.shape
        block = self._scales.new_zeros(groups, count, points + self._balances.shape[1], *shape)
        sampled.jacobian(slopes[sampled], self._scales, block[:, :, :points])
        block = block.flatten(3)
        block[:, :, points:] = self._balances[:, None] @ block[:, :, :points]
        return Rows(sampled.boxes, block.flatten(1, 2))

    def errors(self, read: Reader) -> list[tuple[Tensor, Tensor]]:
        """Boxes, and the squared residual in the fields' units times the volume that it spoils."""
        if self.kind not in ("equation", "wall", "start"):
            return []
        sampled = self.sampled
        squares = _integral(sampled, read(sampled) * self._units[..., None])
        if self.kind != "equation":
            squares = squares / (_facing(sampled).sqrt() / (2 * sampled.half)).sum(1)
        return [(sampled.boxes, squares)]


class Join:
    """Its rows are the jumps over faces across `axis`, projected on the features of a face.

    On a surface inside the domain they are its relations, of which each side holds the whole.
    All joins have room for `count` relations, so that every link is equally wide.
    """

    def __init__(
        self,
        axis: int,
        sides: tuple[Sampled, Sampled],
        features: BoxFeatures,
        unit: Tensor,
        count: int,
        balance: float = BALANCE,
    ) -> None:
        """`unit` `(g or 1, q, d − 1)` are the points in the unit square of each face."""
        self.axis, self.sides, self._count = axis, sides, count
        self._two_sided = sides[0].far is not None
        roots = sides[0].weights.sqrt()[..., None]
        basis = features(2 * unit - 1).to(roots.device)
        tests = torch.linalg.qr(basis * roots[: len(basis)]).Q * roots
        self._tests = pad(tests, (0, features.width - tests.shape[2])).mT
        self._balances = roots.new_ones(features.width)
        self._balances[: 1 + unit.shape[2]] = balance

    def weigh(self, weighing: Weighing, slopes: Slopes) -> None:
        below, above = (weighing.on_surface(side, slopes[side]) for side in self.sides)
        if self._two_sided:  # a relation may speak of one side alone
            below, above = below.where(below > 0, above), above.where(above > 0, below)
        one, other = (self._admittance(weighing, side) for side in self.sides)
        scales = (below * above * (one * other).sqrt()).sqrt()
        self._units = torch.minimum(below, above)
        self._scales = pad(scales, (0, self._count - scales.shape[1]))[..., None] * self._balances

    def _admittance(self, weighing: Weighing, side: Sampled) -> Tensor:
        if side.normals is None:
            return weighing.admittance[side.boxes, self.axis, None]
        return (weighing.admittance[side.boxes] * _facing(side)).sum(1, keepdim=True)

    def _jumps(self, read: Reader) -> Tensor:
        below, above = self.sides
        return read(below) if self._two_sided else read(below) - read(above)

    def rows(self, read: Reader) -> Tensor:
        jumps = self._jumps(read) @ self._tests.mT
        return (pad(jumps, (0, 0, 0, self._count - jumps.shape[1])) * self._scales).flatten()

    def jacobian(self, slopes: Slopes, shape: tuple[int, int], side: int) -> Rows:
        sign = -1 if side and not self._two_sided else 1
        sampled, signs = self.sides[side], torch.full_like(self._units, sign)
        block = signs.new_zeros(len(signs), self._count, sampled.weights.shape[1], *shape)
        sampled.jacobian(slopes[sampled], signs[..., None], block)
        projected = self._tests[:, None] @ block.flatten(3)
        return Rows(sampled.boxes, projected.mul_(self._scales[..., None]).flatten(1, 2))

    def errors(self, read: Reader) -> list[tuple[Tensor, Tensor]]:
        jumps = self._jumps(read) * self._units[..., None]
        squares = _integral(self.sides[0], jumps)
        return [(side.boxes, squares * side.half[:, self.axis]) for side in self.sides]


def _facing(sampled: Sampled) -> Tensor:
    """`(g, d)`: the mean squares of the components of a surface's normal, or of the start's."""
    facing = torch.zeros_like(sampled.half)
    if sampled.normals is None:
        facing[:, -1] = 1
    else:
        squares = sampled.weights[:, None] @ sampled.normals.square()
        facing[:, : squares.shape[2]] = squares[:, 0] / sampled.measure[:, None]
    return facing


def _integral(sampled: Sampled, values: Tensor) -> Tensor:
    return (values.square().sum(1) * sampled.weights).sum(1)
