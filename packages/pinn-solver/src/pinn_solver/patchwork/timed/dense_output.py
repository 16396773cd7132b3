"""The steps of a leg as networks in space and time, which take less room and have rates."""

import numpy as np
import torch
from torch import Tensor

from affine_fourier import BoxFeatures, Patchwork
from pde_core.geometry.cut_boxes import unit_rule
from pinn_solver.patchwork import effort
from pinn_solver.patchwork.timed.instant import Instant
from pinn_solver.patchwork.timed.integrator import OPENING, Leg
from pinn_solver.patchwork.timed.lagrange import interpolation
from pinn_solver.patchwork.timed.windows import in_time

_EXTRA = 1
"""The degrees that time adds, so that the top features in space can change within a window."""

_LOST, _HALVINGS = 0.3, 3
"""A window that loses more than this share of the allowed error is halved, at most so often."""

_DECAY = 0.1
"""What lies beyond the top degree in time is taken as this share of the squares of the last two."""


class DenseOutput:
    def __init__(self, model: Instant, leg: Leg) -> None:
        self._model, self._times, self._points = model, leg.times, leg.order + 3
        fields = torch.stack([state[0] for state in leg.states]).view(-1, *model.shape)
        if leg.restarts:
            self._continue_back(fields, model.frozen.forgetful, 1)
        if leg.restarts and model.system.pressure is not None:
            self._continue_back(fields, [model.system.pressure], 1 + OPENING)
        self._orthonormal = torch.einsum("bij,nbfj->bfin", model.roots, fields).contiguous()
        self._degree, frequency = model.features.degree + _EXTRA, model.features.frequency
        self._unit, shares = unit_rule(self._degree + 2, 1)
        line = BoxFeatures(1, self._degree, frequency)(torch.from_numpy(2 * self._unit - 1))
        roots = torch.from_numpy(shares).sqrt()[:, None]
        self._projection = (torch.linalg.pinv(roots * line) * roots.T).to(model.device)
        degrees = model.features.multiples.sum(1, keepdim=True)
        self._kept = degrees + torch.arange(self._degree + 1, device=model.device) <= self._degree
        self.effort = effort.of_passing(fields.numel())

    def _continue_back(self, fields: Tensor, columns: list[int], count: int) -> None:
        """Replace the first `count` states of some fields by a parabola through the next."""
        mixing = interpolation(self._times[count:], np.array(self._times[:count]), 3)
        later = fields[count:, :, columns]
        fields[:count, :, columns] = torch.tensordot(later.new_tensor(mixing), later, 1)

    def _series(self, start: float, end: float) -> Tensor:
        """`(boxes, F, M, degree + 1)`: for orthonormal features in space, the weights in time."""
        wanted = start + (end - start) * self._unit[:, 0]
        mixing = self._projection.new_tensor(interpolation(self._times, wanted, self._points))
        self.effort += effort.of_passing(self._orthonormal.numel())
        return torch.matmul(self._orthonormal, (self._projection @ mixing).T)

    def seams(self, allowed: float) -> list[float]:
        """From 0 to the leg's end: those of windows that keep to the `allowed` error."""
        return [0.0, *self._ends(0.0, self._times[-1], _LOST * allowed, _HALVINGS)]

    def _ends(self, start: float, end: float, allowed: float, halvings: int) -> list[float]:
        squares = self._series(start, end).square()
        lost = _DECAY * squares[..., -2:].sum((2, 3)) + (squares * ~self._kept).sum((2, 3))
        if not halvings or self._model.shares @ lost @ self._model.counted() ** 2 <= allowed**2:
            return [end]
        halves = (start, (start + end) / 2), ((start + end) / 2, end)
        return [each for half in halves for each in self._ends(*half, allowed, halvings - 1)]

    def window(self, start: float, end: float) -> Patchwork:
        """Its time counts from 0."""
        model, series = self._model, self._series(start, end) * self._kept
        weights = torch.linalg.solve_triangular(model.roots[:, None], series, upper=True).cpu()
        network = in_time(model.network(), self._degree, end - start)
        own, multiples = model.features.multiples.cpu(), network.features.multiples
        in_space = (multiples[:, None, :-1] == own).all(2)
        picked = weights[:, :, in_space.int().argmax(1), multiples[:, -1]]
        network.weight.data = picked * in_space.any(1)
        return network
