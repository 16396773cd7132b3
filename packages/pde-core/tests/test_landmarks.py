import math

import pytest

from pde_core.geometry.landmarks import find_corners, find_holes
from pde_core.problem import read_problem


def body(shape):
    return read_problem(f"""
fields = ["u"]
equations = ["lap(u) = 0"]
domain = {{ x = [-2, 2], y = [-2, 2], region = "box - hole" }}
shapes = {{ hole = {shape} }}
conditions = {{ boundary = "u = x" }}
""").domain.body


def test_a_square_hole_has_four_corners_that_point_to_its_centre():
    corners = find_corners(body("{ x = [0, 1], y = [0, 1] }"))
    assert [corner.angle for corner in corners] == pytest.approx([1.5 * math.pi] * 4)
    assert all(math.dist(corner.anchor, (0.5, 0.5)) < 0.05 for corner in corners)


def test_an_airfoil_has_one_corner_at_its_tail_and_its_foci_along_its_chord():
    wing, chord = body('{ naca = "0012", angle = 30 }'), (math.sqrt(0.75), -0.5)
    (corner,), (hole,) = find_corners(wing), find_holes(wing)
    assert corner.tip == pytest.approx(chord)
    assert hole.direction == pytest.approx(chord) and 0.45 < hole.focus < 0.5
