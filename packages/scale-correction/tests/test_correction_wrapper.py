"""The rules of the sequential correction, on a user's own module and optimizer."""

import copy
import io
import math

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch import nn

from pde_core.derivatives import derivatives
from pde_core.errors import Diverged, ProblemError
from scale_correction import (
    Flat,
    GaussNewton,
    Memory,
    SequentialCorrection,
    Soap,
    Term,
    corrected_term,
)
from scale_correction.gauss_newton import Damped, linearize, residuals

OPTIMIZERS = {
    "sgd": lambda weights: torch.optim.SGD(weights, 0.01, momentum=0.9),
    "adam": lambda weights: torch.optim.Adam(weights, 0.01),
    "soap": lambda weights: Soap(weights, 0.01, refresh=2),
    "lbfgs": lambda weights: torch.optim.LBFGS(weights, max_iter=3, line_search_fn="strong_wolfe"),
}
every_optimizer = pytest.mark.parametrize("optimizer", OPTIMIZERS)


class Quadratic(nn.Module):
    """a·x² + b·t², whose Laplacian in space is 2a."""

    def __init__(self):
        super().__init__()
        self.factors = nn.Parameter(torch.tensor([[1.0], [2.0]], dtype=torch.float64))

    def forward(self, points):
        return points**2 @ self.factors


def mlp(device, activation=nn.Tanh, inputs=2):
    torch.manual_seed(0)
    layers = nn.Linear(inputs, 12), activation(), nn.Linear(12, 1)
    return nn.Sequential(*layers).to(device, torch.float64)


def points_of(step, device):
    generator = torch.Generator().manual_seed(step)
    return torch.rand(16, 2, generator=generator, dtype=torch.float64).to(device)


def heat(function, points):
    rate, curvature = derivatives(function, points, [(1,), (0, 0)]).values()
    return rate - curvature - 1


def wrapped(device, optimizer="adam", strength=1.0):
    model = mlp(device)
    memory = Memory(0.3, 0.5, [0], strength=strength)
    return SequentialCorrection(model, OPTIMIZERS[optimizer](model.parameters()), memory)


def advance(wrapper, step, device):
    points = points_of(step, device)
    wrapper.step(lambda: wrapper.corrected(heat(wrapper.model, points), points).square().mean())


def vector(module):
    return nn.utils.parameters_to_vector(module.parameters()).detach()


@given(*[st.floats(0.05, 20)] * 3)
def test_the_correction_is_the_formula_with_no_time_in_the_laplacian(device, tau, alpha, gamma):
    model, points = Quadratic().to(device), points_of(0, device)
    optimizer, memory = torch.optim.SGD(model.parameters()), Memory(tau, gamma, [0], alpha)
    wrapper = SequentialCorrection(model, optimizer, memory)
    model.factors.data += points.new_tensor([[0.5], [-3.0]])
    x, t = points[:, :1], points[:, 1:]
    term = (0.5 * x**2 - 3 * t**2) / tau - gamma / alpha * 2 * 0.5
    torch.testing.assert_close(wrapper.corrected(x, points), x + term)
    expected = [x.square().mean(), (x + term).square().mean(), term.square().mean().sqrt()]
    assert list(wrapper.diagnostics) == ["physical_mse", "corrected_mse", "correction_rms"]
    assert list(wrapper.diagnostics.values()) == pytest.approx([float(e) for e in expected])


def test_at_first_the_correction_is_zero_but_its_gradient_is_not(device):
    model, points = Quadratic().to(device), points_of(0, device)
    wrapper = SequentialCorrection(model, torch.optim.SGD(model.parameters()), Memory(0.5, 3, [0]))
    term = wrapper.corrected(torch.zeros_like(points[:, :1]), points)
    term.mean().backward()
    assert not term.any()
    expected = points.square().mean(0) / 0.5 - points.new_tensor([3 * 2, 0])
    torch.testing.assert_close(model.factors.grad[:, 0], expected)
    assert wrapper.previous_iterate.factors.grad is None


