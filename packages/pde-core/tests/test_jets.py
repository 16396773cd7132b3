"""Jets agree with nested autograd, on random networks and equations."""

import itertools

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch import nn

from pde_core import compiling
from pde_core.derivatives import Partials, collapse_laplacians, derivatives
from pde_core.formulas import Formulas, located_values
from pde_core.jets.channels import Laplacian
from pde_core.jets.elementary import TOWERS
from pde_core.jets.jet import Jet, NoJetRule
from pde_core.language.expressions import Scope
from pde_core.symbols import laplacian, partial, partials

ACTIVATIONS = [nn.SiLU, nn.Tanh, nn.Softplus, nn.Sigmoid, nn.GELU]
seeds = st.integers(0, 10_000)


def nested(function, points, columns):
    points = points.clone().requires_grad_()
    fields = []
    for field in function(points).unbind(1):
        for column in columns:
            anchored = field.sum() + 0 * points.square().sum()
            field = torch.autograd.grad(anchored, points, create_graph=True)[0][:, column]
        fields.append(field)
    return torch.stack(fields, 1)


def network(seed, inputs, outputs, activations, device):
    torch.manual_seed(seed)
    widths = [inputs, *(5 for _ in activations)]
    layers = [
        layer
        for sizes, activation in zip(itertools.pairwise(widths), activations, strict=True)
        for layer in (nn.Linear(*sizes), activation())
    ]
    model = nn.Sequential(*layers, nn.Linear(5, outputs)).to(device, torch.float64)
    return model, torch.rand(6, inputs, dtype=torch.float64).to(device)


@given(
    seeds,
    st.lists(st.sampled_from(ACTIVATIONS), min_size=1, max_size=3),
    st.lists(st.integers(0, 3), max_size=4),
)
def test_mixed_derivatives_and_their_gradients_match_autograd(device, seed, activations, columns):
    model, points = network(seed, 4, 2, activations, device)
    channel = tuple(sorted(columns))
    found = model(Jet.seed(points, [channel])).full(channel)
    expected = nested(model, points, columns)
    torch.testing.assert_close(found, expected)
    slopes = [torch.autograd.grad(d.square().sum(), model[0].weight) for d in (found, expected)]
    torch.testing.assert_close(*slopes)


@pytest.mark.parametrize("name", TOWERS)
def test_each_elementary_function_is_exact_to_fourth_order(device, name):
    function = getattr(torch, name, None) or getattr(nn.functional, name)
    points = torch.linspace(0.1, 0.8, 6, dtype=torch.float64, device=device).view(3, 2)

    def composed(z):
        return function(z[:, :1] * z[:, 1:] + (1.5 if name == "acosh" else 0.1))

    jet = composed(Jet.seed(points, [(0, 0, 1, 1)]))
    torch.testing.assert_close(jet.full((0, 0, 1, 1)), nested(composed, points, (0, 0, 1, 1)))


class Gated(nn.Module):
    def __init__(self):
        super().__init__()
        self.a, self.b = nn.Linear(4, 3), nn.Linear(4, 3)
        self.mix = nn.Parameter(torch.randn(3, 2))

    def forward(self, z):
        x, y = z.split([1, 2], 1)
        z = torch.cat([torch.sin(x), y**2, torch.ones(len(z), 1, device=z.device)], dim=1)
        gate = self.a(z).sigmoid() + torch.atan2(y[:, :1], x - 0.5).exp()
        return ((1 - gate) * self.b(z) + 2 / (1 + gate)) @ self.mix - z.sum(1, keepdim=True)


@given(seeds)
def test_products_and_the_collapsed_laplacian_match_autograd(device, seed):
    torch.manual_seed(seed)
    model, points = Gated().to(device, torch.float64), torch.rand(5, 3).to(device, torch.float64)
    jet = model(Jet.seed(points, [Laplacian((0, 1)), (0, 1, 2)]))
    expected = nested(model, points, (0, 0)) + nested(model, points, (1, 1))
    torch.testing.assert_close(jet.full(Laplacian((0, 1))), expected)
    torch.testing.assert_close(jet.full((0, 1, 2)), nested(model, points, (0, 1, 2)))


