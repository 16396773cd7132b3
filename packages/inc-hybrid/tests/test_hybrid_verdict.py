"""A roll-out's estimate is of the solution that its user reads, against the truth."""

import math

import pytest
import torch
from hybrid_cases import RING, problem
from hypothesis import given, settings
from hypothesis import strategies as st

from inc_hybrid.hybrid.rollout import Rollout
from inc_hybrid.hybrid.testbed import Testbed
from inc_hybrid.hybrid.training import Training
from inc_hybrid.hybrid.user_data import prolonged
from pde_core.verdict.differences import error_against_exact
from pde_core.verdict.judgement import judge

ROD = "x = [0, 1]"


def trained(equation, domain, conditions, exact="", more="", **settings):
    given = {"cells": 16, "dt": 0.05, "trajectories": 2, "steps": 2, "unroll": 1} | settings
    table = " | ".join(["[hybrid]", *(f"{key} = {value!r}" for key, value in given.items())])
    table += f" | width = 4 | rate = 1e-6 | {more}"
    stated = problem("u", equation, f"{domain} | t = [0, 0.5]", conditions, exact, table)
    return Training(Testbed(stated)).run()


def judged(run):
    return judge(run.testbed.problem, run.solution(), run.assess())


def true_error(run):
    return error_against_exact(run.testbed.problem, run.solution())["u"]


@pytest.mark.parametrize("width", [0.05, 0.15, 0.5])
def test_what_the_coarse_cells_cannot_show_is_counted(width):
    pulse = f'"u = exp(-(sin((x - t)/2)/{width})^2)"'
    run = trained("u_t + u_x = 0", RING, f"initial = {pulse}", pulse.replace('"u = ', 'u = "'))
    verdict, error = judged(run), true_error(run)
    assert 0.8 * error < verdict.estimated_error < 2 * error
    assert verdict.trusted == (error < 0.01)
    assert ("raise hybrid.cells" in " ".join(verdict.reasons)) == (error > 0.01)


def test_the_fine_solvers_own_error_is_counted_and_quantities_have_bars():
    """With the same cells for both, the corrector has nothing to learn, and validates perfectly."""
    run = trained(
        "u_t = u_xx/100",
        ROD,
        'initial = "u = sin(4*pi*x)" | boundary = "u = 0"',
        'u = "exp(-0.16*pi^2*t)*sin(4*pi*x)"',
        '[quantities] | peak = { value = "u", at = [0.125] }',
        fine_cells=16,
    )
    verdict = judged(run)
    assert true_error(run) / 2 < verdict.estimated_error and not verdict.trusted
    missed = abs(verdict.quantities["peak"] - math.exp(-0.08 * math.pi**2))
    assert missed < verdict.quantity_errors["peak"]


def test_a_pulse_that_falls_between_all_steps_is_a_doubt():
    dose = "1e6*exp(-((t - 0.2371)/1e-6)^2)"
    verdict = judged(trained(f"u_t = u_xx + {dose}", RING, 'initial = "u = sin(x)"'))
    assert not verdict.trusted and "near t = 0.237" in " ".join(verdict.reasons)


def test_a_start_of_ones_own_is_judged_as_given():
    run = trained("u_t + u_x = u_xx/10", RING, 'initial = "u = sin(x)"')
    start = run.testbed.grid.axes[0].centres.cos()[None, None]
    other = Rollout(run.testbed, lambda: (run.trained, start), {})
    while not other.done:
        other.step()
    assert judged(other).trusted


@settings(max_examples=10)
@given(st.integers(0, 2), st.floats(0, 6), st.integers(32, 70))
def test_a_prolonged_state_restricts_to_itself(waves, phase, cells):
    conditions = 'initial = "u = x" | boundary = "u_n = 0"'
    testbed = Testbed(
        problem("u", "u_t = u_xx", f"{ROD} | t = [0, 1]", conditions, more="[hybrid] | cells = 16")
    )
    state = torch.sin(math.pi * waves * testbed.grid.axes[0].centres + phase)[None, None]
    again = testbed.family.restrict(prolonged(testbed, state, (cells,)), (16,))
    torch.testing.assert_close(again, state, rtol=0, atol=1e-3)
