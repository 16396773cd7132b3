"""Heat kernels by images. Their integrals over all time are steady states."""

import math
from collections.abc import Callable

import numpy as np

from benchmarks.generator.bumps import Array, Bump

INSULATED, COLD = 1, -1
"""The sign of the image in a wall."""
_IMAGES = np.arange(-30, 31)[:, None]
_SETTLED = 15.0
"""By this time the slowest mode of a unit slab with one cold wall has fallen to 1e-16."""
_LOG_STEP = 0.2
_FIRST = 1e-36
"""Before it, even the narrowest source adds under 1e-11 of its steady state."""


def between_walls(bump: Bump, x: float, time: Array, sign: int) -> Array:
    """The bump, of unit area, as it diffuses on the unit interval."""
    direct = bump.diffused(x - bump.centre + 2.0 * _IMAGES, time)
    mirrored = bump.diffused(x + bump.centre + 2.0 * _IMAGES, time)
    return np.asarray((direct + sign * mirrored).sum(0))


def on_ring(bump: Bump, offset: float, time: float) -> float:
    return float(bump.diffused(offset + 1.0 * _IMAGES, np.array([time])).sum())


def heated_face(thickness: float, time: Array) -> Array:
    """The face of a slab after a unit of heat fell on it. The other face is cold."""
    images = (-1.0) ** _IMAGES * np.exp(-((_IMAGES * thickness) ** 2) / time)
    # Later on the images would be too few, and their sum is zero.
    unsettled = time < _SETTLED * thickness**2
    return np.asarray(unsettled * images.sum(0) / np.sqrt(math.pi * time))


def over_all_time(kernel: Callable[[Array], Array]) -> float:
    """By the trapezoidal rule in log t, which converges exponentially."""
    time = np.exp(np.arange(math.log(_FIRST), math.log(_SETTLED), _LOG_STEP))
    return float(_LOG_STEP * time @ kernel(time))
