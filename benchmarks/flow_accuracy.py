"""`corrix simulate` on the standard flows, with default settings, against published tables."""

import functools
import tempfile
from collections.abc import Callable
from pathlib import Path

import numpy as np

from benchmarks.harness.command import PROBLEMS, corrix, fields_at, summary
from benchmarks.harness.reference import Array, centre_line_difference, scalar
from benchmarks.harness.tables import Scorecard, chosen_cases

FLOWS = PROBLEMS / "flow"


def simulate(card: Scorecard, folder: Path, problem: str | Path, *settings: str) -> None:
    flags = [part for setting in settings for part in ("--set", setting)]
    outcome = corrix("simulate", problem, "--out", folder, *flags, accept=[0])
    found = summary(folder)
    cells = "x".join(map(str, found["cells"]))
    card.note(
        f"{folder.name}: cells; seconds; estimated error",
        f"{cells}; {outcome.seconds:.0f}; {found['estimated_error']:.1e}",
    )


def near(card: Scorecard, what: str, measured: float, published: float, share: float) -> None:
    card.within(what, measured, published * (1 - share), published * (1 + share))


def upward_zeros(positions: Array, values: Array) -> Array:
    (before,) = np.nonzero((values[:-1] < 0) & (values[1:] >= 0))
    slopes = np.diff(values)[before] / np.diff(positions)[before]
    return np.asarray(positions[before] - values[before] / slopes)


def cavity(reynolds: int, card: Scorecard, folder: Path) -> None:
    simulate(card, folder, "cavity-400", f"Re={reynolds}")
    source = "botella1998" if reynolds == 1000 else "erturk2005"
    gap = centre_line_difference(functools.partial(fields_at, folder, "xy"), source, reynolds)
    must = 1e-3 if reynolds == 1000 else 0.02 if reynolds <= 10_000 else 0.04
    card.at_most(f"{folder.name}: largest difference from {source}", gap, must)


def cylinder(card: Scorecard, folder: Path) -> None:
    simulate(card, folder, "cylinder")
    found = summary(folder)["quantities"]
    drag, lift, drop = (
        scalar("cylinder_2d1", "Re=20", q)[0] for q in ("cd", "cl", "pressure_drop")
    )
    near(card, "cylinder: drag coefficient", found["drag_coefficient"], drag, 0.02)
    near(card, "cylinder: lift coefficient", found["lift_coefficient"], lift, 0.01)
    difference = found["front_pressure"] - found["back_pressure"]
    card.note(f"cylinder: pressure drop (published {drop})", f"{difference:.5f}")


def shedding(card: Scorecard, folder: Path) -> None:
    simulate(card, folder, FLOWS / "cylinder-shedding.toml")
    times = np.linspace(4.5, 6, 151)
    probe = np.column_stack([np.broadcast_to([0.4, 0.2], (len(times), 2)), times])
    period = np.diff(upward_zeros(times, fields_at(folder, "xyt", probe)[:, 1])).mean()
    _, low, high = scalar("cylinder_2d2", "Re=100", "strouhal")
    card.within("shedding: Strouhal number", float(0.1 / period), low, high)


def step(author: str, reynolds: int, card: Scorecard, folder: Path) -> None:
    simulate(card, folder, FLOWS / f"step-{author}.toml", f"Re={reynolds}")
    x = np.linspace(0.5, 12, 2000)
    along_floor = fields_at(folder, "xy", np.column_stack([x, np.full_like(x, 1e-4)]))[:, 0]
    unit = "channel" if author == "gartling" else "step"
    length = scalar(f"step_{author}", f"Re={reynolds}", f"lower_reattachment_over_{unit}_height")[0]
    near(card, f"{folder.name}: reattachment", upward_zeros(x, along_floor)[0], length, 0.03)


def heated(rayleigh: str, card: Scorecard, folder: Path) -> None:
    simulate(card, folder, "heated-cavity", f"Ra={rayleigh}")
    published = scalar("heated_cavity", f"Ra={rayleigh}", "nusselt_mean")[0]
    found = summary(folder)["quantities"]["nusselt"]
    near(card, f"{folder.name}: Nusselt number", found, published, 0.01)


CASES: dict[str, Callable[[Scorecard, Path], None]] = {
    **{f"cavity-{n}": functools.partial(cavity, n) for n in (1000, 5000, 10000, 15000, 20000)},
    "cylinder": cylinder,
    "shedding": shedding,
    "gartling-800": functools.partial(step, "gartling", 800),
    **{f"erturk-{n}": functools.partial(step, "erturk", n) for n in (100, 200, 300, 400)},
    **{f"heated-{n}": functools.partial(heated, n) for n in ("1e3", "1e4", "1e5", "1e6")},
}


def main() -> None:
    card = Scorecard("Flows against published results")
    with tempfile.TemporaryDirectory() as scratch:
        for case in chosen_cases(CASES):
            CASES[case](card, Path(scratch) / case)
    card.finish()


if __name__ == "__main__":
    main()
