import math

import numpy as np
import pytest
import torch
from grid_cases import RING, noise, problem
from hypothesis import given, settings
from hypothesis import strategies as st

from pde_core.analysis.features import find_features
from pde_core.verdict.judgement import judge
from pde_solvers.grids.jacobian import cell_jacobian
from pde_solvers.simulation.choice import choose_family
from pde_solvers.simulation.run import Simulation
from pde_solvers.stepping import Options
from pde_solvers.volumes.linear import Jacobian

LINE, SQUARE = "x = [0, 1]", "x = [0, 1] | y = [0, 1]"
CUBE = f"{SQUARE} | z = [0, 1]"
widths = st.floats(-6, -2).map(lambda exponent: 10**exponent)


def judged(equation, domain, conditions, quantity=None, fields="u", **simulate):
    more = f"[quantities] | q = {{ {quantity} }}" if quantity else ""
    stated = problem(fields, equation, domain, conditions, more=more, **simulate)
    run = Simulation(stated).run()
    return judge(stated, run.solution(), run.assess())


def assert_right(verdict, true):
    assert verdict.trusted, verdict.reasons
    assert abs(verdict.quantities["q"] - true) < 3 * verdict.quantity_errors["q"]


@settings(max_examples=5)
@given(st.floats(0.1, 0.9), widths)
def test_a_thin_layer_adds_its_resistance(a, w):
    k = f"where(abs(x - {a}) < {w}/2, {w}, 1)"
    found = judged(f"diff({k}*u_x, x) = 0", LINE, 'boundary = "u = x"', 'value = "u_x", at = [1]')
    assert_right(found, 1 / (2 - w))


@settings(max_examples=5)
@given(widths)
def test_a_quenched_wall_takes_the_flux_of_a_half_space(w):
    conditions = 'initial = "u = 0" | x_min = "u = 1" | x_max = "u_n = 0"'
    flux = f'value = "-u_x", at = [0, {w}]'
    assert_right(
        judged("u_t = u_xx", f"{LINE} | t = [0, 1]", conditions, flux), (math.pi * w) ** -0.5
    )


@pytest.mark.parametrize("domain", ["t = [0, 1]", f"{RING} | t = [0, 1]"], ids=["BDF", "Fourier"])
@settings(max_examples=3)
@given(st.floats(0.1, 0.9), widths)
def test_a_short_pulse_delivers_its_dose(domain, a, w):
    equation = f"u_t = where({a} < t < {a + w}, 1/{w}, 0) - u"
    dose = math.exp(a - 1) * math.expm1(w) / w
    assert_right(judged(equation, domain, 'initial = "u = 0"', 'mean = "u"', frames=5), dose)


def test_a_jump_that_fades_still_counts_in_the_error_of_fourier_modes():
    start = 'initial = "u = where(1 < x < 1.3, 1, 0)"'
    found = judged(
        "u_t = u_xx", f"{RING} | t = [0, 1]", start, 'integral = "u"', frames=5, effort=30
    )
    assert_right(found, 0.3)


def test_all_that_a_small_heater_gives_leaves_through_the_cooled_side():
    conditions = (
        '"y_max where abs(x - 0.3) < 1e-4" = "u_n = 1" | y_min = "u_n = -u" | boundary = "u_n = 0"'
    )
    assert_right(judged("lap(u) = 0", SQUARE, conditions, 'integral = "u", over = "y_min"'), 2e-4)


def test_a_flux_on_an_interface_is_that_of_either_side():
    k = "where(x > 0.5, 10, 1)"
    found = judged(
        f"diff({k}*u_x, x) = 0", LINE, 'boundary = "u = x"', f'value = "{k}*u_x", at = [0.5]'
    )
    assert_right(found, 1 / 0.55)


def test_no_extreme_is_invented_where_two_walls_disagree():
    found = judged("lap(u) = 0", SQUARE, 'y_max = "u = 1" | boundary = "u = 0"', 'max = "u"')
    assert found.quantities["q"] == 1


def test_a_flux_into_a_torn_corner_has_no_error_bar():
    flux = 'integral = "u_n", over = "y_max"'
    found = judged("lap(u) = 0", SQUARE, 'y_max = "u = 1" | boundary = "u = 0"', flux, effort=1)
    assert not found.trusted and found.quantity_errors["q"] is None


@pytest.mark.parametrize("mode", [1, 2, 7])
def test_a_resonance_is_doubted_and_its_neighbour_is_not(mode):
    def driven(number):
        return judged(f"u_xx + ({number}*pi)^2*u = 0", LINE, 'boundary = "u = 0"')

    assert "may not be the only one" in driven(mode).reasons[0] and driven(mode + 0.01).trusted


