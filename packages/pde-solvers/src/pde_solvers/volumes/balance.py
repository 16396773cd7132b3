"""The right-hand sides of equations of second order in space, in conservative form."""

import functools
from collections.abc import Callable, Mapping, Sequence

import sympy
import torch
from torch import Tensor

from pde_core.analysis.blurring import band, blurred, softened
from pde_core.analysis.fronts import thresholds
from pde_core.language.operators import Slope, interfaces
from pde_core.symbols import Partial, coordinate, partial, partials
from pde_core.terms import summands
from pde_solvers.grids.grid import Grid
from pde_solvers.grids.pointwise import Evaluation, Pointwise, stacked
from pde_solvers.stepping import Cells, Options, Unfit
from pde_solvers.volumes.differences import Differences, Line
from pde_solvers.volumes.phases import Parts, Phases
from pde_solvers.volumes.sources import Sources
from pde_solvers.volumes.walls import Rule, Side, Wall

_POINTS = (1, 4, 4, 2)
"""Gauss points along each axis of a cell, by the number of dimensions."""

FaceValues = Callable[[Differences], Tensor]


class Flux:
    """What one `Slope` differentiates, evaluated on the faces across its axis."""

    def __init__(self, slope: Slope, conserving: bool, fronts: Mapping[str, float]) -> None:
        inner, self.axis = slope.args[0], slope.args[1].name
        self._symbols = partials(inner)
        self._normal = [symbol for symbol in self._symbols if symbol.axes == self.axis]
        self._jumps = bool(interfaces(inner))
        self.phases: Phases | None = None
        parts = [inner]
        if self._normal:
            split = [inner.xreplace({self._normal[0]: sympy.S.Zero}), inner.diff(self._normal[0])]
            linear, value = (
                not any(p.has(*self._normal) for p in split),
                partial(self._normal[0].field),
            )
            if self._jumps and not linear:
                raise Unfit("a flux that jumps must be linear in one normal derivative")
            if conserving and linear and inner.has(value) and (fronts or thresholds(inner, value)):
                self.phases = Phases(inner, self._normal[0], fronts.get(value.field, 0))
            parts = split if self._jumps else parts
        self._parts = Pointwise(parts)

    def on(self, grid: Grid, line: Line, options: Options) -> FaceValues:
        def at(along: Tensor) -> Evaluation:
            return self._parts.on(grid, _across(grid, line, along), options)

        def inputs(state: Differences) -> dict[sympy.Symbol, Tensor]:
            return {symbol: state.on_faces(symbol, self.axis) for symbol in self._symbols}

        if self.phases:
            return self._by_phases(grid, line, options)
        if not self._jumps:
            evaluation = at(line.axis.faces)
            return lambda state: evaluation(inputs(state), state.time)[0]
        # Between two centres the materials are resistances in series: the flux F = G + K uₓ is the
        # same in each, and their drops (F − G) / K add up to the difference between the centres.
        samples = []
        for nodes, share in ((line.nodes[:-1], line.share), (line.nodes[1:], 1 - line.share)):
            samples += [(at(_beside(line, nodes, depth)), share / 2) for depth in (0.25, 0.75)]

        def in_series(state: Differences) -> Tensor:
            values = inputs(state)
            parts = [(evaluation(values, state.time), share) for evaluation, share in samples]
            offset = functools.reduce(torch.add, [part[0] * share for part, share in parts])
            if not self._normal:
                return offset
            tiny = torch.finfo(offset.dtype).tiny ** 0.5
            drops = [(part[0], share / (part[1] + tiny)) for part, share in parts]
            resistance = functools.reduce(torch.add, [drop for _, drop in drops])
            return torch.div(
                sum((g * drop for g, drop in drops), values[self._normal[0]]), resistance
            )

        return in_series

    def _by_phases(self, grid: Grid, line: Line, options: Options) -> FaceValues:
        """G + K(u) uₓ, where each phase carries its share of the drop."""
        assert self.phases is not None
        value, axis = self.phases.value, line.axis
        others = [symbol for symbol in self._symbols if symbol not in (value, *self._normal)]
        positions = [_beside(line, nodes, 0.5) for nodes in (line.nodes[:-1], line.nodes[1:])]
        sides = [
            self.phases.on(grid, _across(grid, line, along), options, line.per_gap)
            for along in (positions if self._jumps else [axis.faces])
        ]
        drifts, on_walls = self.phases.offset != 0, (line.share == 0) | (line.share == 1)

        def flux(state: Differences) -> Tensor:
            extended = state.extended(value.field, self.axis)
            a, b = (line.end(extended, sign, axis.cells + 1) for sign in (-1, 1))
            given = {symbol: state.on_faces(symbol, self.axis) for symbol in others}
            found = [between(a, b, given, state.time) for between in sides]
            parts = found[0] if len(found) == 1 else _in_series(found[0], found[1], line.share)
            if not drifts:
                return parts.diffused
            at_walls = parts.before.lerp(parts.after, line.share)
            return at_walls.where(on_walls, parts.carried) + parts.diffused

        return flux


def _across(grid: Grid, line: Line, along: Tensor) -> list[Tensor]:
    return [along if axis is line.axis else axis.centres for axis in grid.axes]


