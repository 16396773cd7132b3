"""Settings from the structure of a problem, for every key that the user left out."""

import math
from typing import Any

import attrs
import numpy as np
import torch

from affine_fourier import NetworkSettings
from pde_core import Problem, ProblemError, compiling, find_scales, partials, suggestion
from pde_core.analysis.sides import torn_corners
from pde_core.runtime.machine import cores
from pde_core.runtime.settings import filled, read_settings
from pinn_solver.deep.hard_conditions import build_in
from pinn_solver.forms import DEEP_FORMS
from pinn_solver.planning.pairing import time_scale, viscous_length
from pinn_solver.planning.plan import Plan
from pinn_solver.planning.refusals import check_plan
from pinn_solver.settings import WEIGHT_KINDS, CorrectionSettings, TrainingSettings

INERTIAL_REYNOLDS = 120  # past it SOAP is the faster, and far past it Gauss-Newton goes wrong
_TAU = {"adam": 0.05, "soap": 0.25, "gauss-newton": 0.5}  # τ_sc over the time scale
# The rest was set on benchmarks/problems/tuning and the bundled flows.
_DIFFUSIVE_TAU = (0.5, 2.0)  # for Adam and SOAP with no flow: in time, and steady
_PASSING = 0.8  # of the obstacles' extent, is the length that sets τ in a flow around them
_NEWTON_EFFORT, _OBSTACLE_EFFORT = 90, 60  # seconds; the second for each obstacle of a flow
_FLOW_EFFORT = {356: 22.0, 146_000: 600.0}  # seconds by Reynolds number: as Re^0.55
_FASTEST_CORE = 3  # over the nominal one
_LOOSEST, _UNDER_TOLERANCE = 1e-2, 300  # the target lies so far under the tolerance, or under this
_CONDITION_WEIGHT = {"newton": 100.0, "obstacles": 20.0, "plain": 10.0}  # far above 1 / τ
_RATE = {"adam": 2e-3, "obstacles": 1e-2, "plain": 4e-3}
_POINTS, _MANY_POINTS, _MOST_THREADS = 512, 900, 4  # fewer points gain little from threads
_LAYER_CLUSTER, _REGION_CLUSTER, _FOLLOW = 0.8, 0.6, 0.5
_LEAST_REYNOLDS = 400  # for the thickness 1/√Re of a layer, which a torn corner has too
_STEP_SECONDS, _COMPILE_WORK, _COMPILE_CLOCK = 0.003, 12, 60  # a build takes 30 s, and gains 4×
_DESCENT_WIDTH = 48
_WIDTH, _FEATURES = (8, 4), (8, 8)  # Gauss-Newton's: the least, and more for each dimension
_MOST_FIELDS, _FIELD_POWER = 8, 0.2  # fields share most of what the layers learn


def reynolds(plan: Plan) -> float:
    """Of a steady flow, from the size of its velocity and the least extent of its box;
    0 for any other problem."""
    problem = plan.problem
    if problem.domain.timed or not plan.flow:
        return 0.0
    least = math.pi * min(plan.scales.lengths[axis] for axis in problem.domain.space)
    return least / viscous_length(problem, plan.scales, plan.pairs)


def _network(plan: Plan) -> dict[str, Any]:
    """The size of network that suits the plan's optimizers."""
    if any(phase.optimizer != "gauss-newton" for phase in plan.phases):
        lively = {"multiplier": 1.0, "output_gain": 1.0} if plan.training.layer else {}
        lively |= {"output_gain": 1.0} if plan.landmarks[0] else {}
        return {
            "features": _DESCENT_WIDTH,
            "hidden": [_DESCENT_WIDTH] * 3,
            "activation": "silu",
            **lively,
        }
    dimensions = min(len(plan.problem.coordinates), 3)
    width, features = (least + each * dimensions for least, each in (_WIDTH, _FEATURES))
    width = round(width * min(len(plan.problem.fields), _MOST_FIELDS) ** _FIELD_POWER)
    return {"features": features, "hidden": [width] * (2 if dimensions == 1 else 3)}


def make_plan(
    problem: Problem,
    training: TrainingSettings | None = None,
    correction: CorrectionSettings | None = None,
    seconds: float | None = None,
) -> Plan:
    """A plan with no setting left open. Given its own settings back, it returns the same plan.

    Settings that are not given come from the problem's tables. `seconds` is a limit on the clock.
    """
    if forms := problem.forms_beyond(DEEP_FORMS):
        raise ProblemError(f"the deep network does not take {forms[0]}; the patchwork does")
    tables = problem.settings
    training = training or read_settings(TrainingSettings, "training", tables["training"])
    correction = correction or read_settings(CorrectionSettings, "correction", tables["correction"])
    plan = Plan(problem, training, correction, find_scales(problem, training.seed))
    plan = attrs.evolve(plan, training=_training(plan, seconds))
    plan = attrs.evolve(plan, correction=_correction(plan))
    check_plan(plan)
    network = {**_network(plan), **tables["network"]}
    return attrs.evolve(plan, network=read_settings(NetworkSettings, "network", network))


