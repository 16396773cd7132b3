"""Store a half-finished run of each method, which every later release must open and resume.

Run this once for each new version of the archive format. It never replaces a stored run.
"""

from pathlib import Path

from corrix.methods.registry import METHODS
from corrix.runs.folder import Folder
from corrix.runs.job import Job
from corrix.runs.launch import Request
from corrix.runs.record import FORMAT

ARCHIVES = Path(__file__).with_name("archives")
RUNS = {
    "solve": {"training.steps": "30", "network.features": "8", "network.hidden": "[8]"},
    "solve-patchwork": {"network.kind": "patchwork"},
    "simulate": {"simulate.cells": "16", "simulate.dt": "0.005"},
    "simulate-implicit": {"simulate.solver": "volumes"},
    "hybrid": {
        "hybrid.cells": "16",
        "hybrid.dt": "0.01",
        "hybrid.trajectories": "2",
        "hybrid.width": "2",
        "hybrid.steps": "9",
    },
}
"""The settings of each, whose name begins with its method."""


def main():
    for name, settings in RUNS.items():
        folder = Folder(ARCHIVES / f"{name}-v{FORMAT.version}")
        if folder.path.exists():
            continue
        request = Request(METHODS[name.partition("-")[0]], str(ARCHIVES / "heat.toml"), settings)
        job = Job.of(folder, request.record())
        folder.path.mkdir()
        while job.run.steps < 4 or (name == "hybrid" and job.run.progress < 0.6):
            if row := job.run.step():
                job.record.history.add({"step": job.run.steps, "seconds": 0, **row})
        job.save()


if __name__ == "__main__":
    main()
