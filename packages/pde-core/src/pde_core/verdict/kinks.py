"""Kinks that no viscosity solution has.

A Hamilton-Jacobi equation has many solutions that meet it everywhere but at a kink. The one that is
meant, such as a value function, has kinks only where characteristics run together.
"""

import sympy
import torch
from torch import Tensor

from pde_core.analysis.given import prescribes, typical_variables
from pde_core.formulas import evaluate
from pde_core.geometry import Stream
from pde_core.running import Solution
from pde_core.statement import Problem
from pde_core.symbols import Partial, Where, differentiate, partial, partials
from pde_core.terms import substituted

_LINES, _POINTS, _ZOOMS = 6, 128, 3
"""Along each axis. Each zoom searches the worst step of a line again, with as many points."""

_SHARP = 0.05
"""A kink changes the slope by this share of its range over the last step."""


def characteristic_speeds(problem: Problem) -> dict[Partial, sympy.Expr]:
    """By slope, if the problem is one equation of first order that is nonlinear in its slopes."""
    residual = problem.equations[0].residual
    symbols, rate = partials(residual), residual.diff(partial(problem.fields[0], "t"))
    if len(problem.fields) > 1 or rate == 0 or any(len(symbol.axes) > 1 for symbol in symbols):
        return {}
    speeds = {s: residual.diff(s) / rate for s in symbols if s.axes in problem.domain.space}
    return speeds if any(speed.has(*speeds) for speed in speeds.values()) else {}


def stays_smooth(problem: Problem) -> bool:
    """Whether it is such an equation, with smooth data, whose characteristics do not soon meet."""
    speeds, domain = characteristic_speeds(problem), problem.domain
    starts = dict(filter(None, (prescribes(c) for c in problem.conditions if c.place.initial)))
    if not (speeds and starts) or any(each.has(Where) for each in problem.residuals):
        return False
    spreads = [differentiate(substituted(speeds[s], starts), s.axes) for s in speeds]
    first, last = domain.bounds["t"]
    points = domain.during(first, first).interior(_LINES * _POINTS, Stream(0))
    known = {symbol: points.new_tensor(v) for symbol, v in typical_variables(problem).items()}
    return bool((evaluate(problem, spreads, points, given=known) * (last - first) > -1 / 2).all())


def false_kinks(problem: Problem, solution: Solution) -> list[str]:
    """A doubt, if the answer has a kink that characteristics leave on both sides."""
    for slope, speed in characteristic_speeds(problem).items():
        if (point := _parting(problem, solution, slope, speed)) is not None:
            return [
                f"The answer has a kink near {problem.domain.point_text(point.tolist())} that"
                " characteristics leave on both sides, so it is not the viscosity solution. Add a"
                " little diffusion, or use `corrix simulate`."
            ]
    return []


def _parting(
    problem: Problem, solution: Solution, slope: Partial, speed: sympy.Expr
) -> Tensor | None:
    domain, column = problem.domain, problem.coordinates.index(slope.axes)
    points = domain.interior(_LINES, Stream(0))[:, None].repeat(1, _POINTS + 1, 1)
    shares, lines = torch.linspace(0, 1, _POINTS + 1).to(points), torch.arange(_LINES)
    low, high = (points.new_full((_LINES, 1), end) for end in domain.bounds[slope.axes])
    for zoom in range(_ZOOMS):
        points[..., column] = torch.lerp(low, high, shares)
        inside = domain.contains(points.flatten(0, 1)).view(_LINES, -1)
        values = points.new_full((*inside.shape, 2), torch.nan)
        values[inside] = evaluate(problem, [slope, speed], points[inside], solution).detach()
        if not zoom:
            least = _SHARP * (values[inside][:, 0].max() - values[inside][:, 0].min())
        steps = values.diff(dim=1).nan_to_num(0)
        # Characteristics part where their speed rises along the axis.
        parting, worst = steps[..., 0].abs().where(steps[..., 1] > 0, 0).max(1)
        low, high = (points[lines, worst + side, column, None] for side in (0, 1))
    line = parting.argmax()
    return points[line, worst[line]] if parting[line] > least else None
