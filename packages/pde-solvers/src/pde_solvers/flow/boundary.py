"""The numbers that the conditions give at one time: ghost cells, fixed nodes and pressures."""

import functools
from collections.abc import Callable

import attrs
import sympy
import torch
from torch import Tensor

from pde_solvers.flow.conditions import INSULATED, ZERO, Opening, Robin, Rule
from pde_solvers.flow.layout import Layout, Parts
from pde_solvers.flow.outlets import Key
from pde_solvers.flow.sampling import Line, Sampled, means
from pde_solvers.flow.staggering import end
from pde_solvers.stepping import Draws


@attrs.frozen(eq=False)
class BoundaryValues:
    ghosts: dict[Key, tuple[Tensor, Tensor]]
    """Gain and offset: a ghost cell holds gain · (the cell inside) + offset."""
    openings: dict[Key, tuple[Tensor, Tensor]]
    """Pressure above the ambient over density, and the viscous share of an `Opening`."""
    fixed: list[Tensor]
    """By channel, the values of the nodes that are not free, and zero elsewhere."""


class Boundary:
    def __init__(self, layout: Layout, draws: Draws) -> None:
        self._layout, self._draws = layout, draws
        self.timed = False
        self._ghosts, self._openings, self._through = {}, {}, {}
        for key, border in layout.borders.items():
            channel, a, _ = key
            if channel != a:
                ghost = functools.partial(_ghost, border.width)
                self._ghosts[key] = self._pieces(border.lines, border.patches, ghost)
                continue
            self._through[key] = self._pieces(border.lines, border.patches, _through)
            if any(isinstance(rule, Opening) for _, rule in border.parts):
                nodes = [Line.at(line.nodes) for line in border.lines]
                opening = functools.partial(_opening, layout)
                self._openings[key] = self._pieces(nodes, border.parts, opening)
        self._constant = None if self.timed else self._evaluate(torch.zeros(()))

    def __call__(self, time: Tensor) -> BoundaryValues:
        """`time` is `(batch or 1, 1, ...)`."""
        return self._constant or self._evaluate(time)

    def _pieces(
        self, lines: list[Line], masked: Parts, expressions: Callable[..., list[sympy.Expr]]
    ) -> Callable[[Tensor], list[Tensor]]:
        """A function of time that patches together the `expressions` of the rules on a border."""
        staggering = self._layout.staggering
        parts = [
            (
                mask.to(staggering.device),
                [Sampled(each, lines, staggering, self._draws) for each in expressions(rule)],
            )
            for mask, rule in masked
        ]
        self.timed |= any(each.timed for _, sampled in parts for each in sampled)

        def values(time: Tensor) -> list[Tensor]:
            patched = [each.at_points(time) for each in parts[0][1]]
            for mask, sampled in parts[1:]:
                news = (each.at_points(time) for each in sampled)
                patched = [torch.where(mask, new, old) for new, old in zip(news, patched)]
            return [means(each, lines) for each in patched]

        return values

    def _evaluate(self, time: Tensor) -> BoundaryValues:
        layout, dims = self._layout, self._layout.staggering.dims
        fixed = list(layout.held)
        for (_, a, side), through in self._through.items():
            layer = torch.zeros_like(layout.staggering.per_span[a])
            end(layer, dims[a], side).fill_(1)
            fixed[a] = torch.addcmul(fixed[a], layer * (1 - layout.free[a]), through(time)[0])
        if layout.poisson.closed and not layout.outlets.take_up_mass:
            fixed[: len(dims)] = self._balanced(fixed[: len(dims)])
        ghosts, openings = (
            {key: (pair[0], pair[1]) for key, each in group.items() for pair in [each(time)]}
            for group in (self._ghosts, self._openings)
        )
        return BoundaryValues(ghosts, openings, fixed)

    def _balanced(self, velocity: list[Tensor]) -> list[Tensor]:
        """Inflow and outflow differ by the error of sampling them. Scale them to cancel exactly."""
        dims, outward = tuple(self._layout.staggering.dims), self._layout.outward
        fluxes = [component * area for component, area in zip(velocity, outward, strict=True)]
        net = sum(flux.sum(dims, keepdim=True) for flux in fluxes)
        gross = torch.as_tensor(sum(flux.abs().sum(dims, keepdim=True) for flux in fluxes))
        excess = net / torch.where(gross > 0, gross, 1)
        return [u * (1 - excess * flux.sign()) for u, flux in zip(velocity, fluxes, strict=True)]


def _through(rule: Rule) -> list[sympy.Expr]:
    return [rule.given if isinstance(rule, Robin) else ZERO]


def _opening(layout: Layout, rule: Rule) -> list[sympy.Expr]:
    if not isinstance(rule, Opening):
        return [ZERO, ZERO]
    pressure = rule.pressure - layout.surfaces.ambient
    return [pressure / layout.equations.density, sympy.Float(rule.share)]


def _ghost(width: float, rule: Rule) -> list[sympy.Expr]:
    if not isinstance(rule, Robin):  # an advective outlet reads no ghost
        rule = INSULATED
    outer = rule.value / 2 + rule.slope / width
    return [(rule.slope / width - rule.value / 2) / outer, rule.given / outer]
