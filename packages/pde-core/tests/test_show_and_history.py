"""`show` and `history`: how they are read, and how they are judged."""

import contextlib
import functools

import attrs
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from pde_core import Assessment, Companion, Problem, ProblemError, evaluate, judge, make_problem
from pde_core.language.shown import read_shown
from pde_core.symbols import differentiate

ROD = {
    "fields": ["u"],
    "equations": ["u_t = u_xx"],
    "domain": {"x": [0, "pi"], "t": [0, 1]},
    "conditions": {"initial": "u = sin(x)", "boundary": "u = 0"},
    "definitions": {"q": "-u_x", "g": "grad(u)", "tensor": [["u"], ["u"]], "wall": "u_n"},
}
COOLING = "sin(x)*exp(-t)"


@attrs.frozen
class Formula:
    problem: Problem
    text: str

    def partials(self, points, wanted):
        u = self.problem.parse(self.text)
        formulas = {s: functools.reduce(differentiate, s.axes, u) for s in wanted}
        return {s: evaluate(self.problem, [e], points)[:, 0] for s, e in formulas.items()}


def judged(answer=COOLING, miss="0", **keys):
    """The verdict on `answer`, whose companion differs from it by `miss`."""
    problem = make_problem(ROD, **keys)
    companion = Companion(Formula(problem, f"{answer} + {miss}"))
    return judge(problem, Formula(problem, answer), Assessment(1e-6, companions=(companion,)))


def course(**entry):
    return entry | {"history": True}


def test_each_kind_of_quantity_follows_its_closed_form_and_ends_at_its_number():
    verdict = judged(
        quantities={
            "probe": course(value="u", at={"x": "pi/6"}),
            "heat": course(integral="u"),
            "top": course(max="u"),
            "loss": course(integral="-u_n", over="boundary"),
            "plain": {"mean": "u"},
            "share": "probe/heat",
            "other": "probe/plain",
        }
    )
    found = verdict.histories
    decay = np.exp(-found.times)
    expected = {"probe": decay / 2, "heat": 2 * decay, "top": decay, "loss": 2 * decay}
    assert verdict.trusted and found.values.keys() == {*expected, "share"}
    assert (found.times[0], found.times[-1]) == (0, 1) and (np.diff(found.times) > 0).all()
    for name, values in (expected | {"share": 0.25 + 0 * decay}).items():
        np.testing.assert_allclose(found.values[name], values, rtol=1e-7)
        assert found.values[name][-1] == pytest.approx(verdict.quantities[name], rel=1e-12)


def test_a_history_that_is_wrong_only_on_the_way_is_doubted():
    miss, probe = "0.05*sin(x)*sin(pi*t)^2", {"value": "u", "at": {"x": "pi/2"}}
    assert judged(miss=miss, quantities={"probe": probe}).trusted
    verdict = judged(miss=miss, quantities={"probe": course(**probe)})
    assert not verdict.trusted and "history of probe" in verdict.reasons[0]
    assert verdict.histories.errors["probe"].max() == pytest.approx(0.05)


def test_an_early_value_that_is_not_resolved_is_left_out_and_raises_no_doubt():
    probe = course(value="u", at={"x": "pi/2"})
    verdict = judged(miss="sin(x)*exp(-1e4*t)", quantities={"probe": probe})
    values = verdict.histories.values["probe"]
    assert verdict.trusted and np.isnan(values[0]) and not np.isnan(values[1:]).any()


@pytest.mark.parametrize("periods", [7, 100])
def test_a_history_has_times_enough_for_straight_lines_between_them(periods):
    text = f"cos({2 * periods}*pi*t)"
    found = judged(
        quantities={"wave": course(value=f"u*exp(t)*{text}", at={"x": "pi/2"})}
    ).histories
    times = np.linspace(0, 1, 9973)
    line = np.interp(times, found.times, found.values["wave"])
    assert abs(line - np.cos(2 * periods * np.pi * times)).max() < 0.1


def test_a_history_holds_a_pulse_between_its_equal_steps():
    pulse = "u*where(t > 0.5012 and t < 0.5013, 1, 0)"
    found = judged(quantities={"pulse": course(value=pulse, at={"x": "pi/2"})}).histories
    assert np.nanmax(found.values["pulse"]) == pytest.approx(np.exp(-0.5012), rel=1e-3)


def test_a_shown_slope_is_doubted_where_the_field_alone_would_pass():
    ripple = "1e-3*sin(100*x)"
    assert judged(miss=ripple).trusted
    verdict = judged(miss=ripple, show=["q"])
    # The mean of |cos| is 2/π, and that of exp(−t) is 1 − 1/e.
    assert verdict.shown_errors["q"] == pytest.approx(0.1 / (1 - np.exp(-1)), rel=0.05)
    assert not verdict.trusted and "q, in `show`" in verdict.reasons[0]


def test_what_is_zero_throughout_passes_and_what_is_no_number_does_not():
    assert judged(miss="1e-9*sin(3*x)", show=["u_xx + u"]).trusted
    assert "not a finite number" in judged(show=["sqrt(u - 0.5)"]).reasons[0]


def test_a_vector_is_shown_by_its_components_and_a_field_only_once():
    shown = read_shown(make_problem(ROD, show=["u", "g", "q", "q"]))
    assert [*shown.expressions] == ["g.x", "q"] and shown.vectors == {"g": ("g.x",)}
    assert shown.expressions["g.x"] == -shown.expressions["q"]


@pytest.mark.parametrize(
    ("keys", "cause"),
    [
        ({"show": ["tensors"]}, "Did you mean 'tensor'"),
        ({"show": ["tensor"]}, "this is a tensor"),
        ({"show": ["wall"]}, "only on a boundary"),
        ({"show": ["x"]}, "is a coordinate"),
        ({"show": True}, "list definitions in quotes"),
        ({"quantities": {"a": {"mean": "u", "history": "yes"}}}, "true or false"),
    ],
)
def test_a_misuse_is_named(keys, cause):
    with pytest.raises(ProblemError, match=cause):
        make_problem(ROD, **keys)


def test_a_steady_problem_has_no_history():
    steady = ROD | {"equations": ["u_xx = 1"], "domain": {"x": [0, 1]}}
    with pytest.raises(ProblemError, match="quantities.a: history: this problem is steady"):
        make_problem(steady, quantities={"a": course(mean="u")})


words = st.sampled_from([*"uqgxt()[],*-. ", "tensor", "wall", "grad", "_x", "jump", "1e999"])
entries = st.recursive(
    st.booleans() | st.integers() | st.lists(words, max_size=6).map("".join),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(words, inner, max_size=2),
    max_leaves=4,
)


@given(entries, st.booleans())
def test_any_entry_is_read_or_refused_with_a_message(entry, as_history):
    keys = {"quantities": {"a": {"mean": "u", "history": entry}}} if as_history else {"show": entry}
    with contextlib.suppress(ProblemError):
        make_problem(ROD, **keys)
