"""Runs with no settings reach known solutions, and their verdicts are honest."""

import functools

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from training_cases import HEAT, LINE, SQUARE, TIME, error, finish, start, text

ENDS = 'boundary = "u = 0"'
KNOWN = {
    "heat": (HEAT, "sin(pi*x)*exp(-0.1*pi^2*t)"),
    "oscillator": (
        text("u", ["u_tt + 400*u = 0"], TIME, 'initial = ["u = 1", "u_t = 0"]'),
        "cos(20*t)",
    ),
    "beam": (text("u", ["u_xxxx = 24"], LINE, 'boundary = ["u = 0", "u_n = 0"]'), "(x*(1 - x))^2"),
    "point load": (
        text("u", ["diff(u_x + heaviside(x - 0.4), x) = 0"], LINE, ENDS),
        "min(0.6*x, 0.4*(1 - x))",
    ),
    "two materials": (
        text(
            "u",
            ["div(where(x < 0.4, 1, 300)*grad(u)) = 0"],
            LINE,
            'x_min = "u = 300"\nx_max = "300*u_n = 6"',
        ),
        "300 + 6*min(x, 0.4) + max(x - 0.4, 0)/50",
    ),
    "sudden heating": (
        text(
            "u",
            ["u_t = 0.01*u_xx"],
            LINE + TIME,
            'initial = "u = 0"\nx_min = "u = 1"\nx_max = "u = 0"',
        ),
        "erfc(x/sqrt(0.04*t))",
    ),
    "torn corner": (
        text(
            "u",
            ["lap(u) = 0"],
            SQUARE,
            'y_min = "u = 0"\nx_min = "u = pi/2"\n"x_max, y_max" = "u = atan2(y, x)"',
        ),
        "atan2(y, x)",
    ),
}


@pytest.mark.parametrize("name", KNOWN)
def test_the_error_is_small_and_its_estimate_is_near_it(device, name):
    file, exact = KNOWN[name]
    run = start(file, {"features": 16, "hidden": [12, 12]}, effort=5, device=str(device))
    finish(run)
    true = error(run, exact)
    assert true < 2e-3
    assert true / 3 < run.assess().estimated_error < max(30 * true, 1e-3)


def test_a_kink_across_the_period_gets_an_input():
    domain = LINE + TIME + 'periodic = ["x"]'
    starts = ("u = x*(1 - x)", "u = sin(2*pi*x)")
    runs = [start(text("u", ["u_t = u_xx"], domain, f"initial = '{s}'")) for s in starts]
    assert [len(run.plan.singular.inputs) for run in runs] == [1, 0]


def test_a_period_in_the_loss_pairs_opposite_sides():
    file = text("u", ["u - u_xx = sin(2*pi*x + 1)"], LINE + 'periodic = ["x"]', "")
    run = start(file, {"periodic": False}, effort=3)
    finish(run)
    assert error(run, "sin(2*pi*x + 1)/(1 + 4*pi^2)") < 1e-3


@pytest.mark.parametrize(
    ("file", "steps"),
    [
        (HEAT, 1),
        (text("u", ["u_xx + pi^2*u = 1e-3"], LINE, ENDS), 60),
        (text("u", ["u_t + u_x = 0"], LINE + TIME, 'initial = "u = sin(3*x)"'), 40),
    ],
    ids=["starved", "resonant", "no inflow"],
)
def test_a_run_that_cannot_be_right_is_not_trusted_and_says_why(file, steps):
    run = start(file, steps=steps)
    finish(run)
    assessment = run.assess()
    assert assessment.estimated_error > 1e-2
    assert "worst near x =" in " ".join(assessment.reasons)


class Probes:
    def __init__(self, noise):
        self.x = np.linspace(0.05, 0.95, 40)
        self.noise = noise * np.random.default_rng(0).standard_normal(40)

    def table(self, name):
        return {"x": self.x, "u": self.x * (1 - self.x) / 2e-3 + self.noise}


