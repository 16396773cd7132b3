"""Newton's method for a steady balance, with a sparse Jacobian from automatic differentiation."""

import functools
import itertools
import math
from collections.abc import Callable, Sequence

import numpy as np
import scipy.sparse
import torch
from scipy.sparse.linalg import bicgstab, splu
from torch import Tensor

from pde_core.errors import Diverged
from pde_solvers.grids.grid import Axis, Grid

Residual = Callable[[Tensor], Tensor]

_REACH = 2
"""The farthest cell that a stencil reads, along each axis."""
_LARGEST_DIRECT_3D = 6000


def solve(residual: Residual, guess: Tensor, grid: Grid, floating: Sequence[int]) -> Tensor:
    """The root `(1, channels, *cells)` of `residual`. `floating` channels get a mean of zero."""
    volumes = functools.reduce(
        torch.mul,
        [grid.along(n, axis.widths) for n, axis in enumerate(grid.axes)],
        guess.new_ones(()),
    )
    pinned = torch.zeros_like(guess, dtype=torch.bool)
    pinned.flatten(1)[0, [channel * volumes.numel() for channel in floating]] = True
    # The equations of a field with no level are one too many, so one of them makes way for a level.
    state = _newton(lambda u: torch.where(pinned, u - guess, residual(u)), guess, grid)
    left, load = (
        (residual(u) * volumes).abs()[0].reshape(len(u[0]), -1).sum(1) for u in (state, guess)
    )
    for channel in floating:
        if left[channel] > max(1e-4, 4 / min(grid.cells, default=1) ** 2) * load[channel]:
            raise Diverged(
                "There is no steady state: with no condition on its level, what enters a field"
                " through its sources and walls must add up to zero."
            )
        state[0, channel] -= (state[0, channel] * volumes).sum() / volumes.sum()
    return state


def _newton(residual: Residual, state: Tensor, grid: Grid) -> Tensor:
    for _ in range(60):
        inverse = _factorised(jacobian(residual, state, grid), len(grid.axes))
        update = inverse(residual(state))
        whole = state - update
        scale = (whole - _means(whole)).abs() + 1e-6 * whole.abs() + 1e-9 * update.abs()
        scale = _means(scale).clamp(min=1e-13 * float(scale.max()) + 1e-300)
        size = _rms(update / scale)
        # Damp until the next update would be smaller: a test that needs no units for the equations.
        for halvings in range(30):
            trial: Tensor = state - update / 2**halvings
            following: Tensor = inverse(residual(trial))
            if (remaining := _rms(following / scale)) < 1e-7:
                return trial - following
            if remaining < size:
                break
        else:
            break
        state = trial
    raise Diverged("Newton's method found no steady state. There may be none.")


def _means(state: Tensor) -> Tensor:
    return state.reshape(*state.shape[:2], -1).mean(2).reshape(1, -1, *[1] * (state.ndim - 2))


def _rms(values: Tensor) -> float:
    return float(values.square().mean().sqrt())


def _factorised(matrix: scipy.sparse.csr_array, dimensions: int) -> Residual:
    rows = abs(matrix).max(axis=1).toarray().ravel()
    singular = Diverged("The steady equations are singular, so they have no unique solution here.")
    if not (np.isfinite(rows).all() and rows.all()):
        raise singular
    matrix = scipy.sparse.diags_array(1 / rows) @ matrix

    def iterate(right: np.ndarray) -> np.ndarray:
        # Its test for a breakdown is absolute, and Newton's method finishes what it leaves.
        size = np.linalg.norm(right) or 1
        found, _ = bicgstab(matrix, right / size, rtol=1e-8, maxiter=4000)
        if not np.linalg.norm(matrix @ found - right / size) < 1e-3:
            raise Diverged("The iterative solver for steady states in 3D did not converge.")
        return np.asarray(found * size)

    try:
        direct = dimensions < 3 or len(rows) <= _LARGEST_DIRECT_3D
        inverse = splu(matrix.tocsc(), "MMD_AT_PLUS_A", 0.01).solve if direct else iterate
    except RuntimeError:
        raise singular from None

    def apply(right: Tensor) -> Tensor:
        if not right.isfinite().all():
            return right
        return torch.from_numpy(inverse(right.flatten().numpy() / rows)).view_as(right)

    return apply


def jacobian(residual: Residual, state: Tensor, grid: Grid) -> scipy.sparse.csr_array:
    """Cells of one colour read no unknown in common, so one backward pass gives all their rows."""
    with torch.enable_grad():
        output = residual(state := state.detach().requires_grad_())
    colourings = [_colouring(axis) for axis in grid.axes]
    numbers = torch.arange(state.numel()).view(state.shape[1:])
    entries = []
    for channel, *shades in itertools.product(
        range(state.shape[1]), *(range(len(nearest)) for nearest in colourings)
    ):
        owners = [grid.along(n, colourings[n][shade]) for n, shade in enumerate(shades)]
        rows = numbers[channel][tuple(owners)]
        seed = torch.zeros_like(state)
        seed.view(-1)[rows] = 1
        slopes = torch.autograd.grad(output, state, seed, retain_graph=True)[0].flatten()
        columns = slopes.nonzero()[:, 0]
        entries.append((slopes[columns], rows.flatten()[columns % math.prod(grid.cells)], columns))
    values, row, column = (torch.cat(parts).numpy() for parts in zip(*entries, strict=True))
    return scipy.sparse.csr_array((values, (row, column)), (state.numel(),) * 2)


def _colouring(axis: Axis) -> Tensor:
    """For each colour and cell, the nearest cell of that colour: `(colours, cells)`."""
    period, cells = 2 * _REACH + 1, axis.cells
    colours = torch.arange(cells) % period
    if axis.periodic:  # the pattern must not meet itself out of step
        colours[cells // period * period :] += period
    nearest = []
    for colour in colours.unique():
        members = (colours == colour).nonzero()[:, 0]
        owner = members[:1].repeat(cells)
        for shift in range(-_REACH, _REACH + 1):
            near = (members + shift) % cells if axis.periodic else members + shift
            inside = (near >= 0) & (near < cells)
            owner[near[inside]] = members[inside]
        nearest.append(owner)
    return torch.stack(nearest)
