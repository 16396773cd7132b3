"""`corrix show`: the verdict, the diagnostics and the settings of a run."""

from pathlib import Path

from corrix.report.notation import settings_text
from corrix.runs.folder import SUMMARY, Folder
from corrix.runs.job import reopen
from corrix.runs.summary import describe, figures, read_summary


def show(path: Path) -> str:
    job = reopen(Folder(path), "cpu")
    lines = [f"{job.problem.title}: {job.record.method}, in {path}"]
    if (job.folder / SUMMARY).exists():
        summary = read_summary(job.folder / SUMMARY)
        lines += [*describe(summary), "", *summary.get("choices", ())]
    else:
        lines.append(f"verdict: none yet. If the run has stopped, use `corrix resume {path}`.")
        state = {"steps": job.run.steps, "diagnostics": job.record.history.latest}
        lines += [f"{name}: {value}" for name, value in figures(state)]
    return "\n".join([*lines, "", settings_text(job)])
