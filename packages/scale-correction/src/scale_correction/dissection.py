"""Cholesky factors of I − G Gᵀ by nested dissection, where G has a few dense blocks a column.

Each block column is an element, which couples the nodes in whose rows it has blocks. A set of
elements is cut in two where few nodes are shared, each half is condensed onto the nodes that it
shares with others, and those of the cut are eliminated last.
"""

import attrs
import numpy as np
import torch
from torch import Tensor

from pde_core.geometry.arrays import Flags, Floats, Indices

_LEAF = 256
"""Up to this many rows, one dense block is faster than the calls that a further cut takes."""


@attrs.frozen(eq=False)
class Front:
    own: Indices
    """The nodes that it eliminates."""
    rest: Indices
    """Those that it hands on."""
    blocks: Indices | None
    """Those that a leaf holds. Any other front joins the two before it."""


class Dissection:
    """Block k lies in the `width` rows of `nodes[k]`, and in the columns of `elements[k]`."""

    def __init__(self, nodes: Indices, elements: Indices, positions: Floats, width: int) -> None:
        """`positions` `(elements, d)` guide the cuts."""
        self.nodes, self.elements, self.width = nodes, elements, width
        self._positions, self._counts = positions, np.bincount(nodes)
        self.fronts: list[Front] = []
        """Children first."""
        if len(nodes):
            self._visit(np.argsort(nodes, kind="stable"))
        # With every front in the order of elimination, only upper triangles need to be right.
        turns = np.zeros(len(self._counts), np.intp)
        order = np.concatenate([nodes[:0], *(front.own for front in self.fronts)])
        turns[order] = np.arange(len(order))
        for front in self.fronts:
            front.rest[:] = front.rest[np.argsort(turns[front.rest])]
        sizes = np.array([(len(f.own), len(f.rest)) for f in self.fronts], float).reshape(-1, 2)
        own, rest = width * sizes.T
        self.operations = float((own**3 / 3 + own**2 * rest + 1.2 * own * rest**2).sum())
        self.traffic = float(((own + rest) ** 2).sum())
        """The numbers in all fronts."""
        self.kept = float(own @ (own + rest))
        self.largest = float(((own + rest) ** 2).max(initial=0))

    def _visit(self, blocks: Indices) -> Indices:
        """Add the fronts of `blocks`, which are sorted by node. Returns the nodes eliminated."""
        nodes, elements = self.nodes[blocks], self.elements[blocks]
        starts = np.flatnonzero(np.diff(nodes, prepend=-1))
        members = nodes[starts]
        closed = np.diff(starts, append=len(nodes)) == self._counts[members]
        if len(members) * self.width <= _LEAF or (elements == elements[0]).all():
            self.fronts.append(Front(members[closed], members[~closed], blocks))
        else:
            numbers, local = np.unique(elements, return_inverse=True)
            below = _bisection(self._positions[numbers], local, starts)[local]
            done = np.concatenate([self._visit(blocks[below]), self._visit(blocks[~below])])
            own = np.setdiff1d(members[closed], done, assume_unique=True)
            self.fronts.append(Front(own, members[~closed], None))
        return np.asarray(members[closed])


def _bisection(positions: Floats, elements: Indices, starts: Indices) -> Flags:
    """Which elements lie below the plane that cuts fewest nodes for the balance of its halves."""
    count = len(positions)
    best, chosen, sizes = np.inf, np.arange(count) < count // 2, np.arange(1, count)
    for column in positions.T:
        ordered = np.sort(column)
        ranks = np.searchsorted(ordered, column)[elements]
        first, last = np.minimum.reduceat(ranks, starts), np.maximum.reduceat(ranks, starts)
        cut = np.cumsum(np.bincount(first, minlength=count) - np.bincount(last, minlength=count))
        costs = np.where(np.diff(ordered) > 0, (cut[:-1] + 1) / (sizes * (count - sizes)), np.inf)
        if costs.min() < best:
            best, chosen = costs.min(), column <= ordered[costs.argmin()]
    return chosen


class Factors:
    """Of (1 + shift) I − G Gᵀ. It raises `torch.linalg.LinAlgError` if that is not positive."""

    def __init__(self, plan: Dissection, blocks: Tensor, shift: float) -> None:
        """`blocks` is `(k, width, columns)`."""
        self._steps: list[tuple[Tensor, Tensor, Tensor, Tensor]] = []
        width, device = plan.width, blocks.device
        slots = np.zeros(plan.nodes.max(initial=0) + 1, np.intp)
        waiting: list[tuple[Indices, Tensor]] = []
        for front in plan.fronts:
            members = np.concatenate([front.own, front.rest])
            slots[members], size = np.arange(len(members)), len(members) * width
            if front.blocks is None:
                matrix = blocks.new_zeros(size, size)
                for _ in range(2):
                    nodes, update = waiting.pop()
                    if len(nodes):
                        _add_at(matrix, slots[nodes], update, width)
            else:
                elements, columns = np.unique(plan.elements[front.blocks], return_inverse=True)
                stack = blocks.new_zeros(len(members), width, len(elements), blocks.shape[2])
                stack[slots[plan.nodes[front.blocks]], :, columns] = blocks[front.blocks]
                matrix = (stack.view(size, -1) @ stack.view(size, -1).T).neg_()
            if own := len(front.own) * width:
                matrix.diagonal()[:own] += 1 + shift
                root = torch.linalg.cholesky(matrix[:own, :own].T)
                coupling = torch.linalg.solve_triangular(root, matrix[:own, own:], upper=False)
                matrix = matrix[own:, own:]
                for first in range(0, size - own, _LEAF):
                    band, beyond = coupling[:, first : first + _LEAF], coupling[:, first:]
                    matrix[first : first + _LEAF, first:].addmm_(band.T, beyond, alpha=-1)
                rows = torch.from_numpy((members[:, None] * width + np.arange(width)).ravel())
                self._steps.append((rows[:own].to(device), rows[own:].to(device), root, coupling))
            waiting.append((front.rest, matrix))

    def solve(self, right: Tensor) -> Tensor:
        """For right-hand sides `(nodes, width, sides)`."""
        found, halfway = right.flatten(0, 1).clone(memory_format=torch.contiguous_format), []
        for own, rest, root, coupling in self._steps:
            halfway.append(torch.linalg.solve_triangular(root, found[own], upper=False))
            found.index_add_(0, rest, coupling.T @ halfway[-1], alpha=-1)
        for own, rest, root, coupling in reversed(self._steps):
            known = halfway.pop().addmm_(coupling, found[rest], alpha=-1)
            found[own] = torch.linalg.solve_triangular(root.T, known, upper=True)
        return found.view(right.shape)


_BAND = 1 << 17
"""An update is spread about this many numbers at a time, which stay in the cache."""


def _add_at(matrix: Tensor, slots: Indices, update: Tensor, width: int) -> None:
    """Add the upper triangle of `update` to the blocks at `slots`, which rise."""
    blocks, places = (
        matrix.view(-1, width, len(matrix) // width, width),
        torch.from_numpy(slots).to(matrix.device),
    )
    step = 1 + _BAND // (width * len(matrix))
    for first in range(0, len(slots), step):
        band, start = update[first * width : (first + step) * width, first * width :], slots[first]
        rows = band.new_zeros(len(band), len(blocks) - start, width)
        rows.index_add_(1, places[first:] - start, band.unflatten(1, (-1, width)))
        blocks[:, :, start:].index_add_(
            0, places[first : first + step], rows.unflatten(0, (-1, width))
        )
