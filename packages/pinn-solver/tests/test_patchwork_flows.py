"""Steady flows on the patchwork, against published numbers."""

import numpy as np
import pytest
import torch
from training_cases import CAVITY, MOMENTUM, SQUARE, text

from pde_core.formulas import evaluate
from pde_core.problem import read_problem
from pde_core.symbols import partial
from pde_core.verdict.judgement import judge
from pinn_solver import PatchworkRun, make_task, train
from pinn_solver.patchwork.flow_layers import FlowLayers
from pinn_solver.patchwork.picard import lagged
from pinn_solver.patchwork.rows.relations import RATE
from pinn_solver.patchwork.seeding import Seeds


def test_a_fast_cavity_has_the_vortex_of_botella_and_peyret_on_its_first_tree():
    problem = read_problem(CAVITY, {"nu": "0.001", "training.steps": "1"})
    run = train(problem)
    assert isinstance(run, PatchworkRun)
    points = torch.tensor([[0.5, 0.1719], [0.9063, 0.5]], dtype=torch.float64)
    found = evaluate(problem, [partial("u"), partial("v")], points, run.solution()).diagonal()
    assert found.tolist() == pytest.approx([-0.3885691, -0.5264392], rel=0.01)


def test_a_layer_heated_from_below_leaves_its_rest_for_a_roll():
    equations = [MOMENTUM[0], MOMENTUM[1] + " + 7100*T", "u_x + v_y = 0", "u*T_x + v*T_y = lap(T)"]
    walls = {"y_min": "T = 0.5", "y_max": "T = -0.5", "boundary": "T_n = 0"}
    rest = "".join(f'{place} = ["u = 0", "v = 0", "{heat}"]\n' for place, heat in walls.items())
    rest += '[definitions]\nnu = 0.71\n[quantities]\nNu = { mean = "-T_y", over = "y_min" }'
    problem = read_problem(text("uvpT", equations, SQUARE, rest), {"training.target": "1e-3"})
    run = train(problem)
    judgement = judge(problem, run.solution(), run.assess())
    # Ouertatani et al. (2008), at Ra 1e4. At rest it is 1.
    assert judgement.trusted and judgement.quantities["Nu"] == pytest.approx(2.158, rel=2e-3)


def first_tree(length, downstream):
    """Round a disc at Re 1000 in a stream along y, and in units of the disc's diameter."""
    inlet, outlet = ("y_min", "y_max")[::downstream]
    domain = f"x = [{-2 * length}, {2 * length}]\ny = [{-8 * length}, {8 * length}]\n"
    domain += 'region = "box - disc"'
    rest = (
        f'{inlet} = ["u = 0", "v = {downstream}"]\n{outlet} = ["p = 0", "u_y = 0"]\n'
        '"x_min, x_max" = ["u = 0", "v_x = 0"]\nboundary = ["u = 0", "v = 0"]\n'
        f"[shapes]\ndisc = {{ center = [0, 0], radius = {length / 2} }}\n"
        f"[definitions]\nnu = {length / 1000}"
    )
    problem = read_problem(text("uvp", [*MOMENTUM, "u_x + v_y = 0"], domain, rest))
    task = make_task(problem)
    seeds = Seeds(problem, task.features, {}, problem.coordinates, flow=FlowLayers.of(task))
    tree = seeds.first(4, 0.5)
    return tree.low / length, tree.high / length


@pytest.mark.parametrize(("length", "downstream"), [(1, 1), (1e-3, -1)])
def test_the_first_tree_is_narrow_in_a_wake_and_not_ahead_of_the_body(length, downstream):
    low, high = first_tree(length, downstream)

    def width(y):
        holds = ((low <= [0.01, y]) & (high > [0.01, y])).all(axis=1)
        return (high - low)[holds, 0].item()

    assert width(7 * downstream) < 0.3 < 1 <= width(-7 * downstream)
    assert width(-0.51 * downstream) < 5 / np.sqrt(1000)


def test_blame_fades_only_at_the_ends_of_a_lid():
    layers = FlowLayers.of(make_task(read_problem(CAVITY.replace("y_max", "x_max"))))
    corners = np.array([[0, 0], [0, 1], [1, 0], [1, 1]])
    assert layers.fade(0.001 + 0.998 * corners).round(2).tolist() == [1, 1, 0, 0]


def test_a_lagged_system_keeps_the_slope_of_a_drag():
    task = make_task(read_problem(CAVITY.replace("+ p_x", "+ p_x + 3*u")))
    equations = lagged(task).equations
    state = {symbol: torch.tensor(1.0) for symbol in equations.slopes.symbols}
    state |= {symbol: torch.tensor(0.0) for symbol in state if symbol == RATE}
    slopes = dict(zip(equations.terms, equations.slopes(state), strict=True))
    assert (slopes[0, partial("u")], slopes[0, partial("v")]) == (3, 0)
    assert slopes[0, partial("u", "x")] == 1
