"""The error and the processor time of a whole command on a bundled example."""

import tempfile
from collections.abc import Mapping
from pathlib import Path

import attrs

from benchmarks.harness.command import corrix, summary
from benchmarks.harness.truth import Truth

_COMPILE_ONLY = "--steps=1", "--set=training.compile=true", "--set=training.effort=0"


@attrs.frozen
class Result:
    error: float
    seconds: float
    megabytes: float = 0.0
    verdict: str = ""

    def __str__(self) -> str:
        return f"{self.error:.2g} in {self.seconds:.0f} s {self.verdict}"


def scored(truth: Truth, *arguments: str, environment: Mapping[str, str] | None = None) -> Result:
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch) / "run"
        outcome = corrix(*arguments, "--out", folder, environment=environment)
        error, verdict = truth.error_of(folder), summary(folder)["verdict"]
        return Result(error, outcome.processor_seconds, outcome.peak_megabytes, verdict)


def scored_warm(
    truth: Truth, *arguments: str, environment: Mapping[str, str] | None = None
) -> Result:
    """Of the deep network, with any step that it compiles already in the cache."""
    with tempfile.TemporaryDirectory() as scratch:
        corrix(*arguments, *_COMPILE_ONLY, "--out", Path(scratch) / "run", environment=environment)
    return scored(truth, *arguments, environment=environment)
