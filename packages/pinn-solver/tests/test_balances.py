"""The deep network's balances."""

import copy
import math

import pytest
import torch
from training_cases import HEAT, LINE, SQUARE, error, finish, start, text

from scale_correction.gauss_newton import Term, linearize, residuals


def test_a_term_with_tests_has_the_slopes_of_its_moments():
    generator = torch.Generator().manual_seed(0)
    weights, points, tests = (torch.randn(n, generator=generator) for n in (3, (40, 3), (5, 40)))
    term = Term(lambda w, s: torch.sin(s["x"] * w)[:, :2] * w[2], {"x": points}, 4.0, tests)
    rows, jacobian = linearize([term], weights)
    torch.testing.assert_close(rows, 2 * (tests @ term.rows(weights, term.sample)).flatten())
    torch.testing.assert_close(jacobian, torch.func.jacrev(lambda w: residuals([term], w))(weights))


def test_moments_are_true_integrals_over_a_region_with_a_hole():
    holed = (
        SQUARE + '\nregion = "box - hole"\n[shapes]\nhole = { center = [0.5, 0.5], radius = 0.2 }'
    )
    run = start(text("u", ["lap(u) = 0"], holed, 'hole = "u = 1"\nboundary = "u = 0"'))
    inside, hole, _ = run.stage.formulation.balances
    # x lies among the polynomials, so its moments hold all of its mean square.
    squares = [
        float((b.tests @ (b.sample["points"][:, 0] - 0.5)).square().sum()) for b in (inside, hole)
    ]
    exact = (1 / 12 - math.pi * 0.2**4 / 4) / (1 - math.pi * 0.2**2), 0.2**2 / 2
    assert squares == pytest.approx(exact, rel=1e-5)


def test_a_problem_in_time_has_none():
    assert not start(HEAT).stage.formulation.balances


def test_a_beam_that_leaks_its_load_is_balanced_and_resumes_exactly():
    beam = text(
        "w",
        ["diff(moment, x, x) = 0"],
        LINE,
        'x_min = ["w = 0", "w_x = 0"]\nx_max = ["moment = 0", "moment_x = -1"]\n'
        '[definitions]\ns = "1 - x/2"\nmoment = "s^3*w_xx"',
    )
    run, states = start(beam, {}, steps=45), []
    while not run.done:
        states.append(copy.deepcopy(run.state_dict()))
        run.step()
    assert run.course.balance
    assert error(run, "4*(1.5*s - 2*log(s) - 0.5/s - 1)") < 1e-5
    resumed = start(beam, {}, steps=45)
    resumed.load_state_dict(states[-4])
    finish(resumed)
    ends = [each.solution().state_dict() for each in (resumed, run)]
    torch.testing.assert_close(*ends, rtol=0, atol=0)
