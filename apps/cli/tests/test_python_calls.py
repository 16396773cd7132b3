"""Problems as keywords, dicts and arrays, and what a call gives back."""

import copy
import pickle
import re
from pathlib import Path

import numpy as np
import pytest
import torch

import corrix as api
from pde_core import Diverged, ProblemError

PAGE = Path(__file__).parents[3] / "docs/python.md"
ROD = {
    "fields": ["u"],
    "equations": ["-u_xx = f"],
    "domain": {"x": (0, np.float32(1))},
    "conditions": {"boundary": "u = 0"},
    "tables": {"f": {"x": torch.tensor([0.0, 1.0]), "f": np.array([0, 6])}},
    "quantities": {"middle": {"value": "u", "at": np.array([0.5])}},
}


@pytest.fixture(autouse=True)
def _in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.mark.filterwarnings("ignore:The result is doubtful")
def test_the_examples_of_the_page_run_and_write_nothing():
    exec("\n".join(re.findall(r"```python\n(.*?)```", PAGE.read_text("utf-8"), re.DOTALL)), {})
    assert not [*Path().iterdir()]


def test_a_call_is_silent_and_the_same_with_or_without_a_folder(capfd, no_pictures):
    before = copy.deepcopy(ROD["domain"])
    result = api.simulate(ROD)
    assert capfd.readouterr() == ("", "") and result.folder is None and ROD["domain"] == before
    assert result.verdict == "trusted"
    assert abs(result.quantities["middle"] - 0.375) <= 3 * result.quantity_errors["middle"] + 1e-12
    api.simulate(ROD, "kept", quiet=True)
    assert capfd.readouterr() == ("", "")
    assert api.load("kept").summary | {"seconds": 0} == result.summary | {"seconds": 0}
    doubled = {"f": {"x": [0, 1], "f": [0, 12]}}
    again = api.simulate("kept/problem.toml", out=False, tables=doubled)
    assert again.quantities["middle"] == pytest.approx(0.75, rel=1e-3)
    assert [path.name for path in Path().iterdir()] == ["kept"]


def test_a_result_plots_and_shows_itself():
    result = api.simulate(ROD, title="<Rod>")
    figure = result.plot("u", "u_x", path="rod.png")
    x, slope = figure.axes[1].lines[0].get_data()
    assert slope == pytest.approx(1 - 3 * x**2, abs=0.01)
    assert Path("rod.png").read_bytes()[:4] == figure._repr_png_()[:4] == b"\x89PNG"
    assert re.search(r"middle = 0\.37\d* ±", repr(result))
    assert "&lt;Rod&gt;" in result._repr_html_() and "data:image/png" in result._repr_html_()
    with pytest.raises(ProblemError, match=r"shape \(n, 1\)"):
        result(np.zeros(3))


def test_a_result_starts_the_next_call():
    heat = {"fields": "u", "equations": "u_t = 0.1*u_xx", "domain": {"x": (0, 1), "t": (0, 0.5)}}
    first = api.simulate(heat, conditions={"initial": "u = sin(pi*x)", "boundary": "u = 0"})
    second = api.simulate(heat, conditions={"boundary": "u = 0"}, start=first)
    assert second([[0.5, 0.5]]).item() == pytest.approx(np.exp(-0.1 * np.pi**2), rel=2e-3)


def test_shapes_and_data_with_gaps_survive_the_run_folder(scripted, no_pictures):
    corners = np.array([[0, 0, 0], [1, 0, 0], [0, 1, 0], [0, 0, 1]]) / 3
    with pytest.warns(UserWarning, match="doubtful"):
        api.solve(
            out="run",
            fields=["u"],
            equations=["lap(u) = 0"],
            domain={"region": "part"},
            shapes={"part": {"stl": corners[[[0, 1, 2], [0, 1, 3], [0, 2, 3], [1, 2, 3]]]}},
            data={"x": [0.1, 0.2], "y": 0.01, "z": 0.01, "u": [np.nan, 1 / 3]},
            training={"answer": {"u": "0"}},
        )
    problem = api.load("run").computation.problem
    assert (
        problem.domain.volume == pytest.approx(1 / 162) and problem.domain.bounds["x"][1] == 1 / 3
    )
    assert problem.data[0].values.tolist() == [1 / 3]


def test_a_failure_without_a_folder_raises(scripted):
    with pytest.raises(Diverged, match=r"^The loss is NaN\.$"):
        api.solve(ROD, training={"diverge_at": 1})


@pytest.mark.filterwarnings("ignore:The result is doubtful")
def test_a_corrector_learns_from_an_array_and_its_roll_out_can_be_kept(no_pictures):
    wave = {
        "fields": ["u"],
        "equations": ["u_t = 0.5*u_xx"],
        "domain": {"x": (0, "2*pi"), "t": (0, 0.5), "periodic": ["x"]},
        "conditions": {"initial": "u = sin(x)"},
        "hybrid": {"cells": 16, "dt": 0.05, "unroll": 2, "width": 4, "depth": 1, "rate": 0.03},
    }
    centres = (np.arange(16) + 0.5) * np.pi / 8
    # They stand still, which the plain solver would not.
    states = np.sin(centres + np.linspace(0, 6, 10)[:, None, None, None]).repeat(11, 1)
    trained = api.hybrid.train(wave, data=states, steps=80)
    api.hybrid.run(trained, "later", start=torch.tensor(np.cos(centres)), quiet=True)
    assert api.load("later")([[0, 0.5]]).item() == pytest.approx(1, abs=0.05)
    with pytest.raises(ProblemError, match="not a run of"):
        api.hybrid.run(api.simulate(ROD))


@pytest.mark.filterwarnings("ignore:The result is doubtful")
def test_a_network_can_be_copied_and_pickled():
    network = api.solve(ROD, tables={"f": None}, definitions={"f": 1}, steps=1)
    for other in (copy.deepcopy(network), pickle.loads(pickle.dumps(network))):
        assert other([[0.3]]) == network([[0.3]]) and repr(other) == repr(network)
