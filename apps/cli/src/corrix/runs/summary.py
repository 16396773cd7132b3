"""What goes into `summary.json`: the verdict on a run, and the numbers behind it."""

from typing import Any

from corrix.runs.job import Computation, held_by
from corrix.version import __version__
from pde_core import Diverged
from pde_core.runtime.parameters import middles
from pde_core.verdict.differences import error_against_exact


def summarise(job: Computation) -> dict[str, Any]:
    summary = {
        "title": job.problem.title,
        "method": job.record.method,
        "verdict": "failed",
        "reasons": [job.record.failure],
        "seconds": job.record.seconds,
        "steps": job.run.steps,
        "tolerance": job.problem.tolerance,
    }
    if job.record.failure is None:
        try:
            summary |= _judgement(job)
        except Diverged as error:
            job.record.failure = str(error)
            job.save()
            summary["reasons"] = [job.record.failure]
    diagnostics = job.record.history.latest
    return summary | {
        "diagnostics": diagnostics,
        "choices": list(job.run.choices),
        "version": __version__,
    }


def _judgement(job: Computation) -> dict[str, Any]:
    problem, assessment = job.problem, job.assessment
    verdict = job.verdict
    reasons = list(verdict.reasons)
    judgement: dict[str, Any] = {
        "verdict": "trusted" if verdict.trusted else "doubtful",
        "reasons": reasons,
    }
    if verdict.estimated_error is not None:
        judgement["estimated_error"] = verdict.estimated_error
    if shown_at := middles(problem.domain) | dict(held_by(job.run)):
        judgement["shown_at"] = shown_at
    if problem.exact:
        judgement["error"] = error_against_exact(problem, job.run.solution())
    if verdict.quantities:
        judgement |= {"quantities": verdict.quantities, "quantity_errors": verdict.quantity_errors}
    if verdict.shown_errors:
        judgement["shown_errors"] = verdict.shown_errors
    for field, error in judgement.get("error", {}).items():
        if verdict.trusted and not error < problem.tolerance:
            reasons.append(
                f"Yet {field} differs from [exact] by {error:.2g}: one of them is wrong."
            )
    return judgement | {"imbalances": verdict.imbalances} | dict(assessment.facts)
