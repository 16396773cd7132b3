"""`--seeds N`: independent runs as one-thread processes, and how far apart they end."""

import math
import time
from pathlib import Path
from typing import Any

import attrs

from corrix.runs.folder import Folder
from corrix.runs.job import reopen
from corrix.runs.launch import Request, rehearse
from corrix.runs.layout import ARCHIVE, SUMMARY
from corrix.runs.messages import say
from corrix.runs.side_by_side import emptied, finish_all, one_of, store
from corrix.runs.summary_file import VERDICTS, describe, read_summary, write_summary
from pde_core import ProblemError, located
from pde_core.runtime.machine import cores
from pde_core.verdict.differences import compare

_REPORTED = ("verdict", "estimated_error", "error", "unknowns", "quantities")


def members(folder: Folder) -> list[Folder]:
    """The runs of a folder of seeds, and none for any other folder."""
    paths = [archive.parent for archive in folder.path.glob(f"seed-*/{ARCHIVE}")]
    return [Folder(path) for path in sorted(paths, key=lambda path: (len(path.name), path.name))]


def begin_seeds(request: Request, count: int, started: float) -> str:
    """Run `count` consecutive seeds, and return the verdict on them all."""
    one = one_of(request, count, started)
    problem = one.record().source.read({})
    with located(request.problem):
        rehearse(request.method, problem)
    first = problem.settings["training"]["seed"]
    records = {
        f"seed-{seed}": attrs.evolve(
            one, overrides={**one.overrides, "training.seed": str(seed)}
        ).record()
        for seed in range(first, first + count)
    }
    folder = request.folder()
    with emptied(folder, members(folder), [*records], request.overwrite):
        store(folder, records)
        return _finish(folder, None, started)


def resume_seeds(path: Path, device: str | None, started: float) -> str:
    with Folder(path).locked():
        return _finish(Folder(path), device, started)


def _finish(folder: Folder, device: str | None, started: float) -> str:
    runs = members(folder)
    say(f"Running {len(runs)} seeds, {min(len(runs), cores())} at a time, in {folder}")
    causes = finish_all(folder, runs, device, lambda run: say(f"{run.path.name} has ended."))
    for run, cause in causes.items():
        raise ProblemError(f"{run} did not finish. Carry on with `corrix resume {folder}`. {cause}")
    summary = _summary(runs) | {"seconds": round(time.monotonic() - started, 3)}
    write_summary(folder / SUMMARY, summary)
    say(*describe(summary))
    return str(summary["verdict"])


def _summary(runs: list[Folder]) -> dict[str, Any]:
    """The worst verdict, and the largest difference of any seed from the best one."""
    summaries = {run: read_summary(run / SUMMARY) for run in runs}
    verdict = max((summary["verdict"] for summary in summaries.values()), key=VERDICTS.index)
    reasons = [f"{run.path.name} is {summary['verdict']}." for run, summary in summaries.items()]
    sound = [run for run in runs if summaries[run]["verdict"] != "failed"]
    sound.sort(key=lambda run: summaries[run].get("estimated_error", math.inf))
    jobs = [reopen(run, "cpu") for run in sound]
    spread: dict[str, float] = {}
    for job in jobs[1:]:
        pair = job, jobs[0]
        differences = compare([j.problem for j in pair], [j.run.solution() for j in pair])
        spread = {name: max(d.relative, spread.get(name, 0)) for name, d in differences.items()}
    # Two results that are both within the tolerance cannot be further apart than twice that.
    if spread and max(spread.values()) > 2 * jobs[0].problem.tolerance:
        verdict = max(verdict, "doubtful", key=VERDICTS.index)
        reasons.append("The seeds differ by more than twice the tolerance.")
    return {
        "verdict": verdict,
        "reasons": reasons,
        "steps": sum(summary["steps"] for summary in summaries.values()),
        "best": sound[0].path.name if sound else None,
        "spread": spread,
        **{
            run.path.name: {key: summary[key] for key in _REPORTED if key in summary}
            for run, summary in summaries.items()
        },
    }
