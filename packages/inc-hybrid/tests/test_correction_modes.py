import pytest
import torch
from hybrid_cases import FLOW, RING, TORUS, family, noise
from hypothesis import given
from hypothesis import strategies as st

from inc_hybrid.correction import MODES, Corrected
from inc_hybrid.hybrid.noise import response
from inc_hybrid.hybrid.unrolling import unrolled_loss
from inc_hybrid.networks.corrector import NETWORKS, Corrector
from pde_solvers.grids.grid import Axis, Grid
from pde_solvers.stepping import Options


class Euler:
    """A user's own solver, for uₜ = u A."""

    def __init__(self, matrix, dt):
        self.matrix, self.dt = matrix, dt

    def __call__(self, u, time, source):
        return u + self.dt * (u @ self.matrix + (0 if source is None else source))


def scrambled(corrector):
    with torch.no_grad():
        for seed, parameter in enumerate(corrector.parameters()):
            parameter.add_(0.1 * noise(*parameter.shape, seed=seed).to(parameter))
    return corrector


def test_each_mode_is_its_formula(device):
    step, u = Euler(noise(5, 5, device=device), 0.1), noise(2, 1, 5, seed=1, device=device)
    plain = step(u, 0, None)
    expected = {
        "none": plain,
        "indirect": step(u, 0, u.sin()),
        "direct": plain + plain.sin(),
        "direct-before": step(u + u.sin(), 0, None),
        "scaled": plain + 0.1 * plain.sin(),
        "scaled-before": plain + 0.1 * u.sin(),
    }
    torch.testing.assert_close({m: Corrected(step, torch.sin, m)(u, 0.0) for m in MODES}, expected)


@given(st.floats(1e-4, 1), st.integers(0, 99))
def test_one_step_turns_noise_into_the_errors_of_the_formula(device, dt, seed):
    jacobian = noise(6, 6, seed=seed, device=device)
    state, injected = noise(2, 1, 1, 6, seed=seed + 1, device=device)
    direct, indirect = (
        response(Euler(jacobian, dt), mode, state, 0.0, injected[None])
        for mode in ("direct-before", "indirect")
    )
    torch.testing.assert_close(direct, injected + dt * injected @ jacobian)
    torch.testing.assert_close(indirect, dt * injected)


@pytest.mark.parametrize("name", NETWORKS)
def test_an_untrained_network_leaves_every_mode_the_plain_solver(device, name):
    solver = family("u", "u_t + u*u_x = u_xx", f"{RING} | t = [0, 1]", 'initial = "u = sin(x)"')
    options = Options(device=device)
    stepper, start = solver.stepper((12,), 0.1, options), solver.initial((12,), options)
    corrector = Corrector(NETWORKS[name], stepper.grid, [True], 4, 2).to(device)
    for mode in MODES:
        found = Corrected(stepper, corrector, mode)(start, 0.0)
        torch.testing.assert_close(found, stepper(start, 0.0), rtol=0, atol=1e-14)


@pytest.mark.parametrize("name", NETWORKS)
@pytest.mark.parametrize("cells", [(9,), (6, 7), (5, 4, 6)])
def test_a_flux_conserves_on_a_stretched_grid_with_walls(device, name, cells):
    axes = [Axis.spanning(a, (0, 1), n, a == "y", float(a == "x")) for a, n in zip("xyz", cells)]
    corrector = scrambled(Corrector(NETWORKS[name], Grid(tuple(axes)), [True, False], 4, 2))
    rates = corrector.to(device)(noise(3, 2, *cells, device=device)).detach().cpu()
    totals = (rates * Grid(tuple(axes)).along(0, axes[0].widths)).flatten(2).sum(2).abs()
    assert totals[:, 0].max() < 1e-12 and totals[:, 1].min() > 1e-6 and rates[:, 0].std() > 1e-4


@pytest.mark.parametrize("periodic", [True, False])
def test_padding_reaches_around_only_a_periodic_axis(periodic):
    grid = Grid((Axis.spanning("x", (0, 1), 40, periodic),))
    state = noise(1, 1, 40).requires_grad_()
    scrambled(Corrector(NETWORKS["cnn"], grid, [False], 4, 2))(state)[0, 0, 0].backward()
    assert bool(state.grad[0, 0, -1]) == periodic


@pytest.mark.parametrize("mode", MODES)
def test_a_corrected_flow_stays_free_of_divergence(device, mode):
    start = 'initial = ["u = sin(y)", "v = cos(2*x)"]'
    solver, options = family("u v p", FLOW, f"{TORUS} | t = [0, 1]", start), Options(device=device)
    stepper = Corrected(solver.stepper((9, 9), 0.1, options), lambda u: u.flip(1, 2).exp(), mode)
    u, v = torch.fft.fft2(stepper(solver.initial((9, 9), options), 0.0)[0].cpu())
    k = torch.fft.fftfreq(9, 1 / 9).round()
    assert (k[:, None] * u + k * v).abs().max() < 1e-11


def test_checkpointing_changes_no_gradient(device):
    gradients = []
    for recompute in (False, True):
        weight = torch.tensor(0.3, device=device, dtype=torch.float64, requires_grad=True)
        stepper = Corrected(
            Euler(noise(5, 5, device=device), 0.1), lambda u, w=weight: (w * u).sin()
        )
        unrolled_loss(
            stepper, noise(4, 2, 1, 5, device=device), 0.0, recompute=recompute
        ).backward()
        gradients.append(float(weight.grad))
    assert gradients[0] == gradients[1] != 0
