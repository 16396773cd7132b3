"""Quantities that a source or a torn corner makes infinite. Every rule gives them some value."""

import itertools
import math
from collections.abc import Mapping

import torch

from pde_core.analysis.singular_parts import point_sources
from pde_core.formulas import evaluate
from pde_core.geometry import Stream
from pde_core.language.quantities import Quantity, quantity_symbol, read_quantities
from pde_core.running import Solution
from pde_core.statement import Problem
from pde_core.verdict.torn_fluxes import is_torn_flux

_DISTANCES = (1e-4, 1e-7, 1e-10)
"""From a source, as shares of the domain. A logarithm gains the same from each to the next."""

_DIRECTIONS = 32


def infinite_quantities(problem: Problem, solution: Solution) -> list[str]:
    """Values on a source, what grows without bound towards one, and arithmetic on those."""
    found: list[str] = []
    sources = [source.place.at for source in point_sources(problem)]
    for name, quantity in read_quantities(problem).items():
        if quantity.kind == "derived":
            found += [name] if quantity.expression.has(*map(quantity_symbol, found)) else []
        elif is_torn_flux(problem, quantity):
            found.append(name)
        elif not (quantity.over or quantity.inner):
            found += (
                [name] if any(_diverges(problem, solution, quantity, a) for a in sources) else []
            )
    return found


def _diverges(
    problem: Problem, solution: Solution, quantity: Quantity, at: Mapping[str, float]
) -> bool:
    domain, size = problem.domain, problem.domain.body.size
    if any(abs(quantity.at.get(axis, at[axis]) - at[axis]) > _DISTANCES[1] * size for axis in at):
        return False
    centres = domain.interior(_DIRECTIONS, Stream(0))
    for axis, position in {**quantity.at, **at}.items():
        centres[:, domain.coordinates.index(axis)] = position
    free = torch.tensor([axis in at and axis not in quantity.at for axis in domain.coordinates])
    ways = (2 * Stream(0).unit(_DIRECTIONS, len(free)) - 1) * free
    ways = torch.nn.functional.normalize(ways)[domain.contains(centres)]
    centres = centres[domain.contains(centres)]
    if not (len(centres) and free.any()):
        return bool(evaluate(problem, [quantity.expression], centres, solution).isnan().any())
    values = [
        evaluate(problem, [quantity.expression], centres + distance * size * ways, solution)
        for distance in _DISTANCES
    ]
    if quantity.kind in ("integral", "mean"):
        # What a shell holds must shrink with it.
        shells = [v.abs().mean() * d ** int(free.sum()) for v, d in zip(values, _DISTANCES)]
        return bool(shells[1] > shells[0] / 2)
    peaks = [float((each if quantity.kind == "max" else -each).max()) for each in values]
    first, second = (later - earlier for earlier, later in itertools.pairwise(peaks))
    return second > first / 2 > 0 and not math.isclose(peaks[0], peaks[2], rel_tol=1e-6)
