"""The patchwork on materials, supports, jumps and point sources whose answers are known."""

import math

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from affine_fourier import BoxTree
from pde_core import ProblemError, make_problem
from pde_core.verdict.judgement import judge
from pde_core.verdict.quantities import measure
from pinn_solver import PatchworkRun, make_plan, make_task, train
from pinn_solver.patchwork.rows.materials import materials_of
from pinn_solver.patchwork.rows.sites import Sites

LINE, SQUARE = {"x": [0, 1]}, {"x": [-1, 1], "y": [-1, 1]}
CANTILEVER = {"x_min": ["u = 0", "u_x = 0"], "x_max": ["u_xx = 0", "u_xxx = 0"]}
PINNED = {"boundary": ["u = 0", "lap(u) = 0"]}


def posed(equations, domain, conditions, fields="u", effort=0.4, **keys):
    return make_problem(
        fields=[*fields],
        equations=equations,
        domain=domain,
        conditions=conditions,
        training={"effort": effort},
        **keys,
    )


def quantities(problem):
    run = train(problem)
    verdict = judge(problem, run.solution(), run.assess())
    assert verdict.trusted, verdict.reasons
    return verdict.quantities


def value(expression, *at):
    return {"q": {"value": expression, "at": list(at)}}


@pytest.mark.parametrize(
    ("equation", "conditions", "quantity", "known"),
    [
        ("u_xxxx = delta(x - 0.5)", CANTILEVER, value("u", 1), 5 / 48),
        ("u_xxxx = -diff(delta(x - 0.3), x)", CANTILEVER, value("u", 1), 0.3 - 0.3**2 / 2),
        ("diff(where(x < 0.5, 4, 1)*u_xx, x, x) = 1", CANTILEVER, value("u", 1), 19 / 512),
        ("u_xxxx = -1", PINNED | {"at x = 0.5": "u = 0"}, value("u_xx", 0.5), -1 / 32),
        ("u_xx + 9*u = 0", {"at x = 0.5": ["u = 1", "u_x = 0"]}, value("u", 1), math.cos(1.5)),
        ("u_xx = 4*u*delta(x - 0.5)", {"boundary": "u = 1"}, value("u", 0.5), 1 / 2),
        (
            "u_xx = 0",
            {"boundary": "u = x", "at x = 0.4": "jump(u) = 3*u_n"},
            value("u_x", 1),
            1 / 4,
        ),
    ],
)
def test_a_line_gives_what_statics_does(equation, conditions, quantity, known):
    found = quantities(posed(equation, LINE, conditions, quantities=quantity))
    assert found["q"] == pytest.approx(known, rel=1e-7)


@pytest.mark.parametrize(
    "test",
    [
        "abs(x - 0.1) < 0.2",
        "max(abs(x - 0.1), abs(y) - 5) < 0.2",
        "(x + 0.1)*(x - 0.3)*(y + 2) < 0",
        "where(y < 2, abs(x - 0.1), 1) < 0.2",
        "inside(layer)",
    ],
)
def test_a_layer_keeps_the_flux_however_it_is_written(test):
    problem = posed(
        f"div(where({test}, 0.1, 1)*grad(u)) = 0",
        SQUARE,
        {"x_min": "u = 0", "x_max": "u = 1", "boundary": "u_n = 0"},
        shapes={"layer": {"x": [-0.1, 0.3], "y": [-1, 1]}} if "layer" in test else {},
        quantities=value("u_x", 0.9, 0),
    )
    assert quantities(problem)["q"] == pytest.approx(1 / (1.6 + 4), rel=1e-6)


def test_doses_add_up():
    conditions = {"initial": "u = 0", "at t = 2": "jump(u) = 3"}
    problem = posed("u_t = 2*delta(t - 1) - u", {"t": [0, 3]}, conditions, quantities=value("u", 3))
    assert quantities(problem)["q"] == pytest.approx(2 * math.exp(-2) + 3 * math.exp(-1), rel=1e-7)


def coated(**keys):
    """A coating of 1/500 of a rod's radius, which halves the uniform field within."""
    a, b, k = 0.5, 0.501, 1e-3
    system = [
        [1, -1, -(a**-2), 0],
        [1, -k, k / a**2, 0],
        [0, 1, b**-2, -(b**-2)],
        [0, k, -k / b**2, b**-2],
    ]
    within, *_, dipole = np.linalg.solve(system, [0, 0, 1, 1])
    equation = f"div(where(abs(hypot(x, y) - {(a + b) / 2}) < {(b - a) / 2}, {k}, 1)*grad(u)) = 0"
    walls = {"boundary": f"u = x*(1 + {dipole}/(x^2 + y^2))"}
    return posed(equation, SQUARE, walls, **keys), within


def test_a_thin_coating_shields_a_rod():
    problem, within = coated(quantities=value("u_x", 0.1, 0.2))
    assert quantities(problem)["q"] == pytest.approx(within, rel=5e-3)


