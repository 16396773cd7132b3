"""Which problems the patchwork takes, which it is the default for, and its settings."""

from collections.abc import Iterator

import attrs

from pde_core import find_features
from pde_core.errors import ProblemError
from pde_core.language.operators import Slope, interfaces
from pde_core.problem import Problem
from pde_core.runtime.settings import check_device, filled, read_settings
from pde_core.scaling import find_scales
from pde_core.symbols import Where, coordinate, partials
from pde_core.verdict.determined import missing_conditions
from pde_core.verdict.kinks import stays_smooth
from pde_core.verdict.norm import carries_shocks
from pinn_solver.forms import DEEP_FORMS, PATCHWORK_FORMS
from pinn_solver.patchwork.budget import EFFORT, TARGET
from pinn_solver.patchwork.settings import SHARED_KEYS, PatchworkSettings
from pinn_solver.patchwork.task import Task
from pinn_solver.patchwork.timed.stepping_plan import takes_steps
from pinn_solver.settings import CorrectionSettings, TrainingSettings

_WHILE_FUTILE = 1 / 30
_NONLINEAR_IN_TIME, _FLOW_IN_TIME = 180.0, 500.0
"""The limits on the effort in a plane or a solid, where such problems take thousands of steps."""


def obstacles(problem: Problem) -> Iterator[str]:
    """What the problem or its tables hold that only the deep network takes."""
    yield from problem.forms_beyond(PATCHWORK_FORMS)
    if problem.domain.parameters:
        yield "[parameters]"
    if problem.unknown_fields and (problem.integrals or problem.constraints):
        yield "fields to find from [data] together with integrals or constraints"
    fluxes = [slope.args[0] for each in problem.equations for slope in each.written.atoms(Slope)]
    levels = {branch.args[0] for flux in fluxes for branch in flux.atoms(Where)}
    fixed = {level for flux in fluxes for level in interfaces(flux)}
    if any(level.free_symbols - {coordinate("t")} for level in levels - fixed):
        yield "a flux that jumps on a moving surface"
    own = {"network": attrs.fields_dict(PatchworkSettings), "training": SHARED_KEYS}
    for table, keys in own.items():
        yield from (f"{table}.{key}" for key in problem.settings[table] if key not in keys)


def is_patchwork(problem: Problem) -> bool:
    """Whether `solve` takes the patchwork: because the file names it, or else by the structure."""
    network, training = problem.settings["network"], problem.settings["training"]
    if "kind" in network:
        return str(network["kind"]).lower() == "patchwork"
    if network.keys() & attrs.fields_dict(PatchworkSettings).keys():
        return True
    if problem.forms_beyond(DEEP_FORMS):
        return True
    on_cpu = training.get("device", "cpu") == "cpu"
    return on_cpu and not any(obstacles(problem)) and _measures_better(problem)


def _measures_better(problem: Problem) -> bool:
    """On the structures that docs/patchwork.md gives figures for."""
    domain, residuals = problem.domain, problem.residuals
    switches = (branch.args[0] for each in residuals for branch in each.atoms(Where))
    if len(domain.space) < 3 and not problem.data and stays_smooth(problem):
        return True
    if carries_shocks(problem) or partials(*switches):
        return False
    if problem.flow and len(domain.space) > 2:
        return False
    if problem.data and domain.timed and len(domain.space) > 1:
        return (len(domain.space), len(problem.fields) - len(problem.unknown_fields)) == (2, 1)
    if domain.timed and len(domain.space) > 1:
        return takes_steps(problem) or (len(problem.fields) == 1 and problem.is_linear)
    return True


def make_task(problem: Problem, seconds: float | None = None) -> Task:
    """With no setting left open. `seconds` is a limit on the clock."""
    if obstacle := next(obstacles(problem), None):
        raise ProblemError(
            f"network.kind: the patchwork does not take {obstacle}."
            ' Leave the kind out, or write "sine".'
        )
    tables = problem.settings
    network = read_settings(PatchworkSettings, "network", tables["network"])
    correction = read_settings(CorrectionSettings, "correction", tables["correction"])
    training = read_settings(TrainingSettings, "training", tables["training"])
    check_device(training.device, "training.device")
    if seconds:  # the clock decides, on cores up to three times the nominal
        training = attrs.evolve(training, effort=3 * seconds)
    # What a linear problem lacks does not depend on its solution, and no effort makes up for it.
    futile = problem.is_linear and not (problem.flow or problem.random or problem.unknowns)
    futile = futile and bool(missing_conditions(problem, None, find_features(problem)))
    effort = _WHILE_FUTILE * EFFORT if futile else EFFORT
    if problem.domain.timed and len(problem.domain.space) > 1 and not problem.is_linear:
        effort = _FLOW_IN_TIME if problem.flow else _NONLINEAR_IN_TIME
    training = filled(training, effort=effort, target=TARGET, threads=1)
    return Task(problem, network, correction, training, find_scales(problem, training.seed))
