"""A problem at one value of each of its `[parameters]`, and the values to train and to test on."""

import functools
import itertools
import math
from collections.abc import Mapping

import attrs
import numpy as np
import torch

from pde_core import Problem, ProblemError, located, pinned, suggestion
from pde_core.runtime.parameters import middles
from pde_core.runtime.settings import read_settings
from pde_solvers.simulation.choice import choose_family, family_like
from pde_solvers.simulation.settings import SimulateSettings
from pde_solvers.stepping import Family

Values = Mapping[str, float]

_ROUND_OFF = 1e-12
"""The share of a range by which a value may miss it."""


@attrs.frozen(eq=False)
class Case:
    values: Values
    problem: Problem
    family: Family


def values_text(values: Values) -> str:
    return ", ".join(f"{name} = {value:.6g}" for name, value in values.items())


class Cases:
    """All have the solver of the middle one. With no parameters, that is the only one."""

    def __init__(self, stated: Problem) -> None:
        self.stated, self._domain = stated, stated.domain
        self.ranges = {name: stated.domain.bounds[name] for name in stated.domain.parameters}
        simulate = read_settings(SimulateSettings, "simulate", stated.settings["simulate"])
        problem = pinned(stated, values := middles(stated.domain))
        self.middle = Case(
            values, problem, choose_family(problem, simulate.solver, simulate.stretch)
        )

    def at(self, values: Values) -> Case:
        """The parameters that `values` leave out are at their middles."""
        if (values := {**self.middle.values, **values}) == self.middle.values:
            return self.middle
        with located(f"at {values_text(values)}"):
            problem = pinned(self.stated, values)
            return Case(values, problem, family_like(self.middle.family, problem))

    @functools.cached_property
    def general(self) -> Case:
        """One at which no term vanishes, as one may in the middle of a range."""
        return self.at(self._spread(1, seed=0)[0]) if self.ranges else self.middle

    def read(self, given: Mapping[str, float | str]) -> dict[str, float]:
        """A user's values, which must lie in the ranges."""
        values = {}
        for name, text in given.items():
            if name not in self.ranges:
                raise ProblemError(
                    f"'{name}' is none of the corrector's [parameters]."
                    f" {suggestion(name, self.ranges)}".rstrip()
                )
            with located(name):
                values[name], (low, high) = self.stated.number(text), self.ranges[name]
            if not low <= values[name] + (slack := _ROUND_OFF * (high - low)) <= high + 2 * slack:
                raise ProblemError(
                    f"{name} = {values[name]:.12g} is outside the range that the corrector learns,"
                    f" {low:g} to {high:g}. Train one on a wider range."
                )
        return values

    def corners(self) -> list[Values]:
        ends = itertools.product(*self.ranges.values())
        return [dict(zip(self.ranges, corner, strict=True)) for corner in ends]

    def for_data(self, trained: int, count: int) -> list[Values]:
        """The first `count` of one sequence: corners, and then points that fill the ranges evenly.

        If the corners would be over half of those that are `trained` on, two opposite ones stand
        for them all.
        """
        corners = self.corners()
        corners = corners if 2 * len(corners) <= trained else [corners[0], corners[-1]]
        return [*corners, *self._spread(count, seed=0)][:count]

    def for_tests(self, count: int, generator: torch.Generator) -> list[Values]:
        return self._spread(count, int(torch.randint(1, 2**31, (), generator=generator)))

    def positions(self, values: Values) -> list[float]:
        """Of each value in its range, from −1 to 1, on the scale on which it is sampled."""
        found = []
        for name, ends in self.ranges.items():
            scale = math.log if name in self._domain.logarithmic else float
            value, low, high = map(scale, (values[name], *ends))
            found.append(2 * (value - low) / (high - low) - 1)
        return found

    def _spread(self, count: int, seed: int) -> list[Values]:
        sobol = torch.quasirandom.SobolEngine(len(self.ranges), True, seed)
        shares = sobol.draw(count, dtype=torch.float64).numpy()
        values = self._domain.beyond_space(np.pad(shares, ((0, 0), (0, 1))))  # and the time
        return [dict(zip(self.ranges, row, strict=False)) for row in values.tolist()]
