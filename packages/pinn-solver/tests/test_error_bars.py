"""The companions of a run measure its true error, in fields and in every other number."""

import functools
import math

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from training_cases import HEAT, LINE, SQUARE, TIME, error, finish, judged, start, text

from pde_core.geometry import Stream
from pinn_solver.deep.linearisation import moved

FIN = text(
    "u",
    ["u_xx = M^2*u"],
    LINE,
    'x_min = "u = 1"\nx_max = "u_n = 0"\n[quantities]\nflux = { value = "-u_x", at = [0] }\n'
    'tip = { value = "u", at = [1] }\nheld = { integral = "u" }',
)


@settings(max_examples=5)
@given(st.floats(0.5, 6), st.integers(6, 20))
def test_the_true_error_of_a_quantity_is_within_three_bars_however_early_a_run_stops(m, steps):
    _, verdict = judged(FIN.replace("M", repr(m)), steps=steps)
    exact = {"flux": m * math.tanh(m), "tip": 1 / math.cosh(m), "held": math.tanh(m) / m}
    for name, bar in verdict.quantity_errors.items():
        assert abs(verdict.quantities[name] - exact[name]) < 3 * bar


@settings(max_examples=4)
@given(st.integers(0, 99), st.floats(-3, 3))
def test_on_a_linear_problem_the_correction_cancels_the_error(seed, load):
    file = text("u", [f"u_xx = {load}"], LINE, 'boundary = "u = x"')
    run = start(file, steps=3, seed=seed)
    finish(run)
    x = torch.linspace(0, 1, 20, dtype=torch.float64)[:, None]
    found, companion = run.solution()(x), run.assess().companions[0].solution(x)
    true_error = found - x - load * x * (x - 1) / 2
    assert (found - companion - true_error).norm() < 0.05 * true_error.norm()


@functools.cache
def untrained():
    return start(HEAT).solution().windows[0]


@given(st.integers(0, 99), st.floats(-1e3, 1e3))
def test_a_move_is_linear_in_its_step_at_any_length(seed, factor):
    ansatz, points = untrained(), Stream(seed).unit(8, 2)
    size = sum(weight.numel() for weight in ansatz.parameters())
    step = torch.randn(size, generator=torch.Generator().manual_seed(seed), dtype=torch.float64)
    unit, scaled = (moved(ansatz, k * step)(points) - ansatz(points) for k in (1, factor))
    torch.testing.assert_close(scaled, factor * unit, rtol=1e-6, atol=1e-6 * (1 + abs(factor)))


def test_the_estimate_does_not_grow_from_window_to_window_where_errors_decay():
    run, verdict = judged(HEAT, {"features": 10, "hidden": [8]}, windows=6, steps=150)
    true = error(run, "sin(pi*x)*exp(-0.1*pi^2*t)")
    assert verdict.trusted and true / 3 < verdict.estimated_error < 5 * true


@pytest.mark.parametrize("level", [0, 300])
def test_a_constant_field_is_trusted(level):
    assert judged(text("u", ["u_xx = 0"], LINE, f'boundary = "u = {level}"'), steps=30)[1].trusted


def test_a_faint_wave_that_is_too_short_for_the_network_is_doubted():
    ends = 'x_min = "u = 0"\nx_max = "u = 1.02"'
    _, verdict = judged(text("u", ["u_xx + 200^2*(u - x) = 0"], LINE, ends), steps=25)
    assert verdict.estimated_error > 0.02


@pytest.mark.parametrize(
    ("equation", "domain"),
    [
        ("-lap(u) = where(hypot(x - 0.3, y - 0.4) < 1e-4, 1e8, 0)", SQUARE),
        ("-u_xx = 1e5*exp(-((x - 0.3)/1e-5)^2)", LINE),
        ("div(where(abs(x - 0.3) < 1e-6, 1e-6, 1)*grad(u)) = 0", LINE),
    ],
    ids=["spot", "bump", "layer"],
)
def test_what_lies_between_even_points_shows_in_the_estimate(equation, domain):
    """Without it, the answer is u = x, which a network finds at once."""
    run, verdict = judged(text("u", [equation], domain, 'boundary = "u = x"'), steps=20)
    assert verdict.estimated_error > 1e-2 or error(run, "x") > 0.1


def test_a_short_pulse_gets_a_window_of_its_own():
    rest = 'initial = "u = 0"\n[quantities]\nend = { value = "u", at = [1] }'
    file = text("u", ["u_t = -u + where(0.3 < t < 0.30001, 1e5, 0)"], TIME, rest)
    _, verdict = judged(file, effort=8)
    assert verdict.trusted
    assert verdict.quantities["end"] == pytest.approx(math.exp(-0.7), rel=1e-3)
