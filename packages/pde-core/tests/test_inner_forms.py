"""Places inside the domain, `jump`, `inside` and `delta`: how they are read, and their verdict."""

import math

import numpy as np
import pytest
import sympy
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from pde_core import Form, ProblemError, evaluate, make_problem
from pde_core.analysis.continuity import residuals_across
from pde_core.analysis.fluxes import Across
from pde_core.analysis.singular_parts import singular_parts
from pde_core.inner import Jump
from pde_core.running import Assessment, Companion
from pde_core.symbols import differentiate, partial
from pde_core.terms import substituted
from pde_core.verdict.judgement import judge
from pde_core.verdict.quantities import measure

LINE, SQUARE = {"x": [0, 1]}, {"x": [-1, 1], "y": [-1, 1]}
ROD = {"rod": {"center": [0.1, 0], "radius": 0.4}}
CLAMPED = {"boundary": ["u = 0", "u_x = 0"]}


def posed(equation, domain=LINE, conditions=None, fields="u", **keys):
    conditions = {"boundary": "u = 0"} if conditions is None else conditions
    return make_problem(
        fields=[*fields], equations=equation, domain=domain, conditions=conditions, **keys
    )


class Formula:
    """A solution that is given in closed form."""

    def __init__(self, problem, text):
        self.problem, self.fields = problem, {"u": problem.parse(text)}

    def partials(self, points, wanted):
        if not wanted:
            return {}
        formulas = [substituted(symbol, self.fields) for symbol in wanted]
        return dict(zip(wanted, evaluate(self.problem, formulas, points).T))


def verdict(problem, text):
    solution = Formula(problem, text)
    return judge(problem, solution, Assessment(0.0, companions=(Companion(solution),)))


@pytest.mark.parametrize(
    "shape",
    [
        ROD["rod"],
        {"x": [-0.3, 0.5], "y": [0, 0.2]},
        {"polygon": [[0, 0], [0.7, 0.1], [0.2, 0.8]]},
        {"polygon": [[0, 0], [0.7, 0], [0.2, 0.2], [0, 0.8]]},
    ],
)
def test_inside_agrees_with_the_region_of_the_same_shape(shape):
    problem = posed("lap(u) = inside(s)", SQUARE, shapes={"s": shape})
    points = torch.from_numpy(np.random.default_rng(0).uniform(-1, 1, (500, 2)))
    region = posed("lap(u) = 0", {"region": "s"}, shapes={"s": shape}).domain
    found = evaluate(problem, [problem.parse("where(inside(s) and x < 9, 1, 0)")], points)
    assert found.any()
    assert found[:, 0].bool().tolist() == region.contains(points).tolist()


def kept(problem):
    across = Across(problem, "x")
    left = residuals_across(across, problem.inner, problem.sources)
    return {each.args[0] for each in left if isinstance(each, Jump)}


@pytest.mark.parametrize(
    ("conditions", "orders"),
    [
        ({"at x = 0.5": ["u = 1", "u_x = 0", "u_xx = 0", "u_xxx = 0"]}, [0, 1, 2, 3]),
        (CLAMPED | {"at x = 0.5": "u = 0"}, [0, 1, 2]),
        (CLAMPED | {"at x = 0.5": "u_xx = 0"}, [0, 2, 3]),
        (CLAMPED | {"at x = 0.5": ["u = 0", "u_x = 0"]}, [0, 1]),
        (CLAMPED | {"at x = 0.5": "u_xx = 7*jump(u_x)"}, [0, 2, 3]),
    ],
)
def test_as_much_stays_continuous_as_the_count_allows(conditions, orders):
    problem = posed("u_xxxx = 1", LINE, conditions)
    assert kept(problem) == {partial("u", "x" * order) for order in orders}


def test_a_beam_in_two_equations_gives_up_its_shear_at_a_support():
    problem = posed(["M = u_xx", "M_xx = 1"], LINE, CLAMPED | {"at x = 0.5": "u = 0"}, "uM")
    assert kept(problem) == {partial("u"), partial("u", "x"), partial("M")}


@settings(max_examples=10, deadline=None, derandomize=True)
@given(st.floats(0.1, 0.9), st.floats(0.5, 20), st.sampled_from([-1, 1]))
def test_delta_is_divided_by_the_slope_of_its_argument(at, slope, sign):
    (source,) = posed(f"u_xx = delta({sign * slope}*(x - {at}))").sources
    assert (source.place.at["x"], source.strength) == pytest.approx((at, -1 / slope))


