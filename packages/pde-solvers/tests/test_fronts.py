"""Shocks, melting and wetting fronts and narrow waves, against their exact solutions."""

import copy
import math

import numpy as np
import pytest
import torch
from grid_cases import noise, problem
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.optimize import brentq

from pde_core import coordinate, evaluate, find_features, judge, partial
from pde_core.verdict.quantities import measure
from pde_solvers import Options, advance, choose_family
from pde_solvers.grids.grid import Axis, Grid
from pde_solvers.grids.nudged_jacobian import Nudges
from pde_solvers.simulation.run import Simulation
from pde_solvers.volumes.storage import Storage

LINE = "x = [0, 1]"
WATER = "h_t + q_x = 0; q_t + diff(q^2/h + h^2/2, x) = 0"
ENTHALPY = '[definitions] | T = "min(H, 0) + max(H - 1, 0)"'
LOAM = (
    '[definitions] | S = "where(h < 0, (1 + (3.6*abs(h))^1.56)^(-m), 1)" | m = "1 - 1/1.56"'
    ' | K = "sqrt(S)*(1 - (1 - S^(1/m))^m)^2"'
)


def stepped(fields, equations, conditions, end, more=""):
    """On 128 cells of −1 to 1: the state, and a function for the values at some x."""
    stated = problem(fields, equations, f"x = [-1, 1] | t = [0, {end}]", conditions, more=more)
    family, options = choose_family(stated, features=find_features(stated)), Options()
    state = advance(
        family.stepper((128,), end / 80, options), family.initial((128,), options), 0, 80
    )
    solution = family.solution(state, end, options)

    def at(field, *places):
        return solution.partials(torch.tensor(places).double()[:, None], [partial(field)])[
            partial(field)
        ]

    return state[0], at


def judged(*parts, quantity, more="", **simulate):
    stated = problem(*parts, more=f"{more} | [quantities] | q = {{ {quantity} }}", **simulate)
    run = Simulation(stated).run()
    return judge(stated, run.solution(), run.assess())


def assert_right(verdict, true):
    assert verdict.trusted, verdict.reasons
    assert abs(verdict.quantities["q"] - true) < 3 * verdict.quantity_errors["q"] < 0.03 * abs(true)


@pytest.mark.parametrize("friction", ["0", "-1e-3*q*abs(q)/h^(7/3)"], ids=["smooth", "rough"])
def test_a_dam_breaks_onto_a_dry_bed_as_ritter_found(friction):
    start = 'initial = ["h = where(x < 0, 1, 0)", "q = 0"] | boundary = "q = 0"'
    (depth, _), at = stepped("h q", WATER[:-1] + friction, start, 0.35)
    assert depth.min() >= 0 and float(depth.mean()) == pytest.approx(0.5, rel=1e-12)
    assert float(at("h", 0.0)) == pytest.approx(4 / 9, rel=0.03)


def test_a_written_momentum_sets_the_height_of_a_bore_that_does_not_ring():
    equations = "h_t + diff(h*u, x) = 0; diff(h*u, t) + diff(h*u^2 + h^2/2, x) = 0"
    start = 'initial = ["h = 1", "u = 1"] | x_min = ["h = 1", "u = 1"] | x_max = "u = 0"'
    _, at = stepped("h u", equations, start, 0.4)
    height = brentq(lambda h: (h - 1) * math.sqrt((1 / h + 1) / 2) - 1, 1, 4)
    assert float(at("h", *np.linspace(0, 0.9, 999)).max()) == pytest.approx(height, rel=3e-3)


def test_gas_that_parts_keeps_its_density_and_pressure_positive():
    equations = "r_t + m_x = 0; m_t + diff(m^2/r + p, x) = 0; E_t + diff((E + p)*m/r, x) = 0"
    start = 'initial = ["r = 1", "m = where(x < 0, -3, 3)", "p = 0.4"]'
    (r, m, energy), _ = stepped(
        "r m E", equations, start, 0.2, '[definitions] | p = "0.4*(E - m^2/r/2)"'
    )
    assert 0 < r.min() < 0.02 and (energy - m**2 / r / 2).min() > 0


