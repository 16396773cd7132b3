"""Parameters, unknown fields, starts from other runs, and refusals."""

from pathlib import Path

import numpy as np
import pytest
import torch
from problem_texts import HEAT, LINE, text

import corrix as api
from corrix.runs.job import result_in
from pde_core.derivatives import Partials
from pde_core.formulas import evaluate
from pde_core.symbols import partial

FIN = """
fields = ["u"]
equations = ["u_xx = m^2*u"]
parameters = { m = [0.3, 3] }
domain = { x = [0, 1] }
conditions = { x_min = "u = 1", x_max = "u_n = 0" }
exact = { u = "cosh(m*(1 - x))/cosh(m)" }
quantities = { tip = { value = "u", at = [1] }, twice = "2*m" }
"""


def column(outcome, index=-1):
    return [float(row.split(",")[index]) for row in outcome.out.split()[1:]]


def test_one_network_serves_a_range_of_a_parameter(corrix, summary):
    Path("fin.toml").write_text(FIN)
    corrix("solve", "fin.toml", "--steps=30", "--out=net")
    found, middle = summary("net"), 0.9**0.5
    assert found["verdict"] == "trusted" and found["error"]["u"] < 1e-3
    assert found["quantities"] == pytest.approx(
        {"tip": 1 / np.cosh(middle), "twice": 2 * middle}, rel=1e-3
    )
    Path("points.csv").write_text("M,x\n0.3,1\n3,1\n")
    tips = column(corrix("eval", "net", "--points=points.csv"))
    assert tips == pytest.approx(1 / np.cosh([0.3, 3]), abs=2e-3)
    Path("points.csv").write_text("m,x\n3.5,1\n")
    assert "outside" in corrix("eval", "net", "--points=points.csv", code=2).err

    assert "--set m=" in corrix("simulate", "fin.toml", code=2).err
    corrix("simulate", "fin.toml", "--set=m=2", "--out=grid")
    assert float(corrix("compare", "net", "grid").out.split()[4]) < 3e-3
    corrix("export", "net", "--set=m=2", "--cells=4")
    last = Path("net/export/solution.csv").read_text().split()[-1]
    assert float(last.split(",")[1]) == pytest.approx(1 / np.cosh(2), abs=1e-3)
    assert "0.3 to 3" in corrix("export", "net", "--set=m=4", code=2).err


@pytest.mark.parametrize(("flux", "verdict"), [(', "k*u_x = 1"', "trusted"), ("", "doubtful")])
def test_an_unknown_field_is_found_where_the_data_determine_it(
    corrix, no_pictures, summary, flux, verdict
):
    """With no flux given, any multiple of the conductivity would do."""
    x = np.linspace(0, 1, 60)
    np.savetxt("u.csv", np.c_[x, np.arctan(x)], delimiter=",", header="x,u", comments="")
    rest = f'x_min = ["u = 0"{flux}]\n[unknowns]\nk = {{ guess = 2, varies = ["x"] }}\n'
    rest += '[data]\nfiles = ["u.csv"]\n[exact]\nk = "1 + x^2"'
    Path("k.toml").write_text(text("u", ["div(k*grad(u)) = 0"], LINE, rest))
    corrix("solve", "k.toml", "--steps=50", "--out=net")
    found = summary("net")
    assert found["verdict"] == verdict
    assert (found["error"]["k"] < 1e-2) == (verdict == "trusted")


def test_a_run_starts_where_another_ended(corrix, no_pictures):
    corrix("simulate", "rod.toml", "--out=first")
    Path("later.toml").write_text(HEAT.replace('initial = "u = sin(pi*x)"', ""))
    corrix("simulate", "later.toml", "--start=first", "--out=second")
    Path("first").rename("gone")
    Path("points.csv").write_text("x,t\n0.5,1\n")
    found = column(corrix("eval", "second", "--points=points.csv"))
    assert found == pytest.approx([np.exp(-0.1 * np.pi**2 * 1.5)], rel=2e-3)
    wider = "--set=domain.x=[0, 2]"
    assert "cover" in corrix("solve", "later.toml", "--start=gone", wider, code=2).err


