"""Fields as lines, colour maps and surfaces, for any number of dimensions."""

from collections.abc import Mapping, Sequence
from typing import Any

import attrs
import numpy as np
import sympy
from contourpy import contour_generator
from matplotlib.axes import Axes
from matplotlib.cm import ScalarMappable
from matplotlib.collections import LineCollection
from matplotlib.colors import LogNorm, Normalize
from matplotlib.figure import Figure
from matplotlib.image import NonUniformImage
from matplotlib.patches import PathPatch
from matplotlib.path import Path
from matplotlib.ticker import MaxNLocator, NullLocator

from corrix.report.canvas import LARGEST, panels
from corrix.report.surface import EYES, Surface
from corrix.report.views import View, views
from pde_core import Domain, Problem, Solution, partial, variable
from pde_core.analysis.surfaces import curved_levels
from pde_core.language.modes import of_mode
from pde_core.language.shown import read_shown
from pde_core.running import variables_of
from pde_core.runtime.lattices import values_at

FIELD_POINTS = 200**2
OUTSIDE = "0.85"
_MOST_FIELDS = 12
_TAIL, _SPIKE = 0.5, 3
"""A spiky scale leaves out this percentage at each end, if that narrows it so many times."""

_STREAMLINES = 0.8
"""Their density along the longer side, in matplotlib's unit of 30 lines."""


@attrs.frozen
class Subject:
    """What a panel shows: a scalar, or the size and the streamlines of a vector."""

    name: str
    parts: tuple[sympy.Expr, ...]
    spiky: bool = False
    """Whether it may be infinite at a corner that nobody cares for, as under a moving lid."""


def scalars(expressions: Mapping[str, sympy.Expr]) -> list[Subject]:
    return [Subject(name, (each,)) for name, each in [*expressions.items()][:_MOST_FIELDS]]


def usual_subjects(problem: Problem) -> list[Subject]:
    """The first fields, the velocity of a flow, and the first that `show` names."""
    flow, shown = problem.flow, read_shown(problem)
    subjects = [
        Subject(field, (partial(field),), spiky=bool(flow and field == flow.pressure))
        for field in problem.fields[:_MOST_FIELDS]
    ]
    if flow:
        subjects.append(Subject("|velocity|", tuple(map(partial, flow.velocity))))
    alone, most = dict(shown.expressions), len(subjects) + _MOST_FIELDS
    for name, columns in shown.vectors.items() if len(problem.domain.space) > 1 else ():
        subjects.append(Subject(f"|{name}|", tuple(map(alone.pop, columns))))
    subjects += [Subject(name, (each,), spiky=bool(flow)) for name, each in alone.items()]
    return subjects[:most]


def draw_fields(
    problem: Problem,
    solution: Solution,
    subjects: Sequence[Subject],
    points: int = FIELD_POINTS,
    logarithmic: bool = False,
    like: Solution | None = None,
) -> Figure:
    """A panel for each subject in each view, from `points` values at the frames of `like`.

    A solid is also shown by its surface, except in the `logarithmic` maps of errors.
    """
    domain = problem.domain
    cuts = views(problem, like or solution, points)
    solid = len(domain.space) == 3 and not logarithmic
    surfaces = [Surface.of(domain, eye) for eye in EYES] if solid else []
    parts = list(dict.fromkeys(part for subject in subjects for part in subject.parts))
    last = cuts[0].fixed.get("t", 0.0)
    read = [values_at(problem, solution, parts, each.points, last)[:, 0].T for each in surfaces]
    read += [view.values(problem, solution, parts) for view in cuts]
    interfaces = [_interfaces(problem, solution, view) for view in cuts]
    figure, axes = _panels(domain, cuts, len(subjects), len(read))
    for row, subject in enumerate(subjects):
        title = ", ".join([subject.name, *_eigenvalue(problem, like or solution, subject.name)])
        own = axes[row * len(read) : (row + 1) * len(read)]
        found = [each[[*map(parts.index, subject.parts)]].clip(-LARGEST, LARGEST) for each in read]
        sizes = [each[0] if len(each) == 1 else np.linalg.norm(each, axis=0) for each in found]
        every = np.concatenate([each.ravel() for each in sizes])
        body = _without_spikes(every) if subject.spiky else every
        scale = colour_scale(body, logarithmic)
        colours = ScalarMappable(scale, "magma" if logarithmic else "viridis")
        for panel, surface, size, side in zip(own, surfaces, sizes, ("above", "below")):
            surface.draw(panel, size, colours)
            panel.set_title(f"{title}, from {side}")
        for index, view in enumerate(cuts, len(surfaces)):
            own[index].set_title(", ".join([title, *view.where]))
            _draw(own[index], view, sizes[index], colours)
            if lines := interfaces[index - len(surfaces)]:
                own[index].add_collection(LineCollection(lines, color="0.25", lw=0.6), False)
            if len(subject.parts) > 1:
                _draw_streamlines(own[index], view, found[index])
        if len(cuts[0].free) > 1:
            _draw_scale(own[-1], colours, open_ended=len(body) < len(every))
    return figure


