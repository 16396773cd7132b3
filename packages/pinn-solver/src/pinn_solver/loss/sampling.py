"""Interior points: fresh or fixed, crowded at walls, imported, or following the residual."""

import math
from collections.abc import Callable, Sequence

import attrs
import numpy as np
import torch
from torch import Tensor

from pde_core import Domain, Place, ProblemError, Stream
from pde_core.analysis.crowding import Crowding
from pde_core.geometry.landmarks import Hole

_CANDIDATES = 3  # for each point that follows the residual
_CORNER_SHARE, _SPECK_SHARE = 0.15, 0.35  # of the points; set on the cavities and on thin wires
_CORNER_LAYERS, _CORNER_DEPTH = 3, 60.0  # corner points reach so many layers, and so far within


@attrs.frozen
class Sampler:
    """It has no state: the same stream gives the same points."""

    window: Domain
    cluster: float = 0.0
    lattice: int = 0
    imported: Tensor | None = None
    corners: tuple[tuple[str, str], ...] = ()
    """Pairs of sides that meet in a singularity."""
    layer: float = 0.0
    specks: Sequence[Hole] = ()
    crowding: Crowding | None = None

    def interior(self, count: int, stream: Stream) -> Tensor:
        window = self.window
        if self.imported is not None:
            pool = self.imported
            if window.timed:
                start, end = window.bounds["t"]
                pool = pool[(pool[:, -1] >= start) & (pool[:, -1] <= end)]
            if not len(pool):
                raise ProblemError(f"training.points_file has no points for t in [{start}, {end}]")
            marks = (torch.arange(count) + stream.unit(count, 1)[:, 0]) / count
            return pool[(marks * len(pool)).long()]
        if not window.is_box:
            near = round(count * self.cluster / 2)
            crowd = [window.near_boundary(near, stream)] if near else []
            even = self.crowded(window.interior(count - near, stream))
            return self._ringed(torch.cat([even, *crowd]), stream)
        return self._cornered(self.crowded(self.arranged(window.interior(count, stream))), stream)

    def crowded(self, points: Tensor, place: Place | None = None) -> Tensor:
        """Move the first half of `points` towards the narrow features."""
        if not self.crowding:
            return points
        first, second = points.tensor_split(2)
        return torch.cat([self.crowding(first, place)[0], second])

    def _ringed(self, points: Tensor, stream: Stream) -> Tensor:
        """Move the first points around the specks, evenly in the logarithm of their distance."""
        for index, hole in enumerate(self.specks):
            each, least = int(_SPECK_SHARE * len(points) / len(self.specks)), hole.extent.max()
            depth, turn = stream.child(f"speck {index}").floats(each, 2).T
            offsets = (
                least * (self.window.body.size / 2 / least) ** depth * np.exp(2j * np.pi * turn)
            )
            moved = hole.centre + np.column_stack([offsets.real, offsets.imag])
            inside = self.window.body.inside(moved)
            points.numpy()[index * each :][:each][inside, :2] = moved[inside]
        return points

    def _cornered(self, points: Tensor, stream: Stream) -> Tensor:
        """Move the last points into the corners, evenly in the logarithm of their distance.

        A leak could hide in a corner that points seldom visit, and weaken the whole flow.
        """
        if not self.corners:
            return points
        bounds, each = self.window.bounds, int(_CORNER_SHARE * len(points) / len(self.corners))
        least = min(bounds[axis][1] - bounds[axis][0] for axis in self.window.space)
        depth, turn = stream.child("corners").floats(each, 2).T
        radius = least * min(_CORNER_LAYERS * self.layer, 0.5) * _CORNER_DEPTH**-depth
        offsets = radius * np.cos(turn * math.pi / 2), radius * np.sin(turn * math.pi / 2)
        for index, sides in enumerate(self.corners):
            rows = points.numpy()[len(points) - (index + 1) * each :][:each]
            for side, offset in zip(sides, offsets, strict=True):
                low, high = bounds[side[0]]
                column = self.window.space.index(side[0])
                rows[:, column] = high - offset if side.endswith("max") else low + offset
        return points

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
        # In Sobol's order, picks at an even stride would all fall in one half of the domain.
        candidates = candidates[candidates[:, 0].argsort(stable=True)]
        size = residual(candidates).double().cpu().nan_to_num(0.0, 0.0, 0.0) + 1e-300
        return candidates, (follow * size / size.sum() + (1 - follow) / len(size)).cumsum(0)


def pick(candidates: Tensor, odds: Tensor, count: int, stream: Stream) -> Tensor:
    """Systematic resampling, which keeps the candidates' even spread."""
    marks = (torch.arange(count) + stream.unit(1, 1)[0]) / count
    return candidates[torch.searchsorted(odds, marks).clamp(max=len(odds) - 1)]
