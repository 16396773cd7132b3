"""Where windows of time may end, and many of them as one network."""

import math
from collections.abc import Sequence

import attrs
import numpy as np
import torch

from affine_fourier import BoxTree, Patchwork, Sides
from pde_core.analysis.grading import CELLS_PER_LAYER, AxisFeatures
from pinn_solver.patchwork.seeding import CELLS_PER_BOX, FINEST

_APPROACH, _RETREAT = 0.75, 3.0
"""A window covers at most the first share of the way to a pulse, and the second of that from it."""

_SLACK = 0.1
"""A window may be this much longer than it was meant to be, to end a row of equal ones."""


@attrs.frozen
class Timetable:
    time: AxisFeatures
    moments: Sequence[float]
    """When quantities are asked for."""
    early: float
    """The share of the time to the next switch in which a sudden change has yet to settle."""

    @property
    def is_sudden(self) -> bool:
        """Whether the start disagrees with a wall."""
        return any(layer.high == self.time.low for layer in self.time.layers)

    def share(self, now: float) -> float:
        return (now - self.time.low) / self.time.length

    def _around(self, now: float) -> tuple[float, float]:
        stops = (self.time.low, *self.time.edges, self.time.high)
        return max(s for s in stops if s <= now), min(s for s in stops if s > now)

    def settling(self, now: float) -> tuple[float, float]:
        """The last start or switch, and how long after it the first time of interest comes."""
        origin, stop = self._around(now)
        later = (m - origin for m in self.moments if m > origin + FINEST * self.time.length)
        return origin, min([self.early * (stop - origin), *later])

    def earliness(self, now: float, end: float) -> float:
        """By how much the errors of a window will have died out when they are of interest."""
        origin, settling = self.settling(now)
        return max(1.0, settling / (end - origin))

    def window(self, now: float, length: float) -> tuple[float, float]:
        """The nearest length that shows every pulse and steps over no switch, and its end."""
        time, stop = self.time, self._around(now)[1]
        for low, high, size in time.spans:
            between_stops = {low, high} <= {time.low, *time.edges, time.high}
            if not (between_stops and np.isclose(size * CELLS_PER_LAYER, high - low, atol=0)):
                reach = max(_APPROACH * (low - now), _RETREAT * (now - high))
                length = min(length, max(CELLS_PER_BOX * size, reach))
        # Equal windows up to the stop can share their factors.
        count = max(math.ceil((stop - now) / length - _SLACK), 1)
        if not math.isclose(count * length, stop - now, rel_tol=1e-9):
            length = (stop - now) / count
        return length, stop if count == 1 else now + length


def lasting(tree: BoxTree, length: float) -> BoxTree:
    """A tree in space, with a time from 0 to `length`."""
    lows, highs = (np.pad(each, ((0, 0), (0, 1))) for each in (tree.lows, tree.highs))
    return BoxTree(lows, highs, tree.children).spanning(-1, 0.0, length)


def in_time(network: Patchwork, degree: int, length: float) -> Patchwork:
    """A blank network of this `degree` on the same boxes in space, which last for `length`."""
    frames = np.pad(network.frames.numpy(), ((0, 0), (0, 0), (0, 1)))
    frames[1, :, -1] = length
    tree, outputs = lasting(network.tree, length), network.weight.shape[1]
    frequency = network.features.frequency
    return Patchwork(tree, outputs, degree, network.filled, frequency, frames, network.sides)


def stacked(parts: Sequence[Patchwork], seams: Sequence[float]) -> Patchwork:
    """`seams` are the start of each part, whose own time counts from 0, and then the end."""
    trees = [part.tree.spanning(-1, *seams[n : n + 2]) for n, part in enumerate(parts)]
    tree, filled = BoxTree.stacked(trees), np.concatenate([part.filled for part in parts])
    frames = np.concatenate([part.frames.numpy() for part in parts], axis=1)
    firsts = np.cumsum([0, *map(len, trees)])
    boxes = np.concatenate([first + part.owners for first, part in zip(firsts, parts)])
    frames[..., -1] = tree.low[boxes, -1], tree.high[boxes, -1]
    if sides := parts[0].sides:
        sides = Sides(boxes, np.concatenate([part.signs.numpy() for part in parts]), sides.test)
    features, outputs = parts[0].features, parts[0].weight.shape[1]
    network = Patchwork(tree, outputs, features.degree, filled, features.frequency, frames, sides)
    network.weight.data = torch.cat([part.weight.data for part in parts])
    return network
