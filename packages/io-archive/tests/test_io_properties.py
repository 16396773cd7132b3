"""What is written reads back, however it is spelled; and units multiply."""

import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays

from io_archive import Frame, read_csv, read_series, read_stl, stl_text, to_si, write_series

finite = st.floats(allow_nan=False, allow_infinity=False)
FACTORS = {"mm": 1e-3, "min": 60, "kPa": 1e3, "g": 1e-3, "kW": 1e3, "s": 1}
units = st.sampled_from(sorted(FACTORS))


@given(arrays(float, st.tuples(st.integers(1, 4), st.just(3), st.just(3)), elements=finite))
def test_triangles_read_back_with_every_digit(triangles):
    assert np.array_equal(read_stl(stl_text(triangles)), triangles)


@settings(max_examples=10)
@given(
    st.lists(st.integers(2, 4), max_size=3), st.lists(finite, min_size=1, max_size=3, unique=True)
)
def test_a_series_on_any_lattice_reads_back_in_order_of_time(shape, times):
    random = np.random.default_rng(0)
    axes = [np.sort(random.random(count)) for count in shape]
    written = {time: {"p": random.random(shape)} for time in times}
    with tempfile.TemporaryDirectory() as folder:
        write_series(Path(folder, "a.pvd"), [Frame(time, axes, written[time]) for time in times])
        frames = list(read_series(Path(folder, "a.pvd")))
    assert [frame.time for frame in frames] == sorted(times)
    for frame in frames:
        np.testing.assert_equal((frame.axes, frame.fields), (axes, written[frame.time]))


@given(
    arrays(float, st.tuples(st.integers(1, 5), st.just(2)), elements=st.floats(-1e6, 1e6)),
    st.sampled_from([(",", "."), (";", "."), (";", ","), ("\t", ","), (" ", ".")]),
    st.sampled_from(["", "# ", "% "]),
    st.sampled_from(["\n", "\r\n"]),
)
def test_no_delimiter_or_mark_changes_a_number(values, marks, comment, ending):
    delimiter, decimal = marks
    rows = [delimiter.join(f"{v:.17e}".replace(".", decimal) for v in row) for row in values]
    columns = read_csv(ending.join([f"{comment}x{delimiter}T", *rows]).encode(), ["x", "T"])
    assert np.array_equal(np.column_stack([columns["x"], columns["T"]]), values)


@given(units, units, units, st.integers(1, 3))
def test_the_factor_of_a_product_is_the_product_of_the_factors(a, b, c, power):
    expected = FACTORS[a] * FACTORS[b] / FACTORS[c] ** power
    assert to_si(f"{a} {b}/{c}^{power}") == pytest.approx((expected, 0), rel=1e-9, abs=0)


def test_reading_a_table_loads_neither_torch_nor_vtk():
    script = "import sys; from io_archive import read_csv; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", script], text=True).split()
    assert "numpy" in loaded and not {"torch", "vtkmodules", "pint"} & {*loaded}
