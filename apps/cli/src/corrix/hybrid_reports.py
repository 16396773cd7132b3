"""The tables and the picture of `corrix hybrid compare` and `noise`."""

from collections.abc import Sequence
from pathlib import Path

from corrix.canvas import panels, png, style
from corrix.folder import COMPARISON_PICTURE, SUMMARY
from corrix.hybridising import testbed_of, trained_in
from corrix.messages import say
from corrix.summary import read_summary, write_summary
from inc_hybrid.correction import MODES
from inc_hybrid.hybrid.comparison import Comparison, compare
from inc_hybrid.hybrid.noise import study
from io_archive.atomic import write_file
from pde_core.problem import Problem


def compare_modes(path: Path, seed: int, device: str | None) -> str:
    job, trained = trained_in(path, device)
    with job.folder.locked():
        summary = read_summary(job.folder / SUMMARY)
        found = compare(testbed_of(job.problem)[0], trained, seed)
        scores = found.scores.items()
        summary |= {
            "test_seed": seed,
            "rollout_mse": {name: float(score.mse.mean()) for name, score in scores},
            "valid_steps": {name: score.valid_steps for name, score in scores},
            "final_r2": {name: float(score.r2[-1]) for name, score in scores},
            "mean_drift": {name: score.drift for name, score in scores},
            "rollout_seconds": {name: s.seconds for name, s in scores}
            | {"fine": found.fine_seconds},
        }
        write_summary(job.folder / SUMMARY, summary)
        write_file(job.folder / COMPARISON_PICTURE, _picture(found))
    say(f"Error against time and against cost is drawn in {job.folder / COMPARISON_PICTURE}")
    keys = ("rollout_mse", "valid_steps", "final_r2", "mean_drift", "rollout_seconds")
    rows = [[name, *(summary[key][name] for key in keys)] for name in found.scores]
    return _table(["solver", *keys], [*rows, ["fine", "", "", "", "", found.fine_seconds]])


def noise_table(problem: Problem) -> str:
    steps = 20
    found = study(testbed_of(problem)[0], steps)
    rows = [[dt, *ratios, 1 / dt + found.lipschitz] for dt, ratios in found.ratios.items()]
    table = _table(["dt", "ratio after 1 step", f"after {steps}", "1/dt + L"], rows)
    return (
        f"The error from direct noise over that from equal indirect noise:\n{table}\n"
        f"Lipschitz constant L: {found.lipschitz:.4g}\n"
        f"Largest Lyapunov exponent: {found.lyapunov:.3g}"
    )


def _table(header: Sequence[str], rows: Sequence[Sequence[object]]) -> str:
    lines = [
        header,
        *([f"{v:.4g}" if isinstance(v, float) else str(v) for v in row] for row in rows),
    ]
    widths = [max(map(len, column)) for column in zip(*lines)]
    return "\n".join("  ".join(map(str.ljust, line, widths)).rstrip() for line in lines)


def _picture(found: Comparison) -> bytes:
    with style():
        figure, (in_time, in_cost) = panels(2, 2, 4.2, 3.0)
        for name, score in found.scores.items():
            learned = name in MODES[1:]
            # After a blow-up the error is no longer a measurement.
            mse = score.mse.where((score.r2 > -1e3) & (score.mse > 0), float("nan"))
            (line,) = in_time.plot(found.times, mse, "-" if learned else "--", label=name)
            in_cost.plot(score.seconds, mse.mean(), "o" if learned else "s", color=line.get_color())
        in_cost.axvline(found.fine_seconds, color="grey", linestyle=":", label="the fine solver")
        in_time.set(xlabel="t", ylabel="mean squared error", yscale="log")
        in_cost.set(
            xlabel="processor seconds", ylabel="its mean in time", xscale="log", yscale="log"
        )
        in_time.legend()
        in_cost.legend()
        return png(figure)
