"""The direct pressure solve: ∇·(w ∇φ) = r, with a weight w from 0 (blocked) to 1 on each face.

On the bare box the operator is diagonalised axis by axis. Faces whose weight differs from the box's
change it by a matrix Δ on a few cells, and with G the box's inverse, the true inverse is
G − G Δ (I + G Δ)⁻¹ G. The middle factor is the capacitance matrix.
"""

import math
from collections.abc import Sequence

import numpy as np
import scipy.sparse
import torch
from scipy.sparse.csgraph import connected_components
from torch import Tensor

from inc_hybrid.flow.staggering import (
    Staggering,
    bordered,
    end,
    lower,
    spans,
    upper,
    volumes,
    wrapped,
)
from inc_hybrid.grid import Axis, Grid
from inc_hybrid.stepping import Unfit

MAX_WALL_CELLS = 12_000
MAX_AXIS_CELLS = 8192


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
        values, modes = zip(*map(_diagonalise, grid.axes, opened), strict=True)
        spectrum = torch.zeros(grid.cells, dtype=torch.float64)
        for a, eigenvalues in enumerate(values):
            spectrum += grid.along(a, eigenvalues)
        if self.closed:  # any positive value for the constant mode picks a level
            spectrum.view(-1)[0] = min(eigenvalues[1] for eigenvalues in values)
        self._inverse = cast(1 / spectrum)
        self._load = cast(-volumes(grid) * wet)
        self._analysis = [cast(matrix.T.contiguous()) for matrix in modes]
        self._synthesis = [cast(matrix.contiguous()) for matrix in modes]
        self._capacitance: Tensor | None = None
        cells, change = _change(grid, weights, wet, opened)
        if len(cells):
            rows = torch.unravel_index(cells, grid.cells)
            green = _green(modes, 1 / spectrum, rows)
            identity = torch.eye(len(cells), dtype=torch.float64)
            product = torch.from_numpy(change @ green.numpy())
            capacitance = torch.linalg.solve(identity + product, torch.from_numpy(change.toarray()))
            self._capacitance = cast(capacitance.contiguous())
            # Only the layers that hold a changed cell are transformed, thinnest axis first.
            layers, inside = zip(*(row.unique(return_inverse=True) for row in rows), strict=True)
            self._window = [cast(matrix[layer]) for matrix, layer in zip(modes, layers)]
            self._order = sorted(self._dims, key=lambda dim: len(layers[dim]) / grid.cells[dim])
            index = np.ravel_multi_index([i.numpy() for i in inside], tuple(map(len, layers)))
            self._cells = torch.as_tensor(index, device=staggering.device)

    def __call__(self, divergence: Tensor) -> Tensor:
        modal = _transform(divergence * self._load, self._analysis, self._dims) * self._inverse
        if self._capacitance is not None:
            near = _transform(modal, self._window, self._order)
            flat = near.flatten(1)
            charge = flat.index_select(1, self._cells) @ self._capacitance
            near = torch.zeros_like(flat).index_copy(1, self._cells, charge).view(near.shape)
            induced = _transform(near, [matrix.T for matrix in self._window], self._order[::-1])
            modal = torch.addcmul(modal, induced, self._inverse, value=-1)
        return _transform(modal, self._synthesis, self._dims)


def _transform(values: Tensor, matrices: Sequence[Tensor], dims: Sequence[int]) -> Tensor:
    for dim in dims:
        matrix = matrices[dim]
        if dim == -1:
            values = values @ matrix.T
        else:  # a product from the left, as a transposed copy would cost more than it
            stack = values.reshape(-1, values.shape[dim], math.prod(values.shape[dim + 1 :]))
            product = matrix.expand(len(stack), -1, -1).bmm(stack)
            values = product.view(*values.shape[:dim], -1, *values.shape[dim + 1 :])
    return values


def _diagonalise(axis: Axis, opened: Sequence[bool]) -> tuple[Tensor, Tensor]:
    """Eigenvalues `(n,)` of −∂² and modes `(n, n)` in columns, orthonormal with the widths."""
    if axis.cells > MAX_AXIS_CELLS:
        raise Unfit(f"flow is limited to {MAX_AXIS_CELLS} cells along one axis")
    scale = axis.widths.rsqrt()
    conductance = 1 / spans(axis)
    conductance[0] *= opened[0] or axis.periodic
    conductance[-1] *= opened[1] or axis.periodic
    jumps = (wrapped if axis.periodic else bordered)(torch.diag(scale), -1).diff()
    values, vectors = torch.linalg.eigh(-(jumps * conductance).diff() * scale)
    return values, scale[:, None] * vectors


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


def _green(modes: Sequence[Tensor], inverse: Tensor, rows: Sequence[Tensor]) -> Tensor:
    """The box's inverse `(m, m)` between the cells whose indices along each axis are `rows`."""
    longest = max(range(len(modes)), key=lambda a: len(modes[a]))
    across = inverse.new_ones(len(rows[0]), 1)
    for a, (matrix, row) in enumerate(zip(modes, rows, strict=True)):
        if a != longest:
            across = (across[:, :, None] * matrix[row][:, None]).flatten(1)
    layers, layer_of = rows[longest].unique(return_inverse=True)
    along, inverse = modes[longest][layers], inverse.movedim(longest, 0).flatten(1)
    green = inverse.new_empty(len(across), len(across))
    for layer, mode in enumerate(along):
        here = layer_of == layer
        green[here] = across[here] @ (across * ((along * mode) @ inverse)[layer_of]).T
    return green
