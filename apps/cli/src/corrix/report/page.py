"""The pictures of a finished run, and the one HTML file that holds them with its verdict."""

from collections.abc import Iterable, Mapping
from html import escape
from pathlib import Path
from string import Template
from typing import Any

import numpy as np
import sympy
from matplotlib.figure import Figure

from corrix.report import animation
from corrix.report.canvas import png, style
from corrix.report.curves import draw_history, draw_quantities
from corrix.report.notation import understood
from corrix.report.pictures import draw_fields, scalars, usual_subjects
from corrix.report.tree_picture import draw_tree
from corrix.runs.job import Job
from corrix.runs.layout import (
    ERRORS_PICTURE,
    FIELDS_PICTURE,
    HISTORY_PICTURE,
    QUANTITIES,
    QUANTITIES_PICTURE,
    REPORT,
    RESIDUAL_PICTURE,
    TREE_PICTURE,
)
from corrix.runs.summary_file import figures
from io_archive import csv_header, csv_rows, write_file
from pde_core import Diverged, ProblemError, partial
from pde_core.language.shown import fields_and_shown
from pde_core.running import InBoxes
from pde_core.verdict.judgement import EstimatedErrors

_RESIDUAL_POINTS = 90**2


def write_report(job: Job, summary: Mapping[str, Any]) -> None:
    sections = {}
    with style():
        for key, draw in (
            ("fields", _fields),
            ("animation", _animation),
            ("quantities", _quantities),
            ("errors", _errors),
            ("residual", _residual),
            ("tree", _tree),
            ("history", _history),
        ):
            try:
                sections[key] = draw(job)
            except (ProblemError, Diverged) as reason:
                sections[key] = f"<p>The {key} could not be drawn: {escape(str(reason))}</p>"
    rows = (f"<tr><th>{escape(k)}</th><td>{escape(v)}</td></tr>" for k, v in figures(summary))
    template = Template(Path(__file__).with_name("page.html").read_text(encoding="utf-8"))
    page = template.substitute(
        sections,
        title=escape(job.problem.title),
        method=summary["method"],
        version=summary["version"],
        verdict=summary["verdict"],
        reasons=_items(summary["reasons"]),
        figures="".join(rows),
        understood=escape("\n".join(understood(job.problem))),
        choices=_items(summary["choices"]),
        settings=escape(job.method.settings_text(job.record.source.text)),
    )
    write_file(job.folder / REPORT, page.encode())


def _items(sentences: Iterable[str]) -> str:
    return "".join(f"<li>{escape(sentence)}</li>" for sentence in sentences)


def _kept(job: Job, name: str, figure: Figure) -> str:
    """Write a picture into the folder, and return it as HTML."""
    write_file(job.folder / name, image := png(figure))
    return f'<img class="plot" alt="{Path(name).stem}" src="{animation.image_source(image)}">'


def _fields(job: Job) -> str:
    problem, solution = job.pinned()
    return _kept(job, FIELDS_PICTURE, draw_fields(problem, solution, usual_subjects(problem)))


def _quantities(job: Job) -> str:
    if job.failed or not (histories := job.verdict.histories):
        return ""
    columns = histories.columns()
    table = csv_header([*columns]) + csv_rows(np.column_stack([*columns.values()]))
    write_file(job.folder / QUANTITIES, table)
    return "<h2>Quantities</h2>" + _kept(job, QUANTITIES_PICTURE, draw_quantities(histories))


def _errors(job: Job) -> str:
    if job.record.failure is not None or not (companions := job.assessment.companions):
        return "<p>The run has no second solution to compare with.</p>"
    problem, solution = job.pinned()
    named = fields_and_shown(problem)
    shown = scalars({f"error of {name}": partial(name) for name in named})
    errors = EstimatedErrors(problem, solution, companions, named)
    figure = draw_fields(problem, errors, shown, _RESIDUAL_POINTS, logarithmic=True, like=solution)
    return _kept(job, ERRORS_PICTURE, figure)


def _residual(job: Job) -> str:
    problem, solution = job.pinned()
    shown = {
        f"|residual {number}|": sympy.Abs(equation.residual, evaluate=False)
        for number, equation in enumerate(problem.equations, 1)
    }
    figure = draw_fields(problem, solution, scalars(shown), _RESIDUAL_POINTS, logarithmic=True)
    return _kept(job, RESIDUAL_PICTURE, figure)


def _tree(job: Job) -> str:
    problem, solution = job.pinned()
    if not isinstance(solution, InBoxes):
        return ""
    return "<h2>The tree</h2>" + _kept(job, TREE_PICTURE, draw_tree(problem, solution))


def _history(job: Job) -> str:
    if not job.record.history.diagnostics:
        return "<p>No step reported any.</p>"
    return _kept(job, HISTORY_PICTURE, draw_history(job.record.history))


def _animation(job: Job) -> str:
    if not (job.problem.domain.timed and job.problem.domain.space):
        return ""
    problem, solution = job.pinned()
    frames = animation.frames(problem, solution, usual_subjects(problem))
    return (
        '<h2>In time</h2><p><button id="play" type="button">Pause</button> '
        f'<input id="instant" aria-label="time" type="range" max="{len(frames) - 1}" value="0"></p>'
        + "".join(frames)
    )
