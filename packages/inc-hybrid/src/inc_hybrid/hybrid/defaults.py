"""Settings of `[hybrid]` from the problem and its cost, for every key that the user left out."""

import math

import attrs

from inc_hybrid.hybrid.cases import Cases
from inc_hybrid.hybrid.settings import LOCAL_NETWORKS, MAX_BYTES, HybridSettings
from pde_core import Problem, ProblemError, compiling
from pde_core.runtime.settings import filled
from pde_solvers.simulation.settings import read_cells
from pde_solvers.stepping import Cells, Family, Options

_DATA_SECONDS = 120.0
"""Of a nominal core, for the data. With a time budget they get a third of it."""
_MOST_TRAJECTORIES, _MOST_CASES = 32, 16
_COMPILING_SECONDS, _COMPILING_STEPS = 240.0, 200
"""From here on, the libraries repay the minute or two that they take to build."""
_PERTURBATION, _EMBEDDING = 0.2, 4
_BATCH_CELLS, _LARGEST_BATCH = 8192, 16
"""On so few cells, a batch costs little more than one roll-out."""


def filled_settings(cases: Cases, given: HybridSettings, seconds: float | None) -> HybridSettings:
    """Given its own result back, it returns the same."""
    problem, family = cases.middle.problem, cases.middle.family
    _refuse_what_has_no_rule(problem, family, given)
    domain, (start, end) = problem.domain, problem.domain.bounds["t"]
    count = len(domain.space)
    cells = family.first_cells() if given.cells is None else given.cells
    cells = read_cells(cells, count, "hybrid.cells")
    fine = tuple(4 * n for n in cells) if given.fine_cells is None else given.fine_cells
    fine = read_cells(fine, count, "hybrid.fine_cells")
    if any(many < few for many, few in zip(fine, cells, strict=True)):
        raise ProblemError("hybrid.fine_cells: give at least as many as hybrid.cells")
    if any(n % given.patch for a, n in zip(domain.space, cells) if a in domain.periodic):
        raise ProblemError("hybrid.patch: it must divide the cells along a periodic axis")
    if (dt := given.dt) is None:
        extreme = [cases.middle, *map(cases.at, cases.corners())]
        stable = min(_stable(case.problem, case.family, cells, given.order) for case in extreme)
        stable *= given.substeps
        dt = (end - start) / max(100, math.ceil(2 * (end - start) / stable))
    given = filled(
        attrs.evolve(given, cells=cells, fine_cells=fine, dt=dt),
        perturbation=0.0 if problem.random else _PERTURBATION,
        loss="statistics" if given.statistics else "states",
        embedding=_EMBEDDING if count > 1 and len(domain.periodic) < count else 0,
        batch=min(max(_BATCH_CELLS // math.prod(cells), 1), _LARGEST_BATCH),
        compile=given.device == "cpu"
        and (seconds or math.inf) >= _COMPILING_SECONDS
        and (given.steps or math.inf) > _COMPILING_STEPS
        and compiling.available(),
    )
    if given.trajectories is None:
        given = _affordable(
            problem, family, given, fine, dt, seconds / 3 if seconds else _DATA_SECONDS
        )
    if not cases.ranges:
        return attrs.evolve(given, cases=None)
    given = filled(given, cases=min(max(given.trajectories or 2, 2), _MOST_CASES))
    return attrs.evolve(given, at={**cases.middle.values, **cases.read(given.at or {})})


def _stable(problem: Problem, family: Family, cells: Cells, order: int | None) -> float:
    options = Options(order, problem.one_draw())
    return family.stable_dt(family.initial(cells, options), problem.domain.bounds["t"][0], options)


def _affordable(
    problem: Problem, family: Family, given: HybridSettings, fine: Cells, dt: float, seconds: float
) -> HybridSettings:
    """As many trajectories as time and memory allow. If two are too many, shorter ones."""
    start, end = problem.domain.bounds["t"]
    longest = min(_stable(problem, family, fine, given.fine_order), given.fine_dt or dt, dt)
    overhead = family.cost((4,) * len(fine), longest) * dt / longest
    each = 1.25 * max(family.cost(fine, longest) * dt / longest - overhead, 1e-9)
    steps, spin_up = (given.horizon or end - start) / dt, given.spin_up / dt
    size = 8 * len(family.channels) * math.prod(read_cells(given.cells or (), len(fine)))
    count = min((seconds / (steps + spin_up) - overhead) / each, MAX_BYTES / 2 / size / steps)
    if count < 2 and given.horizon is None:
        fitting = min(seconds / (overhead + 2 * each) - spin_up, MAX_BYTES / 4 / size)
        if (fitting := max(math.floor(fitting), 4 * given.unroll)) < steps:
            given = attrs.evolve(given, horizon=fitting * dt)
    return attrs.evolve(given, trajectories=int(min(max(count, 2), _MOST_TRAJECTORIES)))


def _refuse_what_has_no_rule(problem: Problem, family: Family, given: HybridSettings) -> None:
    for key, order in (("order", given.order), ("fine_order", given.fine_order)):
        if order is not None and order not in family.orders:
            raise ProblemError(f"hybrid.{key}: this solver has the orders {family.orders}")
    if not given.modes or "none" in given.modes or len({*given.modes}) < len(given.modes):
        raise ProblemError("hybrid.modes: name each once, and leave out 'none'")
    if given.network_precision != "float32" and given.network not in LOCAL_NETWORKS:
        raise ProblemError(f"hybrid.network_precision: '{given.network}' is always float32")
    if given.statistics and given.loss == "states":
        raise ProblemError('hybrid.statistics: they are of no use with loss = "states"')
    if (given.statistics or given.loss == "statistics") and not problem.domain.periodic:
        raise ProblemError(
            "hybrid.loss: statistics are means along periodic axes, and there is none"
        )
