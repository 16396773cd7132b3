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
    if strays := set(sets) - set(job.problem.domain.parameters):
        raise ProblemError(f"--set {min(strays)}: the run has no such entry in [parameters]")
    problem, solution = job.pinned({name: job.problem.number(text) for name, text in sets.items()})
    domain = problem.domain
    own = solution.cells if isinstance(solution, OnGrid) else None
    space = _space(domain, read_counts(cells, len(domain.space), "--cells") if cells else own)
    shape = tuple(map(len, space.values()))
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
        file.write(csv_header([*problem.coordinates, *problem.fields]))

        def written_frames() -> Iterator[Frame]:
            for time in times:
                lattice = space | ({"t": np.array([time])} if domain.timed else {})
                values = sample(problem, solution, symbols, lattice).reshape(len(symbols), -1)
                file.write(csv_rows(np.hstack([nodes(lattice), values.T])[inside.numpy()]))
                fields = dict(zip(problem.fields, values.reshape(len(symbols), *shape)))
                if flow:
                    fields.setdefault("velocity", np.stack([fields[c] for c in flow.velocity], -1))
                yield Frame(time, list(space.values()), fields)

        mask = None if domain.is_box else inside.numpy().reshape(shape)
        earlier = job.folder.exported_frames()
        write_series(series, written_frames(), mask)
        for stale in {*earlier} - {*job.folder.exported_frames()}:
            stale.unlink(missing_ok=True)
    return [series, table]


def _space(domain: Domain, cells: tuple[int, ...] | None) -> dict[str, np.ndarray]:
    if not cells:
        return ticks(domain, domain.space, _USUAL_POINTS[len(domain.space)])
    if not all(cells) or math.prod(count + 1 for count in cells) > MAX_POINTS:
        raise ProblemError(f"--cells: a frame needs a cell, and may have {MAX_POINTS:,} points")
    return {axis: np.linspace(*domain.bounds[axis], n + 1) for axis, n in zip(domain.space, cells)}
