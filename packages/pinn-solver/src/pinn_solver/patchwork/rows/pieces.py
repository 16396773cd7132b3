"""The pieces into which surfaces cut the boxes of a tree. Each has a network: a row of weights."""

import numpy as np

from affine_fourier import BoxTree
from pde_core.geometry.arrays import Floats, Indices, runs
from pde_core.geometry.cut_boxes import Nodes
from pinn_solver.patchwork.rows.cut_rules import Boxes

_MARGIN, _LEAST_FRAME = 0.05, 1e-3
"""A frame reaches beyond its points by these shares of their extent and of their box."""


class Pieces:
    """Those that some points show, in the order of their boxes."""

    def __init__(self, tree: BoxTree, layout: Boxes, nodes: Nodes) -> None:
        """`layout` has the tree's boxes in space, and `nodes` lie in them."""
        self._layout, boxes, signs = layout, nodes.owners, layout.signs(nodes.owners, nodes.points)
        keys = np.column_stack([boxes, np.packbits(signs, axis=1)])
        fresh = np.flatnonzero(np.diff(keys, axis=0, prepend=-1).any(axis=1))
        first = fresh[np.unique(keys[fresh], axis=0, return_index=True)[1]]
        self._tree, self.boxes, self.signs = tree, boxes[first], signs[first]
        counts = np.bincount(self.boxes, minlength=len(tree))
        self._members = np.full((len(tree), counts.max(initial=1)), -1)
        self._members[runs(counts)] = np.arange(len(first))

    def at(self, boxes: Indices, points: Floats) -> Indices:
        """The row of each point in its box, or −1 if there is none."""
        found, signs = np.full(len(boxes), -1), self._layout.signs(boxes, points)
        for rows in self._members[boxes].T:
            found = np.where((rows >= 0) & (self.signs[rows] == signs).all(axis=1), rows, found)
        return found

    def frames(self, rows: Indices, points: Floats) -> Floats:
        """`(2, pieces, d)`: the boxes, or the hulls of the `points` `(n, space)` of these `rows`.

        Features that span a whole box are all but parallel on a sliver of it.
        """
        frames = np.stack([self._tree.low, self._tree.high])[:, self.boxes]
        least, most = frames[..., : points.shape[1]]
        low, high, own = most.copy(), least.copy(), np.unique(rows)
        np.minimum.at(low, rows, points)
        np.maximum.at(high, rows, points)
        margin = _MARGIN * (high - low) + _LEAST_FRAME * (most - least)
        least[own] = np.maximum(low - margin, least)[own]
        most[own] = np.minimum(high + margin, most)[own]
        return frames
