"""Cholesky factors, by nested dissection, of a matrix whose unknowns sit on the links of a graph.

Each vertex adds a dense block over its own links. A set of vertices is cut in two where few links
cross, each half is condensed onto its outer links, and the links that cross are eliminated last.
"""

from collections.abc import Sequence

import attrs
import numpy as np
import torch
from torch import Tensor

from pde_core.geometry.arrays import Floats, Indices

_LEAF = 320
"""Up to this many rows, one dense block is faster than the calls that a further cut takes."""


@attrs.frozen(eq=False)
class Front:
    own: Indices
    """The links that it eliminates."""
    rest: Indices
    """Those that it hands on."""
    ends: Indices | None
    """In a leaf, the ends of links that it holds: 2 · link + side. Otherwise it joins two fronts."""


def dissect(links: Indices, positions: Floats, width: int) -> list[Front]:
    """Fronts, children first, for `links` `(n, 2)` of `width` unknowns between `positions`."""
    fronts: list[Front] = []
    vertex, is_below = links.ravel(), np.zeros(len(positions), bool)

    def visit(ends: Indices) -> None:
        numbers, counts = np.unique(ends // 2, return_counts=True)
        inner, members = numbers[counts == 2], np.unique(vertex[ends])
        if len(ends) * width <= _LEAF or len(members) == 1:
            fronts.append(Front(inner, numbers[counts == 1], ends))
            return
        is_below[members] = _bisection(positions[members], np.searchsorted(members, links[inner]))
        crossing = inner[is_below[links[inner, 0]] != is_below[links[inner, 1]]]
        for half in (ends[is_below[vertex[ends]]], ends[~is_below[vertex[ends]]]):
            visit(half)
        fronts.append(Front(crossing, numbers[counts == 1], None))

    if len(links):
        visit(np.arange(len(vertex)))
    return fronts


def _bisection(positions: Floats, links: Indices) -> np.ndarray:
    """Which vertices lie below the plane that cuts fewest links for the balance of its halves."""
    count = len(positions)
    best, chosen, sizes = np.inf, np.arange(count) < count // 2, np.arange(1, count)
    for column in positions.T:
        ordered = np.sort(column)
        first, last = np.sort(np.searchsorted(ordered, column[links]), axis=1).T
        cut = np.cumsum(np.bincount(first, minlength=count) - np.bincount(last, minlength=count))
        costs = np.where(np.diff(ordered) > 0, (cut[:-1] + 1) / (sizes * (count - sizes)), np.inf)
        if costs.min() < best:
            best, chosen = costs.min(), column <= ordered[costs.argmin()]
    return chosen


def cost(fronts: Sequence[Front], width: int) -> tuple[float, float]:
    """The operations that the factors take, and the most numbers held at once."""
    sizes = np.array([(len(f.own), len(f.rest)) for f in fronts], float).reshape(-1, 2)
    own, rest = width * sizes.T
    operations = own**3 / 3 + own**2 * rest + 2 * own * rest**2
    return operations.sum(), own @ (own + rest) + 3 * ((own + rest) ** 2).max(initial=0)


class LinkFactors:
    """Of the sum over vertices of (1 + shift) I − C Cᵀ, where C stacks the ends at a vertex.

    `ends` is `(2 · links, width, m)`. It raises `torch.linalg.LinAlgError` if that is indefinite.
    """

    def __init__(self, fronts: Sequence[Front], links: Indices, ends: Tensor, shift: float) -> None:
        self._steps: list[tuple[Tensor, Tensor, Tensor, Tensor]] = []
        width, device, vertex = ends.shape[1], ends.device, links.ravel()
        slots, waiting = np.zeros(len(links), np.intp), list[tuple[Indices, Tensor]]()
        for front in fronts:
            members = np.concatenate([front.own, front.rest])
            slots[members] = np.arange(len(members))
            if front.ends is None:
                parts = [waiting.pop(), waiting.pop()]
            else:
                owners = torch.from_numpy(vertex[front.ends].repeat(width)).to(device)
                stack = ends[front.ends].flatten(0, 1)
                block = (stack @ stack.T).neg_().mul_(owners[:, None] == owners)
                block.diagonal().add_(1 + shift)
                parts = [(front.ends // 2, block)]
            matrix = ends.new_zeros(len(members) * width, len(members) * width)
            for numbers, block in parts:
                _add_at(matrix, torch.from_numpy(slots[numbers]).to(device), block, width)
            size = len(front.own) * width
            root = torch.linalg.cholesky(matrix[:size, :size])
            coupling = torch.linalg.solve_triangular(root, matrix[:size, size:], upper=False)
            waiting.append((front.rest, matrix[size:, size:].addmm(coupling.T, coupling, alpha=-1)))
            rows = torch.from_numpy((members[:, None] * width + np.arange(width)).ravel())
            if size:
                self._steps.append((rows[:size].to(device), rows[size:].to(device), root, coupling))

    def solve(self, right: Tensor) -> Tensor:
        """For a right-hand side `(links, width)`."""
        found, halfway = right.reshape(-1, 1).clone(), []
        for own, rest, root, coupling in self._steps:
            halfway.append(torch.linalg.solve_triangular(root, found[own], upper=False))
            found.index_add_(0, rest, coupling.T @ halfway[-1], alpha=-1)
        for own, rest, root, coupling in reversed(self._steps):
            known = halfway.pop().addmm_(coupling, found[rest], alpha=-1)
            found[own] = torch.linalg.solve_triangular(root.T, known, upper=True)
        return found.view(right.shape)


def _add_at(matrix: Tensor, slots: Tensor, block: Tensor, width: int) -> None:
    count, size = len(slots), len(matrix)
    rows = block.new_zeros(count * width, size // width, width)
    rows.index_add_(1, slots, block.reshape(count * width, count, width))
    matrix.view(size // width, width * size).index_add_(0, slots, rows.view(count, width * size))
