import math

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from pde_core.errors import ProblemError
from pde_core.geometry import Stream, places_for, read_domain, uncovered
from pde_core.language.expressions import Scope
from pde_core.language.predicates import WhereTests

SQUARE = {"x": [0, 1], "y": [0, 1]}


def places(table, *keys, **shapes):
    domain = read_domain(table, shapes, float, None)
    return domain, [p for _, p in places_for(keys, domain, WhereTests(Scope(domain.coordinates)))]


@given(st.integers(0, 2**63), st.integers(0, 10**9))
def test_streams_repeat_and_fill_every_stratum(seed, index):
    points = Stream(seed, index).unit(256, 2)
    assert torch.equal(points, Stream(seed, index).unit(256, 2))
    for other in (Stream(seed, index + 1), Stream(seed + 1, index), Stream(seed, index).child(0)):
        assert not torch.isin(points, other.unit(256, 2)).any()
    assert len((points * 16).floor().unique(dim=0)) == 256


@given(st.integers(0, 3), st.floats(-9, 9), st.integers(0, 99))
def test_interior_points_are_uniform_at_any_scale(dimensions, exponent, seed):
    size = 10**exponent
    table = {axis: [size, 3 * size] for axis in [*"xyz"[:dimensions], "t"]}
    domain, (initial,) = places(table, "initial")
    points = domain.interior(1024, Stream(seed))
    assert domain.contains(points).all()
    assert (points / size).mean(0).tolist() == pytest.approx([2] * (dimensions + 1), abs=2e-3)
    assert initial.measure == pytest.approx((2 * size) ** dimensions)
    assert (initial.sample(9, Stream(seed))[0][:, -1] == size).all()


@given(st.floats(0.01, 0.99), st.integers(2, 3))
def test_boundary_takes_the_rest_of_a_partly_named_side(device, cut, dimensions):
    table = {axis: [0, 1] for axis in "xyz"[:dimensions]}
    domain, (part, lid, rest) = places(table, f"y_min where x < {cut}", "y_max", "boundary")
    accuracy = 1e-9 if dimensions == 2 else 1e-3
    assert part.measure == pytest.approx(cut, abs=accuracy)
    assert rest.measure == pytest.approx(2 * dimensions - 1 - cut, abs=accuracy)
    assert (part.whole, lid.whole, rest.whole) == (False, True, False)
    points, _ = rest.sample(500, Stream(0))
    floor = points[points[:, 1] == 0].to(device)
    assert (floor[:, 0] >= cut).all()
    assert rest.holds("y_min", floor).all()
    assert not part.holds("y_min", floor).any()
    assert uncovered(domain, [part, lid, rest]) is None
    assert uncovered(domain, [lid, rest]).name == "y_min"


def test_sides_share_points_by_length_and_never_give_a_corner():
    _, (walls,) = places({"x": [0, 3], "y": [0, 1], "t": [0, 9]}, "boundary")
    points, normals = walls.sample(4096, Stream(0), during=(2, 4))
    on_side = (points[:, :2] == 0) | (points[:, :2] == torch.tensor([3, 1]))
    assert torch.equal(on_side, normals != 0)
    assert on_side.sum(0).tolist() == [1024, 3072]
    assert points[:, 2].mean() == pytest.approx(3, abs=1e-3)


def test_balanced_points_reach_a_small_hole():
    hole = {"center": [0.5, 0.5], "radius": 1e-4}
    _, (walls,) = places({**SQUARE, "region": "box - hole"}, "boundary", hole=hole)
    points, _ = walls.sample(1000, Stream(0), balanced=True)
    assert ((points - 0.5).norm(dim=1) < 2e-4).sum() == pytest.approx(100, abs=3)


def test_where_covers_the_names_before_it():
    _, (place,) = places(SQUARE, "x_min, x_max where max(y, 0) < 0.25, y_max")
    assert place.measure == pytest.approx(1.5)


def test_initial_may_be_split():
    _, (left,) = places({"x": [0, 4], "t": [1, 2]}, "initial where x < 1")
    assert left.measure == pytest.approx(1, abs=1e-3)
    assert (left.sample(100, Stream(0))[0][:, 0] < 1).all()


def test_initial_may_share_a_key_with_the_boundary():
    _, (start, ends) = places({"x": [0, 4], "t": [1, 2]}, "initial, boundary")
    assert (start.initial, ends.pieces) == (True, ("x_min", "x_max"))


def test_periodic_sides_and_the_axis_are_no_boundary():
    _, (walls,) = places({**SQUARE, "periodic": ["y"], "axisymmetric": True}, "boundary")
    assert walls.pieces == ("x_max",)


def test_the_axis_cuts_a_ball_in_half():
    table, ball = {"region": "ball", "axisymmetric": True}, {"center": [0, 0], "radius": 2}
    domain, (walls, axis) = places(table, "boundary", "x_min", ball=ball)
    assert domain.bounds["x"] == (0, 2)
    assert (walls.measure, axis.measure) == pytest.approx((2 * math.pi, 4))


def test_without_a_box_a_side_is_the_flat_part_of_the_bounding_box():
    shapes = {"inlet": {"x": [-1, 0], "y": [0.5, 1]}, "channel": SQUARE}
    _, (inflow, roof) = places({"region": "inlet + channel"}, "x_min", "y_max", **shapes)
    assert (inflow.measure, roof.measure) == pytest.approx((0.5, 2))


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        (["ymax"], "Did you mean 'y_max'"),
        (["x_min"], "periodic"),
        (["initial"], "no time"),
        (["y_min where x > 2"], "no points"),
        (["y_min where"], "cannot read"),
        (["y_min, y_max", "boundary"], "name all of the boundary"),
        (["far"], "no points"),
    ],
)
def test_bad_places_are_refused_by_name(keys, message):
    table = {**SQUARE, "periodic": ["x"], "region": "box - far"}
    with pytest.raises(ProblemError, match=message):
        places(table, *keys, far={"center": [5, 5], "radius": 1})
