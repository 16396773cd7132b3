"""The lines and planes through a domain that pictures show, and the outline of a region in them."""

import functools
from collections.abc import Mapping, Sequence

import attrs
import contourpy
import numpy as np
import sympy
import torch

from pde_core import Domain, Problem, Solution, Stream, runs_backwards
from pde_core.runtime.lattices import crossings, frame_times, nodes, ticks, values_at

_NEIGHBOURS = (1, 0), (-1, 0), (0, 1), (0, -1), (1, 1), (1, -1), (-1, 1), (-1, -1)


@attrs.frozen(eq=False, slots=False)
class View:
    """A lattice on a line or a plane, at one time or at several."""

    domain: Domain
    free: dict[str, np.ndarray]
    fixed: dict[str, float] = attrs.field(factory=dict)

    @property
    def where(self) -> list[str]:
        return held_text(self.domain, self.fixed)

    @property
    def is_plane(self) -> bool:
        """Whether its first two axes are in space."""
        return len(self.free.keys() - {"t"}) == 2

    def values(self, problem: Problem, solution: Solution, of: Sequence[sympy.Expr]) -> np.ndarray:
        """`(len(of), *shape of the free ticks)`, and NaN outside.

        A node just outside a plane region has the value on the boundary beside it, so that colours
        reach the outline and their scale holds the extremes on it.
        """
        points, known = self._read_at
        times = np.ravel(self.free.get("t", self.fixed.get("t", 0.0)))
        values = np.full((len(points), len(times), len(of)), np.nan)
        values[known] = values_at(problem, solution, of, points[known], times)
        return np.moveaxis(values, -1, 0).reshape(len(of), *map(len, self.free.values()))

    @functools.cached_property
    def inside(self) -> np.ndarray:
        """Which nodes in space lie in the domain."""
        flags = self.domain.contains(torch.from_numpy(self._nodes.reshape(self._flat)))
        return flags.numpy().reshape(self._nodes.shape[:-1])

    @functools.cached_property
    def outside(self) -> list[np.ndarray]:
        """Closed rings `(n, 2)` around what is not in a plane region. Holes run the other way."""
        if not self.is_plane or self.inside.all():
            return []
        contours = contourpy.contour_generator(
            z=self.inside.T, fill_type="ChunkCombinedOffset", corner_mask=False
        )
        (positions,), (offsets,) = contours.filled(-1, 0.5)  # type: ignore[misc]
        assert positions is not None and offsets is not None
        # Each corner lies on a node at the frame, or halfway along an edge that the boundary cuts.
        low, high = (tuple(to(positions).astype(int).T) for to in (np.floor, np.ceil))
        first_in = self.inside[low][:, None]
        inner = np.where(first_in, self._nodes[low], self._nodes[high])
        outer = np.where(first_in, self._nodes[high], self._nodes[low])
        columns = [self.domain.space.index(axis) for axis in self.free if axis != "t"]
        return np.split(crossings(self.domain, inner, outer)[:, columns], offsets[1:-1])

    @property
    def _flat(self) -> tuple[int, int]:
        return int(np.prod(self._nodes.shape[:-1])), len(self.domain.space)

    @functools.cached_property
    def _nodes(self) -> np.ndarray:
        """`(*shape in space, space)`"""
        every = self.free | {axis: np.array([at]) for axis, at in self.fixed.items()}
        shape = [len(along) for axis, along in self.free.items() if axis != "t"]
        space = self.domain.space
        return nodes({axis: every[axis] for axis in space}).numpy().reshape(*shape, len(space))

    @functools.cached_property
    def _read_at(self) -> tuple[np.ndarray, np.ndarray]:
        """The point `(n, space)` at which each node is read, and whether it has one."""
        points, known = self._nodes.copy(), self.inside.copy()
        if self.outside:
            padded = np.pad(self.inside, 1)
            for step in _NEIGHBOURS:
                beside = np.roll(padded, step, (0, 1))[1:-1, 1:-1] & ~known
                points[beside] = np.roll(self._nodes, step, (0, 1))[beside]
                known |= beside
            moved = known & ~self.inside
            points[moved] = crossings(self.domain, points[moved], self._nodes[moved])
        return points.reshape(self._flat), known.ravel()


def views(problem: Problem, solution: Solution, points: int) -> list[View]:
    """All of a domain of up to two coordinates. Else the instant that the run ends at, in cuts."""
    domain = problem.domain
    if domain.timed and len(domain.space) < 2:
        space = ticks(domain, domain.space, points // 100)
        # On a grid each time takes several steps to read, so a rough map has fewer.
        times = frame_times(domain, solution, min(points // 250, 101) if space else 1001)
        return [View(domain, space | {"t": times})]
    end = 0 if runs_backwards(problem) else -1
    last = {"t": frame_times(domain, solution, 2)[end]} if domain.timed else {}
    if len(domain.space) < 3:
        return [View(domain, ticks(domain, domain.space, points), last)]
    middle = [sum(domain.bounds[axis]) / 2 for axis in domain.space]
    if not domain.is_box:  # the middle of the bounding box may lie outside a ring or a bracket
        middle = domain.interior(1024, Stream(0, 0)).median(0).values.tolist()
    planes = [domain.space[:2], domain.space[2:4], domain.space[-2:]]
    if len(domain.space) == 3:
        planes[1] = domain.space[::2]
    return [
        View(
            domain,
            ticks(domain, plane, points // 2),
            {axis: at for axis, at in zip(domain.space, middle) if axis not in plane} | last,
        )
        for plane in dict.fromkeys(planes)
    ]


def held_text(domain: Domain, fixed: Mapping[str, float]) -> list[str]:
    """Where a view lies."""
    if len(domain.space) > 3:
        return ["through the centre", *([f"t = {fixed['t']:.4g}"] if "t" in fixed else [])]
    return [f"{domain.names[axis]} = {at:.4g}" for axis, at in fixed.items()]
