"""Tensor-product grids of cells, uniform or stretched."""

import functools
import math
from collections.abc import Sequence

import attrs
import torch
from torch import Tensor

from pde_core import Domain
from pde_core.geometry.arrays import Floats
from pde_solvers.grids.interpolation import Nodes


@attrs.frozen(eq=False)
class Axis:
    """The cells along one direction, given by their increasing float64 `faces` `(cells + 1,)`."""

    name: str
    faces: Tensor
    periodic: bool = False
    breaks: tuple[float, ...] = ()
    """Faces at which fields may have a kink, so that interpolation must not reach across."""

    @classmethod
    def spanning(
        cls,
        name: str,
        bounds: tuple[float, float],
        cells: int,
        periodic: bool = False,
        stretch: float = 0.0,
    ) -> "Axis":
        """Uniform cells, or with `stretch` s, cells cosh²(s) times thinner at both ends."""
        unit = torch.linspace(-1, 1, cells + 1, dtype=torch.float64)
        if stretch:
            unit = torch.tanh(stretch * unit) / math.tanh(stretch)
        low, high = torch.tensor(bounds, dtype=torch.float64)
        return cls(name, torch.lerp(low, high, (unit + 1) / 2), periodic)

    @property
    def cells(self) -> int:
        return len(self.faces) - 1

    @property
    def length(self) -> float:
        return float(self.faces[-1] - self.faces[0])

    @property
    def centres(self) -> Tensor:
        return (self.faces[1:] + self.faces[:-1]) / 2

    @property
    def widths(self) -> Tensor:
        return self.faces.diff()

    def nodes(self, positions: Tensor) -> Nodes:
        """`positions` `(n,)` along this axis, as places to interpolate from."""
        return Nodes(self.name, positions, self.length if self.periodic else None, self.breaks)


@attrs.frozen(eq=False)
class Grid:
    """One `Axis` for each space dimension; none for ordinary differential equations."""

    axes: tuple[Axis, ...]

    @classmethod
    def uniform(cls, domain: Domain, cells: Sequence[int]) -> "Grid":
        return cls(
            tuple(
                Axis.spanning(name, domain.bounds[name], count, name in domain.periodic)
                for name, count in zip(domain.space, cells, strict=True)
            )
        )

    @property
    def cells(self) -> tuple[int, ...]:
        return tuple(axis.cells for axis in self.axes)

    @property
    def centres(self) -> list[Tensor]:
        return [axis.centres for axis in self.axes]

    @property
    def faces(self) -> dict[str, Floats]:
        return {axis.name: axis.faces.numpy() for axis in self.axes}

    @property
    def volumes(self) -> Tensor:
        """`(*cells)`"""
        widths = (self.along(index, axis.widths) for index, axis in enumerate(self.axes))
        return functools.reduce(torch.mul, widths, torch.ones((), dtype=torch.float64))

    def along(self, index: int, values: Tensor) -> Tensor:
        """`values` `(n,)` shaped to broadcast along axis `index` of `(..., *cells)`."""
        return values.reshape(-1, *[1] * (len(self.axes) - 1 - index))
