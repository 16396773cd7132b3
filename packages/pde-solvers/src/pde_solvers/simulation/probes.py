"""Compare two resolutions through their values at the same scattered points."""

import torch
from torch import Tensor

from pde_core.geometry import Stream
from pde_core.problem import Problem
from pde_core.running import Solution
from pde_core.structure import find_flow, floating_fields
from pde_core.symbols import partial

_POINTS = 1 << 15


class Probes:
    """Each frame has points of its own, so that together they find thin layers and shocks."""

    def __init__(self, problem: Problem, frames: int) -> None:
        self._problem, self._flow = problem, find_flow(problem)
        self._count = max(_POINTS // frames, 64) if problem.domain.space else 1
        self._floating = [problem.fields.index(name) for name in floating_fields(problem)]

    def sample(self, solution: Solution, frame: int) -> Tensor:
        """The fields `(points, fields)` of a solution in space."""
        domain = self._problem.domain
        points = domain.interior(self._count, Stream(0, frame))[:, : len(domain.space)]
        wanted = [partial(field) for field in self._problem.fields]
        found = solution.partials(points, wanted)
        values = torch.stack([found[symbol] for symbol in wanted], -1)
        values[:, self._floating] -= values[:, self._floating].mean(0)
        return values

    def differences(self, found: Tensor, true: Tensor) -> Tensor:
        """The relative differences `(frames, fields)` of two samples `(frames, points, fields)`.

        Their root mean square over the frames is ‖found − true‖ / ‖true − its mean‖.
        """
        squares = (found - true).square()
        size = true.square().mean((0, 1)).sqrt()
        spread = true.std((0, 1), correction=0)
        spread = torch.where(spread > 1e-9 * size, spread, size)
        if self._flow:
            index = self._problem.fields.index
            velocity = [index(name) for name in self._flow.velocity]
            # A component that should vanish has no scale but that of the others.
            spread[velocity] = spread[velocity].clamp(min=0.1 * float(spread[velocity].max()))
            # Where a lid meets a wall the pressure goes as 1/r, which has no L2 norm.
            pressure = squares[..., index(self._flow.pressure)]
            pressure.clamp_(max=float(pressure.flatten().quantile(0.99)))
        # What is left of a field that is zero throughout is round-off from the others.
        vanishes = torch.maximum(size, found.abs().amax((0, 1))) <= 1e-13 * size.max()
        return torch.where(vanishes, 0, squares.mean(1).sqrt() / spread).nan_to_num(1, 1)
