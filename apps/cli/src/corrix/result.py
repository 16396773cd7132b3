"""What a call from Python returns."""

from collections.abc import Mapping
from html import escape
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import torch

from corrix.runs.job import Computation, Job
from corrix.runs.summary_file import describe
from pde_core import ProblemError, located
from pde_core.runtime.confinement import Confined

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_POINTS = 200**2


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

    def forward(self, points: Any) -> Any:
        """A tensor for a tensor, and a NumPy array for one of those or for a list."""
        if not isinstance(points, np.ndarray | list | tuple):
            return super().forward(points)
        given = torch.tensor(np.asarray(points), dtype=torch.float64, device=self.low.device)
        with torch.no_grad():
            return super().forward(given).cpu().numpy()

    def plot(self, *expressions: str, path: str | Path | None = None) -> "Figure":
        """A figure of the fields, or of `expressions` such as "v_x - u_y". `path` saves it."""
        from corrix.report.canvas import style
        from corrix.report.pictures import draw_fields

        problem, solution = self.computation.pinned()
        with located("plot"), style():
            shown = {text: problem.parse(text) for text in expressions or problem.fields}
            figure = draw_fields(problem, solution, shown, _POINTS)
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
