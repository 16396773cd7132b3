"""Between an eigenvalue λ and its power μ, in which the equations are linear. Signs are kept."""

import numpy as np
from numpy.typing import ArrayLike, NDArray

from pde_core.geometry.arrays import Floats
from pde_core.statement import Eigen

Values = NDArray[np.complex128]


def raised(eigen: Eigen, roots: ArrayLike) -> Floats:
    """μ from λ."""
    return _signed_power(roots, eigen.power).real


def root(eigen: Eigen, values: ArrayLike) -> Floats:
    """λ from μ, or its real part."""
    return _signed_power(values, 1 / eigen.power).real


def remoteness(eigen: Eigen, values: ArrayLike) -> Floats:
    """From μ, the distance between λ and `near`."""
    return np.asarray(abs(_signed_power(values, 1 / eigen.power) - eigen.near))


def _signed_power(values: ArrayLike, power: float) -> Values:
    numbers = np.asarray(values, complex)
    signs = np.where(numbers.real < 0, -1, 1)
    return np.asarray(signs * (signs * numbers) ** power)
