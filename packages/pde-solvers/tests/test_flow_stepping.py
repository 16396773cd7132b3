"""Properties of the flow stepper: divergence, conservation, symmetry, order and gradients."""

import functools
import math

import pytest
import torch
from flow_cases import SQUARE, flow_text, miss
from hypothesis import given
from hypothesis import strategies as st

from pde_core import compiling
from pde_core.problem import read_problem
from pde_solvers.flow import stepper as flow_stepper
from pde_solvers.flow.family import FlowFamily
from pde_solvers.flow.modes import LONGEST_WHOLE
from pde_solvers.flow.staggering import volumes
from pde_solvers.stepping import Options, advance

TIMED = f"{SQUARE}\nt = [0, 1]"
DISC = "[shapes]\ndisc = { center = [0.45, 0.5], radius = 0.21 }"
TEXTS = {
    "channel": flow_text(
        f'{TIMED}\nregion = "box - disc"',
        """
        initial = ["u = 1", "v = 0", "T = 0"]
        x_min = ["u = 1 + a*sin(3*t)", "v = 0", "T = 0"]
        "x_max where y > 0.25 and y < 0.75" = "p = 0"
        disc = ["u = 0", "v = 0", "T = 1"]
        boundary = ["u = 0", "v = 0", "T_n = 0"]
        """,
        forces=("T", "0"),
        heat="0.03*lap(T)",
        more=f"{DISC}\n[random]\na = {{ uniform = [0.1, 0.5] }}",
    ),
    "corner": flow_text(
        TIMED,
        'initial = ["u = 0", "v = 0"]\n"x_max, y_max" = "p = 0"\nboundary = ["u = y", "v = x*t"]',
    ),
    "box": flow_text(
        f'{TIMED}\nregion = "box - disc"',
        'initial = ["u = sin(5*y)", "v = cos(7*x + y)", "T = x"]\n'
        'boundary = ["u = 0", "v = 0", "T_n = 0"]',
        nu=1e-12,
        heat="0.01*lap(T)",
        more=DISC,
    ),
    "ball": flow_text(
        f'{TIMED}\nz = [0, 1]\nperiodic = ["x", "z"]\nregion = "box - ball"',
        'initial = ["u = 1", "v = z", "w = x"]\nboundary = ["u = 0", "v = 0", "w = 0"]',
        forces=("1", "0", "0"),
        more="[shapes]\nball = { center = [0.5, 0.5, 0.5], radius = 0.3 }",
    ),
    "vortex": flow_text(
        TIMED,
        'initial = ["u = U", "v = V"]\nboundary = ["u = U", "v = V", "p = P"]',
        more="""
        U = "1 + sin(2*(x - t))*cos(2*y)*exp(-8*nu*t)"
        V = "-cos(2*(x - t))*sin(2*y)*exp(-8*nu*t)"
        P = "(cos(4*(x - t)) + cos(4*y))/4*exp(-16*nu*t)"
        """,
    ),
}


@functools.cache
def flow(name, stretch=None):
    problem = read_problem(TEXTS[name])
    return problem, FlowFamily(problem, stretch)


def prepared(name, cells, device, stretch=None, dt=None, batch=1, **choices):
    """A stepper and its start."""
    problem, family = flow(name, stretch)
    draws = problem.drawn(torch.Generator().manual_seed(0), batch)
    options = Options(draws=draws, device=device, **choices)
    state = family.initial(cells, options)
    return family.stepper(cells, dt or family.stable_dt(state, 0.0, options), options), state


def noise(like, seed=0):
    generator = torch.Generator().manual_seed(seed)
    return torch.randn(like.shape, generator=generator, dtype=like.dtype).to(like.device)


def divergence(stepper, state, time):
    scheme = stepper.scheme
    fields = scheme.unpack(state, scheme.boundary(scheme.moment(time)))
    return float(scheme.staggering.divergence(fields).abs().max())


