"""Quadrature nodes in space, packed into arrays of groups over their intervals of time."""

from collections.abc import Iterator

import attrs
import numpy as np

from pde_core.geometry import Domain
from pde_core.geometry.arrays import Floats, Indices
from pde_core.geometry.cut_boxes import Nodes, unit_rule
from pinn_solver.patchwork.rows.materials import Meeting

_PADDING = 1.5
"""Groups whose numbers of points differ by less than this factor are padded to one array."""


@attrs.frozen(eq=False)
class Site:
    """Groups of points `(g, q, d)`, each in one of `boxes` `(g,)`. Padding has the weight 0."""

    boxes: Indices
    """As rows of the weights."""
    points: Floats
    weights: Floats
    normals: Floats | None = None
    unit: Floats | None = None
    """`(q, d)`: where every group is its whole box, the points of the unit cube that they share."""


@attrs.frozen(eq=False)
class Faces:
    """The two sides of faces across `axis`. Their points differ only over a period."""

    axis: int
    below: Site
    above: Site
    unit: Floats
    """`(g or 1, q, d − 1)`: the points in the unit square of each face."""
    meeting: Meeting | None = None
    """If they are parts of a surface inside the domain, whose normals point up the axis."""


def times_of(domain: Domain, low: Floats, high: Floats) -> Floats | None:
    """Of boxes with these corners, as `packed` takes them."""
    return np.stack([low[:, -1], high[:, -1]]) if domain.timed else None


def packed(
    nodes: Nodes, rows: Indices, times: Floats | None, count: int, others: Indices | None = None
) -> Iterator[tuple[Indices, Site]]:
    """A group for each owner, row and other row. Also the first node of each group of a site.

    `times` `(2, owners)` are their intervals, which take `count` points unless all are instants.
    """
    keys = np.stack([rows if others is None else others, rows, nodes.owners])
    order = np.lexsort(keys)
    first = np.flatnonzero(np.diff(keys[:, order], prepend=-2).any(axis=0))
    counts = np.diff(first, append=len(order))
    buckets = np.ceil(np.log(counts) / np.log(_PADDING))
    for bucket in np.unique(buckets):
        chosen = buckets == bucket
        leaders, sizes = order[first[chosen]], counts[chosen, None]
        slots = np.arange(sizes.max())
        members = order[first[chosen, None] + np.minimum(slots, sizes - 1)]
        points, weights = nodes.points[members], nodes.weights[members] * (slots < sizes)
        normals = None if nodes.normals is None else nodes.normals[members]
        site = Site(rows[leaders], points, weights, normals)
        yield (
            leaders,
            site if times is None else _during(site, times[:, nodes.owners[leaders]], count),
        )


def _during(site: Site, intervals: Floats, count: int) -> Site:
    start, length = intervals[0, :, None], (intervals[1] - intervals[0])[:, None]
    times, shares = start, np.ones_like(start)
    if length.any():
        roots, masses = unit_rule(count, 1)
        times, shares = start + length * roots[:, 0], length * masses
    count = times.shape[1]
    column = np.tile(times, site.weights.shape[1])[..., None]
    points = np.concatenate([site.points.repeat(count, axis=1), column], axis=2)
    weights = (site.weights[..., None] * shares[:, None]).reshape(len(site.boxes), -1)
    normals = None if site.normals is None else site.normals.repeat(count, axis=1)
    return Site(site.boxes, points, weights, normals)
