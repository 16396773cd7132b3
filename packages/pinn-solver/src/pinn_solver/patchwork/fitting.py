"""Fit the weights of one model."""

import math

import attrs
import numpy as np
from torch import Tensor

from affine_fourier import Patchwork
from pde_core.errors import Diverged
from pinn_solver.patchwork.budget import MOST_NUMBERS
from pinn_solver.patchwork.rows.model import Function, Model
from pinn_solver.patchwork.task import Task
from scale_correction import sparse_gauss_newton

_GROWTH = 1.4
"""Effort and memory rise as this power of the number of boxes."""


@attrs.frozen(eq=False)
class Fit:
    model: Model
    weights: Tensor
    converged: bool
    unknowns: list[float]

    @property
    def network(self) -> Patchwork:
        return self.model.network(self.weights)

    @property
    def room(self) -> float:
        """How many times more memory a fit may take."""
        sampled = (group.sampled for group in self.model.groups)
        # In a box that a wall cuts, the features outweigh the rows.
        features = sum(
            s.features.numel() * (1 + len({*s.relations.orders.values()})) for s in sampled
        )
        return MOST_NUMBERS / (self.model.jacobian.held + features) if self.model.jacobian else 1.0

    def more_boxes(self, dearer: float = math.inf) -> float:
        """How many boxes may be added, for a fit that is at most so many times `dearer`."""
        return float(self.model.shape[0] * (min(dearer, self.room) ** (1 / _GROWTH) - 1))


def values_of(network: Patchwork) -> Function:
    return lambda points: network.derivatives(points, [(0,) * points.shape[1]])[0]


def fit(task: Task, model: Model, start: Function | Fit, rate: float, steps: int) -> Fit:
    """From `start`, which a linear problem has no use for: it sets out from the fields' levels."""
    if task.system.linear:
        weights = model.features.mixing.new_zeros(model.shape)
        weights[..., 0] = weights.new_tensor([task.scales.offsets[f] for f in task.problem.fields])
    elif not isinstance(start, Fit):
        weights = model.projected(start)
    elif model.sites.cut.any() or not np.array_equal(model.sites.filled, start.model.sites.filled):
        weights = model.projected(values_of(start.network))
    else:  # in a whole box, the features that a companion lacks are orthogonal to the rest
        weights = start.weights.view(start.model.shape)[..., : model.shape[2]].clone()
    return settle(model, weights.flatten(1), rate, steps)


def settle(model: Model, weights: Tensor, rate: float, steps: int) -> Fit:
    """A linear problem takes one step, on old factors if its coefficients have not changed."""
    if not model.system.linear:
        try:
            descent = sparse_gauss_newton(model, weights, rate, steps)
        except Diverged:
            return Fit(model, weights, False, model.unknowns)
        return Fit(model, descent.weights, descent.converged, model.unknowns)
    jacobian = (model.system.autonomous and model.jacobian) or model.linearise(weights)
    residual = model.residual(weights)
    if not residual.isfinite().all():
        raise Diverged("The equations or conditions are not finite at some points of the domain.")
    return Fit(model, weights + jacobian.solve(residual)[0], True, model.unknowns)
