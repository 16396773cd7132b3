"""Of several steady states, a run reports the one that time would reach."""

import math

import pytest
from training_cases import LINE, judged, text

SMALL = {"features": 12, "hidden": [10]}
ENDS = 'boundary = "u = 0"\n'
EXTREMES = '[quantities]\nmost = { max = "u" }\nleast = { min = "u" }'


def solved(equation, conditions=ENDS, **training):
    return judged(text("u", [equation], LINE, conditions + EXTREMES), SMALL, effort=8, **training)


@pytest.mark.parametrize("capacity", [1, 2e6])
def test_a_population_leaves_the_empty_state(capacity):
    """The peak is that of the first integral, 0.01 u'² + u² − 2u³/3 = constant."""
    run, verdict = solved(f"0.01*u_xx + u*(1 - u/{capacity}) = 0")
    assert verdict.trusted and run.course.departures == 1
    assert verdict.quantities["most"] == pytest.approx(0.97816 * capacity, rel=1e-4)


def test_below_the_critical_length_the_empty_state_is_stable_and_stays():
    run, verdict = solved("0.2*u_xx + u*(1 - u) = 0")
    assert abs(verdict.quantities["most"]) < 1e-6
    assert not run.assess().doubts and verdict.estimated_error < 1e-4


def test_a_guess_chooses_between_stable_states():
    _, verdict = solved("0.02*u_xx + u - u^3 = 0", ENDS + 'initial = "u = -0.5"\n')
    assert verdict.quantities["least"] < -0.9


def test_the_upper_branch_of_bratus_problem_is_left_for_the_lower():
    run, verdict = solved("u_xx + exp(u) = 0", ENDS + 'initial = "u = 4*sin(pi*x)"\n')
    assert run.course.departures == 1
    assert verdict.quantities["most"] == pytest.approx(2 * math.log(math.cosh(1.517165 / 4)), 1e-4)


def test_an_unstable_state_that_there_is_no_budget_to_leave_is_doubted():
    _, verdict = judged(text("u", ["0.01*u_xx + u*(1 - u) = 0"], LINE, ENDS), SMALL, steps=20)
    assert not verdict.trusted and "unstable" in verdict.reasons[0]


def test_no_step_crosses_a_pole():
    _, verdict = solved("u_xx = 20*u/(0.01 + u)", 'x_min = "u_n = 0"\nx_max = "u = 1"\n')
    assert abs(verdict.quantities["least"]) < 1e-3


def test_radiation_is_solved_though_its_first_jacobian_is_singular():
    _, verdict = solved("u_xx = 0", 'x_min = "10*u_n = 1000"\nx_max = "-10*u_n = 5.67e-8*u^4"\n')
    assert verdict.trusted
    assert verdict.quantities["least"] == pytest.approx((1000 / 5.67e-8) ** 0.25, rel=1e-4)


@pytest.mark.parametrize("equation", ["u_xx + pi^2*u = 0", "u_xx + pi^2*u = sin(2*pi*x)"])
def test_a_family_of_solutions_is_not_trusted(equation):
    _, verdict = solved(equation)
    assert not verdict.trusted and "whole family" in " ".join(verdict.reasons)
