"""Coefficients that jump: the regions between the jumps, and the fluxes that cross them.

A smooth network reaches zero residual on each side of a jump with a wrong answer. So each region
gets output heads of its own, and the loss joins them with continuous values and fluxes.
"""

import attrs
import sympy
import torch
from torch import Tensor, nn

from pde_core import Problem, ProblemError, Stream, evaluate
from pde_core.analysis.continuity import residuals_across
from pde_core.analysis.crowding import Crowding
from pde_core.analysis.fluxes import Across
from pde_core.analysis.steps import lost_steps
from pde_core.language.operators import Slope, interfaces, jumping_flux
from pde_core.scaling import Scales
from pde_core.structure import space_order
from pde_core.symbols import coordinate

MAX_REGIONS = 32
_PROBES, _NEWTON_STEPS = 1 << 14, 30  # points that look for regions, and steps to their surfaces


@attrs.frozen
class Materials:
    levels: tuple[sympy.Expr, ...]
    """Functions of size 1 that change sign where a second-order equation's coefficients jump."""
    signs: Tensor
    """`(regions, levels)`: 1 where the level is positive in the region, and otherwise -1."""
    flatness: Tensor
    """`(regions, fields)`: how much a field varies there, relative to its size."""


class Heads(nn.Module):
    """Picks each point's fields `(n, fields)` from outputs `(n, regions · fields)`."""

    signs: Tensor
    flatness: Tensor

    def __init__(self, materials: Materials) -> None:
        super().__init__()
        self.register_buffer("signs", materials.signs)
        self.register_buffer("flatness", materials.flatness)
        self.offsets = nn.Parameter(torch.zeros_like(materials.flatness))

    def forward(self, outputs: Tensor, levels: list[Tensor]) -> Tensor:
        signs = 2 * torch.stack([level > 0 for level in levels], 1).to(self.signs) - 1
        region = (signs @ self.signs.T).argmax(1, keepdim=True)
        heads = zip(outputs.chunk(len(self.signs), 1), self.flatness, self.offsets, strict=True)
        first, *rest = (
            (head * flatness + offset) * (region == index)
            for index, (head, flatness, offset) in enumerate(heads)
        )
        fields: Tensor = sum(rest, first)
        return fields


def find_materials(problem: Problem, scales: Scales, crowding: Crowding, loads: bool) -> Materials:
    """With `loads`, a step that is added to a flux also parts two regions."""
    points = crowding(problem.domain.interior(_PROBES, Stream(0)))[0]
    levels, columns = [], [torch.ones(len(points), dtype=torch.bool)]
    for equation in problem.equations:
        order = space_order(equation.residual)
        if order != 2 and jumping_flux(equation.written):
            raise ProblemError(
                f"equations: {equation.text!r} differentiates a flux that jumps; solve can keep"
                " that continuous only in equations of second order in space"
            )
        stated = equation.written if loads else equation.residual
        for level in interfaces(stated) if order == 2 else ():
            values = evaluate(problem, [level], points)[:, 0]
            if all(0 < ((values > 0) == seen).sum() < len(points) for seen in columns):
                columns.append(values > 0)
                levels.append(level / float(values.abs().max()))
    if not levels:
        return Materials((), points.new_ones(1, 0), points.new_ones(1, len(problem.fields)))
    patterns, region = torch.stack(columns[1:], 1).unique(dim=0, return_inverse=True)
    if len(patterns) > MAX_REGIONS:
        raise ProblemError(
            f"equations: jumps may cut the domain into {MAX_REGIONS} regions at most"
        )
    flatness = evaluate(problem, [scales.flatness.get(f, 1) for f in problem.fields], points)
    means = torch.stack([flatness[region == index].mean(0) for index in range(len(patterns))])
    return Materials(tuple(levels), 2 * patterns.double() - 1, means)


def moving_jumps(problem: Problem) -> list[str]:
    """A sentence for each equation in which a flux jumps at no fixed place.

    The network would be smooth across it, and wrong with no residual to show for it.
    """
    space = set(map(coordinate, problem.domain.space))
    return [
        f"In {equation.text!r} a flux jumps at a place that depends on a field, time, an unknown or"
        " a parameter. Smooth the jump, for instance with tanh."
        for equation in problem.equations
        if any(
            step.level.free_symbols - space
            for slope in equation.written.atoms(Slope)
            for step in lost_steps(problem, slope, outermost=False)
        )
    ]


def continuous(problem: Problem) -> tuple[sympy.Expr, ...]:
    """What must not jump: the fields, and the flux of each second-order equation."""
    return tuple(jump.args[0] for jump in residuals_across(Across(problem), [], []))


def surface(problem: Problem, level: sympy.Expr) -> tuple[Tensor, Tensor]:
    """Points where `level` is zero and its unit normals, by Newton's method from inside."""
    space = problem.domain.space
    points = problem.domain.interior(_PROBES // 2, Stream(0))
    formulas = [level, *(level.diff(coordinate(axis)) for axis in space)]
    for _ in range(_NEWTON_STEPS):
        value, slope = evaluate(problem, formulas, points).split([1, len(space)], 1)
        points[:, : len(space)] -= value * slope / slope.square().sum(1, keepdim=True)
    kept = (value[:, 0].abs() < 1e-12) & problem.domain.contains(points.nan_to_num())
    if not kept.any():
        raise ProblemError(f"equations: cannot find the surface {level} = 0, where a value jumps")
    # Even strides through Sobol points would all fall in one corner.
    chosen = kept.nonzero()[torch.randperm(int(kept.sum()), generator=torch.Generator()), 0]
    return points[chosen], (slope / slope.norm(dim=1, keepdim=True))[chosen]
