"""Network inputs that are fitted to a plane region, as a mesh would be: to its holes and corners.

Around a hole they are elliptic coordinates, and x and y stretched away from it. At a corner of
angle ω they are the two parts of ((z − tip) / (z − anchor))^(π/ω), the leading singularity there.
"""

import math
from collections.abc import Sequence

import numpy as np
import sympy
import torch
from torch import Tensor, nn

from pde_core import Domain, coordinate
from pde_core.geometry.arrays import Floats
from pde_core.geometry.landmarks import Corner, Hole, find_corners, find_holes

MOST_HOLES, MOST_CORNERS = 8, 16
_HAIR = 2e-5  # of the region: a tip is moved so far into the solid, for finite slopes in float32
_SMALL, _SPECK = 1 / 3, 40  # a hole is thinner than this share of the region; a speck so many times
_HOLE_FADE = 0.35  # the power that served the airfoils and the three squares best
_CORE = 0.1  # of a hole's thickness, rounds off the line between its foci


def landmarks(domain: Domain) -> tuple[list[Hole], list[Corner]]:
    """None of a kind if there are too many, and none in a periodic region, as they tear it."""
    if len(domain.space) != 2 or domain.is_box or domain.periodic - {"t"}:
        return [], []
    holes = [h for h in find_holes(domain.body) if 2 * h.thickness < _SMALL * domain.body.size]
    corners = find_corners(domain.body)
    return holes if len(holes) <= MOST_HOLES else [], corners if len(
        corners
    ) <= MOST_CORNERS else []


def specks(domain: Domain, holes: Sequence[Hole]) -> list[Hole]:
    """The holes so small that the decades of distance from them each need their own points."""
    return [hole for hole in holes if _SPECK * hole.extent.max() < domain.body.size]


def fade(domain: Domain, holes: Sequence[Hole], corners: Sequence[Corner]) -> sympy.Expr:
    """A factor on residuals for each order in space. Near small features they are large."""
    x, y = map(coordinate, domain.space)

    def distance(point: Floats, floor: float) -> sympy.Expr:
        return sympy.sqrt((x - point[0]) ** 2 + (y - point[1]) ** 2 + floor**2)

    size = domain.body.size

    def nearness(hole: Hole) -> sympy.Expr:
        foci = hole.centre + np.outer([-1, 1], hole.focus * hole.direction)
        return size / math.pi / sympy.sqrt(sympy.prod(distance(f, hole.thickness) for f in foci))

    near_specks = sum(map(nearness, tiny := specks(domain, holes)))
    near_holes = sum(nearness(hole) for hole in holes if hole not in tiny)
    near_corners = sum(
        min(_depth(domain, corner), size / 4) / 2 / distance(corner.tip, 1e-9 * size)
        for corner in corners
    )
    return (
        (sympy.S.One + near_holes) ** -_HOLE_FADE / (1 + near_specks) / sympy.sqrt(1 + near_corners)
    )


def _depth(domain: Domain, corner: Corner) -> float:
    return float(domain.body.clearance(corner.anchor[None])[0])


class Fitted(nn.Module):
    """Points `(n, ≥ 2)` to inputs `(n, width)` that each span about 1."""

    holes: Tensor
    corners: Tensor

    def __init__(self, domain: Domain, holes: Sequence[Hole], corners: Sequence[Corner]) -> None:
        super().__init__()
        self.width, self._size = 5 * len(holes) + 2 * len(corners), domain.body.size
        low, size = domain.body.hull.low, self._size
        self._low = low.tolist()
        hole_rows = [
            [
                *(h.centre - low) / size,
                *h.extent / size,
                *h.direction,
                h.focus / size,
                h.thickness / size,
            ]
            for h in holes
        ]
        tips = [
            [*(c.tip - low) / size, *(c.anchor - low) / size, math.pi / c.angle] for c in corners
        ]
        for name, table in (("holes", hole_rows), ("corners", tips)):
            self.register_buffer(name, torch.tensor(table, dtype=torch.float64))

    def forward(self, points: Tensor) -> Tensor:
        x, y = ((points[:, a : a + 1] - self._low[a]) / self._size for a in (0, 1))
        inputs = self._around_holes(x, y) if len(self.holes) else []
        return torch.cat(inputs + (self._at_corners(x, y) if len(self.corners) else []), 1)

    def _around_holes(self, x: Tensor, y: Tensor) -> list[Tensor]:
        centre_x, centre_y, half_x, half_y, cosine, sine, focus, thickness = self.holes.T
        x, y = x - centre_x, y - centre_y
        along, across = x * cosine + y * sine, y * cosine - x * sine
        major = sum(((along + end) ** 2 + across**2) ** 0.5 for end in (focus, -focus)) / 2
        minor = (major**2 - focus**2 + (_CORE * thickness) ** 2) ** 0.5
        return [
            torch.log(minor / thickness + 0.5) / torch.log(1 / thickness),
            along / major / 2,
            across / minor / 2,
            *(
                torch.asinh(z / half) / torch.asinh(1 / half) / 2
                for z, half in ((x, half_x), (y, half_y))
            ),
        ]

    def _at_corners(self, x: Tensor, y: Tensor) -> list[Tensor]:
        tip_x, tip_y, anchor_x, anchor_y, power = self.corners.T
        length = ((anchor_x - tip_x) ** 2 + (anchor_y - tip_y) ** 2) ** 0.5
        a = x - tip_x.lerp(anchor_x, _HAIR / length)
        b = y - tip_y.lerp(anchor_y, _HAIR / length)
        c, d = (x - anchor_x) / length, (y - anchor_y) / length
        real, imaginary = a * c + b * d, b * c - a * d
        ratio = (a**2 + b**2) / (c**2 + d**2) / length**2
        modulus = torch.exp(torch.log(ratio) * (power / 2)) / 2
        angle = torch.atan2(imaginary, real) * power
        return [modulus * torch.cos(angle), modulus * torch.sin(angle)]
