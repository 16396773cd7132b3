"""Reading `[eigen]`: one copy of the problem for each mode, and what is refused."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from pde_core import ProblemError, make_problem
from pde_core.symbols import partial, partials, variable

STRING = {
    "fields": ["w"],
    "equations": ["w_xx + k^2*w = 0"],
    "domain": {"x": [0, 1]},
    "conditions": {"boundary": "w = 0"},
    "eigen": {"value": "k", "count": 2},
}


def test_each_mode_has_its_own_fields_value_definitions_and_quantities():
    problem = make_problem(
        STRING,
        definitions={"slope": "w_x", "strain": "1e-3*slope^2", "c": 340},
        quantities={"energy": {"integral": "strain"}, "f": "c*k/(2*pi)", "ratio": "f_2/f_1"},
    )
    assert problem.fields == ("w_1", "w_2")
    assert list(problem.quantities) == ["energy_1", "energy_2", "f_1", "f_2", "ratio"]
    assert problem.parse("strain_2") == problem.parse("1e-3*diff(w_2, x)^2")
    second = problem.equations[1].residual
    assert partials(second) == [partial("w_2"), partial("w_2", "xx")]
    assert second.has(variable("k_2")) and not second.has(variable("k_1"))


@pytest.mark.parametrize(
    ("term", "power"), [("k", 1), ("(2*pi*k/3)^2", 2), ("k^4", 4), ("1/k", -1)]
)
def test_the_single_mode_is_linear_in_a_power_of_the_value(term, power):
    eigen = make_problem(STRING, equations=[f"w_xx + {term}*w = 0"], eigen={"near": 1}).eigen
    slope = eigen.one.equations[0].residual.diff(variable("k"))
    assert eigen.power == power
    assert slope.free_symbols == {partial("w")}


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"equations": ["w_xx + k*w = 1"]}, "no field in it"),
        ({"conditions": {"boundary": "w = 1"}}, "no field in it"),
        ({"equations": ["w_xx + k*sin(w) = 0"]}, "linear in the fields"),
        ({"equations": ["w_xx + (k + k^2)*w = 0"]}, "one power alone"),
        ({"equations": ["w_xx + exp(k)*w = 0"]}, "one power alone"),
        ({"equations": ["w_xx + w/k = 0"]}, "guess above 0"),
        ({"equations": ["w_xx + w = 0"]}, "appears in no equation"),
        ({"domain": {"t": [0, 1]}}, "no time"),
        ({"definitions": {"k": 3}}, r"take it out of \[definitions\]"),
        ({"definitions": {"w_2": 3}}, "'w_2' is kept for 'w'"),
        ({"exact": {"w": "sin(pi*x)"}}, "`exact`"),
        ({"eigen": {"count": 0}}, "1 or more"),
        ({"eigen": {"count": 10**9}}, "the limit is 64"),
        ({"eigen": {"near": -1}}, "above 0"),
        ({"eigen": {"cuont": 3}}, "count"),
    ],
)
def test_a_misuse_is_named(change, message):
    with pytest.raises(ProblemError, match=message):
        make_problem(STRING, **change)


ANYTHING = st.one_of(
    st.integers(-2, 70),
    st.floats(),
    st.booleans(),
    st.sampled_from(["k", "w", "x", "pi", "k_1", "2*pi", "1/0", ""]),
    st.text(max_size=4),
    st.lists(st.integers(), max_size=2),
)


@given(st.dictionaries(st.sampled_from(["value", "count", "near"]), ANYTHING))
def test_any_table_is_read_or_refused(table):
    try:
        problem = make_problem(STRING, eigen=table)
    except ProblemError as refusal:
        assert str(refusal)
    else:
        assert len(problem.fields) == problem.eigen.count == table.get("count", 2)
