"""When Gauss-Newton has converged or stalled, and what to change when it only struggles.

The constants were set on benchmarks/problems/tuning.
"""

import math

import attrs
import torch

from pde_core import Scales, Stream
from pde_core.derivatives import Pointwise
from pinn_solver.deep.budget import Allowance
from pinn_solver.deep.course import BALANCES, DENSER, WIDER, Course, Move
from pinn_solver.deep.newton import MAX_JACOBIAN, Newton
from pinn_solver.deep.stage import Stage
from pinn_solver.settings import MAX_WINDOWS

# Paces, in e-folds of the residual a step.
_BRISK, _SLOW, _CRAWLING, _STALLED = 0.2, 0.1, 0.01, 0.003
_STALL_STEPS = 40  # a stall is judged over so many
_PATIENCE = 50  # a stage struggles when its pace would not reach the target in so many steps
_AMPLE = 100  # so far under its target, a stage ends however fast it falls
_POOR = 1e-3  # a window that ends above this residual spoils all that come after it
_LEAKY = 0.4  # the share of a poor residual that its low moments may hold; true leaks had 0.47 up
_LONGER = 1.5  # a window after an easy one
_FAR, _SPARE_WINDOWS = 10, 3  # a stall so far over the target is poor too, and may use these up
_FIRST_WINDOWS = 6  # time is cut into so many before the network first widens
_WIDTH_COST = WIDER**4.5  # of a step: the weights grow with the square, and the work over theirs
_OVERFIT, _MOST_OVERSAMPLING = 3, 2  # the loss on fresh points over a step's own; rows a weight
_SPARE, _MOST_EXCESS = 5, 1e3  # a stricter target aims so far under the need, and so far at once
_LEAST_RESIDUAL = 1e-10  # the normal equations reach no lower in float64
_MOST_FUTILE = 2  # moves in a row that gain nothing
_LEAST_TRUST = 1e-5  # three cuts of the data's weight
_MISJUDGED = 8  # the run starts over when a field's size is so many times off what was expected
_PROBES = 512  # points at which sizes are measured
_SIZE_STEPS, _MOST_RESTARTS = 8, 3  # how often sizes are looked at, and acted on
_MERE_ERROR, _LEAST_SHRINK = 30, 1e-4  # a spread under so many residuals, or this share, is none


class AdaptiveNewton(Newton):
    def review(self, course: Course, allowance: Allowance) -> Move:
        training, plan = self.training, self.formulation.plan
        start, end = plan.breaks[0], plan.breaks[-1]
        count = 1 / plan.share(course.start, course.end)
        target = (training.target or 0.0) / math.sqrt(count) / course.strictness + 1e-300
        residual, pace = self.residual(), self.pace()
        converged = residual < target / _AMPLE or (residual < target and pace < _SLOW)
        if converged or self.steps % _SIZE_STEPS == 0:
            first = course.start == start and not course.phase and course.restarts < _MOST_RESTARTS
            if training.scale and first and allowance.covers(1) and _misjudged(self):
                return Move.RESCALE
        if converged:
            return Move.FINISH
        if pace * _PATIENCE > math.log(residual / target):
            return Move.CONTINUE
        if self.misfit_of_data > residual / 2 and pace < _CRAWLING:
            return Move.DISTRUST if course.trust > _LEAST_TRUST else Move.FINISH
        if self._leaks(course):
            return Move.BALANCE
        # What no network can meet stays the same however wide it is.
        if (
            training.windows
            and course.futile_at(residual) >= _MOST_FUTILE
            and abs(pace) < _CRAWLING
        ):
            return Move.FINISH
        left = plan.share(course.start, end) * count
        doubling = _SPARE_WINDOWS + _LONGER * math.log2(left)  # if each is longer than the last
        entries = self.rows * len(self.weights)
        stalled = self.pace(_STALL_STEPS) < _STALLED
        poor = residual > _POOR or (stalled and residual > _FAR * target)
        possible = {
            Move.SHORTEN: training.windows == 0
            and 2 * count <= MAX_WINDOWS
            and allowance.covers(min(2 * left, doubling) if poor else 2 * left),
            Move.WIDEN: bool(training.grow)
            and WIDER**4 * entries < MAX_JACOBIAN
            and allowance.covers(left, _WIDTH_COST),
            Move.DENSIFY: not self.phase.points
            and self.overfit > _OVERFIT
            and course.oversampling < _MOST_OVERSAMPLING
            and DENSER * entries < MAX_JACOBIAN
            and allowance.covers(left, DENSER),
        }
        # Short windows cure what is hard in time, cheaply. Only width cures what is hard in space.
        order = [Move.DENSIFY, Move.WIDEN, Move.SHORTEN]
        if not plan.problem.domain.space or count < _FIRST_WINDOWS * _LONGER**course.widenings:
            order = [Move.SHORTEN, *order]
        return next(filter(possible.get, order), Move.FINISH if stalled else Move.CONTINUE)

    def _leaks(self, course: Course) -> bool:
        """Balances slow an easy problem down, so they wait until a poor fit shows a need."""
        if self.residual() < _POOR or course.balance >= BALANCES[-1]:
            return False
        return self.leak() > _LEAKY * self.residual()


