"""The rules of Scale-PINN, as a whole run on a problem file keeps them."""

import copy
import math

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from training_cases import CAVITY, HEAT, LID, LINE, MOMENTUM, SQUARE, TIME, finish, start, text

from pde_core import compiling
from pde_core.derivatives import derivatives
from pde_core.errors import Diverged, ProblemError
from pde_core.jets.channels import Laplacian

RAW = {
    "optimizer": "adam",
    "steps": 9,
    "points": 32,
    "scale": False,
    "precision": "float64",
    "layer": 0,
    "warmup": 0,
}
GIVEN = {"tau": 0.2, "tau_alpha": 4}


def terms_after_two_steps(file, device, **correction):
    """The next step's diagnostics, batch, and the derivatives of both iterates on that batch."""
    run = start(file, correction=GIVEN | correction, device=str(device), **RAW)
    run.step()
    before = copy.deepcopy(run.stage.objective.ansatz)
    run.step()
    batch, space = run.stage.draw(run.steps), len(run.plan.problem.domain.space)
    wanted = [(), (0,), (1,), Laplacian(tuple(range(space)))]
    now = copy.deepcopy(run.stage.objective.ansatz)
    jets = [[*derivatives(f, batch[0]["points"], wanted).values()] for f in (now, before)]
    return run.step(), batch, now, *jets


def agrees(row, residual, term):
    expected = [r.square().sum(1).mean().item() for r in (residual, residual + term)]
    expected.append(term.square().mean().sqrt().item())
    found = [row[name] for name in ("physical_mse", "corrected_mse", "correction_rms")]
    return found == pytest.approx(expected, rel=1e-9)


def test_equations_are_corrected_on_the_same_points_and_conditions_are_not(device):
    row, batch, network, now, before = terms_after_two_steps(HEAT, device, gamma=0.7)
    residual = now[2] - 0.1 * now[3]
    term = (now[0] - before[0]) / 0.2 - 0.7 / 4 * (now[3] - before[3])
    assert agrees(row, residual, term)
    initial, walls = (sample["points"] for sample in batch[1:])
    misfits = network(initial)[:, 0] - torch.sin(math.pi * initial[:, 0]), network(walls)
    conditions = sum(10 * misfit.square().mean().item() for misfit in misfits)
    assert row["loss"] == pytest.approx(row["corrected_mse"] + conditions)


def test_flow_pairs_velocities_with_momentum_and_pressure_with_continuity(device):
    row, _, _, (f, fx, fy, lap), before = terms_after_two_steps(CAVITY, device)
    push = torch.stack([fx[:, 2], fy[:, 2]], 1)
    momentum = (f[:, :1] * fx + f[:, 1:2] * fy - 0.01 * lap)[:, :2] + push
    residual = torch.cat([momentum, fx[:, :1] + fy[:, 1:2]], 1)
    term = (f - before[0]) / 0.2 - f.new_tensor([0.01, 0.01, 0]) / 4 * (lap - before[3])
    assert agrees(row, residual, term)


def test_temperature_and_concentrations_take_their_own_diffusivity():
    carried = ["4*(u*T_x + v*T_y) = lap(T)", "lap(c)/8 = u*c_x + v*c_y"]
    rest = LID.replace('"u = 0"', '"u = 0", "T = x", "c = y"').replace('1",', "1\", 'T=x', 'c=y',")
    run = start(text("uvpTc", [*carried, *MOMENTUM, "u_x + v_y = 0"], SQUARE, rest))
    expected = {"T": 0.25, "c": 0.125, "u": 0.01, "v": 0.01, "p": 0}
    assert run.plan.correction.gamma == pytest.approx(expected)


