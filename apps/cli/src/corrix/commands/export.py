"""`corrix export`: a solution on a lattice, for ParaView and as CSV."""

import functools
import math
from collections.abc import Iterator, Mapping
from pathlib import Path

import numpy as np
import torch

from corrix.runs.folder import Folder
from corrix.runs.job import held_by, require_held, result_in
from corrix.runs.layout import EXPORT, SERIES, TABLE
from corrix.runs.messages import say
from io_archive import (
    Frame,
    csv_header,
    csv_rows,
    replacing,
    write_series,
)
from io_archive.paraview import write_region_series
from io_archive.regions import CutLattice, cut_lattice
from pde_core import Domain, Problem, ProblemError
from pde_core.language.shown import fields_and_shown, read_shown
from pde_core.running import OnGrid
from pde_core.runtime.lattices import (
    Lattice,
    crossings,
    frame_times,
    nodes,
    sample,
    ticks,
    values_at,
)
from pde_solvers.simulation.settings import read_counts

MAX_POINTS = 10_000_000
MAX_FRAMES = 10_000
_USUAL_POINTS = (1, 512, 128**2, 48**3)
"""In one frame, by the number of space dimensions."""
_USUAL_ROWS = 1_000_000
_MOST_MISSED = 0.02
"""Of a region's volume, before a warning."""


def export(
    path: Path, cells: str | None, frames: int | None, sets: Mapping[str, str], device: str | None
) -> list[Path]:
    """Write the series and the table, and return their paths."""
    job = result_in(path, device)
    numbers = {name: job.problem.number(text) for name, text in sets.items()}
    require_held(job.run, numbers)
    numbers = {name: numbers[name] for name in numbers if name not in held_by(job.run)}
    chosen = {name: numbers.pop(name) for name in job.problem.domain.parameters if name in numbers}
    problem, solution = job.pinned(chosen)
    domain = problem.domain
    held = _slice(domain, numbers)
    free = [axis for axis in domain.space if axis not in held]
    own = solution.cells if isinstance(solution, OnGrid) else None
    drawn = _space(domain, free, read_counts(cells, len(free), "--cells") if cells else own)
    shape = tuple(map(len, drawn.values()))
    space = {axis: np.array([held[axis]]) if axis in held else drawn[axis] for axis in domain.space}
    inside = domain.contains(nodes(space)).numpy()
    if frames is not None and not (domain.timed and 2 <= frames <= MAX_FRAMES):
        raise ProblemError(f"--frames takes 2 to {MAX_FRAMES}, for a problem in time")
    times = np.zeros(1)
    if domain.timed:
        usual = next((n for n in (101, 51, 21, 11) if n * len(inside) <= _USUAL_ROWS), 6)
        times = frame_times(domain, solution, usual)
        times = np.linspace(times[0], times[-1], frames) if frames else times
    region = None if domain.is_box else _region(domain, space, inside.reshape(shape))
    columns, vectors = fields_and_shown(problem), _vectors(problem)
    series, table = job.folder / EXPORT / SERIES, job.folder / EXPORT / TABLE
    with Folder(series.parent).locked(), replacing(table) as file:
        file.write(csv_header([*domain.names.values(), *columns]))

        def written_frames() -> Iterator[tuple[float, dict[str, np.ndarray]]]:
            for time in times:
                lattice = space | ({"t": np.array([time])} if domain.timed else {})
                values = sample(problem, solution, [*columns.values()], lattice)
                rows = values.reshape(len(columns), -1).T
                file.write(csv_rows(np.hstack([nodes(lattice), rows])[inside]))
                if region:
                    at_cuts = values_at(
                        problem, solution, [*columns.values()], region.cuts, [time]
                    )[:, 0]
                    fields = dict(zip(columns, region.at_points(rows, at_cuts).T))
                else:
                    fields = dict(zip(columns, values.reshape(len(columns), *shape)))
                joined = {
                    name: np.stack([fields[c] for c in of], -1) for name, of in vectors.items()
                }
                yield time, fields | joined

        earlier = job.folder.exported_frames()
        if region:
            write_region_series(series, region, written_frames())
        else:
            axes = list(drawn.values())
            write_series(series, (Frame(time, axes, fields) for time, fields in written_frames()))
        for stale in {*earlier} - {*job.folder.exported_frames()}:
            stale.unlink(missing_ok=True)
    return [series, table]


def _vectors(problem: Problem) -> dict[str, tuple[str, ...]]:
    """The columns of each that ParaView can draw as arrows."""
    shown = read_shown(problem)
    vectors = shown.vectors if len(problem.domain.space) in (2, 3) else {}
    if problem.flow and "velocity" not in {*problem.fields, *shown.expressions}:
        return {"velocity": problem.flow.velocity} | vectors
    return vectors


def _region(domain: Domain, space: Lattice, inside: np.ndarray) -> CutLattice:
    def contains(points: np.ndarray) -> np.ndarray:
        return domain.contains(torch.from_numpy(points)).numpy()

    region = cut_lattice([*space.values()], inside, contains, functools.partial(crossings, domain))
    if abs((share := region.measure / domain.volume) - 1) > _MOST_MISSED:
        say(f"warning: the cells hold {share:.0%} of the region. Give more --cells to follow it.")
    return region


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
