"""From the estimates of the windows to companions, error bars and words."""

import contextlib
import math
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import attrs
import sympy
import torch
from torch import Tensor

from pde_core import Assessment, Companion, Partial, ProblemError, variable
from pde_core.analysis.grading import AxisFeatures
from pde_core.language.operators import jumping_flux
from pde_core.verdict.digits import with_error
from pde_core.verdict.judgement import companion_errors
from pde_core.verdict.norm import Norm, Probes
from pde_core.verdict.quantities import amounts
from pinn_solver.deep.ansatz import Ansatz
from pinn_solver.deep.course import Course
from pinn_solver.deep.estimate import CORRECTION, Estimate
from pinn_solver.deep.linearisation import moved
from pinn_solver.deep.solution import NetworkSolution
from pinn_solver.loss.materials import moving_jumps
from pinn_solver.planning.plan import Plan

_PROBES = 4096
# A field is constant if its spread is under so many of its errors, and under this share of the
# size that the problem's own sources and conditions lead one to expect.
_MERE_ERROR, _CONSTANT = 10, 1e-4
_UNRESOLVED = 0.1  # beyond this error, the network's moves may show nothing of the true answer
_UNDETERMINED = 300  # an unknown is so if it magnifies the data's relative noise so many times


@attrs.frozen
class Window:
    """One that is done. Its network is in float64 on the CPU."""

    course: Course
    ansatz: Ansatz
    estimate: Estimate

    def moved(self) -> list[Ansatz]:
        return [moved(self.ansatz, step) for step in self.estimate.steps]


@attrs.frozen
class _Roughened:
    """A solution whose fields are off by their `errors`, over lengths as short as `finest`."""

    solution: NetworkSolution
    errors: Mapping[str, float]
    finest: Mapping[str, float]

    @property
    def variables(self) -> Mapping[sympy.Symbol, float]:
        return self.solution.variables

    def partials(self, points: Tensor, wanted: Sequence[Partial]) -> dict[Partial, Tensor]:
        return {
            s: values + self.errors[s.field] / math.prod(self.finest[axis] for axis in s.axes)
            for s, values in self.solution.partials(points, wanted).items()
        }


def assess(plan: Plan, windows: Sequence[Window]) -> tuple[Assessment, float]:
    """Of the times that `windows` cover. The number is the largest error over what passes."""
    problem, last = plan.problem, windows[-1].estimate
    seams = [window.course.end for window in windows[:-1]]
    solution = NetworkSolution(problem, [window.ansatz for window in windows], seams)
    others = [NetworkSolution(problem, each, seams) for each in zip(*map(Window.moved, windows))]
    norm = _norm(plan, windows[-1].course.end)
    values, *rest = (norm.probes.read(each, problem.fields) for each in (solution, *others))
    companions = (Companion(others[0], CORRECTION), *map(Companion, others[1:]))
    sizes = {
        f: math.hypot(
            *(c.factor * norm.size(f, v[f] - values[f]) for c, v in zip(companions, rest))
        )
        for f in problem.fields
    }
    errors = _relative(plan, norm, values, sizes)
    field = max(errors, key=errors.__getitem__)
    if errors[field] > _UNRESOLVED:
        finest = {axis: own.finest for axis, own in plan.features.items()}
        companions += (Companion(_Roughened(solution, sizes, finest)),)
    excesses = [share / problem.tolerance for share in (errors[field], *last.deviations.tolist())]
    bars = None
    whole = windows[-1].course.end == problem.domain.bounds.get("t", (0, 1))[1]
    if whole and problem.quantities and not problem.domain.parameters:
        with contextlib.suppress(ProblemError):  # the verdict says why they cannot be measured
            found = amounts(problem, solution)
            bars = companion_errors(problem, companions, found)
            excesses += (found[name].excess(bars[name], problem.tolerance) for name in found)
    unknowns = {name: solution.variables[variable(name)] for name in problem.unknowns}
    deviations = {n: abs(unknowns[n] * s) for n, s in zip(unknowns, last.deviations.tolist())}
    facts: dict[str, Any] = {"windows": len(windows)} if problem.domain.timed else {}
    if unknowns:
        facts["unknowns"] = unknowns
    if unknowns or problem.unknown_fields:
        facts["standard_errors"] = deviations | {f: sizes[f] for f in problem.unknown_fields}
    reasons = []
    if not errors[field] < problem.tolerance:
        parts = [c.factor * (each[field] - values[field]) for c, each in zip(companions, rest)]
        allowed = problem.tolerance * norm.units(values)[field]
        reasons += _good_until(norm.probes, torch.stack(parts).norm(dim=0) / allowed, seams)
        reasons += _advice(plan, field, windows)
    if last.growth == "endless":
        reasons.append("In time this state would be unstable, with no other for it to go to.")
    doubts = (*_unseen(plan), *_undetermined(plan, last), *_unknown(plan, last, unknowns))
    error = errors[field] if math.isfinite(errors[field]) else None
    return Assessment(error, tuple(reasons), facts, companions, bars, doubts), max(excesses)


