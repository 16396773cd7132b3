from pathlib import Path

import numpy as np
import pytest
import torch

from corrix.bundled import example
from corrix.methods.simulate import FrameFolder
from inc_hybrid import Testbed
from inc_hybrid.hybrid.corrected_solver import CorrectedSolver
from inc_hybrid.hybrid.stopwatch import Stopwatch
from pde_core import compiling, read_problem
from pde_solvers import stepping

WAVE = """
fields = ["u"]
equations = ["u_t + u*u_x = nu*u_xx"]
definitions = { nu = 0.2 }
domain = { x = [0, "2*pi"], t = [0, 0.5], periodic = ["x"] }
conditions = { initial = "u = sin(x)" }

[hybrid]
cells = 16
dt = 0.05
order = 1
trajectories = 4
unroll = 2
width = 4
depth = 1
"""
CENTRES = (np.arange(32) + 0.5) * np.pi / 16


@pytest.fixture
def train(corrix, no_pictures):
    Path("wave.toml").write_text(WAVE)
    return lambda *more, code=0: corrix(
        "hybrid", "train", "wave.toml", "--out=net", "--steps=25", *more, code=code
    )


def test_train_compare_and_run_from_a_start_of_ones_own(corrix, train, summary):
    train('--set=hybrid.modes=["indirect", "direct"]')
    assert "order 4" in corrix("hybrid", "compare", "net").out
    errors = summary("net")["rollout_mse"]
    assert errors["indirect"] < errors["none"] and "direct" in errors
    assert Path("net/comparison.png").read_bytes().startswith(b"\x89PNG")

    np.save("start.npy", 0.9 * np.sin(CENTRES))
    corrix("hybrid", "run", "net", "--start=start.npy", "--until=0.8", "--out=later")
    assert summary("later")["verdict"] == "trusted"
    Path("net").rename("gone")
    Path("points.csv").write_text("x,t\n1,0\n1,0.77\n")
    rows = corrix("eval", "later", "--points=points.csv").out.split()
    assert float(rows[1].split(",")[2]) == pytest.approx(0.9 * np.sin(1))


@pytest.mark.parametrize(
    ("argument", "cause"),
    [("--set=nu=0.3", "equations"), ("--start=wave.toml", ".npy"), ("--until=-1", "--until")],
)
def test_run_refuses_what_does_not_fit_and_leaves_nothing(corrix, train, argument, cause):
    train("--steps=1")
    assert cause in corrix("hybrid", "run", "net", argument, code=2).err
    assert not Path("runs").exists()


def test_a_users_trajectories_are_what_is_learned(corrix, train):
    np.savez("flat.npz", np.ones((5, 11, 32)))
    assert "shape" in train("--data=flat.npz", code=2).err
    # They stand still, which the plain solver would not.
    states = np.sin(CENTRES + np.linspace(0, 6, 10)[:, None, None, None]).repeat(11, 1)
    np.savez("still.npz", states)
    train("--data=still.npz", "--steps=80", "--set=hybrid.rate=0.03")
    Path("points.csv").write_text("x,t\n1,0.5\n")
    row = corrix("eval", "net", "--points=points.csv").out.split()[1]
    assert float(row.split(",")[2]) == pytest.approx(np.sin(1), abs=0.03)


def test_noise_reports_a_ratio_near_one_over_the_step(corrix):
    Path("wave.toml").write_text(WAVE)
    rows = [line.split() for line in corrix("hybrid", "noise", "wave.toml").out.splitlines()[2:6]]
    assert [float(row[0]) * float(row[1]) for row in rows] == pytest.approx([1] * 4, abs=0.15)


def test_a_paraview_series_and_an_earlier_run_serve_as_data(corrix, train):
    Path("wave.toml").write_text(WAVE)
    corrix("simulate", "wave.toml", "--set=domain.t=[0, 1]", "--out=grid")
    corrix("export", "grid", "--frames=41", "--cells=64")
    train("--data=grid/export/solution.pvd")
    data = FrameFolder(Path("net/frames"))["data"]
    assert data.shape == (5, 4, 1, 16)
    assert data[0, 0, 0].numpy() == pytest.approx(
        np.sin((np.arange(16) + 0.5) * np.pi / 8), abs=1e-4
    )

    again = "hybrid", "train", "wave.toml", "--steps=2", "--data=net"
    corrix(*again, "--set=hybrid.network=fno", "--out=other")
    assert FrameFolder(Path("other/frames"))["data"].equal(data)
    assert "other equations" in corrix(*again, "--set=nu=0.3", code=2).err
    corrix("hybrid", "run", "net", "--start=grid/export/solution.pvd", "--out=later")
    corrix("export", "grid", "--frames=8")
    assert "must divide" in train("--data=grid/export/solution.pvd", "--overwrite", code=2).err


