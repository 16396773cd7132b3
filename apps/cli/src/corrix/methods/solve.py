"""`corrix solve`: Scale-PINN's trainer on affine Fourier networks."""

import functools
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import attrs
import torch
from torch import nn

from affine_fourier import NetworkSettings, build_network, continue_from
from corrix.runs.driver import threads
from pde_core.problem import Problem
from pde_core.ranks import Ranks
from pde_core.runtime.settings import as_table, read_settings
from pinn_solver.deep.descent import Descent
from pinn_solver.deep.trainer import Trainer
from pinn_solver.planning.automatic import make_plan, network_defaults
from pinn_solver.planning.plan import Plan
from pinn_solver.settings import CorrectionSettings, TrainingSettings


def expand(problem: Problem, seconds: float | None) -> dict[str, dict[str, Any]]:
    plan, network = _settle(problem, seconds)
    training = plan.training
    # Under --time the clock decides anyway, so the state of the cache may too.
    left_open = seconds and not training.steps and "compile" not in problem.settings["training"]
    if left_open and not training.compile and _is_built(plan, network):
        plan = attrs.evolve(plan, training=attrs.evolve(training, compile=True))
    tables = {"network": network, "correction": plan.correction, "training": plan.training}
    return {name: as_table(settings) for name, settings in tables.items()}


def start(problem: Problem, folder: Path) -> Trainer:
    plan, network = _settle(problem, None)
    return _trainer(plan, network)


def _trainer(plan: Plan, network: NetworkSettings) -> Trainer:
    factory = functools.partial(_network, plan.problem, network)
    return Trainer(attrs.evolve(plan, ranks=Ranks.of_group()), factory)


def _is_built(plan: Plan, network: NetworkSettings) -> bool:
    """Whether the run has one step to compile, and the cache holds it."""
    training, (phase, *later) = plan.training, plan.phases
    if (
        later
        or phase.optimizer == "gauss-newton"
        or (training.windows, training.device) != (1, "cpu")
    ):
        return False
    stage = _trainer(plan, network).stage
    with threads(training.threads or 1):
        return isinstance(stage, Descent) and stage.is_built()


def _settle(problem: Problem, seconds: float | None) -> tuple[Plan, NetworkSettings]:
    tables = problem.settings
    plan = make_plan(
        problem,
        read_settings(TrainingSettings, "training", tables["training"]),
        read_settings(CorrectionSettings, "correction", tables["correction"]),
        tables["network"].get("periodic", True),
        seconds,
    )
    network = {**network_defaults(plan), **tables["network"]}
    return plan, read_settings(NetworkSettings, "network", network)


def _network(
    problem: Problem,
    settings: NetworkSettings,
    bounds: Mapping[str, tuple[float, float]],
    extra: int,
    outputs: int,
    widening: float,
    parent: nn.Module | None,
    generator: torch.Generator,
) -> nn.Module:
    # The extra inputs come last, under names that no coordinate has.
    names = [f"extra{index}" for index in range(extra)]
    inputs = ";".join([settings.inputs, *names]) if settings.inputs.strip("; ") else ""
    network = build_network(
        attrs.evolve(settings.widened(widening), inputs=inputs),
        {**bounds, **dict.fromkeys(names, (0.0, 1.0))},
        outputs,
        problem.domain.periodic,
        generator,
        torch.float64,
    )
    if parent is not None:
        continue_from(parent, network)
    return network
