"""Steady flows against exact solutions and published values."""

import math

import numpy as np
import pytest
import torch
from flow_cases import LID, SQUARE, WALL, at, flow_text, miss, steady
from hypothesis import given, settings
from hypothesis import strategies as st

from pde_core.errors import Diverged
from pde_core.problem import read_problem
from pde_core.verdict.quantities import measure
from pde_solvers.flow.family import FlowFamily
from pde_solvers.flow.jacobian import Unknowns
from pde_solvers.flow.newton import Newton
from pde_solvers.flow.steady import steady_state
from pde_solvers.stepping import Options, Unfit, completed

KOVASZNAY = """
k = "10 - sqrt(100 + 4*pi^2)"
U = "1 - exp(k*x)*cos(2*pi*y)"
V = "k/(2*pi)*exp(k*x)*sin(2*pi*y)"
P = "7 - exp(2*k*x)/2"
"""
RING = 'region = "outer - inner"'
DISCS = """
r = "sqrt(x^2 + y^2)"
[shapes]
outer = { center = [0, 0], radius = 1 }
inner = { center = [0, 0], radius = 0.4 }
"""


@pytest.mark.parametrize(
    "conditions",
    [
        'boundary = ["u = U", "v = V", "p = P"]',
        'x_max = ["nu*u_x - p = nu*diff(U, x) - P", "v_x = diff(V, x)"]\n'
        'boundary = ["u = U", "v = V"]',
    ],
    ids=["closed", "open"],
)
def test_kovasznay_flow_converges_at_second_order(conditions):
    text = flow_text("x = [-0.5, 1]\ny = [-0.5, 1.25]", conditions, more=KOVASZNAY)
    coarse, fine = (steady(text, (n, n)) for n in (24, 48))
    for field in "uvp":
        errors = [miss(*each, field, field.upper()) for each in (coarse, fine)]
        assert math.log2(errors[0] / errors[1]) > 1.8
        assert errors[1] < 1e-2


@settings(max_examples=3)
@given(st.floats(0.1, 0.4), st.floats(0.2, 0.5))
def test_the_stress_on_an_immersed_wall_converges_wherever_it_lies(x, y):
    shape = f"[shapes]\ndisc = {{ center = [{x}, {y}], radius = 0.3 }}"
    domain = 'x = [-0.5, 1]\ny = [-0.5, 1.25]\nregion = "box - disc"'
    conditions = '"x_min, x_max, y_min, y_max" = ["u = U", "v = V", "p = P"]'
    text = flow_text(domain, conditions + '\ndisc = ["u = U", "v = V"]', more=KOVASZNAY + shape)
    angles = torch.linspace(0, 2 * math.pi, 100, dtype=torch.float64)
    wall = torch.stack([x + 0.3 * angles.cos(), y + 0.3 * angles.sin()], 1)
    coarse, fine = (steady(text, (n, n), 0.0) for n in (48, 144))
    for error in ("p - P", "nu*(u_y - diff(U, y))"):
        errors = [float(at(*each, error, wall).square().mean().sqrt()) for each in (coarse, fine)]
        assert errors[1] < min(errors[0] / 3, 1e-3)


def test_a_given_pressure_is_not_taken_for_a_stress():
    conditions = 'x_max = ["p = P", "v = V"]\nboundary = ["u = U", "v = V"]'
    text = flow_text("x = [-0.5, 0]\ny = [0, 1]", conditions, more=KOVASZNAY)
    assert miss(*steady(text, (48, 48)), "u", "U") < 3e-3


def test_a_pressure_drop_drives_poiseuille_flow_in_si_units():
    text = """
    fields = ["vx", "vy", "P"]
    equations = [
      "div([vx, vy]) = 0",
      "1e-3*lap(vy) - P_y = 998*(vx*vy_x + vy*vy_y)",
      "998*(vx*vx_x + vy*vx_y) = -P_x + 1e-3*lap(vx)",
    ]
    domain = { x = [0, 2e-3], y = [0, 1e-4] }
    [conditions]
    x_min = ["P = 101425", "vy = 0"]
    x_max = ["P = 101325", "vy = 0"]
    boundary = ["vx = 0", "vy = 0"]
    """
    problem, solution = steady(text, (16, 32))
    assert miss(problem, solution, "vx", "2.5e7*y*(1e-4 - y)") < 2e-3 * 0.0625
    assert miss(problem, solution, "P", "101425 - 5e4*x") < 1e-4


def test_slip_lengths_and_robin_walls_give_their_linear_profiles():
    conditions = """
    y_min = ["u + 0.25*u_n = 0", "u*nx + v*ny = 0", "T = 300"]
    y_max = ["u = 1", "v = 0", "-T_n = 3*(T - 304)"]
    """
    problem, solution = steady(
        flow_text(f'{SQUARE}\nperiodic = ["x"]', conditions, heat="lap(T)"), (5, 8)
    )
    assert miss(problem, solution, "u", "(y + 0.25)/1.25") < 1e-8
    assert miss(problem, solution, "T", "300 + 3*y") < 1e-8


