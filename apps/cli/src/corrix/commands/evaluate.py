"""`corrix eval`: a solution at the user's points, as CSV."""

from collections.abc import Sequence
from pathlib import Path
from typing import BinaryIO

import torch

from corrix.runs.csv_files import converted
from corrix.runs.job import held_by, require_held, result_in
from corrix.runs.sources import contents, reading
from io_archive import csv_header, csv_rows, read_csv_with_units
from pde_core import ProblemError, evaluate, located
from pde_core.language.measurements import points_in
from pde_core.language.shown import fields_and_shown
from pde_core.verdict.judgement import value_errors

_ROWS_AT_ONCE = 1 << 16


def write_values(
    path: Path,
    points_file: Path,
    texts: Sequence[str],
    device: str | None,
    out: BinaryIO,
    errors: bool = False,
) -> None:
    job = result_in(path, device)
    problem, axes = job.problem, [*job.problem.domain.names.values()]
    usual = fields_and_shown(problem)
    texts = [text for text in texts if text in problem.fields or text not in usual]
    expressions = [*usual.values()]
    for text in texts:
        with located("--expr"):
            expressions.append(problem.parse(text))
    with reading(points_file):
        columns, units = read_csv_with_units(contents(points_file), [*axes, *held_by(job.run)])
        if missing := [axis for axis in axes if axis not in columns]:
            raise ProblemError(
                f"the column '{missing[0]}' is missing. The first line must name the columns, "
                f"as in {','.join(axes)}; found: {', '.join(columns)}."
            )
        require_held(job.run, columns)
        units = {axis: units[axis] for axis in axes if axis in units}
        try:
            columns = converted(columns, units, problem.document)
        except ProblemError as error:
            advice = "For this run, give the points in its own units, with none in the header."
            raise ProblemError(f"{error} {advice}") from None
        points = points_in({k: torch.from_numpy(v) for k, v in columns.items()}, problem.domain)
    # All at once: a refusal then comes before any output, and a simulation is replayed only once.
    with located(str(path)), torch.no_grad():
        values = evaluate(problem, expressions, points, job.run.solution())
        names = [*usual, *texts]
        if errors:
            if not (companions := job.run.assess().companions):
                raise ProblemError("--errors: this run holds no second solution to compare with")
            bars = value_errors(problem, expressions, points, values, companions)
            values = torch.cat([values, bars], 1)
            names += [f"error({name})" for name in names]
    out.write(csv_header([*axes, *names]))
    for block in zip(points.split(_ROWS_AT_ONCE), values.split(_ROWS_AT_ONCE)):
        out.write(csv_rows(torch.cat(block, 1).numpy()))
    out.flush()
