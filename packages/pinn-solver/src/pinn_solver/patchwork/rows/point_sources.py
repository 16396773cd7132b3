"""With point or line sources, a field is its network plus a singular part that is known."""

import functools
from collections.abc import Mapping, Sequence

import sympy
import torch
from torch import Tensor

from affine_fourier import Patchwork
from pde_core.analysis.singular_parts import reach, singular_parts
from pde_core.formulas import evaluate
from pde_core.problem import Problem
from pde_core.symbols import Partial, differentiate, partial, partials
from pinn_solver.patchwork.rows.materials import materials_of
from pinn_solver.patchwork.rows.two_sided import held_back, is_far, mirrored, opposite
from pinn_solver.patchwork.solution import PatchworkSolution


@functools.lru_cache(maxsize=256)
def known_part(problem: Problem, symbol: Partial) -> sympy.Expr:
    """Of a field or one of its derivatives."""
    own = (part.formula for part in singular_parts(problem) if part.field == symbol.field)
    return functools.reduce(differentiate, symbol.axes, sympy.Add(*own))


def with_known_parts(problem: Problem, residual: sympy.Expr) -> sympy.Expr:
    """With the fields' symbols standing for the networks alone."""
    if not singular_parts(problem):
        return residual

    def whole(symbol: Partial) -> sympy.Expr:
        if is_far(symbol):
            return mirrored(whole(opposite(symbol)))
        known = materials_of(problem).sided(known_part(problem, symbol))
        return symbol + held_back(known, problem.coordinates)

    return residual.xreplace({symbol: whole(symbol) for symbol in partials(residual)})


def known_values(
    problem: Problem,
    points: Tensor,
    wanted: Sequence[Partial],
    numbers: Mapping[sympy.Symbol, float],
) -> Tensor:
    """`(n, len(wanted))`. What is infinite on a source is NaN there."""
    given = {symbol: points.new_tensor(value) for symbol, value in numbers.items()}
    found = evaluate(problem, [known_part(problem, s) for s in wanted], points, given=given)
    for part in singular_parts(problem):
        columns = [*map(problem.coordinates.index, part.at)]
        offsets = points[:, columns] - points.new_tensor([*part.at.values()])
        infinite = torch.tensor([*map(part.is_infinite, wanted)], device=points.device)
        found = found.masked_fill(
            (offsets.norm(dim=1, keepdim=True) < reach(problem)) & infinite, torch.nan
        )
    return found


class SolutionWithSources(PatchworkSolution):
    def __init__(
        self, problem: Problem, network: Patchwork, variables: Mapping[sympy.Symbol, float]
    ) -> None:
        super().__init__(problem, network, variables)
        self._problem = problem

    def forward(self, points: Tensor) -> Tensor:
        fields = [*map(partial, self.fields)]
        known = known_values(self._problem, points.double(), fields, self.variables)
        return super().forward(points) + known.to(points.dtype)

    def partials(self, points: Tensor, wanted: Sequence[Partial]) -> dict[Partial, Tensor]:
        if not (found := super().partials(points, wanted)):
            return found
        known = known_values(self._problem, points, wanted, self.variables)
        return {symbol: found[symbol] + part for symbol, part in zip(wanted, known.T, strict=True)}
