import math

import numpy as np
import pytest
import torch
from hypothesis import assume, given, settings
from hypothesis import strategies as st
from scipy.spatial import ConvexHull

from pde_core.analysis.grading import AxisFeatures
from pde_core.errors import ProblemError
from pde_core.geometry import Stream, read_domain, read_place
from pde_core.verdict.quadrature import interior_rule


class Files:
    def __init__(self, **contents):
        self.contents = contents

    def table(self, name):
        return self.contents[name]

    triangles = table


def region(text, loader=None, **shapes):
    return read_domain({"region": text}, shapes, float, loader)


def boundary(domain):
    return read_place("boundary", domain, None)


def cube(size=1.0):
    corners = size * torch.cartesian_prod(*[torch.tensor([0.0, 1.0])] * 3).double().numpy()
    return corners[ConvexHull(corners).simplices]


@st.composite
def blocks(draw, dimensions):
    """A box on a coarse lattice, so that faces often coincide, with tenths that do not add up."""
    ends = st.lists(st.integers(0, 3), min_size=2, max_size=2, unique=True).map(sorted)
    return [draw(ends) for _ in range(dimensions)]


@given(st.data(), st.integers(1, 3), st.lists(st.sampled_from("+-&"), min_size=2, max_size=2))
def test_boxes_combine_like_their_voxels(data, dimensions, operators):
    boxes = {name: data.draw(blocks(dimensions)) for name in "abc"}
    voxels = {name: np.zeros((5,) * dimensions, dtype=bool) for name in boxes}
    for name, box in boxes.items():
        voxels[name][tuple(slice(low + 1, high + 1) for low, high in box)] = True
    apply = {"+": np.logical_or, "&": np.logical_and, "-": lambda a, b: a & ~b}
    solid = apply[operators[0]](voxels["a"], apply[operators[1]](voxels["b"], voxels["c"]))
    shapes = {
        name: {axis: [low * 0.1, high / 10] for axis, (low, high) in zip("xyz", box)}
        for name, box in boxes.items()
    }
    text = f"a {operators[0]} (b {operators[1]} c)"
    if not solid.any():
        with pytest.raises(ProblemError, match="empty"):
            region(text, **shapes)
        return
    domain = region(text, **shapes)
    faces = sum(np.diff(solid, axis=axis).sum() for axis in range(dimensions))
    accuracy = 1e-2 if dimensions == 3 else 1e-6
    assert domain.volume == pytest.approx(solid.sum() * 0.1**dimensions, rel=accuracy)
    assert boundary(domain).measure == pytest.approx(faces * 0.1 ** (dimensions - 1), rel=accuracy)

    def filled(points):
        return solid[tuple(np.floor(points.numpy() * 10 + 1).astype(int).T)]

    points, normals = boundary(domain).sample(200, Stream(0))
    assert filled(points - 1e-6 * normals).all()
    assert not filled(points + 1e-6 * normals).any()
    assert filled(domain.interior(200, Stream(0))).all()
    assert filled(domain.near_boundary(200, Stream(0))).all()


@st.composite
def plane_shapes(draw):
    x, y = draw(st.floats(-0.5, 0.5)), draw(st.floats(-0.5, 0.5))
    size = draw(st.floats(0.3, 1))
    radii = draw(st.lists(st.floats(0.3, 1), min_size=4, max_size=9))
    turn = draw(st.sampled_from([1, -1])) * 2 * math.pi / len(radii)
    star = [[x + r * math.cos(k * turn), y + r * math.sin(k * turn)] for k, r in enumerate(radii)]
    options = [
        {"center": [x, y], "radius": size},
        {"x": [x - size, x + size], "y": [y - 0.4, y + 0.4]},
        {"polygon": star},
        {"naca": "4418", "angle": 60 * x, "chord": 2 * size, "nose": [-size, y]},
    ]
    return draw(st.sampled_from(options))


@given(plane_shapes(), plane_shapes(), st.sampled_from("+-&"))
def test_the_divergence_theorem_holds_after_boolean_operations(a, b, operator):
    try:
        domain = region(f"a {operator} b", a=a, b=b)
    except ProblemError:
        assume(False)
    assume(domain.volume > 0.02)
    points, normals, weights = boundary(domain).quadrature()
    x, y = points.T
    outflow = weights @ (torch.exp(x) * normals[:, 0] + y**3 * normals[:, 1])
    rule = interior_rule(domain, {a: AxisFeatures(*domain.bounds[a]) for a in domain.space}, {})
    points, weights = rule.points, rule.weights
    x, y = points.T
    assert float(outflow) == pytest.approx(float(weights @ (torch.exp(x) + 3 * y**2)), rel=2e-3)


