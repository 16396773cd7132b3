"""`--sweep` on the command line."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from corrix.commands.sweep_option import read_sweeps
from corrix.runs.launch import Request
from corrix.runs.layout import SWEEP, SWEEP_PICTURE
from corrix.runs.messages import say
from corrix.runs.sweep_table import describe_sweep
from corrix.runs.sweeps import begin_sweep, resume_sweep


def sweep(request: Request, texts: Sequence[str], started: float) -> str:
    """Print the table, and return the worst verdict."""
    folder, summary = begin_sweep(request, read_sweeps(texts), started)
    return _report(folder.path, summary)


def resume(path: Path, device: str | None, started: float) -> str:
    return _report(path, resume_sweep(path, device, started))


def _report(path: Path, summary: Mapping[str, Any]) -> str:
    print(*describe_sweep(summary), sep="\n")
    say(f"The table is in {path / SWEEP}, and the plot in {path / SWEEP_PICTURE}")
    return str(summary["verdict"])
