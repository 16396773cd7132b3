"""One phase of one time window: what its two kinds of optimizer have in common."""

import abc
import functools
import math
import statistics
from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor

from pde_core.geometry import Stream
from pde_core.jets.channels import closure
from pinn_solver.deep.ansatz import Ansatz
from pinn_solver.deep.budget import Allowance
from pinn_solver.deep.course import Course, Move
from pinn_solver.loss.formulation import Formulation
from pinn_solver.loss.requirements import Sample
from pinn_solver.loss.sampling import pick
from pinn_solver.planning.plan import Phase

SPAN, _SMOOTHING = 12, 4  # the steps over which a pace is taken, and a residual averaged
_MOST_POOL = 8  # a pool has candidates for so many steps


class Stage(abc.ABC):
    """The previous iterate starts as a copy of the weights, in every stage anew."""

    renewal = 1
    """Points that follow the residual come from one pool for this many steps."""

    def __init__(
        self, formulation: Formulation, phase: Phase, ansatz: Ansatz, dtype: torch.dtype
    ) -> None:
        self.formulation, self.phase, self.training = formulation, phase, formulation.plan.training
        self.objective = formulation.objective(ansatz, dtype)
        self.weights = self.objective.flat.vector
        self.previous_iterate = self.weights.clone()
        self.stretch = 1.0
        """Both τ_sc and τ_α, over their settings."""
        self.steps = 0
        self.residuals: list[float] = []
        """The root of the loss at each step, on points that it had not yet seen."""
        self._pool: tuple[Tensor, Tensor] | None = None

    @property
    def points(self) -> int:
        return self.phase.points

    @functools.cached_property
    def pass_cost(self) -> float:
        """Multiplications in one forward pass over the interior points."""
        channels = len(closure(self.objective.equations.both.partials.channels))
        return channels * self.points * len(self.weights)

    @abc.abstractmethod
    def cost(self) -> float:
        """The seconds that a nominal core needs for a step."""

    @abc.abstractmethod
    def step(self, index: int, progress: float) -> dict[str, float]:
        """Step number `index` of the run, with the share `progress` of the stage gone."""

    def residual(self, ago: int = 0) -> float:
        """The root of the loss `ago` steps back, smoothed."""
        return statistics.geometric_mean(self.residuals[-ago - _SMOOTHING :][:_SMOOTHING])

    def pace(self, span: int = SPAN) -> float:
        """The e-folds a step by which the residual fell over the last `span`; inf if too early."""
        if len(self.residuals) < span + _SMOOTHING:
            return math.inf
        return math.log(self.residual(span) / self.residual()) / span

    def review(self, course: Course, allowance: Allowance) -> Move:
        """What to do after a step."""
        target = (self.training.target or 0.0) / course.strictness
        return Move.FINISH if self.residuals[-1] < target else Move.CONTINUE

    def inherit(self, state: Mapping[str, Any]) -> None:
        """Keep what a stage of the same phase, in this `state`, has learnt about its step size."""
        self.stretch = state["stretch"]

    def is_built(self) -> bool:
        """Whether the cache holds this stage's compiled step."""
        return False

    def draw(self, index: int) -> list[Sample]:
        """The points of a step depend on its number, and with `follow` on the residual too."""
        training, sampler = self.training, self.formulation.sampler
        stream = Stream(training.seed, 0 if training.sampling == "fixed" else index + 1)
        if not training.follow:
            interior = sampler.interior(self.points, stream)
        else:
            if self._pool is None or self.steps % self.renewal == 0:
                size = self.points * min(self.renewal, _MOST_POOL)
                self._pool = sampler.pool(size, stream, training.follow, self.objective.misfit)
            interior = pick(*self._pool, self.points, stream)
        batch = self.formulation.batch(interior, stream, training.condition_points)
        return [{key: value.to(self.weights) for key, value in sample.items()} for sample in batch]

    def state_dict(self) -> dict[str, Any]:
        return {
            "steps": self.steps,
            "stretch": self.stretch,
            "pool": self._pool if self.renewal > 1 else None,
        }

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        self.steps, self.stretch, self._pool = state["steps"], state["stretch"], state["pool"]
