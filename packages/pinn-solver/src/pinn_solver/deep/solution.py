"""A trained solution, as a differentiable module in the user's units."""

import functools
from collections.abc import Sequence

import sympy
import torch
from torch import Tensor, nn

from pde_core import Partial, Partials, Problem, Stream
from pinn_solver.deep.ansatz import Ansatz

_CHUNK = 2048


class NetworkSolution(nn.Module):
    """Points `(n, coordinates)` to fields `(n, fields)`, computed in float64.

    There is one network for each time window, and `seams` are the times between them. A field
    with no level, such as an enclosed pressure, is zero at the point `gauge`, at all times.
    """

    seams: Tensor
    gauge: Tensor
    floating: Tensor

    def __init__(self, problem: Problem, windows: Sequence[Ansatz], seams: Sequence[float]) -> None:
        super().__init__()
        self.coordinates, self.fields = problem.coordinates, problem.fields
        self.windows = nn.ModuleList(windows)
        last = windows[-1]
        self.variables: dict[sympy.Symbol, float] = {
            symbol: value.item() for symbol, value in last.variables(last.unknowns).items()
        }
        floating = problem.floating_fields
        self.gauged = bool(floating)
        self.register_buffer("seams", torch.tensor(seams, dtype=torch.float64))
        self.register_buffer("gauge", gauge_point(problem))
        self.register_buffer(
            "floating", torch.tensor([f in floating for f in self.fields]).double()
        )

    def forward(self, points: Tensor) -> Tensor:
        exact = points.to(self.gauge.dtype)
        fields = self._gauged(self.windows[0], exact)
        for index, window in enumerate(list(self.windows)[1:]):
            later = exact[:, -1:] > self.seams[index]
            fields = torch.where(later, self._gauged(window, exact), fields)
        return fields.to(points.dtype)

    def _gauged(self, window: nn.Module, points: Tensor) -> Tensor:
        fields: Tensor = window(points)
        if not self.gauged:
            return fields
        if len(self.coordinates) == len(self.gauge):
            return torch.sub(fields, self.floating * window(self.gauge[None]))
        space = len(self.gauge)
        level: Tensor = window(
            torch.cat([0 * points[:, :space] + self.gauge, points[:, space:]], 1)
        )
        return fields - self.floating * level

    @torch.no_grad()
    def partials(self, points: Tensor, wanted: Sequence[Partial]) -> dict[Partial, Tensor]:
        """Values and derivatives `(n,)`, in chunks, so that memory stays small."""
        if not wanted:
            return {}
        evaluate = Partials(self.coordinates, self.fields, wanted)
        found = {symbol: points.new_empty(len(points)) for symbol in wanted}
        owners = torch.bucketize(points[:, -1].contiguous(), self.seams)
        for index, window in enumerate(self.windows):
            function = functools.partial(self._gauged, window)
            for rows in (owners == index).nonzero()[:, 0].split(_CHUNK):
                for symbol, values in evaluate(function, points[rows]).items() if len(rows) else ():
                    found[symbol][rows] = values
        return found


def gauge_point(problem: Problem) -> Tensor:
    """The middle of the bounding box if that is inside, and otherwise a fixed point near it."""
    domain = problem.domain
    middle = torch.tensor(
        [sum(domain.bounds[axis]) / 2 for axis in domain.space], dtype=torch.float64
    )
    if domain.contains(middle[None]).all() and not problem.sources:  # a source may lie there
        return middle
    inside = domain.interior(256, Stream(0))[:, : len(middle)]
    return inside[domain.distance(inside).argmin()]
