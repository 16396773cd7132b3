"""The commands and the Python entry points, with the real methods."""

import math
import os
import re
import shlex
import shutil
import signal
import subprocess
import sys
import time
from pathlib import Path

import pytest
import torch

import corrix as api
from corrix.bundled import examples
from corrix.methods.registry import METHODS
from corrix.runs import launch
from corrix.runs.record import FORMAT, Record
from io_archive.tables import read_csv
from pde_core.errors import ProblemError

pytestmark = pytest.mark.usefixtures("corrix", "no_pictures")

APP = Path(__file__).parents[1]
DOCS = APP.parents[1] / "docs"
ARCHIVES = APP / "tests" / "archives"
POINTS = torch.rand(50, 2, dtype=torch.float64, generator=torch.Generator().manual_seed(0)) / 2


def result(folder):
    """What does not depend on the clock."""
    history = read_csv(Path(folder, "history.csv").read_bytes())
    solution = api.load(folder)
    return (
        {name: column.tolist() for name, column in history.items() if name != "seconds"},
        solution.summary | {"seconds": None},
        solution(POINTS).tolist(),
    )


def test_both_methods_find_the_exact_solution_and_agree(corrix, summary):
    network = api.solve("rod.toml", "network", steps=25, overrides={"k": 0.2})
    corrix("simulate", "rod.toml", "--out=grid", "--set=k=0.2")
    for folder in ("network", "grid"):
        assert summary(folder)["verdict"] == "trusted" and summary(folder)["error"]["u"] < 2e-3
    assert float(corrix("compare", "network", "grid").out.split()[-2]) < 3e-3
    assert {"physical_mse", "corrected_mse", "correction_rms"} <= {*network.summary["diagnostics"]}

    point = torch.tensor([[0.25, 0.5]], dtype=torch.float64, requires_grad=True)
    value = math.sqrt(0.5) * math.exp(-0.1 * math.pi**2)
    (slopes,) = torch.autograd.grad(api.load("network")(point).sum(), point)
    assert slopes[0].tolist() == pytest.approx([math.pi * value, -0.2 * math.pi**2 * value], 0.03)
    assert api.load("grid")(point).item() == pytest.approx(value, 2e-3)
    exported = torch.export.export(api.load("network"), (POINTS,)).module()
    torch.testing.assert_close(exported(POINTS), network(POINTS))


def test_python_hears_of_bad_input_and_of_doubt():
    with pytest.raises(ProblemError, match="rod.toml.*kk"):
        api.solve("rod.toml", overrides={"kk": 1})
    with pytest.warns(UserWarning, match="doubtful"):
        api.solve("rod.toml", steps=1, overrides={"tolerance": 1e-12})


@pytest.mark.parametrize("command", [["solve", "--steps=3"], ["simulate", "--cells=16"]])
def test_an_expanded_file_runs_bitwise_like_the_short_one(corrix, command):
    Path("long.toml").write_text(corrix("check", "rod.toml", "--expand").out, encoding="utf-8")
    assert all(table in Path("long.toml").read_text() for table in ("[network]", "[simulate]"))
    corrix(*command, "rod.toml", "--out=short")
    corrix(*command, "long.toml", "--out=long")
    assert result("long") == result("short")


@pytest.mark.skipif(os.name != "posix", reason="needs SIGKILL")
@pytest.mark.parametrize(
    "command",
    [["solve", "--steps=12"], ["simulate", "--cells=16", "--dt=0.005"]],
    ids=["solve", "simulate"],
)
def test_a_killed_run_resumes_bitwise(corrix, command):
    hasty = (
        "from corrix import __main__\nfrom corrix.runs import driver\n"
        "driver.CHECKPOINT_SECONDS, driver.CHECKPOINT_SHARE = 0, 1\n"
        "__main__.main()"
    )
    history = Path("killed/history.csv")
    line = [sys.executable, "-c", hasty, *command, "rod.toml", "--out=killed"]
    with subprocess.Popen(line) as process:
        while process.poll() is None and not (history.exists() and history.stat().st_size > 200):
            time.sleep(0.002)
        process.kill()
    assert process.returncode == -signal.SIGKILL and not Path("killed/summary.json").exists()
    assert Record.load(Path("killed/run.archive")).history.count > 0
    corrix("resume", "killed")
    corrix(*command, "rod.toml", "--out=unbroken")
    assert result("killed") == result("unbroken")


