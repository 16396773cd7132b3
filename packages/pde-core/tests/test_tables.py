import tomllib

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from pde_core.errors import ProblemError
from pde_core.formulas import evaluate
from pde_core.problem import make_problem, read_problem
from pde_core.verdict.table_ranges import beyond_tables

PLANE = """
fields = ["u"]
equations = ["lap(u) = k"]
tables = { k = "k.csv" }
domain = { x = [0, 2], y = [0, 1] }
conditions = { boundary = "u = 0" }
"""


class Columns(dict):
    def table(self, name):
        return self


def lattice(rows=slice(None)):
    x, y = (a.ravel()[rows] for a in np.meshgrid([0, 0.2, 0.7, 1, 1.5], [0, 0.1, 0.5, 1.0]))
    return Columns(k=x**3 * y - y**2, y=y, x=x)


def test_a_table_of_two_arguments_holds_a_cubic_and_its_slopes_and_is_constant_beyond():
    problem = read_problem(PLANE, loader=lattice())
    points = torch.tensor([[0.3, 0.8], [1.2, 0.05], [1.9, 0.4]], dtype=torch.float64)
    found = evaluate(problem, [*map(problem.parse, ["k", "k_x", "k_xy"])], points)
    x, y, within = points[:, 0].clamp(max=1.5), points[:, 1], points[:, 0] < 1.5
    expected = [x**3 * y - y**2, 3 * x**2 * y * within, 3 * x**2 * within]
    torch.testing.assert_close(found, torch.stack(expected, 1))


def test_a_table_with_a_gap_in_its_lattice_is_refused():
    with pytest.raises(ProblemError, match="one value per combination of y, x"):
        read_problem(PLANE, loader=lattice(slice(1, None)))


def test_a_thin_exponential_layer_does_not_overflow():
    problem = read_problem(PLANE, loader=lattice())
    points = torch.tensor([[2, 0], [1.999, 0]], dtype=torch.float64)
    layers = [problem.parse(f"diff(exp({sign}(x - 2)/1e-3), x)") for sign in "+-"]
    expected = 1e3 * torch.tensor([[1, -1], [1 / np.e, -np.e]], dtype=torch.float64)
    torch.testing.assert_close(evaluate(problem, layers, points), expected)


class Ramp:
    """u = top · x"""

    def __init__(self, top):
        self.top, self.variables = top, {}

    def partials(self, points, wanted):
        return dict.fromkeys(wanted, self.top * points[:, 0])


@pytest.mark.parametrize(
    ("argument", "top", "change", "doubted"),
    [
        ("u", 0.5, {}, False),
        ("u", 0.52, {}, False),
        ("u", 2, {}, True),
        ("u", -1, {}, True),
        ("u", 2, {"tables.k": '{ file = "k.csv", beyond = "constant" }'}, False),
        ("x", 0, {}, True),
        ("x", 0, {"equations": "lap(u) = where(x < 1, k, 0)"}, False),
        ("x", 0, {"equations": "lap(u) = 0", "conditions.x_min": "u = k"}, False),
        ("x", 0, {"equations": "lap(u) = 0", "conditions.x_max": "u = k"}, True),
        ("x", 0, {"equations": "lap(u) = 0", "quantities.q": '{value="k", at=[1, 1]}'}, False),
        ("x", 0, {"equations": "lap(u) = 0", "quantities.q": '{mean="k_x"}'}, True),
    ],
)
def test_a_table_read_well_beyond_its_range_is_doubted(argument, top, change, doubted):
    columns = Columns({argument: np.array([0, 0.5, 1]), "k": np.array([1.0, 2, 4])})
    doubts = beyond_tables(read_problem(PLANE, change, columns), Ramp(top))
    assert [f"covers {argument} from 0 to 1" in doubt for doubt in doubts] == [True] * doubted


def on_a_lattice(function, count, **options):
    """A table of `function` with `count` ticks each way, and the function, between the ticks."""
    x = np.linspace(0, 1, count)
    table = {"x": x, "y": x, "k": function(*np.meshgrid(x, x, indexing="ij")), **options}
    problem = make_problem(tomllib.loads(PLANE), tables={"k": table})
    points = torch.rand(4096, 2, dtype=torch.float64, generator=torch.Generator().manual_seed(0))
    found = evaluate(problem, [problem.parse("k")], points)[:, 0].numpy()
    return found, function(*points.numpy().T)


@settings(max_examples=20, deadline=None)
@given(st.floats(0.1, 0.9), st.integers(3, 15), st.floats(-1, 1), st.booleans())
def test_a_jump_in_a_table_does_not_ring(place, count, tilt, round_):
    def conductivity(x, y):
        return 2 + tilt * x + 100 * ((np.hypot(x, y) if round_ else x) > place)

    found = on_a_lattice(conductivity, count)[0]
    assert found.min() > 0.99 and found.max() < 103.01


def test_a_smooth_table_keeps_the_accuracy_of_a_spline():
    def hills(x, y):
        return np.sin(7 * x + 0.3) * np.cos(5 * y + 1)

    limited, true = on_a_lattice(hills, 41)
    plain = on_a_lattice(hills, 41, overshoot=True)[0]
    assert np.abs(limited - true).max() < 2 * np.abs(plain - true).max() < 1e-4
    assert on_a_lattice(lambda x, _: 1.0 * (x > 0.5), 8, overshoot=True)[0].min() < -0.05
