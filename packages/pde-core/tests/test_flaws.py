"""No term vanishes silently, and no wall is forgotten."""

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from pde_core.analysis.flaws import flaws
from pde_core.errors import ProblemError
from pde_core.problem import read_problem
from pde_core.symbols import coordinate

LINE, SQUARE, TIME = "x = [0, 1]\n", "x = [0, 1]\ny = [0, 1]\n", "t = [0, 1]\n"
WALLS, START = 'boundary = "u = 0"\n', 'initial = "u = 0"\n'
DEFINITIONS = """
[definitions]
k = "where(x < 0.5, 1, 10)"
U = "where(x > 0.5, 0.5 + (x - 0.5)/10, x)"
T = "where(u < 0, u/4.2e6, where(u > 3.34e8, (u - 3.34e8)/4.2e6, 0))"
"""
INCLUSION = """
r2 = "(x - 0.5)^2 + (y - 0.5)^2"
K = "where(r2 < 0.04, 3, 1)"
V = "(x - 0.5)*where(sqrt(r2) > 0.2, 1 - 0.02/r2, 0.5)"
"""


def read(equations, domain=LINE, conditions=WALLS, rest="", fields="u"):
    head = f"fields = {fields.split()}\nequations = {equations.split(';')}\n"
    rest = DEFINITIONS + rest if LINE in domain else rest
    return read_problem(f"{head}[domain]\n{domain}[conditions]\n{conditions}{rest}")


@pytest.mark.parametrize(
    "problem",
    [
        ("-u_xx = diff(heaviside(x - 0.5), x)",),
        ("k*u_xx + k_x*u_x = 1",),
        ("u_xx = k_x^2",),
        ("u_xx = diff(101325 + heaviside(x - 0.3), x)",),
        ("u_xx = diff(abs(x - 0.3), x, x)",),
        ("u_xx = diff(sign(u - 1), x)",),
        ("lap(k*u) = 1",),
        ("diff(u + 5*heaviside(u - 17), t) = -1", TIME, START),
        ("diff(where(u > 273, 4e6, 2e6)*u, t) = u_xx", LINE + TIME, WALLS + START),
        ("u_t = diff(sign(sin(20*t - 1)), t)", TIME, START),
        ("u_t = diff(heaviside(t), t)", TIME, START),
        ("diff(u*where(x < t, 1, 2), t) = u_xx", LINE + TIME, WALLS + START),
        ("u_tt = u_xx", LINE + TIME, WALLS + 'initial = ["u = k", "u_t = -k_x"]'),
        ("lap(u) = 0", SQUARE, 'y_min = "u_n = k_x"\n' + WALLS),
        ("lap(u) = div(K*grad(x))", SQUARE, WALLS, INCLUSION),
        ("u_xx = 1", LINE, WALLS, '[quantities]\nload = { integral = "k_x" }'),
    ],
    ids=lambda problem: problem[0],
)
def test_the_derivative_of_a_step_is_named(problem):
    (flaw,) = flaws(read(*problem))
    assert "the derivative of a step" in flaw and "diff(" in flaw


@pytest.mark.parametrize(
    "problem",
    [
        ("div(k*grad(u)) = 1",),
        ("-diff(u_x + heaviside(x - 0.5), x) = 0",),
        ("div(k*grad(u)) = div(k*grad(U))",),
        ("u_xx = diff(abs(x - 0.3) + max(x, 0.6) + (x - 0.5)*heaviside(x - 0.5), x)",),
        ("u_xx = diff(where(x > 0.5, (x - 0.5)^0.2, 0) + min(x - 0.2, 0)^3, x)",),
        ("u_xx = diff(where(x < 0.3, 3*(x/0.3)^2 - 2*(x/0.3)^3 - 1, 0), x, x)",),
        ("u_xx = diff(where(x < 0.5, sqrt(x), 0.707107), x)",),
        ("u_xx = diff(heaviside(x - 2) + heaviside(x), x)",),
        ("u_xx = where(x < 0.3, k_x, 0)",),
        ("u_xx = 0", LINE, 'x_min = "u = 0"\nx_max = "u_x = k_x"'),
        ("u_t = T_xx", LINE + TIME, WALLS + START),
        ("diff(k*u + max(u, 0), t) = u_xx", LINE + TIME, WALLS + START),
        ("u_xx + diff(k*u, y, y) = 1", SQUARE),
        ("div(K*grad(u)) = div(K*grad(V))", SQUARE, WALLS, INCLUSION),
    ],
    ids=lambda problem: problem[0],
)
def test_kinks_and_conserved_fluxes_are_no_flaw(problem):
    assert flaws(read(*problem)) == []


@settings(max_examples=15, deadline=None)
@given(st.floats(0.2, 0.8), st.integers(-6, -1), st.integers(-15, 15), st.integers(-6, 6))
def test_a_step_of_any_width_and_height_is_found_in_any_units(centre, narrow, height, units):
    length = 10.0**units
    inside = f"{10.0 ** (2 * narrow)} - (x/{length} - {centre})^2 - (y/{length} - {centre})^2"
    square = f"x = [0, {length}]\ny = [0, {length}]\n"
    assert flaws(read(f"lap(u) = diff(1e{height}*heaviside({inside}), y)", square))
    assert not flaws(read(f"lap(u) = diff(1e{height}*max({inside}, 0), y)", square))


FLOW = "u*u_x + v*u_y + p_x = lap(u);u*v_x + v*v_y + p_y = lap(v);u_x + v_y = 0;lap(c) = u*c_x"
WALL = '["u = 0", "v = 0"]'


@pytest.mark.parametrize(
    ("conditions", "forgotten"),
    [
        (f"y_max = {WALL}", None),
        (f'y_max = {WALL}\nx_max = "p = 0"', None),
        ('y_max = ["u = 0", "v = 0", "p = 0"]', None),
        ('y_max = ["v = 0", "u_y = 0"]', None),
        ('x_max = "p = 0"', "y_max"),
        ('x_max = ["u_x = 0", "v_x = 0"]', "y_max"),
        ('x_max = "p = 0"\ny_max = "c = 0"', "y_max"),
        (f'x_max = "p = 0"\n"y_max where x < 0.9" = {WALL}', "y_max"),
        ("", "x_max, y_max"),
    ],
)
def test_a_bare_side_is_an_outlet_only_if_there_is_no_other(conditions, forgotten):
    given = f'x_min = ["u = 1", "v = 0", "c = 1"]\ny_min = {WALL}\n{conditions}'
    found = flaws(read(FLOW, SQUARE, given, fields="u v p c"))
    assert [f"part of {forgotten}," in flaw for flaw in found] == ([True] if forgotten else [])


def test_the_initial_of_a_steady_problem_is_a_guess_and_no_condition():
    problem = read("u_xx + exp(u) = 0", conditions=WALLS + 'initial = "u/4 = x"')
    assert (problem.guess["u"] - 4 * coordinate("x")).expand() == 0
    assert [condition.place.name for condition in problem.conditions] == ["boundary"]
    for wrong in ("u_x = 1", "u^2 = 1", "u = log(x - 2)"):
        with pytest.raises(ProblemError, match=r"conditions\.initial"):
            read("u_xx = 0", conditions=f'{WALLS}initial = "{wrong}"')
