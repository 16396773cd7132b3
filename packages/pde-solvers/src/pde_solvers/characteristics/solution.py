"""Each value is traced back along its characteristic, to the start or to the wall it came from."""

import functools
from collections.abc import Callable, Mapping, Sequence

import attrs
import numpy as np
import sympy
import torch
from torch import Tensor

from pde_core import Features, Formulas, Partial, coordinate, partial
from pde_core.analysis.grading import Grading
from pde_core.geometry.arrays import gauss
from pde_solvers.characteristics.waves import Given, Waves
from pde_solvers.grids.runge_kutta import TABLEAUS

_GAUSS = tuple(map(torch.from_numpy, gauss(np.array([0.0, 1.0]), 4)))
_SAMPLES = 1024


@attrs.frozen(eq=False, slots=False)
class Traced:
    """A `Solution` in space and time. A source takes `steps` Runge-Kutta steps along the way."""

    waves: Waves
    features: Features
    steps: int
    variables: Mapping[sympy.Symbol, Tensor]
    cells: tuple[int, ...] = (_SAMPLES,)
    """It has none, and this many show it in an export."""
    times: tuple[float, ...] = ()

    def partials(self, points: Tensor, wanted: Sequence[Partial]) -> dict[Partial, Tensor]:
        """Values `(n,)` at `points` `(n, 2)`."""
        found = {}
        with torch.set_grad_enabled(any(symbol.axes for symbol in wanted)):
            at = points.detach().clone().requires_grad_()
            waves = [self._wave(number, *at.unbind(1)) for number in range(len(self.waves.speeds))]
            fields = torch.from_numpy(self.waves.mixing) @ torch.stack(waves)
            for symbol in wanted:
                values = fields[self.waves.fields.index(symbol.field)]
                for axis in symbol.axes:
                    total = (values + 0 * at.sum(1)).sum()
                    values = torch.autograd.grad(total, at, create_graph=True)[0][
                        :, "xt".index(axis)
                    ]
                found[symbol] = values.detach().nan_to_num(0) if symbol.axes else values.detach()
        return found

    def _wave(self, number: int, x: Tensor, t: Tensor) -> Tensor:
        speed, line, clock = self.waves.speeds[number], self.features["x"], self.features["t"]
        age, wall = t - clock.low, line.low if speed > 0 else line.high
        origin = x - speed * age
        if not self.waves.inflows:
            return self._aged(self._starts[number](self._wrapped(origin)), x, t, age)
        values = self._starts[number](origin.clamp(line.low, line.high))
        if (entered := (x - wall) / speed < age).any():
            age = ((x - wall) / speed).where(entered, age)
            values = values.masked_scatter(
                entered, self._entering(number, wall, (t - age)[entered])
            )
        return self._aged(values, x, t, age)

    def _entering(self, number: int, wall: float, t: Tensor) -> Tensor:
        inflow, there = self.waves.inflows[number], torch.full_like(t, wall)
        values = self._inflows[number](t)
        if inflow.joins_start:
            values = values + self._starts[number](there[:1]) - self._starts[1 - number](there[:1])
        return values + inflow.echo * self._wave(1 - number, there, t) if inflow.echo else values

    def _aged(self, values: Tensor, x: Tensor, t: Tensor, age: Tensor) -> Tensor:
        """What the source has made of `values` on their way to (x, t)."""
        if self.waves.source == 0:
            return values
        speed, field = self.waves.speeds[0], partial(self.waves.fields[0])

        def rate(change: Tensor, share: float | Tensor) -> Tensor:
            before = (1 - share) * age
            place = {
                coordinate("x"): self._wrapped(x - speed * before),
                coordinate("t"): t - before,
            }
            return age * self._source({field: values + change, **place})[0]

        change = torch.zeros_like(values)
        for step in range(self.steps):
            change = TABLEAUS[4](rate, change, step / self.steps, 1 / self.steps)
        return values + change

    def _wrapped(self, x: Tensor) -> Tensor:
        line = self.features["x"]
        return x if self.waves.inflows else line.low + (x - line.low) % line.length

    @functools.cached_property
    def _source(self) -> Formulas:
        return Formulas([self.waves.source])

    @functools.cached_property
    def _starts(self) -> list[Callable[[Tensor], Tensor]]:
        return [*map(self._function, self.waves.starts)]

    @functools.cached_property
    def _inflows(self) -> list[Callable[[Tensor], Tensor]]:
        return [self._function(inflow.given) for inflow in self.waves.inflows]

    def _function(self, given: Given) -> Callable[[Tensor], Tensor]:
        def evaluated(formulas: Formulas, at: Tensor) -> Tensor:
            return formulas({**self.variables, coordinate(given.axis): at})[0]

        plain, growth = Formulas([given.plain]), Formulas([given.growth])
        if given.growth == 0:
            return functools.partial(evaluated, plain)

        def integral(low: Tensor, high: Tensor) -> Tensor:
            nodes = low[:, None] + (high - low)[:, None] * _GAUSS[0]
            return evaluated(growth, nodes) @ _GAUSS[1] * (high - low)

        grading = Grading(self.features[given.axis], least=8, growth=0.5)
        faces = torch.from_numpy(grading.faces(grading.cells * self.steps))
        sums = torch.cat([faces.new_zeros(1), integral(faces[:-1], faces[1:]).cumsum(0)])

        def function(at: Tensor) -> Tensor:
            panel = torch.searchsorted(faces[1:-1], at.detach().contiguous())
            return evaluated(plain, at) + sums[panel] + integral(faces[panel], at)

        return function
