"""Where to shift: near the wanted eigenvalues, and on none.

Least squares damps a mode whose residual is larger than its distance from the shift, and so could
hide it. A fit and its companion therefore take different shifts.
"""

import numpy as np

from pde_core.geometry.arrays import Floats
from pde_core.statement import Eigen
from pinn_solver.patchwork.eigen.arnoldi import SPARE

_OFFSETS = np.array([-0.13, -0.29, 0.13, 0.29])
"""The shifts to choose from, in spacings from the centre. They are no simple fractions."""

_ON_CENTRE = 1e-2
"""A value under this share of the farthest one's distance sets no spacing, as a rigid mode."""

_CROWDED = 0.3
"""Values that span less than this share of their distance would converge too slowly from afar."""


def spacing(centre: float, values: Floats) -> float:
    """The distance to the nearest of `values` that stands clear of `centre`."""
    distances = abs(values - centre)
    return float(distances[distances >= _ON_CENTRE * distances.max()].min())


def two_shifts(eigen: Eigen, known: Floats) -> tuple[float, float]:
    """For a fit and for its companion. `known` are estimates of μ, the nearest first."""
    centre, values = eigen.near**eigen.power, known[: eigen.count + SPARE]
    span, distance = np.ptp(values), values[0] - centre
    if 0 < span < _CROWDED * abs(distance):
        centre = values[0] - np.sign(distance) * span
    candidates = centre + _OFFSETS * spacing(centre, values)
    clearance = abs(candidates[:, None] - known).min(axis=1)
    first, second = candidates[np.sort(np.argsort(-clearance, kind="stable")[:2])]
    return float(first), float(second)
