"""What holds for the steppers of every family."""

import functools

import numpy as np
import pytest
import torch
from grid_cases import FLOW, RING, TORUS, family, noise
from hypothesis import given, settings
from hypothesis import strategies as st

from pde_solvers import wrapping
from pde_solvers.stepping import Options, advance

CHANNEL = 'x = [0, "2*pi"] | y = [0, 3] | periodic = ["x"] | t = [0, 1]'
# Each is unchanged by x → −x if `odd` channels change sign, and conserves the first channel.
CASES = {
    "fourier": (
        ("u", "u_t + u*u_x + u_xx/4 + u_xxxx/50 = sin(x)*cos(3*t)", f"{RING} | t = [0, 1]"),
        'initial = "u = cos(x)*(1 + sin(x))"',
        (16,),
        [-1],
    ),
    "fourier waves": (
        ("u", "u_tt = lap(u + u^3/10)", f"{TORUS} | t = [0, 1]"),
        'initial = ["u = cos(x)*sin(y + 1)", "u_t = 0"]',
        (6, 5),
        [1, 1],
    ),
    "fourier flow": (
        ("u v p", FLOW, f"{TORUS} | t = [0, 1]"),
        'initial = ["u = sin(2*y) + 1/2", "v = cos(x)"]',
        (6, 8),
        [-1, 1],
    ),
    "weno": (
        ("u", "u_t + u*u_x = u_xx/1000 + sin(x)*cos(3*t)", f"{RING} | t = [0, 1]"),
        'initial = "u = 3/2 + sin(x)/4"',
        (16,),
        [-1],
    ),
    "weno system": (
        ("h m", "h_t + m_x = 0; m_t + diff(m^2/h + h^2/2, x) = 0", "x = [0, 6] | t = [0, 1]"),
        'initial = ["h = 2 + cos(pi*x/6)/4", "m = sin(pi*x/6)/2"] | boundary = "m = 0"',
        (12,),
        [1, -1],
    ),
    "volumes": (
        ("u", "u_t = div((1 + u^2)*grad(u))/10 + cos(x)*cos(3*t)", CHANNEL),
        'initial = "u = cos(y)*sin(x + 1)" | boundary = "u_n = 0"',
        (6, 5),
        [1],
    ),
    "flow": (
        ("u v p", FLOW, CHANNEL),
        'initial = ["u = 1", "v = sin(x)*y*(3 - y)/3"] | boundary = ["u_n = 0", "v = 0"]',
        (8, 6),
        None,  # staggered: its own tests mirror it
    ),
}
ORDERS = [
    *((name, order) for name in list(CASES)[:3] for order in (1, 2, 4)),
    *(("weno", order) for order in (1, 3)),
    *(("volumes", order) for order in (1, 2, 4)),
    *(("flow", order) for order in (1, 2, 3, 4)),
]


@functools.cache
def solver(name):
    return family(*CASES[name][0], CASES[name][1])


def prepared(name, device, dt=0.02, order=None, dtype=torch.float64):
    options, cells = Options(order, dtype=dtype, device=device), CASES[name][2]
    return solver(name).stepper(cells, dt, options), solver(name).initial(cells, options)


@pytest.mark.parametrize(("name", "order"), ORDERS)
def test_each_stepper_converges_at_the_order_that_it_declares(device, name, order):
    assert {each for case, each in ORDERS if case == name} == set(solver(name).orders)
    ends = []
    for steps in (8, 16, 32, 64):
        stepper, start = prepared(name, device, 0.25 / steps, order)
        ends.append(advance(stepper, start, 0.0, steps))
    differences = [float((a - b).norm()) for a, b in zip(ends, ends[1:])]  # noqa: RUF007
    slope = -np.polyfit(range(3), np.log2(differences), 1)[0]
    assert slope == pytest.approx(stepper.order, abs=0.2)


@pytest.mark.parametrize("name", CASES)
@settings(max_examples=4)
@given(seed=st.integers(0, 999))
def test_the_mean_is_conserved_to_round_off(device, name, seed):
    stepper, start = prepared(name, device)
    start[:, 0] += 0.1 * noise(*start[:, 0].shape, seed=seed, device=device)
    start = stepper.project(start) if hasattr(stepper, "project") else start
    end = advance(stepper, start, 0.0, 4)
    weights = stepper.grid.axes[-1].widths.to(device)
    assert float(((end - start)[:, 0] * weights).sum().abs()) < 1e-13
    assert float((end - start).abs().max()) > 1e-3