def stricter(stage: Stage, course: Course, excess: float) -> Course | None:
    """The course to go on with, if a stage met its target with `excess` times too much error."""
    target = (stage.training.target or 0.0) / course.strictness
    if excess <= 1 or not stage.residuals or not _LEAST_RESIDUAL < stage.residual() < target:
        return None
    further = _SPARE * min(excess, _MOST_EXCESS) * target / stage.residual()
    return attrs.evolve(course, strictness=course.strictness * further)


def next_window(stage: Stage, course: Course, allowance: Allowance) -> Course:
    """As long as the last, or longer if that was easy or the budget is short, up to a break."""
    breaks = stage.formulation.plan.breaks
    end = next(each for each in breaks if each > course.end)
    if course.end in breaks:
        return attrs.evolve(course, start=course.end, end=end, phase=0)
    count = (end - course.end) / (course.end - course.start)
    if stage.training.windows == 0:
        easy = _BRISK < stage.pace() < math.inf
        count = min(count / _LONGER if easy else count, max(allowance.windows(), count / 2))
    until = course.end + (end - course.end) / round(count) if round(count) > 1 else end
    return attrs.evolve(course, start=course.end, end=until, phase=0)


@torch.no_grad()
def measured_scales(stage: Stage, fields: Pointwise | None = None) -> Scales:
    """The scales of `fields`, by default the stage's. What may be mere error counts for no size."""
    problem, plan = stage.formulation.problem, stage.formulation.plan
    function, variables = stage.objective.at(stage.weights)
    points = problem.domain.interior(_PROBES, Stream(0))
    values = fields(points) if fields else function(points.to(stage.weights))
    offsets, sizes = dict(plan.scales.offsets), dict(plan.scales.sizes)
    whole = problem.domain.bounds == plan.problem.domain.bounds
    least = max(_MERE_ERROR * stage.residual(), _LEAST_SHRINK) if whole else 1
    for field, column in zip(problem.fields, values.T, strict=True):
        if (size := 2 * float(column.std())) > min(least, 1) * sizes[field]:
            offsets[field], sizes[field] = float(column.mean()), size
    if flow := plan.flow:
        sizes |= dict.fromkeys(flow.velocity, max(sizes[component] for component in flow.velocity))
    found = {symbol: float(variables[symbol]) for symbol in plan.scales.variables}
    return attrs.evolve(plan.scales, offsets=offsets, sizes=sizes, variables=found)


def _misjudged(stage: Stage) -> bool:
    expected, found = stage.formulation.plan.scales, measured_scales(stage)
    ratios = [found.sizes[field] / size for field, size in expected.sizes.items()]
    ratios += [found.variables[s] / value for s, value in expected.variables.items() if value]
    return any(not 1 / _MISJUDGED < ratio < _MISJUDGED for ratio in ratios)