def colour_scale(values: np.ndarray, logarithmic: bool = False) -> Normalize:
    finite = values[np.isfinite(values)]
    low, high = (finite.min(), finite.max()) if len(finite) else (0.0, 1.0)
    if logarithmic and high > 1e-290:
        return LogNorm(high * 1e-4, high, clip=True)
    if low == high:
        low, high = low - (abs(low) or 1) / 10, high + (abs(high) or 1) / 10
    return Normalize(*np.clip([low, high], -LARGEST, LARGEST))


def _interfaces(problem: Problem, solution: Solution, view: View) -> list[Any]:
    """The lines in which a plane meets the curved surfaces between materials."""
    if not (view.is_plane and (levels := curved_levels(problem))):
        return []
    across, up = view.free.values()
    heights = view.values(problem, solution, levels)
    return [line for z in heights for line in contour_generator(across, up, z.T).lines(0)]


def _eigenvalue(problem: Problem, solution: Solution, name: str) -> list[str]:
    """That of the mode which `name` belongs to."""
    if not (eigen := problem.eigen):
        return []
    found, numbers = variables_of(solution), range(1, eigen.count + 1)
    own = (n for n in numbers if name.strip("|").endswith(of_mode("", n)))
    symbols = (variable(of_mode(eigen.value, number)) for number in own)
    return [f"{eigen.value} = {found[symbol]:.6g}" for symbol in symbols if symbol in found]


def _without_spikes(values: np.ndarray) -> np.ndarray:
    if not len(finite := values[np.isfinite(values)]):
        return values
    ends = np.percentile(finite, [_TAIL, 100 - _TAIL])
    return ends if np.ptp(finite) > _SPIKE * np.ptp(ends) > 0 else values


def _panels(domain: Domain, cuts: list[View], rows: int, each: int) -> tuple[Figure, list[Axes]]:
    free = cuts[0].free
    if each > 1:
        return panels(rows * each, each, 2.6, 2.6, one_scale=True)
    width, height = 3.8, 2.8
    if cuts[0].is_plane:
        shape = float(np.divide(*(np.ptp(domain.bounds[axis]) for axis in free)))
        width, height = (8, max(8 / shape, 1)) if shape > 1.9 else (3, min(3 / shape, 6))
    return panels(rows, 1 if width > 4 else 2 if rows == 4 else 3, width, height)


def _draw(panel: Axes, view: View, values: np.ndarray, colours: ScalarMappable) -> None:
    names = [view.domain.names[axis] for axis in view.free]
    panel.set_xlabel(names[0])
    if len(names) == 1:
        panel.plot(*view.free.values(), values)
        panel.grid(alpha=0.3)
        return
    across, up = view.free.values()
    limits = {"xlim": (across[0], across[-1]), "ylim": (up[0], up[-1] if len(up) > 1 else None)}
    image = NonUniformImage(panel, interpolation="bilinear", extent=(0, 1, 0, 1))
    image.set_data(across, up, colours.to_rgba(values.T, bytes=True))
    image.set_in_layout(False)
    panel.add_image(image)
    if view.outside:
        rings = Path.make_compound_path(*(Path(ring, closed=True) for ring in view.outside))
        panel.add_artist(PathPatch(rings, fc=OUTSIDE, ec="0.25", linewidth=0.6, zorder=2.2))
    panel.set(ylabel=names[1], facecolor=OUTSIDE, **limits)
    if view.is_plane and 1 / 9 < np.ptp(across) / np.ptp(up) < 9:
        panel.set_aspect("equal")
        for axis, share in zip("xy", (np.ptp(across) / np.ptp(up), np.ptp(up) / np.ptp(across))):
            if share < 1 / 2:
                panel.locator_params(axis, nbins=3, min_n_ticks=2)  # type: ignore[arg-type]


def _draw_streamlines(panel: Axes, view: View, vector: np.ndarray) -> None:
    """Of the part of `vector` `(space, *shape)` that lies in the plane."""
    along = vector[[*map(view.domain.space.index, view.free)]]
    along = np.ma.masked_invalid(along / (np.nanmax(abs(along), initial=0) or 1))
    across, up = view.free.values()
    lengths = np.array([np.ptp(across), np.ptp(up)])
    shares = (lengths / lengths.max()).clip(1 / 8)
    panel.streamplot(
        across,
        up,
        along[0].T,
        along[1].T,
        density=tuple(_STREAMLINES * shares / shares.min() ** 0.7),
        color="white",
        linewidth=0.5,
        arrowsize=0.6,
        minlength=0.05,
    )


def _draw_scale(panel: Axes, colours: ScalarMappable, open_ended: bool) -> None:
    logarithmic = isinstance(colours.norm, LogNorm)
    room, inches = panel.get_position(original=True), panel.figure.bbox.width / panel.figure.dpi
    bar = panel.figure.add_axes((room.x1 + 0.2 / inches, room.y0, 0.12 / inches, room.height))
    panel.figure.colorbar(
        colours,
        cax=bar,
        format="%.0e" if logarithmic else None,
        ticks=None if logarithmic else MaxNLocator(6, steps=[1, 2, 5, 10], min_n_ticks=3),
        extend="both" if open_ended else "neither",
    )
    bar.yaxis.set_minor_locator(NullLocator())
    bar.yaxis.get_offset_text().set_horizontalalignment("left")
