"""Fields as lines and colour maps, for any number of dimensions, and the history of a run."""

from collections.abc import Mapping

import attrs
import numpy as np
import sympy
from matplotlib.axes import Axes
from matplotlib.colors import LogNorm, Normalize
from matplotlib.figure import Figure
from matplotlib.ticker import FormatStrFormatter, NullLocator

from corrix.report.canvas import panels
from corrix.runs.history import History
from pde_core import Domain, Problem, Solution, Stream
from pde_core.runtime.lattices import frame_times, sample, ticks

MOST_SHOWN = 9
OUTSIDE = "0.85"
_MOST_DOTTED = 8
_LARGEST = 1e150
"""A state on the brink of overflow must still be drawn."""


@attrs.frozen
class View:
    """A line or a plane through the domain."""

    free: dict[str, np.ndarray]
    fixed: dict[str, float] = attrs.field(factory=dict)

    def values(self, problem: Problem, solution: Solution, of: list[sympy.Expr]) -> np.ndarray:
        """`(len(of), *shape of the free ticks)`"""
        every = self.free | {axis: np.array([at]) for axis, at in self.fixed.items()}
        values = sample(problem, solution, of, {axis: every[axis] for axis in problem.coordinates})
        return values.reshape(len(of), *map(len, self.free.values()))


def views(domain: Domain, solution: Solution, points: int) -> list[View]:
    """All of a domain of up to two coordinates. Else its last instant, in three cuts if solid."""
    if domain.timed and len(domain.space) < 2:
        space = ticks(domain, domain.space, points // 100)
        times = frame_times(domain, solution, 101 if space else 1001)
        return [View(space | {"t": times})]
    last = {"t": frame_times(domain, solution, 2)[-1]} if domain.timed else {}
    if len(domain.space) < 3:
        return [View(ticks(domain, domain.space, points), last)]
    if len(domain.space) > 3:
        centre = {axis: sum(domain.bounds[axis]) / 2 for axis in domain.space}
        planes = [domain.space[:2], domain.space[2:4], domain.space[-2:]]
        return [
            View(
                ticks(domain, plane, points // 2),
                {a: centre[a] for a in centre if a not in plane} | last,
            )
            for plane in dict.fromkeys(planes)
        ]
    # The middle of the bounding box may lie outside a ring or a bracket.
    inner = domain.interior(1024, Stream(0, 0)).median(0).values.tolist()
    middle = [sum(domain.bounds[axis]) / 2 for axis in domain.space] if domain.is_box else inner
    return [
        View(ticks(domain, [a for a in domain.space if a != cut], points // 2), {cut: at} | last)
        for cut, at in reversed(list(zip(domain.space, middle)))
    ]


def held_text(domain: Domain, fixed: Mapping[str, float]) -> list[str]:
    """Where a view lies."""
    if len(domain.space) > 3:
        return ["through the centre", *([f"t = {fixed['t']:.4g}"] if "t" in fixed else [])]
    return [f"{domain.names[axis]} = {at:.4g}" for axis, at in fixed.items()]


def draw_fields(
    problem: Problem,
    solution: Solution,
    shown: Mapping[str, sympy.Expr],
    points: int,
    logarithmic: bool = False,
    like: Solution | None = None,
) -> Figure:
    """A panel for each expression in each view, from `points` values at the frames of `like`."""
    names = list(shown)[:MOST_SHOWN]
    cuts = views(problem.domain, like or solution, points)
    values = [view.values(problem, solution, [shown[name] for name in names]) for view in cuts]
    width, height = _panel_size(problem.domain, cuts)
    columns = len(cuts) if len(cuts) > 1 else 1 if width > 4 else 2 if len(names) == 4 else 3
    figure, axes = panels(len(names) * len(cuts), columns, width, height)
    for index, panel in enumerate(axes):
        name, cut = divmod(index, len(cuts))
        panel.set_title(", ".join([names[name], *held_text(problem.domain, cuts[cut].fixed)]))
        norm = colour_scale(np.concatenate([v[name].ravel() for v in values]), logarithmic)
        _draw(panel, problem.domain, cuts[cut], values[cut][name], norm)
    return figure


def colour_scale(values: np.ndarray, logarithmic: bool = False) -> Normalize:
    finite = values[np.isfinite(values)]
    low, high = (finite.min(), finite.max()) if len(finite) else (0.0, 1.0)
    if logarithmic and high > 1e-290:
        return LogNorm(high * 1e-4, high, clip=True)
    return Normalize(*np.clip([low, high], -_LARGEST, _LARGEST))


def _panel_size(domain: Domain, cuts: list[View]) -> tuple[float, float]:
    free = cuts[0].free
    if len(cuts) > 1:
        return 2.6, 2.6
    if len(free) < 2 or "t" in free:
        return 3.8, 2.8
    across, up = (domain.bounds[axis][1] - domain.bounds[axis][0] for axis in free)
    return (8, max(8 * up / across, 1)) if across > 1.9 * up else (3, min(3 * up / across, 6))


def _draw(panel: Axes, domain: Domain, view: View, values: np.ndarray, norm: Normalize) -> None:
    logarithmic = isinstance(norm, LogNorm)
    values = np.clip(values, -_LARGEST, _LARGEST)
    axes = list(view.free)
    if len(axes) == 1:
        panel.plot(view.free[axes[0]], values)
        panel.set_xlabel(domain.names[axes[0]])
        panel.grid(alpha=0.3)
    else:
        across, up = (view.free[axis] for axis in axes)
        colours = "magma" if logarithmic else "viridis"
        mesh = panel.pcolormesh(across, up, values.T, norm=norm, cmap=colours)
        panel.set(xlabel=domain.names[axes[0]], ylabel=domain.names[axes[1]], facecolor=OUTSIDE)
        panel.margins(0)
        if "t" not in axes and 1 / 9 < np.ptp(across) / np.ptp(up) < 9:
            panel.set_aspect("equal")
        inches = panel.get_position().width * panel.figure.bbox.width / panel.figure.dpi
        bar = panel.inset_axes((1 + 0.1 / inches, 0, 0.12 / inches, 1))
        panel.figure.colorbar(mesh, cax=bar, format="%.0e" if logarithmic else None)
        bar.yaxis.set_minor_locator(NullLocator())


def draw_history(history: History) -> Figure:
    """Each diagnostic against the step. One that falls by decades gets a logarithmic axis."""
    columns = dict(list(history.diagnostics.items())[:MOST_SHOWN])
    figure, axes = panels(len(columns), 2 if len(columns) == 4 else 3, 3.2, 2)
    for panel, (name, column) in zip(axes, columns.items()):
        values = np.clip(column, -_LARGEST, _LARGEST)
        positive = values[values > 0]
        decades = np.ptp(np.log10(positive)) if len(positive) else 0
        if decades > 2 and not (values < 0).any() and not (np.diff(values) > 0).all():
            panel.set_yscale("log", nonpositive="mask")
            panel.yaxis.set_major_formatter(FormatStrFormatter("%.0e"))
            panel.yaxis.set_minor_locator(NullLocator())
        marker = "." if len(values) <= _MOST_DOTTED else ""
        panel.plot(history.columns["step"], values, linewidth=0.8, marker=marker)
        panel.set(title=name, xlabel="step")
        panel.locator_params("x", nbins=4)
        panel.grid(alpha=0.3)
    return figure
