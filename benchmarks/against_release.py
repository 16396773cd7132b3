"""Processor time of the whole command, against an earlier commit, on problems that it got right.

python -m benchmarks.against_release [NAME...] [--commit COMMIT] [--repeats N]
"""

import argparse
import compileall
import contextlib
import os
import subprocess
import tempfile
from collections.abc import Iterator
from pathlib import Path

from benchmarks.harness.command import PROBLEMS, corrix, summary
from benchmarks.harness.tables import Scorecard
from benchmarks.harness.timing import ROOT

RELEASE = "f62b133"
SLOWDOWN = 1.3
CASES: dict[str, tuple[str, Path | str]] = {
    "ode": ("simulate", PROBLEMS / "held_out/batch-reactor.toml"),
    "steady-1d": ("simulate", PROBLEMS / "tuning/pin-fin.toml"),
    "steady-2d": ("simulate", PROBLEMS / "tuning/silicon-die.toml"),
    "steady-3d": ("simulate", PROBLEMS / "tuning/heat-spreader.toml"),
    "smooth-1d": ("simulate", PROBLEMS / "held_out/soil-temperature.toml"),
    "smooth-3d": ("simulate", PROBLEMS / "held_out/cooling-cube.toml"),
    "sudden-1d": ("simulate", PROBLEMS / "timed/sudden-wall.toml"),
    "sudden-2d": ("simulate", PROBLEMS / "timed/quenched-bar.toml"),
    "wave": ("simulate", PROBLEMS / "typical/struck-string.toml"),
    "fourier": ("simulate", "kdv"),
    "weno": ("simulate", PROBLEMS / "timed/traffic-light.toml"),
    "flow": ("simulate", "cavity-400"),
    "network-1d": ("solve", PROBLEMS / "tuning/pin-fin.toml"),
    "network-in-time": ("solve", PROBLEMS / "typical/foil.toml"),
    "network-2d": ("solve", PROBLEMS / "tuning/silicon-die.toml"),
}


def export(commit: str, folder: Path) -> None:
    archive = ["git", "archive", commit, "packages", "apps"]
    files = subprocess.run(archive, cwd=ROOT, stdout=subprocess.PIPE, check=True).stdout
    subprocess.run(["tar", "-x"], cwd=folder, input=files, check=True)


def environment(tree: Path) -> dict[str, str]:
    """To run the sources in `tree`. They are compiled first, as an installed package is."""
    sources = sorted(tree.glob("[ap]*/*/src"))
    for source in sources:
        compileall.compile_dir(source, quiet=1)
    return {"PYTHONPATH": os.pathsep.join(map(str, sources)), "OMP_NUM_THREADS": "1"}


@contextlib.contextmanager
def released(commit: str = RELEASE) -> Iterator[dict[str, str]]:
    """The environment in which `corrix` runs that commit."""
    with tempfile.TemporaryDirectory() as scratch:
        export(commit, Path(scratch))
        yield environment(Path(scratch))


def timed(name: str, variables: dict[str, str]) -> tuple[float, str]:
    """Processor seconds, and the verdict."""
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch) / "run"
        outcome = corrix(*CASES[name], "--out", folder, accept=range(4), environment=variables)
        verdict = f"exit {outcome.code}" if outcome.code else summary(folder)["verdict"]
    return outcome.processor_seconds, verdict


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", default=list(CASES), help=", ".join(CASES))
    parser.add_argument("--commit", default=RELEASE)
    parser.add_argument("--repeats", type=int, default=1, help="the least time of so many counts")
    options = parser.parse_args()
    if unknown := set(options.names) - set(CASES):
        parser.error(f"no case {', '.join(sorted(unknown))}; known: {', '.join(CASES)}")
    card = Scorecard(f"Processor time against {options.commit}")
    with released(options.commit) as earlier:
        sides = earlier, environment(ROOT)
        for name in options.names:
            rounds = [[timed(name, side) for side in sides] for _ in range(options.repeats)]
            (before, was), (now, verdict) = map(min, zip(*rounds))
            card.at_most(f"{name}: {now:.1f} s over {before:.1f} s", now / before, SLOWDOWN)
            # Giving up early is no way to be quick.
            if (was, verdict) != ("trusted", "trusted"):
                card.holds(f"{name}: verdict", f"{verdict}, was {was}", verdict == "trusted")
    card.finish()


if __name__ == "__main__":
    main()