@given(st.integers(0, 1000))
def test_a_triangulated_solid_matches_its_convex_hull_whatever_the_winding(seed):
    generator = np.random.default_rng(seed)
    hull = ConvexHull(generator.normal(size=(30, 3)))
    domain = region("part", Files(file=hull.points[hull.simplices]), part={"stl": "file"})
    assert domain.volume == pytest.approx(hull.volume, rel=1e-3)
    assert boundary(domain).measure == pytest.approx(hull.area)
    points = generator.normal(size=(300, 3))
    depth = (points @ hull.equations[:, :3].T + hull.equations[:, 3]).max(axis=1)
    assert (domain.contains(torch.tensor(points)).numpy() == (depth < 0)).all()
    near = (depth < 0) & (depth > -0.05)
    assert domain.distance(torch.tensor(points[near])).numpy() == pytest.approx(depth[near])


def test_a_single_precision_solid_may_share_faces_with_the_box():
    part = cube(0.3).astype(np.float32).astype(np.float64)
    table = {"x": [0, 0.6], "y": [0, 0.3], "z": [0, 0.3], "region": "box - part"}
    domain = read_domain(table, {"part": {"stl": "file"}}, float, Files(file=part))
    assert boundary(domain).measure == pytest.approx(6 * 0.3**2, rel=1e-3)
    assert "x_min" not in domain.pieces


def test_two_balls_meet_in_a_lens():
    balls = {name: {"center": [x, 0, 0], "radius": 1} for name, x in (("a", 0), ("b", 1))}
    lens = region("a & b", **balls)
    assert lens.volume == pytest.approx(5 * math.pi / 12, rel=2e-3)
    assert boundary(lens).measure == pytest.approx(2 * math.pi, rel=2e-3)
    assert (boundary(lens).sample(4000, Stream(1))[0][:, 0] < 0.5).double().mean() == (
        pytest.approx(0.5, abs=0.01)
    )


def test_a_seam_between_shapes_is_interior(device):
    domain = region("a + b", a={"x": [0, 0.3], "y": [0, 1]}, b={"x": [0.1 + 0.2, 1], "y": [0, 1]})
    seam = torch.tensor([[0.3, 0.5]], dtype=torch.float64, device=device)
    assert domain.contains(seam).item()
    assert domain.distance(seam).item() == pytest.approx(-0.3)


def test_a_side_that_is_cut_away_leaves_nothing_behind(device):
    domain = region("a - b", a={"x": [0, 1], "y": [0, 1]}, b={"x": [0.5, 1], "y": [0.5, 1]})
    points = torch.tensor([[1, 0.75], [1, 1], [0.5, 0.5], [0.4, 0.4]], device=device)
    assert domain.contains(points).tolist() == [False, False, True, True]
    assert domain.distance(points).tolist() == pytest.approx([0.25, 0.5, 0, -(0.02**0.5)], abs=1e-6)


def test_a_tiny_notch_is_found():
    domain = region(
        "a - b", a={"x": [0, 1], "y": [0, 1]}, b={"center": [0.3001, 0], "radius": 1e-5}
    )
    assert boundary(domain).measure - 4 == pytest.approx((math.pi - 2) * 1e-5, rel=1e-3)


def test_the_naca_section_has_its_published_area_and_pitches_up():
    # Twice the integral of the thickness polynomial with a closed trailing edge.
    area = 10 * 0.12 * (0.2969 * 2 / 3 - 0.126 / 2 - 0.3516 / 3 + 0.2843 / 4 - 0.1036 / 5)
    wing = region("wing", wing={"naca": "0012", "angle": 7})
    assert wing.volume == pytest.approx(area, rel=1e-4)
    tail = [math.cos(math.radians(7)), -math.sin(math.radians(7))]
    assert wing.contains(torch.tensor([[0, 0], tail], dtype=torch.float64)).all()


def test_a_polygon_file_may_repeat_its_first_corner_and_lack_headers():
    columns = {"column 1": np.array([0.0, 0, 2, 0]), "column 2": np.array([0.0, 1, 0, 0])}
    assert region("a", Files(file=columns), a={"polygon": "file"}).volume == pytest.approx(1)


def test_points_crowd_at_a_reentrant_corner_and_a_small_hole():
    shapes = {"a": {"x": [0, 2], "y": [0, 2]}, "b": {"x": [1, 2], "y": [1, 2]}}
    domain = region("a - b - c", c={"center": [0.5, 0.5], "radius": 0.002}, **shapes)
    points = domain.near_boundary(2000, Stream(0))
    for centre, radius in ((1.0, 0.1), (0.5, 0.01)):
        assert ((points - centre).norm(dim=1) < radius).double().mean() > 0.1


SQUARE = {"x": [0, 1], "y": [0, 1]}
DISK = {"center": [0, 0.5], "radius": 0.2}