@every_optimizer
def test_the_lag_is_one_step_and_diagnostics_come_before_the_update(device, optimizer):
    wrapper = wrapped(device, optimizer)
    for step in range(3):
        before, residual = vector(wrapper.model), heat(wrapper.model, points_of(step, device))
        advance(wrapper, step, device)
        assert torch.equal(vector(wrapper.previous_iterate), before)
        assert not torch.equal(vector(wrapper.model), before)
        assert wrapper.diagnostics["physical_mse"] == pytest.approx(residual.square().mean().item())


def test_strength_zero_is_exactly_the_uncorrected_baseline(device):
    off, on, plain = wrapped(device, strength=0), wrapped(device), mlp(device)
    optimizer = OPTIMIZERS["adam"](plain.parameters())
    for step in range(4):
        advance(off, step, device)
        advance(on, step, device)
        optimizer.zero_grad()
        heat(plain, points_of(step, device)).square().mean().backward()
        optimizer.step()
    assert torch.equal(vector(off.model)[:-1], vector(plain)[:-1])
    assert not torch.allclose(vector(on.model), vector(plain))


@pytest.mark.parametrize("fault", ["loss", "gradient", "update"])
def test_a_non_finite_step_touches_nothing(device, fault):
    wrapper, points = wrapped(device), points_of(9, device)
    advance(wrapper, 0, device)
    optimizer = wrapper._lag.optimizer
    optimizer.param_groups[0]["lr"] = math.inf if fault == "update" else 0.01
    before = wrapper.state_dict()
    losses = {
        "loss": lambda: wrapper.model(points).mean() + math.nan,
        "gradient": lambda: (0 * wrapper.model(points)).sqrt().mean(),
        "update": lambda: wrapper.model(points).mean(),
    }
    with pytest.raises(Diverged):
        wrapper.step(losses[fault])
    after = wrapper.state_dict()
    for state in (before, after):
        state["optimizer"] = state["optimizer"]["state"]
    torch.testing.assert_close(after, before, rtol=0, atol=0)


@every_optimizer
def test_a_restored_wrapper_carries_on_identically(device, optimizer):
    unbroken, restored, file = wrapped(device, optimizer), wrapped(device, optimizer), io.BytesIO()
    for step in range(3):
        advance(unbroken, step, device)
    torch.save(unbroken.state_dict(), file)
    restored.load_state_dict(torch.load(io.BytesIO(file.getvalue())))
    assert restored.diagnostics == unbroken.diagnostics
    for step in range(3, 6):
        advance(unbroken, step, device)
        advance(restored, step, device)
    rtol, atol = (0, 0) if device.type == "cpu" else (1e-5, 1e-7)
    torch.testing.assert_close(vector(restored.model), vector(unbroken.model), rtol=rtol, atol=atol)


def test_a_missing_or_corrupt_previous_iterate_is_an_error(device):
    wrapper = wrapped(device)
    state = wrapper.state_dict()
    for previous in (None, state["previous"][1:], [w * math.nan for w in state["previous"]]):
        with pytest.raises(ProblemError, match="previous iterate"):
            wrapper.load_state_dict({**state, "previous": previous})


def test_a_residual_that_would_broadcast_is_refused(device):
    wrapper, points = wrapped(device), points_of(0, device)
    with pytest.raises(ValueError, match="a column for each field"):
        wrapper.corrected(points[:, 0], points)


@given(st.integers(0, 99))
def test_soap_does_not_care_how_a_layer_is_rotated(device, seed):
    torch.manual_seed(seed)
    left, right = (torch.linalg.qr(torch.randn(4, 4).to(device, torch.float64))[0] for _ in "lr")
    plain, turned = (nn.Parameter(torch.zeros_like(left)) for _ in "pt")
    optimizer = Soap([plain, turned], eps=1e-6, refresh=3)
    for _ in range(8):
        plain.grad = torch.randn_like(plain)
        turned.grad = left @ plain.grad @ right
        optimizer.step()
    torch.testing.assert_close(left @ plain @ right, turned, rtol=1e-5, atol=1e-7)
    assert plain.abs().max() > 1e-3


def test_soap_steps_stay_bounded_when_the_gradient_turns(device):
    torch.manual_seed(0)
    weight = nn.Parameter(torch.zeros(16, 1, device=device))
    optimizer, usual = Soap([weight], lr=1.0, refresh=2), torch.randn_like(weight)
    for step in range(60):
        before = weight.detach().clone()
        weight.grad = usual if step < 29 else torch.randn_like(weight)
        optimizer.step()
        assert (weight - before).norm() < 3 * math.sqrt(16)