def test_an_operation_with_no_rule_falls_back_to_autograd(device):
    model, points = network(0, 2, 2, [lambda: nn.LayerNorm(5), nn.Mish], device)
    with pytest.raises(NoJetRule):
        model(Jet.seed(points, [(0,)]))
    found = derivatives(model, points, [(0, 1), Laplacian((0,))])
    torch.testing.assert_close(found[0, 1], nested(model, points, (0, 1)))
    torch.testing.assert_close(found[Laplacian((0,))], nested(model, points, (0, 0)))


def test_a_module_that_drops_the_field_axis_is_refused(device):
    with pytest.raises(ValueError, match=r"\(n, fields\)"):
        derivatives(lambda z: z[:, 0], torch.rand(4, 2, device=device), [(0,)])


TERMS = {
    "lap(u)": lambda d: d(0, 0, 0) + d(0, 1, 1),
    "lap(lap(v))": lambda d: d(1, 0, 0, 0, 0) + 2 * d(1, 0, 0, 1, 1) + d(1, 1, 1, 1, 1),
    "u_xxy*v": lambda d: d(0, 0, 0, 1) * d(1),
    "u_tt": lambda d: d(0, 2, 2),
    "diff(u*v, t)": lambda d: d(0, 2) * d(1) + d(0) * d(1, 2),
    "div(v*grad(u))": lambda d: sum(d(1, c) * d(0, c) + d(1) * d(0, c, c) for c in (0, 1)),
    "dot([u, v], grad(v))": lambda d: d(0) * d(1, 0) + d(1) * d(1, 1),
    "dot(lap([u, v]), [0, 1])": lambda d: d(1, 0, 0) + d(1, 1, 1),
    "sin(v_ty)": lambda d: d(1, 1, 2).sin(),
}


@given(seeds, st.lists(st.sampled_from(sorted(TERMS)), min_size=1, max_size=4, unique=True))
def test_random_equations_match_autograd(device, seed, terms):
    model, points = network(seed, 3, 2, [nn.SiLU, nn.Tanh], device)
    scope = Scope(("x", "y", "t"), symbols={name: partial(name) for name in "uv"})
    residual = collapse_laplacians(scope.expression(" + ".join(terms)), "xy")
    values = Partials("xyt", "uv", partials(residual))(model, points)
    (found,) = Formulas([residual])({**located_values("xyt", points), **values})

    def derivative(field, *columns):
        return nested(model, points, columns)[:, field]

    torch.testing.assert_close(found, sum(TERMS[term](derivative) for term in terms))


def test_only_a_true_laplacian_collapses():
    scope = Scope(("x", "y"), symbols={"u": partial("u")})
    assert collapse_laplacians(scope.expression("u*lap(u)"), "xy").has(laplacian("u"))
    assert not collapse_laplacians(scope.expression("u_xx + 2*u_yy"), "xy").has(laplacian("u"))


@pytest.mark.skipif(not compiling.available(), reason="there is no C++ compiler")
def test_a_compiled_function_agrees_and_is_built_once(tmp_path, monkeypatch):
    monkeypatch.setenv("CORRIX_CACHE", str(tmp_path))

    def scaled(factor):
        return lambda a, b: [(a.sin() @ b) * factor, a.T @ (a @ b), a[:, :2] @ b[:2, :1]]

    inputs, two = (torch.randn(300, 64), torch.randn(64, 64)), torch.tensor(2.0)
    for built in (False, True):
        assert compiling.is_built(scaled(two), *inputs) == built
        function = compiling.compiled(scaled(two), *inputs)
    assert len(list(tmp_path.iterdir())) == 1
    torch.testing.assert_close(function(*inputs), scaled(two)(*inputs), rtol=1e-3, atol=1e-2)
    other = compiling.compiled(scaled(two + 1), *inputs)
    torch.testing.assert_close(other(*inputs)[0], 1.5 * function(*inputs)[0])
    with pytest.raises(ValueError, match="compiled for"):
        function(inputs[0][:10], inputs[1])
