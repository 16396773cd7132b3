"""Coordinates under any name, and up to ten of them."""

import contextlib
import math

import pytest
import sympy
from hypothesis import given, settings
from hypothesis import strategies as st

from pde_core import Assessment, Companion, ProblemError, evaluate, judge, make_problem, partial
from pde_core.language.notation import as_text
from pde_core.symbols import differentiate

NAMES = ["r", "z", "x", "age", "x1", "x10", "θ", "S", "e", "radius", "q_1", "nu"]


def plate(a, b):
    return make_problem(
        fields="u",
        equations=f"u_t = lap(u) + {a}*u_{a}{b} - diff(u, {b})",
        domain={a: (1, 2), b: (0, 3), "t": (0, 1), "periodic": [b], "region": "box - slot"},
        shapes={"slot": {b: (1, 2), a: (1.4, 1.6)}},
        conditions={"initial": f"u = {b}", f"{a}_min": f"u_n = n{a}", "boundary": "u = 0"},
    )


@settings(max_examples=12)
@given(st.lists(st.sampled_from(NAMES), min_size=2, max_size=2, unique=True))
def test_names_change_nothing_but_the_spelling(names):
    if names == ["z", "x"]:  # these keep the order x, y, z
        return
    if names == ["x", "z"]:
        names = ["x", "y"]
    named, plain = plate(*names), plate("x", "y")
    assert named.residuals == plain.residuals
    assert named.domain.periodic == {"y"}
    assert named.domain.volume == pytest.approx(2.8)
    assert [*named.domain.names.values()] == [*names, "t"]
    written = as_text(named.equations[0].residual, 200, named.domain.names)
    assert named.parse(written) == named.equations[0].residual


def test_x_y_and_z_keep_their_order_whatever_the_file_s():
    keys = {"fields": "u", "equations": "lap(u) = 0", "conditions": {"boundary": "u = z"}}
    assert make_problem(keys, domain={"z": (0, 1), "x": (0, 2)}).coordinates == ("x", "z")


ROD = {
    "fields": "u",
    "equations": "lap(u) = 1",
    "domain": {"r": (0, 1), "z": (0, 2)},
    "conditions": {"r_max": "u = 0"},
}


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({}, "r_min, z_min, z_max has no condition"),
        ({"conditions": {"x_min": "u = 0"}}, "no place 'x_min'"),
        ({"equations": "u_xx = 1"}, "no such axis"),
        ({"equations": "lap(u) = y"}, "'y' is not a coordinate"),
        ({"equations": "lap(u) = log(r - 2)"}, "infinite at r = .*, z = "),
        ({"definitions": {"r": 1}}, "already named in domain"),
        ({"domain": {"n": (0, 1)}}, "kept for the normal"),
        ({"domain": {"rr": (0, 1)}, "equations": "u_rr = 0"}, "two ways"),
        ({"domain": {"time": (0, 1)}, "conditions": {"initial": "u = 0"}}, "only `t` is time"),
        ({"domain": {"r": None, "rho": (0, 1), "axisymmetric": True}}, "radius first"),
        ({"domain": {f"q{k}": (0, 1) for k in range(9)}}, "limit is 10"),
        ({"domain": {"region": "a"}, "shapes": {"a": {"x": (0, 1), "y": (0, 1)}}}, "key 'x'"),
    ],
)
def test_a_mistake_is_told_in_the_file_s_names(keys, message):
    with pytest.raises(ProblemError, match=message):
        make_problem(ROD, **keys)


@given(st.lists(st.text("ur_nxt1 ", max_size=3), max_size=3), st.text("ur_nxt1", max_size=6))
def test_any_names_and_subscripts_are_read_or_refused(names, suffix):
    with contextlib.suppress(ProblemError):
        domain = {**dict.fromkeys(names, (0, 1)), "t": (0, 1)}
        conditions = {"initial": "w = 0"}
        problem = make_problem(
            fields="w", equations=f"w_t = w_{suffix}", domain=domain, conditions=conditions
        )
        assert set(problem.domain.names.values()) == set(domain)


class Formula:
    def __init__(self, problem, text):
        self.problem, self.formula = problem, problem.parse(text)

    def partials(self, points, wanted):
        def derivative(axes):
            return differentiate(derivative(axes[1:]), axes[0]) if axes else self.formula

        formulas = {symbol: sympy.S.One * derivative(symbol.axes) for symbol in wanted}
        return {s: evaluate(self.problem, [f], points)[:, 0] for s, f in formulas.items()}


AXES = [f"x{k}" for k in range(1, 11)]
SQUARES = " + ".join(f"{axis}^2" for axis in AXES)


def verdict(answer, source="20", **quantities):
    problem = make_problem(
        fields="u",
        equations=f"lap(u) = {source}",
        domain=dict.fromkeys(AXES, (0, 2)),
        conditions={"boundary": f"u = {SQUARES}"},
        quantities=quantities,
    )
    solution = Formula(problem, answer)
    assert problem.parse("u_x10x1") == partial("u", "x0")
    return judge(problem, solution, Assessment(1e-6, companions=(Companion(solution),)))


def test_integrals_in_ten_dimensions_lie_within_their_bars():
    found = verdict(
        SQUARES,
        total={"integral": "exp(-u/4)"},
        flux={"integral": "u_n*x3", "over": "x7_max"},
        cut={"mean": "u", "at": {"x9": 2}},
        top={"max": "u"},
        slope={"min": "u_n + (x2 - 0.3)^2 + (x1 - x2)^2", "over": "x7_max"},
    )
    true = {"total": (math.pi**0.5 * math.erf(1)) ** 10, "flux": 4 * 2**9, "cut": 16}
    true |= {"top": 40, "slope": 4}
    assert found.trusted
    for name, value in true.items():
        assert abs(found.quantities[name] - value) <= found.quantity_errors[name] < 5e-3 * value


def test_a_wrong_balance_and_a_speck_are_doubted_in_ten_dimensions():
    assert "out of balance" in verdict(SQUARES, source="22").reasons[0]
    bump = " + ".join(f"({axis} - 0.7)^2" for axis in AXES)
    assert "narrow features" in verdict(SQUARES, source=f"20 + exp(-100*({bump}))").reasons[0]
