"""The one measure of error: ‖found − true‖ / ‖true − its mean‖, for each field by itself.

No field is excused for being small beside another, or beside its own offset.
"""

import functools
import math
from collections.abc import Mapping, Sequence

import attrs
import sympy
import torch
from torch import Tensor

from pde_core.analysis.features import Features
from pde_core.analysis.fronts import diffuses_to_a_front
from pde_core.geometry import Domain, Stream
from pde_core.running import Solution
from pde_core.statement import Problem
from pde_core.structure import Flow
from pde_core.symbols import Where, partial, partials
from pde_core.verdict.quadrature import instants, nearest, scattered

ROUND_OFF = 1e-12
"""A field that varies by less than this share of its size is constant."""

_POINTS, _INSTANTS = 1 << 14, 32
_CROSSWISE = 0.1
"""A part of a velocity or a complex field is judged against at least this share of the whole."""

_LEAST_PRESSURE = 1e-2
"""The same for a pressure, as a share of what the velocity could raise."""

_SINGULAR = 0.01
"""Under the end of a lid the pressure goes as 1/r and has no norm, so this share is capped."""


@attrs.frozen(eq=False)
class Probes:
    """Points `(n, coordinates)` with weights `(n,)` that sum to 1."""

    points: Tensor
    weights: Tensor

    @classmethod
    def of(
        cls, domain: Domain, features: Features, frames: Sequence[float] = (), count: int = _POINTS
    ) -> "Probes":
        """They follow the features. In space they share a few instants, among any `frames`."""
        points, weights = scattered(domain, features, count, Stream(0, 1 << 20))
        if domain.timed:
            times = instants(features["t"], _INSTANTS if domain.space else 1024, frames)
            points[:, -1] = torch.from_numpy(nearest(points[:, -1].numpy(), times))
        return cls(points, weights)

    def where(self, kept: Tensor) -> "Probes":
        return Probes(self.points[kept], self.weights[kept] / self.weights[kept].sum())

    def read(self, solution: Solution, fields: Sequence[str]) -> dict[str, Tensor]:
        values = solution.partials(self.points, [partial(field) for field in fields])
        return {field: values[partial(field)].detach() for field in fields}


@attrs.frozen(eq=False, slots=False)
class Norm:
    """It is L2, but L1 where the equations carry shocks. A field with no level loses its mean."""

    problem: Problem
    probes: Probes

    def errors(self, found: Mapping[str, Tensor], true: Mapping[str, Tensor]) -> dict[str, float]:
        """The relative error of each field of `true`, from values `(n,)` at the probes."""
        units = self.units(true)
        errors = {name: self.size(name, found[name] - true[name]) / units[name] for name in true}
        return {name: math.inf if math.isnan(error) else error for name, error in errors.items()}

    def units(self, true: Mapping[str, Tensor]) -> dict[str, float]:
        """What each field's error is measured against."""
        weights, spreads, sizes = self.probes.weights, {}, {}
        for name, values in true.items():
            spreads[name] = self.size(name, values - values[0] - weights @ (values - values[0]))
            sizes[name] = _root_mean_square(values, weights)
        return units(self.problem, spreads, sizes)

    def size(self, field: str, values: Tensor) -> float:
        """The norm of a change `(n,)` in `field`."""
        weights, flow = self.probes.weights, self.problem.flow
        if flow and field == flow.pressure:
            order = values.argsort()
            marks = weights.new_tensor([_SINGULAR / 2, 1 - _SINGULAR / 2])
            ranks = torch.searchsorted(weights[order].cumsum(0), marks).clamp(max=len(order) - 1)
            values = values.clamp(*values[order[ranks]])
        values = self.levelled(field, values)
        return float(weights @ values.abs()) if self._shocks else _root_mean_square(values, weights)

    def levelled(self, field: str, values: Tensor) -> Tensor:
        """`values` `(n,)`, less their mean at each instant if nothing fixes the field's level."""
        if field not in self.problem.floating_fields:
            return values
        weights = self.probes.weights
        means: Tensor = self._instant.bincount(weights * values) / self._instant.bincount(weights)
        return values - means[self._instant]

    @functools.cached_property
    def _shocks(self) -> bool:
        return carries_shocks(self.problem)

    @functools.cached_property
    def _instant(self) -> Tensor:
        """For each probe, the number of its time."""
        points = self.probes.points
        times = points[:, -1] if self.problem.domain.timed else points.new_zeros(len(points))
        numbers: Tensor = times.unique(return_inverse=True)[1]
        return numbers


def units(
    problem: Problem, spreads: Mapping[str, float], sizes: Mapping[str, float]
) -> dict[str, float]:
    """Each field's spread about its mean, or its root mean square `size` if it is constant."""
    found = {
        name: spread if spread > ROUND_OFF * sizes[name] else sizes[name]
        for name, spread in spreads.items()
    }
    if (flow := problem.flow) and set(flow.velocity) <= set(found):
        varying, speed = (math.hypot(*(of[c] for c in flow.velocity)) for of in (spreads, sizes))
        whole = max(varying, _CROSSWISE * speed)
        found |= {name: max(spreads[name], _CROSSWISE * whole) for name in flow.velocity}
        if flow.pressure in found:
            least = _LEAST_PRESSURE * _pressure_raised(problem, flow, whole)
            found[flow.pressure] = max(found[flow.pressure], least)
    for parts in (each for each in problem.complex_fields.values() if set(each) <= set(found)):
        # How a complex field divides into its parts depends on a phase, which is arbitrary.
        varying, size = (math.hypot(*(of[part] for part in parts)) for of in (spreads, sizes))
        whole = varying if varying > ROUND_OFF * size else size
        found |= {part: max(spreads[part], _CROSSWISE * whole) for part in parts}
    # A field that is zero throughout has no measure of its own.
    return {name: unit or max(found.values()) or 1.0 for name, unit in found.items()}


def _pressure_raised(problem: Problem, flow: Flow, speed: float) -> float:
    """ρU² + μU/L, if density and viscosity are constants."""
    residual, axis = problem.equations[flow.momentum[0]].residual, problem.domain.space[0]
    along, slope = partial(flow.velocity[0]), partial(flow.velocity[0], axis)
    push = residual.diff(partial(flow.pressure, axis))
    density = residual.diff(slope).diff(along) / push
    viscosity = residual.diff(partial(along.field, 2 * axis)) / push
    if not (density.is_number and viscosity.is_number):
        return 0.0
    length = max(
        problem.domain.bounds[a][1] - problem.domain.bounds[a][0] for a in problem.domain.space
    )
    return abs(float(density)) * speed**2 + abs(float(viscosity)) * speed / length


def carries_shocks(problem: Problem) -> bool:
    """Whether it is transport that steepens or is given a jump, or diffusion stops at a front."""
    residuals = [equation.residual for equation in problem.equations]
    symbols = partials(*residuals)
    slopes = [symbol for symbol in symbols if symbol.axes.strip("t")]
    if not (problem.domain.timed and slopes):
        return False
    if higher := [symbol for symbol in symbols if len(symbol.axes) > 1]:
        branches = sympy.Matrix(residuals).jacobian(higher).atoms(Where)
        stops = any(partials(each.args[0]) and 0 in each.args[1:] for each in branches)
        return stops or diffuses_to_a_front(problem)
    speeds = sympy.Matrix(residuals).jacobian(slopes)
    return bool(partials(*speeds)) or any(c.residual.has(Where) for c in problem.conditions)


def _root_mean_square(values: Tensor, weights: Tensor) -> float:
    return float((weights @ values.square()).sqrt())
