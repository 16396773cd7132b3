"""Reference trajectories on the coarse grid, and the windows that training cuts from them."""

import math
from collections.abc import Callable, Generator, Iterator, MutableMapping

import attrs
import torch
from torch import Tensor

from inc_hybrid.hybrid.settings import MAX_BYTES
from inc_hybrid.hybrid.starts import spinning_up
from inc_hybrid.hybrid.testbed import Testbed, seeded
from pde_core import Diverged, ProblemError, Ranks
from pde_solvers.stepping import Draws

_GROUP_CELLS = 1 << 16
_PIECE = 20


@attrs.frozen(eq=False)
class Trajectories:
    states: Tensor
    """`(starts, times, channels, *cells)`, one coarse step apart."""
    draws: Draws

    def windows(
        self, count: int, steps: int, generator: torch.Generator
    ) -> tuple[Tensor, Tensor, Draws]:
        """Random pieces `(steps + 1, count, channels, *cells)`, their first steps, and draws."""
        which = torch.randint(len(self.states), (count,), generator=generator)
        first = torch.randint(self.states.shape[1] - steps, (count,), generator=generator)
        pieces = self.states[which, first + torch.arange(steps + 1)[:, None]]
        return pieces, first, {symbol: values[which] for symbol, values in self.draws.items()}


def horizon_steps(testbed: Testbed) -> int:
    given = testbed.settings
    steps = math.ceil(given.horizon / testbed.dt - 1e-9) if given.horizon else testbed.steps
    size = testbed.dtype.itemsize * len(testbed.family.channels) * math.prod(testbed.cells)
    if (size := size * steps * (given.trajectories or 1)) > MAX_BYTES:
        raise ProblemError(
            f"hybrid.horizon: the training data would take {size >> 20} MB, and the limit is"
            f" {MAX_BYTES >> 20}. Shorten it, or lower hybrid.trajectories."
        )
    if steps < given.unroll and given.loss == "states":
        raise ProblemError(f"hybrid.unroll: a trajectory has only {steps} steps")
    return steps


def data_draws(testbed: Testbed, least: int = 0) -> Draws:
    """Of all the trajectories that are planned, or `least` if that is more."""
    return testbed.problem.drawn(seeded("data", testbed.settings.seed), max(_count(testbed), least))


def _count(testbed: Testbed) -> int:
    return math.ceil(1.25 * (testbed.settings.trajectories or 1))


def generate(
    testbed: Testbed, store: MutableMapping[str, Tensor], ranks: Ranks, late: Callable[[], bool]
) -> Generator[float, None, Tensor]:
    """Yields the share that is done now and then, and returns the states.

    They are made in groups, which depend on nothing but the seed. Each goes to `store` when it is
    done, and is not made again. Once it is `late`, fewer or shorter trajectories will do.
    """
    count, steps = _count(testbed), horizon_steps(testbed)
    size = max(_GROUP_CELLS // math.prod(testbed.fine_cells), 1)
    groups = [range(count)[first : first + size] for first in range(0, count, size)]
    draws, done = data_draws(testbed), list[Tensor]()
    for first in range(0, len(groups), ranks.count):
        together = groups[first : first + ranks.count]
        name = f"data-{together[0][0]}-{together[-1][-1]}"
        own, states = together[ranks.index % len(together)], list[Tensor]()
        if name not in store:
            for state in _group(
                testbed, own, {s: v[own.start : own.stop] for s, v in draws.items()}
            ):
                states += [] if state is None else [state]
                if late() and together[0].start > 1:
                    return torch.cat(done)
                if done and len(states) == done[0].shape[1]:
                    break
                if late() and not done and len(states) > 2 * testbed.settings.unroll:
                    break
                if len(states) % _PIECE == 0:
                    yield (first + len(together) * len(states) / steps) / len(groups)
            store[name] = ranks.joined(torch.stack(states, 1))[: sum(map(len, together))].cpu()
        done.append(store[name])
        if not done[-1].isfinite().all():
            raise Diverged("The fine solver blew up in its last steps. Lower hybrid.fine_dt.")
    return torch.cat(done)


def _group(testbed: Testbed, members: range, draws: Draws) -> Iterator[Tensor | None]:
    """None now and then while they spin up, and then their coarse states."""
    generator = seeded("noise of the data", testbed.settings.seed, members.start)
    for start in spinning_up(testbed, testbed.fine_cells, len(members), draws, True, generator):  # noqa: B007
        yield None
    yield testbed.family.restrict(start, testbed.cells)
    for state in testbed.fine(start, draws, [1] * horizon_steps(testbed)):
        yield testbed.family.restrict(state, testbed.cells)
