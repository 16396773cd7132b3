"""Which fluxes a torn corner makes infinite."""

import pytest

from pde_core.language.quantities import read_quantities
from pde_core.problem import read_problem
from pde_core.verdict.torn_fluxes import is_torn_flux

SQUARE = "[domain]\nx = [0, 1]\ny = [0, 1]\n[conditions]\n"
PLATE = (
    'fields = ["T"]\nequations = ["lap(T) = 0"]\n' + SQUARE + 'y_max = "T = x"\nboundary = "T = 0"'
)
CAVITY = (
    'fields = ["u", "v", "p"]\nequations = ["p_x = lap(u)", "p_y = lap(v)", "u_x + v_y = 0"]\n'
    + SQUARE
    + 'y_max = ["u = 1", "v = 0"]\nboundary = ["u = 0", "v = 0"]'
)


@pytest.mark.parametrize(
    ("file", "integrand", "place", "infinite"),
    [
        (PLATE, "T_n", "y_max", True),
        (PLATE, "3*T_x", "x_max", True),
        (PLATE, "T_n", "x_min", False),
        (PLATE, "T", "y_max", False),
        (PLATE, "(1 - x)*T_n", "y_max", False),
        (PLATE, "T_n", "y_max where x < 0.5", False),
        (CAVITY, "u_y + v_x", "y_max", True),
        (CAVITY, "u_x", "x_min", False),
        (CAVITY, "u_y", "y_min", False),
    ],
)
def test_a_normal_slope_has_no_integral_up_to_a_tear(file, integrand, place, infinite):
    problem = read_problem(
        f'{file}\n[quantities]\nq = {{ integral = "{integrand}", over = "{place}" }}'
    )
    assert is_torn_flux(problem, read_quantities(problem)["q"]) == infinite
