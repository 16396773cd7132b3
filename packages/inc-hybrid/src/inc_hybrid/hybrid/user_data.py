"""A user's own trajectories, from arrays of cell values or from frames on any lattice."""

from collections.abc import Iterable, Mapping, Sequence

import numpy as np
import torch
from torch import Tensor

from inc_hybrid.hybrid.settings import MAX_BYTES
from inc_hybrid.hybrid.testbed import Testbed
from pde_core.errors import ProblemError
from pde_solvers.grids.grid import Axis
from pde_solvers.grids.interpolation import Nodes, interpolate
from pde_solvers.stepping import Cells

Frame = tuple[float, Sequence[np.ndarray], Mapping[str, np.ndarray]]
"""A time, the coordinates along each axis, and arrays `(*shape)` or `(*shape, components)`."""

_PIECES = 5
_CORRECTIONS = 3
"""Interpolation takes means for values at points. Each pass mends most of what that leaves."""


def adopted(testbed: Testbed, states: Tensor) -> Tensor:
    """`states` `(starts, times, channels, *cells)`, checked and on the coarse grid."""
    expected = f"(starts, times, {len(testbed.family.channels)}, at least {testbed.cells})"
    if states.ndim != 3 + len(testbed.cells) or not (
        states.shape[2] == len(testbed.family.channels)
        and all(given >= n for given, n in zip(states.shape[3:], testbed.cells, strict=True))
    ):
        raise ProblemError(f"the states have the shape {tuple(states.shape)}, not {expected}")
    if not states.numel() or not states.isfinite().all():
        raise ProblemError("the states are empty, or not all finite")
    states = states.to(testbed.settings.device, testbed.dtype)
    if states.shape[3:] == testbed.cells:
        return states
    return torch.stack([testbed.family.restrict(each, testbed.cells) for each in states])


def for_training(testbed: Testbed, sets: Sequence[Tensor]) -> Tensor:
    """Adopted `sets` as one, cut to the shortest. A lone trajectory is cut into several."""
    length = min(states.shape[1] for states in sets)
    states = torch.cat([states[:, :length] for states in sets])
    if len(states) == 1 and not testbed.timed and length >= _PIECES:
        states = states[0, : length - length % _PIECES].unflatten(0, (_PIECES, -1))
    if len(states) < 2 or states.shape[1] <= testbed.settings.unroll:
        raise ProblemError(
            f"hybrid.data: training and validation need two trajectories of over"
            f" {testbed.settings.unroll} steps (hybrid.unroll), or one {_PIECES} times as long"
            " if no term depends on time"
        )
    return states


def from_frames(testbed: Testbed, frames: Iterable[Frame]) -> Tensor:
    """One trajectory `(1, times, channels, *cells)`, of the frames that are `dt` apart."""
    states: list[Tensor] = []
    for time, axes, fields in frames:
        if not states:
            first = time
        if (steps := (time - first) / testbed.dt) > len(states) + 1e-3:
            raise ProblemError(
                f"there is no frame at t = {first + len(states) * testbed.dt:.6g}. Their spacing"
                f" must divide hybrid.dt, which is {testbed.dt:g}."
            )
        if steps > len(states) - 1e-3:
            states.append(on_the_grid(testbed, axes, fields))
        if len(states) * states[0].nbytes > MAX_BYTES:
            raise ProblemError(f"the limit is {MAX_BYTES >> 20} MB on the coarse grid")
    if testbed.timed and abs(first - testbed.start) > 1e-3 * testbed.dt:
        raise ProblemError(f"terms depend on time, so it must begin at t = {testbed.start:g}")
    return torch.stack(states, 1)


def on_the_grid(
    testbed: Testbed, axes: Sequence[np.ndarray], fields: Mapping[str, np.ndarray]
) -> Tensor:
    """One coarse state `(1, channels, *cells)`: interpolated to a grid as fine, and filtered."""
    domain = testbed.problem.domain
    if len(axes) != len(domain.space):
        raise ProblemError(f"it has {len(axes)} space axes, and the problem {len(domain.space)}")
    for name, ticks in zip(domain.space, axes, strict=True):
        (low, high), gaps = domain.bounds[name], np.diff(ticks)
        if not (len(gaps) and gaps.min() > 0):
            raise ProblemError(f"its {name} must rise from point to point")
        if ticks[0] - 1.01 * gaps[0] > low or ticks[-1] + 1.01 * gaps[-1] < high:
            raise ProblemError(f"its {name} does not span [{low:g}, {high:g}]")
    cells = tuple(max(len(ticks) // n, 1) * n for ticks, n in zip(axes, testbed.cells))
    lattice = [Nodes(name, _tensor(ticks)) for name, ticks in zip(domain.space, axes)]
    channels = []
    for channel, name in enumerate(testbed.family.channels):
        values = _tensor(_array(testbed, name, fields, len(axes)))
        if (missing := values.isnan()).any():
            nodes = torch.cartesian_prod(*(line.positions for line in lattice))
            if domain.contains(nodes.view(values.numel(), -1)[missing.flatten()]).any():
                raise ProblemError(f"{name} is missing at some points of the domain")
            values = values.masked_fill(missing, 0)
        channels.append(_interpolated(testbed, lattice, values, cells, channel))
    return adopted(testbed, torch.stack(channels)[None, None])[0]


def prolonged(testbed: Testbed, state: Tensor, cells: Cells) -> Tensor:
    """A coarse `state` `(1, channels, *cells)` on finer `cells`, from which it restricts again."""
    fine, axes = torch.zeros(*state.shape[:2], *cells, dtype=torch.float64), testbed.grid.axes
    for _ in range(_CORRECTIONS):
        missing = state.cpu() - testbed.family.restrict(fine, testbed.cells)
        for channel, values in enumerate(missing[0]):
            nodes = list(map(Axis.nodes, axes, testbed.nodes(testbed.cells, channel)))
            fine[0, channel] += _interpolated(testbed, nodes, values, cells, channel)
    return fine.to(state.device)


def _interpolated(
    testbed: Testbed, nodes: Sequence[Nodes], values: Tensor, cells: Cells, channel: int
) -> Tensor:
    points = torch.cartesian_prod(*testbed.nodes(cells, channel)).view(-1, len(cells))
    return interpolate(nodes, values, points, width=4).view(cells)


def _tensor(array: np.ndarray) -> Tensor:
    return torch.tensor(np.ascontiguousarray(array), dtype=torch.float64)


def _array(
    testbed: Testbed, name: str, fields: Mapping[str, np.ndarray], dimensions: int
) -> np.ndarray:
    """The scalar of that name, or for a velocity a component of the one vector."""
    if name in fields and fields[name].ndim == dimensions:
        return fields[name]
    flow, vectors = testbed.problem.flow, [a for a in fields.values() if a.ndim > dimensions]
    if flow and name in flow.velocity and len(vectors) == 1 and vectors[0].shape[-1] >= dimensions:
        return vectors[0][..., flow.velocity.index(name)]
    raise ProblemError(f"it has no array '{name}', only {', '.join(fields) or 'none'}")