def test_a_flux_that_is_not_convex_spreads_behind_its_shock():
    equation = "s_t + diff(s^2/(s^2 + (1 - s)^2), x) = 0"
    _, at = stepped("s", equation, 'initial = "s = 0" | x_min = "s = 1"', 0.5)
    spread = brentq(lambda s: 2 * s * (1 - s) / (s**2 + (1 - s) ** 2) ** 2 - 0.8, 0.7, 1)
    assert at("s", -0.6, -0.3).tolist() == pytest.approx([spread, 0], abs=0.02)


def neumann(stefan):
    return brentq(lambda k: k * math.exp(k * k) * math.erf(k) - stefan / math.pi**0.5, 0, 3)


@settings(max_examples=3)
@given(st.floats(0.02, 5))
def test_ice_grows_as_neumann_found_for_any_latent_heat(stefan):
    domain = f"{LINE} | t = [0, {(0.3 / neumann(stefan)) ** 2}]"
    walls = f'initial = "H = 1" | x_min = "H = {-stefan}" | x_max = "T_n = 0"'
    ice = 'integral = "1 - min(max(H, 0), 1)"'
    assert_right(judged("H", "H_t = T_xx", domain, walls, quantity=ice, more=ENTHALPY), 0.6)


def test_a_temperature_may_be_a_field_and_a_slab_needs_no_cells_along_its_wall():
    stated = problem(
        *(
            "H T",
            "H_t = lap(T); T = min(H, 0) + max(H - 1, 0)",
            f"{LINE} | y = [0, 1] | t = [0, 0.2]",
        ),
        'initial = "H = 1" | x_min = "T = -1" | boundary = "T_n = 0"',
        more='[quantities] | q = { mean = "T_x", over = "x_min" }',
        effort=3,
    )
    run = Simulation(stated).run()
    flux = 1 / (math.erf(neumann(1)) * math.sqrt(0.2 * math.pi))
    assert run.cells[1] == 4 and measure(stated, run.solution())["q"] == pytest.approx(flux, 0.01)


def test_no_step_skips_the_latent_heat_of_a_narrow_capacity():
    equation = "(1 + where(-1e-4 < T < 0, 1e4, 0))*T_t = T_xx"
    walls = 'initial = "T = 0" | x_min = "T = -1" | x_max = "T_n = 0"'
    found = judged(
        "T", equation, f"{LINE} | t = [0, 0.2]", walls, quantity='value = "T_x", at = [0]', effort=3
    )
    flux = 1 / (math.erf(neumann(1)) * math.sqrt(0.2 * math.pi))
    assert found.quantities["q"] == pytest.approx(flux, rel=0.01)


@pytest.mark.parametrize(
    ("top", "end", "gain"),
    [("K*(1 - h_x) = 0.5", 0.4, 0.2), ("h = 0", 2, 1 - (1 + 1.8**1.56) ** (1 / 1.56 - 1))],
    ids=["rain", "a pond fills it"],
)
def test_a_closed_soil_holds_all_the_water_that_it_is_given(top, end, gain):
    walls = f'initial = "h = -0.5" | x_min = "{top}" | x_max = "h_x = 1"'
    water = 'integral = "S - (1 + 1.8^1.56)^(-m)"'
    parts = "h", "diff(S, t) = diff(K*h_x, x) - diff(K, x)", f"{LINE} | t = [0, {end}]", walls
    assert_right(judged(*parts, quantity=water, more=LOAM, effort=10), gain)


def test_a_front_resumes_bitwise_from_an_edge_in_time():
    walls = 'initial = "H = 1" | x_min = "H = where(t < 0.1, -1, -2)" | x_max = "H_n = 0"'
    stated = problem("H", "H_t = T_xx", f"{LINE} | t = [0, 0.2]", walls, more=ENTHALPY, effort=1)
    whole, store = Simulation(stated).run(), {}
    run = Simulation(stated, store)
    while not run.done:
        saved, run = copy.deepcopy(run.state_dict()), Simulation(stated, store)
        run.load_state_dict(saved)
        while not (run.step() or run.done):
            pass
    points = torch.tensor([[0.3, 0.15], [0.5, 0.2]]).double()
    assert torch.equal(
        *(evaluate(stated, [partial("H")], points, r.solution()) for r in (run, whole))
    )


