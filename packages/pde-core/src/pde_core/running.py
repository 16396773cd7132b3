"""What every method offers, so that one driver can run, save and evaluate them all."""

from collections.abc import Mapping, Sequence
from typing import Any, Protocol, runtime_checkable

import attrs
import sympy
from torch import Tensor

from pde_core.language.integrals import SKETCH, IntegralSymbol
from pde_core.symbols import Partial


class Solution(Protocol):
    """Fields that can be evaluated anywhere in the domain, in the user's units."""

    def partials(self, points: Tensor, wanted: Sequence[Partial]) -> dict[Partial, Tensor]:
        """Values `(n,)` at `points` `(n, len(problem.coordinates))`, all float64 on the CPU."""


@runtime_checkable
class WithVariables(Protocol):
    """A solution that has found unknowns, or drawn random values."""

    @property
    def variables(self) -> Mapping[sympy.Symbol, Any]: ...


@runtime_checkable
class WithIntegrals(Protocol):
    """A solution that can be integrated, as `pde_core.verdict.integrals.Integrated` makes any."""

    def integral(self, points: Tensor, wanted: IntegralSymbol) -> Tensor: ...


@runtime_checkable
class OnGrid(Protocol):
    """A solution that was computed on cells, and is cheapest to read at its frames."""

    @property
    def cells(self) -> tuple[int, ...]: ...

    @property
    def times(self) -> tuple[float, ...]:
        """Of the frames; none for a steady problem."""


@runtime_checkable
class InBoxes(Protocol):
    """A solution that is made of pieces."""

    @property
    def boxes(self) -> Tensor:
        """`(2, n, coordinates)`: the low corners, and the high ones."""


def variables_of(solution: Solution | None) -> dict[sympy.Symbol, float]:
    if not isinstance(solution, WithVariables):
        return {}
    # What an estimate puts in place of an integral is no part of an answer.
    return {
        symbol: float(value)
        for symbol, value in solution.variables.items()
        if symbol != SKETCH and not isinstance(symbol, IntegralSymbol)
    }


def frames_of(solution: Solution | None) -> tuple[float, ...]:
    return solution.times if isinstance(solution, OnGrid) else ()


@attrs.frozen
class Companion:
    """A second solution, whose difference from the result, times `factor`, estimates an error."""

    solution: Solution
    factor: float = 1.0


@attrs.frozen
class Assessment:
    """What a run can say about its own result, with no reference to compare it with."""

    estimated_error: float | None
    """‖found − true‖ / ‖true − its mean‖ for the worst field, or None if there is no estimate."""
    reasons: tuple[str, ...] = ()
    """Sentences on where the result is weakest and what to try."""
    facts: Mapping[str, Any] = attrs.field(factory=dict)
    """Further JSON-ready entries for the summary."""
    companions: tuple[Companion, ...] = ()
    """Each shows a part of the error of any value. The parts add in quadrature."""
    quantity_errors: Mapping[str, float | None] | None = None
    """From a method that knows them better than its companions do. None does not converge."""
    doubts: tuple[str, ...] = ()
    """Sentences on faults that only the method can see. Any of them makes the run doubtful."""
    restarted: bool = False
    """Whether the run was asked to begin from another state than the file's `initial`."""


class Run(Protocol):
    """A training or a simulation in progress."""

    @property
    def steps(self) -> int: ...

    @property
    def progress(self) -> float:
        """From 0 to 1, for display."""

    @property
    def done(self) -> bool: ...

    @property
    def threads(self) -> int:
        """The number of torch threads that the caller should set before stepping."""

    @property
    def choices(self) -> Sequence[str]:
        """Sentences that tell the user what the run chose."""

    def step(self, spent: float = 0.0) -> Mapping[str, float]:
        """Advance once and return a row of history, which may be empty, or raise `Diverged`.

        `spent` is the share of a wall-clock budget that is gone, and 0 without one. The run plans
        to be `done` when it reaches 1.
        """

    def state_dict(self) -> dict[str, Any]:
        """Tensors and primitives, in dicts and lists."""

    def load_state_dict(self, state: Mapping[str, Any]) -> None: ...

    def solution(self) -> Solution: ...

    def assess(self) -> Assessment: ...