@pytest.mark.parametrize("name", [name for name in CASES if CASES[name][3]])
@settings(max_examples=4)
@given(seed=st.integers(0, 999))
def test_a_mirrored_start_gives_the_mirrored_result(device, name, seed):
    stepper, start = prepared(name, device)
    start = start + 0.3 * noise(*start.shape, seed=seed, device=device)
    signs = start.new_tensor(CASES[name][3]).view(-1, *[1] * (start.ndim - 2))
    end = advance(stepper, start, 0.0, 3)
    torch.testing.assert_close(
        advance(stepper, signs * start.flip(2), 0.0, 3), signs * end.flip(2), rtol=0, atol=1e-12
    )


@pytest.mark.parametrize("name", CASES)
def test_gradients_through_a_roll_out_match_finite_differences(device, name):
    stepper, start = prepared(name, device)
    start = (start + 0.1 * noise(*start.shape, device=device)).requires_grad_()
    source = noise(*start.shape, seed=1, device=device).requires_grad_()
    assert torch.autograd.gradcheck(
        lambda state, held: advance(stepper, state, 0.1, 3, held), (start, source), fast_mode=True
    )


@pytest.mark.parametrize("name", CASES)
def test_a_source_adds_to_the_rate(device, name):
    stepper, start = prepared(name, device, dt=1e-6)
    source = torch.zeros_like(start)
    source[:, 0] = 3.0
    change = (stepper(start, 0.0, source) - stepper(start, 0.0)) / stepper.dt
    torch.testing.assert_close(change, source, rtol=0, atol=1e-4)


@pytest.mark.parametrize("name", CASES)
def test_a_batch_in_single_precision_steps_as_its_members_do(device, name):
    stepper, start = prepared(name, device)
    single, _ = prepared(name, device, dtype=torch.float32)
    states, times = torch.cat([start, 0.9 * start]), start.new_tensor([0.0, 0.7])
    apart = torch.cat([stepper(state[None], float(time)) for state, time in zip(states, times)])
    together = single(states.float(), times.float())
    assert together.dtype == torch.float32
    torch.testing.assert_close(together.double(), apart, rtol=0, atol=1e-5)


@pytest.mark.parametrize("name", CASES)
def test_a_step_and_its_gradient_could_be_cuda_graphs(monkeypatch, rehearsed_capture, name):
    monkeypatch.setattr(wrapping, "captured", rehearsed_capture)
    stepper = solver(name).stepper(
        CASES[name][2], 0.02, Options(4 if name == "volumes" else None, device="meta")
    )
    state = prepared(name, "cpu")[1].to("meta").requires_grad_()
    wrapping.quickest(stepper, state.device, False)(state, 0.0, state).sum().backward()
    assert state.grad.is_meta and rehearsed_capture.count == 2


@pytest.mark.parametrize("name", CASES)
def test_a_graphed_stepper_has_the_values_and_gradients_of_its_own(monkeypatch, device, name):
    if device.type == "cpu":
        monkeypatch.setattr(wrapping, "captured", lambda function, *_: function)
    stepper, start = prepared(name, device, order=4 if name == "volumes" else None)
    results = []
    for each in (stepper, wrapping.Graphed(stepper)):
        inputs = [start.clone().requires_grad_(), (start / 3).requires_grad_()]
        end = advance(each, inputs[0], 0.1, 3, inputs[1])
        results.append([end, *torch.autograd.grad(end.square().sum(), inputs)])
    torch.testing.assert_close(*results)


@pytest.mark.parametrize("name", ["fourier", "weno", "volumes"])
def test_restriction_keeps_the_mean(device, name):
    cells = CASES[name][2]
    fine = 2 + noise(3, 1, *(3 * count + 1 for count in cells), device=device)
    coarse = solver(name).restrict(fine, cells)
    assert coarse.shape[2:] == cells
    torch.testing.assert_close(coarse.flatten(1).mean(1), fine.flatten(1).mean(1))
