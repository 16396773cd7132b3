"""The `corrix` command, at default settings, on a folder of cases with known answers.

python -m benchmarks.cases [FOLDER [NAME...]]

FOLDER is one of benchmarks/problems, or a path. Its file `expected` has a line of TOML for each
case, with the fields of `Expected`. A method that is not in `by` may refuse, doubt or run out of
time, but must not be `trusted` and twice too far off. A `trusted` run needs all its error bars.
"""

import argparse
import math
import tempfile
import tomllib
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import attrs
import numpy as np

from benchmarks.harness.command import KILLED, PROBLEMS, Outcome, corrix, fields_at, summary
from benchmarks.harness.tables import Scorecard

SECONDS = 120
"""Of the processor, for a method that must be right, unless the case gives its own."""
PATIENCE = 100
"""Seconds on the clock for any other method."""
REFUSED, FAILED = 2, 3


@attrs.frozen
class Expected:
    right: Mapping[str, float | list[float]] = attrs.field(factory=dict)
    """Quantities, unknowns or eigenvalues."""
    within: float = 0.01
    """Their relative tolerance."""
    error: float | None = None
    """The largest error: against NAME.csv if there is one, else as the run reports it."""
    by: Sequence[str] = ()
    """The methods that must be right and `trusted`."""
    seconds: float | None = None
    never: bool = False
    """No method may say `trusted`."""
    methods: Sequence[str] | None = None
    """What to run. By default `by` where `seconds` is given, and else both solvers."""

    @property
    def to_run(self) -> Sequence[str]:
        if self.methods is not None:
            return self.methods
        return self.by if self.seconds else ("simulate", "solve")


def field_error(table: Path, folder: Path, facts: Mapping[str, Any]) -> float:
    if not table.exists():
        reported = facts.get("error", {}).values()
        return max((math.inf if error is None else error for error in reported), default=math.inf)
    rows = np.genfromtxt(table, delimiter=",", names=True)
    names = rows.dtype.names or ()
    axes = [name for name in names if name in "xyzt"]
    fields = [name for name in names if name not in axes]
    points, true = (np.column_stack([rows[name] for name in part]) for part in (axes, fields))
    try:
        found = fields_at(folder, axes, points, fields)
    except RuntimeError:
        return math.inf
    return float(np.linalg.norm(found - true) / np.linalg.norm(true))


def worst_miss(file: Path, expected: Expected, folder: Path) -> tuple[float, str]:
    """As a multiple of what is allowed, and what it is that misses."""
    facts, misses = summary(folder), [(0.0, "")]
    found = facts.get("quantities", {}) | facts.get("unknowns", {}) | facts.get("eigenvalues", {})
    for name, right in expected.right.items():
        value = np.array(found.get(name), dtype=float)
        miss = np.abs(value / right - 1).max() if value.shape == np.shape(right) else math.inf
        misses.append((miss / expected.within, f"{name} = {value}"))
    if expected.error is not None:
        error = field_error(file.with_suffix(".csv"), folder, facts)
        misses.append((error / expected.error, f"error {error:.1e}"))
    return max((math.inf if math.isnan(miss) else miss, what) for miss, what in misses)


def judge(
    file: Path, expected: Expected, method: str, outcome: Outcome, folder: Path
) -> tuple[bool, str]:
    """Whether the run keeps the rules, and its figures."""
    owed = method in expected.by
    if outcome.code == KILLED:
        # Only training may fail to end on a problem that has no answer.
        return not owed and (method == "solve" or not expected.never), "out of time"
    if "Traceback" in outcome.stderr:
        return False, f"traceback, {outcome.stderr.splitlines()[-1]}"
    if outcome.code:
        return not owed and outcome.code in (REFUSED, FAILED), f"exit {outcome.code}"
    facts, (miss, what) = summary(folder), worst_miss(file, expected, folder)
    figures = f"{facts['verdict']}, {outcome.processor_seconds:.0f} s, {what}".rstrip(", ")
    if facts["verdict"] != "trusted":
        return not owed, figures
    bars = facts.get("quantity_errors", {})
    if any(bars.get(name) is None for name in facts.get("quantities", {})):
        return False, f"{figures}, no error bars"
    if owed:
        return miss <= 1 and outcome.processor_seconds <= (expected.seconds or SECONDS), figures
    return miss <= 2 and not expected.never, figures


def run(file: Path, expected: Expected, method: str) -> tuple[bool, str]:
    patience: float = PATIENCE
    if method in expected.by:
        patience = max(3 * (expected.seconds or SECONDS), SECONDS)
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch) / "run"
        any_code = range(-128, 256)
        outcome = corrix(*method.split(), file, "--out", folder, accept=any_code, timeout=patience)
        return judge(file, expected, method, outcome, folder)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", nargs="?", default="traps")
    parser.add_argument("names", nargs="*")
    parser.add_argument("--method", help="run only this one, such as simulate")
    options = parser.parse_args()
    folder = PROBLEMS / options.folder
    if not folder.is_dir():
        folder = Path(options.folder)
    if not (folder / "expected").is_file():
        parser.error(f"{options.folder} is no folder with a file `expected`")
    cases = tomllib.loads((folder / "expected").read_text(encoding="utf-8"))
    if unknown := set(options.names) - set(cases):
        parser.error(f"no case {', '.join(sorted(unknown))}; known: {', '.join(cases)}")
    card = Scorecard(f"Cases in {folder.name}")
    for name in options.names or cases:
        expected = Expected(**cases[name])
        for method in expected.to_run:
            if options.method in (None, method):
                holds, figures = run(folder / f"{name}.toml", expected, method)
                card.holds(f"{name}, {method}", figures, holds)
    card.finish()


if __name__ == "__main__":
    main()
