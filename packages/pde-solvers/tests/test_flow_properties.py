"""The mathematics of incompressible flow, on any grid and around any disc."""

import pytest
import torch
from flow_cases import LID, SQUARE, WALL, at, flow_text, steady
from hypothesis import given, settings
from hypothesis import strategies as st

from pde_core.problem import read_problem
from pde_solvers.flow.family import FlowFamily
from pde_solvers.flow.staggering import volumes
from pde_solvers.stepping import Options

few = settings(max_examples=4)
cells, places = st.tuples(st.integers(8, 20), st.integers(8, 20)), st.floats(0.3, 0.7)
POINTS = torch.tensor([[0.1, 0.8], [0.5, 0.95], [0.9, 0.4]], dtype=torch.float64)


def obstructed(x, y, conditions=LID, **more):
    shape = f"[shapes]\ndisc = {{ center = [{x}, {y}], radius = 0.15 }}"
    return flow_text(f'{SQUARE}\nregion = "box - disc"', conditions, more=shape, **more)


@few
@given(cells, places, places)
def test_the_pressure_projects_orthogonally_onto_flows_with_no_divergence(cells, x, y):
    family = FlowFamily(read_problem(obstructed(x, y)), graded=True)
    layout = family.stepper(cells, 1.0, Options()).scheme.layout
    torch.manual_seed(0)
    fields = [(free * torch.randn_like(free))[None] for free in layout.free]
    once = layout.project(fields)
    assert (layout.staggering.divergence(once) * layout.wet).abs().max() < 1e-9
    torch.testing.assert_close(layout.project(once), once)
    work = sum(
        (volumes(family.grid(cells), a) / weight * (u - v) * v)[0][weight > 0].sum()
        for a, (u, v, weight) in enumerate(zip(fields, once, layout.weights))
    )
    assert abs(work) < 1e-10


@few
@given(cells, st.floats(-4, 4))
def test_flows_of_one_reynolds_number_are_similar(cells, decades):
    speed = 10**decades
    fast = flow_text(SQUARE, LID.replace("u = 1", f"u = {speed}"), nu=0.02 * speed)
    flows = steady(fast, cells), steady(flow_text(SQUARE, LID, nu=0.02), cells)
    for field, unit in (("u", speed), ("p", speed**2)):
        found, expected = (at(*flow, field, POINTS) for flow in flows)
        torch.testing.assert_close(found / unit, expected, rtol=1e-5, atol=1e-6)


@few
@given(cells, places, places, st.floats(-10, 10))
def test_a_uniform_force_moves_nothing_and_is_borne_by_the_pressure(cells, x, y, gravity):
    flow = steady(obstructed(x, y, f"boundary = {WALL}", forces=("0", gravity)), cells)
    wall = [[x + 0.15, y], [x, y - 0.15], [0.1, 0.1]]
    assert at(*flow, "abs(u) + abs(v)", wall).max() < 1e-8
    assert at(*flow, "p_y", wall).tolist() == pytest.approx([gravity] * 3, abs=1e-4)


@few
@given(places, places)
def test_a_mirrored_problem_has_the_mirrored_flow(x, y):
    flow = steady(obstructed(x, y), (21, 21), 0.0)
    mirrored = steady(obstructed(1 - x, y, LID.replace("u = 1", "u = -1")), (21, 21), 0.0)
    images = torch.column_stack([1 - POINTS[:, 0], POINTS[:, 1]])
    torch.testing.assert_close(
        at(*mirrored, "-u", images), at(*flow, "u", POINTS), rtol=0, atol=1e-3
    )
