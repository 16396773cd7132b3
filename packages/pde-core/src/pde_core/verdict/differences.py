"""How far one solution is from another, or from `[exact]`."""

import math
from collections.abc import Sequence

import attrs
import torch

from pde_core.analysis.features import find_features
from pde_core.errors import ProblemError
from pde_core.formulas import evaluate
from pde_core.geometry import Domain
from pde_core.language.measurements import within
from pde_core.running import Solution, frames_of, variables_of
from pde_core.statement import Problem
from pde_core.verdict.norm import Norm, Probes


@attrs.frozen
class Difference:
    relative: float
    """In the one norm of `pde_core.verdict.norm`."""
    largest: float


def error_against_exact(problem: Problem, solution: Solution) -> dict[str, float]:
    probes = _probes(problem, problem.domain, [solution])
    found = probes.read(solution, problem.fields)
    exact = evaluate(problem, list(problem.exact.values()), probes.points)
    errors = Norm(problem, probes).errors(found, found | dict(zip(problem.exact, exact.T)))
    return {field: errors[field] for field in problem.exact}


def compare(problems: Sequence[Problem], solutions: Sequence[Solution]) -> dict[str, Difference]:
    """The first solution against the second, where both exist. A flow also gets `velocity`."""
    first, second = problems
    if first.domain.names != second.domain.names:
        axes = " and ".join(f"({', '.join(problem.domain.names.values())})" for problem in problems)
        raise ProblemError(f"the runs have different coordinates, {axes}")
    if not (fields := [field for field in first.fields if field in second.fields]):
        raise ProblemError("the runs have no field in common")
    domain = first.domain
    if domain.timed:
        spans = [frames_of(s) or p.domain.bounds["t"] for p, s in zip(problems, solutions)]
        domain = domain.during(max(span[0] for span in spans), min(span[-1] for span in spans))
        if domain.bounds["t"][0] > domain.bounds["t"][1]:
            raise ProblemError("the runs have no time in common")
    probes = _probes(first, domain, solutions)
    if not len((probes := probes.where(within(second.domain, probes.points))).points):
        raise ProblemError("the domains of the runs do not overlap")
    found, true = (probes.read(solution, fields) for solution in solutions)
    norm = Norm(max(problems, key=lambda problem: len(problem.floating_fields)), probes)
    gaps = {field: norm.levelled(field, found[field] - true[field]) for field in fields}
    errors = norm.errors(found, true)
    differences = {f: Difference(errors[f], float(gaps[f].abs().max())) for f in fields}
    if (flow := first.flow) and {*flow.velocity} <= {*fields}:
        units = norm.units(true)
        apart = math.hypot(*(errors[name] * units[name] for name in flow.velocity))
        largest = float(torch.stack([gaps[name] for name in flow.velocity]).norm(dim=0).max())
        whole = math.hypot(*(units[name] for name in flow.velocity))
        differences.setdefault("velocity", Difference(apart / whole, largest))
    return differences


def _probes(problem: Problem, domain: Domain, solutions: Sequence[Solution]) -> Probes:
    """At the frames of a simulation, where it is cheap to read."""
    features = find_features(problem, variables_of(solutions[0]))
    if not domain.timed:
        return Probes.of(domain, features)
    start, end = domain.bounds["t"]
    frames = [time for time in max(map(frames_of, solutions), key=len) if start <= time <= end]
    probes = Probes.of(problem.domain, features, frames)
    probes.points[:, -1].clamp_(start, end)
    return probes
