"""`corrix show`: the verdict, the diagnostics and the settings of a run.

A finished run is shown from its files, without torch, which takes a second to import.
"""

from pathlib import Path

from corrix.methods.registry import method_named
from corrix.runs.garbage import loading
from corrix.runs.layout import ARCHIVE, SUMMARY, SWEEP_PLAN
from corrix.runs.migrations import FORMAT
from corrix.runs.summary_file import describe, figures, read_summary
from corrix.runs.sweep_table import describe_sweep


def show(path: Path) -> str:
    if (path / SWEEP_PLAN).is_file():
        if not (path / SUMMARY).is_file():
            return _none_yet(path)
        return "\n".join(describe_sweep(read_summary(path / SUMMARY)))
    if (path / SUMMARY).is_file() and (path / ARCHIVE).is_file():
        match FORMAT.peek(path / ARCHIVE, ("method", "source")):
            case {"method": str(method), "source": {"text": str(text)}}:
                summary = read_summary(path / SUMMARY)
                lines = [f"{summary.get('title')}: {method}, in {path}", *describe(summary)]
                settings = method_named(method).settings_text(text)
                return "\n".join([*lines, "", *summary.get("choices", ()), "", settings])
    return _unfinished(path)


def _none_yet(path: Path) -> str:
    return f"verdict: none yet. If the run has stopped, use `corrix resume {path}`."


def _unfinished(path: Path) -> str:
    with loading():
        from corrix.runs.folder import Folder
        from corrix.runs.job import reopen

    job = reopen(Folder(path), "cpu")
    state = {"steps": job.run.steps, "diagnostics": job.record.history.latest}
    lines = [
        f"{job.problem.title}: {job.record.method}, in {path}",
        _none_yet(path),
        *(f"{name}: {value}" for name, value in figures(state)),
    ]
    return "\n".join([*lines, "", job.method.settings_text(job.record.source.text)])
