"""The direct pressure solve: ∇·(w ∇φ) = r, with a weight w from 0 (blocked) to 1 on each face.

Faces whose weight differs from the bare box's change the operator by a matrix Δ on a few cells.
With G the box's inverse, the true inverse is G − G Δ (I + G Δ)⁻¹ G.
The middle factor is the capacitance matrix.
"""

from collections.abc import Sequence

import numpy as np
import scipy.sparse
import torch
from scipy.sparse.csgraph import connected_components
from torch import Tensor
from torch.nn.functional import pad

from pde_solvers.flow.modes import BoxModes, transform
from pde_solvers.flow.staggering import (
    Staggering,
    bordered,
    end,
    lower,
    spans,
    upper,
    volumes,
    wrapped,
)
from pde_solvers.grids.grid import Grid
from pde_solvers.stepping import Unfit

MAX_WALL_CELLS = 12_000


class Poisson:
    """Call with r `(batch, *cells)`. It is matrix products only, so its gradient is one more solve.

    `weights` has a float64 `(*faces)` tensor for each axis. φ is zero beyond an open side, and
    means nothing in cells that are not `wet`, whose faces are all blocked.
    """

    def __init__(self, staggering: Staggering, weights: Sequence[Tensor], wet: Tensor) -> None:
        grid, cast = staggering.grid, staggering.cast
        self._dims = staggering.dims
        opened = [
            [bool(end(weight, dim, side).any()) and not axis.periodic for side in (0, 1)]
            for weight, dim, axis in zip(weights, self._dims, grid.axes, strict=True)
        ]
        self.closed = not np.any(opened)
        """Whether no side is open, so that nothing fixes the level of the pressure."""
        self._box = box = BoxModes(staggering, opened)
        self._load = cast(-volumes(grid) * wet)
        self._capacitance: Tensor | None = None
        cells, change = _change(grid, weights, wet, opened)
        if len(cells):
            rows = torch.unravel_index(cells, grid.cells)
            green = box.green(rows)
            identity = torch.eye(len(cells), dtype=torch.float64)
            product = torch.from_numpy(change @ green.numpy())
            capacitance = torch.linalg.solve(identity + product, torch.from_numpy(change.toarray()))
            spare = _spare(len(cells))
            self._capacitance = cast(pad(capacitance, (0, spare, 0, spare)).contiguous())
            # Only the layers that hold a changed cell are transformed, thinnest axis first.
            layers, inside = zip(*(row.unique(return_inverse=True) for row in rows), strict=True)
            self._window = [
                cast(pad(matrix[layer], (0, 0, 0, min(_spare(len(layer)), count - len(layer)))))
                for matrix, layer, count in zip(box.synthesis, layers, grid.cells, strict=True)
            ]
            sizes = tuple(map(len, self._window))
            self._order = sorted(self._dims, key=lambda dim: sizes[dim] / grid.cells[dim])
            index = np.ravel_multi_index([i.numpy() for i in inside], sizes)
            self._cells = pad(torch.as_tensor(index, device=staggering.device), (0, spare))

    def __call__(self, divergence: Tensor) -> Tensor:
        load = self._box.analyse(divergence * self._load)
        if self._capacitance is not None:
            near = transform(self._box.invert(load), self._window, self._order)
            flat = near.flatten(1)
            charge = flat.index_select(1, self._cells) @ self._capacitance
            near = torch.zeros_like(flat).index_add(1, self._cells, charge).view(near.shape)
            load = load - transform(near, [matrix.T for matrix in self._window], self._order[::-1])
        return self._box.synthesise(self._box.invert(load))


def _spare(count: int) -> int:
    """Zeros to add, up to an eighth more, so that like obstacles share a compiled library."""
    return -count % max(1 << count.bit_length() >> 4, 1)


def _change(
    grid: Grid, weights: Sequence[Tensor], wet: Tensor, opened: Sequence[Sequence[bool]]
) -> tuple[Tensor, scipy.sparse.csr_array]:
    """The flat indices `(m,)` of the cells on which Δ is not zero, and Δ `(m, m)`."""
    outside = wet.numel()
    numbers, is_wet = torch.arange(outside).view(wet.shape), bordered(wet.flatten(), -1)[1:]
    faces = []
    for a, (axis, weight) in enumerate(zip(grid.axes, weights, strict=True)):
        dim = a - wet.ndim
        cells = wrapped(numbers, dim) if axis.periodic else bordered(numbers, dim, outside)
        box = torch.ones_like(weight)
        for side in (0, 1):
            end(box, dim, side).fill_(opened[a][side] or (axis.periodic and side == 0))
        low, high = lower(cells, dim), upper(cells, dim)
        # Faces inside a solid keep the box's weight: what happens there concerns no one.
        weight = torch.where(is_wet[low] | is_wet[high], weight * box, box)
        change = (weight - box) * volumes(grid, a) / grid.along(a, spans(axis)) ** 2
        faces.append([part.flatten().numpy() for part in (low, high, weight, change)])
    below, above, weight_, change_ = map(np.concatenate, zip(*faces, strict=True))
    size, linked, changed = outside + 1, weight_ > 0, change_ != 0
    if not changed.any():
        return numbers.flatten()[:0], scipy.sparse.csr_array((0, 0))
    links = scipy.sparse.coo_array((weight_[linked], (below[linked], above[linked])), (size, size))
    labels = connected_components(links, directed=False)[1]
    anchored = labels[outside] if np.any(opened) else np.bincount(labels[is_wet.numpy()]).argmax()
    i, j, c = below[changed], above[changed], change_[changed]
    touched = np.setdiff1d(np.union1d(i, j), [outside])
    if len(touched) > MAX_WALL_CELLS:
        raise Unfit(f"{len(touched)} cells touch an obstacle, and the limit is {MAX_WALL_CELLS}")
    # Every other sealed region has no level of its own, so one of its cells is tied to zero.
    regions, first = np.unique(labels[touched], return_index=True)
    tied = touched[first[regions != anchored]]
    entries = np.concatenate([c, c, -c, -c, np.full(len(tied), -c.mean())])
    places = np.concatenate([i, j, i, j, tied]), np.concatenate([i, j, j, i, tied])
    matrix = scipy.sparse.csr_array((entries, places), (size, size))
    return torch.from_numpy(touched), matrix[touched][:, touched]
