"""Conditions at the last time."""

import pytest
import torch

from pde_core import Form, ProblemError, Stream, evaluate, make_problem, partial
from pde_core.language.quantities import read_quantities
from pde_core.reversal import reversed_in_time, runs_backwards
from pde_core.runtime.mirrors import mirrored, mirrored_points, mirrored_text
from pde_core.verdict.kinks import false_kinks, stays_smooth

VALUE = {
    "fields": "V",
    "equations": "V_t + diff(t*V_x, x) = g",
    "definitions": {"W": "t^2*x^2", "g": "W_t + t*W_xx"},
    "domain": {"x": (0, 1), "t": (1, 3)},
    "conditions": {"final": "V = W", "boundary": "V_t = W_t"},
}


class Answer:
    """V = t² x²"""

    cells, times = (8,), (1.0, 2.5, 3.0)

    def partials(self, points, wanted):
        x, t = points.T
        known = {"": t**2 * x**2, "t": 2 * t * x**2, "xx": 2 * t**2}
        return {symbol: known[symbol.axes] for symbol in wanted}


def test_the_mirrored_answer_solves_the_reversed_problem():
    problem, answer = reversed_in_time(make_problem(VALUE)), mirrored(Answer())
    places = [problem.domain.interior(16, Stream(0))]
    places += [condition.place.sample(16, Stream(0))[0] for condition in problem.conditions]
    for residual, points in zip(problem.residuals, places, strict=True):
        assert evaluate(problem, [residual], points, answer).abs().max() < 1e-12
    assert answer.times == (-3.0, -2.5, -1.0)
    assert problem.conditions[0].place.initial


def test_expressions_and_quantities_keep_the_file_s_time():
    asked = {"a": {"mean": "t*V_t", "at": {"t": 1.5}}, "b": {"mean": "V"}}
    problem = make_problem(VALUE, quantities=asked)
    ours, theirs = read_quantities(problem), read_quantities(forwards := reversed_in_time(problem))
    assert [each.at["t"] for each in theirs.values()] == [-1.5, -3]
    points = problem.domain.interior(4, Stream(0))
    assert torch.equal(
        evaluate(problem, [ours["a"].expression], points, Answer()),
        evaluate(forwards, [theirs["a"].expression], mirrored_points(points), mirrored(Answer())),
    )
    assert mirrored_text("near t = 2.5. At t = ...") == "near t = -2.5. At t = ..."
    assert mirrored_text("'u_t = 2' at t = -1.5e-05, t = 0.") == "'u_t = 2' at t = 1.5e-05, t = 0."


def test_only_a_problem_with_no_start_is_reversed():
    control = make_problem(
        fields=["y", "p"],
        equations=["y_t = -p", "p_t = -y"],
        domain={"t": (0, 1)},
        conditions={"initial": "y = 1", "final": "p = 0"},
    )
    assert control.forms == {Form.BOTH_ENDS, Form.FINAL}
    assert not runs_backwards(control)
    assert runs_backwards(make_problem(VALUE, conditions={"final": None, "at t = 3": "V = W"}))


@pytest.mark.parametrize(("sign", "count"), [(1, 1), (-1, 0)])
def test_a_kink_that_characteristics_leave_is_doubted(sign, count):
    class Wedge:
        """±|x − 0.3|, moving so that it meets the equation on either side."""

        def partials(self, points, wanted):
            known = {"x": sign * (points[:, 0] - 0.3).sign(), "t": 0 * points[:, 0] + 0.5}
            return {symbol: known[symbol.axes] for symbol in wanted}

    problem = reversed_in_time(make_problem(VALUE, equations="V_t = V_x^2/2"))
    assert len(false_kinks(problem, mirrored(Wedge()))) == count


@pytest.mark.parametrize(("cost", "smooth"), [("x^2", True), ("-x^2", False), ("abs(x)", False)])
def test_a_value_function_stays_smooth_if_its_cost_is_smooth_and_convex(cost, smooth):
    problem = make_problem(VALUE, equations="V_t = V_x^2/2", conditions={"final": f"V = {cost}"})
    assert stays_smooth(reversed_in_time(problem)) == smooth


def test_a_shape_called_final_stays_a_shape():
    problem = make_problem(
        fields="u",
        equations="u_t = u_xx",
        domain={"x": (0, 3), "t": (0, 1), "region": "box - final"},
        shapes={"final": {"x": (2, 3)}},
        conditions={"initial, boundary": "u = 0", "final": "u = t"},
    )
    assert not problem.forms
    assert problem.conditions[-1].residual.has(partial("u"))


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"equations": "V_t = V_xx"}, "diffuses forwards in time"),
        ({"equations": "V_tt = V_xx"}, "conditions.final: a condition on V_t is missing"),
        ({"conditions": {"t_max": "V = 0"}}, "`initial` and `final`"),
        ({"conditions": {"final": "V_n = 0"}}, "no normal"),
        ({"conditions": {"final": "V = log(x - 2)"}}, "infinite at x = .*, t = 3"),
    ],
)
def test_a_misuse_is_named(keys, message):
    with pytest.raises(ProblemError, match=message):
        make_problem(VALUE, **keys)
