"""The mathematics of a learned source term, for any network, step and state."""

import math

import pytest
import torch
from hybrid_cases import RING, family, noise
from hypothesis import given
from hypothesis import strategies as st

from inc_hybrid import MODES, Corrected, Corrector, unrolled_loss
from inc_hybrid.hybrid.statistics import Targets, profiles
from inc_hybrid.hybrid.unrolling import unrolled
from inc_hybrid.networks.corrector import NETWORKS
from pde_solvers.stepping import Options

seeds, steps = st.integers(0, 99), st.floats(1e-3, 0.5)
DECAY = family("u", "u_t = -u", f"{RING} | t = [0, 1]", 'initial = "u = 1"')


def random_corrector(name, cells, seed):
    torch.manual_seed(seed)
    corrector = Corrector(NETWORKS[name], DECAY.grid((cells,)), [True], width=4, depth=1)
    for parameter in corrector.parameters():
        torch.nn.init.normal_(parameter, std=0.3)
    return corrector.requires_grad_(False)


@given(steps, st.floats(-3, 3))
def test_an_indirect_source_is_integrated_with_the_equation(dt, source):
    """uₜ = −u + g relaxes to g, however long the step."""
    hybrid = Corrected(DECAY.stepper((8,), dt, Options()), lambda u: torch.full_like(u, source))
    end = unrolled(hybrid, torch.ones(1, 1, 8, dtype=torch.float64), 0.0, 3)[-1]
    assert end.mean() == pytest.approx(source + (1 - source) * math.exp(-3 * dt), abs=1e-12)


@given(st.sampled_from(["scaled", "scaled-before"]), seeds)
def test_scaled_and_indirect_steps_differ_at_second_order(mode, seed):
    def gap(dt):
        stepper, state = DECAY.stepper((9,), dt, Options()), noise(1, 1, 9, seed=seed)
        ends = [Corrected(stepper, torch.sin, each)(state, 0.0) for each in (mode, "indirect")]
        return torch.dist(*ends)

    assert gap(2e-3) / gap(1e-3) == pytest.approx(4, rel=0.02)


@given(st.sampled_from(["cnn", "resnet", "fno"]), st.integers(1, 15), seeds)
def test_on_a_ring_a_shifted_state_gets_the_shifted_correction(name, shift, seed):
    corrector, state = random_corrector(name, 16, seed), noise(2, 1, 16, seed=seed)
    found, expected = corrector(state.roll(shift, 2)), corrector(state).roll(shift, 2)
    torch.testing.assert_close(found, expected, rtol=1e-4, atol=1e-4)


@given(st.floats(-12, 12), st.floats(-100, 100), seeds)
def test_a_calibrated_corrector_is_the_same_in_any_units(decades, offset, seed):
    unit, (states, defects) = 10**decades, noise(2, 4, 1, 16, seed=seed)
    plain, scaled = (random_corrector("cnn", 16, seed) for _ in range(2))
    plain.calibrate(states, defects)
    scaled.calibrate(unit * (states + offset), unit * defects)
    found = scaled(unit * (states + offset)) / unit
    torch.testing.assert_close(found, plain(states), rtol=1e-4, atol=1e-4)


@given(st.sampled_from(MODES), steps, st.floats(0, 5), seeds)
def test_the_loss_is_the_distance_from_the_roll_out(mode, dt, distance, seed):
    hybrid = Corrected(DECAY.stepper((9,), dt, Options()), torch.sin, mode)
    reference = torch.stack(unrolled(hybrid, noise(2, 1, 9, seed=seed), 0.0, 3))
    reference[1:] += distance
    assert unrolled_loss(hybrid, reference, 0.0) == pytest.approx(distance, abs=1e-12)


@given(st.floats(-3, 3), st.floats(0.1, 1), seeds)
def test_a_full_pull_gives_states_the_wanted_statistics(mean, fluctuation, seed):
    def moments(states):
        return torch.stack([states.mean(2, True), states.square().mean(2, True)], 1)

    wanted = torch.tensor([mean, fluctuation], dtype=torch.float64).view(2, 1, 1)
    states = noise(1, 1, 64, seed=seed)
    pulled = Targets(wanted, torch.ones_like(wanted)).pulled(states, moments(states), 1.0)
    torch.testing.assert_close(profiles(moments(pulled))[0], wanted)
