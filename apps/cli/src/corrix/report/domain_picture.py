"""The domain with its named places and their outward normals, as the solvers will see them."""

from pathlib import Path
from typing import Any

import numpy as np
import torch
from matplotlib.figure import Figure
from torch import Tensor

from corrix.report.canvas import png, style
from io_archive import write_file
from pde_core import Problem, find_features
from pde_core.geometry import Stream, uncovered
from pde_core.verdict.inner_rules import inner_rule
from pde_core.verdict.quadrature import Rule

_DOTS, _ARROWS = 1500, 24


def draw_domain(problem: Problem, path: Path) -> None:
    domain = problem.domain
    dimensions = len(domain.space)
    named = {c.place.name: c.place for c in problem.conditions if not c.place.initial}
    places = {name: (place, f"C{index}") for index, (name, place) in enumerate(named.items())}
    if bare := uncovered(domain, list(named.values())):
        places[f"no condition: {bare.name}"] = bare, "black"
    lengths = [domain.bounds[axis][1] - domain.bounds[axis][0] for axis in domain.space]
    with style():
        figure = Figure((8, 2.5 if dimensions == 1 else 6), dpi=110, layout="constrained")
        panel: Any = figure.add_subplot(projection="3d" if dimensions == 3 else None)
        if dimensions < 3:
            inner = _padded(domain.interior(20_000, Stream(0, 0)).numpy(), dimensions)
            panel.plot(*inner.T, ".", color="0.9", markersize=6, zorder=0)
        for name, (place, colour) in places.items():
            drawn = place.sample(_DOTS, Stream(0, 0), balanced=True)
            _draw_place(panel, *drawn, name, colour, 0.06 * max(lengths))
        within = _inner_places(problem)
        for index, (name, drawn) in enumerate(within.items(), len(named)):
            _draw_place(panel, *drawn, name, f"C{index}", 0.06 * max(lengths))
        periodic = [f"periodic in {domain.names[axis]}" for axis in sorted(domain.periodic)]
        panel.set_title(", ".join([problem.title, *periodic]))
        panel.set(
            **{f"{label}label": domain.names[axis] for label, axis in zip("xyz", domain.space)}
        )
        panel.margins(0.1)
        if dimensions == 1:
            panel.set_yticks([])
        else:
            panel.set_aspect("equal")
        if count := len(places) + len(within):
            figure.legend(loc="outside lower center", ncols=min(count, 3), markerscale=3)
        path.parent.mkdir(parents=True, exist_ok=True)
        write_file(path, png(figure))


def _inner_places(problem: Problem) -> dict[str, tuple[Tensor, Tensor]]:
    """By name, points and normals of those in space."""
    rules: dict[str, list[Rule]] = {}
    for place in (each for each in problem.inner_places if each.axis != "t"):
        rule = inner_rule(place, problem.domain, find_features(problem), rough=True)
        rules.setdefault(place.name, []).append(rule)
    found = {}
    for name, own in rules.items():
        points, normals = (torch.cat(each) for each in zip(*((r.points, r.normals) for r in own)))
        chosen = torch.randperm(len(points), generator=torch.Generator())[:_DOTS]
        found[name] = points[chosen], normals[chosen]
    return found


def _draw_place(
    panel: Any, positions: Tensor, directions: Tensor, name: str, colour: str, length: float
) -> None:
    dimensions = directions.shape[1]
    points, normals = (_padded(values.numpy(), dimensions) for values in (positions, directions))
    size = 6 if dimensions == 1 or len(points) < _ARROWS else 2.5
    panel.plot(*points.T, ".", color=colour, markersize=size, label=name)
    arrows = slice(_ARROWS * max(dimensions - 1, 1))
    options = {} if dimensions == 3 else {"scale_units": "xy", "scale": 1, "width": 0.003}
    panel.quiver(*points[arrows].T, *(length * normals[arrows]).T, color=colour, **options)


def _padded(values: np.ndarray, dimensions: int) -> np.ndarray:
    """The space columns of `values` `(n, ≥ dimensions)`, with a line laid in a plane."""
    return np.pad(values[:, :dimensions], ((0, 0), (0, int(dimensions == 1))))
