"""Eigenvalues and modes that mathematics gives."""

import copy
import math

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from pde_core import Diverged, ProblemError, judge, make_problem
from pinn_solver import PatchworkRun, make_task, train


def posed(equation, domain, conditions, count, near=0, **more):
    eigen = {"value": "k", "count": count, "near": near}
    keys = {"fields": ["w"], "equations": [equation], "domain": domain, "conditions": conditions}
    return make_problem(keys, eigen=eigen, training={"target": 1e-4}, **more)


def solved(problem):
    run = train(problem)
    assessment = run.assess()
    values, bars = (
        np.array(assessment.facts[key]["k"]) for key in ("eigenvalues", "eigenvalue_errors")
    )
    return values, bars, judge(problem, run.solution(), assessment), run.solution()


LINE, HELD = {"x": [0, "pi"]}, {"boundary": "w = 0"}


@settings(max_examples=5)
@given(st.integers(-9, 3), st.integers(1, 6), st.floats(0, 12))
def test_a_string_of_any_length_has_the_values_nearest_to_any_guess(decade, count, guess):
    unit = math.pi / 10.0**decade
    problem = posed("w_xx + k^2*w = 0", {"x": [0, 10.0**decade]}, HELD, count, guess * unit)
    values, bars, verdict, _ = solved(problem)
    distances = np.sort(abs(np.arange(1, 30) - guess))[:count]
    assert verdict.trusted and (np.diff(values) > 0).all()
    assert (abs(values - unit * np.rint(values / unit)) <= 3 * bars).all()
    assert np.sort(abs(values / unit - guess)) == pytest.approx(distances, abs=1e-4)


def test_a_repeated_value_has_as_many_orthonormal_modes():
    problem = posed("lap(w) + k*w = 0", {"x": [0, "pi"], "y": [0, "pi"]}, HELD, 5)
    values, _, verdict, modes = solved(problem)
    assert verdict.trusted and values == pytest.approx([2, 5, 5, 8, 10], rel=1e-5)
    middles = (torch.arange(40).double() + 0.5) * math.pi / 40
    fields = modes(torch.cartesian_prod(middles, middles)).detach()
    assert fields.T @ fields * (math.pi / 40) ** 2 == pytest.approx(np.eye(5), abs=1e-3)


def test_a_free_beam_has_two_rigid_modes():
    problem = posed("w_xxxx = k^2*w", {"x": [0, 1]}, {"boundary": ["w_xx = 0", "w_xxx = 0"]}, 3)
    values, _, verdict, _ = solved(problem)
    assert verdict.trusted and values == pytest.approx([0, 0, 4.7300407**2], rel=1e-6)


def test_the_value_may_stand_in_a_condition_alone():
    problem = posed("w_xx = 0", {"x": [0, 1]}, {"boundary": "w_n = k*w"}, 2)
    assert solved(problem)[0] == pytest.approx([0, 2])
    with pytest.raises(Diverged, match="only 2 eigenvalues"):
        train(posed("w_xx = 0", {"x": [0, 1]}, {"boundary": "w_n = k*w"}, 3))


def test_no_mode_is_skipped_that_lives_where_the_others_do_not():
    """Two strings, of which the heavy one has far shorter waves. Nothing joins them."""
    problem = posed(
        "w_xx + k^2*where(x < 1.5, 1, 1e4)*w = 0",
        {"region": "light + heavy"},
        HELD,
        count=2,
        near=2.001 * math.pi,
        shapes={"light": {"x": [0, 1]}, "heavy": {"x": [2, 2.813]}},
    )
    values, _, verdict, _ = solved(problem)
    assert verdict.trusted and values / math.pi == pytest.approx([2, 163 / 81.3], rel=1e-5)


def test_a_quantity_that_hangs_on_the_mixture_of_repeated_modes_is_doubted():
    quantities = {"pitch": "sqrt(k)", "there": {"value": "w", "at": [1]}}
    ring = {"x": [0, "2*pi"], "periodic": ["x"]}
    _, _, verdict, _ = solved(posed("w_xx + k*w = 0", ring, {}, 3, quantities=quantities))
    assert not verdict.trusted and "decides there_2, there_3." in verdict.reasons[0]
    assert verdict.quantities["there_1"] == pytest.approx((2 * math.pi) ** -0.5)


def test_complex_values_are_not_passed_off_as_real():
    ring = {"x": [0, "2*pi"], "periodic": ["x"]}
    _, _, verdict, _ = solved(posed("w_xx - w_x + k*w = 0", ring, {}, 3))
    assert not verdict.trusted and any("1 ± 1i" in reason for reason in verdict.reasons)


def test_a_resumed_search_ends_bitwise_the_same():
    task = make_task(posed("w_xx + k*(1 + 30*x^4)*w = 0", LINE, HELD, 6))
    whole, resumed = PatchworkRun(task), PatchworkRun(task)
    whole.step()
    assert not whole.done
    resumed.load_state_dict(copy.deepcopy(whole.state_dict()))
    for run in (whole, resumed):
        while not run.done:
            run.step()
    assert resumed.assess().facts == whole.assess().facts
    assert torch.equal(resumed.solution().network.weight, whole.solution().network.weight)


def test_the_deep_network_refuses_modes_by_name():
    with pytest.raises(ProblemError, match=r"\[eigen\]"):
        train(posed("w_xx + k*w = 0", LINE, HELD, 1, network={"kind": "sine"}))
