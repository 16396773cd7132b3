"""A problem from Python values means what the same problem from files does."""

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from pde_core import ProblemError, evaluate, make_problem

PLATE = {
    "fields": ["u"],
    "equations": ["lap(u) = 0"],
    "domain": {"x": (0, 1), "y": np.array([0, 1])},
    "conditions": {"boundary": "u = 0"},
}


@settings(max_examples=10, deadline=None)
@given(st.integers(2, 4), st.integers(2, 4), st.sampled_from([np.array, torch.tensor, list]))
def test_a_lattice_with_its_axes_is_the_table_of_its_rows(across, up, kind):
    x, y = np.linspace(0, 1, across), np.linspace(0, 1, up)
    columns = {"x": x, "y": y, "k": x[:, None] + 10 * y}
    table = {name: kind(values.tolist()) for name, values in columns.items()}
    problem = make_problem(PLATE, tables={"k": {**table, "beyond": "constant"}})
    point = torch.tensor([[0.3, 0.7]], dtype=torch.float64)
    assert evaluate(problem, [problem.parse("k")], point).item() == pytest.approx(7.3)


def test_keywords_add_to_the_tables_of_a_dict_and_leave_it_as_it_was():
    corners = torch.tensor([[0.2, 0.2], [0.8, 0.2], [0.2, 0.7]], requires_grad=True)
    problem = make_problem(
        PLATE,
        domain={"region": "box - hole"},
        shapes={"hole": {"polygon": corners}},
        data=[{"x": [0.1, 0.9], "y": 0.1, "u": [1, np.nan]}, {"x": 0.9, "y": 0.9, "u": 2}],
        training={"points_file": {"x": [0.1], "y": [0.9]}, "seed": None},
    )
    assert problem.domain.volume == pytest.approx(0.85) and "region" not in PLATE["domain"]
    assert problem.data[0].values.tolist() == [1, 2] and problem.points.tolist() == [[0.1, 0.9]]


@pytest.mark.parametrize(
    ("keys", "cause"),
    [
        ({"data": {"x": [0, 1], "y": [0, 1], "u": [1, 2, 3]}}, r"data\.1: .*u \(3,\)"),
        ({"data": {"x": ["a"]}}, "data.1: x: give an array of real numbers"),
        ({"data": {"x": [1j]}}, "real numbers"),
        ({"tables": {"k": "k.csv"}}, "the name of a file"),
        ({"shapes": {"a": {"polygon": np.zeros((2, 5))}}}, r"shape \(n, 2\)"),
        ({"definitions": {"k": np.sin}}, "definitions: k: a ufunc is no"),
        ({"equation": "u = 0"}, "Did you mean 'equations'"),
    ],
)
def test_a_bad_value_is_refused_by_its_key(keys, cause):
    with pytest.raises(ProblemError, match=cause):
        make_problem(PLATE, **keys)