def inverse(equation, unknowns, noise):
    rest = f'{ENDS}\n[unknowns]\n{unknowns}\n[data]\nfiles = ["probes.csv"]'
    run = start(text("u", [equation], LINE, rest), {}, loader=Probes(noise), effort=8)
    finish(run)
    return run.assess()


def test_an_unknown_and_its_standard_error_match_linear_regression():
    facts, data = inverse("-k*u_xx = 1", "k = 1", 2.0).facts, Probes(2.0).table("")
    shape = data["x"] * (1 - data["x"]) / 2
    (slope,), (squares,), *_ = np.linalg.lstsq(shape[:, None], data["u"])
    deviation = np.sqrt(squares / 39 / (shape @ shape)) / slope**2
    assert facts["unknowns"]["k"] == pytest.approx(1 / slope, abs=deviation / 3)
    assert facts["standard_errors"]["k"] == pytest.approx(deviation, rel=0.3)


@pytest.mark.parametrize("noise", [0, 2.0])
def test_unknowns_that_the_data_cannot_tell_apart_are_named(noise):
    assessment = inverse("-a*b*u_xx = 1", "a = 0.1\nb = 0.02", noise)
    assert "cannot tell a and b apart" in assessment.doubts[0]


def test_a_solution_in_windows_is_differentiable_and_exports():
    run = start(HEAT, windows=2, steps=4)
    finish(run)
    solution = run.solution()
    points = torch.tensor([[0.3, 0.2], [0.8, 0.9]], dtype=torch.float64, requires_grad=True)
    slope = run.plan.problem.parse("u_x")
    (gradient,) = torch.autograd.grad(solution(points).sum(), points)
    torch.testing.assert_close(gradient[:, 0], solution.partials(points, [slope])[slope])
    exported = torch.export.export(solution, (points.detach(),)).module()
    torch.testing.assert_close(exported(points.detach()), solution(points))


@settings(max_examples=6)
@given(
    order=st.permutations([0, 1]),
    swapped=st.tuples(st.booleans(), st.booleans()),
    factors=st.tuples(*[st.sampled_from([-1e3, 1e-7, 3.0])] * 2),
    units=st.tuples(*[st.sampled_from([1e-6, 1.0, 4e3])] * 3),
    offset=st.sampled_from([0.0, 273.15]),
)
def test_the_way_a_system_is_written_does_not_change_its_answer(
    order, swapped, factors, units, offset
):
    found = answer(order, swapped, factors, *units, offset)
    torch.testing.assert_close(found, plain_answer(), rtol=0, atol=1e-5)


@functools.cache
def plain_answer():
    return answer()


def answer(order=(0, 1), swapped=(0, 0), factors=(1, 1), length=1, time=1, size=1, offset=0):
    """Of two reacting species, the first of which has a `size` and an `offset` of its own."""
    a = f"(u/{size} - {offset})"
    sides = [
        (f"{time}*u_t/{size}", f"0.1*{length}^2*u_xx/{size} - {a}*v"),
        (f"{time}*v_t", f"0.2*{length}^2*v_xx + {a}"),
    ]
    equations = [
        " = ".join(f"{factors[n]}*({side})" for side in sides[n][:: -1 if swapped[n] else 1])
        for n in order
    ]
    rest = f'initial = ["{a} = sin(pi*x/{length})", "v = 1"]\nboundary = ["{a} = 0", "v = 1"]'
    run = start(text("uv", equations, f"x = [0, {length}]\nt = [0, {time}]", rest), steps=4)
    finish(run)
    points = torch.tensor([[0.3, 0.2], [0.8, 0.9]], dtype=torch.float64)
    fields = run.solution()(points * points.new_tensor([length, time])).detach()
    return fields / fields.new_tensor([size, 1]) - fields.new_tensor([offset, 0])
