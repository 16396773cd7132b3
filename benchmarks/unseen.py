"""`corrix solve` with no settings on problems with exact solutions: its errors and its verdicts.

python -m benchmarks.unseen [GROUP | GROUP/NAME]... [--time SECONDS] [--jobs N] [--release]

Times are in processor seconds. `--release` runs the released commit on each too, for the ratio.
"""

import argparse
import math
import statistics
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import attrs
import numpy as np

from benchmarks.against_release import released
from benchmarks.harness.command import KILLED, PROBLEMS, corrix, fields_at, summary
from benchmarks.harness.reference import centre_line
from benchmarks.harness.tables import Scorecard, markdown

SOLVABLE = ("typical", "tuning", "held_out")
GROUPS = (*SOLVABLE, "hard", "starved")
"""`starved` is the typical problems, stopped after a few steps."""
FASTER, CUT_OFF = 4, 5
"""The median speed owed over the release, and the ratio at which a run of that is ended."""
STARVED_STEPS = 5
CAVITY = "hard/uncorrected-cavity"
TOLERANCE = 1e-2
TRUE_UNKNOWNS = {"typical/brinkman": {"viscosity": 1e-3, "K": 1e-3}}


@attrs.frozen
class Result:
    case: str
    error: float
    """Of the worst field; infinite if the run left none."""
    estimate: float | None
    verdict: str
    seconds: float
    unknowns: dict[str, float]

    @property
    def well_estimated(self) -> bool:
        return self.estimate is not None and self.error / 10 <= self.estimate <= 10 * self.error


def all_cases() -> dict[str, list[object]]:
    """The arguments of `corrix solve` for each case."""
    cases: dict[str, list[object]] = {}
    for group in GROUPS:
        starved = group == "starved"
        for file in sorted((PROBLEMS / ("typical" if starved else group)).glob("*.toml")):
            cases[f"{group}/{file.stem}"] = [file, "--steps", STARVED_STEPS] if starved else [file]
    return {**cases, CAVITY: ["cavity-3200", "--set", "correction.strength=0"]}


def cavity_error(folder: Path) -> float:
    """The cavity has no exact solution, so its error is taken on the centre lines."""
    errors = []
    for axis, component in enumerate("uv"):
        points, true = centre_line("computed", 3200, component)
        found = fields_at(folder, "xy", points)[:, axis]
        errors.append(float(np.linalg.norm(found - true) / np.linalg.norm(true - true.mean())))
    return max(errors)


def solve(case: str, arguments: list[object]) -> Result:
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch) / "run"
        outcome = corrix("solve", *arguments, "--out", folder, accept=(0, 1, 2, 3))
        seconds = outcome.processor_seconds
        if outcome.code in (1, 2):
            print(f"{case}: {outcome.stderr[-2000:]}", file=sys.stderr)
            return Result(case, math.inf, None, f"exit {outcome.code}", seconds, {})
        facts = summary(folder)
        errors = [cavity_error(folder)] if case == CAVITY else facts.get("error", {}).values()
    worst = max((math.inf if error is None else error for error in errors), default=math.inf)
    verdict, estimate = facts["verdict"], facts.get("estimated_error")
    result = Result(case, worst, estimate, verdict, seconds, facts.get("unknowns", {}))
    print(result, file=sys.stderr, flush=True)
    return result


def speed_up(now: Result, arguments: list[object], environment: dict[str, str]) -> float:
    """Over the release. Where that is cut off, the true ratio is larger."""
    with tempfile.TemporaryDirectory() as scratch:
        before = corrix(
            *("solve", *arguments, "--out", Path(scratch) / "run"),
            accept=(0, 3, KILLED),
            processor_limit=math.ceil(CUT_OFF * now.seconds),
            environment=environment,
        )
    print(f"{now.case}: the release, {before.processor_seconds:.1f} s", file=sys.stderr, flush=True)
    return before.processor_seconds / now.seconds


def score(results: list[Result]) -> Scorecard:
    card = Scorecard("Unseen problems")
    if typical := [r for r in results if r.case.startswith("typical/")]:
        card.at_most("typical: worst error", max(r.error for r in typical), 1e-3, 1e-5)
        card.at_most("typical: longest run, s", max(r.seconds for r in typical), 120, 30)
        card.at_most("typical: runs not trusted", sum(r.verdict != "trusted" for r in typical), 0)
    for result in results:
        for name, true in TRUE_UNKNOWNS.get(result.case, {}).items():
            off = abs(result.unknowns.get(name, math.inf) / true - 1)
            card.at_most(f"{result.case}: relative error of {name}", off, 0.01)
    if errors := [r.error for r in results if r.case.startswith(SOLVABLE)]:
        for bound, must in ((1e-5, 33 / 37), (1e-7, 0)):
            share = statistics.fmean(error <= bound for error in errors)
            card.at_least(f"share of {len(errors)} that reach {bound:g}", share, must, 1.0)
    false = sum(r.verdict == "trusted" and r.error > TOLERANCE for r in results)
    card.at_most(f"runs of {len(results)} that are trusted, and wrong", false, 0)
    if good := [r for r in results if r.error <= TOLERANCE]:
        share = statistics.fmean(r.verdict == "trusted" for r in good)
        card.at_least(f"share of {len(good)} good runs that are trusted", share, 0.9)
    share = statistics.fmean(r.well_estimated for r in results)
    card.at_least("share of estimates within 10× of the error", share, 0.9)
    return card


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", nargs="*", default=list(GROUPS), help=", ".join(GROUPS))
    parser.add_argument("--time", type=float, help="a limit on each run, in seconds")
    parser.add_argument("--release", action="store_true")
    parser.add_argument("--jobs", type=int, default=1, help="runs side by side")
    options = parser.parse_args()
    known = all_cases()
    if unknown := set(options.cases) - {*known, *GROUPS}:
        parser.error(f"no case {', '.join(unknown)}; known: {', '.join(known)}")
    chosen = [case for case in known if {case, case.split("/")[0]} & set(options.cases)]
    limit = ["--time", options.time] if options.time else []
    arguments = [[*known[case], *limit] for case in chosen]
    with ThreadPoolExecutor(options.jobs) as pool:
        results = list(pool.map(solve, chosen, arguments))
        card = score(results)
        if options.release:
            with released() as earlier:
                ratios = list(pool.map(speed_up, results, arguments, [earlier] * len(results)))
            card.at_least("median of the times faster, at least", statistics.median(ratios), FASTER)
    header = ("Problem", "Error", "Estimated", "Verdict", "Seconds")
    print(markdown(header, [attrs.astuple(result)[:5] for result in results]), end="\n\n")
    card.note("median seconds", statistics.median(result.seconds for result in results))
    card.finish()


if __name__ == "__main__":
    main()
