"""The length and the boxes of the next window, from the blame of the last."""

import attrs
import numpy as np

from affine_fourier import BoxTree
from pde_core.geometry.arrays import Floats, Indices
from pinn_solver.patchwork.blame import Blame
from pinn_solver.patchwork.fitting import Fit
from pinn_solver.patchwork.seeding import Seeds
from pinn_solver.patchwork.timed.windows import lasting

_STRETCHES = (4, 2.8, 2, 1.4, 1, 0.84, 0.7, 0.5, 0.35, 0.25)
_SHORTER = 0.7
"""The factors on a window's length. A rejected one shrinks by at least this, a good one at most."""

_IN_TIME, _FULL, _EMPTY = 0.25, 0.4, 0.1
"""Shares of the squared tolerance: what a window's length aims at, above what boxes are cut for
the next window, and what all merged boxes together may come to."""

_BULKS = (0.7, 0.995)
"""The least and the greatest share of the blame whose boxes are cut."""

_WORTH_FACTORS, _SOLVES = 0.3, 10
"""A linear problem gives up its factors to save this share of its boxes, or so many windows."""


@attrs.frozen(eq=False)
class WindowControl:
    fitted: Fit
    blame: Blame
    allowed: float
    """The residual that passes."""
    share: float
    """Where a box is cut."""

    @property
    def _tree(self) -> BoxTree:
        return self.fitted.model.sites.tree

    @property
    def _space(self) -> int:
        return len(self.fitted.model.sites.domain.space)

    def again(self, may_shorten: bool) -> tuple[float, BoxTree] | None:
        """For a rejected window: the factor on its length and its tree, unless neither can help."""
        *in_space, in_time = self.blame.along().sum(axis=0)
        if not self.fitted.converged:
            return (_STRETCHES[-1], self._tree) if may_shorten else None
        shortens = may_shorten and in_time > max(_IN_TIME * self.allowed**2, sum(in_space) / 3)
        tree = self.cut() if sum(in_space) > in_time or not shortens else self._tree
        if shortens:
            return min(self._stretch(), _SHORTER), tree
        return (1.0, tree) if len(tree) > len(self._tree) else None

    def onwards(self, seeds: Seeds, remaining: float) -> tuple[float, BoxTree]:
        """For a window that passed, of which so many more would reach the end."""
        system, stretch = self.fitted.model.system, max(self._stretch(), _SHORTER)
        reuses = system.linear and system.autonomous
        if reuses and (stretch < 2 or remaining * (1 - 1 / stretch) < _SOLVES):
            return 1.0, self._merged(seeds, _WORTH_FACTORS)
        if self.blame.along()[:, :-1].sum() > _FULL * self.allowed**2:
            return stretch, self.cut()
        return stretch, self._merged(seeds, 0.0)

    def _stretch(self) -> float:
        """The largest factor on the length that leaves time its share of the error."""
        for stretch in _STRETCHES:
            errors = self.blame.along(np.append(np.ones(self._space), stretch))
            if errors[:, -1].sum() <= _IN_TIME * self.allowed**2:
                break
        return stretch

    def cut(self, left: float = _EMPTY) -> BoxTree:
        """So that the other boxes are `left` with this share of the squared tolerance."""
        bulk = np.clip(1 - left * (self.allowed / self.blame.total) ** 2, *_BULKS)
        cuts = self.blame.marked(bulk, self._space, self.fitted.more_boxes())
        return self._tree.halved(cuts, self.share)

    def renewed(self, seeds: Seeds) -> BoxTree:
        """For a tree in space alone, on which a window has passed."""
        nodes, errors = self._mergers(seeds, lasting(self._tree, 1.0))
        order = np.argsort(errors, kind="stable")
        idle = nodes[order[errors[order].cumsum() < _FULL * self.allowed**2]]
        if self.blame.total > self.allowed:
            tree = self.cut(_FULL)
            return tree.merged(np.intersect1d(idle, tree.twins()[0]))
        return self._without(idle, _WORTH_FACTORS / 2)

    def _merged(self, seeds: Seeds, least: float) -> BoxTree:
        """Without the cuts that are no longer needed."""
        nodes, errors = self._mergers(seeds, self._tree)
        idle = errors < _EMPTY * self.allowed**2 / self.fitted.model.shape[0]
        return self._without(nodes[idle], least)

    def _without(self, nodes: Indices, least: float) -> BoxTree:
        """The cuts of `nodes`, if they are over this share of the boxes."""
        saves = len(nodes) > least * self.fitted.model.shape[0]
        return self._tree.merged(nodes) if saves else self._tree

    def _mergers(self, seeds: Seeds, timed: BoxTree) -> tuple[Indices, Floats]:
        """The nodes of the `timed` tree that may be merged, and the squared error of each then."""
        tree, sites = self._tree, self.fitted.model.sites
        nodes, twins = tree.twins()
        errors = np.zeros(tree.low.shape)
        for axis, stretch in enumerate(1 + np.eye(self._space, len(errors.T))):
            errors[:, axis] = sites.by_box(self.blame.along(stretch)[:, : self._space].sum(axis=1))
        free = ~seeds.holds(timed, nodes) & ~sites.near_walls(twins)
        return nodes[free], errors[twins, tree.axes[nodes, None]].sum(axis=1)[free]
