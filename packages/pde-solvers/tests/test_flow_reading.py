"""The flow solver understands a flow however it is written, and names what it cannot do."""

import pytest
import torch
from flow_cases import LID, SQUARE, WALL, flow_text, miss, steady

from pde_core.problem import read_problem
from pde_solvers.flow.family import FlowFamily
from pde_solvers.stepping import Options, Unfit

CAVITY = flow_text(SQUARE, LID)
MOMENTUM = ["u*u_x + v*u_y + p_x = nu*lap(u) + 0", "u*v_x + v*v_y + p_y = nu*lap(v) + 0"]
DISC = f'{SQUARE}\nregion = "box - disc"', "[shapes]\ndisc = { center = [0.5, 0.5], radius = 0.2 }"


def rewritten(*equations):
    text = CAVITY
    for old, new in zip(MOMENTUM, equations, strict=False):
        assert old in text
        text = text.replace(old, new)
    return text


def velocity(text):
    return FlowFamily(read_problem(text), 1.0).steady((8, 8), None, Options())


@pytest.mark.parametrize(
    "text",
    [
        CAVITY.replace("', '".join(MOMENTUM), "', '".join(reversed(MOMENTUM))),
        rewritten("1000*nu*lap(u) = 1000*(u*u_x + v*u_y + p_x)"),
        rewritten("diff(u^2 + p, x) + diff(u*v, y) = nu*lap(u)", "div([u*v, v^2 + p]) = nu*lap(v)"),
        rewritten(
            "3*dot([u, v], grad(u)) = diff(-p + 6*nu*u_x, x) + diff(3*nu*(u_y + v_x), y)",
            "3*dot([u, v], grad(v)) = diff(3*nu*(u_y + v_x), x) + diff(-p + 6*nu*v_y, y) - 9.81",
        ),
        flow_text(SQUARE, f'y_max = ["2*u*ny - 2 = 0", "u*nx + v*ny = 0"]\nboundary = {WALL}'),
    ],
    ids=["reordered", "scaled", "conservative", "stress and gravity", "normals"],
)
def test_other_ways_to_write_the_cavity_give_the_same_velocity(text):
    torch.testing.assert_close(velocity(text), velocity(CAVITY), atol=1e-7, rtol=0)


def test_stokes_flow_is_symmetric_from_left_to_right():
    v = velocity(rewritten("p_x = lap(u)", "p_y = lap(v)"))[0, 1]
    assert v.abs().max() > 0.1
    torch.testing.assert_close(v, -v.flip(0), atol=1e-8, rtol=0)


def test_a_side_with_no_condition_is_an_outlet_and_the_run_says_so():
    text = flow_text(
        SQUARE, 'x_min = ["u = 1", "v = 0"]\n"y_min, y_max" = ["v = 0", "u_y + v_x = 0"]'
    )
    assert "free outflow at p = 0 on x_max" in FlowFamily(read_problem(text)).description
    assert miss(*steady(text, (8, 8)), "u", "1") < 1e-8


def test_a_slot_passes_its_own_width_on_any_grid():
    conditions = f"""
    "x_min where y > 0.31 and y < 0.62" = ["u = 1", "v = 0"]
    x_max = "p = 0"
    boundary = {WALL}
    """
    family = FlowFamily(read_problem(flow_text(SQUARE, conditions)))
    for cells in ((8, 17), (8, 24)):
        through = family.steady(cells, None, Options())[0, 0, 4] @ family.grid(cells).axes[1].widths
        assert through == pytest.approx(0.31, rel=1e-3)


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (rewritten("u*u_x + v*u_y + p_x = nu*(1 + y)*lap(u)"), "coefficient of u_xx"),
        (rewritten("u*u_x + v*u_y + p_x = 2*nu*lap(u)"), "differ in"),
        (rewritten("u*u_x + p_x = nu*lap(u)"), "term with u_y"),
        (rewritten("u*u_x + v*u_y + p_x = nu*lap(u) + v_xxx"), "term with v_xxx"),
        (rewritten("u*u_x + v*u_y + p_x = 0"), "positive coefficient of lap"),
        (flow_text(SQUARE, LID.replace('"]', '", "T = 0"]'), heat="1"), "T needs exactly one"),
        (flow_text(SQUARE, LID.replace("u = 1", "u^3 = 1")), "'u\\^3 = 1' on y_max is not linear"),
        (flow_text(SQUARE, LID.replace(', "v = 0"]', "]", 1)), "y_max needs a condition on v"),
        (flow_text(SQUARE, LID.replace('"u = 1"', '"u = 1", "u = 2"')), "contradicts"),
        (flow_text(SQUARE, LID.replace('"u = 1"', '"u = 1", "u_y = 0"')), "second condition on u"),
        (flow_text(SQUARE, LID.replace('"u = 1"', '"u = 1", "p_n = 0"')), "is not needed"),
        (flow_text(SQUARE, LID.replace("v = 0", "v = 0.1", 1)), "net outflow of 0.1"),
        (
            flow_text(
                SQUARE, f'x_min = ["u = 1", "v = 0", "p = 1"]\nx_max = "p = 0"\nboundary = {WALL}'
            ),
            "both the velocity and the pressure",
        ),
        (flow_text(DISC[0], f'{LID}\ndisc = "u*nx + v*ny = 0"', more=DISC[1]), "on an obstacle"),
        (flow_text(DISC[0], f'{LID}\ndisc = "u = 0"', more=DISC[1]), "disc needs a value for v"),
        (flow_text(DISC[0], f'{LID}\ndisc = ["u = ny", "v = -nx"]', more=DISC[1]), "position only"),
    ],
    ids=lambda value: "" if "\n" in value else value,
)
def test_what_does_not_fit_is_refused_by_name(text, cause):
    with pytest.raises(Unfit, match=cause):
        FlowFamily(read_problem(text))
