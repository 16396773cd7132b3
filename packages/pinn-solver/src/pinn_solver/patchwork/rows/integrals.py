"""A problem's integrals at the points of one patchwork's rows, as functions of its weights."""

import functools
from collections.abc import Mapping, Sequence

import numpy as np
import sympy
import torch
from torch import Tensor

from affine_fourier import BoxFeatures, Patchwork
from pde_core.analysis.integration import Integration, Rules
from pde_core.geometry.arrays import Indices, runs
from pde_core.language.integrals import IntegralSymbol
from pde_core.problem import Problem
from pde_core.symbols import Partial, partials
from pinn_solver.patchwork.rows.sampled import Sampled
from pinn_solver.patchwork.rows.sites import Sites
from pinn_solver.patchwork.timed.windows import stacked

_GROUP = 48
"""The nodes of a box are read so many at a time."""

_CALL, _NUMBER, _BUILDING = 6e-4, 1e-9, 25
"""The effort of one evaluation, and for each number in it; and of a rule, in evaluations."""


class _Nodes:
    """Reads fields at fixed points. Those before `start` take theirs from `past`."""

    def __init__(self, owner: "Integrals", points: Tensor, wanted: Sequence[Partial]) -> None:
        problem, sites, device = owner.problem, owner.sites, owner.features.mixing.device
        orders = [tuple(map(s.axes.count, problem.coordinates)) for s in wanted]
        self._wanted = {symbol: problem.fields.index(symbol.field) for symbol in wanted}
        self._fixed = points.new_zeros(len(wanted), len(points))
        present = torch.ones(len(points), dtype=torch.bool)
        if owner.past is not None and wanted:
            present = points[:, -1] >= owner.start
            found = owner.past.derivatives(points[~present], orders)
            self._fixed[:, ~present] = found[range(len(wanted)), :, [*self._wanted.values()]]
        self._present, here = present.nonzero()[:, 0], points[present]
        here[:, -1] -= owner.start
        boxes, members, slots = _grouped(owner.network.boxes(here).numpy())
        self._boxes, self._slots = torch.from_numpy(boxes), torch.from_numpy(slots)
        low, high = (torch.from_numpy(each[boxes, None]) for each in (sites.low, sites.high))
        half = (high - low) / 2
        features = owner.features.derivatives(((here[members] - low) / half - 1).to(device), orders)
        self._features = [
            each / (half ** half.new_tensor(order)).prod(2, True).to(device)
            for each, order in zip(features, orders, strict=True)
        ]
        self.size = sum(each.numel() for each in self._features) + self._fixed.numel()

    def __call__(self, weights: Tensor) -> dict[sympy.Symbol, Tensor]:
        found = {}
        for (symbol, column), features, fixed in zip(
            self._wanted.items(), self._features, self._fixed, strict=True
        ):
            values = (weights[self._boxes, column, None] @ features.mT).flatten().cpu()
            found[symbol] = fixed.index_copy(0, self._present, values.index_select(0, self._slots))
        return found