RANGE = "--set=parameters.nu=[0.1, 0.3]"


def test_a_corrector_runs_and_is_compared_at_any_value_in_its_range(corrix, train, summary):
    train(RANGE, "--set=hybrid.batch=4")
    assert summary("net")["shown_at"] == {"nu": pytest.approx(0.2)}
    Path("points.csv").write_text("x,t,NU\n1,0.5,0.28\n")
    assert "is at nu = 0.2." in corrix("eval", "net", "--points=points.csv", code=2).err
    assert "is at nu = 0.2." in corrix("export", "net", "--set=nu=0.28", code=2).err
    corrix("hybrid", "run", "net", "--set=nu=0.28", "--out=thick")
    corrix("simulate", "wave.toml", "--set=nu=0.28", "--out=grid")
    found, true = (
        float(corrix("eval", name, "--points=points.csv").out.split(",")[-1])
        for name in ("thick", "grid")
    )
    assert summary("thick")["verdict"] == "trusted" and found == pytest.approx(true, abs=0.005)
    corrix("hybrid", "run", "net", "--set=nu=0.11", "--start=thick", "--out=thin")
    assert FrameFolder(Path("thin/frames"))["frame-0"].numpy() == pytest.approx(
        FrameFolder(Path("thick/frames"))["frame-10"].numpy()
    )

    said = corrix("hybrid", "compare", "net", "--set=nu=0.15", "--starts=2").out
    assert summary("net")["test_values"] == [{"nu": 0.15}]
    assert summary("net")["payoff"]["rollout_mse"]["indirect"]["finding"] in said
    for command in ("run", "compare"):
        assert "0.1 to 0.3" in corrix("hybrid", command, "net", "--set=nu=0.31", code=2).err
    wider = "--set=parameters.nu=[0.1, 0.9]"
    assert "parameters" in corrix("hybrid", "run", "net", wider, code=2).err
    np.savez("states.npz", np.ones((5, 11, 1, 32)))
    assert "unknown" in train(RANGE, "--data=states.npz", "--overwrite", code=2).err


def test_a_run_repeats_that_a_plain_solver_wins(corrix, train, monkeypatch):
    def advance(watch, stepper, state, time, steps):
        watch.seconds += 5 if isinstance(stepper, CorrectedSolver) else 1
        return stepping.advance(stepper, state, time, steps)

    monkeypatch.setattr(Stopwatch, "advance", advance)
    train()
    assert "A plain solver wins" in corrix("hybrid", "compare", "net", "--starts=2").out
    assert "as accurate is 'order" in corrix("hybrid", "run", "net").err


def test_noise_takes_finite_amplitudes(corrix):
    Path("wave.toml").write_text(WAVE)
    last = corrix("hybrid", "noise", "wave.toml", "--amplitude=5").out.splitlines()[-1]
    assert last.count("blows up") == 1
    assert "above 0" in corrix("hybrid", "noise", "wave.toml", "--amplitude=-1", code=2).err


@pytest.mark.skipif(not compiling.available(), reason="there is no C++ compiler")
@pytest.mark.filterwarnings("error::pde_core.compiling.NotCompiled")
@torch.no_grad()
def test_a_library_of_many_stages_keeps_its_arrays_apart():
    """Smaller steps come out right even where Inductor lends one array out twice."""
    sets = {
        "hybrid.substeps": "2",
        "hybrid.dt": "0.2",
        "hybrid.network": "cnn",
        "hybrid.depth": "1",
    }
    testbed = Testbed(read_problem(example("vortex-street"), sets)).at({"Re": 500, "height": 1.5})
    start = testbed.family.initial(testbed.cells, testbed.options({}, None))
    found = CorrectedSolver(testbed, testbed.corrector(), "indirect", {})(start, 0.0)
    expected = testbed.changed(compile=False).coarse({})(start, 0.0)
    torch.testing.assert_close(found, expected, rtol=0, atol=1e-4)
