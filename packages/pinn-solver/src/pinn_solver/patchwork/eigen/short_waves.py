"""Boxes in which a wanted mode could have waves too short for the features.

Such a mode would be skipped and leave no residual behind: one that lives in a slow inclusion, say,
where no other mode draws the tree. So the equations themselves are asked.
"""

from collections.abc import Iterable

import numpy as np
import torch
from torch import Tensor

from pde_core.geometry.arrays import Flags
from pinn_solver.patchwork.rows.model import Model
from pinn_solver.patchwork.rows.sampled import Sampled

_FAR = 1e3
"""At this many times the highest wavenumber of a box, only the leading terms matter."""

_SHARE = 0.2
"""Of a box, where such waves must be possible. Beside a singular point they always are."""

_POINTS = 24
"""About so many points of each box are asked."""


def short_waves(model: Model, values: Iterable[float]) -> Flags:
    """`(boxes of the tree, d)`: the cuts for waves of any eigenvalue μ up to one of `values`.

    The equations turn a wave exp(ikx) into P(k). If P changes sign between the highest k that a
    box resolves and infinity, a shorter wave solves them.
    """
    sites, rest = model.sites, model.units.new_zeros(model.shape)
    found = np.zeros((model.shape[0], sites.tree.low.shape[1]), bool)
    for value in values:
        model.unknowns = [value]
        read = model.reader(rest, lambda relations: relations.slopes)
        for sampled in model.inside:
            step = 1 + sampled.weights.shape[1] // _POINTS
            slopes, weights = read(sampled)[..., ::step], sampled.weights[:, ::step]
            for axis, half in enumerate(sampled.half.T):
                highest = model.features.degree / (2 * half)
                own, far = (_symbol(sampled, slopes, axis, k) for k in (highest, _FAR * highest))
                ratios = torch.linalg.solve_ex(far, own)[0].nan_to_num(0, 0, 0)
                crossed = (torch.linalg.eigvals(ratios).real < 0).any(-1)
                short = (weights * crossed).sum(1) > _SHARE * weights.sum(1)
                found[sampled.boxes[short].cpu().numpy(), axis] = True
    return sites.by_box(found)


def _symbol(sampled: Sampled, slopes: Tensor, axis: int, wavenumbers: Tensor) -> Tensor:
    """`(g, q, equations, fields)`: P for waves along `axis`, with a wavenumber for each box."""
    relations = sampled.relations
    shape = (*slopes[:, 0].shape, relations.count, relations.count)
    matrix = slopes.new_zeros(shape, dtype=torch.complex128)
    for slope, (row, symbol) in zip(slopes.unbind(1), relations.terms, strict=True):
        if (order := relations.orders[symbol][axis]) == len(symbol.axes):
            factor = 1j**order * wavenumbers[:, None] ** order
            matrix[..., row, relations.columns[symbol]] += slope * factor
    return matrix
