"""Sparse Jacobians by colouring: rows that read no unknown in common share one backward pass."""

import itertools
import math
from collections.abc import Callable, Iterable, Iterator

import numpy as np
import scipy.sparse
import torch
from torch import Tensor

from pde_core.geometry.arrays import Floats
from pde_solvers.grids.grid import Grid

Colour = tuple[Tensor, Callable[[Tensor], Tensor]]
"""The numbers of some rows, and for any columns the one row among them that can read each."""


def coloured(output: Tensor, unknowns: Tensor, colours: Iterable[Colour]) -> scipy.sparse.csr_array:
    """The derivative of `output` with respect to `unknowns`, both flattened."""
    entries = []
    for rows, reader in colours:
        seed = output.new_zeros(output.numel()).index_fill_(0, rows, 1)
        slopes = _pulled_back(output, unknowns, seed)
        columns = slopes.nonzero()[:, 0]
        entries.append((slopes[columns], reader(columns), columns))
    values, row, column = (torch.cat(parts).numpy() for parts in zip(*entries, strict=True))
    indices = (row.astype(np.int32), column.astype(np.int32))
    return scipy.sparse.csr_array((values, indices), (output.numel(), unknowns.numel()))


def colouring(count: int, period: int | None, reach: int) -> tuple[Tensor, Tensor]:
    """Along one axis: each node's colour `(count,)`, and its neighbour `(colours, count)` of each.

    Nodes read no farther than `reach`. With a `period`, they wrap around after that many.
    """
    index, width = torch.arange(count), 2 * reach + 1
    colour = index % width
    if period:  # the pattern must not meet itself out of step
        colour[period // width * width : period] += width
    near = torch.zeros(int(colour.max()) + 1, count, dtype=torch.int64)
    for shift in range(-reach, reach + 1):
        other = (index + shift) % period if period else (index + shift).clamp(0, count - 1)
        near[colour[other], index] = other
    return colour, near


def cell_jacobian(
    function: Callable[[Tensor], Tensor], state: Tensor, grid: Grid
) -> scipy.sparse.csr_array:
    """Of a function on states `(1, channels, *cells)` that reads up to two cells away.

    Most read only the cells across their faces, which takes 7 passes in 3D in place of 125.
    """
    with torch.enable_grad():
        output = function(state := state.detach().requires_grad_())
    if not output.requires_grad:
        return scipy.sparse.csr_array((state.numel(),) * 2)
    matrix = coloured(output, state, _in_each_channel(state, across_faces(grid.cells)))
    probe = np.random.default_rng(0).uniform(1, 2, state.numel())
    missed = _pulled_back(output, state, torch.from_numpy(probe)).numpy() - probe @ matrix
    if (abs(missed) <= 1e-10 * (probe @ abs(matrix))).all():
        return matrix
    return coloured(output, state, _in_each_channel(state, within_reach(grid, 2)))


def dense_jacobian(function: Callable[[Tensor], Tensor], values: Tensor) -> Floats:
    """Of a function on states `(batch, n)`, at `values` `(n,)`. Each of n copies gives a row."""
    count = len(values)
    with torch.enable_grad():
        output = function(copies := values.repeat(count, 1).requires_grad_())
    if not output.requires_grad:
        return np.zeros((count, count))
    return _pulled_back(output, copies, torch.eye(count).to(output)).view(count, count).numpy()


def _pulled_back(output: Tensor, unknowns: Tensor, seed: Tensor) -> Tensor:
    """A root has an infinite slope at zero, which says nothing of the next step."""
    (slopes,) = torch.autograd.grad(output, unknowns, seed.view_as(output), retain_graph=True)
    return slopes.flatten().nan_to_num(0, 0, 0)


_Shade = tuple[Tensor, Tensor]
"""Which cells have one colour, and for each cell the number of its neighbour of that colour."""


def _in_each_channel(state: Tensor, shades: Iterable[_Shade]) -> Iterator[Colour]:
    size = state[0, 0].numel()
    for (members, near), channel in itertools.product(shades, range(state.shape[1])):
        readers = (near.flatten() + channel * size).repeat(state.shape[1])
        yield members.flatten().nonzero()[:, 0] + channel * size, readers.__getitem__


def across_faces(cells: tuple[int, ...]) -> Iterator[_Shade]:
    """With the colour i + 2j + 3k modulo 2d + 1, a cell and its 2d neighbours all differ."""
    count, numbers = 2 * len(cells) + 1, torch.arange(math.prod(cells))
    strides = [math.prod(cells[axis + 1 :]) for axis in range(len(cells))]
    colour = torch.zeros_like(numbers)
    for axis, stride in enumerate(strides):
        colour += (axis + 1) * (numbers // stride % cells[axis])
    steps = torch.tensor([0, *strides, *(-stride for stride in reversed(strides))])
    for shade in range(count):
        near = numbers + steps[(shade - colour) % count]
        yield colour % count == shade, near.clamp(0, len(numbers) - 1)


def within_reach(grid: Grid, reach: int) -> Iterator[_Shade]:
    lines = [colouring(a.cells, a.cells if a.periodic else None, reach) for a in grid.axes]
    numbers = torch.arange(math.prod(grid.cells)).view(grid.cells)
    for shades in itertools.product(*(range(len(near)) for _, near in lines)):
        members, owners = torch.ones(grid.cells, dtype=torch.bool), []
        for axis, ((colour, near), shade) in enumerate(zip(lines, shades, strict=True)):
            members &= grid.along(axis, colour == shade)
            owners.append(grid.along(axis, near[shade]))
        yield members, numbers[tuple(owners)]
