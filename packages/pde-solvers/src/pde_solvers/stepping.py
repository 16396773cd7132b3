"""What a time stepper is, and what a family of solvers offers to a simulation."""

from collections.abc import Callable, Generator, Mapping
from typing import Any, Protocol, TypeVar, cast, runtime_checkable

import attrs
import sympy
import torch
from torch import Tensor

from pde_core import ProblemError, Solution
from pde_solvers.grids.grid import Grid

Cells = tuple[int, ...]
"""The number of cells along each space axis."""

Draws = Mapping[sympy.Symbol, Tensor]
"""The values of a problem's `[random]` symbols, each `(batch,)`."""

Rate = Callable[[Tensor, float], Tensor]
"""From a state and a time to the rate of change."""

Result = TypeVar("Result")
Work = Generator[None, None, Result]
"""A long computation that pauses now and then, so that its caller can report or stop."""

STEP_BYTES = 200
"""About what a step holds for each number of its state."""


class Unfit(ProblemError):
    """A family cannot solve this problem. The message is a clause that says why."""


class Stepper(Protocol):
    """One step of uₜ = N(u, t) + source. It is a pure function, differentiable in its tensors."""

    @property
    def dt(self) -> float: ...

    @property
    def order(self) -> int:
        """The order of convergence in time."""

    @property
    def grid(self) -> Grid: ...

    def __call__(self, state: Tensor, time: float | Tensor, source: Tensor | None = None) -> Tensor:
        """The state at `time + dt`.

        `state` and `source` are real `(batch, channels, *cells)`, and the source is held over the
        step. `time` is a number or `(batch,)`.
        """


@attrs.frozen
class Options:
    """How a stepper computes, as opposed to its resolution."""

    order: int | None = None
    """One of the family's `orders`, or None for its default."""
    draws: Draws = attrs.field(factory=dict)
    dtype: torch.dtype = torch.float64
    device: torch.device = attrs.field(default=torch.device("cpu"), converter=torch.device)
    second_fit: bool = False
    """Whether a `Fitting` family's solutions take a poorer fit, to show the error of the usual."""


class Family(Protocol):
    """One way to discretise one problem.

    The constructor takes the `Problem`, does the symbolic work once, and raises `Unfit` if any
    term or condition is beyond the method. A family is only asked for what its problem needs:
    `steady` without a time axis, and `initial`, `stable_dt` and `stepper` with one.
    """

    @property
    def description(self) -> str:
        """The method in a few words, to follow "Solver: "."""

    @property
    def channels(self) -> tuple[str, ...]:
        """What each channel of a state holds."""

    @property
    def orders(self) -> tuple[int, ...]:
        """The orders in time on offer."""

    @property
    def target(self) -> float:
        """The error that a run goes on towards while that is cheap."""

    def first_cells(self) -> Cells:
        """The coarsest grid worth trying. A run doubles it until two grids agree."""

    def grid(self, cells: Cells) -> Grid: ...

    def cost(self, cells: Cells, dt: float | None) -> float:
        """Roughly the seconds that one core takes for a step, or with None for the steady solve.

        It comes from a formula and never from a clock, so that runs are repeatable.
        """

    def initial(self, cells: Cells, options: Options) -> Tensor:
        """The start, `(batch, channels, *cells)`: one trajectory for each draw, or else one."""

    def stable_dt(self, state: Tensor, time: float, options: Options) -> float:
        """A step that is safely stable near `state`; may be infinite. Asked at every frame."""

    def stepper(self, cells: Cells, dt: float, options: Options) -> Stepper:
        """Built anew whenever the step changes, so keep costly work per grid in the family."""

    def steady(self, cells: Cells, guess: Tensor | None, options: Options) -> Tensor:
        """The steady state `(1, channels, *shape)`, or `Diverged`.

        `guess` is what this method returned on the previous grid. Only `solution` and this method
        read the result, so its shape is the family's own affair.
        """

    def settling(self, cells: Cells, guess: Tensor | None, options: Options) -> Work[Tensor]:
        """The same, with a pause after each factorisation."""

    def remarks(self, state: Tensor, options: Options) -> tuple[str, ...]:
        """Sentences on a steady state that its user should know, such as that it is unstable."""

    def solution(self, state: Tensor, time: float, options: Options) -> Solution:
        """Every field of one float64 state `(1, channels, *cells)` on the CPU.

        Its points have space coordinates only, and it is asked for no derivative in time.
        """

    def restrict(self, state: Tensor, cells: Cells) -> Tensor:
        """`state` on a coarser grid, filtered so as to keep what the equations conserve."""