@settings(max_examples=5)
@given(
    st.permutations(range(3)),
    st.lists(st.sampled_from([1, -1, 1000, -1e-3]), min_size=3, max_size=3),
    st.booleans(),
)
def test_order_sides_and_factors_of_equations_change_nothing(device, order, factors, scale):
    sides = [equation.split("=") for equation in (*MOMENTUM, "u_x + v_y = 0")]
    changed = [f"{k}*({b}) = {k}*({a})" for k, (a, b) in zip(factors, sides, strict=True)]
    runs = [
        start(file, device=str(device), **RAW | {"scale": scale})
        for file in (CAVITY, text("uvp", [changed[n] for n in order], SQUARE, LID))
    ]
    for _ in range(3):
        assert runs[1].step() == pytest.approx(runs[0].step(), rel=1e-7)


@pytest.mark.parametrize("equation", ["u_xx = 1", "1 = 1000*u_xx", "u_xxxx = 1", "-u_xxxx = 1"])
def test_a_steady_residual_is_oriented_to_relax(equation):
    run = start(text("u", [equation], LINE, 'boundary = ["u = 0", "u_x = 0"]'))
    problem, (pair,) = run.plan.problem, run.plan.pairs
    oriented = problem.equations[0].residual / pair.lead
    growth = oriented.diff(problem.parse("u_xx")) - oriented.diff(problem.parse("u_xxxx"))
    assert growth < 0


WALLS = 'boundary = ["s = 0", "w = 1"]'
VORTICITY = text("sw", ["s_y*w_x - s_x*w_y = lap(w)", "lap(s) = -w"], SQUARE, WALLS)
ALTERED = CAVITY.replace("u_x + v_y = 0", "u_x + 2*v_y = u")


@pytest.mark.parametrize("file", [VORTICITY, ALTERED])
def test_without_a_rule_a_correction_is_refused_or_left_out_and_said(file):
    with pytest.raises(ProblemError, match=r"\[correction\] pairs"):
        start(file, correction={"tau": 0.1})
    run = start(file, **RAW)
    assert "without the correction" in " ".join(run.choices)
    assert [run.step()["correction_rms"] for _ in range(2)] == [0, 0]


def test_given_pairs_are_used():
    run = start(VORTICITY, correction={"pairs": ["w", "-s"]}, **RAW)
    assert run.plan.correction.gamma == {"w": 1, "s": 1}
    assert [run.step()["correction_rms"] > 0 for _ in range(2)] == [False, True]


def test_a_given_gamma_does_not_follow_the_viscosity_and_both_are_said():
    thick = CAVITY.replace("nu = 0.01", "nu = 0.04")
    assert start(thick).plan.correction.gamma["u"] == pytest.approx(0.04)
    said = " ".join(start(thick, correction={"gamma": 0.01}).choices)
    assert "u: γ = 0.01, diffusivity 0.04" in said


def test_strength_zero_trains_on_the_physical_residual_at_the_same_points():
    off, on = (start(HEAT, correction={"strength": s}, **RAW) for s in (0, 1))
    torch.testing.assert_close(off.stage.draw(5), on.stage.draw(5), rtol=0, atol=0)
    rows = [off.step() for _ in range(3)]
    assert all(row["corrected_mse"] == row["physical_mse"] for row in rows)
    assert on.step()["loss"] == rows[0]["loss"]
    assert on.step()["loss"] != rows[1]["loss"]


@pytest.mark.parametrize(("sampling", "same"), [("fresh", False), ("fixed", True)])
def test_points_are_fresh_or_fixed(sampling, same):
    stage = start(HEAT, sampling=sampling, **RAW).stage
    for first, second in zip(stage.draw(0), stage.draw(1), strict=True):
        assert torch.equal(first["points"], second["points"]) == same


def test_the_rate_warms_up_and_decays_as_a_cosine():
    rows = finish(start(HEAT, rate=0.1, **RAW | {"steps": 8, "warmup": 2}))
    expected = [0.05 * (1 + math.cos(math.pi * n / 8)) * min((n + 1) / 2, 1) for n in range(8)]
    assert [row["rate"] for row in rows] == pytest.approx(expected, abs=1e-9)


