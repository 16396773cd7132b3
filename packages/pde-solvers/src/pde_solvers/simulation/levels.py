"""One solve of the whole problem at one resolution, and what a way of making it offers."""

from collections.abc import Mapping, MutableMapping
from typing import Any, Literal, Protocol

import attrs
from torch import Tensor

from pde_core import ProblemError, Solution
from pde_solvers.stepping import Cells


@attrs.define
class Level:
    """A check only measures the error of the result before it."""

    cells: Cells = attrs.field(converter=tuple[int, ...])
    counts: list[int]
    """The steps before each frame: planned if they are explicit, and else as they were taken."""
    resolution: float = 1.0
    """How many times finer than the first level it is."""
    role: Literal["result", "coarser", "finer"] = "result"
    outcome: Literal["running", "finished", "failed"] = "running"
    stored: bool = True
    """Whether its frames are still there."""
    builds_on: int | None = None
    """The number of a coarser level that its solution is extrapolated with."""
    ends: list[float] = attrs.field(factory=list)
    """With implicit steps, the time that each frame reaches."""
    difference: float | None = None
    """From the latest finished result, in the norm of the worst field."""
    quantities: dict[str, list[float]] = attrs.field(factory=dict)
    """The value and the gross amount of each."""
    misfits: dict[str, float] = attrs.field(factory=dict)
    """How much each changes with a second fit of the stress on obstacles."""
    softest: float | None = None
    """Of a steady state that might be singular, the least size of an eigenvalue."""
    unresolved: float = 1.0
    """With Fourier modes, the largest share of the solution that half the cells would lose."""
    rough_start: bool = False
    """Whether its start has a jump. That may soon fade, but what it weighs depends on the cells."""
    between_steps: float = 0.0
    """With Fourier modes, the relative error of interpolating in time."""
    unseen: str = ""
    """Words for a feature that its cells or steps are too coarse to show, if there is one."""
    too_coarse: float = 1.0
    """By what factor."""
    idle: list[int] = attrs.field(factory=list)
    """The axes along which nothing varies, and which need no cells."""
    progress: list[float] = attrs.field(factory=lambda: [0.0, 0.0])
    """Of the whole run, as it was foreseen for the start and the end of this level."""


@attrs.frozen
class Frames:
    """The states that one level has stored."""

    store: MutableMapping[str, Tensor]
    number: int

    def __getitem__(self, frame: int) -> Tensor:
        try:
            return self.store[f"{self.number}-{frame}"]
        except KeyError:
            raise ProblemError(
                f"the run has not stored frame {self.number}-{frame}, or has lost it"
            ) from None

    def __setitem__(self, frame: int, state: Tensor) -> None:
        self.store[f"{self.number}-{frame}"] = state.cpu()

    def clear(self) -> None:
        for key in [key for key in self.store if key.startswith(f"{self.number}-")]:
            del self.store[key]


def within_run(times: Tensor, start: float, end: float, span: float) -> Tensor:
    """`times`, of which none may miss `start` to `end` by over a millionth of the whole `span`."""
    if times.max() > end + 1e-6 * span or times.min() < start - 1e-6 * span:
        raise ProblemError(f"the run covers only t = {start:g} to {end:g}")
    return times.clamp(start, end)


Stored = tuple[Level, Frames]


class Procedure(Protocol):
    """Makes levels: steady, by explicit steps or by implicit ones. It holds the one in hand."""

    @property
    def within(self) -> float:
        """The share of the running level that is done."""

    @property
    def at(self) -> Mapping[str, Any] | None:
        """Where that level stands, for the archive."""

    def resume(self, at: Mapping[str, Any] | None) -> None:
        """With None, the next level starts afresh."""

    def first_counts(self, finer: float) -> list[int]:
        """The planned steps of a first level that is `finer` times as fine as the coarsest."""

    def cost(self, level: Level, earlier: Level | None) -> float:
        """In nominal seconds. `earlier` is the latest result, here and below."""

    def advance(self, running: Stored, earlier: Stored | None) -> tuple[int, dict[str, float]]:
        """Do a bounded piece of work, or raise `Diverged`. Return its steps and diagnostics."""

    def solution(self, stored: Stored) -> Solution: ...

    def step_times(self, level: Level) -> Tensor | None:
        """Of steps that were planned, and so might miss a pulse."""
