import copy
import re

import pytest
import torch
from grid_cases import FLOW, RING, TORUS, error, problem

from pde_core.errors import Diverged, ProblemError
from pde_core.formulas import evaluate
from pde_solvers.simulation.run import Simulation

SOLVED = {
    "drifting vortex": (
        "Fourier",
        *("u v p", FLOW, f"{TORUS} | t = [0, 1]"),
        'initial = ["u = 1 + cos(x)*sin(y)", "v = -sin(x)*cos(y)"]',
        'u = "1 + cos(x - t)*sin(y)*exp(-t/5)" | p = "-(cos(2*(x - t)) + cos(2*y))/4*exp(-0.4*t)"',
    ),
    "stream function": (
        "Fourier",
        *("w s", "w_t + s_y*w_x - s_x*w_y = lap(w)/10; lap(s) = -w", f"{TORUS} | t = [0, 1]"),
        'initial = "w = 2*cos(x)*cos(y)"',
        's = "cos(x)*cos(y)*exp(-t/5)"',
    ),
    "light in SI units": (
        "Fourier",
        *("E", "E_tt = 9e16*E_xx", 'x = [0, 1e-6] | periodic = ["x"] | t = [0, 1e-13]'),
        'initial = ["E = sin(2e6*pi*x)", "E_t = 0"]',
        'E = "sin(2e6*pi*x)*cos(6e14*pi*t)"',
    ),
    "soliton with a mixed derivative": (
        "Fourier",
        *("u", "u_t + u_x + u*u_x = u_xxt", 'x = [-50, 50] | periodic = ["x"] | t = [0, 3]'),
        'initial = "u = 1/cosh(x/4)^2"',
        'u = "1/cosh((x - 4/3*t)/4)^2"',
    ),
    "a field given outright": (
        "Fourier",
        *("c m", "c_t = lap(m); m = c - c_xx", f"{RING} | t = [0, 1]"),
        'initial = "c = sin(x)"',
        'm = "2*sin(x)*exp(-2*t)"',
    ),
    "inflow": (
        "WENO",
        *("u", "u_t + (1 + x)*u_x = 0", "x = [0, 1] | t = [0, 1]"),
        'initial = "u = sin(2*log(1 + x))" | x_min = "u = -sin(2*t)"',
        'u = "sin(2*(log(1 + x) - t))"',
    ),
    "foil in SI units": (
        "implicit",
        *("T", "4e6*T_t = 200*T_xx", "x = [0, 50e-6] | t = [0, 2e-4]"),
        'initial = "T = 300 + 700*cos(5000*pi*x)" | x_min = "T_x = 0"'
        ' | x_max = "-200*T_n = pi*1e6*(T - 300)"',
        'T = "300 + 700*cos(5000*pi*x)*exp(-1250*pi^2*t)"',
    ),
    "reaction front": (
        "implicit",
        *("u", "u_t = u_xx + u*(1 - u)", "x = [-10, 15] | t = [0, 3]"),
        'initial = "u = U" | boundary = "u = U"',
        'u = "U" | [definitions] | U = "(1 + exp(x/sqrt(6) - 5*t/6))^-2"',
    ),
    "smooth plate": (
        "Chebyshev",
        *("u", "u_t = lap(u)", 'x = [0, "pi"] | y = [0, "pi"] | t = [0, 0.5]'),
        'initial = "u = sin(x)*sin(y)" | boundary = "u = 0"',
        'u = "sin(x)*sin(y)*exp(-2*t)"',
    ),
    "struck string": (
        "Runge-Kutta steps",
        *("u", "u_tt = u_xx", "x = [0, 1] | t = [0, 1]"),
        'initial = ["u = 0", "u_t = pi*sin(pi*x)"] | boundary = "u = 0"',
        'u = "sin(pi*x)*sin(pi*t)"',
    ),
    "oscillator": (
        "implicit",
        *("q", "q_tt + 0.4*q_t + 400.04*q = 0", "t = [0, 2]"),
        'initial = ["q = 1", "q_t = -0.2"]',
        'q = "exp(-t/5)*cos(20*t)"',
    ),
    "a pulse between the first steps": (
        "implicit",
        *("q", "q_t = exp(-((t - 0.3712)/1e-3)^2)", "t = [0, 1]", 'initial = "q = 0"'),
        'q = "1e-3*sqrt(pi)/2*(1 + erf((t - 0.3712)/1e-3))"',
    ),
    "insulated copper pipe": (
        "Newton",
        *("T", "div(k*grad(T)) = 0", "x = [0.01, 0.03] | y = [0, 0.1] | axisymmetric = true"),
        'x_min = "T = 400" | x_max = "T = 300" | boundary = "T_n = 0"',
        'T = "400 - 100*(log(min(x, 0.012)/0.01)/400 + log(max(x, 0.012)/0.012)/0.04)/R"'
        ' | [definitions] | k = "where(x < 0.012, 400, 0.04)"'
        ' | R = "log(1.2)/400 + log(2.5)/0.04"',
    ),
    "no level": (
        "Newton",
        *("u", "lap(u) = -2*cos(x)*cos(y)", 'x = [0, "2*pi"] | y = [0, "pi"] | periodic = ["x"]'),
        'boundary = "u_n = 0"',
        'u = "cos(x)*cos(y)"',
    ),
    "brick": (
        "Newton",
        *("u", "lap(u) = -3*U", "x = [0, 3] | y = [0, 2] | z = [0, 1]", 'boundary = "u = U"'),
        'u = "U" | [definitions] | U = "sin(x)*sin(y)*sin(z)"',
    ),
}
HEAT = ("u", "u_t = u_xx", "x = [0, 1] | t = [0, 0.1]")
COLD_ENDS = 'initial = "u = sin(pi*x)" | boundary = "u = 0"'
COOLED = 'u = "sin(pi*x)*exp(-pi^2*t)"'