@given(
    st.sampled_from(sorted(TEXTS)),
    st.lists(st.integers(6, 13), min_size=3, max_size=3),
    st.sampled_from([0.0, 1.0]),
    st.integers(1, 4),
)
def test_any_state_and_source_leave_no_divergence(device, name, cells, stretch, order):
    cells = tuple(cells[: 3 if name == "ball" else 2])
    stepper, state = prepared(name, cells, device, stretch, 1e-3, order=order)
    state = state + noise(state)
    assert divergence(stepper, state, 0.0) > 1
    assert divergence(stepper, stepper(state, 0.0, noise(state, 1)), 1e-3) < 1e-10
    assert divergence(stepper, stepper.project(state), 0.0) < 1e-10


@pytest.mark.parametrize(
    ("name", "cells"),
    [("channel", (331, 6)), ("box", (7, 384)), ("ball", (5, 6, 325)), ("ball", (323, 5, 4))],
)
def test_an_axis_that_is_solved_in_blocks_leaves_no_divergence(device, name, cells):
    stepper, state = prepared(name, cells, device, dt=1.0, batch=2)
    assert max(cells) > LONGEST_WHOLE
    state = state + noise(state)
    assert divergence(stepper, stepper.project(state), 0.0) < 1e-9 * divergence(stepper, state, 0.0)


@given(st.integers(8, 14), st.sampled_from([0.0, 1.0]))
def test_advection_conserves_energy_on_any_grid(device, n, stretch):
    stepper, state = prepared("box", (n, n + 1), device, stretch, 1e-3, order=4)
    scheme = stepper.scheme
    masses = [
        (volumes(stepper.grid, a).to(device) / scheme.layout.weights[a]).nan_to_num(0, 0)
        for a in (0, 1)
    ]
    masses = scheme.pack([mass[None] for mass in masses])
    after = advance(stepper, state, 0.0, 10)
    assert (after - state)[:, :2].abs().max() > 1e-3
    energies = [float((masses * each[:, :2] ** 2).sum()) for each in (state, after)]
    assert energies[1] == pytest.approx(energies[0], rel=1e-9)


@given(st.integers(8, 14), st.sampled_from([0.0, 1.0]))
def test_insulated_walls_conserve_heat(device, n, stretch):
    stepper, state = prepared("box", (n, n + 1), device, stretch)
    heat = [
        (volumes(stepper.grid).to(device) * each[0, 2]).sum()
        for each in (state, advance(stepper, state, 0.0, 10))
    ]
    assert float(heat[1]) == pytest.approx(float(heat[0]), rel=1e-12)


@given(st.integers(8, 16), st.integers(0, 9))
def test_a_mirrored_start_gives_the_mirrored_flow(device, n, seed):
    def mirrored(state):
        u, v, heat = state.flip(-1).unbind(1)
        return torch.stack([u, -v.roll(1, -1), heat], 1)

    stepper, state = prepared("channel", (12, 2 * n), device)
    state = stepper.project(state + 0.1 * noise(state, seed))
    expected = mirrored(advance(stepper, state, 0.0, 3))
    torch.testing.assert_close(
        advance(stepper, mirrored(state), 0.0, 3), expected, atol=1e-9, rtol=0
    )


@pytest.mark.parametrize("order", [1, 2, 3, 4])
def test_the_order_in_time_holds_with_a_changing_inflow(device, order):
    def end(steps):
        stepper, state = prepared("channel", (8, 8), device, 0.0, 0.04 / steps, order=order)
        return advance(stepper, state, 0.0, steps)

    coarse, middle, fine = map(end, (4, 8, 16))
    assert math.log2((coarse - middle).norm() / (middle - fine).norm()) > order - 0.2


def test_a_drifting_vortex_and_its_pressure_converge_at_second_order():
    problem, family = flow("vortex")
    errors = []
    for n in (12, 24):
        stepper, state = prepared("vortex", (n, n), "cpu", dt=0.1 / n)
        solution = family.solution(advance(stepper, state, 0.0, 3 * n), 0.3, Options())
        errors.append(torch.tensor([miss(problem, solution, f, f.upper(), 0.3) for f in "uvp"]))
    assert (errors[0] / errors[1] > 3.3).all()
    assert errors[1].max() < 3e-3


