"""What a call from Python returns."""

from collections.abc import Mapping
from html import escape
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import torch

from corrix.runs.job import Computation, Job
from corrix.runs.summary_file import describe
from pde_core import ProblemError, evaluate, located
from pde_core.language.shown import fields_and_shown
from pde_core.runtime.confinement import Confined

if TYPE_CHECKING:
    from matplotlib.figure import Figure


class Result(Confined):
    """A module from points `(n, coordinates)` to fields `(n, fields)`, in the problem's units.

    A network is differentiable, and `torch.export` accepts it.
    """

    def __init__(self, computation: Computation, summary: Mapping[str, Any]) -> None:
        super().__init__(computation.problem, computation.run.solution())
        self.computation = computation
        self.summary = dict(summary)
        """What `summary.json` holds. It is empty while the run is unfinished."""
        self.folder = computation.folder.path if isinstance(computation, Job) else None

    @property
    def verdict(self) -> str | None:
        return self.summary.get("verdict")

    @property
    def quantities(self) -> dict[str, float]:
        return dict(self.summary.get("quantities", {}))

    @property
    def quantity_errors(self) -> dict[str, float | None]:
        """Absolute, and None where a quantity does not converge."""
        return dict(self.summary.get("quantity_errors", {}))

    @property
    def unknowns(self) -> dict[str, float]:
        return dict(self.summary.get("unknowns", {}))

    @property
    def standard_errors(self) -> dict[str, float | None]:
        return dict(self.summary.get("standard_errors", {}))

    @property
    def histories(self) -> dict[str, np.ndarray]:
        """The columns of `quantities.csv`: `t`, each quantity with a history, and its error."""
        found = self.computation.verdict.histories
        return found.columns() if found else {}

    def evaluate(self, points: Any, *expressions: str) -> dict[str, np.ndarray]:
        """The columns of `corrix eval`: the fields, what `show` names, and `expressions`."""
        problem = self.computation.problem
        with located("evaluate"):
            asked = fields_and_shown(problem) | {text: problem.parse(text) for text in expressions}
        given = torch.as_tensor(points, dtype=torch.float64).detach().cpu()
        inside = ~np.isnan(self(given.numpy())).all(1)
        values = np.full((len(given), len(asked)), np.nan)
        if inside.any():
            with torch.no_grad():
                within = self._wrapped(given[inside])
                values[inside] = evaluate(problem, [*asked.values()], within, self.solution)
        return dict(zip(asked, values.T))

    def forward(self, points: Any) -> Any:
        """A tensor for a tensor, and a NumPy array for one of those or for a list."""
        if not isinstance(points, np.ndarray | list | tuple):
            return super().forward(points)
        given = torch.tensor(np.asarray(points), dtype=torch.float64, device=self.low.device)
        with torch.no_grad():
            return super().forward(given).cpu().numpy()

    def plot(self, *expressions: str, path: str | Path | None = None) -> "Figure":
        """The figure of `fields.png`, or one of `expressions` or of its panels' titles.

        "v_x - u_y" is an expression, and "|velocity|" has a flow's streamlines. `path` saves it.
        """
        from corrix.report.canvas import style
        from corrix.report.pictures import Subject, draw_fields, usual_subjects

        problem, solution = self.computation.pinned()
        with located("plot"), style():
            usual = {subject.name: subject for subject in usual_subjects(problem)}
            asked = [
                usual.get(text) or Subject(text, (problem.parse(text),)) for text in expressions
            ]
            figure = draw_fields(problem, solution, asked or [*usual.values()])
            if path is not None:
                figure.savefig(path)
        return figure

    def __repr__(self) -> str:
        lines = describe(self.summary) if self.summary else ["verdict: none yet"]
        mapping = f"({', '.join(self.coordinates)}) -> ({', '.join(self.fields)})"
        return "\n".join([f"{self.computation.problem.title}: {mapping}", *lines])

    def _repr_html_(self) -> str:
        from corrix.report.animation import image_source
        from corrix.report.canvas import png

        try:
            picture = f'<img alt="fields" src="{image_source(png(self.plot()))}">'
        except ProblemError as reason:
            picture = f"<p>{escape(str(reason))}</p>"
        return f'<pre style="white-space: pre-wrap">{escape(repr(self))}</pre>{picture}'
