"""Move evenly drawn points towards the features that are too narrow for them to hit."""

from collections.abc import Mapping

import attrs
import numpy as np
import torch
from torch import Tensor

from pde_core.analysis.features import Features
from pde_core.analysis.grading import AxisFeatures, Grading
from pde_core.geometry import Domain, Place
from pde_core.geometry.arrays import Floats

# Cells under these shares of an axis are narrow: a thousand even points resolve wider ones. A
# layer is only expected, and the residual leads points into all but the thinnest.
_NARROW, _THIN = 1 / 100, 1 / 400
_EVEN_CELLS, _GROWTH = 8, 0.7  # each cell gets as many points, and is twice as wide as the last


@attrs.frozen
class Crowding:
    """It is false if there is nothing narrow."""

    domain: Domain
    faces: Mapping[str, Floats] = attrs.field(factory=dict)

    @classmethod
    def of(cls, domain: Domain, features: Features, layers: bool = False) -> "Crowding":
        """`domain` may be a window in time. `layers` also counts where the solution is steep."""
        faces = {}
        for axis, own in features.items():
            low, high = domain.bounds[axis]
            narrow = [s for s in own.spans if s.size < _NARROW * (high - low)]
            narrow += [s for s in own.layers if layers and s.size < _THIN * (high - low)]
            if within := [span for span in narrow if span.low < high and span.high >= low]:
                seen = AxisFeatures(low, high).including(own.edges, within)
                faces[axis] = Grading(seen, _EVEN_CELLS, _GROWTH).faces()
        return cls(domain, faces)

    def __bool__(self) -> bool:
        return bool(self.faces)

    def __call__(self, points: Tensor, place: Place | None = None) -> tuple[Tensor, Tensor]:
        """`points` `(n, coordinates)` moved, and weights `(n,)` of mean 1 that make up for it.

        They stay in the region, or at `place`. On a curved wall they move in time alone.
        """
        domain, moved, weights = self.domain, points.clone(), torch.ones_like(points[:, 0])
        curved = place is not None and not place.initial and not domain.is_box
        for axis, faces in self.faces.items():
            if axis == "t" or not curved:
                column = domain.coordinates.index(axis)
                before, even = (
                    points[:, column].numpy(),
                    np.linspace(faces[0], faces[-1], len(faces)),
                )
                moved[:, column] = torch.from_numpy(np.interp(before, even, faces))
                ratios = (np.diff(faces) / np.diff(even))[np.searchsorted(even[1:-1], before)]
                weights *= torch.from_numpy(np.where(np.isin(before, even[[0, -1]]), 1, ratios))
        kept = domain.contains(moved)
        if place is not None:
            for piece in place.masks:
                kept &= place.holds(piece, moved) | ~place.holds(piece, points)
        weights = weights.where(kept, 0) if kept.any() else torch.ones_like(weights)
        return torch.where(kept[:, None], moved, points), weights / weights.mean()
