"""`--sweep`: its text, its table, and runs that fail, die or are stopped."""

import contextlib
import csv
import math
import re
import signal
import subprocess
import sys
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

import corrix as api
from corrix.commands.sweep_option import read_sweeps
from corrix.runs import side_by_side, sweeps
from pde_core import ProblemError

GROWTH = """
fields = ["u"]
equations = ["u_t = k*u^2"]
definitions = { k = 0.5, u0 = 1 }
domain = { t = [0, 1] }
conditions = { initial = "u = u0" }
quantities = { last = { value = "u" } }
"""
SCRIPTED = f"""
import os, sys, time
sys.path.insert(0, {str(Path(__file__).parent)!r})
import scripted_method
from corrix.commands.cli import run
sys.modules["corrix.methods.solve"] = scripted_method
sys.modules["corrix.report.page"] = type(sys)("page")
sys.modules["corrix.report.page"].write_report = lambda job, _: (job.folder / "report.html").touch()
step = scripted_method.ScriptedRun.step
def mishap(self, spent=0.0):
    if self.problem.number("k") == 2 and self.steps == 3 and os.path.exists("mishap"):
        exec(open("mishap").read())
    return step(self, spent)
scripted_method.ScriptedRun.step = mishap
run(["worker"])
os._exit(0)
"""


@pytest.fixture
def worker(monkeypatch):
    """One that draws nothing. Its `solve` is scripted, and runs the file `mishap` where k = 2."""
    popen = subprocess.Popen

    def start(line, **options):
        return popen([sys.executable, "-c", SCRIPTED] if "worker" in line else line, **options)

    monkeypatch.setattr(side_by_side.subprocess, "Popen", start)
    monkeypatch.setattr(side_by_side, "cores", lambda: 1)


@pytest.fixture
def sweep(scripted, worker):
    quantity = '--set=quantities.last={ value = "u", at = { x = 0.5 } }'
    return lambda *more, **keys: scripted(quantity, "--sweep=k=1,2,3", *more, **keys)


def table(folder="run"):
    with Path(folder, "sweep.csv").open(newline="") as file:
        return list(csv.DictReader(file))


def test_a_sweep_gives_the_closed_form_and_goes_on_past_a_run_that_blows_up(corrix, worker):
    Path("growth.toml").write_text(GROWTH)
    with pytest.warns(match="k=2, u0=1:"):
        found = api.sweep("growth.toml", {"k": [0.5, 2], "u0": [1, "-1/2"]}, method="simulate")
    assert found.table["verdict"] == ["trusted", "trusted", "failed", "trusted"]
    assert found.verdict == "failed" and found.table["last"][2] is None
    for row, (k, u0) in {0: (0.5, 1), 1: (0.5, -0.5), 3: (2, -0.5)}.items():
        exact = u0 / (1 - k * u0)
        assert abs(found.table["last"][row] - exact) <= 3 * found.table["error(last)"][row] < 0.01
    assert found[3].quantities["last"] == found.table["last"][3]
    rows = table(found.folder)
    assert [*rows[0]] == ["k", "u0", "last", "error(last)", "estimated_error", "verdict", "folder"]
    assert (rows[1]["u0"], rows[2]["last"]) == ("'-1/2", "")
    assert corrix("show", found.folder).out == f"{found!r}\n"
    assert (found.folder / "sweep.png").stat().st_size > 5000


def test_a_run_whose_process_dies_spares_the_others_and_is_resumed(corrix, sweep):
    Path("mishap").write_text("os._exit(9)")
    assert "ended with code 9" in sweep(code=3).out
    assert [row["verdict"] for row in table()] == ["doubtful", "failed", "doubtful"]
    assert "corrix resume run" in sweep(code=2).err
    Path("mishap").unlink()
    corrix("resume", "run")
    expected = [math.exp(-k * math.pi**2 / 2) for k in (1, 2, 3)]
    assert [float(row["last"]) for row in table()] == pytest.approx(expected)


