import math

import attrs
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from affine_fourier import NetworkSettings, build_network, continue_from, parse_affine
from pde_core.errors import ProblemError
from pde_core.jets.jet import Jet

BOUNDS = {"x": (-1.0, 3.0), "t": (2.0, 2.5)}
shapes = st.builds(
    lambda trunk, **rest: NetworkSettings(
        trunk=trunk, features=6, hidden=(5, 4), branch=(3,) if trunk == "branched" else (), **rest
    ),
    trunk=st.sampled_from(["plain", "branched", "concatenated"]),
    kind=st.sampled_from(["sine", "gaussian"]),
    activation=st.sampled_from(["silu", "tanh", "softplus", "sine"]),
    normalize=st.booleans(),
)


def build(settings, device="cpu", bounds=BOUNDS, periodic=(), seed=0):
    generator = torch.Generator().manual_seed(seed)
    return build_network(settings, bounds, 2, periodic, generator, torch.float64).to(device)


def points(device):
    return torch.tensor([[-0.3, 2.1], [2.2, 2.4]], dtype=torch.float64, device=device)


def test_affine_expressions_give_their_coefficients():
    rows = parse_affine("x; x-1; (y-2)/4; 2*x-y; -(x + pi)*3", "xy").tolist()
    assert rows == [[1, 0, 0], [1, 0, -1], [0, 0.25, -0.5], [2, -1, 0], [-3, 0, -3 * math.pi]]
    assert parse_affine(" ", "xy").tolist() == [[1, 0, 0], [0, 1, 0]]


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        *((text, "must be affine") for text in ("x*y", "x^2", "1/x", "sin(x)", "x < 1")),
        ("x.real", "not Python"),
        ("z", "not one of the coordinates"),
        ("x/(2 - 2)", "denominator is zero"),
        ("1000001*x", "at most 1e"),
        ("1e300*1e300*x", "finite"),
        ("x;" * 17, "limit is 16"),
        ("x" + " " * 1024, "1024 characters"),
    ],
)
def test_what_is_not_affine_or_past_a_limit_is_refused(text, cause):
    with pytest.raises(ProblemError, match=cause):
        parse_affine(text, "xy")


def test_the_limits_themselves_are_allowed():
    assert len(parse_affine(("1e6*x;" * 16).ljust(1024), "x")) == 16
    for count in (1, 256):
        assert build(NetworkSettings(features=count)).features.width == count
    for count in (0, 257):
        with pytest.raises(ValueError, match="features"):
            NetworkSettings(features=count)


@pytest.mark.parametrize("normalize", [False, True])
def test_features_are_sines_of_the_affine_inputs(device, normalize):
    settings = NetworkSettings("t; 2*x - 1", normalize, features=256, multiplier=3)
    network, z = build(settings, device), points(device)
    weight, bias = network.features.phase.weight, network.features.phase.bias
    x, t = ((z[:, 0] + 1) / 4, (z[:, 1] - 2) * 2) if normalize else z.T
    expected = torch.sin(2 * math.pi * 3 * torch.stack([t, 2 * x - 1], 1) @ weight.T)
    torch.testing.assert_close(network.features(network.inputs(z)), expected)
    assert 0.95 * math.sqrt(6 / 2) < weight.abs().max() <= math.sqrt(6 / 2)
    assert bias.requires_grad
    assert not bias.any()


def test_gaussian_features_are_fixed():
    features = build(NetworkSettings(kind="gaussian", features=256, multiplier=2)).features
    assert not list(features.parameters())
    assert features.frequencies.std().item() == pytest.approx(4 * math.pi, rel=0.1)


@pytest.mark.parametrize(
    ("trunk", "count"),
    [("plain", 35 + 24 + 8), ("concatenated", 35 + 24 + 18), ("branched", 35 + 24 + 2 * (15 + 3))],
)
def test_trunks_have_their_layers_and_no_output_bias(trunk, count):
    branch = (3,) if trunk == "branched" else ()
    network = build(NetworkSettings(features=6, trunk=trunk, hidden=(5, 4), branch=branch))
    assert sum(weight.numel() for weight in network.trunk.parameters()) == count


@given(shapes)
def test_fourth_derivatives_are_in_physical_coordinates(device, settings):
    network, z = build(settings, device), points(device).requires_grad_()
    expected = network(z)[:, 1]
    for column in (0, 0, 0, 1):
        expected = torch.autograd.grad(expected.sum(), z, create_graph=True)[0][:, column]
    found = network(Jet.seed(z, [(0, 0, 0, 1)])).full((0, 0, 0, 1))
    torch.testing.assert_close(found[:, 1], expected)


@given(shapes)
def test_a_period_is_exact_with_its_derivatives(device, settings):
    network, z = build(settings, device, periodic=["x"]), points(device)
    jets = [network(Jet.seed(z + z.new_tensor([d, 0]), [(0, 0, 0)])).parts for d in (0, 4, 2)]
    torch.testing.assert_close(jets[0], jets[1])
    assert not torch.allclose(jets[0][()], jets[2][()])
    with pytest.raises(ProblemError, match="would break the exact period"):
        build(attrs.evolve(settings, inputs="x; t"), periodic=["x"])


@given(shapes, st.sampled_from([("", ()), ("t; t - 1", ["x"]), ("x; t; x - t", ())]))
def test_a_wider_network_on_other_bounds_continues_its_parent(device, settings, inputs):
    settings, periodic = attrs.evolve(settings, inputs=inputs[0]), inputs[1]
    parent = build(settings, device, periodic=periodic)
    child = build(settings.widened(1.5), device, {**BOUNDS, "t": (2.5, 2.6)}, periodic, seed=1)
    continue_from(parent, child)
    torch.testing.assert_close(child(points(device)), parent(points(device)))


def test_the_seed_decides_the_weights_and_the_global_generator_is_untouched():
    before = torch.get_rng_state()
    a, b, c = (build(NetworkSettings(), seed=seed)(points("cpu")) for seed in (1, 1, 2))
    assert torch.equal(a, b)
    assert not torch.equal(a, c)
    assert torch.equal(before, torch.get_rng_state())


coefficients = st.integers(-99, 99)


@given(coefficients, coefficients, coefficients, st.integers(1, 9))
def test_an_affine_expression_is_read_as_its_coefficients_however_it_is_grouped(a, b, c, d):
    rows = parse_affine(f"({a}*x + t*{b} + {c})/{d}; {a}/{d}*x - (-{b}*t - {c})/{d}", ["x", "t"])
    assert rows.ravel().tolist() == pytest.approx([a / d, b / d, c / d] * 2)


@given(shapes, st.floats(1e-6, 1e6), st.floats(-100, 100))
def test_a_normalized_network_does_not_care_about_units_or_origin(device, settings, unit, origin):
    settings = attrs.evolve(settings, normalize=True)
    bounds = {axis: tuple(unit * (end + origin) for end in ends) for axis, ends in BOUNDS.items()}
    moved = build(settings, device, bounds)(unit * (points(device) + origin))
    torch.testing.assert_close(moved, build(settings, device)(points(device)))


@given(shapes, st.floats(0.01, 100))
def test_the_fields_are_linear_in_the_output_gain(device, settings, gain):
    one, other = (build(attrs.evolve(settings, output_gain=g), device) for g in (1, gain))
    torch.testing.assert_close(
        other(points(device)), gain * one(points(device)), rtol=1e-4, atol=1e-6 * gain
    )
