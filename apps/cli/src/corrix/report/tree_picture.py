"""The boxes of a patchwork: all of them, or those that a cut through the domain meets."""

import numpy as np
from matplotlib.collections import PolyCollection
from matplotlib.figure import Figure

from corrix.report.canvas import panels
from corrix.report.views import View, views
from pde_core import Domain, Problem
from pde_core.running import InBoxes, Solution


def draw_tree(problem: Problem, solution: Solution) -> Figure:
    assert isinstance(solution, InBoxes)
    domain, cuts = problem.domain, views(problem, solution, 400)
    figure, axes = panels(len(cuts), 3, 4.2 if len(cuts) == 1 else 3.0, 3.0)
    for panel, view in zip(axes, cuts, strict=True):
        (low, high), names = _met(domain, solution.boxes.numpy(), view), list(view.free)
        if len(names) == 1:  # each box stands as high as it is wide
            widths = high - low
            low, high = np.hstack([low, 0 * widths + widths.min() / 3]), np.hstack([high, widths])
            panel.set_yscale("log")
        corners = np.where([[0, 0], [1, 0], [1, 1], [0, 1]], high[:, None], low[:, None])
        panel.add_collection(PolyCollection(list(corners), fc="none", ec="C0", lw=0.5))
        panel.margins(0)
        panel.autoscale_view()
        names = [domain.names[axis] for axis in names]
        title = ", ".join([f"{len(low)} boxes", *view.where])
        panel.set(xlabel=names[0], ylabel=[*names, "width"][1], title=title)
    return figure


def _met(domain: Domain, boxes: np.ndarray, view: View) -> np.ndarray:
    """`(2, n, free axes)`: the corners of the boxes that hold the view's fixed coordinates."""
    for axis, at in view.fixed.items():
        low, high = boxes[..., domain.coordinates.index(axis)]
        boxes = boxes[:, (low < min(at, high.max())) & (min(at, high.max()) <= high)]
    return boxes[..., [*map(domain.coordinates.index, view.free)]]
