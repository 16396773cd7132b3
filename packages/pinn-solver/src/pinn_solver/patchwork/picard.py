"""The cold start of a fast flow: Picard's iteration, with the sequential correction.

From rest, Gauss-Newton finds it cheapest to hold the flow back, and ends in a false minimum with a
weak vortex. Here the carrying velocity lags by a step, so no step can gain by slowing it.
"""

import copy
import math

import sympy

from affine_fourier import BoxTree
from pde_core.errors import Diverged
from pde_core.formulas import Formulas
from pinn_solver.patchwork.fitting import values_of
from pinn_solver.patchwork.rows.model import Function
from pinn_solver.patchwork.rows.nonlocal_model import make_model
from pinn_solver.patchwork.rows.relations import System
from pinn_solver.patchwork.task import Task

_RELAXATION, _RATE = 0.7, 0.1
"""The share of each step that is taken, and that of the correction's usual 1 / τ. With whole steps
the cavity at Re 20,000 swings for ever."""

_DEGREE = 6
"""A rough start needs no more."""

_NEAR, _STEPS = 0.025, 30
"""After a step under this share of the fields, Gauss-Newton converges."""


def lagged(task: Task) -> System:
    """The task's system, whose momentum has no slopes by the carrying velocity."""
    system, flow = copy.copy(task.system), task.problem.flow
    assert flow
    system.equations = equations = copy.copy(system.equations)
    at_rest = {symbol: sympy.S.Zero for symbol in equations.symbols if symbol.axes}
    slopes = []
    for (row, symbol), slope in zip(equations.terms, equations.coefficients, strict=True):
        carries = row in flow.momentum and symbol.field in flow.velocity and not symbol.axes
        slopes.append(slope.xreplace(at_rest) if carries else slope)
    equations.slopes = Formulas(slopes)
    return system


def picard(task: Task, tree: BoxTree, start: Function | None = None) -> tuple[Function, float]:
    """Fields near a steady state, and the effort that they took."""
    model = make_model(lagged(task), tree, task.box_features(_DEGREE), task.units)
    weights = model.projected(start or task.start)
    # In a long channel the flow takes longer to pass, and changes in only a part of it.
    extent = tree.highs[0] - tree.lows[0]
    aspect = float(extent.max() / extent.min())
    rate, near = _RATE * task.rate / aspect, _NEAR / math.sqrt(aspect)
    for _ in range(_STEPS):
        try:
            step = model.linearise(weights, rate).solve(model.residual(weights))[0]
        except Diverged:
            return task.start, model.spent()
        weights = weights + _RELAXATION * step
        if model.distance(step) < near:
            break
    return values_of(model.network(weights)), model.spent()