def test_each_named_weight_multiplies_its_own_loss():
    def loss(**weights):
        return start(CAVITY, weights={"equations": 0, "boundary": 0} | weights, **RAW).step()[
            "loss"
        ]

    lid, walls, inside = loss(y_max=1), loss(boundary=1, y_max=0), loss(equations=1)
    assert min(lid, walls, inside) > 0
    assert loss(y_max=2, boundary=3, equations=5) == pytest.approx(2 * lid + 3 * walls + 5 * inside)
    with pytest.raises(ProblemError, match="Did you mean 'y_max'"):
        loss(ymax=1)


def test_the_lid_is_sharp_corners_are_never_sampled_and_pressure_has_one_gauge():
    run = start(CAVITY, lattice=4, cluster=0, **RAW)
    for step in range(20):
        points = torch.cat([sample["points"] for sample in run.stage.draw(step)])
        assert ((points == 0) | (points == 1)).sum(1).max() == 1
    probes = torch.tensor([[1e-3, 1], [0, 0.999], [0.5, 0.5], [0.2, 0.5]], dtype=torch.float64)
    fields = start(CAVITY).solution()(probes)
    assert fields[:2, 0].tolist() == pytest.approx([1, 0], abs=1e-6)
    assert fields[2, 2].item() == pytest.approx(0, abs=1e-14)
    assert fields[3, 2].abs() > 1e-6
    outflow = start(CAVITY.replace("y_max =", 'x_max = "p = 3"\ny_max ='))
    assert outflow.solution()(probes)[2, 2].abs() > 1


def test_divergence_keeps_the_last_good_state():
    run = start(HEAT, rate=1e12, **RAW | {"precision": "float32"})
    run.step()
    before = run.state_dict()
    with pytest.raises(Diverged):
        run.step()
    assert run.steps == 1
    torch.testing.assert_close(run.state_dict()["network"], before["network"], rtol=0, atol=0)


PHASES = {
    "optimizer": ["adam", "soap", "gauss-newton"],
    "points": [32, 32, 48],
    "steps": 18,
    "windows": 2,
    "follow": 0.5,
}


@pytest.mark.parametrize(
    ("training", "stops"),
    [(PHASES, [0, 2, 3, 5, 8, 9, 10, 17]), ({"steps": 130, "target": 1e-6}, [1, 17, 90])],
)
def test_a_run_resumes_exactly_from_any_phase_and_window(device, training, stops):
    unbroken, states = start(HEAT, device=str(device), **training), []
    while not unbroken.done:
        states.append(copy.deepcopy(unbroken.state_dict()))
        unbroken.step()
    assert len(unbroken.finished) > 1
    rtol, atol = (0, 0) if device.type == "cpu" else (1e-5, 1e-7)
    for stop in stops:
        resumed = start(HEAT, device=str(device), **training)
        resumed.load_state_dict(states[stop])
        finish(resumed)
        ends = [run.solution().state_dict() for run in (resumed, unbroken)]
        torch.testing.assert_close(*ends, rtol=rtol, atol=atol)
        assert resumed.assess().estimated_error == pytest.approx(unbroken.assess().estimated_error)


@pytest.mark.parametrize("optimizer", ["adam", "gauss-newton"])
def test_a_state_without_its_previous_iterate_is_refused(optimizer):
    run = start(HEAT, optimizer=optimizer)
    run.step()
    state = run.state_dict()
    del state["stage"].get("lag", state["stage"])["previous"]
    with pytest.raises(ProblemError, match="previous iterate"):
        run.load_state_dict(state)


def test_the_previous_iterate_restarts_with_each_window_and_phase():
    rows = finish(start(HEAT, **PHASES))
    assert [row["correction_rms"] < 1e-7 for row in rows] == [True, False, False] * 6
    assert [row["window"] for row in rows] == [0.5] * 9 + [1] * 9


