"""Steady problems in three dimensions, on their first trees."""

import pytest

from pde_core import make_problem
from pde_core.verdict.quantities import measure
from pinn_solver import make_task, train
from pinn_solver.patchwork.rows.solids import is_solid

CUBE = {"x": [0, 1], "y": [0, 1], "z": [0, 1]}
STRESSES = {"sxx": "2*u_x", "syy": "2*v_y", "szz": "2*w_z"}
STRESSES |= {"sxy": "u_y + v_x", "sxz": "u_z + w_x", "syz": "v_z + w_y"}
ROWS = [("sxx", "sxy", "sxz"), ("sxy", "syy", "syz"), ("sxz", "syz", "szz")]


def pulled(*force):
    return [f"dot([{', '.join(row)}], [nx, ny, nz]) = {f}" for row, f in zip(ROWS, force)]


def test_a_bar_bends_as_timoshenko_says():
    free = dict.fromkeys(("y_min", "y_max", "z_min", "z_max"), pulled(0, 0, 0))
    posed = make_problem(
        fields=["u", "v", "w"],
        equations=[f"div([{', '.join(row)}]) = 0" for row in ROWS],
        definitions=STRESSES,
        domain={"x": [0, 10], "y": [0, 1], "z": [0, 1]},
        conditions={"x_min": ["u = 0", "v = 0", "w = 0"], "x_max": pulled(0, 0, 1), **free},
        quantities={"tip": {"mean": "w", "over": "x_max"}},
        training={"steps": 1},
    )
    bending, shear = 10**3 / (3 * 2 / 12), 10 / (5 / 6)
    assert measure(posed, train(posed).solution())["tip"] == pytest.approx(bending + shear, 3e-3)


def test_faces_are_narrowed_only_where_every_axis_joins_a_value_and_a_flux():
    def narrowed(equation):
        walls = {"x_min": "u = 0", "x_max": "u = 0", "boundary": "u_n = 0"}
        posed = make_problem(fields="u", equations=equation, domain=CUBE, conditions=walls)
        return is_solid(make_task(posed).system)

    assert narrowed("lap(u) = 1")
    assert not narrowed("u_xx + u_yy = u_z")