@pytest.mark.parametrize("activation", [nn.Tanh, nn.Mish])
def test_the_jacobian_matches_autograd_with_or_without_jet_rules(device, activation):
    flat = Flat(mlp(device, activation))
    terms = [corrected_term(flat, heat, Memory(0.3, 0.5, [0]), points_of(0, device))]
    expected = torch.autograd.functional.jacobian(lambda w: residuals(terms, w), flat.vector)
    torch.testing.assert_close(linearize(terms, flat.vector)[1], expected)


@given(st.sampled_from([1, 16]), st.floats(0.1, 10), st.floats(0.1, 10))
def test_a_gauss_newton_step_is_an_implicit_step_in_pseudo_time(device, count, rate, tau):
    flat, points = Flat(Quadratic().to(device)), points_of(0, device)[:count]
    before = flat.module(points).detach()
    term = corrected_term(flat, lambda f, z: rate * f(z), Memory(tau), points)
    GaussNewton(damping=1e-12, floor=0).step(flat.vector, [term])
    torch.testing.assert_close(flat.module(points), before / (1 + rate * tau))


@given(*[st.floats(0.05, 20)] * 2)
def test_the_correction_leaves_a_solution_where_it_is(device, tau, gamma):
    flat, points = Flat(Quadratic().to(device)), points_of(0, device)
    before, memory = flat.vector.clone(), Memory(tau, gamma, [0])
    term = corrected_term(
        flat, lambda f, z: f(z) - z[:, :1] ** 2 - 2 * z[:, 1:] ** 2, memory, points
    )
    GaussNewton().step(flat.vector, [term])
    torch.testing.assert_close(flat.vector, before)


@given(st.integers(1, 8), st.integers(1, 8), st.floats(1e-3, 10))
def test_a_damped_solve_is_ridge_regression_from_either_side(device, rows, columns, damping):
    torch.manual_seed(rows)
    jacobian, residual = (
        torch.randn(rows, columns + 1).to(device, torch.float64).split([columns, 1], 1)
    )
    solve = Damped(jacobian.contiguous())
    solve.factor(damping)
    step = solve(residual[:, 0])
    torch.testing.assert_close(jacobian.T @ (residual[:, 0] - jacobian @ step), damping * step)


@given(st.integers(0, 99), st.floats(1e-9, 1e3))
def test_a_gauss_newton_step_never_raises_the_loss_on_its_own_points(device, seed, damping):
    flat, sample = Flat(mlp(device)), {"z": points_of(seed, device)}
    terms = [Term(lambda weights, sample: heat(flat.at(weights), sample["z"]), sample)]
    before = GaussNewton(damping, floor=0).step(flat.vector, terms)
    assert residuals(terms, flat.vector).square().sum() <= before * (1 + 1e-12)


def test_gauss_newton_solves_a_boundary_value_problem_with_a_users_module(device):
    flat, optimizer = Flat(mlp(device, inputs=1)), GaussNewton()
    x = torch.linspace(0, 1, 40, dtype=torch.float64, device=device)[:, None]

    def poisson(function, x):
        return -derivatives(function, x, [(0, 0)])[0, 0] - math.pi**2 * torch.sin(math.pi * x)

    ends = Term(lambda weights, sample: 10 * flat.at(weights)(sample["x"]), {"x": x[[0, -1]]})
    for _ in range(40):
        optimizer.step(flat.vector, [corrected_term(flat, poisson, Memory(1.0), x), ends])
    torch.testing.assert_close(flat.module(x), torch.sin(math.pi * x), rtol=0, atol=1e-5)


def test_gauss_newton_rejects_a_non_finite_residual(device):
    flat, optimizer = Flat(mlp(device)), GaussNewton()
    before = flat.vector.clone(), copy.copy(optimizer)
    term = Term(lambda w, sample: flat.at(w)(sample["z"]) / 0, {"z": points_of(0, device)})
    with pytest.raises(Diverged):
        optimizer.step(flat.vector, [term])
    assert torch.equal(flat.vector, before[0])
    assert optimizer == before[1]
