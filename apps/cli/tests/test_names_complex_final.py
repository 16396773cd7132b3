"""Named coordinates, complex fields and `final`, from the file to every output."""

import re
from pathlib import Path

import numpy as np
import pytest
import torch
from scipy.special import jv, ndtr

from corrix import simulate, solve
from corrix.runs.sources import Source
from io_archive import read_csv
from pde_core import ProblemError, Stream, evaluate
from pde_core.terms import substituted

DOCS = Path(__file__).parents[3] / "docs"


def examples(page):
    if not (DOCS / page).exists():
        pytest.skip("the manual is not beside this package")
    return re.findall(r"```toml\n(.*?)```", (DOCS / page).read_text(encoding="utf-8"), re.DOTALL)


@pytest.mark.parametrize("method", ["solve", "simulate"])
def test_the_manual_s_call_has_its_price_in_every_output(corrix, summary, no_pictures, method):
    Path("call.toml").write_text(examples("coordinates.md")[0])
    Path("points.csv").write_text("t,S\n0,100\n1,130\n")
    price = 100 * ndtr(0.35) - 100 * np.exp(-0.05) * ndtr(0.15)
    corrix(method, "call.toml", "--out=run")
    assert summary("run")["verdict"] == "trusted"
    assert summary("run")["quantities"]["price"] == pytest.approx(price, rel=1e-3)
    found = read_csv(corrix("eval", "run", "--points=points.csv", "--expr=V_t").out.encode())
    assert [*found] == ["S", "t", "V", "V_t"]
    assert found["V"] == pytest.approx([price, 30], rel=1e-3)
    assert found["V_t"][0] == pytest.approx(-6.414, rel=1e-2)
    corrix("export", "run", "--cells=4", "--frames=2")
    exported = read_csv(Path("run/export/solution.csv").read_bytes())
    assert exported["V"][exported["S"] == 200] == pytest.approx([104.877, 100], rel=1e-3)


@pytest.mark.parametrize("method", [solve, simulate])
def test_the_manual_s_eddy_currents_are_those_of_bessel_functions(tmp_path, method):
    (file := tmp_path / "rod.toml").write_text(examples("complex-fields.md")[0])
    mu, sigma, radius = 4e-7 * np.pi, 5.8e7, 0.01
    k = np.sqrt(-2j * np.pi * 1e4 * mu * sigma)
    flux = 2000 * np.pi * mu * radius * jv(1, k * radius) / jv(0, k * radius) / k
    result = method(file, False)
    assert (result.coordinates, result.fields) == (("r",), ("re(H)", "im(H)"))
    true = {"loss": -np.pi * 1e7 * flux.imag, "re(flux)": flux.real, "im(flux)": flux.imag}
    assert result.quantities == pytest.approx(true, rel=1e-3)


def test_the_manual_s_ten_dimensions_have_their_exact_solution():
    problem = Source(examples("coordinates.md")[1]).read({})
    residual = substituted(problem.equations[0].residual, problem.exact)
    assert evaluate(problem, [residual], problem.domain.interior(8, Stream(0))).abs().max() < 1e-12


def test_simulate_refuses_four_dimensions_by_name():
    keys = {"fields": "u", "equations": "lap(u) = 1", "conditions": {"boundary": "u = 0"}}
    with pytest.raises(ProblemError, match=r"more than three space dimensions.*corrix solve"):
        simulate(keys, domain=dict.fromkeys("abcd", (0, 1)))


def test_five_dimensions_are_exported_as_a_slice(corrix, scripted, no_pictures):
    Path("five.toml").write_text(
        'fields = "u"\nequations = "lap(u) = 0"\n[conditions]\nboundary = "u = b + c*e"\n'
        "[domain]\n" + "".join(f"{name} = [0, 1]\n" for name in "abcde")
    )
    scripted(problem="five.toml", answer={"u": "b + c*e"})
    corrix("export", "run", "--cells=2", "--set=b=1")
    table = read_csv(Path("run/export/solution.csv").read_bytes())
    assert [len({*table[name]}) for name in "abcde"] == [3, 1, 3, 3, 1]
    assert table["u"] == pytest.approx(1 + table["c"] / 2)


def test_a_part_of_a_quantity_may_be_a_zero_beside_the_other():
    result = simulate(
        fields="p",
        complex="p",
        equations="p_xx + pi^2*(1 + i/10)*p = sin(pi*x)",
        domain={"x": (0, 1)},
        conditions={"boundary": "p = 0"},
        quantities={"top": {"value": "p", "at": [0.5]}},
    )
    assert result.verdict == "trusted"
    assert result.quantities == pytest.approx({"re(top)": 0, "im(top)": -10 / np.pi**2}, abs=1e-3)


def test_a_wave_between_walls_is_stepped_implicitly():
    mode = "sin(pi*s)*exp(-i*pi^2*t)"
    result = simulate(
        fields="psi",
        complex="psi",
        equations="i*psi_t = -psi_ss",
        domain={"s": (0, 1), "t": (0, 0.5)},
        conditions={"initial, boundary": f"psi = {mode}"},
        exact={"psi": mode},
    )
    assert "Radau" in result.summary["solver"]
    assert max(result.summary["error"].values()) < 1e-3


def test_a_network_that_ran_backwards_is_differentiable_in_the_file_s_time():
    keys = {"fields": "P", "equations": "P_t = P^2 - 1", "domain": {"t": (1, 3)}}
    result = solve(keys, conditions={"final": "P = 0"})
    times = torch.tensor([[1.0], [2.5]], dtype=torch.float64, requires_grad=True)
    (slopes,) = torch.autograd.grad(result(times).sum(), times)
    assert torch.allclose(slopes, -(torch.cosh(3 - times) ** -2), atol=1e-5)


def test_an_optimal_control_starts_one_field_and_ends_the_other():
    result = solve(
        fields=["y", "p"],
        equations=["y_t = -p", "p_t = -y"],
        domain={"t": (0, 2)},
        conditions={"initial": "y = 1", "final": "p = 0"},
    )
    assert result([[0.0]])[0] == pytest.approx([1, np.tanh(2)])


@pytest.mark.parametrize(
    "text",
    [
        "r [mm],re(H),im(H)\n5,1,2\n",
        "R,RE(H),Im(H)\nmm,A/m,A/m\n5,1,2\n",
        "r\uff08mm\uff09,re\uff08H\uff09 [A/m],im(H)\n5,1,2\n",
        "% Length unit: mm\n% r  re(H)  im(H)\n5  1  2\n",
    ],
)
def test_data_has_the_file_s_names_and_its_units(text):
    file = f'units = "SI"\n{examples("complex-fields.md")[0]}[data]\nfiles = ["probes.csv"]'
    data = Source(file, {"probes.csv": text.encode()}).read({}).data
    found = {each.field: (each.points.item(), each.values.item()) for each in data}
    assert found == {"re(H)": (0.005, 1), "im(H)": (0.005, 2)}