def test_gradients_pass_through_a_roll_out_to_state_source_and_draws(device):
    stepper, state = prepared("channel", (6, 6), device, dt=0.01)
    (symbol,) = stepper.scheme.draws

    def roll_out(state, source, amplitude):
        options = Options(draws={symbol: amplitude}, device=device)
        return advance(flow("channel")[1].stepper((6, 6), 0.01, options), state, 0.0, 3, source)

    inputs = [each.requires_grad_() for each in (state, noise(state), state.new_tensor([0.3]))]
    assert torch.autograd.gradcheck(roll_out, inputs, fast_mode=True)


def test_a_source_acts_as_a_body_force(device):
    stepper, state = prepared("ball", (6, 7, 8), device)
    unforced = FlowFamily(read_problem(TEXTS["ball"].replace("lap(u) + 1", "lap(u)")))
    source = torch.zeros_like(state)
    source[:, 0] = 1
    found = unforced.stepper((6, 7, 8), stepper.dt, Options(device=device))(state, 0.0, source)
    torch.testing.assert_close(found, stepper(state, 0.0))


def test_each_trajectory_of_a_batch_has_its_own_draw_and_time(device):
    stepper, state = prepared("channel", (10, 8), device, batch=3)
    times = state.new_tensor([0.0, 0.2, 0.5])
    together = stepper(state, times)
    for n in range(3):
        draws = {symbol: values[n : n + 1] for symbol, values in stepper.scheme.draws.items()}
        alone = flow("channel")[1].stepper((10, 8), stepper.dt, Options(draws=draws, device=device))
        torch.testing.assert_close(alone(state[n : n + 1], float(times[n]))[0], together[n])


@pytest.mark.parametrize("order", [1, 2, 3, 4])
@pytest.mark.parametrize("name", ["channel", "ball"])
def test_the_stable_step_is_stable_in_single_precision(device, name, order):
    cells = (16, 12) if name == "channel" else (8, 8, 8)
    stepper, state = prepared(name, cells, device, order=order, dtype=torch.float32)
    end = advance(stepper, state, 0.0, 60)
    assert end.dtype == torch.float32
    assert end.abs().max() < 5


def test_no_tensor_strays_from_the_device():
    problem, family = flow("channel")
    options = Options(draws=problem.drawn(torch.Generator(), 2), device="meta")
    state = torch.empty(2, 3, 8, 8, dtype=torch.float64, device="meta")
    assert family.stepper((8, 8), 0.01, options)(state, 0.0, state).is_meta


@given(st.integers(9, 20), st.integers(4, 8))
def test_restriction_keeps_the_heat_and_leaves_no_divergence(device, fine, coarse):
    family = FlowFamily(
        read_problem(TEXTS["box"].replace('region = "box - disc"', "").replace(DISC, "")), 1.0
    )
    state = family.initial((fine, fine), Options(device=device))
    small = family.restrict(state, (coarse, coarse))
    heat = [(volumes(family.grid(s.shape[2:])).to(device) * s[0, 2]).sum() for s in (state, small)]
    assert float(heat[1]) == pytest.approx(float(heat[0]), rel=1e-12)
    assert (
        divergence(family.stepper((coarse, coarse), 1.0, Options(device=device)), small, 0.0)
        < 1e-11
    )


@pytest.mark.skipif(not compiling.available(), reason="no C++ compiler")
@pytest.mark.parametrize("build", ["succeeds", "fails"])
def test_compiled_steps_and_gradients_are_the_eager_ones(monkeypatch, build):
    if build == "fails":
        monkeypatch.setattr(compiling, "compiled", lambda function, *_, **__: function)
        monkeypatch.setattr(flow_stepper, "_loop", flow_stepper._loop.__wrapped__)
    stepper, state = prepared("channel", (8, 8), "cpu", order=1, batch=2)
    inputs = [state.requires_grad_(), noise(state).requires_grad_()]
    ends = [advance(each, state, 0.1, 2, inputs[1]) for each in (stepper, stepper.compiled())]
    torch.testing.assert_close(*ends)
    torch.testing.assert_close(*(torch.autograd.grad(end, inputs, noise(end, 2)) for end in ends))
