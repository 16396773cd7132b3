"""The patchwork network: a small sine network in each box of a tree. Only its last layer trains."""

from collections.abc import Callable, Sequence

import attrs
import numpy as np
import torch
from torch import Tensor, nn

from affine_fourier.box_features import FREQUENCY, BoxFeatures
from affine_fourier.box_tree import BoxTree
from pde_core.geometry.arrays import Flags, Floats, Indices, lattice, runs

_CHUNK, _LEAST_POINTS = 1 << 17, 128
"""The weights that are gathered at once, which then stay in the cache, and the fewest points."""

_BEYOND = 1.5
"""Past this many half widths from the middle of its frame, a box's network stays as it is."""

_STEP = 1e-9
"""The share of an empty box by which a point steps over its side, to find a box with a network."""


@attrs.frozen(eq=False)
class Sides:
    """For boxes that surfaces cross: one network for each side."""

    boxes: Indices
    """`(networks,)`, ascending: the box of each."""
    signs: Flags
    """`(networks, surfaces)`: whether it lies ahead of each."""
    test: Callable[[Tensor], Tensor]
    """From points `(n, d)` to their signs."""


class Patchwork(nn.Module):
    """Points `(n, d)` to fields `(n, outputs)`, in float64. Nothing joins the boxes but training.

    Boxes that `filled` leaves out have no network, and hand their points to the nearest neighbour.

    >>> network = Patchwork(BoxTree.over([0], [2]).split([0], [0], [1]), outputs=1, degree=4)
    >>> network.weight.data[:, 0, 0] = torch.tensor([3.0, 5.0])
    >>> network(torch.tensor([[0.5], [1.5]])).tolist()
    [[3.0], [5.0]]
    """

    lows: Tensor
    highs: Tensor
    branches: Tensor
    axes: Tensor
    cuts: Tensor
    rows: Tensor
    """For each node, its first row of `weight`, or −1."""
    members: Tensor
    """`(nodes, most sides)`: all its rows, and then −1."""
    signs: Tensor
    frames: Tensor
    corners: Tensor

    def __init__(
        self,
        tree: BoxTree,
        outputs: int,
        degree: int = 8,
        filled: Flags | None = None,
        frequency: float = FREQUENCY,
        frames: Floats | None = None,
        sides: Sides | None = None,
    ) -> None:
        """`frames` `(2, networks, d)` are where the features span, if not the box."""
        super().__init__()
        self.tree, dimensions = tree, tree.lows.shape[1]
        self.filled = np.ones(len(tree), bool) if filled is None else filled
        self.features = BoxFeatures(dimensions, degree, frequency)
        self.sides = sides
        self.owners = np.flatnonzero(self.filled) if sides is None else sides.boxes
        """For each row of `weight`, its box of the tree."""
        shape = (len(self.owners), outputs, self.features.width)
        self.weight = nn.Parameter(torch.zeros(shape, dtype=torch.float64))
        self._has_gaps, self._depth, axes = not self.filled.all(), _depth(tree), tree.axes
        boxes, slots = runs(np.bincount(self.owners))
        members = np.full((len(tree.children), 1 + slots.max(initial=0)), -1)
        members[tree.leaves[boxes], slots] = np.arange(shape[0])
        arrays = {
            "lows": tree.lows,
            "highs": tree.highs,
            "branches": tree.children,
            "axes": axes,
            "cuts": tree.highs[tree.children[:, 0], axes],
            "rows": members[:, 0],
            "frames": np.stack([tree.low, tree.high])[:, self.owners] if frames is None else frames,
            "corners": lattice(*[np.array([0.0, 1.0])] * dimensions),
        }
        for name, array in arrays.items():
            self.register_buffer(name, torch.tensor(array))
        if sides:
            self.register_buffer("members", torch.tensor(members))
            self.register_buffer("signs", torch.tensor(sides.signs))

    def forward(self, points: Tensor) -> Tensor:
        exact = points.to(self.weight.dtype)
        nodes = self._descend(exact.detach())
        looks_around = self._has_gaps or self.sides
        rows = self._nearest(exact.detach(), nodes) if looks_around else self.rows[nodes]
        return self._at(exact, rows, [(0,) * len(self.lows[0])], self.weight)[0].to(points.dtype)

    @torch.no_grad()
    def derivatives(
        self, points: Tensor, wanted: Sequence[Sequence[int]], outputs: Sequence[int] | None = None
    ) -> Tensor:
        """`(len(wanted), n, outputs)`, faster than autograd. Each gives an order for each axis."""
        weight = self.weight if outputs is None else self.weight[:, list(outputs)]
        size = max(_CHUNK // weight[0].numel(), _LEAST_POINTS)
        chunks = zip(points.split(size), self.boxes(points).split(size), strict=True)
        return torch.cat([self._at(*chunk, wanted, weight) for chunk in chunks], 1)

    def boxes(self, points: Tensor) -> Tensor:
        """For each of `points` `(n, d)`, its row of `weight`."""
        nodes = self._descend(points)
        rows = self.rows[nodes]
        lost = rows < 0
        if self.sides:
            misfits, slots = self._misfits(self.members[nodes], self.sides.test(points)).min(1)
            rows, lost = rows + slots, misfits > 0
        if lost.any():
            rows[lost] = self._nearest(points[lost], nodes[lost])
        return rows

    def _misfits(self, rows: Tensor, signs: Tensor) -> Tensor:
        """For `rows` `(n, k)`: how many of a point's `signs` each gets wrong."""
        wrong = (self.signs[rows] != signs[:, None]).sum(2).to(self.lows.dtype)
        return wrong.masked_fill(rows < 0, torch.inf)

    def _at(
        self, points: Tensor, rows: Tensor, wanted: Sequence[Sequence[int]], weight: Tensor
    ) -> Tensor:
        low, high = self.frames[:, rows].unbind()
        half, weight = (high - low) / 2, weight[rows]
        local = ((points - low) / half - 1).clamp(-_BEYOND, _BEYOND)
        features = self.features.derivatives(local, wanted)
        values = [
            (weight * each[:, None]).sum(-1) / (half ** half.new_tensor(orders)).prod(1, True)
            for each, orders in zip(features, wanted, strict=True)
        ]
        return torch.stack(values)

    def _descend(self, points: Tensor) -> Tensor:
        """The leaf of each point `(..., d)`. One on a cut belongs to the box below it."""
        nodes = torch.zeros_like(points[..., 0], dtype=torch.long)
        for _ in range(self._depth):
            above = points.gather(-1, self.axes.take(nodes)[..., None])[..., 0] > self.cuts.take(
                nodes
            )
            nodes = self.branches.take(2 * nodes + above)
        return nodes

    def _nearest(self, points: Tensor, nodes: Tensor) -> Tensor:
        """The row, on the point's side, among its own leaf and those around its nearest corner."""
        low, high = self.lows[nodes], self.highs[nodes]
        step = _STEP * (high - low)
        steps = torch.where(2 * points < low + high, low - step, high + step) - points
        moves = steps[:, None] * self.corners
        around = self._descend(points[:, None] + moves)
        rows, costs = self.rows[around], moves.square().sum(-1)
        if self.sides:
            rows, shares = self.members[around], costs / (high - low).square().sum(-1, True)
            misfits = self._misfits(rows.flatten(1), self.sides.test(points))
            rows, costs = rows.flatten(1), misfits + shares[..., None].expand_as(rows).flatten(1)
        return rows.gather(1, costs.masked_fill(rows < 0, torch.inf).argmin(1, keepdim=True))[:, 0]


def _depth(tree: BoxTree) -> int:
    depth, nodes = 0, np.zeros(1, np.intp)
    while len(nodes := nodes[tree.children[nodes, 0] != nodes]):
        depth, nodes = depth + 1, tree.children[nodes].ravel()
    return depth
