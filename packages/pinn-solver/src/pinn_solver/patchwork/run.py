"""A patchwork's run: answers of rising accuracy, for as long as they are worth their effort."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

import attrs
import torch

from affine_fourier import BoxTree, Patchwork
from pde_core.running import Assessment
from pinn_solver.patchwork.answer import Answer
from pinn_solver.patchwork.budget import Budget
from pinn_solver.patchwork.eigen.search import ModeSearch
from pinn_solver.patchwork.refinement import Refinement
from pinn_solver.patchwork.solution import PatchworkSolution
from pinn_solver.patchwork.task import Task
from pinn_solver.patchwork.timed.marching import Marching
from pinn_solver.patchwork.timed.passes import Passes
from pinn_solver.patchwork.timed.stepping import Stepping
from pinn_solver.patchwork.timed.stepping_plan import takes_steps
from pinn_solver.planning.description import gauge_choice
from pinn_solver.settings import CorrectionSettings


def _strategy(task: Task) -> Passes | Refinement:
    if task.problem.eigen:
        return ModeSearch(task, task.problem.eigen)
    if not task.marches:
        return Refinement(task)
    if not takes_steps(task.problem):
        return Marching(task)
    stepping = Stepping(task)
    return Marching(task) if stepping.plan.is_plain_wave else stepping


class PatchworkRun:
    """A `pde_core.running.Run`. A step fits one tree, or one window of time."""

    def __init__(self, task: Task) -> None:
        self.task, training = task, task.training
        self.budget = Budget(
            training.steps, training.effort or 0.0, task.problem.tolerance, training.target or 0.0
        )
        self._strategy = _strategy(task)

    @property
    def steps(self) -> int:
        return self.budget.steps

    @property
    def progress(self) -> float:
        return 1.0 if self.done else self.budget.progress

    @property
    def done(self) -> bool:
        return self._strategy.done

    @property
    def threads(self) -> int:
        return self.task.training.threads or 1

    @property
    def choices(self) -> Sequence[str]:
        task, answer = self.task, self._strategy.answer
        said = ["The network is a patchwork: a small sine network in each box of an adaptive tree."]
        if self.done and answer:
            network = answer.network
            said.append(
                f"It has {len(network.weight):,} boxes of degree {network.features.degree},"
                f" with {network.weight.numel():,} weights."
            )
        manner: dict[type, str] = {
            Stepping: ", in implicit steps of time",
            Marching: ", window by window",
        }
        said.append(f"Sparse Gauss-Newton fits it{manner.get(type(self._strategy), '')}.")
        if task.rate:
            said.append(
                f"The sequential correction starts from τ = {1 / task.rate:.3g}, and fades."
            )
        elif task.correction != CorrectionSettings():
            said.append(
                "It takes no correction, which serves it only on steady nonlinear problems."
            )
        return said + gauge_choice(task.problem)

    @torch.no_grad()
    def step(self, spent: float = 0.0) -> Mapping[str, float]:
        budget = self.budget
        budget.steps, budget.spent, budget.before = budget.steps + 1, spent, budget.effort
        if not (row := self._strategy.advance(budget)):
            return row
        # The correction has faded by the end of every step.
        square = row.pop("residual") ** 2
        return {"physical_mse": square, "corrected_mse": square, "correction_rms": 0.0, **row}

    def solution(self) -> PatchworkSolution:
        task, strategy = self.task, self._strategy
        if answer := strategy.answer:
            return task.solution(answer.network, answer.unknowns[0])
        if isinstance(strategy, Passes) and (partial := strategy.so_far()):
            return task.solution(partial)
        bounds = task.problem.domain.bounds.values()
        blank = Patchwork(BoxTree.over(*zip(*bounds, strict=True)), len(task.problem.fields), 0)
        blank.weight.data[..., 0] = torch.tensor(
            [task.scales.offsets[f] for f in task.problem.fields]
        )
        return task.solution(blank)

    def assess(self) -> Assessment:
        task, problem, answer = self.task, self.task.problem, self._strategy.answer
        if not (self.done and answer):
            return Assessment(None, ("The run stopped before its end.",))
        facts: dict[str, Any] = {"network": "patchwork", "boxes": len(answer.network.weight)}
        if task.marches:
            facts["windows"] = len(set(answer.network.tree.low[:, -1]))
        if problem.eigen:
            facts["eigenvalues"] = {problem.eigen.value: answer.unknowns[0]}
            facts["eigenvalue_errors"] = {problem.eigen.value: answer.deviations}
        elif problem.unknowns:
            facts["unknowns"] = dict(zip(problem.unknowns, answer.unknowns[0], strict=True))
            changes = [answer.factor * (own - other) for own, other in zip(*answer.unknowns[:2])]
            bars = map(math.hypot, answer.deviations or [math.inf] * len(changes), changes)
            facts["standard_errors"] = dict(zip(problem.unknowns, bars, strict=True))
        if problem.unknown_fields:
            sizes = {
                f: e * unit
                for f, e, unit in zip(problem.fields, answer.errors, answer.units, strict=True)
            }
            of_fields = {field: sizes[field] for field in problem.unknown_fields}
            facts["standard_errors"] = facts.get("standard_errors", {}) | of_fields
        doubts, reasons, error = [*answer.doubts], [], max(answer.errors)
        if not self._strategy.sees_all:
            doubts.append("The problem has more narrow features than a patchwork has boxes for.")
        if not answer.error(problem.tolerance) < problem.tolerance:
            where = problem.domain.point_text(answer.worst)
            reasons.append(
                f"The residual is largest near {where}. Give it longer with --time, or look there"
                " for a singularity or conditions that disagree."
            )
        estimate = error if math.isfinite(error) else None
        return Assessment(
            estimate, tuple(reasons), facts, answer.companions(task), answer.bars, tuple(doubts)
        )

    def state_dict(self) -> dict[str, Any]:
        strategy = self._strategy
        return {
            "budget": attrs.asdict(self.budget),
            "done": strategy.done,
            "answer": strategy.answer and strategy.answer.as_state(),
            "strategy": strategy.state_dict(),
        }

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        strategy, self.budget = self._strategy, Budget(**state["budget"])
        strategy.done, strategy.answer = (
            state["done"],
            state["answer"] and Answer.restored(state["answer"], self.task),
        )
        strategy.load_state_dict(state["strategy"])