@runtime_checkable
class Spectral(Protocol):
    """A family that can tell from one state whether it has cells enough."""

    def roughness(self, state: Tensor) -> Tensor:
        """`(2, channels)`: the variance in the upper half of the modes, and that in all of them."""


@runtime_checkable
class Capturing(Protocol):
    """A family of shocks, whose steps are as long as the fastest wave allows."""

    def cells_for(self, dt: float, options: Options) -> Cells:
        """The finest first grid that steps of `dt` would serve. A coarser one saves nothing."""


@runtime_checkable
class Staggered(Protocol):
    """A family whose velocity a lies on each cell's lower face along axis a."""

    def fluid(self, cells: Cells) -> Tensor:
        """`(1, channels, *cells)`: 1 where the state is free, and 0 where a wall fixes it."""


@runtime_checkable
class Following(Protocol):
    """A family whose cells depend on the geometry."""

    def follow(self, other: Any) -> None:
        """Take the grids of a family of its kind, for the same problem with other sizes."""


@runtime_checkable
class Fitting(Protocol):
    """A family that may fit the stress on obstacles, with an error that two grids can share."""

    def has_second_fit(self, cells: Cells) -> bool: ...


@runtime_checkable
class Examining(Protocol):
    """A family that can tell how near a steady problem is to being singular."""

    def softest(self, state: Tensor, options: Options) -> float | None:
        """About the least size of an eigenvalue at `state`, unless none can be zero."""


def completed(work: Work[Result]) -> Result:
    """With no pause."""
    try:
        while True:
            next(work)
    except StopIteration as end:
        return cast(Result, end.value)


def finite_start(state: Tensor) -> Tensor:
    if not state.isfinite().all():
        raise ProblemError("conditions.initial: the start is not finite on the grid")
    return state


@runtime_checkable
class Leaping(Protocol):
    """A stepper that takes several steps at once more quickly than one by one."""

    def leap(
        self, state: Tensor, time: float | Tensor, steps: int, source: Tensor | None = None
    ) -> Tensor: ...


@runtime_checkable
class Projecting(Protocol):
    """A stepper whose states meet a constraint, such as continuity."""

    def project(self, state: Tensor, time: float | Tensor, /) -> Tensor:
        """The nearest state that meets it."""


def projected(stepper: object, state: Tensor, time: float | Tensor) -> Tensor:
    return stepper.project(state, time) if isinstance(stepper, Projecting) else state


@runtime_checkable
class Adapting(Protocol):
    @property
    def adaptive(self) -> bool:
        """Whether the work of a step depends on the state's values, which no graph can record."""


@runtime_checkable
class Compiling(Protocol):
    def compiled(self) -> Stepper:
        """The same steps as native code, where that is quicker and there is a C++ compiler."""


@runtime_checkable
class Tracing(Protocol):
    def traceable(self) -> Stepper | None:
        """The same steps in operations that compile well, if there are such."""


def traceable(stepper: Stepper) -> Stepper | None:
    """`stepper` in a form that can be compiled as part of a larger function, if it has one."""
    if isinstance(stepper, Tracing):
        return stepper.traceable()
    return None if is_adaptive(stepper) else stepper


def is_adaptive(stepper: Stepper) -> bool:
    return isinstance(stepper, Adapting) and stepper.adaptive


def compiled(stepper: Stepper) -> Stepper:
    """The quickest form of `stepper`. Its first step and first gradient may build a library."""
    return stepper.compiled() if isinstance(stepper, Compiling) else stepper


def advance(
    stepper: Stepper, state: Tensor, time: float | Tensor, steps: int, source: Tensor | None = None
) -> Tensor:
    """The state `(batch, channels, *cells)` after `steps` steps, with one source held over all."""
    if isinstance(stepper, Leaping) and steps:
        return stepper.leap(state, time, steps, source)
    for index in range(steps):
        state = stepper(state, time + index * stepper.dt, source)
    return state