def test_the_ends_of_an_axis_are_its_walls_and_its_start():
    conditions = {"at x = 0, at x = 1": "u = 0", "at t = 0": "u = x*(1 - x)"}
    problem = posed("u_t = u_xx", LINE | {"t": [0, 1]}, conditions)
    assert {c.place.name for c in problem.conditions} == {"x_min", "x_max", "initial"}
    assert not problem.forms


SOLID = {"A": "3*u_x + v_y", "B": "u_y + v_x", "C": "u_x + 3*v_y"}


@pytest.mark.parametrize(
    ("equations", "fields", "force"),
    [
        (["2*u_xx + u_xy + 5*u_yy + 3*D = 0"], "u", 3),
        (["2*lap(lap(u)) = 3*D"], "u", -3),
        (["diff(A, x) + diff(B, y) + 3*D = 0", "diff(B, x) + diff(C, y) = 0"], "uv", 3),
        (["2*lap(u) + 3*D = p_x", "2*lap(v) = p_y", "u_x + v_y = 0"], "uvp", 3),
    ],
)
def test_a_singular_part_obeys_the_equations_and_carries_the_source_away(equations, fields, force):
    definitions = SOLID if len(fields) == 2 else {}
    walls = {"boundary": ["u = 0", "v = 0" if fields[1:] else "u_n = 0"]}
    definitions = definitions | {"D": "delta(x)*delta(y)"}
    problem = posed(equations, SQUARE, walls, fields, definitions=definitions)
    parts = {part.field: part.formula for part in singular_parts(problem)}
    angles = torch.arange(64, dtype=torch.float64) * math.tau / 64
    normals = torch.stack([angles.cos(), angles.sin()], 1)
    flux = Across(problem).fluxes(first := problem.equations[0])[0] * Across(problem).lead(first)
    formulas = [substituted(each, parts) for each in (flux, *problem.residuals[: len(equations)])]
    values = evaluate(problem, formulas, 0.3 * normals, normals=normals)
    assert float(values[:, 0].mean()) * 0.3 * math.tau == pytest.approx(-force)
    assert values[:, 1:].abs().max() < 1e-9


@pytest.mark.parametrize(
    ("conditions", "equation", "right", "wrong"),
    [
        ({}, "-u_xx = delta(x - 0.5)", "min(x, 1 - x)/2", "min(x, 1 - x)/3"),
        ({"at x = 0.5": "u = 1"}, "u_xx = 0", "2*min(x, 1 - x)", "min(x, 1 - x)"),
        ({"at x = 0.5": "jump(u) = 1"}, "u_xx = 0", "heaviside(x - 0.5) - x", "0*x"),
    ],
)
def test_the_verdict_checks_what_is_said_of_a_place_inside(conditions, equation, right, wrong):
    problem = posed(equation, LINE, {"boundary": "u = 0"} | conditions)
    assert verdict(problem, right).trusted
    assert "misses" in verdict(problem, wrong).reasons[0]


def test_what_a_point_source_makes_infinite_has_no_bar():
    field = "-log(x^2 + y^2)/(4*pi)"
    quantities = {"peak": {"max": "u"}, "energy": {"integral": "u_x^2"}, "twice": "2*peak"}
    quantities |= {"mean": {"mean": "u"}, "least": {"min": "u"}}
    problem = posed(
        "-lap(u) = delta(x)*delta(y)", SQUARE, {"boundary": f"u = {field}"}, quantities=quantities
    )
    found = verdict(problem, field)
    assert {name for name, bar in found.quantity_errors.items() if bar} == {"mean", "least"}
    assert found.imbalances["equation 1"] < 1e-6
    assert not verdict(problem, f"{field}/2").imbalances["equation 1"] < 0.1


def test_quantities_follow_a_curved_material_and_take_both_its_sides():
    quantities = {
        "area": {"integral": "inside(rod)"},
        "step": {"integral": "jump(u)*nx*x", "over": "rod"},
        "mean": {"mean": "u", "over": "rod"},
    }
    problem = posed("lap(u) = inside(rod)", SQUARE, shapes=ROD, quantities=quantities)
    found = measure(problem, Formula(problem, "where(inside(rod), 1, 4)"))
    area = math.pi * 0.4**2
    assert found == pytest.approx({"area": area, "step": 3 * area, "mean": 2.5}, rel=1e-6)


