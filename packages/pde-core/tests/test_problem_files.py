"""What a problem file means, and what it is refused for."""

import math

import numpy as np
import pytest
import sympy
import torch
from hypothesis import given
from hypothesis import strategies as st

from pde_core.errors import ProblemError
from pde_core.formulas import Formulas, evaluate
from pde_core.language.operators import jumping_flux
from pde_core.problem import read_problem
from pde_core.scaling import find_scales
from pde_core.structure import find_flow, same
from pde_core.symbols import partial

LINE, SQUARE, TIME = "x = [0, 1]\n", "x = [0, 1]\ny = [0, 1]\n", "t = [0, 1]\n"
WALLS = 'boundary = "u = 0"\n'


def text(equations="u_xx = 1", domain=LINE, conditions=WALLS, rest="", fields="u"):
    head = f"fields = {fields.split()}\nequations = {equations.split(';')}\n"
    return f"{head}[domain]\n{domain}\n[conditions]\n{conditions}\n{rest}"


def value(expression, x=0.3, rest="", loader=None):
    problem = read_problem(text(rest=rest), loader=loader)
    points = torch.tensor([[x]], dtype=torch.float64)
    return evaluate(problem, [problem.parse(expression)], points).item()


@pytest.mark.parametrize(
    ("expression", "expected"),
    [
        ("-x^2", -0.09),
        ("2^3^2 + 2**-1", 512.5),
        ("1/2*x", 0.15),
        ("atan2(x, -1)", math.atan2(0.3, -1)),
        ("min(x, 1, 0.2) + max(x, 0.1) + abs(-x)", 0.8),
        ("where(x < 0.3, 1, 2) + where(x <= 0.3, 10, 20)", 12),
        ("where(0 < x < 0.2 or x > 0.25 and x < 1, 1, 2)", 1),
        ("diff(sin(pi*x), x, x)", -(math.pi**2) * math.sin(0.3 * math.pi)),
        ("diff(abs(x - 1), x)", -1),
    ],
)
def test_expressions_read_as_mathematics(expression, expected):
    assert value(expression) == pytest.approx(expected)


@pytest.mark.parametrize("name", ["E", "I", "S", "gamma", "lambda", "ν", "k_x", "T_inf", "pi", "t"])
def test_a_users_own_name_wins(name):
    assert value(f"2*{name}", rest=f"[definitions]\nk = 'x'\n{name} = 7") == 14


def test_axisymmetric_operators_carry_the_curvature():
    problem = read_problem(text("lap(u) = 1", SQUARE + "axisymmetric = true"))
    point = torch.tensor([[0.5, 0.2]], dtype=torch.float64)
    terms = ["lap(log(x))", "div([x, y])", "dot(lap([x, 0]), [1, 0])"]
    found = evaluate(problem, [*map(problem.parse, terms)], point)[0]
    assert found.tolist() == pytest.approx([0, 3, 0])


def test_a_flux_that_jumps_is_kept():
    problem = read_problem(text("2*div(where(x < 0.5, 1, 9)*grad(u)) = 0"))
    flux = jumping_flux(problem.equations[0].written)
    assert same(flux["x"], problem.parse("2*where(x < 0.5, 1, 9)*u_x"))


def test_a_table_passes_through_its_rows_and_has_their_slope():
    class Files:
        def table(self, name):
            return {"id": np.zeros(3), "k": np.array([5.0, 1, 3]), "x": np.array([1, 0, 0.5])}

    options = {"rest": "[tables]\nk = 'k.csv'", "loader": Files()}
    assert [value("k", x, **options) for x in (0, 0.25, 1, 2)] == pytest.approx([1, 2, 5, 5])
    assert value("k_x", **options) == pytest.approx(4)


def test_one_key_may_name_the_start_and_the_walls():
    problem = read_problem(text("u_t = u_xx + 1", LINE + TIME, '"initial, boundary" = "u = 0"'))
    assert sorted(condition.place.initial for condition in problem.conditions) == [False, True]


def test_overrides_lie_over_a_recipe_and_change_no_structure():
    rest = "[definitions]\nk = 2\n[recipes.slow.training]\nsteps = 9\nseed = 1\n"
    file = text("k*u_xx + 3*u = 1", rest=rest)
    changed = read_problem(file, {"k": "3", "training.recipe": "slow", "training.seed": "4"})
    assert changed.settings["training"] == {"steps": 9, "seed": 4}
    before, after = (Formulas([p.equations[0].residual]) for p in (read_problem(file), changed))
    assert before.symbols == after.symbols
    assert sorted(after.constants) == [-1, 3, 3]