@pytest.mark.skipif(sys.platform == "win32", reason="a signal ends a process there at once")
def test_a_signal_stops_the_sweep_and_overwriting_it_keeps_the_users_files(corrix, sweep):
    Path("mishap").write_text(f"os.kill(os.getppid(), {int(signal.SIGINT)}); time.sleep(0.5)")
    assert "corrix resume run" in sweep(code=130).err
    assert [path.parent.name for path in Path("run").rglob("summary.json")] == ["run-1"]
    assert "none yet" in corrix("show", "run").out
    Path("mishap").unlink()
    Path("run/run-3/notes.txt").write_text("mine")
    sweep("--overwrite", "--sweep=tolerance=0.1,0.2")
    assert len(table()) == 6 and Path("run/run-3/notes.txt").read_text() == "mine"


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ("--sweep=k", "write KEY=A,B,C"),
        ("--sweep=k=1", "one value"),
        ("--sweep=k=1,,2", "empty"),
        ("--sweep=k=1,000,2,500", "write 1000 for 1,000"),
        ("--sweep=k=10mm,20mm", "give 10mm as a plain number"),
        ("--sweep=k=1,1.0", "listed twice"),
        ("--sweep=k=max(1,2,3", "a ) is missing"),
        ("--sweep=kk=1,2", "--sweep kk=1: rod.toml: there is no such definition."),
        ("--sweep=k=1,1/0", "--sweep k=1/0: rod.toml: definitions.k"),
        ("--sweep=k=1,2 --sweep=k=3,4", "swept already"),
        ("--sweep=k=1,2 --set=k=3", "another option sets it"),
        ("--sweep=k=1,2 --seeds=2", "training.seed=0,1,2"),
        (f"--sweep=k={','.join(map(str, range(1, 258)))}", "the limit is 256"),
    ],
    ids=lambda text: text[:30],
)
def test_a_misuse_is_named_before_anything_is_written(scripted, options, cause):
    assert cause in scripted(*options.split(), code=2).err
    assert not Path("run").exists()


def test_a_folder_of_the_users_own_is_not_overwritten(scripted, no_pictures):
    scripted(out="mine/run-1")
    assert "not empty" in scripted("--sweep=k=1,2", "--overwrite", out="mine", code=2).err
    assert Path("mine/run-1/summary.json").exists()


@given(st.text("k=,.01e []()'\"{}\\m°", max_size=14))
def test_any_text_is_parted_without_loss_or_refused(text):
    with contextlib.suppress(ProblemError):
        ((key, values),) = read_sweeps([text]).items()
        assert f"{key}={','.join(values)}".replace(" ", "") == text.replace(" ", "")


values = st.recursive(
    st.sampled_from(["1e-3", "-2.5E+4", "64x32", "pi/2", '"a,b"', "'(,'"]),
    lambda inner: st.builds(
        str.format, st.sampled_from(["[{},{}]", "max({}, {})", "{{x={},y={}}}"]), inner, inner
    ),
)


@given(st.lists(values, min_size=2, max_size=4))
def test_values_keep_their_own_commas(listed):
    assert read_sweeps([f"domain.x={','.join(listed)}"]) == {"domain.x": listed}


def test_the_manual_s_sweeps_get_as_far_as_their_runs(corrix, worker, monkeypatch):
    page = (Path(__file__).parents[3] / "docs/outputs.md").read_text(encoding="utf-8")
    blocks = dict(re.findall(r"```(\w+)\n(.*?)```", page, re.DOTALL))
    Path("quench.toml").write_text(blocks["toml"], encoding="utf-8")
    exec(blocks["python"], {})
    monkeypatch.setattr(sweeps, "finish_all", lambda _, runs, *__: dict.fromkeys(runs, "Skipped."))
    corrix(*blocks["sh"].split()[1:], code=3)
    assert [row["a"] for row in table("holes")] == ["0.005", "0.01", "0.02"]
