"""Problems for the tests of the correctors, in a compact notation."""

import copy

import torch

from inc_hybrid import Training
from pde_core.problem import read_problem
from pde_solvers.simulation.choice import choose_family

RING = 'x = [0, "2*pi"] | periodic = ["x"]'
TORUS = 'x = [0, "2*pi"] | y = [0, "2*pi"] | periodic = ["x", "y"]'
FLOW = "u_t + u*u_x + v*u_y + p_x = lap(u)/10; v_t + u*v_x + v*v_y + p_y = lap(v)/10; u_x + v_y = 0"


def problem(fields, equations, domain, conditions, exact="", more="", **simulate):
    """Equations are separated by semicolons, and the lines of a table by bars."""
    text = (
        f"fields = {fields.split()} | equations = {equations.split('; ')} | [domain] | {domain}"
        f" | [conditions] | {conditions} | [exact] | {exact} | {more}"
    )
    overrides = {f"simulate.{key}": str(value) for key, value in simulate.items()}
    return read_problem(text.replace(" | ", "\n"), overrides)


def family(*parts, solver="auto", **more):
    return choose_family(problem(*parts, **more), solver)


def noise(*shape, seed=0, device="cpu"):
    generator = torch.Generator().manual_seed(seed)
    return torch.randn(*shape, generator=generator, dtype=torch.float64).to(device)


def resumed_at_every_step(testbed):
    store = {}
    run = Training(testbed, store)
    while not run.done:
        while not (run.step() or run.done):  # data are saved only in whole groups
            pass
        saved, run = copy.deepcopy(run.state_dict()), Training(testbed, store)
        run.load_state_dict(saved)
    return run
