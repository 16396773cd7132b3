"""A binary tree of boxes. Each node is cut in two across one axis, or is a leaf."""

import functools
from collections.abc import Sequence

import attrs
import numpy as np
from numpy.typing import ArrayLike

from pde_core.geometry.arrays import Flags, Floats, Indices, runs


@attrs.frozen(eq=False, slots=False)
class BoxTree:
    """Node 0 is the root. Boxes are the leaves, numbered in the order of their nodes.

    >>> tree = BoxTree.over([0, 0], [2, 1]).split([0], [0], [0.5])
    >>> tree.high.tolist()
    [[0.5, 1.0], [2.0, 1.0]]
    """

    lows: Floats
    highs: Floats
    """The corners `(nodes, d)`."""
    children: Indices
    """`(nodes, 2)`: below and above the cut. A leaf is its own child."""

    @classmethod
    def over(cls, low: ArrayLike, high: ArrayLike) -> "BoxTree":
        return cls(np.array([low], float), np.array([high], float), np.zeros((1, 2), np.intp))

    @functools.cached_property
    def leaves(self) -> Indices:
        return np.flatnonzero(self.children[:, 0] == np.arange(len(self.children)))

    @functools.cached_property
    def low(self) -> Floats:
        """Of the boxes: `(boxes, d)`."""
        return self.lows[self.leaves]

    @functools.cached_property
    def high(self) -> Floats:
        return self.highs[self.leaves]

    @property
    def axes(self) -> Indices:
        """For each node, the axis across which it is cut."""
        return np.asarray((self.highs[self.children[:, 0]] != self.highs).argmax(axis=1))

    def __len__(self) -> int:
        return len(self.leaves)

    def split(self, boxes: ArrayLike, axes: ArrayLike, cuts: ArrayLike) -> "BoxTree":
        """The other boxes come first, then the parts below the cuts, and then those above."""
        nodes = self.leaves[np.asarray(boxes, np.intp)]
        rows, across = np.arange(len(nodes)), np.asarray(axes, np.intp)
        starts, ends = self.lows[nodes], self.highs[nodes]
        starts[rows, across] = ends[rows, across] = cuts
        born = len(self.children) + np.arange(2 * len(nodes))
        children = np.vstack([self.children, np.column_stack([born, born])])
        children[nodes] = born.reshape(2, -1).T
        lows = np.vstack([self.lows, self.lows[nodes], starts])
        return BoxTree(lows, np.vstack([self.highs, ends, self.highs[nodes]]), children)

    def halved(self, wanted: Flags, share: float = 0.5) -> "BoxTree":
        """Each box cut at `share` of its width, along the axes that `wanted` `(boxes, d)` marks."""
        tree = self
        for axis in range(wanted.shape[1]):
            chosen = wanted[:, axis]
            low, high = tree.low[chosen, axis], tree.high[chosen, axis]
            tree = tree.split(np.flatnonzero(chosen), axis, low + share * (high - low))
            wanted = np.vstack([wanted[~chosen], wanted[chosen], wanted[chosen]])
        return tree

    def twins(self) -> tuple[Indices, Indices]:
        """The nodes whose children are both boxes, and those boxes `(n, 2)`."""
        is_leaf = self.children[:, 0] == np.arange(len(self.children))
        nodes = np.flatnonzero(~is_leaf & is_leaf[self.children].all(axis=1))
        return nodes, np.searchsorted(self.leaves, self.children[nodes])

    def merged(self, nodes: Indices) -> "BoxTree":
        """With the cuts of `nodes` undone, which are among the `twins`."""
        kept, children = np.ones(len(self.children), bool), self.children.copy()
        kept[children[nodes]] = False
        children[nodes] = nodes[:, None]
        return BoxTree(self.lows[kept], self.highs[kept], (kept.cumsum() - 1)[children[kept]])

    def spanning(self, axis: int, low: float, high: float) -> "BoxTree":
        """With a new interval along an axis that no cut crosses."""
        lows, highs = self.lows.copy(), self.highs.copy()
        lows[:, axis], highs[:, axis] = low, high
        return BoxTree(lows, highs, self.children)

    @classmethod
    def stacked(cls, trees: Sequence["BoxTree"]) -> "BoxTree":
        """One tree from several that follow each other along an axis. Boxes keep their order."""
        if len(trees) == 1:
            return trees[0]
        below, above = cls.stacked(trees[: len(trees) // 2]), cls.stacked(trees[len(trees) // 2 :])
        shift = 1 + len(below.children)
        return cls(
            np.vstack([below.lows[0], below.lows, above.lows]),
            np.vstack([above.highs[0], below.highs, above.highs]),
            np.vstack([[1, shift], below.children + 1, above.children + shift]),
        )

    def neighbours(self, axis: int, periodic: bool = False) -> tuple[Indices, Indices]:
        """The pairs of boxes that share a face across `axis`: those below it, and those above."""
        ends, order = self.high[:, axis], np.argsort(self.low[:, axis], kind="stable")
        if periodic:
            ends = np.where(ends == self.highs[0, axis], self.lows[0, axis], ends)
        starts = self.low[order, axis]
        first = np.searchsorted(starts, ends, "left")
        below, step = runs(np.searchsorted(starts, ends, "right") - first)
        above = order[first[below] + step]
        for other in (a for a in range(self.lows.shape[1]) if a != axis):
            low, high = self.low[:, other], self.high[:, other]
            overlap = (low[below] < high[above]) & (low[above] < high[below])
            below, above = below[overlap], above[overlap]
        return below, above
