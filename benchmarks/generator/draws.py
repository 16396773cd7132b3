"""The random side of a trap: its units, places and spellings, and the file that they make."""

import math
from collections.abc import Mapping, Sequence
from typing import Any, TypeVar

import attrs
import numpy as np
import tomli_w

from benchmarks.generator.bumps import ANY_SHAPE, STEP, Bump, Shape

Item = TypeVar("Item")
Asked = tuple[Mapping[str, Any] | str, float]
"""An entry of `[quantities]`, and its exact value."""

SIZES = (1e-6, 1e-1)
"""The width of a feature, as a share of the domain."""
CENTRES = (0.3, 0.7)
"""The tails of the widest bump end inside the domain."""
OFFSET_SHARE = 0.4


@attrs.frozen
class Posed:
    text: str
    """The problem file."""
    answers: Mapping[str, float] | None
    """By quantity. None where there is no answer, so that no run may be trusted."""


def number(value: float) -> str:
    return f"{value:.15g}"


def _rounded(value: float, digits: int) -> float:
    return float(f"{value:.{digits}g}")


class Draw:
    """Every file defines `L`, `t_end`, `A` (the field's range), `base` (its offset) and `k`."""

    def __init__(self, random: np.random.Generator, dimensions: int, size: float | None) -> None:
        self.random, self.dimensions = random, dimensions
        drawn = self.decades(*SIZES)
        self.size = size or drawn
        self.length = self.decades(1e-6, 1e3)
        self.duration = self.decades(1e-6, 1e8)
        self.amplitude = self.decades(1e-15, 1e15)
        self.conductivity = self.decades(1e-2, 1e3)
        offset = _rounded(self.amplitude * self.decades(1e1, 1e6), 4)
        self.offset = offset if random.random() < OFFSET_SHARE else 0.0
        self.axes = ["xyz"[index] for index in random.permutation(dimensions)]
        """A kind treats the first as its own; which that is, is drawn."""
        self.flux = self.conductivity * self.amplitude / self.length
        """The unit of k ∇T."""
        self.power = self.flux * self.length ** (dimensions - 1)
        """The unit of its integral over a wall."""

    def uniform(self, low: float, high: float) -> float:
        return _rounded(self.random.uniform(low, high), 4)

    def decades(self, low: float, high: float) -> float:
        """Log-uniform, to two digits."""
        return _rounded(math.exp(self.random.uniform(math.log(low), math.log(high))), 2)

    def choice(self, items: Sequence[Item]) -> Item:
        return items[int(self.random.integers(len(items)))]

    def bump(self, shapes: Sequence[Shape] = ANY_SHAPE) -> Bump:
        return Bump(self.choice(shapes), self.uniform(*CENTRES), self.size / 2)

    def bumps(self, count: int, shapes: Sequence[Shape] = ANY_SHAPE) -> list[Bump]:
        """Of one shape, for as many axes."""
        shape = self.choice(shapes)
        return [self.bump([shape]) for _ in range(count)]

    def scaled(self, axis: str, position: float) -> float:
        return float(number(position * (self.duration if axis == "t" else self.length)))

    def inside(self, bump: Bump, axis: str) -> str:
        """A test for the width of the bump."""
        c, a = bump.centre, bump.half_width
        centre, half, low, high = (self.scaled(axis, p) for p in (c, a, c - a, c + a))
        return self.choice(
            [
                f"abs({axis} - {centre}) < {half}",
                f"{low} < {axis} < {high}",
                f"{axis} >= {low} and {axis} <= {high}",
            ]
        )

    def profile(self, bump: Bump, axis: str) -> str:
        """The bump along one axis, with height 1."""
        c, a = bump.centre, bump.half_width
        centre, half, low, high = (self.scaled(axis, p) for p in (c, a, c - a, c + a))
        spellings = list(bump.shape.spellings)
        if bump.shape is STEP:
            spellings.append(f"where({self.inside(bump, axis)}, 1, 0)")
            spellings.append(f"(heaviside({axis} - {low}) - heaviside({axis} - {high}))")
        distance = f"({axis} - {centre})"
        return self.choice(spellings).format(d=distance, r=f"abs{distance}", a=half)

    def density(self, bump: Bump, axis: str) -> str:
        """The same with unit area on the unit interval."""
        return f"{number(1 / bump.area)}*{self.profile(bump, axis)}"

    def round_density(self, bump: Bump, radius: str, dimensions: int) -> str:
        """The bump as a function of `radius`, with unit volume on the unit box."""
        half = self.scaled("x", bump.half_width)
        profile = self.choice(bump.shape.spellings).format(d=radius, r=radius, a=half)
        return f"{number(1 / bump.volume(dimensions))}*{profile}"

    def laplacian(self) -> str:
        """k ∇²T."""
        by_axis = " + ".join(f"T_{axis}{axis}" for axis in sorted(self.axes))
        return self.choice(["k*lap(T)", "div(k*grad(T))", f"k*({by_axis})"])

    def heat_equation(self, depth: float) -> str:
        """Heat travels √(α t_end) = `depth` L."""
        capacity = self.conductivity * self.duration / (depth * self.length) ** 2
        return f"{number(capacity)}*T_t = {self.laplacian()}"

    def at(self, *point: float, t: float | None = None) -> dict[str, float]:
        """A place on the unit box, in the order of `axes`, and a time, in the file's units."""
        place = dict(zip(self.axes, point))
        if t is not None:
            place["t"] = t
        return {axis: self.scaled(axis, position) for axis, position in sorted(place.items())}

    def rise(self, exact: float, *point: float, t: float | None = None) -> Asked:
        """T above its offset at a point. `exact` is in units of A."""
        return {"value": "T - base", "at": self.at(*point, t=t)}, self.amplitude * exact

    def peak(self, exact: float, t: float | None = None) -> Asked:
        """The largest T above its offset, asked for as a maximum or as a minimum."""
        when = {} if t is None else {"at": self.at(t=t)}
        highest: Asked = {"max": "T - base", **when}, self.amplitude * exact
        lowest: Asked = {"min": "base - T", **when}, -self.amplitude * exact
        return self.choice([highest, highest, lowest])

    def outflow(self, exact: float, place: str) -> Asked:
        return {"integral": "-k*T_n", "over": place}, self.power * exact

    def pose(
        self,
        equations: Sequence[str],
        conditions: Mapping[str, str | list[str]],
        quantities: Mapping[str, Asked],
        *,
        fields: Sequence[str] = ("T",),
        definitions: Mapping[str, float | str] | None = None,
        domain: Mapping[str, Any] | None = None,
        solvable: bool = True,
    ) -> Posed:
        """On the box of side L, and until `t_end` if there is a start."""
        intervals: dict[str, Any] = {axis: [0, self.length] for axis in sorted(self.axes)}
        if "initial" in conditions:
            intervals["t"] = [0, self.duration]
        units = {
            "L": self.length,
            "t_end": self.duration,
            "A": self.amplitude,
            "base": self.offset,
            "k": self.conductivity,
        }
        document = {
            "fields": list(fields),
            "equations": list(equations),
            "definitions": {**units, **(definitions or {})},
            "domain": {**intervals, **(domain or {})},
            "conditions": conditions,
            "quantities": {name: entry for name, (entry, _) in quantities.items()},
        }
        answers = {name: float(exact) for name, (_, exact) in quantities.items()}
        return Posed(tomli_w.dumps(document), answers if solvable else None)
