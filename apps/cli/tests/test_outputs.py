"""What an engineer takes away: shown definitions, histories, pictures and exports."""

import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from matplotlib.collections import LineCollection
from scripted_method import ScriptedRun

import corrix as api
from corrix.report.surface import EYES, Surface
from corrix.report.views import views
from io_archive import read_csv, read_series
from pde_core import Assessment, Companion, make_problem

PLATE = """
fields = ["T"]
equations = ["lap(T) = 4"]
show = ["q", "loss"]
definitions = { q = "-grad(T)", loss = "dot(q, q)" }
domain = { x = [-1, 1], y = [-1, 1], region = "box - hole" }
shapes = { hole = { center = [0, 0], radius = 0.45 } }
conditions = { boundary = "T = x^2 + y^2" }
"""


@pytest.fixture
def plate(scripted, no_pictures):
    Path("plate.toml").write_text(PLATE)
    scripted(problem="plate.toml", answer={"T": "x^2 + y^2"})
    return api.load("run")


def test_eval_and_python_give_what_is_shown_beside_the_fields(corrix, plate):
    Path("points.csv").write_text("x,y\n1,0.5\n")
    out = corrix("eval", "run", "--points=points.csv", "--expr=loss", "--expr=2*T").out
    assert out == "x,y,T,q.x,q.y,loss,2*T\n1,0.5,1.25,-2,-1,5,2.5\n"
    with pytest.warns(match="outside"):
        found = plate.evaluate([[1, 0.5], [0, 0]], "2*T")
    assert [*found] == ["T", "q.x", "q.y", "loss", "2*T"]
    np.testing.assert_equal(found["loss"], [5, np.nan])


def test_an_export_has_what_is_shown_and_warns_of_cells_that_miss_the_region(corrix, plate):
    assert "warning" not in corrix("export", "run", "--cells=20x20").err
    table = read_csv(Path("run/export/solution.csv").read_bytes())
    np.testing.assert_allclose(table["loss"], 4 * table["T"])
    (frame,) = read_series(Path("run/export/solution.pvd"))
    assert frame.fields["q"][-1, 0].tolist() == [-2, 2, 0] and np.isnan(frame.fields["T"][10, 10])
    assert "the cells hold 119% of the region" in corrix("export", "run", "--cells=1x1").err


def test_an_outline_lies_on_the_boundary_and_the_scale_reaches_its_values(plate):
    problem, solution = plate.computation.pinned()
    (view,) = views(problem, solution, 400)
    np.testing.assert_allclose(np.hypot(*np.concatenate(view.outside).T), 0.45, atol=1e-4)
    values = view.values(problem, solution, [problem.parse("T")])
    assert np.nanmin(values) == pytest.approx(0.45**2, abs=1e-4)


def test_the_streamlines_of_a_radial_flux_are_rays(plate):
    panels = {panel.get_title(): panel for panel in plate.plot().axes if panel.get_title()}
    assert [*panels] == ["T", "|q|", "loss"]
    (lines,) = (each for each in panels["|q|"].collections if isinstance(each, LineCollection))
    assert len(lines.get_segments()) > 10
    for line in lines.get_segments():
        assert np.ptp(line / np.linalg.norm(line, axis=1, keepdims=True), axis=0).max() < 1e-2


@pytest.mark.parametrize("eye", EYES)
def test_a_surface_shows_the_near_side_of_a_ball_without_gaps(eye):
    ball = {"domain": {"region": "b"}, "shapes": {"b": {"center": [0, 0, 0], "radius": 2}}}
    keys = {"fields": ["u"], "equations": ["lap(u) = 1"], "conditions": {"boundary": "u = 0"}}
    surface = Surface.of(make_problem(ball | keys).domain, eye)
    np.testing.assert_allclose(np.linalg.norm(surface.points, axis=1), 2)
    assert (surface.points @ surface.frame[2]).min() > -0.2
    rows = np.flatnonzero(surface.seen.any(1))
    assert surface.seen.sum() == pytest.approx(np.pi * len(rows) ** 2 / 4, rel=0.01)
    off_centre = np.hypot(*(np.indices(surface.seen.shape) - rows.mean()))
    assert surface.seen[off_centre < len(rows) / 2 - 2].all()


def test_a_history_is_written_drawn_and_removed_with_its_run(corrix, scripted):
    heat = '--set=quantities.heat={ integral = "u", history = true }'
    scripted(heat)
    header, *rows = Path("run/quantities.csv").read_text().splitlines()
    t, values, _ = np.loadtxt(rows, delimiter=",").T
    assert header == "t,heat,error(heat)" and Path("run/quantities.png").exists()
    np.testing.assert_allclose(values, 2 / np.pi * np.exp(-0.1 * np.pi**2 * t))
    assert np.array_equal(api.load("run").histories["heat"], values)
    api.load("run").computation.folder.clear()
    assert not list(Path("run").glob("quantities.*"))


def test_showing_a_finished_run_imports_no_torch(scripted, no_pictures):
    scripted(estimate=1e-3)
    program = (
        "import sys; from corrix.commands.cli import run; run(['show', 'run']);"
        "print(sorted({'torch', 'sympy', 'numpy'} & sys.modules.keys()))"
    )
    out = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True).stdout
    assert "verdict: trusted" in out and out.endswith("[]\n")


def test_a_material_s_outline_is_drawn_in_every_map(corrix, scripted, monkeypatch):
    def with_companion(run):
        return Assessment(1e-3, companions=(Companion(run),))

    monkeypatch.setattr(ScriptedRun, "assess", with_companion)
    scripted(problem="fibre", answer={"T": "x"})
    assert "could not be drawn" not in Path("run/report.html").read_text(encoding="utf-8")
    (outline,) = api.load("run").plot("T").axes[0].collections
    np.testing.assert_allclose(np.hypot(*np.vstack(outline.get_segments()).T), 0.4, atol=1e-3)
