"""`corrix show`: the verdict, the diagnostics and the settings of a run.

A finished run is shown from its files, without torch, which takes a second to import.
"""

from pathlib import Path

from corrix.methods.registry import method_named
from corrix.runs.garbage import loading
from corrix.runs.layout import ARCHIVE, SUMMARY
from corrix.runs.migrations import FORMAT
from corrix.runs.summary_file import describe, figures, read_summary


def show(path: Path) -> str:
    if (path / SUMMARY).is_file() and (path / ARCHIVE).is_file():
        match FORMAT.peek(path / ARCHIVE, ("method", "source")):
            case {"method": str(method), "source": {"text": str(text)}}:
                summary = read_summary(path / SUMMARY)
                lines = [f"{summary.get('title')}: {method}, in {path}", *describe(summary)]
                settings = method_named(method).settings_text(text)
                return "\n".join([*lines, "", *summary.get("choices", ()), "", settings])
    return _unfinished(path)


def _unfinished(path: Path) -> str:
    with loading():
        from corrix.runs.folder import Folder
        from corrix.runs.job import reopen

    job = reopen(Folder(path), "cpu")
    state = {"steps": job.run.steps, "diagnostics": job.record.history.latest}
    lines = [
        f"{job.problem.title}: {job.record.method}, in {path}",
        f"verdict: none yet. If the run has stopped, use `corrix resume {path}`.",
        *(f"{name}: {value}" for name, value in figures(state)),
    ]
    return "\n".join([*lines, "", job.method.settings_text(job.record.source.text)])
