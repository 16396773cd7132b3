"""A stage of Gauss-Newton on the corrected residual: implicit steps in pseudo-time."""

import math
import statistics
from collections.abc import Mapping
from typing import Any

import torch

from pde_core.errors import ProblemError
from pinn_solver.deep.ansatz import Ansatz
from pinn_solver.deep.stage import SPAN, Stage
from pinn_solver.loss.formulation import Formulation
from pinn_solver.planning.plan import Phase
from scale_correction.correction import diagnostics
from scale_correction.gauss_newton import GaussNewton, residuals
from scale_correction.lag import restore

MAX_JACOBIAN = 100_000_000  # entries. It is held twice while it is put together, which is 1.6 GB.
_ALL_ROWS = 1.3  # over those of the equations
_GOOD_GAIN, _STRETCH, _MOST_STRETCH = 0.5, 1.5, 1e9  # a well foreseen step makes the next longer
# A nominal core: seconds for each term, and operations a second in a product and in a pass.
_OVERHEAD, _PRODUCT_RATE, _PASS_RATE = 0.012, 5e10, 4e9
_PASSES = 8  # that a backward pass costs. A step takes one an equation, and two for the rest.
_REMEMBERED = 64  # residuals in a saved state: more than any pace looks back


class Newton(Stage):
    def __init__(
        self, formulation: Formulation, phase: Phase, ansatz: Ansatz, oversampling: float
    ) -> None:
        super().__init__(formulation, phase, ansatz, torch.float64)
        self.optimizer = GaussNewton()
        self.oversampling = oversampling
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
        # Where the walls have most of the rows, the interior needs only half as many.
        equations = self.objective.equations.count * (2 if self.formulation.wall_ratio else 1)
        return self.phase.points or math.ceil(self.oversampling * len(self.weights) / equations)

    @property
    def rows(self) -> int:
        factor = max(_ALL_ROWS, 1 + self.formulation.wall_ratio)
        return round(factor * self.points * self.objective.equations.count)

    def cost(self) -> float:
        short, long = sorted((self.rows, len(self.weights)))
        passes = _PASSES * (2 + self.objective.equations.count) * self.pass_cost / _PASS_RATE
        balances = self.formulation.balances if self.formulation.balance else []
        passes *= 1 + sum(each.tests.shape[1] for each in balances if not each.term) / self.points
        overhead = _OVERHEAD * (1 + len(self.objective.conditions) + len(balances))
        return overhead + short**2 * (long + short / 2) / _PRODUCT_RATE + passes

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
        terms += self.formulation.balance_terms(self.objective, stretch)
        loss = self.optimizer.step(self.weights, terms, self.formulation.plan.ranks)
        self.previous_iterate.copy_(before)
        self.residuals.append(math.sqrt(loss) + 1e-300)
        self.overfits.append((loss + 1e-300) / (self.optimizer.reached + 1e-300))
        history = {"loss": loss} | {key: float(value) for key, value in row.items()}
        history |= {"stretch": self.stretch, "damping": self.optimizer.damping}
        if self.optimizer.gain > _GOOD_GAIN:
            self.stretch = min(_STRETCH * self.stretch, _MOST_STRETCH)
        self.steps += 1
        return history

    def inherit(self, state: Mapping[str, Any]) -> None:
        super().inherit(state)
        self.optimizer.damping = state["optimizer"]["damping"]

    @torch.no_grad()
    def leak(self) -> float:
        """The root of what the balances add to the loss, or would add with a factor of 1."""
        factor, stretch = self.formulation.balance or 1.0, self.weights.new_ones(())
        terms = [b.of(self.objective, stretch, factor) for b in self.formulation.balances]
        return float(residuals(terms, self.weights).norm()) if terms else 0.0

    @property
    def overfit(self) -> float:
        """How much lower the loss is on a step's own points than on fresh ones."""
        return statistics.geometric_mean(self.overfits[-SPAN:])

    def state_dict(self) -> dict[str, Any]:
        return {
            **super().state_dict(),
            "previous": [self.previous_iterate.clone()],
            "optimizer": self.optimizer.state_dict(),
            "residuals": self.residuals[-_REMEMBERED:],
            "overfits": self.overfits[-SPAN:],
        }

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        restore([self.previous_iterate], state.get("previous"), "previous iterate")
        super().load_state_dict(state)
        self.optimizer.load_state_dict(state["optimizer"])
        self.residuals, self.overfits = list(state["residuals"]), list(state["overfits"])
