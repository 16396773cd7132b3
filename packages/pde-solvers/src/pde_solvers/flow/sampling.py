"""Expressions at the nodes of a grid: as means over each node's volume, where a feature asks."""

import functools
from collections.abc import Callable, Mapping, Sequence

import attrs
import numpy as np
import sympy
import torch
from torch import Tensor

from pde_core.analysis.grading import AxisFeatures, Grading
from pde_core.geometry.arrays import gauss
from pde_core.symbols import Partial, coordinate, partials
from pde_solvers.flow.narrows import is_sharp
from pde_solvers.flow.staggering import Staggering, midway
from pde_solvers.grids.averaging import mapped, overlaps
from pde_solvers.grids.grid import Axis
from pde_solvers.grids.pointwise import Pointwise
from pde_solvers.stepping import Draws, Options

_SUBDIVISIONS = 3
"""Of each cell that a feature asks for, whether or not the grid has it."""

_pointwise = functools.lru_cache(maxsize=256)(Pointwise)


@attrs.frozen(eq=False)
class Line:
    """The `nodes` `(n,)` along one axis, and the `points` `(m,)` that stand for them."""

    nodes: Tensor
    points: Tensor
    mean: Tensor | None = None
    """`(n, m)`, or None if the points are the nodes."""
    copy: Tensor | None = None
    """`(m, n)`: each point takes the value of its node."""

    @classmethod
    def at(cls, nodes: Tensor) -> "Line":
        return cls(nodes, nodes)

    @classmethod
    def following(
        cls,
        axis: Axis,
        on_faces: bool,
        features: AxisFeatures | None,
        cast: Callable[[Tensor], Tensor],
    ) -> "Line":
        """Two Gauss points in each piece into which the `features` cut a node's extent."""
        nodes = axis.faces if on_faces else axis.centres
        if features is None or not is_sharp(features):
            return cls.at(nodes)
        ends = (
            torch.cat([axis.faces[:1], axis.centres, axis.faces[-1:]]) if on_faces else axis.faces
        )
        grading = Grading(attrs.evolve(features, layers=()), least=1, growth=1.0)
        cuts = torch.from_numpy(np.union1d(ends, grading.faces(_SUBDIVISIONS * grading.cells)))
        points = torch.from_numpy(gauss(cuts.numpy(), order=2)[0])
        mean = overlaps(torch.cat([cuts, midway(cuts, -1)]).sort().values, ends)
        copy = (mean.T > 0).double()
        if on_faces and axis.periodic:  # the first face and the last are one
            mean[[0, -1]] = torch.lerp(
                mean[0], mean[-1], axis.widths[-1] / axis.widths[[0, -1]].sum()
            )
        return cls(nodes, points, cast(mean), cast(copy))


def means(values: Tensor, lines: Sequence[Line]) -> Tensor:
    """From the points of `lines` to their nodes."""
    return mapped(values, [line.mean for line in lines])


def copies(values: Tensor, lines: Sequence[Line]) -> Tensor:
    """From the nodes of `lines` to their points."""
    return mapped(values, [line.copy for line in lines])


class Sampled:
    """One expression at the points of `lines`. Axes that it does not name keep their nodes."""

    def __init__(
        self, expression: sympy.Expr, lines: Sequence[Line], staggering: Staggering, draws: Draws
    ) -> None:
        pointwise, grid = _pointwise((expression,)), staggering.grid
        self.fields, self.timed = partials(expression), pointwise.timed
        self._lines = [
            line if expression.has(coordinate(axis.name)) else Line.at(line.nodes)
            for axis, line in zip(grid.axes, lines, strict=True)
        ]
        options = Options(None, draws, staggering.dtype, staggering.device)
        self._evaluation = pointwise.on(grid, [line.points for line in self._lines], options)
        constant = not (self.timed or self.fields)
        self._means = means(self.at_points(torch.zeros(())), self._lines) if constant else None

    def at_points(self, time: Tensor) -> Tensor:
        return self._evaluation({}, time)[0]

    def __call__(self, time: Tensor, fields: Mapping[Partial, Tensor] | None = None) -> Tensor:
        """Means that broadcast to `(batch, *nodes)`, at `time` `(batch or 1, 1, ...)`."""
        if self._means is not None:
            return self._means
        known = {symbol: copies(values, self._lines) for symbol, values in (fields or {}).items()}
        return means(self._evaluation(known, time)[0], self._lines)
