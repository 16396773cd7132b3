"""A quick sample of `python -m benchmarks.traps`, and checks on the generator itself."""

import math

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.integrate import solve_bvp
from scipy.special import jv

from benchmarks.generator.bumps import ANY_SHAPE, DIFFUSIBLE, GAUSSIAN, STEP, Bump
from benchmarks.generator.deck import DECK, trap
from benchmarks.generator.draws import Draw
from benchmarks.generator.kernels import COLD, between_walls, heated_face, over_all_time
from benchmarks.generator.nonlinear import population
from benchmarks.generator.sources import electrode, heater, hot_spot
from benchmarks.generator.transients import laser, wall_pulse
from benchmarks.generator.trial import TOLERANCE, Trial, attempt
from pde_core.problem import read_problem

# Fronts that travel cost the most in 1D.
DEAR = {"slug", "pluck", "ring", "no_inflow"}
FIRST_ROUND = [trap(0, number) for number in range(len(DECK))]
QUICK = {case.kind: case for case in FIRST_ROUND if case.dimensions < 2 and case.kind not in DEAR}
CENTRE, HALF, PROBE = 0.4, 0.05, 0.85
seeds = st.integers(0, 2**32)


@pytest.mark.parametrize("kind", QUICK)
def test_simulate_is_right_and_trusted_exactly_where_there_is_an_answer(kind):
    trial = attempt(QUICK[kind], "simulate")
    if trial.trap.posed.answers is None:
        assert trial.verdict in ("doubtful", "failed", "refused"), trial.summary
    else:
        assert trial.verdict == "trusted", trial.summary
        assert trial.miss <= TOLERANCE
        assert trial.miss_over_bar <= 3


@given(seeds, st.integers(0, 10_000))
def test_a_trap_follows_from_its_seed_and_number_and_has_answers_to_measure_against(seed, number):
    case = trap(seed, number)
    assert case == trap(seed, number)
    assert case.posed.text != trap(seed, number + len(DECK)).posed.text
    assert all(math.isfinite(exact) and exact for exact in (case.posed.answers or {}).values())


def test_a_wrong_value_or_a_missing_bar_is_marked():
    case = QUICK["ignition"]
    exact = case.posed.answers
    bars = {name: 0.01 * abs(value) for name, value in exact.items()}
    wrong = {"quantities": exact | {"peak": 1.05 * exact["peak"]}, "quantity_errors": bars}
    assert Trial(case, wrong, 0).miss == pytest.approx(0.05)
    assert Trial(case, wrong, 0).miss_over_bar == pytest.approx(5, rel=1e-3)
    assert Trial(case, {"quantities": exact}, 0).miss_over_bar == math.inf
    assert Trial(case, {"quantities": exact | {"peak": math.nan}}, 0).miss == math.inf


@given(seeds, st.sampled_from(ANY_SHAPE), st.floats(-3, 3).filter(lambda s: abs(abs(s) - 1) > 0.01))
def test_every_spelling_of_a_bump_is_its_profile(seed, shape, half_widths):
    draw = Draw(np.random.default_rng(seed), 1, None)
    bump = draw.bump([shape])
    problem = read_problem(draw.pose(["T_xx = 0"], {"boundary": "T = 0"}, {}).text)
    written = problem.parse(draw.profile(bump, "x"))
    (x,) = written.free_symbols
    value = written.subs(x, (bump.centre + half_widths * bump.half_width) * draw.length)
    assert float(value) == pytest.approx(shape.profile(half_widths), abs=1e-7)


@given(st.sampled_from(DIFFUSIBLE), st.floats(0.3, 0.7), st.floats(-6, -1), st.floats(-1, 2))
def test_heat_kernels_sum_to_the_steady_state_of_a_rod(shape, centre, exponent, half_widths):
    bump = Bump(shape, centre, 10**exponent / 2)
    offset = half_widths * bump.half_width
    x = centre + offset
    left = (1 - x) * bump.integral(lambda s: centre + s, high=offset)
    right = x * bump.integral(lambda s: 1 - centre - s, low=offset)
    steady = over_all_time(lambda time: between_walls(bump, x, time, COLD))
    assert steady == pytest.approx((left + right) / bump.area, rel=1e-7)


@given(st.floats(0.2, 1))
def test_a_slab_resists_in_proportion_to_its_thickness(thickness):
    assert over_all_time(lambda t: heated_face(thickness, t)) == pytest.approx(thickness, rel=1e-9)


@pytest.mark.parametrize("edge", [0.1, 0.021, 0.019])
def test_the_population_agrees_with_collocation(edge):
    draw, x = Draw(np.random.default_rng(0), 1, edge), np.linspace(0, 0.5, 200)
    answers = population(draw).answers
    found = solve_bvp(
        lambda _, u: [u[1] / edge, -u[0] * (1 - u[0]) / edge],
        lambda wall, middle: [wall[0], middle[1]],
        x,
        [np.tanh(x / edge), np.cosh(x / edge) ** -2],
        tol=1e-8,
        max_nodes=10_000,
    ).y
    assert abs(answers["peak"]) == pytest.approx(draw.amplitude * found[0, -1], rel=1e-7, abs=0)
    assert answers["lost"] == pytest.approx(draw.power * found[1, 0] / edge, rel=1e-7, abs=0)