ROOTS = {
    "leaves an unstable zero": ("1e-3*u_xx + u*(1 - u) = 0", 'boundary = "u = 0"', 1),
    "in a thin layer": ("1e-10*u_xx + u*(1 - u) = 0", 'boundary = "u = 0"', 1),
    "whichever way it is written": ("-u*(1 - u) = 1e-3*u_xx", 'boundary = "u = 0"', 1),
    "follows its guess": ("1e-3*u_xx = u^3 - u", 'initial = "u = -0.1" | boundary = "u = 0"', -1),
    "starts on a singular Jacobian": ("u_xx = 0", 'x_min = "u_n = 16" | x_max = "u_n = -u^4"', 10),
}


@pytest.mark.parametrize("name", ROOTS)
def test_a_steady_solve_finds_the_state_that_time_would_reach(name):
    equation, conditions, middle = ROOTS[name]
    found = judged(equation, LINE, conditions, 'value = "u", at = [0.5]')
    assert found.trusted and found.quantities["q"] == pytest.approx(middle, rel=1e-3)


@pytest.mark.parametrize("half", [1e-2, 1e-4])
def test_an_uptake_never_crosses_its_pole(half):
    conditions = 'x_min = "u_n = 0" | x_max = "u = 1"'
    found = judged(f"u_xx = 50*u/({half} + u)", LINE, conditions, 'value = "u_x", at = [1]')
    assert_right(found, math.sqrt(100 * (1 - half * math.log(1 + 1 / half))))


@pytest.mark.parametrize(
    ("equation", "start", "end"),
    [
        ("u_t = where(u < 3, 1, 0) - u/10", '"u = 0"', 3),
        ("u_tt = -u - 0.3*sign(u_t)", '["u = 1", "u_t = 0"]', -0.2),
    ],
    ids=["thermostat", "dry friction"],
)
def test_a_state_slides_along_a_switch(equation, start, end):
    assert_right(judged(equation, "t = [0, 10]", f"initial = {start}", 'value = "u"'), end)


def test_a_faint_sound_on_a_large_pressure_is_judged_like_any_other():
    conditions = 'initial = ["u = 101325 + 2e-5*sin(pi*x)", "u_t = 0"] | boundary = "u = 101325"'
    signal = 'value = "u - 101325", at = [0.5]'
    assert_right(
        judged("u_tt = u_xx", f"{LINE} | t = [0, 0.25]", conditions, signal, frames=5),
        2e-5 * 0.5**0.5,
    )


def test_latent_heat_holds_a_front_back():
    """Neumann's solution for a Stefan number of 1 has its front at 2 · 0.6201 √t."""
    conditions = 'initial = "u = 0" | x_min = "u = 2" | x_max = "u_n = 0"'
    melted = 'integral = "min(u, 1)"'
    equation = "u_t = diff(diff(max(u - 1, 0), x), x)"
    found = judged(equation, f"{LINE} | t = [0, 0.25]", conditions, melted, cells=16, effort=20)
    assert found.quantities["q"] == pytest.approx(0.6201, rel=1e-2)


def linearised(equation, domain, cells):
    stated = problem("u", equation, domain, 'boundary = "u_n = 1 - u"')
    family = choose_family(stated, features=find_features(stated))
    rates, state = family.rates(cells, Options()), noise(1, 1, *cells)
    return lambda u: rates(u, 0.0), state, rates.grid


@pytest.mark.parametrize("equation", ["lap(u) = u*u_x", "lap(u) + u_xy = u^2"])
@pytest.mark.parametrize("periodic", ["", ' | periodic = ["y"]'])
def test_the_coloured_jacobian_is_the_dense_one(equation, periodic):
    function, state, grid = linearised(equation, SQUARE + periodic, (6, 7))
    dense = torch.func.jacrev(function)(state).reshape(42, 42)
    np.testing.assert_allclose(cell_jacobian(function, state, grid).toarray(), dense, atol=1e-10)


@pytest.mark.parametrize(
    ("equation", "domain", "cells"),
    [
        ("lap(u) = u_x + exp(-(x - 0.5)^2/1e-12)", SQUARE, (60, 20)),
        ("lap(u) = 1e4*u_y", CUBE, (12, 30, 20)),
        ("lap(u) = (1 + x*y)*u", SQUARE, (40, 30)),
        ("lap(u) = (1 + x*y)*u", CUBE, (20, 20, 20)),
    ],
    ids=["separated", "with a flow", "direct", "multigrid"],
)
def test_each_linear_solver_inverts_the_jacobian(equation, domain, cells):
    function, state, grid = linearised(equation, domain, cells)
    matrix, true = cell_jacobian(function, state, grid), state.flatten().numpy()
    found = Jacobian(matrix, grid).inverse(2.0, accuracy=1e-10)(2 * true - matrix @ true)
    np.testing.assert_allclose(found, true, atol=1e-5)


def test_a_thin_layer_against_the_flow_is_found_on_a_large_offset():
    walls = 'x_max = "u = 2.7e9 + 3600*sin(pi*y)" | boundary = "u = 2.7e9"'
    inside = 'value = "u - 2.7e9", at = [0.999999, 0.5]'
    assert_right(judged("1e6*u_x = lap(u)", SQUARE, walls, inside), 3600 / math.e)
