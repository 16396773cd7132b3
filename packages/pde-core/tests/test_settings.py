"""Settings tables are checked, and nothing in them is coerced."""

import re
from typing import Literal

import attrs
import pytest
from hypothesis import given
from hypothesis import strategies as st

from pde_core.errors import ProblemError
from pde_core.runtime.settings import as_table, between, read_settings, setting


@attrs.frozen
class Example:
    count: int = setting(1, "", between(1))
    rate: float | None = setting(None, "")
    flag: bool = setting(False, "")
    kinds: tuple[Literal["adam", "soap"], ...] = setting((), "")
    cells: tuple[int, ...] | int | str | None = setting(None, "")
    weights: dict[str, tuple[float, ...] | float] | None = setting(None, "")


numbers = st.floats(-1e9, 1e9)


@given(
    st.builds(
        Example,
        count=st.integers(1, 9),
        rate=st.none() | numbers,
        flag=st.booleans(),
        kinds=st.lists(st.sampled_from(["adam", "soap"])).map(tuple),
        cells=st.text() | st.integers(0, 9) | st.tuples(st.integers(0, 9)),
        weights=st.dictionaries(st.text(), numbers | st.tuples(numbers)),
    )
)
def test_settings_come_back_from_their_table(settings):
    assert read_settings(Example, "table", as_table(settings)) == settings


@pytest.mark.parametrize(
    ("key", "value", "message"),
    [
        ("count", 1.5, "table.count: 1.5 must be a whole number"),
        ("count", True, "True must be a whole number"),
        ("count", 0, "[table]: 'count' must be at least 1, not 0"),
        ("rate", "1", "'1' must be a finite number"),
        ("rate", float("nan"), "nan must be a finite number"),
        ("flag", "no", "'no' must be true or false"),
        ("kinds", "adam", "'adam' must be a list"),
        ("kinds", ["sgd"], "'sgd' is not one of adam, soap"),
        ("cells", [1, "2"], "'2' must be a whole number"),
        ("weights", [1], "[1] must be a table"),
        ("weights", {"a": [True]}, "True must be a finite number"),
        ("cont", 1, "unknown key 'table.cont'. Did you mean 'count'?"),
    ],
)
def test_a_value_of_the_wrong_kind_is_refused_by_name(key, value, message):
    with pytest.raises(ProblemError, match=re.escape(message)):
        read_settings(Example, "table", {key: value})
