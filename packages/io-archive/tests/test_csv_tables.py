import contextlib
import re

import numpy as np
import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st
from hypothesis.extra.numpy import array_shapes, arrays

from io_archive.errors import FormatError
from io_archive.tables import csv_header, csv_rows, read_csv

COMSOL = """\
% Model:              rod.mph
% Version:            COMSOL 6.1.0.252
% Date:               Jan 5 2024, 10:21
% Dimension:          1
% Nodes:              2
% Expressions:        1
% Description:        Dependent variable u
% Length unit:        m
"""
FORMS = {
    "clean": "x,u\n0.25,1500.5\n-1,2e-3\n",
    "windows": "\ufeffx,u\r\n0.25,1500.5\r\n-1,2e-3\r\n",
    "old mac": "x,u\r0.25,1500.5\r-1,2e-3",
    "decimal commas": "sep=;\nx;u\n0,25;1500,5\n-1;2,0E-03\n",
    "semicolons and points": "x;u\n0.25;1500.5\n-1;0.002\n",
    "grouped": "x;u\n0,25;1.500,5\n−1;0,002\n",
    "quoted": '"x","u"\n"0.25","1,500.5"\n"-1","0.002"\n',
    "quoted decimal commas": 'x,u\n"0,25","1500,5"\n-1,"0,002"\n',
    "tabs": "x\tu\n0,25\t1500,5\n-1\t0,002\n",
    "numpy": "# x u\n  0.25   1500.5\n -1.0    2D-3\n",
    "percent": "% x u note\n0.25 1500.5 a\n% a remark\n-1 0.002 b\n",
    "slashes": "//x,u\n0.25,1500.5\n-1,0.002\n",
    "comsol text": COMSOL + "% X      u (W/(m*K)) @ t=0\n0.25     1500.5\n-1     0.002\n",
    "comsol csv": re.sub(": +", ",", COMSOL) + "% X,u (m/s) @ t=0\n0.25,1500.5\n-1,0.002\n",
    "units with blanks": "u [W / m K] x (m)\n1500.5 0.25\n0.002 -1\n",
    "header case, spaces and units": " X [m] , U (m/s) \n0.25, 1500.5\n-1, 0.002\n",
    "a row of units": "x,u\n[m],1/s\n0.25,1500.5\n-1,0.002\n",
    "blank rows": "\n,\nx,u,\n\n0.25,1500.5,\n,,\n-1,0.002,\n\n",
    "titles": "Probes, second run\nRe,100\n\nx,u\n0.25,1500.5\n-1,0.002\n\nMeasured in May\n",
    "extra columns": ',probe,u,date,x\n0,"a, b",1500.5,1.2.2024,0.25\n1,7,0.002,,-1\n',
    "a text column": 'probe,x,u\n"a, b",0.25,1500.5\nc,-1,0.002\n',
    "joined files": "x,u\n0.25,1500.5\n# second half\nx,u\n-1,0.002\n",
}


@pytest.mark.parametrize("text", FORMS.values(), ids=list(FORMS))
def test_every_form_gives_the_same_numbers(text):
    table = read_csv(text.encode(), ["x", "u"])
    assert {name: list(column) for name, column in table.items()} == {
        "x": [0.25, -1],
        "u": [1500.5, 0.002],
    }


def test_one_column_may_have_decimal_commas():
    assert list(read_csv(b"x\n0,5\n1,25\n", ["x"])["x"]) == [0.5, 1.25]


def test_a_measurement_may_be_missing_but_its_place_may_not():
    table = read_csv(b"x,u,v\n1,,2\n3,4,\n", ["x", "u", "v"], gaps=["u", "v"])
    np.testing.assert_equal(table, {"x": [1, 3], "u": [np.nan, 4], "v": [2, np.nan]})
    with pytest.raises(FormatError, match="'x', line 3"):
        read_csv(b"x,u\n1,2\n,4\n", ["x", "u"], gaps=["u"])


def test_temperature_and_time_are_told_apart():
    table = read_csv(b"X,T,t\n1,300,2\n", ["x", "t", "T"])
    assert table == {"x": 1, "T": 300, "t": 2}


@pytest.mark.parametrize("title", ["", "NACA 0012\n", "wing\n"])
def test_a_file_without_a_header_loses_no_row(title):
    table = read_csv(f"{title}1.0 0.0\n0.5 0.1\n".encode(), ["x", "y"])
    assert np.stack([table["column 1"], table["column 2"]]).tolist() == [[1, 0.5], [0, 0.1]]


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("", "no rows of numbers"),
        ("x,u\n", "no rows of numbers"),
        ("x,u\n1,2\n3,\n", "'u', line 3: the cell is empty"),
        ("x,u\n1,2\n3,nan\n", "'u', line 3: 'nan'"),
        ("x,u\n1,2\n3,1e999\n", "'u', line 3: '1e999'"),
        ("x,u\n1,2\n#N/A,4\n5,6\n", "'x', line 3: '#N/A'"),
        ("x,u\n1,2\nTotal,2\n", "'x', line 3: 'Total'"),
        ("x\n1\nabc\n", "line 3: 'abc'"),
        ("x,k\n1,2\n3,4o\n", "'k', line 3: '4o'"),
        ("x,u\n0,5,1,5\n", "line 2 has 4 cells"),
        ('x,u\n1,"1,234"\n', "decimals or thousands"),
        ("x;u\n1;1.234\n", "decimals or thousands"),
        ("x;u\n1;0,5\n2;0.5\n", "one decimal mark"),
        ("x heat flux u q\n1 2 3 4\n", "5 names, but the rows have 4"),
        ("% x u @ t=0 u @ t=1\n1 2 3\n", "two columns are named 'u'"),
        ("x,u,u\n1,2,3\n", "two columns are named 'u'"),
    ],
)
def test_what_cannot_be_read_for_certain_is_refused_with_the_cause(text, cause):
    with pytest.raises(FormatError, match=cause):
        read_csv(text.encode(), ["x", "u"])


@settings(max_examples=300)
@given(st.text('xu012.,;e-"#\t \n\r\0[]', max_size=30))
@example('x\n"' + "1" * 200_000)
def test_any_text_gives_finite_columns_or_a_refusal(text):
    with contextlib.suppress(FormatError):
        columns = read_csv(text.encode(), ["x", "u"]).values()
        assert all(len(column) and np.isfinite(column).all() for column in columns)


finite = st.floats(allow_nan=False, allow_infinity=False)


@given(arrays(np.float64, array_shapes(min_dims=2, max_dims=2), elements=finite))
def test_written_numbers_read_back_exactly(values):
    names = [f"a{index}" for index in range(values.shape[1])]
    table = read_csv(csv_header(names) + csv_rows(values), names)
    assert np.stack(list(table.values()), axis=1).tobytes() == values.tobytes()


def test_names_stay_text_in_a_spreadsheet():
    assert csv_header(["-u_x", "max(u, v)"]) == b'\'-u_x,"max(u, v)"\n'
