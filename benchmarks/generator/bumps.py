"""Narrow profiles: how a file spells them, and integrals against them."""

import itertools
import math
from collections.abc import Callable

import attrs
import numpy as np
from numpy.typing import NDArray
from scipy import integrate, special

Array = NDArray[np.float64]
Function = Callable[[float], float]

REACH = 6.0
"""In half-widths. Every profile is under 2e-10 beyond it."""


@attrs.frozen
class Shape:
    profile: Function
    """Of the distance from the centre, in half-widths."""
    spellings: tuple[str, ...]
    """Of the signed distance `d`, its size `r` and the half-width `a`."""


STEP = Shape(
    lambda s: float(abs(s) < 1),
    ("where({r} < {a}, 1, 0)", "heaviside({a} - {r})", "(1 - sign({r} - {a}))/2"),
)
GAUSSIAN = Shape(lambda s: math.exp(-s * s), ("exp(-({d}/{a})^2)", "exp(-{d}^2/{a}^2)"))
SECH = Shape(lambda s: math.cosh(min(2 * abs(s), 100)) ** -2, ("sech(2*{d}/{a})^2",))
PLATEAU = Shape(
    lambda s: (math.tanh(4 * (s + 1)) - math.tanh(4 * (s - 1))) / 2,
    ("(tanh(4*({d}/{a} + 1)) - tanh(4*({d}/{a} - 1)))/2",),
)
TRIANGLE = Shape(lambda s: max(0.0, 1 - abs(s)), ("max(0, 1 - {r}/{a})", "(1 - min({r}, {a})/{a})"))
ANY_SHAPE = (STEP, STEP, STEP, GAUSSIAN, GAUSSIAN, SECH, PLATEAU, TRIANGLE)
"""The commonest stand more than once, and so are drawn more often."""
DIFFUSIBLE = (STEP, GAUSSIAN)
"""The shapes for which `Bump.diffused` has a closed form."""


@attrs.frozen
class Bump:
    """A profile of height 1 on the unit interval."""

    shape: Shape
    centre: float
    half_width: float

    def at(self, offset: float) -> float:
        return self.shape.profile(offset / self.half_width)

    def integral(self, weight: Function, low: float = -1, high: float = 1) -> float:
        """∫ profile × weight, over offsets from the centre between `low` and `high`."""
        a = self.half_width
        knots = np.unique(np.clip([-REACH, -1, 0, 1, REACH], low / a, high / a))

        def integrand(s: float) -> float:
            return self.shape.profile(s) * weight(a * s)

        pieces = itertools.pairwise(knots)
        return a * float(
            sum(integrate.quad(integrand, *p, epsabs=0, epsrel=1e-9)[0] for p in pieces)
        )

    @property
    def area(self) -> float:
        return self.integral(lambda _: 1)

    def response(self, kernel: Function, offset: float) -> float:
        """At `offset` from the centre, to a pulse of unit area. `kernel` takes the time since."""
        return self.integral(lambda s: kernel(offset - s), high=offset) / self.area

    def volume(self, dimensions: int) -> float:
        """Of the profile turned about its centre, in 2D or 3D."""
        sphere = 2 * math.pi * (dimensions - 1)
        return sphere * self.integral(lambda r: r ** (dimensions - 1), low=0)

    def radial_mean(self, function: Function, dimensions: int) -> float:
        """Of a function of the radius, weighted by the profile turned about its centre."""
        total = self.integral(lambda r: function(r) * r ** (dimensions - 1), low=0)
        return total / self.integral(lambda r: r ** (dimensions - 1), low=0)

    def diffused(self, offset: Array, time: Array) -> Array:
        """On the whole line, from unit area, at unit diffusivity."""
        a, distance = self.half_width, np.abs(offset)
        if self.shape is GAUSSIAN:
            square = a * a + 4 * time
            return np.asarray(np.exp(-(distance**2) / square) / np.sqrt(math.pi * square))
        near, far = (special.erfc((distance + edge) / np.sqrt(4 * time)) for edge in (-a, a))
        return np.asarray((near - far) / (4 * a))
