import math

import attrs
import pytest
from hypothesis import given
from hypothesis import strategies as st

from pde_core.formulas import evaluate
from pde_core.problem import read_problem
from pde_core.running import Assessment, Companion
from pde_core.terms import substituted
from pde_core.verdict.convergence import SAFETY, remaining_error
from pde_core.verdict.differences import error_against_exact
from pde_core.verdict.judgement import judge
from pde_core.verdict.quantities import measure

LINE, SQUARE = "x = [0, 1]", "x = [0, 1]\ny = [0, 1]"
sizes = st.floats(-15, 15).map(lambda exponent: 10**exponent)


@attrs.frozen
class Formula:
    """A solution that is written down."""

    problem: object
    texts: dict

    def partials(self, points, wanted):
        fields = {name: self.problem.parse(text) for name, text in self.texts.items()}
        values = [evaluate(self.problem, [substituted(s, fields)], points)[:, 0] for s in wanted]
        return dict(zip(wanted, values))


def stated(equations, domain, conditions, more="", fields=("u",)):
    return read_problem(
        f"fields = {list(fields)}\nequations = {equations.split('; ')}\n[domain]\n{domain}\n"
        f"[conditions]\n{conditions}\n{more}"
    )


def verdict(problem, answer, other=None):
    """On an answer whose method sees nothing wrong with it."""
    companion = Companion(Formula(problem, {"u": other or answer}))
    return judge(problem, Formula(problem, {"u": answer}), Assessment(0.0, companions=(companion,)))


@given(sizes, st.floats(-1e9, 1e9))
def test_an_error_depends_on_no_unit_offset_or_other_field(size, offset):
    exact = f'[exact]\nu = "{size}*({offset} + x)"\ns = "1e8*x"'
    problem = stated("u_xx = 0; s_xx = 0", LINE, 'boundary = ["u = 0", "s = 0"]', exact, "us")
    found = Formula(problem, {"u": f"{size}*({offset} + x + 0.01)", "s": "1e8*x"})
    assert error_against_exact(problem, found)["u"] == pytest.approx(0.01 * 12**0.5, rel=1e-3)


def test_a_shock_out_of_place_is_judged_by_how_far():
    conditions = 'initial = "u = where(x < 0.25, 1, 0)"\nx_min = "u = 1"'
    exact = '[exact]\nu = "where(x < 0.5, 1, 0)"'
    problem = stated("u_t + u*u_x = 0", f"{LINE}\nt = [0, 1]", conditions, exact)
    found = Formula(problem, {"u": "where(x < 0.51, 1, 0)"})
    assert error_against_exact(problem, found)["u"] == pytest.approx(0.02, rel=0.05)


@given(st.floats(0.2, 0.8), st.floats(-6, -1.5), sizes)
def test_quadrature_weighs_a_narrow_source(a, exponent, size):
    w = 10**exponent
    shapes = {
        f"exp(-((x - {a})^2 + (y - 0.4)^2)/{w}^2)": math.pi * w**2,
        f"where(hypot(x - {a}, y - 0.4) < {w}, 1, 0)": math.pi * w**2,
        f"where(abs(x - {a}) < {w}, 1, 0)": 2 * w,
    }
    for shape, area in shapes.items():
        quantity = f'[quantities]\nq = {{ integral = "{size}*{shape}" }}'
        problem = stated("lap(u) = 0", SQUARE, 'boundary = "u = 0"', quantity)
        assert measure(problem, Formula(problem, {}))["q"] == pytest.approx(size * area, rel=1e-2)


MISSED = {
    "misses 'u = 9'": ("lap(u) = 0", '"y_min where 0.3 < x < 0.30001" = "u = 9"\n'),
    "misses 'u_n = 1e5'": ("lap(u) = 0", '"y_min where 0.3 < x < 0.30001" = "u_n = 1e5"\n'),
    "out of balance": ("-lap(u) = where(hypot(x - 0.3, y - 0.4) < 1e-5, 1e9, 0)", ""),
}