@pytest.mark.parametrize(
    ("equation", "form"),
    [("u_xxxx = delta(x - 0.5)", Form.DELTA), ("diff(k*u_xx, x, x) = 1", Form.NESTED_JUMP)],
)
def test_what_other_methods_must_refuse_is_listed(equation, form):
    problem = posed(equation, LINE, CLAMPED, definitions={"k": "where(x < 0.3, 1, 2)"})
    assert problem.forms == {form}


@pytest.mark.parametrize(
    ("equation", "conditions", "said"),
    [
        ("lap(u) = jump(u)", {}, "needs a place inside"),
        ("lap(u) = 0", {"x_min": "jump(u) = 1"}, "needs a place inside"),
        ("lap(u) = 0", {"x_min": "u_n = delta(y)"}, "belongs in an equation"),
        ("lap(u) = 0", {"at x = 3": "u = 1"}, "outside the domain"),
        ("lap(u) = 0", {"at x = u": "u = 1"}, "coordinates and constants"),
        ("lap(u) = 0", {"at x = 0 and y = 0": "jump(u) = 1"}, "both its sides"),
        ("lap(u) = 0", {"at x = 0": "diff(jump(u), y) = 1"}, "inside jump"),
        ("lap(u) = delta(x)", {"at x = 0": "jump(u_x) = 0"}, "would override"),
        ("lap(u) = delta(x - 1)", {}, "on the edge"),
        ("lap(u) = delta(x)^2", {}, "plain factor"),
        ("lap(u) = delta(x^2 + y^2)", {}, "never changes sign"),
        ("lap(u) = u*delta(x)*delta(y)", {}, "cannot depend on a field"),
        ("u_xx - u_yy = delta(x)*delta(y)", {}, "narrow bump"),
        ("lap(u) = inside(rob)", {}, "has no 'rob'"),
    ],
)
def test_a_misuse_is_named(equation, conditions, said):
    with pytest.raises(ProblemError, match=said):
        posed(equation, SQUARE, {"boundary": "u = 0"} | conditions)


def test_a_name_of_the_user_s_wins():
    problem = posed("u_xx = delta*jump", definitions={"delta": 2, "jump": 3})
    assert problem.equations[0].residual == differentiate(partial("u", "x"), "x") - sympy.Float(6)
    with pytest.raises(ProblemError, match="Write products"):
        posed("u_xx = delta(1 - 2*x)", definitions={"delta": 2})


def _texts(leaves):
    calls = ["jump({})", "delta({})", "inside({})", "diff({}, x)", "where({} < 0, u, 1)", "sin({})"]
    return st.recursive(
        st.sampled_from(leaves),
        lambda inner: (
            st.builds(str.format, st.sampled_from(calls), inner)
            | st.builds("({} {} {})".format, inner, st.sampled_from("+-*/"), inner)
        ),
        max_leaves=4,
    )


TERMS = _texts(["u", "u_n", "u_x", "x", "y", "0.3", "rod", "delta(x)", "delta(y)", "jump(u)"])
SIDES = st.sampled_from(["x", "y", "x*y", "x^2 + y^2", "u", "0", "0.3", "1", "", "x and y"])
KEYS = st.sampled_from(["rod", "rod where y > 0", "at"]) | st.builds(
    "at {} = {}{}".format, SIDES, SIDES, st.sampled_from(["", " and y = 0", ", rod", " where y"])
)


@settings(max_examples=150, deadline=None, derandomize=True)
@given(st.just("0") | TERMS, st.none() | KEYS, TERMS)
def test_any_text_is_lowered_whole_or_refused_with_a_message(source, key, condition):
    conditions = {"boundary": "u = 0"} | ({key: f"u = {condition}"} if key else {})
    try:
        problem = posed(f"lap(u) = {source} + inside(rod)", SQUARE, conditions, shapes=ROD)
    except ProblemError as refusal:
        assert str(refusal)
    else:
        assert not any("Delta" in str(each) or "Jump" in str(each) for each in problem.residuals)


def test_a_shape_that_nothing_names_was_meant_for_a_region():
    with pytest.raises(ProblemError, match="need a region"):
        posed("lap(u) = 1", SQUARE, shapes=ROD)
