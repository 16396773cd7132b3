"""`--seeds N`: independent runs as one-thread processes, and how far apart they end."""

import math
import os
import subprocess
import sys
import time
from pathlib import Path
from typing import Any

import attrs

from corrix.runs.driver import SPARE
from corrix.runs.folder import Folder
from corrix.runs.job import reopen
from corrix.runs.launch import Request, rehearse
from corrix.runs.layout import ARCHIVE, SUMMARY
from corrix.runs.messages import say
from corrix.runs.signals import deferred_signals, stop
from corrix.runs.summary_file import VERDICTS, describe, read_summary, write_summary
from pde_core import ProblemError, located
from pde_core.verdict.differences import compare

_REPORTED = ("verdict", "estimated_error", "error", "unknowns", "quantities")


def members(folder: Folder) -> list[Folder]:
    """The runs of a folder of seeds, and none for any other folder."""
    paths = [archive.parent for archive in folder.path.glob(f"seed-*/{ARCHIVE}")]
    return [Folder(path) for path in sorted(paths, key=lambda path: (len(path.name), path.name))]


def begin_seeds(request: Request, count: int, started: float) -> str:
    """Run `count` consecutive seeds, and return the verdict on them all."""
    seconds = request.seconds
    if seconds is not None:
        # Comparing the runs takes about as long again as starting did.
        left = max((1 - SPARE) * seconds - 2 * (time.monotonic() - started), seconds / 2)
        seconds = left / math.ceil(count / _cores())
    one = attrs.evolve(request, overrides={"training.threads": "1", **request.overrides})
    problem = one.record().source.read({})
    with located(request.problem):
        rehearse(request.method, problem)
    first = problem.settings["training"]["seed"]
    records = {
        f"seed-{seed}": attrs.evolve(
            one, overrides={**one.overrides, "training.seed": str(seed)}, seconds=seconds
        ).record()
        for seed in range(first, first + count)
    }
    folder = request.folder()
    if not (request.overwrite and members(folder)):
        folder.require_free(overwrite=False)
    with folder.locked():
        if not request.overwrite:
            folder.require_free(overwrite=False)
        for name in records:
            Folder(folder / name).require_free(overwrite=True)
        (folder / SUMMARY).unlink(missing_ok=True)
        for old in members(folder):
            with old.locked():
                old.clear()
                old.remove_if_empty()
        for name, record in records.items():
            (folder / name).mkdir(exist_ok=True)
            Folder(folder / name).take(record)
        return _finish(folder, None, started)


def resume_seeds(path: Path, device: str | None, started: float) -> str:
    with Folder(path).locked():
        return _finish(Folder(path), device, started)


def _cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def _finish(folder: Folder, device: str | None, started: float) -> str:
    runs = members(folder)
    say(f"Running {len(runs)} seeds, {min(len(runs), _cores())} at a time, in {folder}")
    _resume_all(folder, ["--device", device] if device else [])
    if unfinished := [run for run in runs if not (run / SUMMARY).exists()]:
        raise ProblemError(f"{unfinished[0]} did not finish. Carry on with: corrix resume {folder}")
    summary = _summary(runs) | {"seconds": round(time.monotonic() - started, 3)}
    write_summary(folder / SUMMARY, summary)
    say(*describe(summary))
    return str(summary["verdict"])


def _resume_all(folder: Folder, options: list[str]) -> None:
    waiting = members(folder)
    running: list[subprocess.Popen[bytes]] = []
    environment = os.environ | {"OMP_NUM_THREADS": "1", "TTY_COMPATIBLE": "0"}
    with deferred_signals() as signals:
        try:
            while (waiting or running) and not signals:
                if waiting and len(running) < _cores():
                    command = [sys.executable, "-P", "-m", "corrix", "resume", *options, "--"]
                    command.append(str(waiting.pop(0)))
                    # In its own session a run hears of Ctrl-C once, from here, and can save.
                    running.append(
                        subprocess.Popen(command, env=environment, start_new_session=True)
                    )
                time.sleep(0.05)
                running = [process for process in running if process.poll() is None]
        finally:
            for process in running:
                process.terminate()
            for process in running:
                process.wait()
    if signals:
        say(f"Stopped. Carry on with all seeds with: corrix resume {folder}")
        stop(signals[0])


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