@pytest.mark.parametrize("reason", MISSED)
def test_an_answer_that_missed_a_feature_is_doubted_and_one_with_none_to_miss_is_not(reason):
    equation, patch = MISSED[reason]
    walls = 'x_min = "u = 0"\nx_max = "u = 1"\nboundary = "u_n = 0"'
    assert verdict(stated("lap(u) = 0", SQUARE, walls), "x").trusted
    found = verdict(stated(equation, SQUARE, patch + walls), "x")
    assert not found.trusted and reason in found.reasons[0]


def test_an_answer_that_missed_a_pulse_is_doubted():
    problem = stated(
        "u_t = -u + where(0.3 < t < 0.30001, 1e4, 0)", "t = [0, 1]", 'initial = "u = 1"'
    )
    assert "out of balance" in verdict(problem, "exp(-t)").reasons[0]


@pytest.mark.parametrize(("wall", "trusted"), [("x_min", True), ("x_max", False)])
def test_transport_needs_its_condition_on_the_inflow(wall, trusted):
    conditions = f'initial = "u = sin(x)"\n{wall} = "u = sin(x - t)"'
    found = verdict(stated("u_t + u_x = 0", f"{LINE}\nt = [0, 1]", conditions), "sin(x - t)")
    assert found.trusted == trusted and (trusted or "missing on x_min" in found.reasons[0])


@pytest.mark.parametrize(
    ("walls", "trusted"), [("x_min, y_min", True), ("x_max, y_max", True), ("x_min", False)]
)
def test_steady_transport_needs_one_end_of_every_path(walls, trusted):
    problem = stated("u_x + u_y = 0", SQUARE, f'"{walls}" = "u = sin(x - y)"')
    assert verdict(problem, "sin(x - y)").trusted == trusted


@pytest.mark.parametrize(
    ("sides", "trusted"),
    [
        (["v = 0", "u_y = 0", "T_y = 0"], True),
        (["v = 0", "T_y = 0"], False),
        (["v = 0", "u_y = 0"], False),
    ],
)
def test_a_flow_needs_every_condition_on_a_wall_but_none_where_it_leaves(sides, trusted):
    equations = "u*u_x + v*u_y + p_x = lap(u); u*v_x + v*v_y + p_y = lap(v);"
    equations += " u_x + v_y = 0; u*T_x + v*T_y = lap(T)"
    walls = f'x_min = ["u = 1", "v = 0", "T = 1"]\nx_max = "p = 0"\nboundary = {sides}'
    problem = stated(equations, SQUARE, walls, fields="uvpT")
    stream = Formula(problem, {"u": "1", "v": "0", "p": "0", "T": "1"})
    assert judge(problem, stream, Assessment(0.0)).trusted == trusted


@pytest.mark.parametrize(("source", "trusted"), [(1, True), (1.001, False)])
def test_a_field_with_no_level_needs_sources_that_balance(source, trusted):
    problem = stated(f"-lap(u) = {source}", SQUARE, 'x_max = "u_n = -1"\nboundary = "u_n = 0"')
    found = verdict(problem, "-x^2/2")
    assert found.trusted == trusted and (trusted or "no steady state" in found.reasons[0])


@pytest.mark.parametrize(
    ("value", "shift", "trusted"),
    [("u", 4e-3, True), ("u", 6e-3, False), ("u - 0.5", 1e-5, True), ("u - 0.5", 1e-3, False)],
)
def test_a_quantity_passes_within_the_tolerance_or_as_a_zero(value, shift, trusted):
    quantity = f'[quantities]\nq = {{ value = "{value}", at = [0.5] }}'
    found = verdict(stated("u_xx = 0", LINE, 'boundary = "u = x"', quantity), "x", f"x + {shift}")
    assert found.trusted == trusted and found.quantity_errors["q"] == pytest.approx(shift)


@given(st.floats(0.4, 2), sizes, st.sampled_from([(1, 2, 4), (2, 3, 4), (3, 4, 6)]))
def test_richardsons_estimate_is_exact_for_a_power_law(order, size, resolutions):
    values = [size * (1 + resolution**-order) for resolution in resolutions]
    true = size * resolutions[-1] ** -order
    assert remaining_error(resolutions, values) == pytest.approx(SAFETY * true, rel=1e-2)


@given(sizes, st.integers(3, 7))
def test_a_logarithm_never_converges(size, levels):
    assert remaining_error([2**n for n in range(levels)], [size * n for n in range(levels)]) is None
