"""One state of finite volumes as fields that meet their walls, with the scheme's own fluxes."""

import functools
import math
from collections.abc import Sequence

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

    def __init__(self, state: Differences) -> None:
        self._state, self._lines = state, list(state.lines.values())
        self._table = functools.cache(self._new_table)
        self._limits = functools.cache(self._new_limits)

    def partials(self, points: Tensor, wanted: Sequence[Partial]) -> dict[Partial, Tensor]:
        """Values `(n,)` at `points` `(n, d)`."""
        found = {}
        for symbol in wanted:
            nodes, table = self._table(symbol.field, symbol.axes[:1])
            values = interpolate(nodes, table, points, symbol.axes[1:], _CUBIC)
            found[symbol] = values if symbol.axes else values.clamp(*self._limits(symbol.field))
        return found

    def _new_limits(self, field: str) -> tuple[float, float]:
        """A cubic must overshoot no extreme on a wall, nor give a concentration a wrong sign."""
        (least, most), cells = self._table(field, "")[1].aminmax(), self._state.fields[field]
        low = float(least) if least < cells.min() else 0 if least >= 0 else -math.inf
        return low, float(most) if most > cells.max() else 0 if most <= 0 else math.inf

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

    def _slopes(self, field: str, line: Line) -> _Table:
        axis = line.axis
        slopes = self._state.on_faces(partial(field, axis.name), axis.name)[0]
        # Across an edge the slope may jump, and a periodic axis has its first face twice.
        kept = ~torch.isin(axis.faces, axis.faces.new_tensor(axis.breaks))
        kept[-1] = not axis.periodic or bool(axis.breaks)
        nodes = [each.axis.nodes(each.axis.centres) for each in self._lines]
        nodes[line.index] = attrs.evolve(nodes[line.index], positions=axis.faces[kept])
        return nodes, slopes.index_select(line.dim, kept.nonzero()[:, 0])
