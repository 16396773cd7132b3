"""Figures with a fixed layout and no pyplot: quick to draw, and free of global state."""

import io
import warnings
from collections.abc import Iterator
from contextlib import contextmanager

import matplotlib
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.transforms import offset_copy

LARGEST = 1e150
"""A state on the brink of overflow must still be drawn."""

_MARGINS = 0.85, 0.55, 1.05, 0.4
"""Inches to the left of a panel, below it, to its right and above it."""

_WIDE, _LOW = 5, 1.5
"""Inches from which a panel has room for more labels across, and below which for fewer up."""


@contextmanager
def style() -> Iterator[None]:
    """Names and titles are the user's text, so a `$` is no formula and any script may occur."""
    settings = {
        "text.parse_math": False,
        "text.usetex": False,
        "font.size": 9,
        "axes.titlesize": 10,
        "axes.titley": 1.0,
        "axes.formatter.limits": (-3, 5),
        "axes.formatter.useoffset": False,
    }
    with matplotlib.rc_context(settings), warnings.catch_warnings():  # type: ignore[arg-type]
        warnings.filterwarnings("ignore", "Glyph .* missing")
        yield


class _Picture(Figure):
    def _repr_png_(self) -> bytes:
        """A notebook shows a plain figure only once pyplot has drawn one."""
        return png(self)


def panels(
    count: int, columns: int, width: float, height: float, one_scale: bool = False
) -> tuple[Figure, list[Axes]]:
    """`count` panels of `width` by `height` inches. Automatic layout would draw them all twice.

    With `one_scale`, only the last of a row has room for a colour scale.
    """
    left, below, right, above = _MARGINS
    columns = min(columns, count)
    rows = -(-count // columns)
    across, down = left + width + (0 if one_scale else right), below + height + above
    size = np.array([columns * across + (right if one_scale else 0), rows * down])
    figure, axes = _Picture(tuple(size), dpi=100), []
    for index in range(count):
        row, column = divmod(index, columns)
        box = [(column * across + left, (rows - 1 - row) * down + below), (width, height)] / size
        axes.append(panel := figure.add_axes(tuple(box.ravel())))
        # Ticks are most of the time that a picture takes, and a free label has them laid out twice.
        panel.locator_params("x", nbins=5 if width < _WIDE else 10)
        panel.locator_params("y", nbins=5 if height > _LOW else 3)
        panel.xaxis.set_label_coords(0.5, 0, offset_copy(panel.transAxes, figure, y=-0.27))
        panel.yaxis.set_label_coords(0, 0.5, offset_copy(panel.transAxes, figure, x=-0.58))
    return figure, axes


def charts(count: int, width: float = 3.2, height: float = 2) -> tuple[Figure, list[Axes]]:
    figure, axes = panels(count, 2 if count == 4 else 3, width, height)
    for panel in axes:
        panel.grid(alpha=0.3)
    return figure, axes


def png(figure: Figure) -> bytes:
    file = io.BytesIO()
    figure.savefig(file, format="png", pil_kwargs={"compress_level": 3})
    return file.getvalue()
