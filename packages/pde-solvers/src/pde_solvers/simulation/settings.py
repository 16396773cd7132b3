"""The `[simulate]` table."""

import math
import re
from typing import Literal

import attrs

from pde_core import ProblemError
from pde_core.runtime.settings import between, positive, setting
from pde_solvers.stepping import Cells

MAX_CELLS = 1 << 22
MIN_CELLS = 4

Solver = Literal["auto", "fourier", "weno", "volumes", "flow"]


@attrs.frozen
class SimulateSettings:
    solver: Solver = setting(
        "auto", "`fourier`, `weno`, `volumes` or `flow`, to override the choice."
    )
    cells: tuple[int, ...] | int | str | None = setting(
        None, 'Cells along each axis: `[256, 64]`, `"256x64"`, or one number for all.'
    )
    dt: float | None = setting(None, "The time step, shortened to divide the interval.", positive)
    order: int | None = setting(None, "The order in time, among those that the solver has.")
    frames: int | None = setting(
        None,
        "Intervals between stored states of explicit steps: 100, 50 in 2D and 20 in 3D.",
        between(1, 10_000),
    )
    target: float | None = setting(
        None, "The error to refine towards: 1e-6 with Fourier modes, else 1e-3.", positive
    )
    effort: float = setting(
        300.0,
        "The most that one resolution may cost, in nominal seconds. Once the error is under"
        " `tolerance`, a share of it.",
        positive,
    )
    stretch: float | None = setting(
        None, "How strongly a flow's cells crowd towards walls; 0 is uniform.", between(0, 5)
    )
    graded: bool = setting(
        True, "Whether cells and steps follow the problem's features. If not, steps are explicit."
    )
    seed: int = setting(0, "Seeds the values of `[random]`.", between(0, 2**63 - 1))
    device: str = setting("cpu", "The torch device that steps in time.")


def read_counts(counts: tuple[int, ...] | int | str, dimensions: int, key: str) -> Cells:
    if isinstance(counts, str):
        if not re.fullmatch(r"[0-9]{1,9}( *[x,×] *[0-9]{1,9})*", counts.strip().lower()):
            raise ProblemError(f"{key}: {counts!r} is no size; write it like 256x64")
        counts = tuple(map(int, re.findall("[0-9]+", counts)))
    cells = (counts,) if isinstance(counts, int) else counts
    if len(cells) != dimensions and not (len(cells) == 1 and dimensions):
        raise ProblemError(f"{key}: give one number for each of the {dimensions} space axes")
    return cells * dimensions if len(cells) == 1 else cells


def read_cells(
    counts: tuple[int, ...] | int | str, dimensions: int, key: str = "simulate.cells"
) -> Cells:
    cells = read_counts(counts, dimensions, key)
    if min(cells, default=MIN_CELLS) < MIN_CELLS or math.prod(cells) > MAX_CELLS:
        raise ProblemError(
            f"{key}: the limits are at least {MIN_CELLS} along each axis, and {MAX_CELLS} in all"
        )
    return cells
