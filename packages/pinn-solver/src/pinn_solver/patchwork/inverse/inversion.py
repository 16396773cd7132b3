"""A round's unknowns and data: what they come to, and what their noise does to its answer."""

from collections.abc import Callable

import attrs
from torch import Tensor

from pinn_solver.patchwork.answer import Answer
from pinn_solver.patchwork.budget import Budget
from pinn_solver.patchwork.fitting import Fit
from pinn_solver.patchwork.inverse import smoothing, unknowns
from pinn_solver.patchwork.inverse.unknowns import Uncertainty
from pinn_solver.patchwork.task import Task

_UNDER_NOISE, _RESIDUAL_TO_ERROR = 0.7, 10
"""No finer tree helps once the error without the noise is the first share of that with it. With
unknown fields, the tree's part of it is at most the second multiple of the residual."""

_NOISY = (
    "The data leave the fields this uncertain, and a longer run would not help."
    " It takes more or cleaner data, or a larger tolerance."
)


@attrs.define
class Inversion:
    task: Task
    coefficients: list[Tensor] = attrs.field(factory=list)
    """Of the unknown fields' modes, from the last round."""

    def found(
        self, fine: Fit, companion: Callable[[Fit], Fit], budget: Budget
    ) -> tuple[Fit, Fit, Uncertainty]:
        """`fine` with its unknowns found, if it has any, and the same for its `companion`."""
        problem = self.task.problem
        if problem.unknown_fields:
            own = smoothing.smoothed(self.task, fine, self.coefficients, False)
            coarse, self.coefficients = companion(own.fit), own.coefficients
            budget.effort += own.effort
            if own.fit.converged:
                other = smoothing.smoothed(self.task, coarse, own.coefficients, True)
                coarse, budget.effort = other.fit, budget.effort + other.effort
            return own.fit, coarse, own.uncertainty
        fine = unknowns.estimate(fine, self.task.rate) if problem.unknowns else fine
        coarse = companion(fine)
        if not (fine.converged and (problem.unknowns or problem.data)):
            return fine, coarse, Uncertainty()
        coarse = unknowns.estimate(coarse, 0.0) if problem.unknowns else coarse
        left_open = unknowns.uncertainty(fine) if problem.data else unknowns.unfixed(fine, coarse)
        return fine, coarse, left_open

    def weighed(
        self, answer: Answer, left_open: Uncertainty, residual: float
    ) -> tuple[Answer, bool]:
        """`answer` with any noise that grows with the tree, and whether that drowns its error."""
        answer = attrs.evolve(answer, deviations=left_open.deviations, doubts=left_open.doubts)
        if not left_open.of_fields:
            return answer, False
        problem, own = self.task.problem, max(answer.errors)
        own = min(own, _RESIDUAL_TO_ERROR * residual) if problem.unknown_fields else own
        answer = answer.with_draws(left_open.draws).with_errors(self.task)
        is_drowned = own < _UNDER_NOISE * max(answer.errors)
        if is_drowned and not max(answer.errors) < problem.tolerance:
            answer = attrs.evolve(answer, doubts=[*answer.doubts, _NOISY])
        return answer, is_drowned

    def closed(self, answer: Answer, left_open: Uncertainty) -> Answer:
        """The last answer, with the noise that no refinement had to heed."""
        if answer.draws or not left_open.draws:
            return answer
        return answer.with_draws(left_open.draws).with_errors(self.task).with_quantities(self.task)
