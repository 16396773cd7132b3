"""The mathematics of the schemes that the families are built from."""

import cmath
import math

import numpy as np
import pytest
import torch
from grid_cases import RING, family, noise
from hypothesis import given, settings
from hypothesis import strategies as st

from pde_solvers import Options, advance
from pde_solvers.fourier.modes import Modes
from pde_solvers.grids.averaging import overlaps
from pde_solvers.grids.grid import Axis, Grid
from pde_solvers.grids.runge_kutta import TABLEAUS, chebyshev, chebyshev_stages, ssp_rk3
from pde_solvers.simulation.schedule import Schedule
from pde_solvers.simulation.trajectory import between, knot

ONE = torch.ones((), dtype=torch.complex128)
few = settings(max_examples=6)


@given(st.sampled_from(sorted(TABLEAUS)), st.complex_numbers(max_magnitude=2))
def test_a_runge_kutta_step_is_the_taylor_series_up_to_its_order(order, z):
    series = sum(z**n / math.factorial(n) for n in range(order + 1))
    for method in [TABLEAUS[order], *([ssp_rk3] if order == 3 else [])]:
        assert complex(method(lambda u, _: z * u, ONE, 0.0, 1.0)) == pytest.approx(series)


@given(st.sampled_from(sorted(TABLEAUS)), st.floats(0, 1))
def test_a_tableau_is_stable_up_to_the_limits_that_it_declares(order, share):
    tableau = TABLEAUS[order]
    for z in [-tableau.decay, *([1j * tableau.courant] if order > 2 else [])]:
        assert abs(tableau(lambda u, _, z=z: share * z * u, ONE, 0.0, 1.0)) <= 1 + 1e-12


@given(st.floats(1, 1e4), st.floats(0, 1))
def test_chebyshev_stages_amplify_no_decay(stiffness, share):
    stages = chebyshev_stages(stiffness)
    assert abs(chebyshev(lambda u, _: -share * stiffness * u, ONE, 0.0, 1.0, stages)) <= 1 + 1e-12


@given(st.integers(1, 20), st.integers(1, 20), st.floats(0.1, 3))
def test_means_over_other_cells_keep_the_integral_and_the_bounds(old, new, stretch):
    first, second = (
        Axis.spanning("x", (1, 3), old, stretch=stretch),
        Axis.spanning("x", (1, 3), new),
    )
    values = noise(old)
    means = overlaps(first.faces, second.faces) @ values
    assert float(means @ second.widths) == pytest.approx(float(values @ first.widths))
    assert means.abs().max() <= values.abs().max() + 1e-12


@given(st.lists(st.integers(4, 12), min_size=1, max_size=3), st.integers(2, 4))
def test_a_padded_product_is_that_of_a_far_finer_grid(cells, degree):
    modes = Modes(Grid(tuple(Axis.spanning(a, (0, 1), n, True) for a, n in zip("xyz", cells))))
    spectrum, points = modes.analyse(noise(*cells)), modes.padded(degree)
    padded, finer = (
        modes.analyse(modes.synthesise(spectrum, counts) ** degree)
        for counts in (points, [2 * count for count in points])
    )
    torch.testing.assert_close(padded, finer)


@few
@given(st.integers(1, 7), st.floats(0.1, 3), st.floats(0.01, 0.1), st.floats(0.01, 2))
def test_fourier_steps_of_any_length_are_exact_for_a_linear_wave(k, speed, viscosity, dt):
    equation = f"u_t + {speed}*u_x + u_xxx = {viscosity}*u_xx"
    wave = family("u", equation, f"{RING} | t = [0, 9]", f'initial = "u = cos({k}*x)"')
    end = advance(wave.stepper((16,), dt, Options()), wave.initial((16,), Options()), 0.0, 3)
    growth = cmath.exp(3 * dt * (1j * k**3 - 1j * speed * k - viscosity * k**2))
    torch.testing.assert_close(
        end[0, 0], (growth * (1j * k * wave.grid((16,)).centres[0]).exp()).real
    )


@few
@given(st.integers(0, 100), st.integers(8, 40))
def test_a_stable_euler_step_of_diffusion_keeps_the_maximum_principle(seed, cells):
    walls = 'initial = "u = 0" | boundary = "u_n = 0"'
    rod = family("u", "u_t = diff((1 + x)*u_x, x)", "x = [0, 1] | t = [0, 1]", walls)
    state, options = noise(1, 1, cells, seed=seed), Options(order=1)
    after = rod.stepper((cells,), rod.stable_dt(state, 0.0, options), options)(state, 0.0)
    assert state.min() <= after.min() and after.max() <= state.max()


@given(st.floats(-5, 5), st.floats(0.1, 10), st.integers(1, 30), st.floats(1e-3, 2))
def test_steps_fill_the_interval_and_are_no_longer_than_asked(start, length, frames, dt):
    schedule = Schedule.dividing((start, start + length), frames, dt)
    times = schedule.step_times(schedule.ticks)
    assert (times[0], times[-1]) == (start, start + length)
    assert times.diff().min() > 0 and times.diff().max() <= dt * (1 + 1e-8)


@given(st.lists(st.floats(-3, 3), min_size=4, max_size=4), st.floats(1, 3))
def test_states_between_implicit_steps_are_exact_for_a_cubic(coefficients, time):
    cubic = np.polynomial.Polynomial(coefficients)
    first, second = (knot(t, [cubic(t)], [cubic.deriv()(t)]) for t in (1.0, 3.0))
    assert between(first, second, time)[0] == pytest.approx(cubic(time), abs=1e-10)
