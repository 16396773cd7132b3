"""A solution in space and time, from stored frames and the stepper that made them."""

import bisect
import itertools
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence

import attrs
import sympy
import torch
from torch import Tensor

from pde_core import Partial, Solution, partial
from pde_core.geometry.arrays import Floats
from pde_solvers.grids.interpolation import Nodes, lagrange_weights
from pde_solvers.simulation.levels import within_run
from pde_solvers.simulation.schedule import Schedule
from pde_solvers.stepping import Cells

STENCIL, _STENCIL_AT_SHOCKS = 6, 3


def through_channels(symbol: Partial, channels: Collection[str]) -> tuple[Partial, int]:
    """What to ask of a state, and how often to differentiate that in time.

    A rate that is itself a channel is read from there, where no offset costs it digits.
    """
    order = symbol.axes.count("t")
    held = max(
        n for n in range(order + 1) if not n or partial(symbol.field, "t" * n).label in channels
    )
    return partial(partial(symbol.field, "t" * held).label, symbol.axes.strip("t")), order - held


@attrs.frozen
class Recording:
    """Between frames it steps again from the frame before, and interpolates among the steps.

    So the spacing of the frames costs no accuracy.
    """

    schedule: Schedule
    counts: Sequence[int]
    """The steps in each interval that was completed."""
    cells: Cells
    frame: Callable[[int], Tensor]
    advance: Callable[[Tensor, int, int, int], Tensor]
    """From a state, its interval and its step in that, onwards by some steps."""
    in_space: Callable[[Tensor, float], Solution]
    variables: Mapping[sympy.Symbol, Tensor]
    channels: Collection[str] = ()
    graded: bool = False
    """Whether its intervals differ in length, so that each is taken by itself."""
    front_faces: Mapping[str, Floats] = attrs.field(factory=dict)

    @property
    def stencil(self) -> int:
        """The steps to interpolate among."""
        return _STENCIL_AT_SHOCKS if self.front_faces else STENCIL

    @property
    def times(self) -> tuple[float, ...]:
        return self.schedule.times[: len(self.counts) + 1]

    @property
    def end(self) -> float:
        return self.times[-1]

    def partials(self, points: Tensor, wanted: Sequence[Partial]) -> dict[Partial, Tensor]:
        """Values `(n,)` at `points` `(n, space + 1)`."""
        if not wanted or not len(points):
            return {symbol: points.new_zeros(len(points)) for symbol in wanted}
        nodes = Nodes("t", self.schedule.step_times(self.counts))
        times = self._snapped(points[:, -1], nodes.positions)
        indices = self._stencils(nodes, times)
        order = indices[:, 0].argsort(stable=True)
        indices, places = indices[order], points[order, :-1]
        offsets = nodes.positions[indices] - times[order, None]
        parts = {symbol: through_channels(symbol, self.channels) for symbol in wanted}
        weights = {n: lagrange_weights(offsets, n) for n in {n for _, n in parts.values()}}
        needed = torch.stack(list(weights.values())).ne(0).any(0)
        first = indices[:, 0].contiguous()
        totals = {symbol: points.new_zeros(len(points)) for symbol in wanted}
        for step, state in self._states(indices[needed].unique().tolist()):
            window = torch.searchsorted(first, torch.tensor([step - indices.shape[1], step]) + 1)
            rows = torch.arange(*window.tolist())
            rows = rows[needed[rows, step - first[rows]]]
            solution = self.in_space(state, float(nodes.positions[step]))
            own = {n: each[rows, step - first[rows]] for n, each in weights.items()}
            weighed = {symbol: part for symbol, part in parts.items() if own[part[1]].any()}
            spatial = list(dict.fromkeys(asked for asked, _ in weighed.values()))
            values = solution.partials(places[rows], spatial)
            for symbol, (asked, derivative) in weighed.items():
                totals[symbol][order[rows]] += own[derivative] * values[asked]
        return totals

    def _stencils(self, nodes: Nodes, times: Tensor) -> Tensor:
        """The steps `(n, width)` around each time.

        At a frame they lie after it, since those before it would take a whole interval to reach.
        """
        indices = nodes.stencils(times, self.stencil)[0]
        starts = torch.tensor([0, *itertools.accumulate(self.counts)])
        long = torch.tensor(self.counts) > 4 * self.stencil
        if not self.graded and not long.all():
            return indices
        step = torch.searchsorted(nodes.positions, times.contiguous())
        framed = torch.isin(step, starts[:-1][long]) & (nodes.positions[step] == times)
        indices[framed] = step[framed, None] + torch.arange(indices.shape[1])
        return indices

    def _snapped(self, times: Tensor, steps: Tensor) -> Tensor:
        """Times within round-off of a step become that step's, and then need no other."""
        span = self.schedule.end - self.schedule.start
        times = within_run(times, self.times[0], self.end, span)
        nearest = steps[torch.searchsorted(steps, times - 1e-12 * span).clamp(max=len(steps) - 1)]
        return torch.where((nearest - times).abs() <= 1e-12 * span, nearest, times)

    def _states(self, steps: Sequence[int]) -> Iterator[tuple[int, Tensor]]:
        """The states at these increasing steps, counted from the start of the run."""
        starts = [0, *itertools.accumulate(self.counts)]
        for interval, group in itertools.groupby(steps, lambda s: bisect.bisect(starts, s) - 1):
            state, at = self.frame(interval), starts[interval]
            for step in group:
                if step > at:
                    state = self.advance(state, interval, at - starts[interval], step - at)
                at = step
                yield step, state