@pytest.mark.parametrize(
    ("table", "shape", "message"),
    [
        ({"x": [1, 0]}, None, "domain.x.*low end"),
        ({"x": [0, math.inf]}, None, "finite"),
        ({}, None, "empty"),
        ({**SQUARE, "periodc": ["x"]}, None, "Did you mean 'periodic'"),
        ({**SQUARE, "periodic": ["z"]}, None, "not an axis"),
        ({"x": [-1, 1], "axisymmetric": True}, None, "negative"),
        ({**SQUARE, "region": "box - hoel"}, DISK, "Did you mean 'hole'"),
        ({**SQUARE, "region": "box - (hole"}, DISK, "ends too early"),
        ({**SQUARE, "region": "box | hole"}, DISK, "unexpected"),
        ({**SQUARE, "region": "(" * 99 + "box" + ")" * 99}, DISK, "limit"),
        ({**SQUARE, "region": "box - hole", "periodic": ["x"]}, DISK, "do not match"),
        ({**SQUARE, "region": "box - hole"}, {"center": [0, 0, 0], "radius": 1}, "spans x, y, z"),
        ({"region": "hole"}, {"center": [0, 0], "radius": -1}, "shapes.hole: radius"),
        ({"region": "hole"}, {"polygon": [[0, 0], [2, 1], [1, 0], [0, 1]]}, "crosses itself"),
        ({"region": "hole"}, {"polygon": [[0, 0], [1, 1], [2, 2]]}, "no area"),
        ({"region": "hole"}, {"x": [0, 1e-25], "y": [0, 1]}, "too thin"),
        ({"region": "hole"}, {"naca": 12}, "four digits"),
        ({"region": "hole"}, {"stl": "open"}, "not closed"),
    ],
)
def test_bad_geometry_is_refused_by_name(table, shape, message):
    with pytest.raises(ProblemError, match=message):
        read_domain(table, {"hole": shape} if shape else {}, float, Files(open=cube()[1:]))


def assembly(*boxes, turn=None):
    triangles = np.concatenate([low + cube() * np.subtract(high, low) for low, high in boxes])
    triangles = (triangles if turn is None else triangles @ turn).astype(np.float32)
    return region("part", Files(file=triangles), part={"stl": "file"})


@settings(max_examples=20, deadline=None)
@given(st.lists(blocks(3), min_size=2, max_size=3), st.booleans())
def test_the_bodies_of_one_file_unite_like_their_voxels(boxes, turned):
    voxels = np.zeros((5, 5, 5), dtype=bool)
    for box in boxes:
        voxels[tuple(slice(low + 1, high + 1) for low, high in box)] = True
    ends = np.transpose(boxes, (0, 2, 1))
    assume(not any((a[0] < b[0]).all() and (b[1] < a[1]).all() for a in ends for b in ends))
    turn = np.linalg.qr(np.arange(1.0, 10).reshape(3, 3) ** 0.3)[0] if turned else None
    domain = assembly(*(0.1 * ends), turn=turn)
    faces = sum(np.diff(voxels, axis=axis).sum() for axis in range(3))
    assert domain.volume == pytest.approx(1e-3 * voxels.sum(), rel=5e-3)
    assert boundary(domain).measure == pytest.approx(1e-2 * faces, rel=5e-3)


def test_a_body_within_another_is_a_cavity_that_may_hold_a_body():
    nested = [((low,) * 3, (6 - low,) * 3) for low in (1, 0, 2)]
    domain = assembly(*nested, ((5.5, 0, 0), (7, 1, 1)))
    assert domain.volume == pytest.approx(6**3 - 4**3 + 2**3 + 1, rel=2e-3)
    points = torch.tensor([[0.5, 3, 3], [1.5, 3, 3], [3, 3, 3], [5.7, 0.5, 0.5]])
    assert domain.contains(points).tolist() == [True, False, True, True]


def test_a_solid_of_several_bodies_can_be_cut_out():
    table = {"x": [-1, 3], "y": [-1, 3], "z": [-1, 3], "region": "box - part"}
    files = Files(file=np.concatenate([cube(), cube() + 0.5]))
    domain = read_domain(table, {"part": {"stl": "file"}}, float, files)
    assert domain.volume == pytest.approx(64 - 2 + 1 / 8, rel=1e-4)


def test_both_formats_of_airfoil_files_give_one_outline():
    x = np.array([0, 0.1, 0.5, 1])
    top, bottom = np.c_[x, [0, 0.1, 0.1, 0]], np.c_[x, [0, -0.1, -0.05, 0]][[0, 2, 3]]
    for rows in (np.r_[top[::-1], bottom[1:]], np.r_[[[4, 3]], top, bottom]):
        files = Files(wing={"column 1": rows[:, 0], "column 2": rows[:, 1]})
        assert region("a", files, a={"polygon": "wing"}).volume == pytest.approx(0.095)
    # Its first corner adds up like the counts of a Lednicer file.
    corner = {"x": np.array([2, 0, 0, 4, 4, 2]), "y": np.array([3, 3, 0, 0, 1, 1])}
    assert region("a", Files(wing=corner), a={"polygon": "wing"}).volume == pytest.approx(8)
