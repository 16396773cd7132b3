"""Random starts: the problem's own with its random values, plus smooth noise, and then spun up."""

from collections.abc import Iterator

import torch
from torch import Tensor
from torch.nn.functional import interpolate

from inc_hybrid.hybrid.testbed import Testbed, seeded
from inc_hybrid.networks.layers import padded
from pde_core.scaling import find_scales
from pde_solvers.grids.grid import Grid
from pde_solvers.stepping import Cells, Draws

_PIECE = 20


def starts(
    testbed: Testbed,
    count: int,
    *purpose: object,
    perturb: bool = True,
    cells: Cells | None = None,
) -> tuple[Tensor, Draws]:
    """`count` states at the first time, by default on the fine grid, and their random values."""
    generator = seeded(*purpose)
    draws = testbed.problem.drawn(generator, count)
    states = spinning_up(testbed, cells or testbed.fine_cells, count, draws, perturb, generator)
    for state in states:  # noqa: B007 (only the last is wanted, and a list would hold them all)
        pass
    return state, draws


def fresh_starts(testbed: Testbed, count: int, *purpose: object) -> tuple[Tensor, Draws]:
    """The same, or with `stagger` the states of one run at equal intervals."""
    if not testbed.settings.stagger or count == 1:
        return starts(testbed, count, "test", *purpose)
    first, draws = starts(testbed, 1, "test", *purpose)
    stride = max(round(testbed.settings.stagger / testbed.dt / (count - 1)), 1)
    states = torch.cat([first, *testbed.fine(first, draws, [stride] * (count - 1))])
    return states, {symbol: values.expand(count) for symbol, values in draws.items()}


def spinning_up(
    testbed: Testbed,
    cells: Cells,
    count: int,
    draws: Draws,
    perturb: bool,
    generator: torch.Generator,
) -> Iterator[Tensor]:
    """States `(count, channels, *cells)` on the way to the first time. The last is there."""
    given, family = testbed.settings, testbed.family
    options = testbed.options(draws, given.fine_order)
    state = family.initial(cells, options)
    state = state.expand(count, *state.shape[1:]).clone()
    if perturb and given.perturbation:
        noise = _noise(family.grid(cells), state, generator)
        state += given.perturbation * _spread(testbed, state) * noise
        state = testbed.admissible(state, draws)
    yield state
    steps = round(given.spin_up / testbed.dt)
    strides = [min(_PIECE, steps - done) for done in range(0, steps, _PIECE)]
    yield from testbed.fine(state, draws, strides, testbed.time(-steps))


def _spread(testbed: Testbed, state: Tensor) -> Tensor:
    """`(batch, channels, 1, ...)`. A uniform channel borrows another's, or what drives it."""
    spread = state.std(tuple(range(2, state.ndim)), keepdim=True)
    spread = torch.where(spread > 1e-6 * state.abs().amax(), spread, 0)
    spread = torch.where(spread > 0, spread, spread.amax(1, keepdim=True))
    if spread.all():
        return spread
    sizes = find_scales(testbed.problem).sizes
    expected = state.new_tensor([sizes.get(name, 0.0) for name in testbed.family.channels])
    return torch.where(spread > 0, spread, expected.view(spread.shape[1:]) / 2)


def _noise(grid: Grid, state: Tensor, generator: torch.Generator) -> Tensor:
    """About four waves along each axis, with a mean of zero and a spread of about one."""
    axes = grid.axes
    knots = torch.randn(*state.shape[:2], *[8] * len(axes), generator=generator).double()
    knots = padded(knots, [4] * len(axes), [axis.periodic for axis in axes])
    mode = ("linear", "bilinear", "trilinear")[len(axes) - 1]
    noise = interpolate(knots, [2 * axis.cells for axis in axes], mode=mode)
    for dim, axis in enumerate(axes, 2):
        noise = noise.narrow(dim, axis.cells // 2, axis.cells)
    return (noise - noise.mean(tuple(range(2, state.ndim)), keepdim=True)).to(state)