@pytest.mark.parametrize("name", SOLVED)
def test_the_default_run_reaches_its_target_and_knows_it(name):
    method, *parts = SOLVED[name]
    stated = problem(*parts, **({"frames": 10} if "t =" in parts[2] else {}))
    run = Simulation(stated).run()
    assert method in run.choices[0]
    true, estimate = error(stated, run.solution()), run.assess().estimated_error
    assert max(true, estimate) < run.family.target
    assert true < 2 * estimate + 2e-7


@pytest.mark.parametrize("fixed", [{"cells": 16}, {"dt": 0.02}, {"cells": 24, "dt": 0.003}])
def test_given_cells_and_steps_are_kept_and_their_error_is_estimated(fixed):
    stated = problem(*HEAT, COLD_ENDS, COOLED, frames=5, **fixed)
    run = Simulation(stated).run()
    assessment, true = run.assess(), error(stated, run.solution())
    assert assessment.facts["cells"] == [fixed.get("cells", run.cells[0])]
    assert assessment.facts["dt"] == pytest.approx(fixed.get("dt", assessment.facts["dt"]), 0.03)
    assert true / 2 < assessment.estimated_error < 10 * true


def test_values_and_derivatives_keep_their_accuracy_between_distant_frames():
    stated = problem(*SOLVED["soliton with a mixed derivative"][1:], frames=2)
    solution = Simulation(stated).run().solution()
    points = torch.tensor([[1.3, 0.0], [-2.1, 0.77], [0.4, 1.5], [7.7, 3.0]], dtype=torch.float64)
    for form in ("{}", "diff({}, t)", "diff(diff({}, x), t)", "lap({})"):
        pair = [stated.parse(form.format(each)) for each in ("u", "1/cosh((x - 4/3*t)/4)^2")]
        torch.testing.assert_close(*evaluate(stated, pair, points, solution).T, rtol=0, atol=1e-6)


@pytest.mark.parametrize("steps", [{}, {"order": 2}], ids=["implicit", "explicit"])
def test_a_run_resumed_at_every_step_ends_bitwise_equal(steps):
    stated = problem(*SOLVED["reaction front"][1:], frames=2, target=3e-3, **steps)
    whole, store = Simulation(stated).run(), {}
    run = Simulation(stated, store)
    while not run.done:
        saved = copy.deepcopy(run.state_dict())
        run.step()  # a kill loses this step, but not the frames that it wrote
        run = Simulation(stated, store)
        run.load_state_dict(saved)
        while not (run.step() or run.done):
            pass
    assert error(stated, run.solution()) == error(stated, whole.solution())
    assert (run.assess().estimated_error, run.steps) == (
        whole.assess().estimated_error,
        whole.steps,
    )
    assert len({key.partition("-")[0] for key in store}) == 2  # the result and its companion


def test_an_unstable_step_stops_with_its_time_and_a_step_that_works():
    def wave(**settings):
        return Simulation(problem(*SOLVED["struck string"][1:], cells=64, **settings))

    run = wave(dt=0.04)
    with pytest.raises(Diverged, match=r"blew up at t = 0\.\d+") as failure:
        run.run()
    solution = run.solution()
    assert solution.end < 1 and solution.frame(len(solution.times) - 1).isfinite().all()
    assert run.assess().estimated_error is None
    suggested = re.search(r"--dt ([\d.e-]+)\.$", str(failure.value))[1]
    assert wave(dt=suggested).run().assess().estimated_error < 1e-2


