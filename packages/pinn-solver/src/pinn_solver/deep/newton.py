"""A stage of Gauss-Newton on the corrected residual: implicit steps in pseudo-time."""

import math
import statistics
from collections.abc import Mapping
from typing import Any

import torch

from pde_core.errors import ProblemError
from pinn_solver.deep.ansatz import Ansatz
from pinn_solver.deep.stage import Stage
from pinn_solver.loss.formulation import Formulation
from pinn_solver.planning.plan import Phase
from scale_correction.correction import diagnostics
from scale_correction.gauss_newton import GaussNewton, residuals
from scale_correction.lag import restore

MAX_JACOBIAN = 100_000_000
"""Entries. The Jacobian is held twice while it is put together, so this is 1.6 GB."""
_SPAN = 12
_SMOOTHING = 4


class Newton(Stage):
    def __init__(
        self, formulation: Formulation, phase: Phase, ansatz: Ansatz, oversampling: float
    ) -> None:
        super().__init__(formulation, phase, ansatz, torch.float64)
        self.optimizer = GaussNewton()
        self.oversampling = oversampling
        self.residuals: list[float] = []
        """The root of the uncorrected loss at each step, on points that it had not yet seen."""
        self.overfits: list[float] = []
        self.misfit_of_data = 0.0
        if self.rows * len(self.weights) > MAX_JACOBIAN:
            raise ProblemError(
                f"training.optimizer: Gauss-Newton with {len(self.weights)} weights and"
                f" {self.points} points is past the limit of {MAX_JACOBIAN:.0e} Jacobian entries."
                " Use a smaller network, fewer points, or soap."
            )

    @property
    def points(self) -> int:
        equations = self.objective.equations.count
        return self.phase.points or math.ceil(self.oversampling * len(self.weights) / equations)

    @property
    def rows(self) -> int:
        return round(1.3 * self.points * self.objective.equations.count)

    def cost(self) -> float:
        short, long = sorted((self.rows, len(self.weights)))
        passes = 16 + 8 * self.objective.equations.count
        overhead = 0.012 * (1 + len(self.objective.conditions))
        return overhead + short**2 * (long + short / 2) / 5e10 + passes * self.pass_cost / 4e9

    def step(self, index: int, progress: float) -> dict[str, float]:
        batch, stretch = self.draw(index), self.weights.new_tensor(self.stretch)
        before = self.weights.clone()
        with torch.no_grad():
            model, points = self.objective.at(before), batch[0]["points"]
            row = diagnostics(*self.objective.inside(model, self.previous_iterate, points, stretch))
        terms = self.objective.terms(batch, stretch)
        kinds = zip(self.formulation.requirements, terms[1:], strict=True)
        if measured := [term for requirement, term in kinds if requirement.kind == "data"]:
            self.misfit_of_data = float(residuals(measured, before).norm())
        loss = self.optimizer.step(self.weights, terms, self.formulation.plan.ranks)
        self.previous_iterate.copy_(before)
        self.residuals.append(math.sqrt(loss) + 1e-300)
        self.overfits.append((loss + 1e-300) / (self.optimizer.reached + 1e-300))
        history = {"loss": loss} | {key: float(value) for key, value in row.items()}
        history |= {"stretch": self.stretch, "damping": self.optimizer.damping}
        if self.optimizer.gain > 0.5:  # the step was foreseen well, so a longer one is safe
            self.stretch = min(1.5 * self.stretch, 1e9)
        self.steps += 1
        return history

    def residual(self, ago: int = 0) -> float:
        """The residual `ago` steps back, smoothed."""
        return statistics.geometric_mean(self.residuals[-ago - _SMOOTHING :][:_SMOOTHING])

    def pace(self, span: int = _SPAN) -> float:
        """The e-folds a step by which the residual fell over the last `span`; inf if too early."""
        if len(self.residuals) < span + _SMOOTHING:
            return math.inf
        return math.log(self.residual(span) / self.residual()) / span

    @property
    def overfit(self) -> float:
        """How much lower the loss is on a step's own points than on fresh ones."""
        return statistics.geometric_mean(self.overfits[-_SPAN:])

    def state_dict(self) -> dict[str, Any]:
        return {
            **super().state_dict(),
            "previous": [self.previous_iterate.clone()],
            "optimizer": self.optimizer.state_dict(),
            "residuals": self.residuals[-64:],
            "overfits": self.overfits[-_SPAN:],
        }

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        restore([self.previous_iterate], state.get("previous"), "previous iterate")
        super().load_state_dict(state)
        self.optimizer.load_state_dict(state["optimizer"])
        self.residuals, self.overfits = list(state["residuals"]), list(state["overfits"])
