"""Whether a corrector pays, in `summary.json` and in words."""

from contextlib import suppress
from pathlib import Path
from typing import Any

from corrix.runs.layout import SUMMARY
from corrix.runs.summary_file import read_summary
from inc_hybrid.hybrid.comparison import FINE, MEASURES, Comparison
from inc_hybrid.hybrid.payoff import Payoff
from pde_core import ProblemError

_NAMES = {FINE: "the fine solver", "none": "the coarse solver by itself"}


def payoff_figures(found: Comparison, training_seconds: float) -> dict[str, Any]:
    """By measure of the error, and then by mode."""
    return {
        measure: {
            mode: {
                "speed_up": payoff.speed_up,
                "at_least": payoff.at_least,
                "rival": payoff.rival,
                "plain_wins": payoff.plain_wins,
                "break_even_runs": payoff.break_even(training_seconds, found.runs),
                "finding": _finding(mode, measure, payoff, training_seconds, found.runs),
            }
            for mode, payoff in by_mode.items()
        }
        for measure, by_mode in found.payoffs().items()
    }


def where_plain_wins(folder: Path) -> list[str]:
    """What the last comparison of the corrector in `folder` has found against it."""
    found = []
    with suppress(OSError, ProblemError):  # a roll-out needs no summary
        found = read_summary(folder / SUMMARY).get("payoff", {}).get(MEASURES[0], {}).values()
    return [f"`corrix hybrid compare` found: {e['finding']}" for e in found if e["plain_wins"]]


def _finding(mode: str, measure: str, payoff: Payoff, training_seconds: float, runs: int) -> str:
    rival = payoff.rival and _NAMES.get(payoff.rival, f"'{payoff.rival}'")
    if payoff.plain_wins and payoff.blew_up:
        return f"A plain solver wins: '{mode}' blows up, and {rival} does not."
    if payoff.plain_wins:
        return (
            f"A plain solver wins: at the {measure} of '{mode}', it takes {payoff.speed_up:.2g}"
            f" times as long. The cheapest that was run and is as accurate is {rival}."
        )
    nearest = f"The cheapest that was run and is as accurate is {rival}."
    nearest = nearest if rival else "None that was run is as accurate."
    bound, most = ("at least ", "at most ") if payoff.at_least else ("", "")
    repaid = payoff.break_even(training_seconds, runs)
    said = f"'{mode}' is {bound}{payoff.speed_up:.3g} times as fast as a plain solver of equal"
    said += f" {measure}. {nearest}"
    if repaid is None:
        return said
    return f"{said} The training ({training_seconds:.0f} s) has paid after {most}{repaid} runs."
