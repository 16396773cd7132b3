"""When Gauss-Newton has converged or stalled, and what to change when it only struggles."""

import enum
import math

import attrs
import torch

from pde_core.geometry import Stream
from pde_core.scaling import Scales
from pde_core.structure import find_flow
from pinn_solver.deep.budget import Allowance
from pinn_solver.deep.newton import MAX_JACOBIAN, Newton
from pinn_solver.deep.stage import Stage
from pinn_solver.settings import MAX_WINDOWS

_WIDER = 1.25
_DENSER = 1.4
_PATIENCE = 50
"""A stage struggles when its pace would not reach the target in this many steps."""
_POOR = 1e-3
"""A window that ends above this residual spoils all that come after it."""
_MISJUDGED = 8
"""The run starts over when a field's size is this many times off what was expected."""


class Move(enum.Enum):
    CONTINUE = enum.auto()
    FINISH = enum.auto()
    SHORTEN = enum.auto()
    WIDEN = enum.auto()
    DENSIFY = enum.auto()
    RESCALE = enum.auto()
    DISTRUST = enum.auto()


@attrs.frozen
class Course:
    """Where a run stands, and what it has adapted so far."""

    start: float
    end: float
    phase: int = 0
    began: float = 0.0
    """The run's progress when this stage began."""
    widenings: int = 0
    oversampling: float = 0.8
    """Rows of the equations for each weight."""
    restarts: int = 0
    strictness: float = 1.0
    """Divides the target, where the error has proved far larger than the residual."""
    trust: float = 1.0
    """Multiplies the weight of the data. It falls until noise cannot bend the equations."""

    @property
    def widening(self) -> float:
        return _WIDER**self.widenings


def review(stage: Newton, course: Course, allowance: Allowance) -> Move:
    training, domain = stage.training, stage.formulation.plan.problem.domain
    start, end = domain.bounds.get("t", (course.start, course.end))
    count = (end - start) / (course.end - course.start)
    target = (training.target or 0.0) / math.sqrt(count) / course.strictness + 1e-300
    residual, pace = stage.residual(), stage.pace()
    converged = residual < target / 100 or (residual < target and pace < 0.1)
    if converged or stage.steps % 8 == 0:
        may_restart = training.scale and course.start == start and not course.phase
        if may_restart and course.restarts < 3 and allowance.covers(1) and _misjudged(stage):
            return Move.RESCALE
    if converged:
        return Move.FINISH
    if pace * _PATIENCE > math.log(residual / target):
        return Move.CONTINUE
    if stage.misfit_of_data > residual / 2 and pace < 0.01:
        return Move.DISTRUST if course.trust > 1e-5 else Move.FINISH
    left = (end - course.start) / (course.end - course.start)
    doubling = 3 + 1.5 * math.log2(left)  # enough windows, if each is longer than the last
    entries = stage.rows * len(stage.weights)
    stalled = stage.pace(40) < 0.003
    poor = residual > _POOR or (stalled and residual > 10 * target)
    possible = {
        Move.SHORTEN: training.windows == 0
        and 2 * count <= MAX_WINDOWS
        and allowance.covers(min(2 * left, doubling) if poor else 2 * left),
        Move.WIDEN: bool(training.grow)
        and 2.5 * entries < MAX_JACOBIAN
        and allowance.covers(left, _WIDER**4.5),
        Move.DENSIFY: not stage.phase.points
        and stage.overfit > 3
        and course.oversampling < 2
        and _DENSER * entries < MAX_JACOBIAN
        and allowance.covers(left, _DENSER),
    }
    # Short windows cure what is hard in time, cheaply. Only width cures what is hard in space.
    order = [Move.DENSIFY, Move.WIDEN, Move.SHORTEN]
    if not domain.space or count < 6 * 1.5**course.widenings:
        order = [Move.SHORTEN, *order]
    return next(filter(possible.get, order), Move.FINISH if stalled else Move.CONTINUE)


def adapted(course: Course, move: Move) -> Course:
    if move is Move.SHORTEN:
        return attrs.evolve(course, end=(course.start + course.end) / 2)
    if move is Move.DISTRUST:
        return attrs.evolve(course, trust=course.trust / 100)
    if move is Move.WIDEN:
        return attrs.evolve(course, widenings=course.widenings + 1)
    return attrs.evolve(course, oversampling=_DENSER * course.oversampling)


def stricter(stage: Stage, course: Course, error: float, allowance: Allowance) -> Course | None:
    """The course to go on with, if a first window has converged to an error that is too large."""
    target = stage.training.target or math.inf
    first = course.start == stage.formulation.plan.problem.domain.bounds.get("t", (0.0,))[0]
    free = first and course.strictness == 1 and allowance.covers(1)
    if (
        free
        and isinstance(stage, Newton)
        and stage.steps
        and stage.residual() < target < error / 10
    ):
        return attrs.evolve(course, strictness=min(error / stage.residual() / 3, 1e4))
    return None


def next_window(stage: Stage, course: Course, end: float, allowance: Allowance) -> Course:
    """As long as the last, or longer if that was easy or the budget is short."""
    count = (end - course.end) / (course.end - course.start)
    if isinstance(stage, Newton) and stage.training.windows == 0:
        brisk = 0.2 < stage.pace() < math.inf
        count = min(count / 1.5 if brisk else count, max(allowance.windows(), count / 2))
    until = course.end + (end - course.end) / round(count) if round(count) > 1 else end
    return attrs.evolve(course, start=course.end, end=until, phase=0)


@torch.no_grad()
def measured_scales(stage: Newton) -> Scales:
    """The scales of the fields as they now are. What may be mere error counts for no size."""
    problem, scales = stage.formulation.problem, stage.formulation.plan.scales
    function, variables = stage.objective.at(stage.weights)
    values = function(problem.domain.interior(512, Stream(0)).to(stage.weights))
    offsets, sizes = dict(scales.offsets), dict(scales.sizes)
    whole = problem.domain.bounds == stage.formulation.plan.problem.domain.bounds
    for field, column in zip(problem.fields, values.T, strict=True):
        size = 2 * float(column.std())
        if size > sizes[field] or (
            whole and size > 30 * stage.residual() * sizes[field] and size > 1e-4 * sizes[field]
        ):
            offsets[field], sizes[field] = float(column.mean()), size
    if flow := find_flow(problem):
        sizes |= dict.fromkeys(flow.velocity, max(sizes[component] for component in flow.velocity))
    found = {symbol: float(variables[symbol]) for symbol in scales.variables}
    return attrs.evolve(scales, offsets=offsets, sizes=sizes, variables=found)


def _misjudged(stage: Newton) -> bool:
    expected, found = stage.formulation.plan.scales, measured_scales(stage)
    ratios = [found.sizes[field] / size for field, size in expected.sizes.items()]
    ratios += [found.variables[s] / value for s, value in expected.variables.items() if value]
    return any(not 1 / _MISJUDGED < ratio < _MISJUDGED for ratio in ratios)
