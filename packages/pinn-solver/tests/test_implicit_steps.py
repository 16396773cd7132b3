"""The patchwork's steps in time, in a plane, on problems whose answers mathematics gives."""

import copy

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from affine_fourier import BoxFeatures, BoxTree
from pde_core.problem import read_problem
from pde_core.verdict.differences import error_against_exact
from pde_core.verdict.judgement import judge
from pinn_solver import PatchworkRun, is_patchwork, make_task, train
from pinn_solver.patchwork.timed import runge_kutta
from pinn_solver.patchwork.timed.bdf import schedule
from pinn_solver.patchwork.timed.instant import Frozen, Instant
from pinn_solver.patchwork.timed.lagrange import extrapolation, interpolation
from pinn_solver.patchwork.timed.stepping_plan import takes_steps


def problem(equations, conditions, more="", fields='"u"', domain="t = [0, 1]", target=1e-3):
    return read_problem(
        f"fields = [{fields}]\nequations = [{equations}]\n{more}\n"
        f"training.target = {target}\ntraining.effort = 2\n"
        f"[domain]\nx = [0, 1]\ny = [0, 1]\n{domain}\n[conditions]\n{conditions}"
    )


FRONT = (
    '"u_t = 0.05*lap(u) + u*(1 - u)*(1 + u)"',
    'initial = "u = U"\nboundary = "u = U"',
    'definitions.U = "0.5 - 0.5*tanh((0.6*x + 0.8*y)/sqrt(0.4) - 0.75*t - 0.5)"\nexact.u = "U"',
)
WAVE = (
    '"u_tt = lap(u) + U^3 - u^3"',
    'initial = ["u = 0", "u_t = sqrt(2)*pi*sin(pi*x)*sin(pi*y)"]\nboundary = "u = 0"',
    'definitions.U = "sin(pi*x)*sin(pi*y)*sin(sqrt(2)*pi*t)"\nexact.u = "U"',
)
EXACT = {
    "a nonlinear front": FRONT,
    "second order in time": WAVE,
    "a switch": (
        '"u_t = 0.1*lap(u) + where(t > 0.6, cos(pi*x), 0)"',
        'initial = "u = 300"\nboundary = "u_n = 0"',
        'exact.u = "300 + cos(pi*x)*(1 - exp(-0.1*pi^2*max(t - 0.6, 0)))/(0.1*pi^2)"',
    ),
    "a flow whose start has a divergence": (
        '"u_t + u*u_x + v*u_y + p_x = 0.02*lap(u)", "v_t + u*v_x + v*v_y + p_y = 0.02*lap(v)",'
        '"u_x + v_y = 0"',
        'initial = ["u = sin(2*pi*y) + 0.01*sin(2*pi*x)", "v = 0"]',
        'exact.u = "sin(2*pi*y)*exp(-0.08*pi^2*t)"',
        '"u", "v", "p"',
        't = [0, 1]\nperiodic = ["x", "y"]',
    ),
}


@pytest.mark.parametrize("kind", EXACT)
def test_the_steps_are_trusted_and_within_their_estimated_error(kind):
    posed = problem(*EXACT[kind])
    run = train(posed)
    verdict = judge(posed, run.solution(), run.assess())
    assert any("implicit steps" in said for said in run.choices)
    assert verdict.trusted
    assert error_against_exact(posed, run.solution())["u"] < min(3 * verdict.estimated_error, 1e-3)


@pytest.mark.parametrize(
    "equations",
    [
        '"u_t = 1e-3*lap(u) + 4e3*v", "v_t = 1e-3*lap(v) - 4e3*u"',
        '"u_t = 4e3*v_xx", "v_t = -4e3*u_xx"',
    ],
)
def test_the_first_steps_shorten_until_they_follow_a_fast_oscillation(equations):
    """Long implicit steps damp it to nothing, and then look converged."""
    walls = 'initial = ["u = cos(pi*x)", "v = 0"]\nboundary = ["u_n = 0", "v_n = 0"]'
    run = PatchworkRun(make_task(problem(equations, walls, fields='"u", "v"')))
    while not (solution := run.solution()).network.features.degree:
        run.step()
    assert solution.boxes[1, :, -1].max() < 2 * np.pi / 4e3


