import math

import numpy as np
import pytest
import torch
from grid_cases import CUBE, FLOW, RING, TORUS, family, noise
from hypothesis import given
from hypothesis import strategies as st

from pde_core import compiling
from pde_solvers.fourier.compiled import CompiledFourierStepper
from pde_solvers.fourier.exponential import phi_functions
from pde_solvers.stepping import Options, advance, compiled

FLOW_3D = "; ".join(
    [f"{u}_t + dot([u, v, w], grad({u})) + p_{x} = lap({u})/10" for u, x in zip("uvw", "xyz")]
    + ["div([u, v, w]) = 0"]
)


@pytest.mark.parametrize("power", [2, 3, 4])
@pytest.mark.parametrize("cells", [15, 16])
def test_a_power_of_the_highest_mode_aliases_onto_nothing(device, power, cells):
    solver = family("u", f"u_t = u^{power}", f"{RING} | t = [0, 1]", 'initial = "u = cos(7*x)"')
    options = Options(order=1, device=device)
    start = solver.initial((cells,), options)
    rate = solver.stepper((cells,), 1.0, options)(start, 0.0) - start
    # Of cos², cos³ and cos⁴, the grid holds only these parts.
    expected = {2: 1 / 2 + 0 * start, 3: 3 / 4 * start, 4: 3 / 8 + 0 * start}[power]
    torch.testing.assert_close(rate, expected, rtol=0, atol=1e-13)


def test_the_nyquist_mode_is_dropped(device):
    solver = family("u", "u_t = u_x", f"{RING} | t = [0, 1]", 'initial = "u = 0"')
    sawtooth = torch.tensor([[[1.0, -1.0] * 4]], dtype=torch.float64, device=device)
    assert solver.stepper((8,), 0.1, Options(device=device))(sawtooth, 0.0).abs().max() < 1e-15


@given(st.floats(-30, 3), st.floats(-30, 30), st.sampled_from([1, 1e-3, 1e-9, 0]))
def test_phi_functions_are_their_integrals(real, imaginary, scale):
    z = scale * complex(real, imaginary)
    nodes, weights = np.polynomial.legendre.leggauss(60)
    s = (nodes + 1) / 2
    integrals = [np.exp(z * (1 - s)) * s**k @ weights / 2 / math.factorial(k) for k in range(3)]
    expected = torch.tensor([np.exp(z), *integrals])
    for matrix in ([[z]], [[z, 1e8], [0, -1]]):
        phis = phi_functions(torch.tensor(matrix, dtype=torch.complex128))
        torch.testing.assert_close(torch.stack(phis)[:, 0, 0], expected, rtol=1e-10, atol=1e-13)


@pytest.mark.parametrize("cells", [(8, 9), (6, 7, 8)])
def test_any_state_and_source_leave_a_flow_free_of_divergence(device, cells):
    names, equations, domain = ("u v", FLOW, TORUS) if len(cells) == 2 else ("u v w", FLOW_3D, CUBE)
    start = f"initial = {[f'{name} = 0' for name in names.split()]}"
    solver = family(f"{names} p", equations, f"{domain} | t = [0, 1]", start)
    state, source = noise(2, 1, len(cells), *cells, device=device)
    end = solver.stepper(cells, 0.05, Options(device=device))(state, 0.0, source)[0].cpu()
    waves = torch.meshgrid(*(torch.fft.fftfreq(n, 1 / n).round() for n in cells), indexing="ij")
    assert sum(k * torch.fft.fftn(u) for k, u in zip(waves, end)).abs().max() < 1e-12 < end.norm()


def test_advection_alone_conserves_the_energy_of_a_rough_flow(device):
    start = 'initial = ["u = 0", "v = 0", "w = 0"]'
    solver = family("u v w p", FLOW_3D.replace("/10", "*0"), f"{CUBE} | t = [0, 1]", start)
    stepper = solver.stepper((8, 8, 8), 1e-3, Options(device=device))
    state = stepper.project(noise(1, 3, 8, 8, 8, device=device))
    assert float(advance(stepper, state, 0.0, 5).norm()) == pytest.approx(
        float(state.norm()), 1e-12
    )


def test_long_transforms_carry_a_wave_and_its_gradient():
    solver = family("u", "u_t = u_x", f"{RING} | t = [0, 1]", 'initial = "u = 0"')
    stepper = solver.stepper((4097,), 2 * math.pi / 4097, Options())
    state, weights = noise(1, 1, 4097).requires_grad_(), noise(1, 1, 4097, seed=1)
    end = stepper(state, 0.0)
    torch.testing.assert_close(end, state.roll(-1, 2))
    torch.testing.assert_close(torch.autograd.grad(end, state, weights)[0], weights.roll(1, 2))


REAL_CASES = {
    "1D": ("u", "u_t + u*u_x + u_xxx + u_xxxx = cos(x + t) + sin(2*x)", RING, (1, 1, 16)),
    "1D batch": ("u", "u_t + u_x^2 = u_xx", RING, (3, 1, 13)),
    "2D": ("u v", "u_t = u_xy + v_x + lap(u) - u*v^2; v_t = u_y + u*v_x", TORUS, (2, 2, 7, 10)),
    "3D": ("u v w p", FLOW_3D, CUBE, (1, 3, 5, 6, 8)),
}


def quick_and_plain(name, order):
    fields, equations, domain, shape = REAL_CASES[name]
    start = f"initial = {[f'{field} = 0' for field in fields.split()[: shape[1]]]}"
    solver = family(fields, equations, f"{domain} | t = [0, 1]", start)
    plain = solver.stepper(shape[2:], 0.01, Options(order))
    quick = compiled(plain)
    assert isinstance(quick, CompiledFourierStepper)
    results = []
    for stepper in (quick, plain):
        state, source, weights = (noise(*shape, seed=seed).requires_grad_() for seed in range(3))
        end = advance(stepper, state, 0.3, 5, source)
        results.append([end, *torch.autograd.grad(end, (state, source), weights)])
        results[-1].append(advance(stepper, state.detach(), 0.3, 5))
    return results


@pytest.mark.parametrize("name", REAL_CASES)
def test_the_real_basis_takes_the_same_steps_and_gradients(monkeypatch, name):
    # Without the compiler, which is slow; the next test has it.
    monkeypatch.setattr(compiling, "compiled", lambda f, *_, **__: f)
    monkeypatch.setattr(compiling, "available", lambda: True)
    torch.testing.assert_close(*quick_and_plain(name, 4), rtol=0, atol=1e-11)


@pytest.mark.skipif(not compiling.available(), reason="there is no C++ compiler")
def test_compiled_steps_equal_the_plain_ones():
    solver = family("u", "u_t + u*u_x = lap(u)", f"{TORUS} | t = [0, 1]", 'initial = "u = 0"')
    plain, state = solver.stepper((20, 20), 0.01, Options(1)), noise(1, 1, 20, 20)
    torch.testing.assert_close(advance(compiled(plain), state, 0, 3), advance(plain, state, 0, 3))