def test_a_patchwork_with_sides_resumes_bitwise_and_exports():
    problem = coated()[0]
    first, second = (PatchworkRun(make_task(problem)) for _ in range(2))
    first.step()
    second.load_state_dict(first.state_dict())
    first.step(), second.step()
    points = torch.tensor([[0.4999, 0.0], [0.5005, 0.0], [0.502, 0.01]], dtype=torch.float64)
    solution = first.solution()
    assert torch.equal(solution(points), second.solution()(points))
    assert torch.equal(torch.export.export(solution, (points,)).module()(points), solution(points))


def test_the_stress_in_a_stiff_fibre_is_lame_s():
    """Under equal tension both ways, its strain is (K + μ) / (K' + μ) of the far one."""
    stresses = {"A": "m*(3*u_x + v_y)", "B": "m*(u_y + v_x)", "C": "m*(u_x + 3*v_y)"}
    definitions = stresses | {"m": "where(inside(f), 10, 1)", "s": "1 - 6/7*0.25/(x^2 + y^2)"}
    problem = posed(
        ["diff(A, x) + diff(B, y) = 0", "diff(B, x) + diff(C, y) = 0"],
        SQUARE,
        {"boundary": ["u = s*x", "v = s*y"]},
        "uv",
        definitions=definitions,
        shapes={"f": {"center": [0, 0], "radius": 0.5}},
        quantities=value("A", -0.5, 0),
        effort=1.5,
    )
    assert quantities(problem)["q"] == pytest.approx(40 / 7, rel=5e-3)


def test_a_plate_sags_under_a_point_load_as_navier_s_series_says():
    problem = posed("lap(lap(u)) = delta(x)*delta(y)", SQUARE, PINNED, quantities=value("u", 0, 0))
    assert quantities(problem)["q"] == pytest.approx(4 * 0.01160084, rel=1e-3)


def test_a_point_source_in_a_solid_is_infinite_at_itself_alone():
    walls = {"boundary": "u = z + 1/(8*pi*sqrt(x^2 + y^2 + z^2))"}
    problem = posed("-2*lap(u) = delta(x)*delta(y)*delta(z)", SQUARE | {"z": [-1, 1]}, walls)
    at, near = train(problem).solution()(torch.tensor([[0, 0, 0], [0, 1e-4, 0]]).double()).tolist()
    assert math.isnan(at[0])
    assert near[0] == pytest.approx(1e4 / (8 * math.pi), rel=1e-6)


def test_a_point_fixes_a_level_but_bears_no_load():
    walls, pin = {"boundary": "u_n = nx"}, {"at x = 0.2 and y = 0.3": "u = 1"}
    free = posed("lap(u) = 0", SQUARE, walls | pin, quantities=value("u", 1, 0))
    assert quantities(free)["q"] == pytest.approx(1.8)
    held = posed("lap(u) = 0", SQUARE, {"boundary": "u = x"} | pin)
    run = train(held)
    assert "bear no load" in judge(held, run.solution(), run.assess()).reasons[0]


@settings(max_examples=6, deadline=None, derandomize=True)
@given(st.floats(-0.3, 0.3), st.floats(0.3, 0.6), st.floats(-2, 2))
def test_every_piece_is_closed_by_its_faces_even_where_surfaces_cross(centre, radius, slope):
    k = f"where((x - {centre})^2 + y^2 < {radius**2}, 2, 1) + where(y < {slope}*x + 0.11, 4, 0)"
    problem = posed(f"div(({k})*grad(u)) = 0", SQUARE, {"boundary": "u = x"})
    tree = BoxTree.over([-1, -1], [1, 1])
    for _ in range(3):
        tree = tree.halved(np.ones((len(tree), 2), bool), 0.49)
    place = problem.conditions[0].place
    sites = Sites(problem.domain, tree, [place], 10, materials_of(problem))
    edges = [(site, 1, 0) for site in sites.walls[place]]
    edges += [(s, way, f.axis) for f in sites.faces for s, way in ((f.below, 1), (f.above, -1))]
    gaps = np.zeros((len(sites.boxes), 2))
    for site, way, axis in edges:
        normals = np.eye(2)[axis] if site.normals is None else site.normals
        np.add.at(gaps, site.boxes, way * (site.weights[..., None] * normals).sum(1))
    assert len(sites.boxes) > len(tree)
    assert abs(gaps).max() < 1e-4


def test_the_deep_network_refuses_a_source_by_name():
    with pytest.raises(ProblemError, match=r"does not take delta"):
        make_plan(posed("u_xxxx = delta(x - 0.5)", LINE, CANTILEVER))


def test_a_concave_polygon_is_a_material_and_a_place():
    """All the heat that it makes leaves through its surface."""
    shapes = {"s": {"polygon": [[-0.5, -0.5], [0.6, -0.4], [0.1, 0], [-0.4, 0.5]]}}
    found = {"lost": {"integral": "5*jump(u)", "over": "s"}, "made": {"integral": "inside(s)"}}
    conditions = {"boundary": "u = 0", "s": "5*jump(u) = k*u_n"}
    problem = posed(
        "-div(k*grad(u)) = inside(s)",
        SQUARE,
        conditions,
        definitions={"k": "1 + inside(s)"},
        shapes=shapes,
        quantities=found,
    )
    measured = measure(problem, train(problem).solution())
    assert measured == pytest.approx({"lost": -0.52, "made": 0.52}, rel=3e-2)
