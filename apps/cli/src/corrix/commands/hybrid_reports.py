"""The tables and the picture of `corrix hybrid compare` and `noise`."""

import math
from collections.abc import Mapping, Sequence
from pathlib import Path

from matplotlib.ticker import FormatStrFormatter, LogFormatter

from corrix.commands.hybrid_payoff import payoff_figures
from corrix.methods.hybrid import as_training, testbed_of
from corrix.report.canvas import panels, png, style
from corrix.runs.layout import COMPARISON_PICTURE, SUMMARY
from corrix.runs.messages import say
from corrix.runs.rollouts import trained_in
from corrix.runs.summary_file import read_summary, write_summary
from corrix.runs.threads import threads
from inc_hybrid.correction import MODES
from inc_hybrid.hybrid.cases import values_text
from inc_hybrid.hybrid.comparison import Comparison, compare
from inc_hybrid.hybrid.noise import Outcome, outcomes, study
from inc_hybrid.hybrid.scores import Score, StatisticsScore
from inc_hybrid.hybrid.testbed import Testbed
from io_archive import write_file
from pde_core import Problem, ProblemError


def compare_modes(
    path: Path,
    seed: int,
    starts: int | None,
    held: Mapping[str, str],
    cases: int | None,
    device: str | None,
) -> str:
    job, trained = trained_in(path, device)
    with job.folder.locked(), threads(job.run.threads):
        summary, testbed = read_summary(job.folder / SUMMARY), as_training(job.run).testbed
        found = compare(testbed, trained, seed, starts, held=held, cases=cases)
        figures = {name: score.figures for name, score in found.scores.items()}
        if found.fine_seconds is not None:
            figures["fine"] = {"rollout_seconds": found.fine_seconds}
        keys = list(figures["none"])
        payoffs = payoff_figures(found, job.record.seconds)
        summary |= {"test_seed": seed, "test_values": found.values, "payoff": payoffs}
        for key in keys:
            summary[key] = {name: row[key] for name, row in figures.items() if key in row}
        write_summary(job.folder / SUMMARY, summary)
        write_file(job.folder / COMPARISON_PICTURE, _picture(found, testbed))
    say(f"Error against time and against cost is drawn in {job.folder / COMPARISON_PICTURE}")
    rows = [[name, *(row.get(key, "") for key in keys)] for name, row in figures.items()]
    at = f" at {'; '.join(map(values_text, found.values))}" if testbed.values else ""
    findings = (each["finding"] for by_mode in payoffs.values() for each in by_mode.values())
    return "\n".join([_table(["solver", *keys], rows), "", f"{found.runs} starts{at}.", *findings])


def noise_table(problem: Problem, amplitudes: Sequence[float]) -> str:
    if not all(0 < amplitude < math.inf for amplitude in amplitudes):
        raise ProblemError("--amplitude must be a number above 0")
    steps, testbed = 20, testbed_of(problem)[0]
    with threads(1):
        found = study(testbed, steps)
        runs = outcomes(testbed, amplitudes) if amplitudes else {}
    rows = [[dt, *ratios, 1 / dt + found.lipschitz] for dt, ratios in found.ratios.items()]
    table = _table(["dt", "ratio after 1 step", f"after {steps}", "1/dt + L"], rows)
    said = (
        f"The error from direct noise over that from equal indirect noise:\n{table}\n"
        f"Lipschitz constant L: {found.lipschitz:.4g}\n"
        f"Largest Lyapunov exponent: {found.lyapunov:.3g}"
    )
    if not runs:
        return said
    ends = [[amplitude, *map(_outcome, pair)] for amplitude, pair in runs.items()]
    table = _table(["amplitude", "direct", "indirect"], ends)
    return f"{said}\n\nThe error at t = {testbed.end:g}, over the spread of the state:\n{table}"


def _outcome(outcome: Outcome) -> float | str:
    return outcome.error if outcome.blow_up is None else f"blows up at t = {outcome.blow_up:.4g}"


def _table(header: Sequence[str], rows: Sequence[Sequence[object]]) -> str:
    lines = [
        header,
        *([f"{v:.4g}" if isinstance(v, float) else str(v) for v in row] for row in rows),
    ]
    widths = [max(map(len, column)) for column in zip(*lines)]
    return "\n".join("  ".join(map(str.ljust, line, widths)).rstrip() for line in lines)


def _picture(found: Comparison, testbed: Testbed) -> bytes:
    first = found.scores["none"]
    walled = [a for a, axis in enumerate(testbed.grid.axes) if not axis.periodic]
    shown = []
    if isinstance(first, StatisticsScore) and len(walled) == 1:
        notable = first.targets.values.flatten(2).any(2) & first.targets.given.flatten(1).bool()
        shown = notable.nonzero().tolist()
    with style():
        figure, (in_time, in_cost, *profiles) = panels(2 + len(shown), 2, 4.2, 3.0)
        for name, score in found.scores.items():
            learned, mse = name in MODES[1:], score.mse.where(score.mse > 0, float("nan"))
            if isinstance(score, Score):  # after a blow-up the error is no longer a measurement
                mse = mse.where(score.r2 > -1e3, float("nan"))
            (line,) = in_time.plot(found.times, mse, "-" if learned else "--", label=name)
            total = score.figures["rollout_mse"] if mse.isfinite().all() else float("nan")
            in_cost.plot(score.seconds, total, "o" if learned else "s", color=line.get_color())
            for panel, (kind, channel) in zip(profiles, shown, strict=True):
                assert isinstance(score, StatisticsScore)
                cells = tuple(map(max, score.profiles.shape[2:], testbed.cells))
                across = testbed.nodes(cells, channel)[walled[0]]
                panel.plot(across, score.profiles[kind, channel].flatten(), line.get_linestyle())
        for panel, (kind, channel) in zip(profiles, shown, strict=True):
            assert isinstance(first, StatisticsScore)
            across = testbed.nodes(testbed.cells, channel)[walled[0]]
            panel.plot(across, first.targets.values[kind, channel].flatten().cpu(), "k.")
            label = testbed.family.channels[channel] + ("_rms" if kind else "")
            panel.set(xlabel=testbed.grid.axes[walled[0]].name, ylabel=f"{label} (dots: target)")
        if found.fine_seconds is not None:
            in_cost.axvline(found.fine_seconds, color="grey", linestyle=":", label="fine solver")
            in_cost.legend()
        in_time.set(xlabel="t", ylabel="mean squared error", yscale="log")
        in_cost.set(xlabel="processor seconds", ylabel="rollout_mse", xscale="log", yscale="log")
        for axis in (in_time.yaxis, in_cost.xaxis, in_cost.yaxis):
            axis.set_major_formatter(FormatStrFormatter("%g"))
            axis.set_minor_formatter(LogFormatter(minor_thresholds=(1.2, 0.4)))
        in_time.legend()
        return png(figure)
