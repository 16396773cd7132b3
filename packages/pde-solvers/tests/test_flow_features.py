"""However narrow a source, a slot or a gap, the first grid of a flow already has it."""

import math

import pytest
import torch
from flow_cases import LID, SQUARE, WALL, at, flow_text
from hypothesis import given, settings
from hypothesis import strategies as st

from pde_core.problem import read_problem
from pde_core.verdict.quantities import measure
from pde_solvers.flow.family import FlowFamily
from pde_solvers.flow.staggering import volumes
from pde_solvers.stepping import Options, advance

widths = st.floats(1, 5).map(lambda digits: 10**-digits)
places = st.floats(0.2, 0.7)
few = settings(max_examples=3)


def solved(text, refinement=1):
    problem = read_problem(text)
    family = FlowFamily(problem, graded=True)
    state = family.steady(tuple(refinement * n for n in family.first_cells()), None, Options())
    return problem, family.solution(state, 0.0, Options())


@few
@given(places, widths)
def test_what_enters_by_a_slot_leaves_by_the_outlet(place, width):
    conditions = (
        f'"x_min where y > {place} and y < {place + width}" = ["u = {1 / width}", "v = 0"]\n'
        f'x_max = "p = 0"\nboundary = {WALL}'
    )
    more = '[quantities]\nflow = { integral = "u", over = "x_max" }'
    found = measure(*solved(flow_text(SQUARE, conditions, nu=1, more=more)))
    assert found["flow"] == pytest.approx(1, rel=0.01)


@few
@given(places, widths)
def test_the_heat_of_a_spot_leaves_through_the_walls(place, width):
    spot = f"exp(-((x - {place})^2 + (y - 0.4)^2)/{width}^2)/(pi*{width}^2)"
    conditions = f'{LID}\n"x_min, x_max, y_min, y_max" = "T = 0"'
    conditions = conditions.replace("boundary", '"x_min, x_max, y_min"')
    more = '[quantities]\nheat = { integral = "-T_n", over = "x_min, x_max, y_min, y_max" }'
    found = measure(*solved(flow_text(SQUARE, conditions, heat=f"lap(T) + {spot}", more=more), 2))
    assert found["heat"] == pytest.approx(1, rel=0.01)


@few
@given(places, widths)
def test_a_strip_of_force_or_of_moving_wall_drags_a_layer_by_its_mean(place, width):
    """Averaged along the layer, Stokes flow is linear between its walls and the force."""
    strip = f"where(abs(x - {place}) < {width / 2}, {1 / width}, 0)"
    sheet = f"where(abs(y - 0.5) < {width / 2}, {1 / width}, 0)"
    conditions = f'y_max = ["u = {strip}", "v = 0"]\ny_min = {WALL}'
    more = '[quantities]\nmean = { mean = "u", at = { y = 0.25 } }'
    domain = f'{SQUARE}\nperiodic = ["x"]'
    text = flow_text(domain, conditions, nu=1e3, forces=(f"nu*{sheet}", "0"), more=more)
    assert measure(*solved(text))["mean"] == pytest.approx(1 / 4 + 1 / 8, rel=0.01)


def test_a_thin_gap_under_a_dam_passes_the_flow_of_poiseuille():
    conditions = f'x_min = ["p = 1", "v = 0"]\nx_max = ["p = 0", "v = 0"]\nboundary = {WALL}'
    more = "[shapes]\ndam = { x = [0.25, 0.75], y = [0.001, 1] }"
    text = flow_text(f'{SQUARE}\nregion = "box - dam"', conditions, nu=1, more=more)
    assert at(*solved(text, 2), "u", [[0.5, 0.0005]]) == pytest.approx(0.001**2 / 4, rel=0.02)


@few
@given(places, widths)
def test_in_time_a_heater_gives_all_its_heat_though_no_cell_is_as_thin(place, width):
    heater = f"where(abs(x - {place}) < {width / 2}, {1 / width}, 0)"
    conditions = (
        f'initial = ["u = 0", "v = 0", "T = 0"]\ny_min = ["u = 0", "v = 0", "T_n = {heater}"]\n'
        'boundary = ["u = 0", "v = 0", "T_n = 0"]'
    )
    text = flow_text(f"{SQUARE}\nt = [0, 1]", conditions, heat=f"lap(T) + 2*t*{heater}")
    family = FlowFamily(read_problem(text), graded=True)
    cells, dt = family.first_cells(), 1e-4
    state = advance(family.stepper(cells, dt, Options()), family.initial(cells, Options()), 0.0, 10)
    heat = torch.sum(state[0, 2] * volumes(family.grid(cells)))
    assert math.isclose(heat, 10 * dt + (10 * dt) ** 2, rel_tol=1e-6)


def test_the_cylinder_has_the_small_lift_of_schaefer_and_turek():
    conditions = (
        'x_min = ["u = 1.2*y*(0.41 - y)/0.41^2", "v = 0"]\nx_max = ["p = 0", "v_x = 0"]\n'
        f"boundary = {WALL}"
    )
    more = """
    [shapes]
    disc = { center = [0.2, 0.2], radius = 0.05 }
    [quantities]
    drag = { integral = "500*(p*nx - nu*u_n)", over = "disc" }
    lift = { integral = "500*(p*ny - nu*v_n)", over = "disc" }
    """
    domain = 'x = [0, 2.2]\ny = [0, 0.41]\nregion = "box - disc"'
    found = measure(*solved(flow_text(domain, conditions, nu=1e-3, more=more), 4))
    assert found["drag"] == pytest.approx(5.57954, rel=2e-3)
    assert found["lift"] == pytest.approx(0.010619, rel=0.04)


def test_very_thin_cells_leave_the_pressure_of_poiseuille():
    conditions = (
        'x_min = ["u = 6*y*(1 - y)", "v = 0", "T = 0"]\nx_max = "p = 0"\n'
        f'y_max = {WALL}\ny_min = ["u = 0", "v = 0", "T_n = where(abs(x - 1.3) < 5e-4, 1, 0)"]'
    )
    text = flow_text("x = [0, 4]\ny = [0, 1]", conditions, heat="lap(T)/50")
    assert at(*solved(text), "p", [[2, 0.5]]) == pytest.approx(1.2, rel=0.02)
