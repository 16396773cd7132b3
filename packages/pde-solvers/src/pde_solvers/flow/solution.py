"""One state of a flow as fields that can be evaluated anywhere, pressure included."""

import functools
import math
from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from pde_core.symbols import Partial
from pde_solvers.flow.conditions import INSULATED
from pde_solvers.flow.fitting import LocalFit, in_cells
from pde_solvers.flow.scheme import Scheme
from pde_solvers.flow.staggering import (
    end,
    lower,
    points,
    positions,
    volumes,
)
from pde_solvers.flow.stokes_fit import StokesFit, reach_of
from pde_solvers.grids.interpolation import Nodes, interpolate

_WIDTH = 4
_BAND = 9
"""The layers of nodes around a solid that a `LocalFit` may use."""


class FlowSolution:
    """A `Solution` in space, from a float64 `state` `(1, channels, *cells)` on the CPU."""

    def __init__(self, scheme: Scheme, state: Tensor, time: float, narrow: bool = False) -> None:
        self._scheme, self._time, self._narrow = scheme, time, narrow
        self._values = scheme.boundary(scheme.moment(time))
        self._fields = scheme.unpack(state, self._values)
        self._table = functools.cache(self._new_table)
        self._fit = functools.cache(self._new_fit)
        self._level: float | None = None
        equations = scheme.layout.equations
        self._flow_fields = [*equations.names[: state.ndim - 2], equations.pressure]

    def partials(self, points: Tensor, wanted: Sequence[Partial]) -> dict[Partial, Tensor]:
        """Values `(n,)` at `points` `(n, d)`."""
        found = {symbol: self._at(points, symbol.field, symbol.axes) for symbol in wanted}
        for symbol in wanted:
            if symbol.label == self._scheme.layout.equations.pressure:
                found[symbol] = found[symbol] + self._pressure_level()
        return found

    def _at(self, points: Tensor, field: str, axes: str) -> Tensor:
        layout = self._scheme.layout
        # The ghost cells continue the discrete solution smoothly, which derivatives need. Values
        # take the wall itself as a node, and so meet their condition exactly.
        ghosts = bool(axes) and field != layout.equations.pressure
        values = interpolate(*self._table(field, ghosts), points, axes, _WIDTH)
        if layout.surfaces.obstacles and (blocked := values.isnan()).any():
            values[blocked] = self._fitted(layout.surfaces.wrap(points[blocked]), field, axes)
        return values

    def _fitted(self, points: Tensor, field: str, axes: str) -> Tensor:
        layout, values = self._scheme.layout, torch.full_like(points[:, 0], torch.nan)
        equations, orders = layout.equations, list(map(axes.count, layout.surfaces.domain.space))
        in_stress = field == equations.pressure or (axes and field in self._flow_fields)
        if layout.graded and in_stress and all(map(len, layout.crossings[: len(orders)])):
            values = self._stokes_fit(points, self._flow_fields.index(field), orders)
            if field == equations.pressure:
                values *= equations.density * equations.viscosity
        if (left := values.isnan()).any():
            values[left] = self._fit(field)(points[left], orders)
        return values

    def _new_table(self, field: str, ghosts: bool) -> tuple[list[Nodes], Tensor]:
        """The nodes of a field, and its values there: NaN where they are not the fluid's."""
        layout, grid = self._scheme.layout, self._scheme.staggering.grid
        if field == layout.equations.pressure:
            # A cell whose centre is in a solid has a pressure, but no place to which it belongs.
            cut = layout.surfaces.solid(points(positions(grid, -1)))
            pressure = self._pressure.masked_fill(cut | ~layout.wet, torch.nan)
            return [axis.nodes(axis.centres) for axis in grid.axes], pressure
        c = layout.equations.names.index(field)
        unknown = layout.solid[c] if c < len(grid.axes) else layout.free[c] == 0
        values, lines = self._fields[c][0].masked_fill(unknown, torch.nan), positions(grid, c)
        grown: list[int] = []
        reach = 1.0 if ghosts else 0.5
        for a, (axis, dim) in enumerate(zip(grid.axes, self._scheme.staggering.dims, strict=True)):
            if a != c and not axis.periodic:
                layers, places = [], []
                for side in (0, 1):
                    inner, wall = end(values, dim, side), end(axis.faces, -1, side)
                    gain, offset = (
                        _extrapolated(each.reshape(each.shape[-len(lines) :]), grown, reach)
                        for each in self._values.ghosts[c, a, side]
                    )
                    covered = layout.surfaces.solid(points([*lines[:a], wall, *lines[a + 1 :]]))
                    ghost = gain * inner + offset
                    if layout.outlets.lie_on(c, a, side):
                        ghost = end(_extrapolated(values, [dim], 1.0), dim, side)
                    ghost = ghost.masked_fill(covered, torch.nan)
                    layers.append(torch.lerp(inner, ghost, reach))
                    places.append(torch.lerp(end(lines[a], -1, side), wall, 2 * reach))
                values = torch.cat([layers[0], values, layers[1]], dim)
                lines[a] = torch.cat([places[0], lines[a], places[1]])
                grown.append(dim)
        if c < len(grid.axes) and grid.axes[c].periodic:
            values, lines[c] = lower(values, c - len(lines)), lines[c][:-1]
        return [axis.nodes(line) for axis, line in zip(grid.axes, lines, strict=True)], values

    @functools.cached_property
    def _pressure(self) -> Tensor:
        """The pressure `(*cells)` that keeps the rate of change free of divergence."""
        scheme, layout = self._scheme, self._scheme.layout
        now = scheme.moment(self._time)
        rates = list(map(torch.mul, layout.weights, scheme.rates(self._fields, now, self._values)))
        if scheme.boundary.timed:
            start, stop = layout.surfaces.domain.bounds["t"]
            lag = 1e-8 * (stop - start)
            later = scheme.boundary(now + lag).fixed
            rates = [r + (b - a) / lag for r, a, b in zip(rates, self._values.fixed, later)]
        divergence = scheme.staggering.divergence(layout.balanced(rates))
        pressure = layout.poisson(divergence)[0] * layout.equations.density
        if layout.poisson.closed:
            weights = volumes(scheme.staggering.grid) * layout.wet
            pressure -= (weights * pressure).sum() / weights.sum()
        return pressure

    def _pressure_level(self) -> float:
        """What to add to the pressure so that it has the mean which the conditions give it."""
        surfaces, name = self._scheme.layout.surfaces, self._scheme.layout.equations.pressure
        if self._level is None:
            total, measure = 0.0, 0.0
            for part in surfaces.parts:
                if part.rules.level is not None:
                    given = surfaces.values(part, part.rules.level, self._time, self._scheme.draws)
                    total += float(part.weights @ (given - self._at(part.points, name, "")))
                    measure += float(part.weights.sum())
            self._level = total / measure if measure else surfaces.ambient
        return self._level

    def _near_walls(self, nodes: Sequence[Tensor], values: Tensor, layers: int) -> Tensor:
        """Rows `(n, d + 1)` of a point and its value, within so many `layers` of a missing one."""
        near = values.isnan()
        for dim in [*range(values.ndim)] * layers:
            near = near | near.roll(1, dim) | near.roll(-1, dim)
        near &= ~values.isnan()
        return torch.column_stack([points(nodes)[near], values[near]])

    def _rows(self, field: str, layers: int) -> Tensor:
        nodes, values = self._table(field, False)
        return self._near_walls([line.positions for line in nodes], values, layers)

    def _new_fit(self, field: str) -> LocalFit:
        layout, names = self._scheme.layout, self._scheme.layout.equations.names
        surfaces, grid, rows = layout.surfaces, layout.staggering.grid, self._rows(field, _BAND)
        insulated = rows[:0, :-1]
        if field not in names:  # the pressure has no values on the wall to hold a cubic in place
            return LocalFit(surfaces, grid, rows, rows[:0], 2, insulated)
        c = names.index(field)
        parts = [part.points for part in surfaces.obstacles if part.rules.channels[c] == INSULATED]
        if parts and layout.graded:
            insulated = torch.cat(parts)
            one_in_each_cell = np.unique(in_cells(grid, insulated).long(), True, axis=0)[1]
            insulated = insulated[one_in_each_cell]
        return LocalFit(surfaces, grid, rows, layout.crossings[c], 3, insulated)

    @functools.cached_property
    def _stokes_fit(self) -> StokesFit:
        scheme, layout, staggering = self._scheme, self._scheme.layout, self._scheme.staggering
        equations, grid = layout.equations, staggering.grid
        reach = reach_of(grid, self._narrow)
        layers, rests = math.ceil(reach) + _WIDTH, []
        viscous = scheme.transport(self._fields, self._values, inertia=0.0)
        for a, per_span in enumerate(staggering.per_span):
            push = staggering.jump(self._pressure / equations.density, a) * per_span
            rest = (viscous[a][0] - push).masked_fill(layout.solid[a], torch.nan)
            rests.append(self._near_walls(positions(grid, a), rest / equations.viscosity, layers))
        nodes = [self._rows(field, layers) for field in self._flow_fields]
        nodes[-1][:, -1] /= equations.density * equations.viscosity
        return StokesFit(layout.surfaces, grid, nodes, layout.crossings[: len(rests)], rests, reach)


def _extrapolated(values: Tensor, dims: Sequence[int], reach: float) -> Tensor:
    """`values` with a layer `reach` cells past both ends of each of `dims` that they vary along."""
    for dim in dims:
        if values.ndim >= -dim and values.shape[dim] > 1:
            steps = values.diff(dim=dim) * reach
            low = end(values, dim, 0) - end(steps, dim, 0)
            values = torch.cat([low, values, end(values, dim, 1) + end(steps, dim, 1)], dim)
    return values