def test_flow_along_a_square_duct_has_the_peak_of_the_series():
    domain = f'{SQUARE}\nz = [0, 1]\nperiodic = ["z"]'
    text = flow_text(domain, 'boundary = ["u = 0", "v = 0", "w = 0"]', nu=1, forces=("0", "0", "1"))
    peak = 1 / 8 - sum(
        4 * (-1) ** (n // 2) / (n * math.pi) ** 3 / math.cosh(n * math.pi / 2) for n in (1, 3, 5)
    )
    assert at(*steady(text, (16, 16, 4)), "w", [[0.5, 0.5, 0.3]]) == pytest.approx(peak, rel=0.01)


def test_the_cavity_agrees_with_botella_and_peyret():
    found = at(
        *steady(flow_text(SQUARE, LID, nu=1e-3), (64, 64)), "u", [[0.5, 0.1719], [0.5, 0.8516]]
    )
    assert found.tolist() == pytest.approx([-0.3885691, 0.3372212], abs=6e-3)


def test_a_steady_state_that_is_unstable_in_time_is_found():
    """The cavity sheds from Re 8000 or so. The values at Re 10000 are from Erturk et al. (2005)."""
    found = at(*steady(flow_text(SQUARE, LID, nu=1e-4), (96, 96)), "u", [[0.5, 0.1], [0.5, 0.5]])
    assert found.tolist() == pytest.approx([-0.3899, -0.0268], abs=0.02)


def test_pseudo_time_rescues_a_guess_from_which_newton_diverges():
    family = FlowFamily(read_problem(flow_text(SQUARE, LID, nu=5e-4)))
    newton = Newton(family.stepper((24, 24), 1.0, Options()).scheme)
    assert completed(newton.converge(newton.rest(), 1.0, 1e-8, 8)) is None
    # With a Reynolds number this far off, continuation cannot be what finds it.
    found = completed(steady_state(newton, newton.rest(), reynolds=1e300, turnover=1.0))
    expected = family.steady((24, 24), None, Options())
    torch.testing.assert_close(
        newton.scheme.pack(newton.fields(found)), expected, atol=1e-6, rtol=0
    )


def test_the_heated_cavity_has_the_nusselt_number_of_de_vahl_davis():
    conditions = f"""
    "x_min, x_max, y_min, y_max" = {WALL}
    x_min = "T = 301"
    x_max = "T = 300"
    "y_min, y_max" = "T_n = 0"
    """
    more = '[quantities]\nNu = { mean = "-T_x", over = "x_min" }'
    text = flow_text(
        SQUARE, conditions, nu=0.71, forces=("0", "7100*(T - 300)"), heat="lap(T)", more=more
    )
    assert measure(*steady(text, (32, 32)))["Nu"] == pytest.approx(2.243, rel=0.01)


def test_couette_flow_between_immersed_circles_converges_with_its_torque_and_heat():
    conditions = 'inner = ["u = -y", "v = x", "T = 1"]\nouter = ["u = 0", "v = 0", "T = 0"]'
    torque = '[quantities]\nM = { integral = "x*v_n - y*u_n", over = "outer" }'
    text = flow_text(RING, conditions, heat="0.1*lap(T)", more=DISCS + torque)
    coarse, fine = (steady(text, (n, n), 0.0) for n in (32, 96))
    strength = 0.16 / 0.84
    for field, exact in (("v", f"{strength}*x*(1/r^2 - 1)"), ("T", "log(r)/log(0.4)")):
        assert miss(*fine, field, exact) < min(1e-3, miss(*coarse, field, exact) / 4)
    assert measure(*fine)["M"] == pytest.approx(-4 * math.pi * strength, rel=0.015)


def test_an_insulated_obstacle_passes_no_heat():
    """Two layers of fluid on either side of a slab each take the temperature of their own wall."""
    conditions = (
        f'slab = {WALL}\ny_min = ["u = 1", "v = 0", "T = 2"]\ny_max = ["u = 0", "v = 0", "T = 5"]'
    )
    domain = f'{SQUARE}\nperiodic = ["x"]\nregion = "box - slab"'
    more = "[shapes]\nslab = { x = [-1, 2], y = [0.43, 0.61] }"
    problem, solution = steady(
        flow_text(domain, conditions, heat="lap(T)", more=more), (6, 32), 0.0
    )
    assert miss(problem, solution, "T", "where(y < 0.5, 2, 5)") < 1e-6
    assert miss(problem, solution, "u", "where(y < 0.5, 1 - y/0.43, 0)") < 1e-3


def test_heat_passes_an_insulated_disc_as_rayleigh_found_and_none_enters_it():
    conditions = f"""
    "x_min, x_max, y_min, y_max, disc" = {WALL}
    x_min = "T = 1"
    x_max = "T = 0"
    """
    more = """
    [shapes]
    disc = { center = [0.5, 0.5], radius = 0.25 }
    [quantities]
    through = { integral = "T_n", over = "x_min" }
    into = { mean = "abs(T_n)", over = "disc" }
    """
    text = flow_text(f'{SQUARE}\nregion = "box - disc"', conditions, heat="lap(T)", more=more)
    found, share = measure(*steady(text, (64, 64))), math.pi / 16
    assert found["through"] == pytest.approx((1 - share) / (1 + share), rel=0.02)
    assert found["into"] < 0.01


def test_a_plate_thinner_than_a_cell_does_not_leak():
    domain = f'{SQUARE}\nregion = "box - plate"'
    more = "[shapes]\nplate = { polygon = [[-1, 0.3], [2, 0.7], [2, 0.7001], [-1, 0.3001]] }"
    problem, solution = steady(flow_text(domain, LID, more=more), (24, 24), 0.0)
    below, above = at(problem, solution, "u^2 + v^2", [[0.5, 0.3], [0.5, 0.7]])
    assert below < 1e-16 < 1e-3 < above


def test_a_gap_that_the_grid_closes_is_not_taken_for_a_solution():
    conditions = f'x_min = ["u = 1", "v = 0"]\nx_max = "p = 0"\nboundary = {WALL}'
    more = "[shapes]\ndam = { x = [0.4, 0.6], y = [0, 0.97] }"
    text = flow_text(f'{SQUARE}\nregion = "box - dam"', conditions, nu=1, more=more)
    with pytest.raises(Diverged, match="no way out"):
        steady(text, (8, 8), 0.0)
    assert at(*steady(text, (16, 128)), "u", [[0.5, 0.985]]) > 1 / 0.03


def test_fluid_heated_from_above_stays_at_rest():
    conditions = """
    "x_min, x_max" = ["u = 0", "v = 0", "T_n = 0"]
    boundary = ["u = 0", "v = 0", "T = 300 + y"]
    """
    text = flow_text(SQUARE, conditions, nu=1, forces=("0", "1e6*T"), heat="lap(T)")
    problem, solution = steady(text, (16, 16), 0.0)
    assert miss(problem, solution, "v", "0") < 1e-5
    assert miss(problem, solution, "T", "300 + y") < 1e-4


def test_a_force_that_nothing_resists_has_no_steady_state():
    slip = 'boundary = ["v = 0", "u_y = 0"]'
    with pytest.raises(Diverged, match="no steady flow"):
        steady(flow_text(f'{SQUARE}\nperiodic = ["x"]', slip, forces=("1", "0")), (6, 6))


def test_a_steady_grid_past_the_limit_is_refused_at_once():
    with pytest.raises(Unfit, match="limit"):
        steady(flow_text(SQUARE, LID), (4000, 4000))


OBSTRUCTED = FlowFamily(
    read_problem(
        flow_text(
            f'{SQUARE}\nperiodic = ["x"]\nregion = "box - disc"',
            'y_max = "p = 0"\nboundary = ["u = 0", "v = 0", "T = 1"]',
            forces=("v*T", "sin(u)"),
            heat="lap(T) + u*T^2",
            more="[shapes]\ndisc = { center = [0.22, 0.5], radius = 0.2 }",
        )
    )
)


@settings(max_examples=6)
@given(st.integers(4, 9), st.integers(4, 7))
def test_the_coloured_jacobian_is_the_dense_one(nx, ny):
    scheme = OBSTRUCTED.stepper((nx, ny), 1.0, Options()).scheme
    unknowns, now = Unknowns(scheme.layout), scheme.moment(0.0)
    vector = torch.randn(
        unknowns.count, dtype=torch.float64, generator=torch.Generator().manual_seed(nx)
    )

    def rates(fields):
        return scheme.rates(fields, now, scheme.boundary(now))

    dense = torch.autograd.functional.jacobian(
        lambda x: unknowns.gather(rates(unknowns.scatter(x))), vector
    )
    found = unknowns.jacobian(rates, unknowns.scatter(vector))
    np.testing.assert_allclose(found.toarray(), dense, atol=1e-10)


def test_a_second_fit_of_the_stress_shows_the_error_of_a_torque():
    conditions = 'inner = ["u = -y", "v = x"]\nouter = ["u = 0", "v = 0"]'
    torque = '[quantities]\nM = { integral = "x*v_n - y*u_n", over = "outer" }'
    problem = read_problem(flow_text(RING, conditions, more=DISCS + torque))
    family = FlowFamily(problem, 0.0, graded=True)
    state = family.steady((96, 96), None, Options())
    usual, second = (
        measure(problem, family.solution(state, 0.0, Options(second_fit=narrow)))["M"]
        for narrow in (False, True)
    )
    error = abs(usual + 4 * math.pi * 0.16 / 0.84)
    assert family.has_second_fit((96, 96)) and error / 3 < abs(second - usual) < 3 * error
