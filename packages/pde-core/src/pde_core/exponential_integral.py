"""E₁(x), the integral of exp(−s) / s from x on: the heat around a line that was switched on."""

import math

import numpy as np
import sympy
import torch
from torch import Tensor

_SWITCH, _TERMS = 3.0, 32
"""A series serves below the first, and a continued fraction above. So many terms give 13 digits."""


class E1(sympy.Function):  # type: ignore[misc]
    is_real = True

    def fdiff(self, argindex: int = 1) -> sympy.Expr:
        return -sympy.exp(-self.args[0]) / self.args[0]


def e1(x: Tensor) -> Tensor:
    """For x > 0.

    >>> e1(torch.tensor([1.0, 5.0], dtype=torch.float64)).round(decimals=10).tolist()
    [0.2193839344, 0.0011482956]
    """
    small, large = x.clamp(max=_SWITCH), x.clamp(min=_SWITCH)
    series, fraction = torch.zeros_like(x), torch.zeros_like(x)
    for k in range(_TERMS, 0, -1):
        series = -small * (series + 1 / float(k * math.factorial(k)))
        fraction = k**2 / (large + 2 * k + 1 - fraction)
    near = -np.euler_gamma - small.log() - series
    return torch.where(x < _SWITCH, near, (-large).exp() / (large + 1 - fraction))
