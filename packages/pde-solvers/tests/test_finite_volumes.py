import math

import numpy as np
import pytest
import torch
from grid_cases import RING, error, family, noise, problem
from hypothesis import given
from hypothesis import strategies as st

from pde_core.symbols import partial
from pde_solvers.grids import runge_kutta
from pde_solvers.grids.grid import Axis
from pde_solvers.grids.interpolation import interpolate
from pde_solvers.simulation.choice import choose_family
from pde_solvers.stepping import Options, advance
from pde_solvers.volumes import weno

WALLS = {
    "Dirichlet": "u = U",
    "Neumann": "u_n = dot(grad(U), [nx, ny])",
    "Robin": "2*u_n + 3*u = 2*dot(grad(U), [nx, ny]) + 3*U",
    "radiating": "u_n + u^4 = dot(grad(U), [nx, ny]) + U^4",
}


@pytest.mark.parametrize("wall", WALLS)
def test_a_manufactured_steady_state_converges_at_second_order(wall):
    operator = "div((2 + x*y)*grad(@)) + diff(diff(@, x), y) - diff(@, x) - @^2"
    stated = problem(
        "u",
        f"{operator.replace('@', 'u')} = {operator.replace('@', 'U')}",
        "x = [0, 1] | y = [0, 1.5]",
        f'x_min = "u = U" | boundary = "{WALLS[wall]}"',
        'u = "U"',
        '[definitions] | U = "1 + exp(x/2)*sin(y + x)/3"',
    )
    solver = choose_family(stated)
    errors = [
        error(stated, solver.solution(solver.steady((n, n), None, Options()), 0.0, Options()))
        for n in (16, 32)
    ]
    assert math.log2(errors[0] / errors[1]) == pytest.approx(2, abs=0.2)


def test_weno_converges_at_fifth_order_on_a_smooth_wave(device):
    start = 'initial = "u = sin(x)"'
    solver = family("u", "u_t + u_x = 0", f"{RING} | t = [0, 1]", start, solver="weno")
    errors, options = [], Options(device=device)
    for cells in (16, 32):
        stepper = solver.stepper((cells,), 2 * math.pi / 16 / 40, options)
        state = solver.initial((cells,), options)
        errors.append((advance(stepper, state, 0.0, 40) - state.roll(cells // 16, 2)).abs().max())
    assert math.log2(errors[0] / errors[1]) == pytest.approx(5, abs=0.2)


@given(st.floats(1e-8, 1e8), st.floats(-100, 100))
def test_weno_does_not_depend_on_units(device, scale, offset):
    means = noise(2, 12, device=device)
    faces = [
        torch.stack(weno.reconstruct(each, -1, weno.smoothness_floor(each, 1)))
        for each in (means, scale * (means + offset))
    ]
    torch.testing.assert_close(faces[1] / scale - offset, faces[0], rtol=0, atol=1e-9)


@pytest.mark.parametrize(("left", "right"), [(1.0, 0.0), (0.5, -1.5)])
def test_a_shock_moves_at_the_rankine_hugoniot_speed_without_ringing(device, left, right):
    start = f'initial = "u = where(x < 0, {left}, {right})"'
    solver = family("u", "u_t + u*u_x = 0", "x = [-1, 1] | t = [0, 1]", start)
    options = Options(device=device)
    stepper = solver.stepper((64,), 0.01, options)
    end = advance(stepper, solver.initial((64,), options), 0.0, 100).cpu().flatten()
    behind = stepper.grid.axes[0].centres < (left + right) / 2
    assert ((end - torch.where(behind, left, right)).abs() > 0.03).sum() <= 2
    assert right - 1e-3 < end.min() and end.max() < left + 1e-3


def test_the_shock_tube_reaches_sods_plateau():
    solver = family(
        "r m E",
        "r_t + m_x = 0; m_t + diff(m^2/r + p, x) = 0; E_t + diff((E + p)*m/r, x) = 0",
        "x = [0, 1] | t = [0, 0.2]",
        'initial = ["r = where(x < 0.5, 1, 0.125)", "m = 0", "p = where(x < 0.5, 1, 0.1)"]',
        more='[definitions] | p = "0.4*(E - m^2/r/2)"',
    )
    stepper = solver.stepper((128,), 0.002, Options())
    end = advance(stepper, solver.initial((128,), Options()), 0.0, 100)
    points = torch.tensor([[0.58], [0.77]], dtype=torch.float64)
    r, m = solver.solution(end, 0.2, Options()).partials(points, [*map(partial, "rm")]).values()
    # The exact Riemann solution on the two sides of the contact.
    assert r.tolist() == pytest.approx([0.42632, 0.26557], rel=1e-2)
    assert (m / r).tolist() == pytest.approx([0.92745] * 2, rel=1e-2)


@pytest.mark.parametrize("stiffness", [0.5, 3, 20, 500, 1e5])
def test_chebyshev_stages_damp_every_rate_up_to_their_stiffness(stiffness):
    rates = torch.linspace(0, stiffness, 2001, dtype=torch.float64)[1:]
    stages = runge_kutta.chebyshev_stages(stiffness)
    growth = runge_kutta.chebyshev(lambda u, _: -rates * u, torch.ones_like(rates), 0, 1, stages)
    assert growth.abs().max() < 1


@given(st.sampled_from(["", "x", "xy", "yyy"]), st.floats(0, 2), st.integers(0, 99))
def test_interpolation_is_exact_for_polynomials_on_stretched_grids(axes, stretch, seed):
    x, y = Axis.spanning("x", (0, 1), 9, stretch=stretch), Axis.spanning("y", (-1, 2), 11)
    terms, points = noise(6, 6, seed=seed).numpy(), noise(20, 2, seed=seed) % 1
    polynomial = np.polynomial.polynomial
    values = torch.from_numpy(polynomial.polygrid2d(x.centres.numpy(), y.centres.numpy(), terms))
    for axis in axes:
        terms = polynomial.polyder(terms, axis="xy".index(axis))
    found = interpolate([x.nodes(x.centres), y.nodes(y.centres)], values, points, axes)
    expected = torch.from_numpy(polynomial.polyval2d(*points.T.numpy(), terms))
    torch.testing.assert_close(found, expected, rtol=1e-7, atol=1e-7)


def test_a_source_of_any_form_is_its_mean_over_each_cell(device):
    source = "x*t + cos(x) + 2*sin(2*x - 3*t + 1) + cos(x + t^2) + sin(t) + sin(x*t)"
    solver = family(
        "u v", f"u_t = 0; v_t = {source}", "x = [0, 1] | t = [0, 1]", 'initial = ["u = 0", "v = 0"]'
    )
    rate = solver.stepper((16,), 0.1, Options(device=device)).rate
    t = torch.tensor([0.3, 0.8], dtype=torch.float64)[:, None]
    x = torch.linspace(0, 1, 17, dtype=torch.float64)
    integral = x**2 * t / 2 + x.sin() - (2 * x - 3 * t + 1).cos() + (x + t**2).sin()
    means = 16 * (integral + x * t.sin() - (x * t).cos() / t).diff()
    found = rate(noise(2, 2, 16, device=device), t[:, 0].to(device)).cpu()
    torch.testing.assert_close(found, torch.stack([0 * means, means], 1), rtol=0, atol=1e-8)
