"""A network dressed as the problem's fields, in the user's units."""

from typing import Any

import sympy
import torch
from torch import Tensor, nn

from pde_core import Formulas, Problem, Scales, located_values, variable
from pinn_solver.deep.hard_conditions import BuiltIn
from pinn_solver.loss.materials import Heads, Materials

REACH = 10  # an unknown is one weight among thousands; with this lever, damping does not freeze it


class Ansatz(nn.Module):
    """fields = lift + distance · size · (network(coordinates, extra inputs) + any trend)."""

    constants: Tensor
    sizes: Tensor
    guesses: Tensor

    def __init__(
        self,
        problem: Problem,
        network: nn.Module,
        scales: Scales,
        built_in: BuiltIn,
        inputs: tuple[sympy.Expr, ...],
        materials: Materials,
        fitted: nn.Module | None,
        trend: nn.Module | None = None,
    ) -> None:
        super().__init__()
        self.network, self.coordinates, self.extra = network, problem.coordinates, len(inputs)
        lifts, distances = built_in.lifts.values(), built_in.distances.values()
        self.formulas = Formulas([*inputs, *materials.levels, *lifts, *distances])
        self.fitted = fitted
        self.plain = not built_in.sides
        self.symbols = list(dict.fromkeys([*map(variable, problem.unknowns), *scales.variables]))
        for name, values in {
            "constants": self.formulas.constants,
            "sizes": [scales.sizes[field] for field in problem.fields],
            "guesses": [scales.variables[symbol] for symbol in self.symbols],
        }.items():
            self.register_buffer(name, torch.tensor(values, dtype=torch.float64))
        self.unknowns = None
        if problem.unknowns:
            self.unknowns = nn.Parameter(self.sizes.new_zeros(len(problem.unknowns)))
        self.heads = Heads(materials) if materials.levels else None
        self.trend = trend

    def forward(self, points: Tensor) -> Tensor:
        """`(n, coordinates)` to `(n, fields)`."""
        located = located_values(self.coordinates, points) if self.formulas.symbols else {}
        known: list[Any] = self.formulas.apply(located, self.constants)
        extra = [torch.stack(known[: self.extra], -1)] if self.extra else []
        trend = self.trend(points) if self.trend else None
        if extra := extra + ([self.fitted(points)] if self.fitted else []):
            points = torch.cat([points, *extra], -1)
        count, free = len(self.sizes), self.network(points)
        if self.heads:
            free = self.heads(free, known[self.extra : -2 * count])
        free = (free if trend is None else free + trend) * self.sizes
        lifts, distances = known[-2 * count : -count], known[-count:]
        if self.plain:
            return torch.add(free, torch.stack(lifts))
        parts = zip(lifts, distances, free.unbind(-1), strict=True)
        return torch.stack([distance * part + lift for lift, distance, part in parts], -1)

    def variables(self, unknowns: Tensor | None) -> dict[sympy.Symbol, Tensor]:
        """The unknowns, given their parameters, and the values drawn at random.

        An unknown is trained as the logarithm of its ratio to the guess, so any magnitude will do.
        """
        values = list(self.guesses.unbind()) if self.symbols else []
        for index, log in enumerate(unknowns.unbind() if unknowns is not None else ()):
            values[index] = values[index] * (REACH * log).exp()
        return dict(zip(self.symbols, values, strict=True))
