"""The free nodes as one vector, and sparse Jacobians of functions of it.

Every stencil reaches one node in each direction. So nodes of one channel whose indices agree
modulo 3 share no unknown, and one backward pass gives the rows of them all.
"""

import functools
import itertools
from collections.abc import Callable

import numpy as np
import scipy.sparse
import torch
from torch import Tensor

from pde_solvers.flow.layout import Layout
from pde_solvers.flow.staggering import Fields, end, lower
from pde_solvers.grids.grid import Axis


class Unknowns:
    """The free nodes, numbered by nested dissection, which keeps the factors of a matrix sparse."""

    def __init__(self, layout: Layout) -> None:
        axes, dims = layout.staggering.grid.axes, layout.staggering.dims
        rank = _dissection(tuple(a.cells + 1 for a in axes), tuple(a.periodic for a in axes))
        free = torch.zeros(len(layout.free), *rank.shape, dtype=torch.bool)
        self._windows = [tuple(map(slice, mask.shape)) for mask in layout.free]
        for c, (mask, window) in enumerate(zip(layout.free, self._windows, strict=True)):
            free[c][window] = mask > 0
        repeated = [a for a, axis in enumerate(axes) if axis.periodic]
        for a in repeated:
            end(free[a], dims[a], 1).fill_(False)
        nodes = free.nonzero()
        nodes = nodes[rank[tuple(nodes.T[1:])].argsort(stable=True)]
        self.channel, *self._indices = nodes.T
        self.count = len(nodes)
        self._numbers = torch.full(free.shape, self.count)
        self._numbers[tuple(nodes.T)] = torch.arange(self.count)
        starts = np.cumsum([0, *(mask.numel() for mask in layout.free)])
        flat = torch.zeros_like(self._numbers)
        for c, (mask, window) in enumerate(zip(layout.free, self._windows, strict=True)):
            flat[c][window] = torch.arange(starts[c], starts[c + 1]).view(mask.shape)
        self._flat = flat[tuple(nodes.T)]
        for a in repeated:
            end(self._numbers[a], dims[a], 1).copy_(
                end(lower(self._numbers[a], dims[a]), dims[a], 0)
            )
        self._sources = [self._numbers[c][w].contiguous() for c, w in enumerate(self._windows)]
        self._colours = [_colouring(axis) for axis in axes]

    def gather(self, fields: Fields) -> Tensor:
        """The vector `(count,)` of one set of fields."""
        return torch.cat([field.flatten() for field in fields]).index_select(0, self._flat)

    def scatter(self, vector: Tensor) -> list[Tensor]:
        """Fields `(1, *nodes)` that are zero where they are not free."""
        padded = torch.cat([vector, vector.new_zeros(1)])
        return [padded.index_select(0, n.flatten()).view(1, *n.shape) for n in self._sources]

    def jacobian(self, function: Callable[[Fields], Fields], at: Fields) -> scipy.sparse.csc_array:
        """The derivative of the free nodes of `function` with respect to those of its argument."""
        vector = torch.zeros(self.count, dtype=torch.float64, requires_grad=True)
        with torch.enable_grad():
            outputs = function(list(map(torch.add, at, self.scatter(vector))))
        colour = [table[index] for (table, _), index in zip(self._colours, self._indices)]
        entries = []
        for c, output in enumerate(outputs):
            for shades in itertools.product(*(range(len(near)) for _, near in self._colours)):
                chosen = functools.reduce(
                    torch.logical_and, map(torch.eq, colour, shades), self.channel == c
                )
                seed = torch.zeros(output.numel(), dtype=torch.float64)
                seed[self._flat[chosen] - sum(each.numel() for each in outputs[:c])] = 1
                (slopes,) = torch.autograd.grad(output, vector, seed.view_as(output), True)
                columns = slopes.nonzero()[:, 0]
                near = [
                    table[shade][index[columns]]
                    for (_, table), shade, index in zip(self._colours, shades, self._indices)
                ]
                entries.append((slopes[columns], self._numbers[c][tuple(near)], columns))
        values, rows, columns_ = (torch.cat(parts).numpy() for parts in zip(*entries, strict=True))
        return scipy.sparse.csc_array((values, (rows, columns_)), (self.count, self.count))


def _colouring(axis: Axis) -> tuple[Tensor, Tensor]:
    """Each index's colour `(n + 1,)`, and its neighbour of each colour `(colours, n + 1)`."""
    index = torch.arange(axis.cells + 1)
    colour = index % 3
    if axis.periodic:  # the pattern must not meet itself out of step
        colour[axis.cells // 3 * 3 : axis.cells] += 3
    near = torch.zeros(int(colour.max()) + 1, len(index), dtype=torch.int64)
    for shift in (-1, 0, 1):
        other = (
            (index + shift) % axis.cells if axis.periodic else (index + shift).clamp(0, axis.cells)
        )
        near[colour[other], index] = other
    return colour, near


@functools.lru_cache(maxsize=256)
def _dissection(shape: tuple[int, ...], periodic: tuple[bool, ...]) -> Tensor:
    """A rank `(*shape)` for each cell: first two halves, then the layer that separates them."""
    dim = max(range(len(shape)), key=lambda a: (periodic[a] and shape[a] > 1, shape[a]))
    if shape[dim] < 3:
        return torch.arange(int(np.prod(shape))).view(shape)

    def part(count: int) -> Tensor:
        cut = tuple(flag and a != dim for a, flag in enumerate(periodic))
        return _dissection((*shape[:dim], count, *shape[dim + 1 :]), cut)

    if periodic[dim]:
        rest = part(shape[dim] - 1)
        return torch.cat([part(1) + rest.numel(), rest], dim)
    first, second = part(shape[dim] // 2), part((shape[dim] - 1) // 2)
    return torch.cat([first, part(1) + first.numel() + second.numel(), second + first.numel()], dim)
