"""`eval`, `export`, `compare` and `show`, on results that are known in closed form."""

import math
from pathlib import Path

import numpy as np
import pytest

from io_archive.paraview import read_series
from io_archive.tables import read_csv

pytestmark = pytest.mark.usefixtures("no_pictures")

FLOW = """
fields = ["p", "b", "a"]
equations = ["a_t + p_x = lap(a)", "b_t + p_y = lap(b)", "a_x + b_y = 0"]
domain = { x = [0, 2], y = [0, 1], t = [1, 3] }
conditions = { initial = ["a = y", "b = 0"], boundary = ["a = y", "b = 0"] }
"""


@pytest.fixture
def flow(scripted):
    Path("flow.toml").write_text(FLOW)
    return lambda *arguments, out="run", **answer: scripted(
        *arguments, problem="flow.toml", out=out, answer={"a": "y", "b": "0", "p": "x"} | answer
    )


def test_eval_prints_coordinates_fields_and_expressions_in_the_order_given(corrix, scripted):
    scripted(answer={"u": "x^3*t"})
    Path("points.csv").write_text("Probes\nname;T;X\nend;0,5;1\nmiddle;0,25;0,5\n")
    out = corrix("eval", "run", "--points=points.csv", "--expr=-k*u_xx", "--expr=max(x, t)").out
    header, *rows = out.splitlines()
    assert header == 'x,t,u,\'-k*u_xx,"max(x, t)"'
    expected = [[1, 0.5, 0.5, -0.3, 1], [0.5, 0.25, 1 / 32, -0.075, 0.5]]
    np.testing.assert_allclose(np.loadtxt(rows, delimiter=","), expected)


@pytest.mark.parametrize(
    ("text", "expression", "cause"),
    [
        ("x\n0\n", "u", "points.csv: the column 't' is missing"),
        ("x,t\n0,0\n2,0\n", "u", "[2.0, 0.0] lies outside"),
        ("x,t\n0,0.6\n", "u", "outside"),
        ("x,t\n0,0\n1,?\n", "u", "points.csv: column 't', line 3"),
        ("x,t\n0,0\n", "w", "--expr"),
        ("x,t\n0,0\n", "u_n", "no value here"),
    ],
)
def test_eval_refuses_before_it_prints(corrix, scripted, text, expression, cause):
    scripted()
    Path("points.csv").write_text(text)
    outcome = corrix("eval", "run", "--points=points.csv", "--expr", expression, code=2)
    assert cause in outcome.err and outcome.out == ""


def test_export_has_physical_times_and_the_velocity_as_a_vector(corrix, flow):
    flow(b="x*t")
    corrix("export", "run", "--cells=2", "--frames=9")
    corrix("export", "run", "--cells=4x2", "--frames=3")
    frames = list(read_series(Path("run/export/solution.pvd")))
    assert [frame.time for frame in frames] == [1, 2, 3]
    assert len(list(Path("run/export").glob("*.vtr"))) == 3
    x, y = np.meshgrid(np.linspace(0, 2, 5), [0, 0.5, 1], indexing="ij")
    np.testing.assert_allclose(frames[-1].fields["velocity"], np.stack([y, 3 * x, 0 * x], -1))
    table = read_csv(Path("run/export/solution.csv").read_bytes())
    assert list(table) == ["x", "y", "t", "p", "b", "a"] and len(table["x"]) == 45
    np.testing.assert_allclose(table["b"], table["x"] * table["t"])


def test_export_leaves_out_what_is_not_in_the_domain(corrix, flow):
    flow("--set=domain.region=box - hole", "--set=shapes.hole={center = [1, 0.5], radius = 0.3}")
    corrix("export", "run", "--cells=20x10", "--frames=2")
    table = read_csv(Path("run/export/solution.csv").read_bytes())
    assert np.hypot(table["x"] - 1, table["y"] - 0.5).min() == pytest.approx(0.3)
    assert len(list(Path("run/export").glob("*.vtu"))) == 2


@pytest.mark.parametrize("option", ["--cells=0", "--cells=2x2", "--cells=99999999", "--frames=1"])
def test_export_refuses_a_lattice_that_cannot_be(corrix, scripted, option):
    scripted()
    assert option.partition("=")[0] in corrix("export", "run", option, code=2).err


def differences(outcome):
    rows = [line.split() for line in outcome.out.splitlines()[1:]]
    return {name: [float(number) for number in numbers] for name, *numbers in rows}


def test_compare_measures_against_the_second_run_and_ignores_a_free_level(corrix, flow):
    flow(out="first", a="1.1*y", b="0.01", p="x + 5*t")
    flow(out="second")
    found = differences(corrix("compare", "first", "second"))
    assert found["a"] == pytest.approx([0.2, 0.1], rel=1e-2)
    # A component that is zero is judged against a tenth of the whole velocity.
    assert found["b"] == pytest.approx([0.1 * math.sqrt(12), 0.01], rel=1e-2)
    assert found["velocity"][0] == pytest.approx(math.hypot(0.2, 0.01 * math.sqrt(12)), rel=1e-2)
    assert found["p"][0] < 1e-12


def test_compare_uses_the_time_and_space_that_both_runs_cover(corrix, scripted, flow):
    scripted(out="long", answer={"u": "x*t"})
    scripted("--set=domain.t=[0, 0.1]", "--set=domain.x=[0, 0.5]", out="short", answer={"u": "0"})
    largest = differences(corrix("compare", "long", "short"))["u"][1]
    assert largest == pytest.approx(0.05, rel=0.05)
    flow()
    assert "different coordinates" in corrix("compare", "long", "run", code=2).err


def test_show_gives_the_verdict_the_diagnostics_and_the_settings(corrix, scripted):
    scripted("--set=k=0.25", estimate=1e-3, steps=2)
    out = corrix("show", "run").out
    assert all(text in out for text in ("verdict: trusted", "loss = 0.25", "steps = 2", "k = 0.25"))
    assert "no such run folder" in corrix("show", "nowhere", code=2).err
