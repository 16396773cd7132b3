"""The error of a roll-out as its user reads it, against plain solvers from the same start.

The finest of them stands for the truth, and two coarser ones show how far it is from that.
"""

import contextlib
import math

import attrs
from torch import Tensor

from inc_hybrid.hybrid.testbed import Testbed
from pde_core import Diverged, find_features
from pde_core.running import Assessment, Companion, Solution, variables_of
from pde_core.verdict.convergence import SAFETY, observed_order, remaining_share
from pde_core.verdict.norm import Norm, Probes
from pde_solvers.simulation.advice import unseen
from pde_solvers.simulation.recording import Recording
from pde_solvers.stepping import Cells, Options

_RESOLUTIONS = (1, 2, 4)
"""Of the plain solvers. Their steps divide the corrected solver's by these."""
_LEAST_CELLS = 16
"""Along each axis of the finest, so that a quarter of them is still a grid."""
_LEAST_ORDER = 0.5
"""That of a jump in L2. A slower gain shows only that the coarsest is far off."""


def reference_cells(testbed: Testbed) -> Cells:
    return tuple(max(count, _LEAST_CELLS) for count in testbed.fine_cells)


def verification_seconds(testbed: Testbed) -> float:
    """Nominally. Reading the reference between its frames takes about as long as making it."""
    steps = testbed.steps * testbed.settings.substeps * _RESOLUTIONS[-1]
    return 2 * steps * testbed.family.cost(reference_cells(testbed), testbed.dt)


def verified(testbed: Testbed, result: Recording, start: Tensor) -> Assessment:
    """`start` is that of `result`, on the `reference_cells`."""
    problem = testbed.problem
    features = find_features(problem, variables_of(result))
    norm = Norm(problem, Probes.of(problem.domain, features))
    half, reference = (_plain(testbed, result, start, n) for n in _RESOLUTIONS[1:])
    true, halfway = (norm.probes.read(each, problem.fields) for each in (reference, half))

    def worst(solution: Recording, against: dict[str, Tensor] = true) -> float:
        return max(norm.errors(norm.probes.read(solution, problem.fields), against).values())

    last, order = max(norm.errors(halfway, true).values()), 1.0
    with contextlib.suppress(Diverged):
        before = worst(_plain(testbed, result, start, _RESOLUTIONS[0]), halfway)
        order = max(observed_order(_RESOLUTIONS, before, last), _LEAST_ORDER)
    share = remaining_share(_RESOLUTIONS, order)
    error, own = worst(result), share * last

    reasons = []
    if not error + own < problem.tolerance:
        averaged = attrs.evolve(
            reference,
            in_space=lambda state, time: result.in_space(
                testbed.family.restrict(state, testbed.cells), time
            ),
        )
        reasons = _advice(error, own, worst(averaged), problem.tolerance)
    faces = {axis.name: axis.faces for axis in testbed.family.grid(reference.cells).axes}
    faces["t"] = reference.schedule.step_times(reference.counts)
    _, missed = unseen(features, faces, testbed.problem.domain.names)
    doubt = f"Even the fine solver misses a part of the problem: {missed}."
    return Assessment(
        error + own,
        tuple(reasons),
        companions=(Companion(reference, SAFETY), Companion(half, share)),
        doubts=(f"{doubt} Raise hybrid.fine_cells, or lower hybrid.dt.",) if missed else (),
    )


def _advice(error: float, own: float, lost: float, tolerance: float) -> list[str]:
    """From the difference from the fine solver, its own error, and what coarse cells lose of it."""
    said = []
    if lost > min(tolerance, error / 2):
        said.append(
            f"The coarse cells cannot show this solution: the fine solver's own, moved onto them,"
            f" is off by {lost:.2g}. No training mends that; raise hybrid.cells."
        )
    elif error > tolerance / 2:
        said.append(
            f"The corrected solver differs from the fine one by {error:.2g}. Train with more"
            " --steps or hybrid.trajectories, or lower hybrid.dt."
        )
    if own > tolerance / 2:
        said.append(f"The fine solver's own error is about {own:.2g}: raise hybrid.fine_cells.")
    return said


def _plain(testbed: Testbed, result: Recording, start: Tensor, resolution: int) -> Recording:
    """The plain solver, with the frames of `result`."""
    family, draws, solver = testbed.family, result.variables, testbed.subdivided(resolution)
    cells = tuple(math.ceil(n * resolution / _RESOLUTIONS[-1]) for n in start.shape[2:])
    counts = [resolution * count for count in result.counts]
    first = start if cells == start.shape[2:] else family.restrict(start, cells)
    frames = [first, *solver.fine(first, draws, counts)]

    def advance(state: Tensor, interval: int, step: int, steps: int) -> Tensor:
        return next(solver.fine(state, draws, [steps], solver.time(sum(counts[:interval]) + step)))

    def in_space(state: Tensor, time: float) -> Solution:
        return family.solution(state.cpu(), time, Options(testbed.settings.fine_order, draws))

    return Recording(result.schedule, counts, cells, frames.__getitem__, advance, in_space, draws)
