"""Each thing that a run changes by itself, on a problem that calls for it."""

import math

import numpy as np
import pytest
import torch
from training_cases import CAVITY, LINE, SQUARE, TIME, error, finish, judged, start, text

ENDS = 'boundary = "u = 0"'
SWING = text("u", ["u_tt + 900*u = 0"], TIME, 'initial = ["u = 1", "u_t = 0"]')


def test_a_window_that_struggles_is_halved():
    run = start(SWING, effort=12, grow=False, target=1e-3)
    finish(run)
    assert len(run.finished) > 1 and error(run, "cos(30*t)") < 1e-2


def test_a_window_after_an_easy_one_is_longer():
    run = start(text("u", ["u_t = -100*u^2"], TIME, 'initial = "u = 10"'), effort=12, target=1e-3)
    finish(run)
    lengths = [course.end - course.start for course, _ in run.finished]
    assert lengths[-1] > 2 * lengths[0]


def test_a_network_that_is_too_narrow_is_widened():
    file = text("u", ["-u_xx = 81*pi^2*sin(9*pi*x)"], LINE, ENDS)
    grown, fixed = (
        start(file, {"features": 4, "hidden": [3]}, effort=5, grow=g) for g in (True, False)
    )
    finish(grown), finish(fixed)
    assert grown.course.widenings and not fixed.course.widenings
    assert error(grown, "sin(9*pi*x)") < error(fixed, "sin(9*pi*x)") / 3


def test_more_points_are_taken_when_steps_overfit():
    file = text("u", ["lap(u) = -18*pi^2*sin(3*pi*x)*sin(3*pi*y)"], SQUARE, ENDS)
    run = start(file, {"features": 12, "hidden": [12]}, effort=5, grow=False, follow=0)
    first = run.stage.points
    finish(run)
    assert run.stage.points > first


def test_a_field_that_outgrows_its_expected_size_starts_the_run_over():
    run = start(text("u", ["u_xx + 9.7*u = 1"], LINE, ENDS), effort=5)
    expected, k = run.plan.scales.sizes["u"], math.sqrt(9.7)
    finish(run)
    assert run.course.restarts and run.plan.scales.sizes["u"] > 8 * expected
    assert error(run, f"(1 - cos({k}*(x - 0.5))/cos({k}/2))/9.7") < 1e-3


class Noisy:
    def table(self, name):
        x = np.linspace(0.05, 0.95, 40)
        return {"x": x, "u": x * (1 - x) + 0.01 * np.random.default_rng(0).standard_normal(40)}


def test_noisy_data_lose_weight_and_an_unknown_counts_in_the_verdict():
    rest = f'{ENDS}\n[unknowns]\nk = 1\n[data]\nfiles = ["probes.csv"]'
    run, verdict = judged(
        "tolerance = 1e-3\n" + text("u", ["-k*u_xx = 1"], LINE, rest), loader=Noisy(), effort=5
    )
    facts = run.assess().facts
    assert run.course.trust < 1
    assert abs(facts["unknowns"]["k"] - 0.5) < 3 * facts["standard_errors"]["k"]
    assert any(reason.startswith("k = ") for reason in verdict.reasons)


def test_a_small_quantity_makes_the_target_stricter():
    plain = text("u", ["u_xx = 100*u"], LINE, 'x_min = "u = 1"\nx_max = "u_n = 0"')
    asked = plain + '[quantities]\ntip = { value = "u", at = [1] }'
    (lax, _), (strict, verdict) = (judged(f, effort=8, target=3e-3) for f in (plain, asked))
    assert strict.course.strictness > lax.course.strictness and verdict.trusted
    assert verdict.quantities["tip"] == pytest.approx(
        1 / math.cosh(10), abs=3 * verdict.quantity_errors["tip"]
    )


def test_a_problem_with_no_solution_does_not_use_up_its_budget():
    run, verdict = judged(text("u", ["u_xx + 4*exp(u) = 0"], LINE, ENDS))
    assert not verdict.trusted and run.budget.progress < 0.1


def test_steps_in_pseudo_time_lengthen_while_they_are_foreseen_well():
    rows = finish(start(text("u", ["u_xx = 1"], LINE, ENDS), steps=6))
    assert [row["stretch"] for row in rows] == pytest.approx([1.5**n for n in range(6)])


def test_soap_is_chosen_for_a_cavity_and_finds_its_vortex():
    """Ghia, Ghia and Shin (1982) at Re 400: u on the vertical centre line."""
    run = start(CAVITY.replace("nu = 0.01", "nu = 0.0025"), {}, steps=1300, points=256)
    assert run.plan.training.optimizer == "soap"
    while not run.progress > 0.999:  # the estimate at the end is not what is tested
        run.step()
    ghia = {0.1016: -0.14612, 0.2813: -0.32726, 0.5: -0.11477, 0.7344: 0.16256, 0.9531: 0.55892}
    found = run.solution()(torch.tensor([[0.5, y] for y in ghia]))[:, 0]
    assert found.tolist() == pytest.approx(list(ghia.values()), abs=0.06)
