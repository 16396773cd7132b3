import math

import numpy as np
import pytest
import sympy
from hypothesis import given
from hypothesis import strategies as st

from pde_core.analysis.features import find_features
from pde_core.analysis.grading import AxisFeatures, Grading, Span
from pde_core.analysis.intervals import enclosure
from pde_core.language.expressions import Scope
from pde_core.problem import read_problem
from pde_core.symbols import coordinate

places = st.floats(0.15, 0.85)
widths = st.floats(-6, -2).map(lambda exponent: 10**exponent)


def heated(source, domain="x = [0, 1]", conditions='boundary = "u = 0"', left="-lap(u)", more=""):
    return read_problem(
        f'fields = ["u"]\nequations = ["{left} = {source}"]\n[domain]\n{domain}\n'
        f"[conditions]\n{conditions}\n{more}"
    )


def size_at(features, position):
    return float(Grading(features, least=4, growth=1).size_at(position))


@pytest.mark.parametrize(
    "text",
    [
        "sin(7*x)*cos(x^2) - tan(x/3)",
        "exp(-abs(x)/0.1)/(1 + x^2) + sech(x)^3",
        "where(x < 0.2, erf(x), sqrt(x))*max(x, -x^3)",
        "atan2(x, x - 1) + log(2 + x) + 2^x",
    ],
)
@given(st.floats(-1, 1), st.floats(1e-6, 1))
def test_an_enclosure_holds_every_value_in_its_box(text, low, width):
    expression, x = Scope(("x",)).expression(text), coordinate("x")
    least, most = enclosure(expression, {x: (low, low + width)})
    points = np.linspace(low, low + width, 50)
    values = enclosure(expression, {x: (points, points)})[0]
    assert least - 1e-12 <= values.min() and values.max() <= most + 1e-12
    assert values[7] == pytest.approx(float(sympy.N(expression.subs(x, points[7]))))


@pytest.mark.parametrize(
    "spelling",
    [
        "where(abs(x - {a}) < {w}, 1, 0)",
        "heaviside(x - {a} + {w}) - heaviside(x - {a} - {w})",
        "where({a} - {w} <= x <= {a} + {w}, u, 0)",
    ],
)
@given(places, widths)
def test_the_edges_of_a_strip_are_found_to_round_off(spelling, a, w):
    edges = find_features(heated(spelling.format(a=a, w=w)))["x"].edges
    assert edges == pytest.approx((a - w, a + w), abs=1e-14)


@pytest.mark.parametrize("bump", ["exp(-s^2)", "sech(s)", "1/(1 + s^2)", "tanh(s)"])
@given(places, widths, st.floats(-15, 15))
def test_a_narrow_bump_is_found_whatever_lies_beside_it(bump, a, w, exponent):
    source = f"1e9*x + {10**exponent}*{bump}".replace("s^", "S^").replace("(s)", "(S)")
    features = find_features(heated(source, more=f'[definitions]\nS = "(x - {a})/{w}"'))["x"]
    assert w / 5 < size_at(features, a) < 3 * w
    assert size_at(features, 0) > 0.05


@given(widths)
def test_a_low_bump_is_found_beside_a_high_one_that_holds_no_more(w):
    both = f"max(exp(-((x - 0.3)/{w / 1000})^2), 1e-3*exp(-((x - 0.7)/{w})^2))"
    assert size_at(find_features(heated(both))["x"], 0.7) < 3 * w


@given(places, places, widths)
def test_a_small_disk_is_found_along_both_axes(a, b, w):
    stated = heated(f"where(hypot(x - {a}, y - {b}) < {w}, 1, 0)", "x = [0, 1]\ny = [0, 1]")
    for axis, centre in zip("xy", (a, b)):
        assert w / 4 < size_at(find_features(stated)[axis], centre) < w


def test_a_thin_ring_asks_for_cells_that_no_coarse_grid_has():
    ring = "where(0.3 < hypot(x - 0.5, y - 0.5) < 0.3001, 1, 0)"
    features = find_features(heated(ring, "x = [0, 1]\ny = [0, 1]"))["x"]
    assert features.worst_shown(np.linspace(0, 1, 257))[0] > 4


@given(widths)
def test_a_layer_is_as_thin_as_diffusion_reaches_by_the_first_quantity(depth):
    stated = heated(
        "u_xx",
        "x = [0, 1]\nt = [0, 1]",
        'initial = "u = 0"\nx_min = "u = 1"\nx_max = "u_n = 0"',
        "u_t",
        f'[quantities]\nq = {{ value = "u_x", at = [0, {(10 * depth) ** 2}] }}',
    )
    features = find_features(stated)["x"]
    assert size_at(features, 0) == pytest.approx(5 * depth) and size_at(features, 1) > 0.2


@given(places, places, widths)
def test_a_place_may_be_as_narrow_as_any_feature(a, b, w):
    spot = f'"z_min where abs(x - {a}) < {w} and abs(y - {b}) < {w}" = "u = 1"\nboundary = "u = 0"'
    stated = heated("0", "x = [0, 1]\ny = [0, 1]\nz = [0, 1]", spot)
    assert stated.conditions[0].place.measure == pytest.approx(4 * w**2, rel=1e-6)


@given(places, widths, st.sampled_from([1, 2, 3]))
def test_graded_faces_hold_the_edges_and_grow_gently(a, w, finer):
    strip = Span(a, a + w, w / 4)
    grading = Grading(AxisFeatures(0, 1, (a, a + w), (strip,)), least=16, growth=0.5)
    faces = grading.faces(finer * grading.cells)
    cells = np.diff(faces)
    assert {0, a, a + w, 1} <= set(faces) and cells.min() > 0
    assert abs(np.diff(np.log(cells))).max() < 0.5 / finer + 0.25
    assert grading.features.worst_shown(faces)[0] < 1.1 / finer
    assert grading.cells < 30 + 4 * math.log(1 / w)
