"""Interior points: fresh or fixed, crowded at walls, imported, or following the residual."""

import math
from collections.abc import Callable

import attrs
import numpy as np
import torch
from torch import Tensor

from pde_core.errors import ProblemError
from pde_core.geometry import Domain, Stream

_CANDIDATES = 3


@attrs.frozen
class Sampler:
    """It has no state: the same stream gives the same points."""

    window: Domain
    cluster: float = 0.0
    lattice: int = 0
    imported: Tensor | None = None

    def interior(self, count: int, stream: Stream) -> Tensor:
        window = self.window
        if self.imported is not None:
            pool = self.imported
            if window.timed:
                start, end = window.bounds["t"]
                pool = pool[(pool[:, -1] >= start) & (pool[:, -1] <= end)]
            if not len(pool):
                raise ProblemError(f"training.points_file has no points for t in [{start}, {end}]")
            return pool[((torch.arange(count) + stream.unit(1, 1)[0]) * len(pool) / count).long()]
        if not window.is_box:
            near = round(count * self.cluster / 2)
            crowd = [window.near_boundary(near, stream)] if near else []
            return torch.cat([window.interior(count - near, stream), *crowd])
        return self.arranged(window.interior(count, stream))

    def arranged(self, points: Tensor) -> Tensor:
        """Crowd the points `(n, d)` of a box towards its walls, and snap them to the lattice.

        A point on a wall stays on it.
        """
        if not self.window.is_box or not (self.cluster or self.lattice):
            return points
        array = points.numpy().copy()
        for column, axis in enumerate(self.window.space):
            low, high = self.window.bounds[axis]
            inside = (array[:, column] > low) & (array[:, column] < high)
            unit = (array[inside, column] - low) / (high - low)
            if axis not in self.window.periodic:
                unit -= self.cluster * np.sin(2 * math.pi * unit) / (2 * math.pi)
            if self.lattice:
                unit = (
                    np.floor(unit * self.lattice).clip(max=self.lattice - 1) + 0.5
                ) / self.lattice
            array[inside, column] = low + unit * (high - low)
        return torch.from_numpy(array)

    def pool(
        self, count: int, stream: Stream, follow: float, residual: Callable[[Tensor], Tensor]
    ) -> tuple[Tensor, Tensor]:
        """Candidates for `count` points, and their cumulative odds.

        The share `follow` of the odds goes by the size of the `residual`, and the rest evenly.
        """
        candidates = self.interior(_CANDIDATES * count, stream.child("pool"))
        size = residual(candidates).double().cpu().nan_to_num(0.0, 0.0, 0.0) + 1e-300
        return candidates, (follow * size / size.sum() + (1 - follow) / len(size)).cumsum(0)


def pick(candidates: Tensor, odds: Tensor, count: int, stream: Stream) -> Tensor:
    """Systematic resampling, which keeps the candidates' even spread."""
    marks = (torch.arange(count) + stream.unit(1, 1)[0]) / count
    return candidates[torch.searchsorted(odds, marks).clamp(max=len(odds) - 1)]
