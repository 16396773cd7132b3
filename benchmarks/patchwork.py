"""Error against time: the patchwork, its two controls, the deep network and `simulate`.

python -m benchmarks.patchwork [CASE...] [--methods NAME...]
"""

import argparse
import math
import tempfile
from pathlib import Path

from benchmarks.cases import field_error
from benchmarks.harness.command import PROBLEMS, corrix, summary
from benchmarks.harness.tables import Scorecard
from benchmarks.harness.truth import truth

PATCHWORK = ("solve", "--set=network.kind=patchwork")
METHODS = {
    "patchwork": PATCHWORK,
    "powers": (*PATCHWORK, "--set=network.frequency=0"),
    "uncorrected": (*PATCHWORK, "--set=correction.strength=0"),
    "deep": ("solve", "--set=network.kind=sine"),
    "simulate": ("simulate",),
}
EXAMPLES = {"allen-cahn": (5e-7, 1e-8), "kdv": (1e-6, 1e-8), "kuramoto-sivashinsky": (1e-6, 1e-8)}
"""The error that the patchwork owes, and that which it aims at."""
FILES = ("suite/four-holes", "suite/back-step", "tuning/heat-spreader", "tuning/catalyst-pellet")


def measured(case: str, method: str) -> tuple[float, str]:
    """The error, and the processor time and verdict of the whole command."""
    file = PROBLEMS / f"{case}.toml"
    with tempfile.TemporaryDirectory() as scratch:
        folder, (command, *options) = Path(scratch) / "run", METHODS[method]
        problem = case if case in EXAMPLES else file
        outcome = corrix(command, problem, *options, "--out", folder, accept=(0, 2, 3))
        if outcome.code:
            return math.inf, "refused" if outcome.code == 2 else "failed"
        facts = summary(folder)
        if case in EXAMPLES:
            error = truth(case).error_of(folder)
        else:
            error = field_error(file.with_suffix(".csv"), folder, facts)
    return error, f"{outcome.processor_seconds:.1f} s, {facts['verdict']}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", nargs="*", default=[*EXAMPLES, *FILES])
    parser.add_argument("--methods", nargs="+", choices=METHODS, default=list(METHODS))
    options, card = parser.parse_args(), Scorecard("Error")
    if unknown := set(options.cases) - {*EXAMPLES, *FILES}:
        parser.error(f"no case {', '.join(sorted(unknown))}; known: {[*EXAMPLES, *FILES]}")
    for case in options.cases:
        for method in options.methods:
            error, how = measured(case, method)
            if method == "patchwork" and case in EXAMPLES:
                card.at_most(f"{case}, {method}: {how}", error, *EXAMPLES[case])
            else:
                card.note(f"{case}, {method}: {how}", error)
    card.finish()


if __name__ == "__main__":
    main()
