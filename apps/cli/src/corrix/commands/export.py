"""`corrix export`: a solution on a lattice, for ParaView and as CSV."""

import math
from collections.abc import Iterator, Mapping
from pathlib import Path

import numpy as np

from corrix.runs.folder import Folder
from corrix.runs.job import result_in
from corrix.runs.layout import EXPORT, SERIES, TABLE
from io_archive import Frame, csv_header, csv_rows, replacing, write_series
from pde_core import Domain, ProblemError, partial
from pde_core.running import OnGrid
from pde_core.runtime.lattices import frame_times, nodes, sample, ticks
from pde_solvers.simulation.settings import read_counts

MAX_POINTS = 10_000_000
MAX_FRAMES = 10_000
_USUAL_POINTS = (1, 512, 128**2, 48**3)
"""In one frame, by the number of space dimensions."""
_USUAL_ROWS = 1_000_000


def export(
    path: Path, cells: str | None, frames: int | None, sets: Mapping[str, str], device: str | None
) -> list[Path]:
    """Write the series and the table, and return their paths."""
    job = result_in(path, device)
    numbers = {name: job.problem.number(text) for name, text in sets.items()}
    chosen = {name: numbers.pop(name) for name in job.problem.domain.parameters if name in numbers}
    problem, solution = job.pinned(chosen)
    domain = problem.domain
    held = _slice(domain, numbers)
    free = [axis for axis in domain.space if axis not in held]
    own = solution.cells if isinstance(solution, OnGrid) else None
    drawn = _space(domain, free, read_counts(cells, len(free), "--cells") if cells else own)
    shape = tuple(map(len, drawn.values()))
    space = {axis: np.array([held[axis]]) if axis in held else drawn[axis] for axis in domain.space}
    inside = domain.contains(nodes(space))
    if frames is not None and not (domain.timed and 2 <= frames <= MAX_FRAMES):
        raise ProblemError(f"--frames takes 2 to {MAX_FRAMES}, for a problem in time")
    times = np.zeros(1)
    if domain.timed:
        usual = next((n for n in (101, 51, 21, 11) if n * len(inside) <= _USUAL_ROWS), 6)
        times = frame_times(domain, solution, usual)
        times = np.linspace(times[0], times[-1], frames) if frames else times
    symbols, flow = [partial(field) for field in problem.fields], problem.flow
    series, table = job.folder / EXPORT / SERIES, job.folder / EXPORT / TABLE
    with Folder(series.parent).locked(), replacing(table) as file:
        file.write(csv_header([*domain.names.values(), *problem.fields]))

        def written_frames() -> Iterator[Frame]:
            for time in times:
                lattice = space | ({"t": np.array([time])} if domain.timed else {})
                values = sample(problem, solution, symbols, lattice).reshape(len(symbols), -1)
                file.write(csv_rows(np.hstack([nodes(lattice), values.T])[inside.numpy()]))
                fields = dict(zip(problem.fields, values.reshape(len(symbols), *shape)))
                if flow:
                    fields.setdefault("velocity", np.stack([fields[c] for c in flow.velocity], -1))
                yield Frame(time, list(drawn.values()), fields)

        mask = None if domain.is_box else inside.numpy().reshape(shape)
        earlier = job.folder.exported_frames()
        write_series(series, written_frames(), mask)
        for stale in {*earlier} - {*job.folder.exported_frames()}:
            stale.unlink(missing_ok=True)
    return [series, table]


def _slice(domain: Domain, given: Mapping[str, float]) -> dict[str, float]:
    """Above three dimensions: the `given` positions, and the middles of the last other axes."""
    axes = {domain.names[axis]: axis for axis in domain.space if len(domain.space) > 3}
    for name, position in given.items():
        if name not in axes:
            raise ProblemError(f"--set {name}: the run has no such entry in [parameters]")
        low, high = domain.bounds[axes[name]]
        if not low <= position <= high:
            raise ProblemError(f"--set {name}: {position:g} lies outside [{low:g}, {high:g}]")
    if given and len(given) == len(axes):
        raise ProblemError("--set: leave a coordinate free, or use `corrix eval` for a point")
    rest = [axis for name, axis in axes.items() if name not in given]
    middles = {axis: sum(domain.bounds[axis]) / 2 for axis in rest[3:]}
    return middles | {axes[name]: position for name, position in given.items()}


def _space(domain: Domain, axes: list[str], cells: tuple[int, ...] | None) -> dict[str, np.ndarray]:
    if not cells:
        return ticks(domain, axes, _USUAL_POINTS[len(axes)])
    if not all(cells) or math.prod(count + 1 for count in cells) > MAX_POINTS:
        raise ProblemError(f"--cells: a frame needs a cell, and may have {MAX_POINTS:,} points")
    return {axis: np.linspace(*domain.bounds[axis], n + 1) for axis, n in zip(axes, cells)}
