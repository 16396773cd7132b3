"""Second-order differences of cell-centred fields, at centres and on faces."""

from collections.abc import Mapping

import torch
from torch import Tensor

from pde_core import Partial, partial
from pde_solvers.grids.grid import Grid
from pde_solvers.grids.interpolation import Nodes
from pde_solvers.stepping import Options
from pde_solvers.volumes.walls import Side, Wall


class Stencil:
    """Weighted sums along one axis."""

    def __init__(self, indices: Tensor, weights: Tensor, dim: int, options: Options) -> None:
        """`indices` and `weights` are `(outputs, width)`, and `dim` is negative."""
        self._dim = dim
        self._indices = indices.T.contiguous().to(options.device).unbind()
        shaped = weights.T.reshape(len(self._indices), -1, *[1] * (-1 - dim))
        self._weights = shaped.to(options.device, options.dtype).contiguous().unbind()

    def __call__(self, values: Tensor) -> Tensor:
        total = values.index_select(self._dim, self._indices[0]) * self._weights[0]
        for index, weight in zip(self._indices[1:], self._weights[1:], strict=True):
            total = torch.addcmul(total, values.index_select(self._dim, index), weight)
        return total


class Line:
    """The stencils of one axis. An extended field has one more value at each end.

    That is the value at the wall, or along a periodic axis the cell from the other side.
    """

    def __init__(self, grid: Grid, index: int, options: Options) -> None:
        self.axis = axis = grid.axes[index]
        self.index, self.dim = index, index - len(grid.axes)
        centres, faces = axis.centres, axis.faces
        ends = centres[[-1, 0]] + torch.tensor([-1, 1]) * faces.new_tensor(axis.length)
        ends = ends if axis.periodic else faces[[0, -1]]
        self.nodes = torch.cat([ends[:1], centres, ends[1:]])

        def along(values: Tensor) -> Tensor:
            return grid.along(index, values).to(options.device, options.dtype)

        def stencil(nodes: Nodes, at: Tensor, width: int, derivative: int = 0) -> Stencil:
            return Stencil(*nodes.stencils(at, width, derivative), self.dim, options)

        self.per_width, self.per_gap = along(1 / axis.widths), along(1 / self.nodes.diff())
        self.share = along((faces - self.nodes[:-1]) / self.nodes.diff())
        """How far each face lies on the way from the node below it to the node above."""
        self.depth = {-1: float(axis.widths[0]) / 2, 1: float(axis.widths[-1]) / 2}
        indices, weights = Nodes(axis.name, self.nodes, None, axis.breaks).stencils(centres, 3, 1)
        # Next to a wall the cell itself gets no weight. Otherwise an outflow there feeds itself.
        for row in () if axis.periodic else (0, -1):
            weights[row] = torch.tensor([-1, 0, 1]) / self.nodes[indices[row, ::2]].diff()
        self.slope = Stencil(indices, weights, self.dim, options)
        self.inner_slope = stencil(axis.nodes(centres), centres, 3, 1)
        inner = Nodes(axis.name, centres)
        self.outwards = {-1: stencil(inner, faces[:1], 3), 1: stencil(inner, faces[-1:], 3)}

    def end(self, values: Tensor, sign: int, count: int = 1) -> Tensor:
        return values.narrow(self.dim, 0 if sign < 0 else -count, count)

    def extended(self, values: Tensor, ends: Mapping[int, Tensor] | None = None) -> Tensor:
        if self.axis.periodic:
            ends = {-1: self.end(values, 1), 1: self.end(values, -1)}
        ends = ends or {sign: outwards(values) for sign, outwards in self.outwards.items()}
        return torch.cat([ends[-1], values, ends[1]], self.dim)

    def on_faces(self, extended: Tensor) -> Tensor:
        below, above = (self.end(extended, sign, self.axis.cells + 1) for sign in (-1, 1))
        return torch.lerp(below, above, self.share)

    def divergence(self, flux: Tensor) -> Tensor:
        return flux.diff(dim=self.dim) * self.per_width


class Differences:
    """The derivatives of one state at one time, each computed when first asked for."""

    def __init__(
        self,
        fields: Mapping[str, Tensor],
        time: float | Tensor,
        lines: Mapping[str, Line],
        walls: Mapping[Side, Wall],
    ) -> None:
        """Each field is `(batch, *cells)`."""
        self.fields, self.time, self.lines, self.walls = fields, time, lines, walls
        self._extended: dict[tuple[str, str], Tensor] = {}

    def at_centres(self, symbol: Partial) -> Tensor:
        if not symbol.axes:
            return self.fields[symbol.field]
        first, rest = symbol.axes[0], symbol.axes[1:]
        line = self.lines[first]
        if rest == first:
            return line.divergence(self.on_faces(partial(symbol.field, first), first))
        # Weighing a large offset would leave its round-off in the slope.
        extended = self.extended(symbol.field, first)
        slope = line.slope(extended - line.end(extended, -1).detach())
        return self.lines[rest].inner_slope(slope) if rest else slope

    def on_faces(self, symbol: Partial, axis: str) -> Tensor:
        line = self.lines[axis]
        if symbol.axes == axis:
            return self.extended(symbol.field, axis).diff(dim=line.dim) * line.per_gap
        if symbol.axes:
            return line.on_faces(line.extended(self.at_centres(symbol)))
        return line.on_faces(self.extended(symbol.field, axis))

    def extended(self, field: str, axis: str) -> Tensor:
        if (field, axis) not in self._extended:
            line = self.lines[axis]
            signs = () if line.axis.periodic else (-1, 1)
            ends = {sign: self._at_wall(field, line, sign) for sign in signs}
            self._extended[field, axis] = line.extended(self.fields[field], ends)
        return self._extended[field, axis]

    def _at_wall(self, field: str, line: Line, sign: int) -> Tensor:
        return self.walls[line.index, sign].value(
            field,
            line.end(self.fields[field], sign),
            lambda other: line.outwards[sign](self.fields[other]),
            self.time,
        )