def _beside(line: Line, nodes: Tensor, depth: float) -> Tensor:
    """Places on the way from each face to its node, all within the box."""
    axis = line.axis
    along = torch.lerp(axis.faces, nodes, depth)
    if axis.periodic:
        along = axis.faces[0] + (along - axis.faces[0]) % axis.length
    margin = float(axis.widths.min()) / 16
    return along.clamp(axis.faces[0] + margin, axis.faces[-1] - margin)


def _in_series(below: Parts, above: Parts, share: Tensor) -> Parts:
    """From the flux in the material on either side of each face, that through both."""
    whole = share * above.diffused + (1 - share) * below.diffused
    weight = torch.where(whole != 0, (1 - share) * below.diffused / whole, 1 - share)
    return Parts(*(low.lerp(high, weight) for low, high in zip(below, above, strict=True)))


class Balance:
    """One expression for each channel, split into fluxes, local terms and given sources."""

    def __init__(
        self,
        expressions: Sequence[sympy.Expr],
        channels: Sequence[str],
        rules: Mapping[Side, Sequence[Rule]],
        conserving: bool = False,
        fronts: Mapping[str, float] | None = None,
    ) -> None:
        """With `fronts`, which gives each channel's size, conductivities may be steep."""
        self.channels, self.rules, self._conserving = channels, rules, conserving
        slopes = {slope for each in expressions for slope in each.atoms(Slope)}
        ordered = sorted(slopes, key=sympy.default_sort_key)
        names = {slope: partial(f"flux {number}") for number, slope in enumerate(ordered)}
        self.fluxes = {name: Flux(slope, conserving, fronts or {}) for slope, name in names.items()}
        self.drifts = [flux.phases.offset for flux in self.fluxes.values() if flux.phases]
        """The parts of the fluxes that need no slope, such as gravity's."""
        local, given = ([sympy.S.Zero] * len(expressions) for _ in range(2))
        for row, expression in enumerate(expressions):
            for factor, body in summands(expression.xreplace(names)):
                (local if body.has(Partial) else given)[row] += factor * body
        self.symbols = [symbol for symbol in partials(*local) if symbol not in self.fluxes]
        if conserving:
            local, given = [softened(blurred(each)) for each in local], [*map(blurred, given)]
        bands = {band(partial(name)): channel for channel, name in enumerate(channels)}
        self.bands = {symbol: bands[symbol] for symbol in partials(*local) if symbol in bands}
        self.local, self.sources = Pointwise(local), Sources(given, separate=conserving)

    def points(self, cells: Cells) -> int | None:
        """Gauss points for cell means. The same on every grid, they converge steadily with it."""
        return _POINTS[len(cells)] if self._conserving else None


class Rates:
    """A `Balance` on one grid: from a state `(batch, channels, *cells)` and a time, to its rate."""

    def __init__(self, balance: Balance, grid: Grid, options: Options) -> None:
        self.balance, self.grid = balance, grid
        self.lines = {axis.name: Line(grid, n, options) for n, axis in enumerate(grid.axes)}
        lines = list(self.lines.values())
        self.walls = {
            (index, sign): Wall((index, sign), rules, grid, options, lines[index].depth[sign])
            for (index, sign), rules in balance.rules.items()
        }
        self._local = balance.local.on(grid, grid.centres, options, [a.widths for a in grid.axes])
        self._fluxes = [
            (name, self.lines[flux.axis], flux.on(grid, self.lines[flux.axis], options))
            for name, flux in balance.fluxes.items()
        ]
        self._sharp = torch.zeros(len(balance.channels), dtype=options.dtype, device=options.device)
        self._sources = balance.sources.on(grid, options, balance.points(grid.cells))

    def differences(self, state: Tensor, time: float | Tensor) -> Differences:
        fields = dict(zip(self.balance.channels, state.unbind(1), strict=True))
        return Differences(fields, time, self.lines, self.walls)

    def __call__(self, state: Tensor, time: float | Tensor) -> Tensor:
        return self.softened(state, time, self._sharp)

    def softened(self, state: Tensor, time: float | Tensor, bands: Tensor) -> Tensor:
        """With each switch spread over `bands` `(channels,)`, if the balance is conserving."""
        differences = self.differences(state, time)
        values = {symbol: differences.at_centres(symbol) for symbol in self.balance.symbols}
        values |= {symbol: bands[channel] for symbol, channel in self.balance.bands.items()}
        values |= {name: line.divergence(flux(differences)) for name, line, flux in self._fluxes}
        local = stacked(self._local(values, time), self.grid.cells)
        # Large sources may cancel, and would round away the fields' terms if those came first.
        return functools.reduce(torch.add, [*(source(time) for source in self._sources), local])


def through_rings(rate: sympy.Expr) -> sympy.Expr:
    """With ∂F/∂r written as ∂(r F)/∂r / r − F/r, whose last term cancels that of a divergence."""
    radius = coordinate("x")
    fluxes = {slope: slope.args[0] for slope in rate.atoms(Slope) if slope.args[1] == radius}
    outside = partials(rate.xreplace(dict.fromkeys(rate.atoms(Slope), sympy.Dummy())))
    fluxes |= {symbol: partial(symbol.field, "x") for symbol in outside if symbol.axes == "xx"}
    rings = {key: (Slope(radius * flux, radius) - flux) / radius for key, flux in fluxes.items()}
    return sympy.Add(*(factor * body for factor, body in summands(rate.xreplace(rings))))
