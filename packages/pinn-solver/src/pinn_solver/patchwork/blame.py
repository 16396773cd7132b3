"""Where more boxes would help: a fit's residuals say in which box, its weights along which axis."""

import copy
import math

import numpy as np

from pde_core.geometry.arrays import Flags, Floats
from pinn_solver.patchwork.fitting import Fit
from pinn_solver.patchwork.flow_layers import FlowLayers
from pinn_solver.patchwork.seeding import FINEST

_ALSO, _IF_LONGER = 0.3, 0.08
"""A box is cut along every axis whose blame is this share of the greatest; less if it is longer."""

_ASPECT = 3
"""A box that a wall crosses is not cut along an axis that is this much shorter than another."""


class Blame:
    """Each box's squared error, shared out among the features of the two highest degrees."""

    def __init__(self, fitted: Fit, exponent: float, flow: FlowLayers | None = None) -> None:
        """A box counts as its share of the volume to the `exponent`; 1 gives the mean square."""
        model, sites = fitted.model, fitted.model.sites
        self._sites, self._space = sites, len(sites.domain.space)
        self._widths = (sites.high - sites.low) / (sites.tree.highs[0] - sites.tree.lows[0])
        squares = model.errors(fitted.weights).nan_to_num(1e30, 1e30).numpy()
        self.errors: Floats = squares * self._widths.prod(axis=1) ** exponent
        if flow:
            self.errors *= flow.fade((sites.low + sites.high) / 2)
        self.total = float(np.sqrt(self.errors.sum()))
        multiples = model.features.multiples.cpu().numpy()
        top = multiples.sum(axis=1) >= model.features.degree - 1
        weights = fitted.weights.view(model.shape)[..., top] / model.units[:, None]
        if model.system.pressure is not None:
            weights[:, model.system.pressure] = 0
        energies = weights.square().sum(1).nan_to_num(0, 0).cpu().numpy() + 1e-60
        self._multiples = multiples[top]
        self._parts = self.errors[:, None] * energies / energies.sum(axis=1, keepdims=True)

    def __add__(self, other: "Blame") -> "Blame":
        """That of two fits on one model."""
        both = copy.copy(self)
        both.errors, both._parts = self.errors + other.errors, self._parts + other._parts
        both.total = math.hypot(self.total, other.total)
        return both

    def along(self, stretch: Floats | float = 1.0) -> Floats:
        """`(N, d)`: the errors by axis, were the boxes stretched by these factors `(d,)`."""
        growth = (np.asarray(stretch, float) ** (2 * self._multiples)).prod(axis=1)
        shares = self._multiples / self._multiples.sum(axis=1, keepdims=True)
        return np.asarray((self._parts * growth) @ shares)

    def marked(self, bulk: float, axes: int, most: float = np.inf) -> Flags:
        """`(boxes of the tree, d)`: cuts along the first `axes` for `bulk` of the error on those.

        They add at most `most` boxes.
        """
        sites, blame = self._sites, self.along()
        blame[:, axes:] = 0
        blame[self._widths < 2 * FINEST] = 0
        totals = blame.sum(axis=1)
        sides = (sites.tree.high - sites.tree.low)[sites.boxes]
        longer = sides > 1.5 * np.take_along_axis(sides, blame.argmax(axis=1)[:, None], 1)
        longer[:, self._space :] = longer[blame.argmax(axis=1) >= self._space] = False
        least = np.where(longer, _IF_LONGER, _ALSO) * blame.max(axis=1, keepdims=True)
        wanted = (blame >= least) & (blame > 0)
        if self._space > 1:
            sides = sides[sites.cut, : self._space]
            long = sides * _ASPECT > sides.max(axis=1, keepdims=True)
            own = wanted[sites.cut, : self._space]
            wanted[sites.cut, : self._space] = np.where(
                (own & ~long).any(1, keepdims=True), long, own
            )
        order = np.argsort(-totals, kind="stable")
        before = totals[order].cumsum() - totals[order]
        # A cut halves every network of its box, so the first of them to be marked counts for all.
        boxes, counts = sites.boxes[order], np.zeros(len(order), int)
        firsts = np.unique(boxes, return_index=True)[1]
        counts[firsts] = np.bincount(boxes)[boxes[firsts]]
        added = (counts * (2 ** sites.by_box(wanted)[boxes].sum(axis=1) - 1)).cumsum()
        wanted[order[(before >= bulk * totals.sum()) | (added > most)]] = False
        return sites.by_box(wanted)

    def worst(self) -> list[float]:
        """The centre of the box with the largest error."""
        box = self.errors.argmax()
        return [*map(float, (self._sites.low[box] + self._sites.high[box]) / 2)]
