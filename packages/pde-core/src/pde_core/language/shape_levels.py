"""Shapes as functions of the coordinates, which are positive outside and zero on the surface.

A ball, a box and a simple convex polygon become what one would write by hand in a `where`.
"""

import hashlib
from collections.abc import Callable, Sequence
from typing import Any, ClassVar

import numpy as np
import sympy
import torch
from torch import Tensor

from pde_core.geometry.arrays import Flags, Floats, as_floats
from pde_core.geometry.assemblies import Assembly
from pde_core.geometry.meshes import Mesh
from pde_core.geometry.shapes import Ball, Box, Shape
from pde_core.language.algebra import number
from pde_core.symbols import Where, coordinate

MOST_SIDES = 8
"""Of a polygon that is tested side by side."""

_ROUND_OFF = 1e-14
"""By this share of its coordinates a shape grows, so that its own surface is inside it."""


class Distance(sympy.Function):  # type: ignore[misc]
    """The signed distance from a faceted shape, or one of its slopes. Each is a subclass."""

    is_real = True
    shape: ClassVar[Mesh | Assembly]
    along: ClassVar[int | None]
    """For a slope, the number of its axis."""

    @classmethod
    def heights(cls, points: Floats) -> tuple[Floats, Floats]:
        """The distances `(n,)` of `points` `(n, d)`, and the normals of their nearest facets."""
        gaps, normals = map(np.stack, zip(*(face.gaps(points) for face in cls.shape.faces())))
        nearest = gaps.argmin(axis=0), np.arange(len(points))
        return np.where(cls.shape.inside(points), -1, 1) * gaps[nearest], normals[nearest]

    @classmethod
    def on_tensors(cls, *arguments: Tensor) -> Tensor:
        def wanted(points: Floats) -> Floats:
            distances, normals = cls.heights(points)
            return distances if cls.along is None else normals[:, cls.along]

        return _applied(wanted, arguments).to(arguments[0].dtype)

    @classmethod
    def chooses(cls, a: Tensor, b: Tensor, *arguments: Tensor) -> Tensor:
        """`Where(distance, a, b)`, which is many times cheaper than the distance."""
        return torch.where(_applied(cls.shape.inside, arguments), b, a)

    def fdiff(self, argindex: int = 1) -> sympy.Expr:
        if self.along is not None:
            return sympy.S.Zero
        return _distance(self.shape, argindex - 1)(*self.args)


def _applied(function: Callable[[Floats], Floats | Flags], arguments: Sequence[Tensor]) -> Tensor:
    stacked = torch.stack(torch.broadcast_tensors(*arguments), -1)
    found = function(as_floats(stacked).reshape(-1, len(arguments)))
    return torch.from_numpy(found).view(stacked.shape[:-1]).to(stacked.device)


_DISTANCES: dict[str, Any] = {}


def _distance(shape: Mesh | Assembly, along: int | None = None) -> Any:
    # sympy's cache tells functions apart by name, so the name carries the contents.
    contents = b"".join(face.facets.tobytes() for face in shape.faces())
    kind = "distance" if along is None else f"normal{along}"
    label = f"{kind}#{hashlib.sha256(contents).hexdigest()[:16]}"
    members = {"shape": shape, "along": along}
    return _DISTANCES.setdefault(label, sympy.FunctionClass(label, (Distance,), members))


def surface_level(shape: Shape, space: Sequence[str]) -> sympy.Expr:
    """One level for the whole surface of a shape that is no box."""
    position = [*map(coordinate, space)]
    if isinstance(shape, Ball):
        radius = shape.radius + _margin(shape)
        return sum((x - number(c)) ** 2 for x, c in zip(position, shape.center)) - radius**2
    assert isinstance(shape, Mesh | Assembly)
    return _distance(shape)(*position)


def inside(shape: Shape, space: Sequence[str], a: sympy.Expr, b: sympy.Expr) -> sympy.Expr:
    """a in the shape and on its surface, and b elsewhere."""
    for level in _sides(shape, space) or [surface_level(shape, space)]:
        a = Where(level, b, a)
    return a


def _sides(shape: Shape, space: Sequence[str]) -> list[sympy.Expr]:
    """Those of a box or of a simple convex polygon."""
    position = [*map(coordinate, space)]
    if isinstance(shape, Box):
        ends = zip(position, map(number, shape.low), map(number, shape.high), strict=True)
        return [level for x, low, high in ends for level in (low - x, x - high)]
    if not isinstance(shape, Mesh) or len(space) > 2 or len(shape.facets) > MOST_SIDES:
        return []
    corners = shape.facets[:, 0]
    heights = (shape.normals * corners).sum(axis=1) + _margin(shape)
    if (corners @ shape.normals.T > heights).any():
        return []
    return [
        sum(number(n) * x for n, x in zip(normal, position, strict=True)) - height
        for normal, height in zip(shape.normals, heights, strict=True)
    ]


def _margin(shape: Shape) -> float:
    return _ROUND_OFF * float(np.abs([shape.low, shape.high]).max())
