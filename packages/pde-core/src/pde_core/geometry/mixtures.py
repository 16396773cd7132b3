"""Several patches, drawn from as one."""

import functools

import attrs
import numpy as np

from pde_core.geometry.arrays import Flags, Floats, Indices, choose, shares
from pde_core.geometry.patches import Patch


@attrs.frozen(eq=False, slots=False)
class Mixture:
    patches: tuple[Patch, ...]

    @functools.cached_property
    def measure(self) -> float:
        return sum(patch.measure for patch in self.patches)

    @functools.cached_property
    def rate(self) -> float:
        """The least share of drawn points that a patch keeps."""
        return min(patch.measure / patch.cover for patch in self.patches)

    @functools.cached_property
    def _breaks(self) -> dict[bool, Floats]:
        covers = np.array([patch.cover for patch in self.patches])
        measures = np.array([patch.measure for patch in self.patches])
        _, piece = np.unique([patch.piece for patch in self.patches], return_inverse=True)
        totals = np.bincount(piece, measures)
        # Half of the points follow the measure, and half go to the pieces in equal parts.
        boost = 1 / totals.sum() + 1 / (len(totals) * totals[piece])
        return {False: shares(covers), True: shares(covers * boost)}

    def draw(self, unit: Floats, balanced: bool) -> tuple[Floats, Floats, Indices, Flags]:
        """Points, normals, patch numbers, and which to keep, for `unit` `(n, max(d − 1, 1))`."""
        dimensions = len(self.patches[0].face.low)
        index, along = choose(self._breaks[balanced], unit[:, 0])
        unit = np.column_stack([along, unit[:, 1:]])[:, : dimensions - 1]
        points, normals = np.empty((2, len(unit), dimensions))
        kept = np.ones(len(unit), dtype=bool)
        for number, patch in enumerate(self.patches):
            (rows,) = (index == number).nonzero()
            if len(rows):
                drawn = patch.draw(unit[rows])
                points[rows], normals[rows] = drawn
                if not patch.exact and patch.test is not None:
                    kept[rows] = patch.test(*drawn)
        return points, normals, index, kept
