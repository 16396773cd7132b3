"""A solution's last state on a lattice that follows it, so that a table can stand in for it."""

import math
from collections.abc import Callable, Sequence

import numpy as np
import sympy
import torch
from scipy.interpolate import CubicHermiteSpline
from scipy.ndimage import distance_transform_edt, maximum_filter1d

from pde_core.analysis.features import find_features
from pde_core.analysis.grading import AxisFeatures, Grading
from pde_core.errors import ProblemError
from pde_core.formulas import evaluate
from pde_core.geometry import Domain
from pde_core.geometry.arrays import Floats, lattice
from pde_core.language.tables import slopes_along
from pde_core.running import OnGrid, Solution, frames_of, variables_of
from pde_core.statement import Problem

_FEWEST_CELLS, _MOST_NODES = (0, 1024, 128, 32), (1, 1 << 17, 1 << 19, 1 << 18)
"""Along each axis at first, and in all at last, by the number of space dimensions."""
_FIRST_SHARE = 1 / 4
"""Of those nodes: the most for an even lattice at first. Features may take as many again."""
_GROWTH = 0.2
_ROUNDS = 12
_SHARE = 0.03
"""Of the tolerance: what the table may be off by at any point, relative to the field's range."""
_FLAT = 1e-9
"""Of its size: a field that varies by less is constant but for round-off."""
_REACH = 9
"""The intervals around a curved wall in which a spline still feels it."""


def last_state(
    problem: Problem, solution: Solution, expressions: Sequence[sympy.Expr], target: Problem
) -> tuple[list[Floats], Floats]:
    """Ticks along each axis of `target`, and the values `(*shape, len(expressions))` there.

    The ticks begin at the features and the resolution of the solution. An interval is halved while
    the table misses its middle. Outside the region, a node takes the value nearest to it.
    """
    domain = target.domain

    def read(ticks: Sequence[Floats]) -> Floats:
        points = torch.from_numpy(lattice(*ticks))
        inside = domain.contains(points)
        if problem.domain.timed:
            end = (frames_of(solution) or problem.domain.bounds["t"])[-1]
            points = torch.nn.functional.pad(points, (0, 1), value=end)
        values = points.new_full((len(points), len(expressions)), math.nan)
        with torch.no_grad():
            values[inside] = evaluate(problem, expressions, points[inside], solution)
        return values.numpy().reshape(*map(len, ticks), -1)

    ticks = _first_ticks(problem, solution, domain)
    for _ in range(_ROUNDS):
        values = read(ticks)
        misses = [_misses(read, ticks, values, axis) for axis in range(len(ticks))]
        finer = [
            np.union1d(along, _middles(along)[worst > _SHARE * target.tolerance])
            for along, (worst, _) in zip(ticks, misses, strict=True)
        ]
        if not math.prod(map(len, ticks)) < math.prod(map(len, finer)) <= _MOST_NODES[len(ticks)]:
            break
        ticks = finer
    else:
        values = read(ticks)
    if (error := math.hypot(*(mean for _, mean in misses))) > target.tolerance:
        raise ProblemError(
            f"its last state has more detail than a table holds, and would be {error:.0%} off"
        )
    return ticks, _filled(values)


def _first_ticks(problem: Problem, solution: Solution, domain: Domain) -> list[Floats]:
    features, count = find_features(problem, variables_of(solution)), len(domain.space)
    cells = solution.cells if isinstance(solution, OnGrid) else (0,) * count
    gradings, budget = [], _FIRST_SHARE * _MOST_NODES[count]
    for axis, own in zip(domain.space, cells, strict=False):
        found, even = features[axis], min(own, int(budget ** (1 / count)))
        here = AxisFeatures(*domain.bounds[axis]).including(found.edges, found.spans, found.layers)
        gradings.append(Grading(here, max(even, _FEWEST_CELLS[count]), _GROWTH))
    share = min(2 * budget / math.prod(each.cells for each in gradings), 1) ** (1 / max(count, 1))
    return [grading.faces(int(share * grading.cells)) for grading in gradings]


def _middles(ticks: Floats) -> Floats:
    return (ticks[1:] + ticks[:-1]) / 2


def _filled(values: Floats) -> Floats:
    if not (outside := np.isnan(values[..., 0])).any():
        return values
    return np.asarray(values[tuple(distance_transform_edt(outside, return_indices=True)[1])])


def _misses(
    read: Callable[[Sequence[Floats]], Floats], ticks: Sequence[Floats], values: Floats, axis: int
) -> tuple[Floats, float]:
    """The table's relative error between the ticks of `axis`: the worst in each gap, and in L2."""
    middles = _middles(ticks[axis])
    true = read([*ticks[:axis], middles, *ticks[axis + 1 :]])
    filled = _filled(values)
    slopes = slopes_along(ticks[axis], filled, axis, len(ticks), limited=True)
    gaps = np.abs(CubicHermiteSpline(ticks[axis], filled, slopes, axis)(middles) - true)
    # Next to a curved wall the values are only carried over, and halving would never end.
    gaps[maximum_filter1d(np.isnan(true), _REACH, axis)] = 0
    rows = values[~np.isnan(values[..., 0])]
    floor = _FLAT * np.abs(rows).max(0) + math.ulp(0)
    worst = np.moveaxis(gaps / (np.ptp(rows, axis=0) + floor), axis, 0)
    mean = np.sqrt((gaps**2).reshape(-1, len(floor)).mean(0)) / (rows.std(0) + floor)
    return worst.reshape(len(middles), -1).max(1), float(mean.max())
