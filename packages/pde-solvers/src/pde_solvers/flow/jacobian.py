"""The free nodes as one vector, and sparse Jacobians of functions of it.

Every stencil reaches one node in each direction.
"""

import functools
import itertools
import operator
from collections.abc import Callable, Iterator

import numpy as np
import scipy.sparse
import torch
from torch import Tensor

from pde_solvers.flow.layout import Layout
from pde_solvers.flow.staggering import Fields, end, lower
from pde_solvers.grids.jacobian import Colour, coloured, colouring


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
        self._colours = [colouring(a.cells + 1, a.cells if a.periodic else None, 1) for a in axes]

    def gather(self, fields: Fields) -> Tensor:
        """The vector `(count,)` of one set of fields."""
        return torch.cat([field.flatten() for field in fields]).index_select(0, self._flat)

    def scatter(self, vector: Tensor) -> list[Tensor]:
        """Fields `(1, *nodes)` that are zero where they are not free."""
        padded = torch.cat([vector, vector.new_zeros(1)])
        return [padded.index_select(0, n.flatten()).view(1, *n.shape) for n in self._sources]

    @torch.enable_grad()
    def jacobian(self, function: Callable[[Fields], Fields], at: Fields) -> scipy.sparse.csc_array:
        """The derivative of the free nodes of `function` with respect to those of its argument."""
        vector = torch.zeros(self.count, dtype=torch.float64, requires_grad=True)
        outputs = function(list(map(torch.add, at, self.scatter(vector))))
        matrices = []
        for c in range(len(outputs)):  # each pass then goes back through one channel only
            own = self.gather([each if k == c else each.detach() for k, each in enumerate(outputs)])
            matrices.append(coloured(own, vector, self._groups(c)))
        return functools.reduce(operator.add, matrices).tocsc()

    def _groups(self, channel: int) -> Iterator[Colour]:
        for shades in itertools.product(*(range(len(near)) for _, near in self._colours)):
            members, readers = self.channel == channel, []
            for (colour, near), shade, index in zip(self._colours, shades, self._indices):
                members &= colour[index] == shade
                readers.append(near[shade][index])
            yield members.nonzero()[:, 0], self._numbers[channel][tuple(readers)].take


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
