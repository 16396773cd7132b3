"""A solution as a module that gives no numbers where nothing was solved."""

import math
import warnings

import torch
from torch import Tensor, nn

from pde_core.errors import ProblemError
from pde_core.geometry import Stream
from pde_core.running import Solution
from pde_core.statement import Problem
from pde_core.symbols import partial

_MARGIN, _SINGLE_PRECISION = 1e-6, 2e-7
"""A point may miss a bound by this share of the range, and by that share of the bound itself."""

_POINTS_AT_ONCE = 1 << 14
"""A network takes some 4 kB for each, and is quickest while that stays small."""


class Confined(nn.Module):
    """Points `(n, coordinates)` to fields `(n, fields)`, NaN beyond the domain and the parameters.

    A plain call also warns. One that is exported, compiled or transformed by `torch.func` cannot,
    and takes the bounding box for the region.
    """

    low: Tensor
    high: Tensor
    anchor: Tensor

    def __init__(self, problem: Problem, solution: Solution) -> None:
        super().__init__()
        self.solution, self.domain = solution, problem.domain
        self.coordinates, self.fields = tuple(self.domain.names.values()), problem.fields
        low, high = torch.tensor([*self.domain.bounds.values()], dtype=torch.float64).T
        slack = _MARGIN * (high - low) + _SINGLE_PRECISION * torch.maximum(low.abs(), high.abs())
        slack[torch.tensor([axis in self.domain.periodic for axis in self.domain.bounds])] = (
            math.inf
        )
        anchor = self.domain.interior(1, Stream(0))
        if self.domain.timed:  # an unfinished simulation has at least its start
            anchor[:, -1] = low[-1]
        for name, buffer in {"low": low - slack, "high": high + slack, "anchor": anchor}.items():
            self.register_buffer(name, buffer, persistent=False)

    def forward(self, points: Tensor) -> Tensor:
        if points.shape[-1:] != (len(self.coordinates),):
            raise ProblemError(
                f"give points of shape (n, {len(self.coordinates)}), with the columns"
                f" {', '.join(self.coordinates)}; these have the shape {tuple(points.shape)}"
            )
        beyond = ((points < self.low) | (points > self.high)).any(-1, keepdim=True)
        if _is_plain(points):
            beyond |= self._in_no_region(points)
            if not beyond.any():
                return self._fields(points)
            first = points[beyond[:, 0]][0].tolist()
            warnings.warn(
                f"{int(beyond.sum())} of the points, such as {first}, lie outside the domain or the"
                " range of a parameter. Their values are NaN.",
                stacklevel=4,
            )
        fields = self._fields(torch.where(beyond, self.anchor.to(points.dtype), points))
        return torch.where(beyond, fields.new_full((), math.nan), fields)

    def _fields(self, points: Tensor) -> Tensor:
        if isinstance(self.solution, nn.Module):
            parts = points.split(_POINTS_AT_ONCE) if _is_plain(points) else [points]
            return torch.cat([self.solution(part) for part in parts])
        wanted = [partial(field) for field in self.fields]
        values = self.solution.partials(self._wrapped(points), wanted)
        return torch.stack([values[symbol] for symbol in wanted], 1).to(points)

    def _in_no_region(self, points: Tensor) -> Tensor:
        if self.domain.is_box:
            return torch.zeros_like(points[:, :1], dtype=torch.bool)
        return ~self.domain.contains(self._wrapped(points)).to(points.device)[:, None]

    def _wrapped(self, points: Tensor) -> Tensor:
        """In float64 on the CPU, and in the first period of each periodic axis."""
        points = points.detach().to("cpu", torch.float64, copy=True)
        for axis in self.domain.periodic:
            low, high = self.domain.bounds[axis]
            along = points[:, self.domain.coordinates.index(axis)]
            outside = (along < low) | (along > high)
            along[outside] = low + (along[outside] - low) % (high - low)
        return points


def _is_plain(points: object) -> bool:
    """Whether the numbers in `points` can be looked at."""
    if torch.compiler.is_compiling() or torch.jit.is_tracing():  # type: ignore[attr-defined,no-untyped-call]
        return False
    return isinstance(points, Tensor) and torch.func.debug_unwrap(points) is points