@pytest.mark.parametrize(("case", "every"), [(FRONT, 2), (WAVE, 3)])
def test_a_run_that_is_resumed_again_and_again_ends_on_the_same_bits(case, every, monkeypatch):
    monkeypatch.setattr("pinn_solver.patchwork.timed.stepping._PAUSE", 0.03)
    posed = problem(*case)
    whole, run = train(posed), PatchworkRun(make_task(posed))
    while not run.done:
        run.step()
        if run.steps % every == 0:
            state, run = copy.deepcopy(run.state_dict()), PatchworkRun(run.task)
            run.load_state_dict(state)
    assert (run.steps, run.budget.effort) == (whole.steps, whole.budget.effort)
    assert torch.equal(run.solution().network.weight, whole.solution().network.weight)


def test_a_run_that_is_out_of_time_ends_with_an_answer_for_all_times_that_torch_exports():
    run = PatchworkRun(make_task(problem(*FRONT)))
    run.step(1.0)
    solution, points = run.solution(), torch.rand(5, 3, generator=torch.Generator().manual_seed(0))
    assert run.done
    assert solution.boxes[1].amax(0).tolist() == [1, 1, 1]
    assert torch.equal(torch.export.export(solution, (points,)).module()(points), solution(points))


def test_a_faint_seed_grows_at_the_right_time_on_a_large_background():
    posed = problem(
        '"u_t = 30*(u - y)*(1 - (u - y))"',
        'initial = "u = y + 1e-6"',
        'exact.u = "y + 1/(1 + (1e6 - 1)*exp(-30*t))"',
        domain="t = [0, 0.6]",
    )
    run = train(posed)
    error = error_against_exact(posed, run.solution())["u"]
    assert error < min(3 * run.assess().estimated_error, 1e-2)


def test_a_start_that_jumps_on_a_circle_keeps_its_heat():
    start = 'initial = "u = where((x - 0.4)^2 + (y - 0.5)^2 < 0.04, 1, 0)"\nboundary = "u_n = 0"'
    frozen = Frozen(problem('"u_t = lap(u)"', start), {})
    tree = BoxTree.over([0, 0], [1, 1]).halved(np.ones((1, 2), bool))
    model = Instant(frozen, tree, BoxFeatures(2, 6), torch.ones(1, dtype=torch.float64))
    mean = model.statistics(model.first_state()[0])[0]
    assert float(mean) == pytest.approx(0.04 * np.pi, rel=1e-3)


def test_a_start_that_gives_no_field_outright_is_left_to_boxes_in_time():
    posed = problem('"u_t = lap(u)"', 'initial = "u + u^3 = x"\nboundary = "u_n = 0"')
    assert not takes_steps(posed)
    assert takes_steps(problem(*FRONT))
    assert is_patchwork(problem(*FRONT))


@pytest.mark.parametrize("order", [3, 4, 5])
def test_every_step_of_a_restart_has_the_same_leading_coefficient(order):
    times = schedule(order, True)
    for number in range(4, len(times)):
        assert (1 / (times[number] - times[1:number][-order:])).sum() == pytest.approx(1)


@given(st.lists(st.floats(0.2, 1), min_size=6, max_size=12), st.floats(0, 1))
@settings(deadline=None, max_examples=20, derandomize=True)
def test_states_that_lie_on_a_polynomial_are_interpolated_and_extrapolated_exactly(gaps, share):
    times, cubic = np.cumsum(gaps), np.polynomial.Polynomial([1, -2, 0.5, 0.1])
    within, later = np.array([times[0] + share * np.ptp(times)]), times[-1] + 0.1 + share
    values, slopes = extrapolation(times[-4:], later)
    assert interpolation(times, within, 4) @ cubic(times) == pytest.approx(cubic(within), abs=1e-9)
    assert values @ cubic(times[-4:]) == pytest.approx(cubic(later), abs=1e-9)
    assert slopes @ cubic(times[-4:]) == pytest.approx(cubic.deriv()(later), abs=1e-9)


def test_the_runge_kutta_weights_have_their_orders():
    matrix = (
        np.array([[*row, *[0] * (5 - len(row))] for row in runge_kutta._TABLEAU]) + np.eye(5) / 4
    )
    powers = [np.linalg.matrix_power(matrix, n).sum(1) for n in range(4)]
    assert [matrix[-1] @ each for each in powers] == pytest.approx([1, 1 / 2, 1 / 6, 1 / 24])
    assert [runge_kutta._MISS @ each for each in powers[:3]] == pytest.approx([0, 0, 0], abs=1e-12)
