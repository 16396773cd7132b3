"""`integral`, `outer` and `constraints`: their values, their messages, and their verdict."""

import contextlib
import math

import numpy as np
import pytest
import sympy
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from pde_core import ProblemError, make_problem
from pde_core.analysis.kernel_weights import kernel_weights
from pde_core.analysis.sketches import ties_all_times
from pde_core.forms import Form
from pde_core.formulas import evaluate
from pde_core.geometry.arrays import gauss
from pde_core.running import Assessment
from pde_core.terms import substituted
from pde_core.verdict.integrals import Integrated
from pde_core.verdict.judgement import judge

STRIP = {"x": [0, 1], "t": [0, 2]}
HELD = {"initial": "u = x", "boundary": "u = 0"}


def strip(term="0", **keys):
    stated = {"equations": f"u_t = u_xx + {term}", "domain": STRIP, "conditions": HELD}
    return make_problem(stated | keys, fields="u")


class Formula:
    """A solution that is given in closed form."""

    def __init__(self, problem, text):
        self.problem, self.formula = problem, problem.parse(text)

    def partials(self, points, wanted):
        formulas = [substituted(symbol, {"u": self.formula}) for symbol in wanted]
        return dict(zip(wanted, evaluate(self.problem, formulas, points).T)) if wanted else {}


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("integral(u)", "t/3"),
        ("integral(u^2, t)", "8/3*x^4"),
        ("integral(u_x, x, x, x/2)", "-3/4*x^2*t"),
        ("integral(exp(t - outer(t))*u, t, 0, t)", "x^2*(t - 1 + exp(-t))"),
        ("integral(u/sqrt(outer(t) - t), t, 0, t)", "4/3*x^2*t^1.5"),
        ("integral(where(x < outer(x), u, 0), x)", "x^3*t/3"),
        ("integral((u - outer(u))^2, x)", "t^2*(1/5 - 2/3*x^2 + x^4)"),
        ("integral(integral(u, x), t, 0, t)", "t^2/6"),
        ("diff(integral(u*sin(outer(x)), x), x, t)", "cos(x)/3"),
        ("integral(u*exp(-((x - 0.5)/1e-4)^2), x)/sqrt(pi)", "1e-4*t/4"),
    ],
)
def test_an_integral_has_the_value_that_calculus_gives(text, expected):
    problem = strip()
    points = torch.tensor([[0.3, 0.7], [0.9, 2.0], [0.3, 1.1]], dtype=torch.float64)
    solution = Integrated(problem, Formula(problem, "x^2*t"))
    found = evaluate(problem, [problem.parse(text), problem.parse(expected)], points, solution)
    assert torch.allclose(found[:, 0], found[:, 1], rtol=1e-7, atol=0)


@given(st.floats(0.05, 1), st.floats(0, 0.9), st.integers(0, 5))
@settings(max_examples=25)
def test_weights_integrate_a_power_against_a_pole(end, steepness, degree):
    panels = np.linspace(0, 1, 5)
    with np.errstate(all="ignore"):
        weights = kernel_weights(
            lambda _, s: (end - s) ** -steepness, panels, 6, np.array([[0, end]])
        )
    beta = math.gamma(degree + 1) * math.gamma(1 - steepness) / math.gamma(degree + 2 - steepness)
    exact = beta * end ** (degree + 1 - steepness)
    assert weights[0] @ gauss(panels, 6)[0] ** degree == pytest.approx(exact, rel=1e-4)


def test_a_region_that_is_axisymmetric_goes_round_its_axis():
    problem = make_problem(
        fields="u",
        equations="lap(u) = 0",
        domain={"x": [0, 2], "y": [0, 1], "axisymmetric": True},
        conditions={"boundary": "u = y"},
        quantities={"total": "integral(u)"},
    )
    verdict = judge(problem, Formula(problem, "y"), Assessment(0.0))
    assert verdict.quantities["total"] == pytest.approx(2 * math.pi)


@pytest.mark.parametrize(
    ("term", "said"),
    [
        ("integral(u, x, 0)", "the forms are"),
        ("integral(u, y)", "no axis 'y'"),
        ("outer(x)*u", "only inside integral"),
        ("integral(u, t, t - 1, t)", "leave t = "),
        ("integral(u, x, 0, u)", "limits of an integral"),
        ("integral(sin(u - outer(u)), x)", "sum of products"),
        ("integral(u/abs(x - outer(x)), x)", "diverges"),
        ("integral(u*sqrt(x - outer(x)), x)", "NaN or infinite"),
        ("diff(integral(u, x, 0, x), x)", "a field of its own"),
        ("integral(u_n)", "no normals"),
    ],
)
def test_a_misused_integral_is_refused_with_its_cause(term, said):
    with pytest.raises(ProblemError, match=said):
        strip(term)


@pytest.mark.parametrize(
    ("constraint", "said"),
    [("u = 1", "only inside integral"), ("integral(u) = 1", "varies = "), (3, "in quotes")],
)
def test_a_misused_constraint_is_refused_with_its_cause(constraint, said):
    with pytest.raises(ProblemError, match=said):
        strip("q", unknowns={"q": 1}, constraints=constraint)


def test_the_structure_of_a_problem_is_seen_through_its_integrals():
    assert strip("integral(x*u)").is_linear
    assert not strip("u*integral(u)").is_linear
    assert not strip("integral(u^2)").is_linear
    assert strip("integral(u)").forms == {Form.INTEGRAL}
    assert not ties_all_times(strip("integral(u, t, t/2, t)"))
    assert ties_all_times(strip("integral(u, t, t, 2)"))
    assert not strip("integral", definitions={"integral": 1}).forms


def test_an_answer_is_doubted_if_it_misses_a_constraint_or_an_equation_with_an_integral():
    def reasons(equation, formula):
        problem = make_problem(
            fields="u",
            equations=equation,
            constraints="integral(u) = 2",
            domain={"x": [0, 1]},
            conditions={"boundary": "u_n = 0"},
        )
        verdict = judge(problem, Formula(problem, formula), Assessment(0.0))
        return "" if verdict.trusted else verdict.reasons[0]

    assert reasons("-u_xx = pi^2*cos(pi*x)", "2 + cos(pi*x)") == ""
    assert "misses the constraint" in reasons("-u_xx = pi^2*cos(pi*x)", "2.2 + cos(pi*x)")
    assert reasons("u_xx = u - 2*integral(u*x)", "2") == ""
    assert "taken afresh" in reasons("u_xx = u - 3*integral(u*x)", "2")


def _grown(parts):
    forms = ["({}+{})", "{}*{}", "{}/({})", "sin({}-{})", "where({}<1,{},0)", "[{},{}]"]
    forms += ["integral({})*{}", "integral({},{})", "integral({},x,{},1)", "integral({},t,0,{})"]
    forms += ["outer({})*{}", "diff({},x)+{}"]
    return st.builds(str.format, st.sampled_from(forms), parts, parts)


TERMS = st.recursive(st.sampled_from(["u", "u_x", "x", "t", "q", "0", "2"]), _grown, max_leaves=5)


@given(TERMS, st.booleans())
@settings(max_examples=60)
def test_any_text_gives_a_problem_with_no_outer_left_or_is_refused(term, as_constraint):
    keys = {"constraints": f"{term} = 1"} if as_constraint else {}
    with contextlib.suppress(ProblemError):
        problem = strip("q" if as_constraint else f"q + {term}", unknowns={"q": 1}, **keys)
        names = {s.name for each in problem.residuals for s in each.atoms(sympy.Symbol)}
        assert not any(name.startswith("outer") for name in names)
