"""The identities of calculus hold for the operators, the divergence form and the quantities."""

import numpy as np
import pytest
import sympy
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from pde_core import Formulas, Stream, evaluate, make_problem, partial
from pde_core.language.expressions import Scope
from pde_core.language.notation import as_text
from pde_core.symbols import differentiate
from pde_core.terms import divergence_form
from pde_core.verdict.quantities import amounts

SCOPE = Scope(("x", "y"), symbols={name: partial(name) for name in "uv"})


def grown(parts):
    forms = st.sampled_from(["({} + {})", "({} - 2*{})", "{}*{}", "sin({})*{}", "exp({})*{}"])
    return st.builds(str.format, forms, parts, parts)


formulas = st.recursive(st.sampled_from(["u", "v", "x", "y", "3"]), grown, max_leaves=4)
monomials = st.builds(
    "{}*{}*{}".format,
    st.integers(1, 5),
    st.sampled_from(["1", "u", "v", "u^2", "u*v", "x"]),
    st.sampled_from(["u", "u_x", "v_x", "u_y", "v_y", "u_xx"]),
)


def assert_equal(first, second, rtol=1e-9):
    """At random values of all their symbols."""
    function, generator = Formulas([first, second]), torch.Generator().manual_seed(0)
    values = {s: torch.rand(8, generator=generator).double() / 2 for s in function.symbols}
    torch.testing.assert_close(*function(values), rtol=rtol, atol=rtol)


@given(formulas, formulas)
def test_a_divergence_obeys_the_product_rule(a, b):
    assert_equal(
        SCOPE.expression(f"div({a}*grad({b}))"),
        SCOPE.expression(f"dot(grad({a}), grad({b})) + {a}*lap({b})"),
    )


@given(formulas)
def test_a_curl_has_no_divergence(a):
    assert_equal(SCOPE.expression(f"div([diff({a}, y), -diff({a}, x)])"), 0)


@given(formulas)
def test_an_expression_reads_back_from_its_text(a):
    expression = SCOPE.expression(f"diff({a}, x)")
    assert_equal(SCOPE.expression(as_text(expression, 4000)), expression, rtol=1e-4)


@given(st.lists(monomials, min_size=1, max_size=4).map(" + ".join))
def test_the_divergence_form_adds_up_to_its_expression(text):
    terms = divergence_form(SCOPE.written(text), ("x", "y"))
    assert_equal(sympy.Add(*(term.expanded for term in terms)), SCOPE.expression(text))


@given(st.integers(0, 3), st.integers(1, 3))
def test_the_slope_of_a_polynomial_flux_is_found_to_conserve(m, n):
    (term,) = divergence_form(SCOPE.expression(f"diff(u^{m}*v^{n}, x)"), ("x", "y"))
    assert term.axes == "x"
    assert_equal(term.factor * term.body, SCOPE.expression(f"u^{m}*v^{n}"))


class Known:
    """The field u of `problem` as a formula."""

    def __init__(self, problem, text):
        self.problem, self.formula = problem, problem.parse(text)

    def partials(self, points, wanted):
        values = {}
        for symbol in wanted:
            formula = self.formula
            for axis in symbol.axes:
                formula = differentiate(formula, axis)
            values[symbol] = evaluate(self.problem, [formula], points)[:, 0]
        return values


def plate(width=1.0, axisymmetric=False, **keys):
    domain = {"x": (0, width), "y": (0, 1), "axisymmetric": axisymmetric}
    stated = {"fields": ["u"], "equations": ["lap(u) = 1"], "conditions": {"boundary": "u = 0"}}
    return make_problem(stated, domain=domain, **keys)


@settings(max_examples=8)
@given(st.floats(0.1, 3), st.floats(0.5, 2), st.booleans())
def test_gausss_theorem_holds_in_a_plane_and_around_an_axis(width, rate, axisymmetric):
    quantities = {"out": {"integral": "u_n", "over": "boundary"}, "made": {"integral": "lap(u)"}}
    problem = plate(width, axisymmetric, quantities=quantities)
    found = amounts(problem, Known(problem, f"(1 + x^2)*exp({rate}*y)"))
    assert found["out"].value == pytest.approx(found["made"].value, rel=1e-6)


@settings(max_examples=10)
@given(st.lists(st.floats(0, 100), min_size=3, max_size=6).map(sorted))
def test_a_rising_table_rises_everywhere_and_passes_through_its_rows(values):
    knots = np.linspace(0, 1, len(values)) ** 2
    problem = plate(tables={"k": {"x": knots, "k": np.array(values)}})
    slopes = evaluate(problem, [problem.parse("k_x")], problem.domain.interior(200, Stream(0)))
    rows = evaluate(problem, [problem.parse("k")], torch.tensor(np.column_stack([knots, knots])))
    assert slopes.min() > -1e-9 and np.allclose(rows[:, 0], values)


@settings(max_examples=10)
@given(st.sampled_from(["", "u", "u^2"]), st.booleans(), st.integers(1, 2))
def test_a_problem_knows_its_kind(reaction, insulated, order):
    starts = ["u = x", "u_t = 0"][:order]
    problem = make_problem(
        fields=["u", "p"],
        equations=[f"u_{'t' * order} = u_xx + {reaction or 0}", "p_xx = u"],
        domain={"x": (0, 1), "t": (0, 1)},
        conditions={"initial": starts, "boundary": ["u = 0", "p_n = 0" if insulated else "p = 0"]},
    )
    assert problem.is_linear == (reaction != "u^2") and problem.flow is None
    assert problem.floating_fields == (("p",) if insulated else ())
    assert problem.time_orders == {"u": order, "p": 0}