def _grouped(boxes: Indices) -> tuple[Indices, Indices, Indices]:
    """Groups of points in one box: their boxes, their members with padding, and each one's slot."""
    order = np.argsort(boxes, kind="stable")
    owners, counts = np.unique(boxes, return_counts=True)
    groups = -(-counts // _GROUP)
    numbers, ranks = runs(counts)
    slots, members = np.empty_like(order), np.zeros(groups.sum() * _GROUP, np.intp)
    slots[order] = _GROUP * (groups.cumsum() - groups)[numbers] + ranks
    members[slots] = np.arange(len(boxes))
    members = members.reshape(-1, _GROUP)
    filled = np.isin(np.arange(members.size), slots).reshape(members.shape)
    return owners.repeat(groups), np.where(filled, members, members[:, :1]), slots


class Integrals:
    def __init__(
        self,
        problem: Problem,
        sites: Sites,
        features: BoxFeatures,
        network: Patchwork,
        sampled: Sequence[Sampled],
    ) -> None:
        """`network` finds the box of a point."""
        self.problem, self.sites, self.features, self.network = problem, sites, features, network
        self._users = {
            integral: users
            for integral in problem.integrals
            if (users := [s for s in sampled if integral in s.relations.values.symbols])
        }
        shaping = (e for each in problem.integrals for e in (each.kernel, *each.limits))
        self._shaping = set().union(*(each.free_symbols for each in shaping))
        self.start, self._seams = 0.0, list[float]()
        self.past: Patchwork | None = None
        self._rules: dict[IntegralSymbol, Integration] = {}
        self._nodes: dict[Integration, _Nodes] = {}
        self._made_for: dict[sympy.Symbol, float] | None = None
        self._calls = 0

    def remember(self, windows: Sequence[Patchwork], seams: Sequence[float]) -> None:
        """The windows before this one, for integrals over time."""
        if windows and any(each.axes == "t" for each in self.problem.integrals):
            self.past, self._seams = stacked(windows, seams), [*seams[:-1]]

    def begin(self, start: float) -> None:
        # What was read since the last fit is not counted: a resumed run would not know of it.
        self.start, self._made_for, self._calls = start, None, 0

    def __call__(
        self, weights: Tensor, numbers: Mapping[sympy.Symbol, float]
    ) -> dict[Sampled, dict[sympy.Symbol, Tensor]]:
        shaping = {symbol: value for symbol, value in numbers.items() if symbol in self._shaping}
        if shaping != self._made_for:
            self._build(numbers)
            self._made_for = shaping
        given = {s: torch.tensor(value, dtype=torch.float64) for s, value in numbers.items()}
        weights = weights.view(len(self.sites.low), len(self.problem.fields), -1)
        found: dict[Sampled, dict[sympy.Symbol, Tensor]] = {}
        for integral, users in self._users.items():
            values = self._rules[integral](lambda part: given | self._nodes[part](weights))
            pieces = values.to(weights.device).split([s.weights.numel() for s in users])
            for sampled, piece in zip(users, pieces, strict=True):
                found.setdefault(sampled, {})[integral] = piece.view_as(sampled.weights)
        self._calls += 1
        return found

    def _build(self, numbers: Mapping[sympy.Symbol, float]) -> None:
        domain, tree = self.problem.domain, self.sites.tree
        cuts = map(np.unique, np.vstack([tree.low, tree.high]).T)
        panels = dict(zip(domain.coordinates, cuts, strict=True))
        if domain.timed:
            panels["t"] = np.concatenate([self._seams, panels["t"] + self.start])
        rules = Rules(panels, self.features.degree + 2, functools.cache(self._region))
        self._rules, self._nodes = {}, {}
        for integral, users in self._users.items():
            points = torch.cat([sampled.points.flatten(0, 1) for sampled in users]).cpu()
            points[:, -1] += self.start
            self._rules[integral] = rule = Integration(integral, points, domain, rules, numbers)
            for part in rule.parts():
                self._nodes[part] = _Nodes(self, part.nodes, partials(part.integral.density))
        self._calls += _BUILDING

    def _region(self) -> tuple[Tensor, Tensor]:
        sites, space = self.sites, len(self.problem.domain.space)
        inside = sites.start() if self.problem.domain.timed else sites.inside
        points = np.concatenate([site.points[site.weights > 0][:, :space] for site in inside])
        weights = np.concatenate([site.weights[site.weights > 0] for site in inside])
        return torch.from_numpy(points), torch.from_numpy(weights)

    @property
    def held(self) -> int:
        """The numbers in its rules."""
        return sum(part.weights.numel() + nodes.size for part, nodes in self._nodes.items())

    def spent(self, sweeps: int) -> float:
        """The effort since the last call. A sweep of a solve takes two evaluations."""
        calls, self._calls = self._calls + 2 * sweeps, 0
        return calls * (_CALL * len(self._nodes) + _NUMBER * self.held)
