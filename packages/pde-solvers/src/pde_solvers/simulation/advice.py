"""Words on where a simulation falls short, and what to try."""

from collections.abc import Mapping, Sequence
from typing import Any

from torch import Tensor

from pde_core import Features, Problem, Solution
from pde_core.running import frames_of
from pde_core.verdict.norm import Norm, Probes
from pde_solvers.simulation.levels import Level
from pde_solvers.simulation.settings import SimulateSettings

_BARELY_SEEN = 2.5
"""Cells may be this many times what a feature asks: the level before then still touched it."""

_PARTED = 0.2
_FEW_PROBES, _UNIFORM = 2048, 1e-8


def unseen(
    features: Features, faces: Mapping[str, Tensor], names: Mapping[str, str] | None = None
) -> tuple[float, str]:
    """How many times too coarse `faces` are for some feature, and words for it if they are."""
    shown = {axis: features[axis].worst_shown(along.numpy()) for axis, along in faces.items()}
    for axis, (excess, span) in sorted(shown.items(), key=lambda item: -item[1][0]):
        if span and excess > _BARELY_SEEN:
            pieces, middle = "steps" if axis == "t" else "cells", (span.low + span.high) / 2
            name = names[axis] if names else axis
            return excess, f"near {name} = {middle:.6g} it needs {pieces} of {span.size:.2g}"
    return 1.0, ""


def idle_axes(problem: Problem, features: Features, solution: Solution) -> list[int]:
    """Those with no feature, along which every field is the same at all times but for noise."""
    probes = Probes.of(problem.domain, features, frames_of(solution), _FEW_PROBES)
    norm, found, idle = Norm(problem, probes), probes.read(solution, problem.fields), []
    for number, axis in enumerate(problem.domain.space):
        if not (features[axis].edges or features[axis].spans):
            points = probes.points.clone()
            points[:, number] = points[:, number].roll(1)
            moved = Probes(points, probes.weights).read(solution, problem.fields)
            if max(norm.errors(moved, found).values()) < _UNIFORM:
                idle.append(number)
    return idle


def doubts(result: Level, singular: bool) -> tuple[str, ...]:
    said = []
    if result.unseen:
        said.append(f"The run is too coarse to see all of the problem: {result.unseen}.")
    if singular:
        said.append(
            "The answer may not be the only one: the finer the grid, the nearer the equations come"
            " to being singular. Look for a resonance, or a level that nothing fixes."
        )
    return tuple(said)


def where_apart(
    norm: Norm, before: Mapping[str, Tensor], now: Mapping[str, Tensor], errors: Mapping[str, float]
) -> dict[str, Any]:
    """The field in which two levels differ most, and the last time up to which they agree."""
    field, until = max(errors, key=errors.__getitem__), None
    if norm.problem.domain.timed and errors[field] > norm.problem.tolerance:
        times, instant = norm.probes.points[:, -1].unique(return_inverse=True)
        squares = (before[field] - now[field]).square() * norm.probes.weights
        gaps = (instant.bincount(squares) / instant.bincount(norm.probes.weights)).sqrt()
        apart = (gaps > norm.problem.tolerance * norm.units(now)[field]).nonzero()
        until = float(times[apart[0] - 1]) if len(apart) and apart[0] else None
    return {"field": field, "until": until}


def on_resolution(
    problem: Problem,
    settings: SimulateSettings,
    levels: Sequence[Level],
    result: Level,
    error: float,
    worst: Mapping[str, Any],
) -> tuple[str, ...]:
    if result.between_steps > problem.tolerance / 2:
        return ("The steps are too long to follow the solution between them: shorten --dt.",)
    said, until = [], worst.get("until")
    if worst and error > problem.tolerance:
        agree = "" if until is None else f", and agree only up to t = {until:.4g}"
        said.append(f"The last two resolutions differ most in {worst['field']}{agree}.")
    if settings.cells is not None or settings.dt is not None:
        said.append("Leave out --cells and --dt, or refine them.")
    else:
        said.append("Raise simulate.effort for a finer resolution.")
    parted = [(level.difference or 0) > _PARTED for level in levels[-2:]]
    if until is not None and all(parted) and not problem.is_linear:
        said.append("If the solution is chaotic, no resolution will follow it.")
    return tuple(said)
