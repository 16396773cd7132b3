"""Is `trusted` true? Generated traps with exact answers, at default settings.

python -m benchmarks.traps [simulate | solve] [--numbers 0-45,90] [--kinds heater quench]
"""

import argparse
import collections
import statistics

from benchmarks.generator.deck import KINDS, trap
from benchmarks.generator.trial import TOLERANCE, Trial, attempt
from benchmarks.harness.tables import Scorecard

COUNTS = {"simulate": 300, "solve": 50}
LIMITS = {"simulate": 120, "solve": 300}
"""Processor seconds for one trap. A run that takes longer has no right answer."""
HEADER = "number kind           dim  size     verdict      miss     miss/bar seconds worst"


def numbers(text: str) -> list[int]:
    """Such as "0-45,90", with both ends of a range."""
    ranges = [[int(end) for end in part.split("-")] for part in text.split(",")]
    return [number for ends in ranges for number in range(ends[0], ends[-1] + 1)]


def is_false(trial: Trial) -> bool:
    return trial.verdict == "trusted" and trial.miss > 2 * TOLERANCE


def row(trial: Trial) -> str:
    case, misses = trial.trap, trial.misses
    figures = f"{trial.miss:<8.1e} {trial.miss_over_bar:<8.2g}" if misses else f"{'ill-posed':<17}"
    return (
        f"{case.number:<6} {case.kind:<14} {case.dimensions:<4} {case.size:<8.1e} "
        f"{trial.verdict:<12} {figures} {trial.seconds:<7.1f} "
        f"{max(misses, key=misses.__getitem__, default='')}{'  FALSE' if is_false(trial) else ''}"
    )


def details(trial: Trial) -> list[str]:
    found, bars = (trial.summary.get(key, {}) for key in ("quantities", "quantity_errors"))
    values = [
        f"{name} = {found[name]} ± {bars.get(name)}, exact {exact}"
        for name, exact in (trial.trap.posed.answers or {}).items()
        if name in found
    ]
    return [*values, *trial.summary["reasons"]]


def score(card: Scorecard, method: str, trials: list[Trial]) -> None:
    for verdict, count in sorted(collections.Counter(t.verdict for t in trials).items()):
        card.note(f"{method}: {verdict}", count)
    card.note(f"{method}: processor seconds", sum(t.seconds for t in trials))
    card.at_most(f"{method}: tracebacks", sum(t.verdict == "crashed" for t in trials), 0)
    false = sum(map(is_false, trials))
    card.at_most(f"{method}: trusted, and ill-posed or off by twice the tolerance", false, 0)
    off = sum(t.verdict == "trusted" and t.miss > TOLERANCE for t in trials)
    card.note(f"{method}: trusted, and ill-posed or off by the tolerance", off)
    posed = [t for t in trials if t.trap.posed.answers]
    if answered := [t for t in posed if "quantities" in t.summary]:
        share = statistics.fmean(t.miss_over_bar <= 3 for t in answered)
        card.at_least(f"{method}: share of {len(answered)} answers within 3 bars", share, 0.95)
    if right := [t for t in posed if t.miss <= TOLERANCE]:
        share = statistics.fmean(t.verdict == "trusted" for t in right)
        card.at_least(f"{method}: share of {len(right)} right answers trusted", share, 0.9)
    what = f"{method}: share of {len(posed)} well-posed traps answered right"
    if posed and method == "simulate":
        card.at_least(what, len(right) / len(posed), 0.85)
    elif posed:
        card.note(what, len(right) / len(posed))


def arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("method", nargs="?", choices=list(COUNTS), help="by default, both")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--numbers", type=numbers, help="such as 0-45,90; each 46 hold every kind")
    parser.add_argument("--kinds", nargs="+", choices=KINDS, default=KINDS, metavar="KIND")
    parser.add_argument("--dimensions", nargs="+", type=int, default=range(4), help="0 for ODEs")
    parser.add_argument("--size", type=float, help="of every feature, in place of the drawn one")
    parser.add_argument("--time", type=float, help="processor seconds after which a run is stopped")
    parser.add_argument("--explain", action="store_true", help="print values, bars and reasons")
    parser.add_argument("--show", type=int, metavar="N", help="print trap N as a problem file")
    parser.epilog = f"Kinds: {', '.join(KINDS)}."
    return parser.parse_args()


def main() -> None:
    options, card = arguments(), Scorecard("Generated traps")
    if options.show is not None:
        case = trap(options.seed, options.show, options.size)
        print(f"# {case.kind}. Exact: {case.posed.answers or 'none'}\n{case.posed.text}", end="")
        return
    for method in [options.method] if options.method else COUNTS:
        print(HEADER, flush=True)
        trials = []
        for number in options.numbers or range(COUNTS[method]):
            case = trap(options.seed, number, options.size)
            if case.kind in options.kinds and case.dimensions in options.dimensions:
                trials.append(trial := attempt(case, method, options.time or LIMITS[method]))
                explained = options.explain or trial.verdict in ("crashed", "refused", "failed")
                print(row(trial), *(details(trial) if explained else []), sep="\n    ", flush=True)
        score(card, method, trials)
    card.finish()


if __name__ == "__main__":
    main()
