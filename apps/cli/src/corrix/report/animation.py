"""The frames of the report's animation, as HTML that needs no plotting."""

import base64
import io
from collections.abc import Sequence
from html import escape

import numpy as np
from matplotlib.image import imsave

from corrix.report.pictures import Subject, colour_scale
from corrix.report.views import View, views
from pde_core import Problem, Solution
from pde_core.runtime.lattices import frame_times

FRAMES = 21
_POINTS = 96**2
_MOST = 4
"""Of the fields, and again of what `show` names."""


def image_source(png: bytes) -> str:
    return f"data:image/png;base64,{base64.b64encode(png).decode()}"


def frames(problem: Problem, solution: Solution, subjects: Sequence[Subject]) -> list[str]:
    """One element per instant. Each subject keeps one scale throughout."""
    domain = problem.domain
    shown = {each.name: each.parts[0] for each in subjects if len(each.parts) == 1}
    fields = [name for name in shown if name in problem.fields][:_MOST]
    names = fields + [name for name in shown if name not in problem.fields][:_MOST]
    last = views(problem, solution, _POINTS * (3 if len(domain.space) == 1 else 1))[0]
    space = {axis: ticks for axis, ticks in last.free.items() if axis != "t"}
    cut = {axis: at for axis, at in last.fixed.items() if axis != "t"}
    times = frame_times(domain, solution, FRAMES if len(space) > 1 else 51)
    view = View(domain, space | {"t": times}, cut)
    captions, levels = [], []
    for name, series in zip(names, view.values(problem, solution, [*map(shown.get, names)])):
        scale = colour_scale(series)
        span = f"from {scale.vmin:.4g} to {scale.vmax:.4g}"
        captions.append(f"<figcaption>{escape(name)} {span}</figcaption>")
        levels.append(np.where(np.isnan(series), np.nan, scale(series, clip=True)))
    where = escape("".join(f", {words}" for words in view.where))
    elements = [
        f'<div class="frame"><p>t = {time:.4g}{where}</p>'
        + "".join(
            f"<figure>{_picture(level[..., index], view)}{caption}</figure>"
            for caption, level in zip(captions, levels)
        )
        + "</div>"
        for index, time in enumerate(times)
    ]
    return [_outline(view) + elements[0], *elements[1:]]


def _outline(view: View) -> str:
    """What lies outside a plane region, in the pixels of its frames, for them all to use."""
    if not view.outside:
        return ""
    across, up, _ = view.free.values()
    corner, pixel = [across[0], up[-1]], [across[1] - across[0], up[0] - up[1]]
    rings = ((ring - corner) / pixel for ring in view.outside)
    path = "".join("M" + " ".join(f"{x:.2f},{y:.2f}" for x, y in ring) + "Z" for ring in rings)
    return f'<svg width="0" height="0"><defs><path id="outside" d="{path}"/></defs></svg>'


def _picture(level: np.ndarray, view: View) -> str:
    """`level` runs from 0 to 1 over a line or a plane, and is NaN outside the domain."""
    if level.ndim == 1:
        across, gaps = np.linspace(0, 1000, len(level)), np.isnan([np.nan, *level])
        path = "".join(
            f"{'M' if after_gap else 'L'}{x:.0f} {490 - 480 * y:.0f}"
            for x, y, after_gap in zip(across, level, gaps)
            if y == y
        )
        return f'<svg class="line" viewBox="0 0 1000 500" role="img"><path d="{path}"/></svg>'
    file = io.BytesIO()
    imsave(file, level.T, vmin=0, vmax=1, cmap="viridis", origin="lower", format="png")
    (wide, high), (across, up, _) = level.shape, view.free.values()
    ratio = np.clip(np.ptp(across) / np.ptp(up), 1 / 2, 8)
    size = f"width:{min(18 * ratio, 56):.1f}rem;aspect-ratio:{ratio:.3f}"
    return (
        f'<svg class="plane" style="{size}" viewBox="0 0 {wide - 1} {high - 1}" role="img"'
        f' preserveAspectRatio="none"><image x="-0.5" y="-0.5" width="{wide}" height="{high}"'
        f' href="{image_source(file.getvalue())}"/>'
        + ('<use href="#outside"/></svg>' if view.outside else "</svg>")
    )