def test_seeds_run_side_by_side_and_report_their_spread(corrix, summary):
    corrix("solve", "rod.toml", "--steps=3", "--seed=5", "--seeds=2", "--out=all")
    best = summary("all")["best"]
    (other,) = {"seed-5", "seed-6"} - {best}
    apart = float(corrix("compare", f"all/{other}", f"all/{best}").out.split()[-2])
    assert apart > 0 and summary("all")["spread"]["u"] == pytest.approx(apart, rel=1e-3)
    assert "all/seed-5" in corrix("show", "all", code=2).err
    corrix("solve", "rod.toml", "--seeds=2", "--out=all", code=2)


@pytest.mark.parametrize("stored", sorted(ARCHIVES.glob("*-v*")), ids=lambda path: path.name)
def test_a_stored_run_of_any_version_resumes_to_the_right_answer(corrix, summary, stored):
    shutil.copytree(stored, "run")
    assert "none yet" in corrix("show", "run").out
    corrix("resume", "run")
    assert summary("run")["error"]["u"] < 1e-2


def test_runs_of_the_current_version_are_stored():
    for method in METHODS:
        assert (ARCHIVES / f"{method}-v{FORMAT.version}" / "run.archive").exists()


def test_help_loads_no_numerical_library():
    script = "import sys, corrix.commands.cli as cli; cli.run(['--help']); print(*sys.modules)"
    words = subprocess.check_output([sys.executable, "-c", script], text=True).split()
    assert "simulate" in words and not {"torch", "numpy", "sympy", "matplotlib"} & {*words}


def test_every_example_is_listed_and_printed_as_it_is(corrix):
    listed = [line.split()[0] for line in corrix("examples").out.splitlines()]
    assert listed == list(examples()) and listed.index("cavity-400") < listed.index("cavity-10000")
    assert corrix("examples", "kdv").out == examples()["kdv"].read_text(encoding="utf-8")
    assert "Did you mean 'kdv'" in corrix("examples", "kvd", code=2).err


def blocks(page):
    return re.findall(r"```(\w+)\n(.*?)```", page.read_text(encoding="utf-8"), re.DOTALL)


@pytest.mark.parametrize(
    "page", [APP / "README.md", DOCS / "commands.md", DOCS / "first-problem.md"]
)
def test_the_documented_examples_run(corrix, page):
    assert blocks(page)
    for language, code in blocks(page):
        if language == "python":
            exec(code, {})
        elif language != "sh":
            Path(code.split()[1]).write_text(code, encoding="utf-8")
        for line in code.splitlines() if language == "sh" else ():
            command, _, target = line.partition(" > ")
            printed = corrix(*shlex.split(command)[1:]).out
            if target:
                Path(target).write_text(printed, encoding="utf-8")


@pytest.mark.parametrize("page", ["solve.md", "simulate.md", "flow.md", "hybrid.md"])
def test_the_long_examples_get_as_far_as_their_first_step(corrix, monkeypatch, page):
    begun = []
    monkeypatch.setattr(launch, "drive", lambda job, *_: begun.append(job.run.choices))
    for language, code in blocks(DOCS / page):
        if language == "python":
            exec(code, {})
        for line in code.splitlines() if language == "sh" else ():
            if re.match(r"corrix (solve|simulate|hybrid train) ", line):
                corrix(*shlex.split(line, comments=True)[1:])
    assert begun and all(begun)
