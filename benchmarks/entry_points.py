"""Every command and Python entry point, on a small input and a ten times larger one.

Cold is with empty caches for compiled steps and for matplotlib's fonts. Each figure is the
processor time of a whole process, with its start, its report and the processes that it starts.
"""

import contextlib
import os
import resource
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np

from benchmarks.harness.command import PROBLEMS, corrix
from benchmarks.harness.tables import chosen_cases, markdown
from io_archive.tables import csv_header, csv_rows

_TRAIN = "ks-chaos --set=hybrid.spin_up=1 --set=hybrid.trajectories=16 --set=domain.t=[0,{n}]"
_TRAIN_CALL = (
    "corrix.hybrid.train('ks-chaos', False, steps={n}00, domain=dict(t=[0, {n}]),"
    " hybrid=dict(spin_up=1, trajectories=16))"
)
_NETWORK = "corrix.load('solve-10')(torch.rand({n}00000, 2).double())"
ENTRIES = {
    "solve": (
        "0.1 and 1 units of time",
        "solve allen-cahn --set=domain.t=[0,{tenth}] --out=solve-{n} --overwrite",
    ),
    "solve --sweep": ("2 and 20 runs", "solve loaded-beam --sweep=a={values}"),
    "solve, SOAP": (
        "30 and 300 steps",
        "solve cavity-400 --set=training.optimizer=soap --steps={n3}0",
    ),
    "simulate": ("200 and 2,000 cells", "simulate kdv --cells={n2}00 --out=grid-{n} --overwrite"),
    "hybrid train": (
        "100 and 1,000 steps",
        f"hybrid train {_TRAIN} --steps={{n}}00 --out=net-{{n}} --overwrite",
    ),
    "hybrid run": ("1,000 and 10,000 steps", "hybrid run net-1 --until={n}0"),
    "hybrid compare": ("100 and 1,000 steps", "hybrid compare net-{n}"),
    "hybrid noise": ("100 and 1,000 steps", f"hybrid noise {_TRAIN}"),
    "resume": ("finished runs of `solve`", "resume solve-{n}"),
    "eval": ("100,000 and a million points", "eval solve-10 --points=points-{n}.csv"),
    "export": ("500 and 5,000 cells", "export solve-10 --cells={m}00 --frames=101"),
    "export, a solid": ("10,000 and 100,000 cells", "export solid --cells=20x20x{n25}"),
    "show": ("runs of `solve`", "show solve-{n}"),
    "compare": ("runs of `simulate`", "compare grid-{n} grid-1"),
    "check": ("polygons of 400 and 4,000 corners", "check plate-{n}.toml"),
    "examples": ("", "examples"),
    "corrix.solve": (
        "0.1 and 1 units of time",
        "corrix.solve('allen-cahn', domain=dict(t=[0, {tenth}]))",
    ),
    "corrix.simulate": ("200 and 2,000 cells", "corrix.simulate('kdv', cells={n2}00)"),
    "corrix.load": ("and a call on 100,000 and a million points", _NETWORK),
    "corrix.hybrid.train": ("100 and 1,000 steps", _TRAIN_CALL),
    "corrix.hybrid.run": ("1,000 and 10,000 steps", "corrix.hybrid.run('net-1', until={n}0)"),
}
_PLATE = """
fields = ["T"]
equations = ["lap(T) = 0"]
domain = {{ x = [-2, 2], y = [-2, 2], region = "box - hole" }}
shapes = {{ hole = {{ polygon = "hole-{n}.csv" }} }}
conditions = {{ hole = "T = 1", boundary = "T = 0" }}
"""


def write_inputs(n: int) -> None:
    points = np.random.default_rng(0).uniform((-1, 0), (1, 1), (n * 100_000, 2))
    Path(f"points-{n}.csv").write_bytes(csv_header(["x", "t"]) + csv_rows(points))
    angles = np.linspace(0, 2 * np.pi, n * 400, endpoint=False)
    corners = np.column_stack([np.cos(angles), 0.5 * np.sin(angles)])
    Path(f"hole-{n}.csv").write_bytes(csv_header(["x", "y"]) + csv_rows(corners))
    Path(f"plate-{n}.toml").write_text(_PLATE.format(n=n), encoding="utf-8")


def seconds(template: str, n: int, cold: bool) -> float:
    values = ",".join(f"{share:.3f}" for share in np.linspace(0.2, 0.8, 2 * n))
    sizes = {"n": n, "m": 5 * n, "n2": 2 * n, "n3": 3 * n, "n25": 25 * n, "tenth": n / 10}
    line = template.format(values=values, **sizes)
    if cold:
        os.environ["CORRIX_CACHE"] = os.environ["MPLCONFIGDIR"] = tempfile.mkdtemp(dir=Path.cwd())
    if not line.startswith("corrix."):
        return corrix(*line.split()).processor_seconds
    before = _children_seconds()
    program = f"import corrix, torch; {line}"
    subprocess.run([sys.executable, "-c", program], check=True, capture_output=True)
    return _children_seconds() - before


def _children_seconds() -> float:
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime


def main() -> None:
    rows = []
    with tempfile.TemporaryDirectory() as scratch, contextlib.chdir(scratch):
        for n in (1, 10):
            write_inputs(n)
        corrix("solve", PROBLEMS / "work/stl-bracket.toml", "--steps=1", "--out=solid")
        for name in chosen_cases(ENTRIES):  # later ones read the runs of earlier ones
            inputs, template = ENTRIES[name]
            times = [seconds(template, n, cold) for n in (1, 10) for cold in (True, False)]
            rows.append([f"`{name}`", inputs, *(f"{each:.2g}" for each in times)])
            print(*rows[-1], file=sys.stderr, flush=True)
    header = [f"{size}, {state}" for size in ("Small", "Large") for state in ("cold", "warm")]
    print(markdown(["Entry point", "Inputs", *header], rows))


if __name__ == "__main__":
    main()
