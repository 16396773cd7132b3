"""The frames of the report's animation, as HTML that needs no plotting."""

import base64
import io
from html import escape

import numpy as np
from matplotlib.image import imsave

from corrix.report.pictures import View, colour_scale, held_text, views
from pde_core import Problem, Solution, partial
from pde_core.runtime.lattices import frame_times

FRAMES = 21
_POINTS = 96**2
_MOST_FIELDS = 4


def image_source(png: bytes) -> str:
    return f"data:image/png;base64,{base64.b64encode(png).decode()}"


def frames(problem: Problem, solution: Solution) -> list[str]:
    """One element per instant. Each field keeps one scale throughout."""
    domain, fields = problem.domain, problem.fields[:_MOST_FIELDS]
    view = views(domain, solution, _POINTS * (3 if len(domain.space) == 1 else 1))[0]
    space = {axis: ticks for axis, ticks in view.free.items() if axis != "t"}
    cut = {axis: at for axis, at in view.fixed.items() if axis != "t"}
    times = frame_times(domain, solution, FRAMES if len(space) > 1 else 51)
    values = View(space | {"t": times}, cut).values(problem, solution, [*map(partial, fields)])
    lengths = [np.ptp(ticks) for ticks in space.values()]
    captions, levels = [], []
    for field, series in zip(fields, values):
        scale = colour_scale(series)
        span = f"from {scale.vmin:.4g} to {scale.vmax:.4g}"
        captions.append(f"<figcaption>{escape(field)} {span}</figcaption>")
        levels.append(np.where(np.isnan(series), np.nan, scale(series, clip=True)))
    where = "".join(f", {words}" for words in held_text(domain, cut))
    return [
        f'<div class="frame"><p>t = {time:.4g}{where}</p>'
        + "".join(
            f"<figure>{_picture(level[..., index], lengths)}{caption}</figure>"
            for caption, level in zip(captions, levels)
        )
        + "</div>"
        for index, time in enumerate(times)
    ]


def _picture(level: np.ndarray, lengths: list[float]) -> str:
    """`level` runs from 0 to 1 over a line or a plane, and is NaN outside the domain."""
    if level.ndim == 1:
        across, gaps = np.linspace(0, 1000, len(level)), np.isnan([np.nan, *level])
        path = "".join(
            f"{'M' if after_gap else 'L'}{x:.0f} {490 - 480 * y:.0f}"
            for x, y, after_gap in zip(across, level, gaps)
            if y == y
        )
        return f'<svg viewBox="0 0 1000 500" role="img"><path d="{path}"/></svg>'
    file = io.BytesIO()
    imsave(file, level.T, vmin=0, vmax=1, cmap="viridis", origin="lower", format="png")
    ratio = np.clip(lengths[0] / lengths[1], 1 / 2, 8)
    size = f"width:{min(18 * ratio, 56):.1f}rem;aspect-ratio:{ratio:.3f}"
    return f'<img alt="" style="{size}" src="{image_source(file.getvalue())}">'