@pytest.mark.parametrize(
    ("equation", "more", "cause"),
    [
        ("div(where(x < a, 1, 9)*grad(u)) = 0", "[parameters]\na = [0.2, 0.8]", "jumps at a place"),
        ("div(where(u < 0.5, 1, 9)*grad(u)) = 0", "", "jumps at a place that depends on a field"),
        ("u_xx = diff(u, a)", "[parameters]\na = [0.2, 0.8]", "along the parameter"),
        ("u_xx = a", "[parameters]\na = 3", "[low, high]"),
        ("u_xx = a", '[unknowns]\na = { guess = 1, varies = ["x"] }', "needs [data]"),
        (
            "u_xx = 1",
            '[training]\noptimizer = "adam"\npoints = 200000\n[network]\nhidden = '
            + str([1024] * 16),
            "GB of memory",
        ),
    ],
)
def test_what_cannot_be_done_is_refused_by_name(corrix, monkeypatch, equation, more, cause):
    monkeypatch.setattr("psutil.virtual_memory", lambda: type("Memory", (), {"total": 8e9}))
    Path("p.toml").write_text(text("u", [equation], LINE, f'boundary = "u = x"\n{more}'))
    assert cause in corrix("solve", "p.toml", code=2).err


PEAK = """
fields = ["u"]
equations = ["u_t = 1e-9*lap(u)"]
domain = {{ {space}, t = [0, 1] }}
conditions = {{ initial = "u = 1 + exp(-({square})/(2*w^2))", boundary = "u = 1" }}
definitions = {{ w = {width} }}
"""


@pytest.mark.parametrize(("dimensions", "width"), [(1, 1e-4), (2, 1e-3)])
def test_a_start_keeps_a_narrow_peak(corrix, scripted, no_pictures, dimensions, width):
    axes = "xy"[:dimensions]
    square = " + ".join(f"({axis} - 0.3137)^2" for axis in axes)
    space = ", ".join(f"{axis} = [0, 1]" for axis in axes)
    Path("peak.toml").write_text(PEAK.format(space=space, square=square, width=width))
    scripted(problem="peak.toml", answer={"u": f"1 + exp(-({square})/(2*w^2))"})
    scripted("--start=run", problem="peak.toml", out="next", answer={"u": "start_of_u_0"})
    offsets = np.array([0, 0.7, -1.9, 30]) * width
    rows = [f"{0.3137 + offset},0.3137,0" for offset in offsets]
    Path("points.csv").write_text("\n".join(["x,y,t", *rows]))
    found = column(corrix("eval", "next", "--points=points.csv"))
    assert found == pytest.approx(1 + np.exp(-((offsets / width) ** 2) / 2), abs=1e-3)


def test_a_steady_problem_takes_a_start_for_its_guess(scripted, no_pictures):
    Path("steady.toml").write_text(text("u", ["u_xx + exp(u) = 0"], LINE, 'boundary = "u = 0"'))
    scripted()
    scripted("--start=run", problem="steady.toml", out="next", answer={"u": "0"})
    problem = result_in(Path("next")).problem
    guess = evaluate(problem, [problem.guess["u"]], torch.tensor([[0.5]], dtype=torch.float64))
    assert guess.item() == pytest.approx(np.exp(-0.05 * np.pi**2))


PLATE = """
fields = ["u"]
equations = ["lap(u) = k*sin(2*pi*x)"]
parameters = { k = [1, 2] }
domain = { x = [0, 1], y = [0, 1], periodic = ["x"], region = "box - hole" }
shapes = { hole = { center = [0.5, 0.5], radius = 0.1 } }
conditions = { boundary = "u = 0" }
network = { features = 4, hidden = [4] }
"""


def test_a_loaded_network_gives_no_number_where_nothing_was_solved(corrix, no_pictures):
    Path("plate.toml").write_text(PLATE)
    corrix("solve", "plate.toml", "--steps=1", "--out=run")
    network = api.load("run")
    inside = torch.tensor([[0.2, 0.3, 1], [3.2, 0.3, 1], [1, 1, 2]], dtype=torch.float64)
    beyond = inside.new_tensor([[0.2, 1.01, 1], [0.2, 0.3, 2.1], [1.5, 0.5, 1]])
    points = torch.cat([inside, beyond]).requires_grad_()
    with pytest.warns(UserWarning, match=r"3 of the points, such as \[0.2, 1.01, 1.0\]"):
        values = network(points)[:, 0]
    assert values.isnan().tolist() == [False] * 3 + [True] * 3
    assert values[0].item() == pytest.approx(values[1].item())
    (slopes,) = torch.autograd.grad(values[:3].sum(), points)
    mapped = torch.func.vmap(torch.func.grad(lambda point: network(point[None])[0, 0]))(inside)
    torch.testing.assert_close(slopes[:3], mapped)
    jets = Partials(network.coordinates, ["u"], [partial("u", "y")])(network, inside)
    torch.testing.assert_close(slopes[:3, 1], jets[partial("u", "y")])
    exported = torch.export.export(network, (inside,)).module()
    torch.testing.assert_close(exported(inside)[:, 0], values[:3])
    assert exported(beyond)[:2].isnan().all()
    corrix("solve", "plate.toml", "--steps=1", "--out=other", "--set=k=[3, 4]")
    assert "overlap" in corrix("compare", "run", "other", code=2).err
