"""The patchwork on integrals and constraints, against answers in closed form."""

import copy
import math

import numpy as np
import pytest
import torch

from pde_core import ProblemError, make_problem
from pde_core.verdict.differences import error_against_exact
from pde_core.verdict.judgement import judge
from pinn_solver import PatchworkRun, make_task, train

UNIT = [0, 1]
LINE, SQUARE, STRIP = {"x": UNIT}, {"x": UNIT, "y": UNIT}, {"x": UNIT, "t": UNIT}
HELD = {"boundary": "u = 0"}
DISC = {"x": [-1, 1], "y": [-1, 1], "region": "disc"}


def problem(equation, domain, conditions, exact=None, **keys):
    keys |= {"exact": {"u": exact}} if exact else {}
    return make_problem(
        fields="u", equations=equation, domain=domain, conditions=conditions, **keys
    )


def solved(posed):
    run = train(posed)
    return run, judge(posed, run.solution(), run.assess())


CASES = {
    "fredholm": (
        "u = (1 - 1/pi^2)*sin(pi*x) + integral(min(x, outer(x))*(1 - max(x, outer(x)))*u, x)",
        *(LINE, {}, "sin(pi*x)"),
    ),
    "memory": (
        "u_t + u = integral(exp(t - outer(t))*u, t, 0, t)",
        *({"t": [0, 5]}, {"initial": "u = 1"}, "exp(-t)*cosh(t)"),
    ),
    "abel": (
        "u = t^2 + 16/15*t^2.5 - integral(u/sqrt(outer(t) - t), t, 0, t)",
        *({"t": UNIT}, {}, "t^2"),
    ),
    "fisher": (
        "u_t = 0.01*u_xx + u*(1 - integral(u))",
        STRIP,
        {"initial": "u = 0.1*(1 + cos(pi*x)/2)", "boundary": "u_n = 0"},
        "(1 + cos(pi*x)/2*exp(-0.01*pi^2*t))/(1 + 9*exp(-t))",
    ),
    "births": (
        "u_t + u_a = -u/2",
        {"a": [0, 2], "t": UNIT},
        {"initial": "u = exp(-a)", "a_min": "u = integral(u, a)/(1 - exp(-2))"},
        "exp(t/2 - a)",
    ),
    "mass-for-a-wall": (
        "u_t = u_xx",
        STRIP,
        {"initial": "u = cos(x)", "x_min": "u_n = 0", "x_max": "integral(u) = exp(-t)*sin(1)"},
        "exp(-t)*cos(x)",
    ),
    "kernel-in-a-plane": ("u = 1 + x*y - 2/3*x + integral(x*outer(x)*u)", SQUARE, {}, "1 + x*y"),
}


@pytest.mark.parametrize("name", CASES)
def test_an_equation_with_an_integral_has_its_known_solution(name):
    posed = problem(*CASES[name])
    run, verdict = solved(posed)
    assert verdict.trusted
    assert error_against_exact(posed, run.solution())["u"] < 1e-6


def test_a_flow_rate_fixes_poiseuille_s_pressure_gradient():
    shapes = {"disc": {"center": [0, 0], "radius": 1}}
    keys = {"shapes": shapes, "unknowns": {"G": 1e3}, "constraints": "integral(u) = 1"}
    run, verdict = solved(problem("lap(u) = -G", DISC, HELD, training={"steps": 2}, **keys))
    facts = run.assess().facts
    assert verdict.trusted
    assert abs(facts["unknowns"]["G"] - 8 / math.pi) < facts["standard_errors"]["G"] < 1e-2


def test_a_norm_fixes_an_eigenvalue_and_a_mean_a_free_level():
    start = HELD | {"initial": "u = 4*x*(1 - x)"}
    mode = problem("-u_xx = k*u", LINE, start, unknowns={"k": 8}, constraints="integral(u^2) = 1")
    assert train(mode).assess().facts["unknowns"]["k"] == pytest.approx(math.pi**2)
    level = problem(
        "-u_xx = pi^2*cos(pi*x)",
        *(LINE, {"boundary": "u_n = 0"}, "3 + cos(pi*x)"),
        constraints="integral(u) = 3",
    )
    assert error_against_exact(level, train(level).solution())["u"] < 1e-8


def test_a_spare_condition_fixes_an_unknown_and_without_one_it_is_doubted():
    spare = {"x_min": ["u = 0", "u_x = 3"], "x_max": "u = 0"}
    run, verdict = solved(problem("-u_xx = q", LINE, spare, unknowns={"q": 1}))
    assert verdict.trusted
    assert run.assess().facts["unknowns"]["q"] == pytest.approx(6)
    verdict = solved(problem("-lap(u) = q - 3", SQUARE, HELD, unknowns={"q": 1}))[1]
    assert not verdict.trusted
    assert "Nothing fixes q" in verdict.reasons[0]


def test_data_fix_the_time_of_a_memory():
    t = np.linspace(0, 5, 20)
    turn = math.sqrt(0.75) * t
    data = {"t": t, "u": np.exp(-t / 2) * (np.cos(turn) + np.sin(turn) / math.sqrt(3))}
    equation = "u_t = -integral(exp((t - outer(t))/tau)*u, t, 0, t)"
    posed = problem(equation, {"t": [0, 5]}, {"initial": "u = 1"}, unknowns={"tau": 3}, data=data)
    assert train(posed).assess().facts["unknowns"]["tau"] == pytest.approx(1)


def test_a_kernel_at_its_eigenvalue_is_doubted():
    verdict = solved(problem("u = 1 - 1.5*x + 3*integral(x*outer(x)*u, x)", LINE, {}))[1]
    assert not verdict.trusted
    assert "whole family" in verdict.reasons[0]


def test_a_run_with_a_memory_resumes_to_the_same_bits():
    posed = problem(*CASES["memory"])
    whole, run = train(posed), PatchworkRun(make_task(posed))
    while not run.done:
        run.step()
        state, run = copy.deepcopy(run.state_dict()), PatchworkRun(run.task)
        run.load_state_dict(state)
    assert (run.steps, run.budget.effort) == (whole.steps, whole.budget.effort)
    assert torch.equal(run.solution().network.weight, whole.solution().network.weight)


def test_the_deep_network_refuses_an_integral_by_name():
    with pytest.raises(ProblemError, match="integral"):
        train(problem(*CASES["memory"], network={"kind": "sine"}))
