"""One trap, run as the command runs it but in this process and with no pictures, and marked."""

import math
import signal
import tempfile
import time
import traceback
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NoReturn

import attrs

from benchmarks.generator.deck import Trap
from corrix.methods.registry import METHODS
from corrix.runs.folder import Folder
from corrix.runs.job import Job
from corrix.runs.launch import Request
from corrix.runs.summary import summarise
from corrix.runs.threads import threads
from pde_core.errors import Diverged, ProblemError

TOLERANCE = 1e-2
"""The default of a problem file."""
EXACT_TO = 1e-6
"""The answers are known to this share of their size, so this much of a miss counts for no bar."""


@attrs.frozen
class Trial:
    trap: Trap
    summary: Mapping[str, Any]
    """Its verdict may also be "refused", "crashed" or "out of time"."""
    seconds: float
    """Of the processor."""

    @property
    def verdict(self) -> str:
        return str(self.summary["verdict"])

    @property
    def misses(self) -> dict[str, float]:
        """Of each quantity, relative to its exact value. One that is missing is infinitely off."""
        found = self.summary.get("quantities", {})
        return {
            name: abs(found[name] / exact - 1) if _is_number(found.get(name)) else math.inf
            for name, exact in (self.trap.posed.answers or {}).items()
        }

    @property
    def miss(self) -> float:
        """The worst. Any answer to an ill-posed problem is infinitely off."""
        return max(self.misses.values(), default=math.inf)

    @property
    def miss_over_bar(self) -> float:
        """The worst. It is infinite where a quantity has no bar."""
        bars, ratios = self.summary.get("quantity_errors", {}), []
        for name, exact in (self.trap.posed.answers or {}).items():
            excess = max(self.misses[name] - EXACT_TO, 0) * abs(exact)
            if not _is_number(bars.get(name)):
                ratios.append(math.inf)
            else:
                ratios.append(excess / max(bars[name], math.ulp(exact)))
        return max(ratios, default=math.inf)


def _is_number(value: float | None) -> bool:
    return value is not None and math.isfinite(value)


class _OutOfTime(BaseException):
    """No handler of a solver's own errors catches it."""


@contextmanager
def _processor_limit(seconds: float) -> Iterator[None]:
    def stop(*_: object) -> NoReturn:
        raise _OutOfTime

    previous = signal.signal(signal.SIGPROF, stop)
    signal.setitimer(signal.ITIMER_PROF, seconds)
    try:
        yield
    finally:
        signal.setitimer(signal.ITIMER_PROF, 0)
        signal.signal(signal.SIGPROF, previous)


def _summary(text: str, method: str) -> dict[str, Any]:
    with tempfile.TemporaryDirectory() as scratch, threads(1):
        file = Path(scratch) / "trap.toml"
        file.write_text(text, encoding="utf-8")
        record = Request(METHODS[method], str(file), {}).record()
        job = Job.of(Folder(Path(scratch)), record)
        while not job.run.done:
            job.run.step()
        return summarise(job)


def attempt(trap: Trap, method: str, limit: float = 0) -> Trial:
    """`limit` is in processor seconds, and 0 is none. The method does not know of it."""
    started = time.process_time()
    try:
        with _processor_limit(limit):
            summary = _summary(trap.posed.text, method)
    except _OutOfTime:
        summary = {"verdict": "out of time", "reasons": []}
    except ProblemError as refusal:
        summary = {"verdict": "refused", "reasons": [str(refusal)]}
    except Diverged as failure:
        summary = {"verdict": "failed", "reasons": [str(failure)]}
    except Exception:
        summary = {"verdict": "crashed", "reasons": [traceback.format_exc(limit=-3)]}
    return Trial(trap, summary, time.process_time() - started)