def _training(plan: Plan, seconds: float | None) -> TrainingSettings:
    problem, given, number = plan.problem, plan.training, reynolds(plan)
    inertial = number > INERTIAL_REYNOLDS
    optimizer = (
        given.optimizer if given.optimizer is not None else "soap" if inertial else "gauss-newton"
    )
    names = (optimizer,) if isinstance(optimizer, str) else optimizer
    newton = set(names) == {"gauss-newton"}
    points = tuple(0 if name == "gauss-newton" else _POINTS for name in names)
    # Around obstacles the thin layers are theirs, and they have inputs of their own.
    layered = (inertial and not plan.landmarks[0]) or bool(torn_corners(problem, plan.scales))
    inverse = bool(problem.data)
    marching = problem.domain.timed and "t" not in problem.domain.periodic and not inverse
    region = "obstacles" if plan.landmarks[0] else "plain"
    usual: float = _NEWTON_EFFORT
    if inertial:
        usual = math.exp(np.interp(math.log(number), *np.log([*_FLOW_EFFORT.items()]).T))
        usual = max(usual, _OBSTACLE_EFFORT * len(plan.landmarks[0]))
    if seconds and not given.steps:  # the clock decides
        given = attrs.evolve(given, effort=_FASTEST_CORE * seconds)
    highest = max(len(s.axes) for e in problem.equations for s in partials(e.residual))
    training = filled(
        given,
        optimizer=optimizer,
        effort=0.0 if given.steps else float(round(usual)),
        target=min(problem.tolerance, _LOOSEST) / _UNDER_TOLERANCE,
        shares=(1.0,) * len(names),
        points=points if len(points) > 1 else (*points, 0)[0],
        rate=_RATE["adam" if "adam" in names else region],
        cluster=_LAYER_CLUSTER if layered else 0.0 if problem.domain.is_box else _REGION_CLUSTER,
        follow=_FOLLOW if newton and given.sampling == "fresh" and not given.lattice else 0.0,
        windows=0 if marching and newton and "initial" not in (given.exact or ()) else 1,
        grow=newton,
        layer=float(f"{max(number, _LEAST_REYNOLDS) ** -0.5:.2g}") if layered else 0.0,
        seam_order=max(highest - 1, 0),
        precision="float64" if plan.materials.levels else "float32",
    )
    weight = _CONDITION_WEIGHT["newton" if newton else region]
    weights = {**dict.fromkeys(WEIGHT_KINDS, weight), "equations": 1.0}
    work = min(training.effort or math.inf, (training.steps or math.inf) * _STEP_SECONDS)
    pays = not newton and work >= _COMPILE_WORK and (seconds or math.inf) >= _COMPILE_CLOCK
    training = attrs.evolve(training, weights=weights | (given.weights or {}))
    # With a second condition on a wall, or a start to meet, a blend would only be in the way.
    walls = highest == 2 and not problem.domain.timed and _can_blend_walls(plan, training.layer)
    large = not newton and isinstance(training.points, int) and training.points >= _MANY_POINTS
    return filled(
        training,
        compile=pays and training.device == "cpu" and compiling.available(),
        exact=("walls",) if walls else (),
        threads=min(torch.get_num_threads(), cores(), _MOST_THREADS) if large else 1,
    )


def _can_blend_walls(plan: Plan, layer: float | None) -> bool:
    if not layer:
        return False
    try:
        build_in(plan.problem, plan.scales, ["walls"], layer)
    except ProblemError:
        return False
    return True


def _correction(plan: Plan) -> CorrectionSettings:
    problem, given = plan.problem, plan.correction
    if not any(plan.pairs):
        if given.strength != 0 and given != CorrectionSettings() and given.pairs is None:
            raise ProblemError(
                "[correction]: no rule pairs these equations with their fields, and a wrong pairing"
                ' diverges. Give [correction] pairs, such as pairs = ["u", "-v"], or strength = 0.'
            )
        return attrs.evolve(given, strength=0.0)
    gamma = dict(plan.diffusivities)
    if isinstance(given.gamma, dict):
        if unknown := [field for field in given.gamma if field not in gamma]:
            raise ProblemError(
                f"correction.gamma: '{unknown[0]}' is not a corrected field."
                f" {suggestion(unknown[0], gamma)}"
            )
        gamma |= given.gamma
    elif given.gamma is not None:
        gamma = dict.fromkeys(gamma, given.gamma)
    if (flow := plan.flow) and given.pairs is None:
        if isinstance(given.gamma, dict) and given.gamma.get(flow.pressure):
            raise ProblemError(
                f"correction.gamma: the pressure '{flow.pressure}' takes no Laplacian"
            )
        gamma[flow.pressure] = 0.0
    if any(gamma.values()) and not problem.domain.space:
        raise ProblemError("correction.gamma: there is no space to take a Laplacian in")
    optimizer = plan.phases[0].optimizer
    if flow or optimizer == "gauss-newton":
        tau = _TAU[optimizer]
    else:  # with no wrong minima to lead past, a short step would only slow diffusion down
        tau = _DIFFUSIVE_TAU[0 if problem.domain.timed else 1]
    tau *= time_scale(problem, plan.scales)
    if flow and optimizer != "gauss-newton" and (holes := plan.landmarks[0]):
        # What counts is the time to pass the obstacles, and not to cross the box.
        edges = [hole.centre + side * hole.extent for hole in holes for side in (-1, 1)]
        tau *= _PASSING * float(np.ptp(edges, axis=0).max()) / problem.domain.body.size
    return attrs.evolve(filled(given, strength=1.0, tau=tau, tau_alpha=1.0), gamma=gamma)
