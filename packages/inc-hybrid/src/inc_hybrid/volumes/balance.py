"""The right-hand sides of equations of second order in space, in conservative form."""

import functools
import math
from collections.abc import Callable, Mapping, Sequence

import numpy as np
import sympy
import torch
from torch import Tensor

from inc_hybrid.grid import Grid
from inc_hybrid.pointwise import TIME, Evaluation, Pointwise, stacked
from inc_hybrid.stepping import Options, Unfit
from inc_hybrid.terms import summands
from inc_hybrid.volumes.differences import Differences, Line
from inc_hybrid.volumes.walls import Rule, Side, Wall
from pde_core.operators import Slope, interfaces
from pde_core.symbols import Partial, partial, partials

FaceValues = Callable[[Differences], Tensor]


def cell_means(expressions: Pointwise, grid: Grid, options: Options, points: int) -> Evaluation:
    """Means over each cell of field-free expressions, by a Gauss rule with `points` per axis."""
    nodes, weights = map(torch.from_numpy, np.polynomial.legendre.leggauss(points))
    positions = [(a.centres[:, None] + a.widths[:, None] / 2 * nodes).flatten() for a in grid.axes]
    evaluation = expressions.on(grid, positions, options)
    weights = (weights / 2).to(options.device, options.dtype)

    def mean(values: Tensor) -> Tensor:
        for dim in range(-1, -1 - min(len(positions), values.ndim), -1):
            if values.shape[dim] > 1:
                values = values.unflatten(dim, (-1, points)).movedim(dim, -1) @ weights
        return values

    return lambda _, time: [mean(values) for values in evaluation({}, time)]


class Flux:
    """What one `Slope` differentiates, evaluated on the faces across its axis."""

    def __init__(self, slope: Slope) -> None:
        inner, self.axis = slope.args[0], slope.args[1].name
        self._symbols = partials(inner)
        self._normal = [symbol for symbol in self._symbols if symbol.axes == self.axis]
        self._jumps = bool(interfaces(inner))
        parts = [inner]
        if self._jumps and self._normal:
            parts = [inner.xreplace({self._normal[0]: sympy.S.Zero}), inner.diff(self._normal[0])]
            if any(part.has(*self._normal) for part in parts):
                raise Unfit("a flux that jumps must be linear in one normal derivative")
        self._parts = Pointwise(parts)

    def on(self, grid: Grid, line: Line, options: Options) -> FaceValues:
        def at(along: Tensor) -> Evaluation:
            positions = [along if axis is line.axis else axis.centres for axis in grid.axes]
            return self._parts.on(grid, positions, options)

        def inputs(state: Differences) -> dict[sympy.Symbol, Tensor]:
            return {symbol: state.on_faces(symbol, self.axis) for symbol in self._symbols}

        axis = line.axis
        if not self._jumps:
            evaluation = at(axis.faces)
            return lambda state: evaluation(inputs(state), state.time)[0]
        # Between two centres the materials are resistances in series: the flux F = G + K uₓ is the
        # same in each, and their drops (F − G) / K add up to the difference between the centres.
        samples = []
        for nodes, share in ((line.nodes[:-1], line.share), (line.nodes[1:], 1 - line.share)):
            for depth in (0.25, 0.75):
                along = torch.lerp(axis.faces, nodes, depth)
                if axis.periodic:
                    along = axis.faces[0] + (along - axis.faces[0]) % axis.length
                margin = float(axis.widths.min()) / 16
                along = along.clamp(axis.faces[0] + margin, axis.faces[-1] - margin)
                samples.append((at(along), share / 2))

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


class Balance:
    """One expression for each channel, split into fluxes, local terms and given sources."""

    def __init__(
        self,
        expressions: Sequence[sympy.Expr],
        channels: Sequence[str],
        rules: Mapping[Side, Sequence[Rule]],
    ) -> None:
        self.channels, self.rules = channels, rules
        slopes = {slope for each in expressions for slope in each.atoms(Slope)}
        ordered = sorted(slopes, key=sympy.default_sort_key)
        names = {slope: partial(f"flux {number}") for number, slope in enumerate(ordered)}
        self.fluxes = {name: Flux(slope) for slope, name in names.items()}
        local, steady, timed = ([sympy.S.Zero] * len(expressions) for _ in range(3))
        for row, expression in enumerate(expressions):
            for factor, body in summands(expression.xreplace(names)):
                kind = local if body.has(Partial) else timed if body.has(TIME) else steady
                kind[row] += factor * body
        self.symbols = [symbol for symbol in partials(*local) if symbol not in self.fluxes]
        self.local = Pointwise(local)
        self.steady, self.timed = (
            Pointwise(terms) if any(term != 0 for term in terms) else None
            for terms in (steady, timed)
        )


class Rates:
    """A `Balance` on one grid: from a state `(batch, channels, *cells)` and a time, to its rate."""

    def __init__(self, balance: Balance, grid: Grid, options: Options, points: int = 1) -> None:
        """A source that changes in time is averaged over `points` Gauss points per axis."""
        self.balance, self.grid = balance, grid
        self.lines = {axis.name: Line(grid, n, options) for n, axis in enumerate(grid.axes)}
        self.walls = {
            side: Wall(side, rules, grid, options) for side, rules in balance.rules.items()
        }
        self._local = balance.local.on(grid, [axis.centres for axis in grid.axes], options)
        self._fluxes = [
            (name, self.lines[flux.axis], flux.on(grid, self.lines[flux.axis], options))
            for name, flux in balance.fluxes.items()
        ]
        self._timed = balance.timed and cell_means(balance.timed, grid, options, points)
        self._steady = None
        if balance.steady:
            sources = cell_means(balance.steady, grid, options, quadrature_points(grid))
            self._steady = stacked(sources({}, 0.0), grid.cells)

    def differences(self, state: Tensor, time: float | Tensor) -> Differences:
        fields = dict(zip(self.balance.channels, state.unbind(1), strict=True))
        return Differences(fields, time, self.lines, self.walls)

    def __call__(self, state: Tensor, time: float | Tensor) -> Tensor:
        differences = self.differences(state, time)
        values = {symbol: differences.at_centres(symbol) for symbol in self.balance.symbols}
        values |= {name: line.divergence(flux(differences)) for name, line, flux in self._fluxes}
        rates = self._local(values, time)
        if self._timed:
            rates = list(map(torch.add, rates, self._timed({}, time)))
        total = stacked(rates, self.grid.cells)
        return total if self._steady is None else total + self._steady


def quadrature_points(grid: Grid) -> int:
    """As many Gauss points per cell and axis as are cheap, for what is computed only once."""
    return max(2, min(8, int((2**20 / math.prod(grid.cells)) ** (1 / max(len(grid.axes), 1)))))
