"""Reference trajectories on the coarse grid, and the windows that training cuts from them."""

import math
from collections.abc import Callable, Generator, Iterator, MutableMapping, Sequence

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
class Block:
    """Some trajectories of one case, which are stepped as one batch."""

    case: Testbed
    members: tuple[int, ...]
    draws: Draws

    def part(self, own: slice) -> "Block":
        return Block(self.case, self.members[own], {s: v[own] for s, v in self.draws.items()})


@attrs.frozen(eq=False)
class Trajectories:
    states: Tensor
    """`(starts, times, channels, *cells)`, one coarse step apart."""
    draws: Draws
    cases: Sequence[Testbed]
    """They share the starts equally, in turn."""

    def blocks(self, size: int) -> list[Block]:
        """All the trajectories. Some come twice, so that every block is full."""
        each, found = len(self.states) // len(self.cases), []
        for number, case in enumerate(self.cases):
            for first in range(0, each, size):
                which = [number * each + (first + n) % each for n in range(size)]
                found.append(
                    Block(case, tuple(which), {s: v[which] for s, v in self.draws.items()})
                )
        return found

    def windows(
        self, block: Block, steps: int, generator: torch.Generator
    ) -> tuple[Tensor, Tensor]:
        """A random piece of each, `(steps + 1, members, channels, *cells)`, and its first step."""
        which = torch.tensor(block.members)
        first = torch.randint(self.states.shape[1] - steps, which.shape, generator=generator)
        return self.states[which, first + torch.arange(steps + 1)[:, None]], first


def split(testbed: Testbed, states: Tensor) -> tuple[Trajectories, ...]:
    """For training and for validation: a fifth of the starts, or with parameters of the cases."""
    draws, each = _draws(testbed, len(states)), _starts_per_case(testbed)
    count = len(states) // each
    cut, cases = count - math.ceil(count / 5), _cases(testbed, count)
    return tuple(
        Trajectories(
            states[low * each : high * each],
            {symbol: values[low * each : high * each] for symbol, values in draws.items()},
            cases[low:high] or [testbed],
        )
        for low, high in ((0, cut), (cut, count))
    )


def horizon_steps(testbed: Testbed) -> int:
    given = testbed.settings
    steps = math.ceil(given.horizon / testbed.dt - 1e-9) if given.horizon else testbed.steps
    size = testbed.dtype.itemsize * len(testbed.family.channels) * math.prod(testbed.cells)
    if (size := size * steps * max(given.trajectories or 1, given.cases or 1)) > MAX_BYTES:
        raise ProblemError(
            f"hybrid.horizon: the training data would take {size >> 20} MB, and the limit is"
            f" {MAX_BYTES >> 20}. Shorten it, or lower hybrid.trajectories."
        )
    if steps < given.unroll and given.loss == "states":
        raise ProblemError(f"hybrid.unroll: a trajectory has only {steps} steps")
    return steps


def _draws(testbed: Testbed, least: int = 0) -> Draws:
    """Of all the trajectories that are planned, or `least` if that is more."""
    return testbed.problem.drawn(seeded("data", testbed.settings.seed), max(_count(testbed), least))


def _starts_per_case(testbed: Testbed) -> int:
    """One, with no parameters."""
    given = testbed.settings
    return math.ceil((given.trajectories or 1) / given.cases) if given.cases else 1


def _count(testbed: Testbed) -> int:
    given = testbed.settings
    return math.ceil(1.25 * (given.cases or given.trajectories or 1)) * _starts_per_case(testbed)


def _cases(testbed: Testbed, count: int) -> list[Testbed]:
    """The first of those that the data are made for. None, with no parameters."""
    if not (trained := testbed.settings.cases):
        return []
    return [testbed.at(values) for values in testbed.cases.for_data(trained, count)]


def generate(
    testbed: Testbed, store: MutableMapping[str, Tensor], ranks: Ranks, late: Callable[[], bool]
) -> Generator[float, None, Tensor]:
    """Yields the share that is done now and then, and returns the states.

    They are made in groups, which depend on nothing but the seed. Each goes to `store` when it is
    done, and is not made again. Once it is `late`, fewer or shorter trajectories will do.
    """
    count, steps = _count(testbed), horizon_steps(testbed)
    size = max(_GROUP_CELLS // math.prod(testbed.fine_cells), 1)
    cases = _cases(testbed, count // _starts_per_case(testbed)) or [testbed]
    each, least = count // len(cases), 2 * _starts_per_case(testbed)
    by_case = [range(first, first + each) for first in range(0, count, each)]
    groups = [own[first : first + size] for own in by_case for first in range(0, each, size)]
    draws, done = _draws(testbed), list[Tensor]()
    for first in range(0, len(groups), ranks.count):
        together = groups[first : first + ranks.count]
        name = f"data-{together[0][0]}-{together[-1][-1]}"
        own, states = together[ranks.index % len(together)], list[Tensor]()
        if name not in store:
            its_draws = {symbol: values[own.start : own.stop] for symbol, values in draws.items()}
            for state in _group(cases[own.start // each], own, its_draws):
                states += [] if state is None else [state]
                if late() and together[0].start >= least:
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
