"""One state of a flow as fields that can be evaluated anywhere, pressure included."""

from collections.abc import Sequence

import torch
from torch import Tensor

from inc_hybrid.flow.fitting import LocalFit
from inc_hybrid.flow.scheme import Scheme
from inc_hybrid.flow.staggering import (
    end,
    lower,
    points,
    positions,
    volumes,
)
from inc_hybrid.interpolation import Nodes, interpolate
from pde_core.symbols import Partial

_WIDTH = 4


class FlowSolution:
    """A `Solution` in space, from a float64 `state` `(1, channels, *cells)` on the CPU."""

    def __init__(self, scheme: Scheme, state: Tensor, time: float) -> None:
        self._scheme, self._time = scheme, time
        self._values = scheme.boundary(scheme.moment(time))
        self._fields = scheme.unpack(state, self._values)
        self._tables: dict[tuple[str, bool], tuple[list[Nodes], Tensor]] = {}
        self._fits: dict[str, LocalFit] = {}
        self._level: float | None = None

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
        key = field, bool(axes) and field != layout.equations.pressure
        if key not in self._tables:
            self._tables[key] = self._table(*key)
        values = interpolate(*self._tables[key], points, axes, _WIDTH)
        if layout.surfaces.obstacles and (blocked := values.isnan()).any():
            if field not in self._fits:
                self._fits[field] = self._fit(field, *self._tables[key])
            values[blocked] = self._fits[field](layout.surfaces.wrap(points[blocked]), axes)
        return values

    def _table(self, field: str, ghosts: bool) -> tuple[list[Nodes], Tensor]:
        """The nodes of a field, and its values there: NaN where they are not the fluid's."""
        layout, grid = self._scheme.layout, self._scheme.staggering.grid
        if field == layout.equations.pressure:
            return [axis.nodes(axis.centres) for axis in grid.axes], self._pressure()
        c = layout.equations.names.index(field)
        unknown = layout.solid[c] if c < len(grid.axes) else layout.free[c] == 0
        values, lines = self._fields[c][0].masked_fill(unknown, torch.nan), positions(grid, c)
        grown: list[int] = []
        for a, (axis, dim) in enumerate(zip(grid.axes, self._scheme.staggering.dims, strict=True)):
            if a == c and axis.periodic:
                values, lines[a] = lower(values, dim), lines[a][:-1]
            elif a != c and not axis.periodic:
                layers, places = [], []
                for side in (0, 1):
                    inner, wall = end(values, dim, side), end(axis.faces, -1, side)
                    gain, offset = (
                        _extrapolated(each.reshape(each.shape[-len(lines) :]), grown)
                        for each in self._values.ghosts[c, a, side]
                    )
                    ghost = gain * inner + offset
                    layers.append(ghost if ghosts else (ghost + inner) / 2)
                    places.append(2 * wall - end(lines[a], -1, side) if ghosts else wall)
                values = torch.cat([layers[0], values, layers[1]], dim)
                lines[a] = torch.cat([places[0], lines[a], places[1]])
                grown.append(dim)
        return [axis.nodes(line) for axis, line in zip(grid.axes, lines, strict=True)], values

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
        pressure = layout.poisson(scheme.staggering.divergence(rates))[0] * layout.equations.density
        if layout.poisson.closed:
            weights = volumes(scheme.staggering.grid) * layout.wet
            pressure -= (weights * pressure).sum() / weights.sum()
        # In a cell that a wall cuts, the pressure also absorbs the error of the cell's outline.
        cut = layout.surfaces.solid(points(positions(scheme.staggering.grid, -1)))
        return pressure.masked_fill(cut | ~layout.wet, torch.nan)

    def _pressure_level(self) -> float:
        """What to add to the pressure so that it has the mean which the conditions give it."""
        surfaces, name = self._scheme.layout.surfaces, self._scheme.layout.equations.pressure
        if self._level is None:
            total, measure = 0.0, 0.0
            for part in surfaces.parts:
                if part.rules.level is not None:
                    given = surfaces.values(part, part.rules.level, self._time)
                    total += float(part.weights @ (given - self._at(part.points, name, "")))
                    measure += float(part.weights.sum())
            self._level = total / measure if measure else 0.0
        return self._level

    def _fit(self, field: str, nodes: Sequence[Nodes], values: Tensor) -> LocalFit:
        layout = self._scheme.layout
        rows = torch.cat([points([line.positions for line in nodes]), values[..., None]], -1)
        is_pressure = field == layout.equations.pressure
        walls = (
            rows.flatten(0, -2)[:0]
            if is_pressure
            else layout.crossings[layout.equations.names.index(field)]
        )
        return LocalFit(
            layout.surfaces,
            layout.staggering.grid,
            rows[~values.isnan()],
            walls,
            2 if is_pressure else 3,
        )


def _extrapolated(values: Tensor, dims: Sequence[int]) -> Tensor:
    """`values` with one more layer at both ends of each of `dims` along which they vary."""
    for dim in dims:
        if values.ndim >= -dim and values.shape[dim] > 1:
            steps = values.diff(dim=dim) / 2
            low, high = (
                end(values, dim, 0) - end(steps, dim, 0),
                end(values, dim, 1) + end(steps, dim, 1),
            )
            values = torch.cat([low, values, high], dim)
    return values
