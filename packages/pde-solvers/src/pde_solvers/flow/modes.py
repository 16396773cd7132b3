"""The inverse of −Δ on the bare box, by diagonalising it along each axis.

A dense transform costs as much per cell as its axis is long. So a long axis is cut into blocks that
are diagonalised apart, and a small system for each mode of the other axes joins them at the seams.
"""

import math
from collections.abc import Sequence

import torch
from torch import Tensor

from pde_solvers.flow.staggering import Staggering, bordered, spans, wrapped
from pde_solvers.grids.grid import Axis
from pde_solvers.stepping import Unfit

MAX_AXIS_CELLS = 8192
LONGEST_WHOLE = 192
_BLOCK = 64
"""Cells in a block. Past three blocks, their products and the seams cost less than one whole."""


class BoxModes:
    """`synthesise(invert(analyse(load)))` solves for `load` `(batch, *cells)`, sources per cell.

    `opened` says for both sides of each axis whether the solution is zero there; otherwise its
    slope is. With no side open, the load must sum to zero and the level is arbitrary.
    """

    def __init__(self, staggering: Staggering, opened: Sequence[Sequence[bool]]) -> None:
        axes, cells, cast = staggering.grid.axes, staggering.grid.cells, staggering.cast
        if max(cells) > MAX_AXIS_CELLS:
            raise Unfit(f"flow is limited to {MAX_AXIS_CELLS} cells along one axis")
        operators, self._dims = list(map(_operator, axes, opened)), staggering.dims
        values, vectors = zip(*map(torch.linalg.eigh, operators), strict=True)
        self._modes = [axis.widths.rsqrt()[:, None] * each for axis, each in zip(axes, vectors)]
        self._spectrum = _summed(values)
        if closed := not any(map(any, opened)):  # any positive value for the constant mode will do
            self._spectrum.view(-1)[0] = min(each[1] for each in values)
        self._long = long = cells.index(max(cells)) - len(cells)
        self.synthesis = list(self._modes)
        """For each axis, the float64 matrix `(cells, modes)` from modes to cells."""
        matrices, spectrum = list(self._modes), self._spectrum
        self._seams: Tensor | None = None
        if cells[long] > LONGEST_WHOLE:
            spectra = list(values)
            spectra[long], matrices[long], seams = _cut(axes[long], operators[long])
            self.synthesis[long] = torch.block_diag(*matrices[long])[: cells[long]]
            spectrum, seams = _summed(spectra), seams @ self.synthesis[long]
            weights = (1 / spectrum).movedim(long, -1).flatten(0, -2)
            coupling = torch.eye(len(seams)) - torch.stack([seams * w @ seams.T for w in weights])
            if closed:
                constant = torch.linalg.eigh(coupling[0])[1][:, 0]
                coupling[0] += constant.outer(constant)
            self._seams, self._joins = cast(seams), cast(torch.linalg.inv(coupling).contiguous())
        self._count, self._inverse = cells[long], cast(1 / spectrum)
        self._backward = [cast(matrix.contiguous()) for matrix in matrices]
        self._forward = [cast(matrix.mT.contiguous()) for matrix in matrices]

    def analyse(self, load: Tensor) -> Tensor:
        if missing := self._inverse.shape[self._long] - self._count:
            load = torch.nn.functional.pad(load, (0, 0) * (-1 - self._long) + (0, missing))
        return transform(load, self._forward, self._dims)

    def invert(self, modal: Tensor) -> Tensor:
        modal = modal * self._inverse
        if self._seams is None:
            return modal
        gaps = _along(modal, self._seams, self._long).movedim(self._long, -1)
        mends = (gaps.flatten(1, -2)[..., None, :] * self._joins).sum(-1).view(gaps.shape)
        spread = _along(mends.movedim(-1, self._long), self._seams.T, self._long)
        return torch.addcmul(modal, spread, self._inverse)

    def synthesise(self, modal: Tensor) -> Tensor:
        return transform(modal, self._backward, self._dims).narrow(self._long, 0, self._count)

    def green(self, rows: Sequence[Tensor]) -> Tensor:
        """The inverse `(m, m)` between the cells whose indices along each axis are `rows`."""
        across = self._spectrum.new_ones(len(rows[0]), 1)
        for dim, modes, row in zip(self._dims, self._modes, rows, strict=True):
            if dim != self._long:
                across = (across[:, :, None] * modes[row][:, None]).flatten(1)
        layers, layer_of = rows[self._long].unique(return_inverse=True)
        along = self._modes[self._long][layers]
        inverse = 1 / self._spectrum.movedim(self._long, 0).flatten(1)
        green = inverse.new_empty(len(across), len(across))
        for layer, mode in enumerate(along):
            here = layer_of == layer
            green[here] = across[here] @ (across * ((along * mode) @ inverse)[layer_of]).T
        return green