@pytest.mark.skipif(not compiling.available(), reason="there is no C++ compiler")
def test_a_compiled_step_matches_the_eager_one_and_serves_other_coefficients(tmp_path, monkeypatch):
    monkeypatch.setenv("CORRIX_CACHE", str(tmp_path))
    network = {"features": 64, "hidden": [64], "trunk": "branched"}
    for file in (HEAT, HEAT.replace("0.1*", "0.3*")):
        runs = [start(file, network, optimizer="adam", compile=flag) for flag in (False, True)]
        for _ in range(2):
            assert runs[1].step() == pytest.approx(runs[0].step(), rel=1e-3, abs=1e-6)
        gradients = [run.stage.weights.grad for run in runs]
        assert (gradients[1] - gradients[0]).norm() < 1e-3 * gradients[0].norm()
    assert len(list(tmp_path.iterdir())) == 1


def test_a_run_ends_when_its_clock_does():
    run, rates = start(HEAT, **RAW | {"steps": 1000}), []
    while not run.done:
        rates.append(run.step(len(rates) / 50)["rate"])
    assert 25 < len(rates) <= 51
    assert rates[-1] < rates[0] / 10


def test_gauss_newton_lags_by_one_step():
    run = start(HEAT)
    for _ in range(3):
        before = run.stage.weights.clone()
        run.step()
        assert torch.equal(run.stage.previous_iterate, before)
        assert not torch.equal(run.stage.weights, before)


def test_points_follow_the_residual_and_both_iterates_see_them():
    spike = text("u", ["u_xx = 1e4*exp(-((x - 0.7)/0.02)^2)"], LINE, 'boundary = "u = 0"')
    runs = [start(spike, follow=share, points=200) for share in (0, 0.8)]
    near = [((run.stage.draw(0)[0]["points"] - 0.7).abs() < 0.05).double().mean() for run in runs]
    assert near[0] < 0.12 < 0.4 < near[1]
    assert runs[1].step()["correction_rms"] == 0


class Files:
    def table(self, name):
        return {"X": np.array([0.1, 0.2, 0.3, 0.4]), "t": np.array([0.1, 0.4, 0.6, 0.9])}


@pytest.mark.parametrize("follow", [0, 0.5])
def test_imported_points_are_drawn_from_within_the_window(follow):
    run = start(HEAT, loader=Files(), points_file="points.csv", windows=2, follow=follow)
    assert run.stage.draw(0)[0]["points"].unique(dim=0).tolist() == [[0.1, 0.1], [0.2, 0.4]]


def test_built_in_conditions_hold_for_both_iterates_and_leave_the_loss():
    run = start(HEAT, exact=["initial", "walls"], **RAW)
    rows = [run.step() for _ in range(3)]
    assert rows[-1]["loss"] == pytest.approx(rows[-1]["corrected_mse"])
    points = torch.tensor([[0.5, 0], [0, 0.3], [1, 0.8]], dtype=torch.float64)
    for weights in (run.stage.weights, run.stage.previous_iterate):
        values = run.stage.objective.flat.at(weights)(points)[:, 0]
        assert values.tolist() == pytest.approx([1, 0, 0], abs=1e-12)


KINKED = text("u", ["u_t = u_xx"], LINE + TIME + 'periodic = ["x"]', 'initial = "u = x*(1 - x)"')


@pytest.mark.parametrize(
    ("file", "training", "cause"),
    [
        (HEAT, {"exact": ["initial"], "windows": 2}, "needs windows = 1"),
        (HEAT, {"follow": 0.5, "sampling": "fixed"}, "cannot follow"),
        (HEAT, {"optimizer": "adam", "windows": 0}, "only Gauss-Newton"),
        (HEAT, {"optimizer": ["adam", "soap"], "shares": [1]}, "as many shares"),
        (HEAT, {"stepz": 1}, "Did you mean 'steps'"),
        (HEAT, {"steps": 1.5}, "whole number"),
        (HEAT, {"device": "tpu"}, "neither cpu nor"),
        (KINKED, {"exact": ["initial"]}, "have a kink"),
        (CAVITY, {"windows": 2}, "no time to march"),
        (CAVITY, {"exact": ["walls"], "layer": 0}, "disagree where sides meet"),
    ],
)
def test_a_combination_with_no_rule_is_refused(file, training, cause):
    with pytest.raises(ProblemError, match=cause):
        start(file, **training)