def test_a_solution_that_itself_blows_up_is_stopped_at_the_right_time():
    run = Simulation(problem("u", "u_t = u^2", "t = [0, 2]", 'initial = "u = 1"', effort=0.5))
    with pytest.raises(Diverged, match=r"t = (1|0\.9999\d*),.*equations themselves"):
        run.run()


def test_chaos_is_not_trusted():
    lorenz = "a_t = 10*(b - a); b_t = a*(28 - c) - b; c_t = a*b - 8/3*c"
    start = 'initial = ["a = 1", "b = 1", "c = 1"]'
    assessment = (
        Simulation(problem("a b c", lorenz, "t = [0, 30]", start, effort=20)).run().assess()
    )
    assert assessment.estimated_error > 0.1 and "agree only up to" in assessment.reasons[0]


def test_sources_that_do_not_balance_have_no_steady_state():
    run = Simulation(problem("u", "u_xx = 1", "x = [0, 1]", 'boundary = "u_n = 0"'))
    with pytest.raises(Diverged, match="no steady state"):
        run.run()


def test_the_seed_sets_the_random_values():
    def end(seed):
        random = "[random] | a = { uniform = [1, 2] }"
        stated = problem("q", "q_t = a", "t = [0, 1]", 'initial = "q = 0"', more=random, seed=seed)
        solution = Simulation(stated).run().solution()
        last = float(evaluate(stated, [stated.parse("q")], torch.ones(1, 1).double(), solution))
        assert last == pytest.approx(float(*solution.variables.values()))
        return last

    assert end(0) == end(0) != end(1)


def test_an_initial_condition_on_a_field_with_no_memory_is_said_to_be_unused():
    _, *parts, _, _ = SOLVED["stream function"]
    run = Simulation(problem(*parts, 'initial = ["w = cos(x)", "s = 0"]'))
    assert "'s = 0' is not used" in run.choices[-1]


SQUARE = "x = [0, 1] | y = [0, 1]"
HOLE = 'region = "box - hole" | [shapes] | hole = { center = [0.5, 0.5], radius = 0.2 }'
REFUSED = {
    "not a box": ("u", "lap(u) = 1", f"{SQUARE} | {HOLE}", 'boundary = "u = 0"'),
    "w_xxxx": ("w", "lap(lap(w)) = 1", SQUARE, 'boundary = ["w = 0", "w_n = 0"]'),
    "inverse problem": (*HEAT[:1], "u_t = k*u_xx", HEAT[2], COLD_ENDS, "", "[unknowns] | k = 1"),
    "its normal derivative": ("u", "lap(u) = 1", SQUARE, 'boundary = "u_x + u_y = u"'),
    "two conditions on x_min": ("u", "u_xx = u", "x = [0, 1]", 'x_min = ["u = 1", "u_x = 0"]'),
    "condition on all of x_max": ("u", "u_xx = u_x", "x = [0, 1]", 'x_min = "u = 1"'),
    "cannot be solved for u_t": ("u", "u_t^2 = u_xx", HEAT[2], COLD_ENDS),
    "must evolve": (
        *("w s", "w_t = s_x + w_xx; s_xx = w", HEAT[2]),
        'initial = "w = x" | boundary = ["w = 0", "s = 0"]',
    ),
}


@pytest.mark.parametrize("reason", REFUSED)
def test_what_no_solver_fits_is_refused_with_the_reason(reason):
    with pytest.raises(ProblemError, match=reason):
        Simulation(problem(*REFUSED[reason]))


@pytest.mark.parametrize(
    ("key", "value"),
    [
        *(("cells", value) for value in ("8x8", "2", "many", "99999999")),
        *(("dt", value) for value in ("-1", "1e-300")),
        ("order", "3"),
        ("stretch", "1"),
        ("device", "abacus"),
    ],
)
def test_a_setting_that_cannot_apply_is_refused_by_name(key, value):
    with pytest.raises(ProblemError, match=key):
        Simulation(problem(*HEAT, COLD_ENDS, **{key: value}))


def test_progress_rises_with_the_work_and_keeps_most_of_the_bar_for_the_last_level():
    stated = problem("u", "lap(u) = 1", SQUARE, 'boundary = "u = 0"', target=3e-5)
    run, shares = Simulation(stated), {}
    while not run.done:
        shares.setdefault(run.steps, run.progress)
        before = run.progress
        run.step()
        assert before <= run.progress <= 1
    assert len(shares) > 5 and 0 < shares[max(shares)] < 0.7


def test_a_long_steady_solve_pauses_before_it_ends():
    run = Simulation(problem(*SOLVED["brick"][1:], cells=40))
    assert not run.step() and run.steps == 0 < run.progress