REFUSED = {
    "Did you mean 'definitions'": text(rest="[definitons]\na = 1"),
    "unknown name 'nu'": text("nu*u_xx = 1"),
    "unknown function 'sine'": text("u_xx = sine(x)"),
    "not Python": text("u_xx = __import__('os').getcwd()"),
    "exponent is too large": text("u_xx = 9^9^9"),
    "divides by zero": text("u_xx = x/(1 - 1)"),
    "limit of order 4": text("lap(lap(u_x)) = 1"),
    "exactly one '='": text("u_xx - 1"),
    "a -> b -> a": text(rest="[definitions]\na = 'b'\nb = '2*a'"),
    "'v' appears in no equation": text("u_xx = 1;u_x = 1", fields="u v"),
    "2 fields need as many": text("u_xx = v", fields="u v"),
    "only on a boundary": text("u_xx = u_n"),
    "NaN or infinite at x": text(conditions='boundary = "u = log(x - 2)"'),
    "no points": text("lap(u) = 1", SQUARE, WALLS + '"y_min where x > 2" = "u = 1"'),
    "condition on u is missing": text("u_t = u_xx", LINE + TIME),
    "condition on u_t is missing": text("u_tt = u_xx", LINE + TIME, WALLS + 'initial = "u = 0"'),
    "on part of the domain": text(
        "u_t = u_xx", LINE + TIME, WALLS + '"initial where x < 0.5" = "u = 0"'
    ),
    "y_max has no condition": text("div((1 + x)*grad(u)) = 1", SQUARE, 'x_min = "u = 0"'),
    "need 2 on every wall": text("lap(lap(u)) = 1", SQUARE),
    "need 2 at the ends": text(conditions='x_min = "u = 0"'),
}


@pytest.mark.parametrize("cause", REFUSED)
def test_what_is_provably_wrong_is_refused_by_name(cause):
    with pytest.raises(ProblemError, match=cause):
        read_problem(REFUSED[cause])


@pytest.mark.parametrize(
    "file",
    [
        text("u_t + u_x = 0", LINE + TIME, 'initial = "u = x"\nx_min = "u = -t"'),
        text("u_xx = -u", conditions='x_min = ["u = 0", "u_x = 1"]'),
        text("u_x = lap(u)/100", SQUARE, '"x_min, y_min, y_max" = "u = y"'),
        text("u_xx = log(u - 1000*x)", conditions='boundary = "u = 2000"'),
        text("u_t = -u", TIME, 'initial = "u = 1"'),
    ],
)
def test_outflows_and_one_sided_conditions_are_accepted(file):
    assert read_problem(file).fields == ("u",)


FLOW = ["a*a_x + b*a_y + q_x/1000 = lap(a)", "lap(b) = a*b_x + b*b_y + q_y/1000", "3*a_x = -3*b_y"]


@given(st.permutations(FLOW), st.permutations("abq"))
def test_flow_is_found_under_any_names_and_order(equations, fields):
    walls = 'boundary = ["a = y", "b = 0"]'
    problem = read_problem(text(";".join(equations), SQUARE, walls, fields=" ".join(fields)))
    flow = find_flow(problem)
    assert (flow.velocity, flow.pressure) == (("a", "b"), "q")
    assert [equations[index] for index in (*flow.momentum, flow.continuity)] == FLOW
    assert problem.floating_fields == ("q",)


@given(st.floats(-8, 8), st.floats(-8, 8), st.floats(-300, 300))
def test_scales_follow_units_and_offsets(length, size, offset):
    def scales(length, size, offset):
        equation, ends = f"u_xx = {size / length**2}*exp(x/{length})", f"u = {offset * size}"
        return find_scales(
            read_problem(text(equation, f"x = [0, {length}]", f"boundary = '{ends}'"))
        )

    plain, changed = scales(1, 1, 0), scales(10**length, 10**size, offset)
    assert changed.sizes["u"] == pytest.approx(10**size * plain.sizes["u"], rel=1e-6)
    assert changed.offsets["u"] == pytest.approx(offset * 10**size, rel=1e-9, abs=1e-200)


def test_formulas_broadcast_a_constant_to_the_points(device):
    values = {partial("u"): torch.zeros(4, device=device)}
    assert Formulas([sympy.Integer(2)])(values)[0].tolist() == [2] * 4
