"""How far one solution is from another, or from `[exact]`."""

from collections.abc import Sequence
from pathlib import Path

import attrs
import torch
from torch import Tensor

from corrix.report.lattices import field_values, frame_times
from corrix.runs.job import Job, result_in
from pde_core.errors import ProblemError, located
from pde_core.formulas import evaluate
from pde_core.geometry import Domain, Stream
from pde_core.problem import Problem
from pde_core.running import Solution
from pde_core.structure import find_flow, floating_fields

POINTS = 1 << 14
_ROUND_OFF = 1e-9


@attrs.frozen
class Difference:
    relative: float
    """‖found − true‖ / ‖true − its mean‖, or / ‖true‖ if that is constant."""
    largest: float


def error_against_exact(problem: Problem, solution: Solution) -> dict[str, float]:
    fields = list(problem.exact)
    points = _points(problem.domain, [solution])
    true = evaluate(problem, list(problem.exact.values()), points)
    found = field_values(solution, fields, points)
    differences = _differences([problem], fields, points, found, true)
    return {field: differences[field].relative for field in fields}


def compare(problems: Sequence[Problem], solutions: Sequence[Solution]) -> dict[str, Difference]:
    """The first solution against the second, where both exist. A flow also gets `velocity`."""
    first, second = problems
    if first.coordinates != second.coordinates:
        axes = " and ".join(f"({', '.join(problem.coordinates)})" for problem in problems)
        raise ProblemError(f"the runs have different coordinates, {axes}")
    if not (fields := [field for field in first.fields if field in second.fields]):
        raise ProblemError("the runs have no field in common")
    domain = first.domain
    if domain.timed:
        spans = [frame_times(p.domain, solution, 2) for p, solution in zip(problems, solutions)]
        domain = domain.during(max(span[0] for span in spans), min(span[-1] for span in spans))
        if domain.bounds["t"][0] > domain.bounds["t"][1]:
            raise ProblemError("the runs have no time in common")
    points = _points(domain, solutions)
    if not len(points := points[second.domain.contains(points)]):
        raise ProblemError("the domains of the runs do not overlap")
    found, true = (field_values(solution, fields, points) for solution in solutions)
    return _differences(problems, fields, points, found, true)


def compare_folders(first: Path, second: Path, device: str | None) -> str:
    jobs = [result_in(first, device), result_in(second, device)]
    results = [(job.problem, job.run.solution()) for job in jobs]
    if jobs[0].problem.coordinates != jobs[1].problem.coordinates:
        results = [job.pinned(_values(job, other)) for job, other in (jobs, jobs[::-1])]
    differences = compare([each[0] for each in results], [each[1] for each in results])
    width = max(map(len, ["field", *differences]))
    rows = [f"{name:{width}}  {d.relative:.3e}  {d.largest:.3e}" for name, d in differences.items()]
    return "\n".join([f"{'field':{width}}  relative   largest", *rows])


def _values(job: Job, other: Job) -> dict[str, float]:
    """The numbers that `other` gives to the parameters of `job`."""
    with located(str(other.folder)):
        return {name: other.problem.number(name) for name in job.problem.domain.parameters}


def _points(domain: Domain, solutions: Sequence[Solution]) -> Tensor:
    """Uniform points `(n, d)`, moved to the nearest frame, where a simulation is cheap to read."""
    points = domain.interior(POINTS, Stream(0, 1 << 20))
    if domain.timed:
        framed = max(solutions, key=lambda solution: hasattr(solution, "times"))
        times = torch.from_numpy(frame_times(domain, framed, 101))
        points[:, -1] = times[torch.bucketize(points[:, -1].clone(), (times[1:] + times[:-1]) / 2)]
    return points


def _differences(
    problems: Sequence[Problem], fields: Sequence[str], points: Tensor, found: Tensor, true: Tensor
) -> dict[str, Difference]:
    """From `found` and `true` `(n, len(fields))` at `points` `(n, d)`."""
    gaps, references = dict(zip(fields, (found - true).T)), dict(zip(fields, true.T))
    instants = points[:, -1] if problems[0].domain.timed else points.new_zeros(len(points))
    for field in {*fields} & {field for problem in problems for field in floating_fields(problem)}:
        gaps[field] = _levelled(gaps[field], instants)
        references[field] = _levelled(references[field], instants)
    groups: dict[str, Sequence[str]] = {field: [field] for field in fields}
    if (flow := find_flow(problems[0])) and {*flow.velocity} <= {*fields}:
        groups.setdefault("velocity", flow.velocity)
    everything = _scale(torch.stack(list(references.values()))) or len(points) ** 0.5
    differences = {}
    for name, group in groups.items():
        gap = torch.stack([gaps[field] for field in group])
        scale = _scale(torch.stack([references[field] for field in group]))
        if flow and name in flow.velocity and "velocity" in groups:
            speed = _scale(torch.stack([references[field] for field in flow.velocity]))
            # A component that is zero but for round-off has no size of its own.
            scale = scale if scale > 1e3 * _ROUND_OFF * speed else speed
        relative = float(gap.norm()) / (scale or everything)
        differences[name] = Difference(relative, float(gap.norm(dim=0).max()))
    return differences


def _levelled(values: Tensor, instants: Tensor) -> Tensor:
    """`values` `(n,)` less their mean at each instant, since a free level may drift in time."""
    _, instant, counts = instants.unique(return_inverse=True, return_counts=True)
    means: Tensor = instant.bincount(values) / counts
    return values - means[instant]


def _scale(values: Tensor) -> float:
    """The variation of `values` `(components, n)`, or their size if they are constant."""
    size, variation = float(values.norm()), float((values - values.mean(1, keepdim=True)).norm())
    return variation if variation > _ROUND_OFF * size else size