def _norm(plan: Plan, end: float) -> Norm:
    domain, features = plan.problem.domain, dict(plan.features)
    if domain.timed and end < features["t"].high:
        domain, features["t"] = (
            domain.during(features["t"].low, end),
            AxisFeatures(features["t"].low, end),
        )
    return Norm(plan.problem, Probes.of(domain, features, count=_PROBES))


def _relative(
    plan: Plan, norm: Norm, values: Mapping[str, Tensor], errors: Mapping[str, float]
) -> dict[str, float]:
    """No network is exactly constant, so a spread that is mere error is no unit."""
    relative = {}
    for field, unit in norm.units(values).items():
        expected = plan.scales.sizes[field]
        constant = unit < min(_MERE_ERROR * errors[field], _CONSTANT * expected)
        error = errors[field] / (expected if constant else unit)
        relative[field] = math.inf if math.isnan(error) else error
    return relative


def _unseen(plan: Plan) -> Iterator[str]:
    problem = plan.problem
    yield from moving_jumps(problem)
    jumps = any(jumping_flux(equation.written) for equation in problem.equations)
    if jumps and not plan.training.narrow_features and plan.crowding(problem.domain):
        yield "A thin layer may have been missed, since training.narrow_features is false."


def _undetermined(plan: Plan, estimate: Estimate) -> Iterator[str]:
    if estimate.growth == "bounded":
        yield (
            "This steady state is unstable, and time would leave it for another. Give it longer"
            " with --time, or give a guess of that one as `initial`."
        )
    if estimate.singular and not plan.problem.data:
        yield (
            "The fields can change with next to no change in any equation or condition, so this"
            " answer may be one of a whole family."
        )


def _unknown(plan: Plan, estimate: Estimate, found: Mapping[str, float]) -> Iterator[str]:
    if loose := [
        n for n, times in zip(found, estimate.magnifications) if not times < _UNDETERMINED
    ]:
        fault = f"tell {' and '.join(loose)} apart" if loose[1:] else f"determine {loose[0]}"
        yield f"The data cannot {fault}. Check the sign of the guess, fix a value, or measure more."
    for (name, value), share in zip(found.items(), estimate.deviations.tolist(), strict=True):
        if name not in loose and not share < plan.problem.tolerance:
            yield (
                f"{name} = {with_error(value, abs(value) * share)} is not within the tolerance."
                " That counts the data's noise, so it may take more data or a larger tolerance."
            )


def _good_until(probes: Probes, excess: Tensor, seams: Sequence[float]) -> list[str]:
    """`excess` is the error at each probe, over what passes."""
    times, weights, good = probes.points[:, -1], probes.weights, []
    for seam in seams:
        if weights @ excess.square().where(times <= seam, 0) > weights[times <= seam].sum():
            break
        good = [f"It holds up to about t = {seam:.4g}."]
    return good


def _advice(plan: Plan, field: str, windows: Sequence[Window]) -> Iterator[str]:
    estimate = max((w.estimate for w in windows), key=lambda e: max(e.residuals.values()))
    name, residual = max(estimate.residuals.items(), key=lambda item: item[1])
    where = plan.problem.domain.point_text(estimate.worst.tolist())
    yield (
        f"The least certain field is {field}. The largest scaled residual, {residual:.2g}, is that"
        f" of {name}; the equations are worst near {where}."
    )
    if field in plan.problem.unknown_fields:
        yield f"The data may not determine {field} everywhere."
    yield "Give it longer with --time, or look there for a singularity or conditions that disagree."