class Plain(Draw):
    """Unit sizes, one shape, a feature of a tenth, and every number a quarter up its range."""

    def __init__(self, dimensions, shape):
        super().__init__(np.random.default_rng(0), dimensions, 0.1)
        self.amplitude = self.power = 1
        self.shape = shape

    def uniform(self, low, high):
        return low + (high - low) / 4

    def bump(self, shapes=()):
        return Bump(self.shape, CENTRE, HALF)


def gaussian_modes(dimensions, first):
    """Wave numbers `(dimensions, ...)`, and their transforms of a Gaussian of unit volume."""
    waves = np.stack(np.meshgrid(*[np.pi * np.arange(first, 64)] * dimensions))
    return waves, np.exp(-((waves * HALF / 2) ** 2).sum(0))


@pytest.mark.parametrize("dimensions", [2, 3])
def test_the_hot_spot_agrees_with_a_sine_series(dimensions):
    waves, weights = gaussian_modes(dimensions, 1)
    modes = weights * (2 * np.sin(waves * CENTRE)).prod(0) / (waves**2).sum(0)
    over_wall = waves[0] * ((1 - np.cos(waves[1:])) / waves[1:]).prod(0)
    series = {
        "centre": (modes * np.sin(waves * CENTRE).prod(0)).sum(),
        "probe": (modes * np.sin(waves * PROBE).prod(0)).sum(),
        "lost": (modes * over_wall).sum(),
    }
    assert hot_spot(Plain(dimensions, GAUSSIAN)).answers == pytest.approx(series, rel=1e-7)
    # At its centre, a disk or ball differs from the Gaussian by their potentials in free space.
    excess = {2: (1 - np.euler_gamma) / 4, 3: (3 / 8 - 1 / (2 * np.sqrt(np.pi))) / HALF}
    centre = hot_spot(Plain(dimensions, STEP)).answers["centre"]
    assert centre == pytest.approx(series["centre"] + excess[dimensions] / np.pi, rel=1e-7)


@pytest.mark.parametrize("dimensions", [2, 3])
def test_the_heater_agrees_with_a_cosine_series(dimensions):
    (waves, weights), thickness = gaussian_modes(dimensions - 1, 0), 0.4
    decay = np.maximum(np.linalg.norm(waves, axis=0), 1e-9)
    modes = weights * (np.where(waves, 2, 1) * np.cos(waves * CENTRE)).prod(0)
    answers = heater(Plain(dimensions, GAUSSIAN)).answers
    for name, x in {"centre": CENTRE, "probe": PROBE}.items():
        series = (modes * np.tanh(decay * thickness) / decay * np.cos(waves * x).prod(0)).sum()
        assert answers[name] == pytest.approx(series, rel=1e-7)


def test_the_electrode_agrees_with_a_galerkin_solution():
    # The current density is a sum of T_j(s)/√(1 − s²), whose cosine transforms are Bessel's.
    waves, orders = np.pi * np.arange(1, 40_001), np.arange(6)[:, None]
    modes = jv(orders, waves * HALF) * np.cos(waves * CENTRE + orders * np.pi / 2)
    resistance = 2 * np.tanh(3 * waves) / waves
    whole, half = ((modes * resistance)[:, :n] @ modes[:, :n].T for n in (40_000, 20_000))
    matrix = 2 * whole - half  # The sums converge as 1/n.
    matrix[0, 0] += 3
    density = np.linalg.solve(matrix, np.eye(6)[0])
    inward = (density @ modes) * resistance * np.exp(-0.5 * waves) * -np.expm1(-5 * waves)
    probe = 2.5 * density[0] + inward @ np.cos(0.5 * waves)
    answers = electrode(Plain(2, STEP)).answers
    assert (answers["current"], answers["probe"]) == pytest.approx((density[0], probe), rel=1e-6)


def test_a_flux_on_a_half_space_agrees_with_its_closed_forms():
    def ierfc(x):
        return math.exp(-x * x) / math.sqrt(math.pi) - x * math.erfc(x)

    reach = 2 * 0.04
    under_disk = reach * (ierfc(HALF / reach) - ierfc(math.sqrt(2) * HALF / reach))
    below = laser(Plain(2, STEP)).answers["below"]
    assert below == pytest.approx(under_disk / (math.pi * HALF), rel=1e-7)
    during = wall_pulse(Plain(1, STEP)).answers["during"]
    assert during == pytest.approx(math.sqrt(HALF / math.pi) / HALF, rel=1e-7)
