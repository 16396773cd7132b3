"""Advective outlets, and grids that follow the size of a shape."""

import math

import pytest
import torch
from flow_cases import flow_text, miss
from hypothesis import given, settings
from hypothesis import strategies as st

from pde_core.problem import read_problem
from pde_solvers.flow.family import FlowFamily
from pde_solvers.simulation.choice import family_like
from pde_solvers.stepping import Options, Unfit, advance

KOVASZNAY = """
k = "1/(2*nu) - sqrt(1/(4*nu^2) + 4*pi^2)"
s = "exp(k*(way*x - t/2))"
U = "way*(1.5 - s*cos(2*pi*y))"
V = "k/(2*pi)*s*sin(2*pi*y)"
"""
STRIP = 'y = [0, 1]\nt = [0, 0.5]\nperiodic = ["y"]'


def drifting(way, outlet='["u_t + u_n/2 = 0", "v_t + v_n/2 = 0"]'):
    """Kovasznay's flow, seen from a frame that moves. It meets the condition everywhere."""
    inlet, end = ("x_min", "x_max")[::way]
    conditions = f'initial = ["u = U", "v = V"]\n{inlet} = ["u = U", "v = V"]\n{end} = {outlet}'
    domain, more = f"x = {sorted([0, 1.5 * way])}\n{STRIP}", f"way = {way}{KOVASZNAY}"
    return read_problem(flow_text(domain, conditions, nu=0.025, more=more))


@pytest.mark.parametrize("way", [1, -1])
def test_a_flow_that_drifts_out_converges_at_second_order(way):
    problem, errors = drifting(way), []
    family = FlowFamily(problem, 0.0)
    for n in (1, 2):
        cells, steps = (18 * n, 12 * n), 25 * n
        stepper = family.stepper(cells, 0.5 / steps, Options())
        state = advance(stepper, family.initial(cells, Options()), 0.0, steps)
        solution = family.solution(state, 0.5, Options())
        errors.append([miss(problem, solution, field, field.upper(), 0.5) for field in "uv"])
    assert all(math.log2(coarse / fine) > 1.8 for coarse, fine in zip(*errors))


def channel(inflow="1", height=0.3, disc=False):
    shape = f"x = [1, 1.4], y = [{0.5 - height / 2}, {0.5 + height / 2}]"
    shape = f"center = [1.2, 0.5], radius = {height / 2}" if disc else shape
    conditions = (
        f'initial = ["u = 0", "v = 0"]\nx_min = ["u = {inflow}", "v = 0"]\n'
        'x_max = "u_t + 0.5*u_x = 0"\nboundary = ["u = 0", "v = 0"]'
    )
    domain = 'x = [0, 3]\ny = [0, 1]\nt = [0, 1]\nregion = "box - body"'
    return read_problem(flow_text(domain, conditions, more=f"[shapes]\nbody = {{ {shape} }}"))


def test_as_much_leaves_as_enters_while_the_inflow_changes(device):
    family, options = FlowFamily(channel("1 + sin(9*t)")), Options(device=device)
    stepper, state = family.stepper((24, 12), 0.005, options), family.initial((24, 12), options)
    state = advance(stepper, state, 0.0, 20, torch.ones_like(state))
    fluxes = state[0, 0].cpu() @ stepper.grid.axes[1].widths
    torch.testing.assert_close(fluxes, torch.full_like(fluxes, 1 + math.sin(0.9)))


@pytest.mark.parametrize("outlet", ["u_t - u_x = 0", "u_t + u_x = 1", "u_t + y*u_x = 0", "u_t = 0"])
def test_what_carries_nothing_out_is_refused(outlet):
    with pytest.raises(Unfit, match="no advective outlet"):
        FlowFamily(drifting(1, f'"{outlet}"'))


@settings(max_examples=4)
@given(st.floats(0.15, 0.5), st.booleans())
def test_a_shape_of_any_size_covers_the_same_cells(height, disc):
    usual = FlowFamily(channel(disc=disc))
    other = family_like(usual, channel(height=height, disc=disc))
    assert torch.equal(other.fluid((30, 20)), usual.fluid((30, 20)))
    assert other.grid((30, 20)).axes[1].faces[[0, -1]].tolist() == [0, 1]