@given(st.lists(st.floats(-3, 3), min_size=4, max_size=4))
@settings(max_examples=5)
def test_a_table_of_amounts_is_the_integral_of_the_capacity_in_each_material(values):
    stated = problem("u", "u_xx = 0", LINE, 'boundary = "u = 0"')
    capacity = stated.parse("where(u < 0, where(x < 0.5, 1, 2)*exp(u), 0)")
    grid, values = Grid((Axis.spanning("x", (0, 1), 4),)), np.array(values)
    assert capacity.has(coordinate("x"))
    storage = Storage(capacity, [], partial("u"), grid, {}, (-3, 3), 1e-7, 1)
    (found, amounts), (_, full) = (storage.read(storage.variable(v)) for v in (values, 0 * values))
    np.testing.assert_allclose(found, values, atol=1e-9)
    np.testing.assert_allclose(
        amounts - full, np.expm1(values.clip(max=0)) * [1, 1, 2, 2], atol=1e-6
    )


@pytest.mark.parametrize(
    ("cells", "channels", "periodic"), [((7,), 1, False), ((7,), 2, True), ((5, 6), 2, False)]
)
def test_one_newton_step_from_nudged_states_solves_a_linear_stencil(cells, channels, periodic):
    grid = Grid(tuple(Axis.spanning(a, (0, 1), n, periodic) for a, n in zip("xy", cells)))
    start, weights = noise(2, channels, math.prod(cells)).numpy()

    def residual(states):
        values = states.reshape(-1, channels, *cells)
        total = 9 * values + values[:, ::-1]
        for axis in range(2, values.ndim):
            total += np.diff(values, axis=axis, prepend=values.take([-1], axis) * periodic)
        return total.reshape(states.shape) - weights

    nudges, nudge = Nudges(grid, channels, corners=False), np.sign(weights)
    update = nudges.newton(residual(nudges.around(start, nudge)), nudge)
    np.testing.assert_allclose(residual(start + update), 0, atol=1e-12)


@settings(max_examples=3)
@given(st.floats(-6, -2).map(lambda exponent: 10**exponent))
def test_a_slug_of_any_width_decays_on_its_way(width):
    walls = f'initial = "u = 0" | x_min = "u = where(0.1 < t < {0.1 + width}, 1, 0)"'
    found = judged(
        "u", "u_t + u_x = -u", f"{LINE} | t = [0, 0.7]", walls, quantity='integral = "u"'
    )
    assert_right(found, math.exp(-0.6) * math.expm1(width))


def test_a_narrow_blow_moves_a_free_string_by_its_momentum():
    walls = 'initial = ["u = 0", "u_t = exp(-((x - 0.3)/1e-5)^2)"] | boundary = "u_n = 0"'
    found = judged("u", "u_tt = 9*u_xx", f"{LINE} | t = [0, 2.1]", walls, quantity='mean = "u"')
    assert_right(found, 2.1e-5 * math.pi**0.5)


def test_a_valve_that_shuts_raises_joukowskys_pressure_and_its_echo_reverses_it():
    walls = 'initial = ["p = 1", "v = 2"] | x_min = "p = 1" | x_max = "v = where(t < 0.1, 2, 0)"'
    stated = problem("p v", "p_t + 8*v_x = 0; 2*v_t + p_x = 0", f"{LINE} | t = [0, 2]", walls)
    points = torch.tensor([[1, 0.05], [1, 0.6], [1, 1.6]]).double()
    found = evaluate(stated, [partial("p")], points, Simulation(stated).run().solution())
    assert found.flatten().tolist() == pytest.approx([1, 9, -7])
