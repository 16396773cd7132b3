"""G(u) + K(u) uₓ between two values of u, where K may jump or change by orders of magnitude."""

import itertools
import math
from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

import sympy
import torch
from torch import Tensor

from pde_core.analysis.fronts import thresholds
from pde_core.symbols import Partial, Where, partial
from pde_solvers.grids.grid import Grid
from pde_solvers.grids.pointwise import Pointwise
from pde_solvers.stepping import Options

Values = Mapping[sympy.Symbol, Tensor]


class Parts(NamedTuple):
    """Of the flux between two values a and b."""

    before: Tensor
    carried: Tensor
    after: Tensor
    """G at a, on a face between them, and at b."""
    diffused: Tensor
    """∫ K du from a to b, over the gap."""


Between = Callable[[Tensor, Tensor, Values, float | Tensor], Parts]
"""From a, b, the other fields and the time."""

CUSP = 1e-7
"""Within this share of a field's size from a threshold, G is replaced by its chord. Van Genuchten's
conductivity has an infinite slope there, and round-off makes a staircase of it."""

_LADDER = 4.0 ** torch.arange(-16, 11, dtype=torch.float64)
"""Distances at which a root is looked for, as shares of the size of the values."""

_SECTIONS, _ROUNDS = torch.linspace(0, 1, 33, dtype=torch.float64), 2
"""A bracket around a root is cut at these shares, so many times."""


class Phases:
    """Splits `formula` at its thresholds, so that each phase carries its own part of a drop.

    `size` is about how far the field moves, or 0 if that is not known.
    """

    def __init__(self, formula: sympy.Expr, slope: Partial, size: float) -> None:
        self.value = value = partial(slope.field)
        self.thresholds = thresholds(formula, value)
        self.offset, conductance = formula.xreplace({slope: sympy.S.Zero}), formula.diff(slope)
        self.straight = True
        """Whether G and ∫ K du are linear between the thresholds."""
        self._phases = []
        for ends in itertools.pairwise([-math.inf, *self.thresholds, math.inf]):
            own = [_within(each, value, *ends) for each in (self.offset, conductance)]
            bent = own[0].diff(value).has(value)
            self.straight &= not (bent or own[1].has(value))
            for end, inwards in zip(ends, (1, -1), strict=True):
                if bent and size and math.isfinite(end):
                    own[0] = _chord(own[0], value, end, inwards * CUSP * size)
            if own != [0, 0]:
                self._phases.append((ends, Pointwise(own), [each.has(value) for each in own]))

    def on(
        self, grid: Grid, positions: Sequence[Tensor], options: Options, per_gap: float | Tensor
    ) -> Between:
        """`per_gap` is one over the way from a to b."""
        phases = [(ends, each.on(grid, positions, options), v) for ends, each, v in self._phases]

        def between(a: Tensor, b: Tensor, others: Values, time: float | Tensor) -> Parts:
            pair = torch.stack(torch.broadcast_tensors(a, b))
            offsets = torch.zeros_like(pair)
            diffused = onwards = offsets[0]
            for (low, high), evaluation, varies in phases:
                ends = samples = pair.clamp(low, high)
                if any(varies):
                    samples = torch.cat([ends, ends.mean(0, True)])
                offset, mean = evaluation({**others, self.value: samples}, time)
                if varies[1]:  # by Simpson's rule, whose ends let a wet cell feed a dry one
                    mean = torch.add(mean[0] + mean[1], mean[2], alpha=4) / 6
                own = mean * (ends[1] - ends[0]) * per_gap
                diffused = diffused + own
                if varies[0]:
                    offset, onwards = offset[:2], onwards + _to_the_face(offset, own, ends)
                if self.offset != 0:
                    offsets = torch.where(pair == ends, offset, offsets)
            return Parts(offsets[0], offsets[0] + onwards, offsets[1], diffused)

        return between

    def root(self, residual: Callable[[Tensor], Tensor], start: Tensor) -> Tensor:
        """The zero nearest to `start`, by bracketing: a plateau would stop Newton's method.

        `residual` takes values with one more dimension in front. With no zero, the result is NaN.
        """
        column = (-1, *[1] * start.ndim)
        marks = start.new_tensor(self.thresholds).view(column) - start
        size = start.abs().clamp(min=max(map(abs, self.thresholds), default=0))
        ladder = _LADDER.view(column) * size.where(size > 0, 1)
        steps = torch.cat([-ladder, ladder, marks, torch.zeros_like(start)[None]]).sort(0).values
        for _ in range(1 if self.straight else 1 + _ROUNDS):
            found = residual(start + steps)
            crossed = found[1:].sign() * found[:-1].sign() <= 0
            distance = (steps[1:].abs() + steps[:-1].abs()).where(crossed, math.inf)
            nearest, first = distance.min(0, keepdim=True)
            both = torch.cat([first, first + 1])
            (low, high), (below, above) = steps.gather(0, both), found.gather(0, both)
            steps = low.lerp(high, _SECTIONS.view(column))
        root: Tensor = start + low.lerp(high, (below / (below - above)).nan_to_num(0))
        return root.where(nearest[0].isfinite(), math.nan)


def _chord(formula: sympy.Expr, value: Partial, end: float, reach: float) -> sympy.Expr:
    """`formula`, but straight from `end` to `end + reach`."""
    first, second = (formula.xreplace({value: sympy.Float(at)}) for at in (end, end + reach))
    share = (value - end) / reach
    if first.has(sympy.nan, sympy.zoo, sympy.I):
        return formula
    return Where(1 - share, first + (second - first) * share, formula)


def _to_the_face(offsets: Tensor, diffused: Tensor, ends: Tensor) -> Tensor:
    """The change of G from a to the face, given G at a, at b and halfway.

    It leaves G's upwind value by no more than diffusion makes up for. That keeps the scheme
    monotone where G is steep, as a soil's conductivity is just short of saturation.
    """
    before, after, middle = offsets
    drop = diffused.where(diffused != 0, ends[1] - ends[0])
    upwind, most = before.where((after - before) * drop < 0, after), diffused.abs()
    return torch.sub(upwind + (middle - upwind).clamp(-most, most), before)


def _within(formula: sympy.Expr, value: Partial, low: float, high: float) -> sympy.Expr:
    """`formula` without the branches that values from `low` to `high` do not take."""
    ends = [end for end in (low, high) if math.isfinite(end)] or [0.0]
    inside = sum(ends) / len(ends)
    inside += (1 + abs(inside)) * (math.isinf(high) - math.isinf(low))

    def decided(level: sympy.Expr, a: sympy.Expr, b: sympy.Expr) -> sympy.Expr:
        straight = level.free_symbols == {value} and level.diff(value).is_number
        return Where(level.subs(value, inside) if straight else level, a, b)

    return formula.replace(Where, decided)