def transform(values: Tensor, matrices: Sequence[Tensor], dims: Sequence[int]) -> Tensor:
    """`values` `(batch, ...)` with `matrices[dim]` applied along each of `dims` in turn."""
    for dim in dims:
        values = _along(values, matrices[dim], dim)
    return values


def _along(values: Tensor, matrix: Tensor, dim: int) -> Tensor:
    """Apply `matrix` `(m, n)`, or the blocks `(count, n, n)` on the diagonal of one."""
    if matrix.ndim == 2 and dim == -1:
        return torch.unflatten(values.flatten(0, -2) @ matrix.T, 0, values.shape[:-1])
    before, after = values.shape[:dim], values.shape[dim:][1:]
    stack = values.reshape(math.prod(before), -1, matrix.shape[-1], math.prod(after))
    if matrix.ndim == 2:  # from the left, as a transposed copy would cost more than the product
        product = matrix.expand(len(stack), -1, -1).bmm(stack[:, 0])
    else:
        product = torch.einsum("pij,apjc->apic", matrix, stack)
    return product.reshape(*before, -1, *after)


def _summed(lines: Sequence[Tensor]) -> Tensor:
    return torch.stack(torch.meshgrid(*lines, indexing="ij")).sum(0)


def _operator(axis: Axis, opened: Sequence[bool]) -> Tensor:
    """−∂² as a symmetric matrix `(n, n)`, for values times the roots of the widths."""
    scale, conductance = axis.widths.rsqrt(), 1 / spans(axis)
    if not axis.periodic:
        conductance[[-side for side in (0, 1) if not opened[side]]] = 0
    jumps = (wrapped if axis.periodic else bordered)(torch.diag(scale), -1).diff()
    return -(jumps * conductance).diff() * scale


def _cut(axis: Axis, operator: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """Split `operator` into (blocks) − SᵀS, where S `(seams, cells)` sums across each seam.

    Returns the blocks' eigenvalues `(count · n,)`, their modes `(count, n, n)`, and S.
    """
    count = math.ceil(axis.cells / _BLOCK)
    size = math.ceil(axis.cells / count)
    after = torch.arange(0 if axis.periodic else size, axis.cells, size)
    seams = operator.new_zeros(len(after), axis.cells)
    for cell in (after - 1, after):
        seams[torch.arange(len(after)), cell] = spans(axis)[after].rsqrt()
    scale = axis.widths.rsqrt()
    apart = operator + (seams * scale).T @ (seams * scale)
    # The last block is filled up with cells that are coupled to nothing.
    filling = operator.new_ones(count * size - axis.cells)
    apart = torch.block_diag(apart, filling.diag() * operator.max()).view(count, size, count, size)
    values, vectors = torch.linalg.eigh(apart.diagonal(dim1=0, dim2=2).movedim(-1, 0))
    return values.flatten(), torch.cat([scale, filling]).view(count, size, 1) * vectors, seams
