"""Each `[exact]` that the benchmarks measure against solves the problem that its file states."""

import functools
from pathlib import Path

import attrs
import pytest
import sympy
import torch

from corrix.runs.sources import Source
from pde_core.formulas import evaluate
from pde_core.geometry import Stream
from pde_core.language.operators import interfaces, jumping_flux
from pde_core.symbols import coordinate, differentiate, partials, variable

PROBLEMS = Path(__file__).parents[1] / "benchmarks" / "problems"
GROUPS = ("tuning", "held_out", "hard", "typical")
FILES = [file for group in GROUPS for file in sorted((PROBLEMS / group).glob("*.toml"))]
# What two of the files leave to be found.
REST = {
    "kovasznay": {"exact.p": "(1 - exp(2*lambda*x))/2"},
    "brinkman": {"viscosity": "0.001", "K": "0.001"},
}


class Exact:
    def __init__(self, problem):
        self.problem = problem
        self.variables = {variable(name): value for name, value in problem.unknowns.items()}
        self.formula = functools.cache(self._formula)

    def _formula(self, field, axes):
        if not axes:
            return self.problem.exact[field]
        return differentiate(self.formula(field, axes[:-1]), axes[-1])

    def partials(self, points, wanted):
        formulas = {symbol: self.formula(symbol.field, symbol.axes) for symbol in wanted}
        return {s: evaluate(self.problem, [f], points)[:, 0] for s, f in formulas.items()}

    def at(self, expression, points, normals=None):
        return evaluate(self.problem, [expression], points, self, normals)[:, 0]

    def size(self, expression, points, normals=None):
        """How far the expression moves when each derivative changes by its natural size."""
        domain, total = self.problem.domain, 0
        for symbol in partials(expression):
            natural = self.at(self.formula(symbol.field, ""), domain.interior(64, Stream(0))).std()
            for axis in symbol.axes:
                natural /= domain.bounds[axis][1] - domain.bounds[axis][0]
            total += natural * self.at(expression.diff(symbol), points, normals).abs().mean()
        return total


def across(exact, level, points):
    """Pairs of points that lie just on either side of the surface `level = 0`."""
    positive = exact.at(level, points) > 0
    count = min(positive.sum(), (~positive).sum())
    above, below = points[positive][:count], points[~positive][:count]
    for _ in range(40):
        middle = (above + below) / 2
        higher = exact.at(level, middle)[:, None] > 0
        above, below = middle.where(higher, above), below.where(higher, middle)
    return above, below


def misfits(problem):
    """The relative misfit of every equation, condition, period and interface."""
    exact, domain = Exact(problem), problem.domain
    points = domain.interior(64, Stream(1))
    fields = [problem.parse(field) for field in problem.fields]
    found = []
    for relation in (*problem.equations, *problem.conditions):
        where = relation.place.sample(64, Stream(1)) if hasattr(relation, "place") else [points]
        found.append(exact.at(relation.residual, *where) / exact.size(relation.residual, *where))
    pairs = []
    for axis in domain.periodic:
        period = domain.bounds[axis][1] - domain.bounds[axis][0]
        shift = torch.tensor(
            [period * (other == axis) for other in domain.coordinates], dtype=points.dtype
        )
        pairs += [(field, points, points + shift) for field in fields]
    for equation in problem.equations:
        flux = jumping_flux(equation.written)
        for level in interfaces(sympy.Tuple(*flux.values())):
            through = sum(part * level.diff(coordinate(axis)) for axis, part in flux.items())
            pairs += [(e, *across(exact, level, points)) for e in (through, *fields)]
    found += [(exact.at(e, a) - exact.at(e, b)) / exact.size(e, a) for e, a, b in pairs]
    return torch.cat(found).abs()


def read(file):
    return Source(file.read_text(encoding="utf-8"), directory=file.parent).read(
        REST.get(file.stem, {})
    )


@pytest.mark.parametrize("file", FILES, ids=lambda file: f"{file.parent.name}/{file.stem}")
def test_the_exact_solution_solves_the_problem(file):
    problem = read(file)
    assert not any(problem.settings.values())
    assert misfits(problem).max() < 1e-8
    scaled = {field: 1.001 * formula for field, formula in problem.exact.items()}
    assert misfits(attrs.evolve(problem, exact=scaled)).max() > 1e-6


def test_an_answer_that_breaks_only_the_flux_between_materials_is_caught():
    problem = read(PROBLEMS / "typical" / "two-materials.toml")
    smooth = attrs.evolve(problem, exact={"T": problem.parse("293.15 + 200*y/400")})
    assert misfits(smooth).max() > 0.1
