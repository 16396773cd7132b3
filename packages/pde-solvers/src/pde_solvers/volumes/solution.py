"""One state of finite volumes as fields that meet their walls, with the scheme's own fluxes."""

import functools
import math
from collections.abc import Mapping, Sequence

import attrs
import torch
from torch import Tensor

from pde_core import Partial, partial
from pde_solvers.grids.interpolation import Nodes, interpolate
from pde_solvers.volumes.differences import Differences, Line

_CUBIC = 4
_Table = tuple[list[Nodes], Tensor]


class VolumeSolution:
    """A `Solution` in space. Values come from centres and walls, and slopes from faces.

    So the flux through a wall is the one that balances the cells, which is of second order.
    """

    width = _CUBIC

    def __init__(self, state: Differences) -> None:
        self._state, self._lines = state, list(state.lines.values())
        self._table = functools.cache(self._new_table)
        self.limits = functools.cache(self._new_limits)

    def partials(self, points: Tensor, wanted: Sequence[Partial]) -> dict[Partial, Tensor]:
        """Values `(n,)` at `points` `(n, d)`."""
        found = {}
        for symbol in wanted:
            nodes, table = self._table(symbol.field, symbol.axes[:1])
            values = interpolate(nodes, table, points, symbol.axes[1:], self.width)
            found[symbol] = values if symbol.axes else values.clamp(*self.limits(symbol.field))
        return found

    def _new_limits(self, field: str) -> tuple[float, float]:
        """A cubic must overshoot no extreme that a wall prescribes, nor invent another sign."""
        state, given = self._state, [self._state.fields[field].new_zeros(0)]
        for (index, side), wall in state.walls.items():
            line = self._lines[index]
            values = line.end(state.extended(field, line.axis.name), side)[0]
            given.append(values[wall.prescribed(field)])
        every = [state.fields[field], *(state.extended(field, name) for name in state.lines)]
        least, most = (
            min(float(each.min()) for each in every),
            max(float(each.max()) for each in every),
        )
        walls = torch.cat(given)
        low = least if (walls == least).any() else 0 if least >= 0 else -math.inf
        high = most if (walls == most).any() else 0 if most <= 0 else math.inf
        return low, high

    def _new_table(self, field: str, axis: str) -> _Table:
        return self._slopes(field, self._state.lines[axis]) if axis else self._values(field)

    def _values(self, field: str) -> _Table:
        nodes, values = [], self._state.fields[field]
        padded: list[Line] = []
        for line in self._lines:
            if line.axis.periodic:
                nodes.append(line.axis.nodes(line.axis.centres))
                continue
            walls = [
                line.end(self._state.extended(field, line.axis.name), side) for side in (-1, 1)
            ]
            for earlier in padded:
                walls = [earlier.extended(wall) for wall in walls]
            values = torch.cat([walls[0], values, walls[1]], line.dim)
            nodes.append(line.axis.nodes(line.nodes))
            padded.append(line)
        return nodes, values[0]

    def _on_faces(self, field: str, line: Line) -> Tensor:
        return self._state.on_faces(partial(field, line.axis.name), line.axis.name)

    def _slopes(self, field: str, line: Line) -> _Table:
        axis = line.axis
        slopes = self._on_faces(field, line)[0]
        # Across an edge the slope may jump, and a periodic axis has its first face twice.
        kept = ~torch.isin(axis.faces, axis.faces.new_tensor(axis.breaks))
        kept[-1] = not axis.periodic or bool(axis.breaks)
        nodes = [each.axis.nodes(each.axis.centres) for each in self._lines]
        nodes[line.index] = attrs.evolve(nodes[line.index], positions=axis.faces[kept])
        return nodes, slopes.index_select(line.dim, kept.nonzero()[:, 0])


class FrontSolution(VolumeSolution):
    """Straight between the centres, since a cubic would overshoot at a front."""

    width = 2

    def __init__(self, state: Differences, thresholds: Mapping[str, Sequence[float]]) -> None:
        super().__init__(state)
        self._thresholds = thresholds

    def _on_faces(self, field: str, line: Line) -> Tensor:
        """The slope at a wall is that of the wall's own phase, whatever the first cell holds."""
        slopes = super()._on_faces(field, line)
        for side in () if line.axis.periodic else (-1, 1):
            wall = line.end(self._state.extended(field, line.axis.name), side)
            inner = line.end(self._state.fields[field], side)
            for mark in self._thresholds[field]:
                inner = inner.masked_fill((wall - mark) * (inner - mark) < 0, mark)
            line.end(slopes, side).copy_((wall - inner) * side / line.depth[side])
        return slopes


@attrs.frozen
class Extrapolated:
    """Richardson's extrapolation from two grids, of which `fine` has `ratio` times the cells."""

    fine: VolumeSolution
    coarse: VolumeSolution
    ratio: float

    def partials(self, points: Tensor, wanted: Sequence[Partial]) -> dict[Partial, Tensor]:
        found, coarse = (each.partials(points, wanted) for each in (self.fine, self.coarse))
        for symbol, fine in found.items():
            values = fine + (fine - coarse[symbol]) / (self.ratio**2 - 1)
            found[symbol] = values if symbol.axes else values.clamp(*self.fine.limits(symbol.field))
        return found
