"""Flow problems for the tests, and the few lines that solve and read them."""

import torch

from pde_core.formulas import evaluate
from pde_core.geometry import Stream
from pde_core.problem import read_problem
from pde_core.symbols import partial
from pde_solvers.flow.family import FlowFamily
from pde_solvers.stepping import Options

WALL = '["u = 0", "v = 0"]'
SQUARE = "x = [0, 1]\ny = [0, 1]"
LID = f'y_max = ["u = 1", "v = 0"]\nboundary = {WALL}'


def flow_text(domain, conditions, *, nu=0.05, forces=("0", "0"), heat=None, more=""):
    """Navier-Stokes with one component for each force, in time if `domain` has t."""
    velocity, space = "uvw"[: len(forces)], "xyz"[: len(forces)]

    def carried(field):
        terms = [f"{u}*{field}_{x}" for u, x in zip(velocity, space)]
        return " + ".join([f"{field}_t"] * ("\nt =" in domain) + terms)

    equations = [
        f"{carried(u)} + p_{x} = nu*lap({u}) + {force}"
        for u, x, force in zip(velocity, space, forces)
    ]
    equations.append(" + ".join(f"{u}_{x}" for u, x in zip(velocity, space)) + " = 0")
    equations += [f"{carried('T')} = {heat}"] * bool(heat)
    fields = [*velocity, "p", *"T" * bool(heat)]
    return (
        f"fields = {fields}\nequations = {equations}\n[domain]\n{domain}\n"
        f"[conditions]\n{conditions}\n[definitions]\nnu = {nu}\n{more}"
    )


def steady(text, cells, stretch=None, graded=True):
    """The problem and its steady solution."""
    problem = read_problem(text)
    family = FlowFamily(problem, stretch, graded)
    return problem, family.solution(family.steady(cells, None, Options()), 0.0, Options())


def at(problem, solution, expression, points):
    points = torch.as_tensor(points, dtype=torch.float64)
    return evaluate(problem, [problem.parse(expression)], points, solution)[:, 0]


def miss(problem, solution, field, exact, time=0.0):
    """The root mean square of a field less the formula `exact`."""
    points = problem.domain.interior(500, Stream(0))
    points[:, len(problem.domain.space) :] = time
    space = points[:, : len(problem.domain.space)]
    (found,) = solution.partials(space, [partial(field)]).values()
    return float((found - at(problem, None, exact, points)).square().mean().sqrt())
