"""The least-squares problem of one patchwork: equations, conditions, and jumps between boxes."""

import itertools
import math
from collections.abc import Callable, Iterator

import numpy as np
import sympy
import torch
from torch import Tensor

from affine_fourier import BoxFeatures, BoxTree, Patchwork, Sides
from pde_core.analysis.fluxes import bend
from pde_core.analysis.singular_parts import singular_parts
from pde_core.errors import Diverged
from pde_core.formulas import Formulas
from pde_core.geometry.cut_boxes import unit_rule
from pde_core.symbols import partial, variable
from pinn_solver.deep.solution import gauge_point
from pinn_solver.patchwork import effort
from pinn_solver.patchwork.budget import MOST_NUMBERS
from pinn_solver.patchwork.rows import solids
from pinn_solver.patchwork.rows.groups import Group, Join, Kind, Reader, Slopes
from pinn_solver.patchwork.rows.point_sources import known_values
from pinn_solver.patchwork.rows.relations import RATE, Relations, System, given
from pinn_solver.patchwork.rows.sampled import Sampled
from pinn_solver.patchwork.rows.sites import Faces, Site, Sites
from pinn_solver.patchwork.rows.weighing import Weighing
from scale_correction import Rows, SparseJacobian

Function = Callable[[Tensor], Tensor]
"""From points `(n, d)` to fields `(n, F)`, on the CPU."""

_OVERDRAFT = 1.3
"""Refinement plans to stay within the limit on memory, and may miss it by this factor."""

DATA = 1e-2
"""The weight of all measurements: too little to bend the equations towards their noise."""

_JUST_BEFORE = 1e-9
"""As a share of a window."""

_RIDGE = 1e-12
"""Keeps a projection finite on a box that holds only a sliver of the region."""


class Model:
    """A `scale_correction.SparseModel`. Its weights are `(boxes, F · M)`."""

    def __init__(
        self,
        system: System,
        tree: BoxTree,
        features: BoxFeatures,
        units: Tensor,
        continues: bool = False,
    ) -> None:
        """`units` `(F,)` are the sizes of the fields. One that `continues` needs a `begin`."""
        problem, domain = system.problem, system.problem.domain
        self.system, self.features, self.device = system, features, features.mixing.device
        self._given_units = units.to(self.device, copy=True)
        for vector in (system.velocity, system.displacement):
            self._given_units[vector] = self._given_units[vector].norm()
        self.unknowns = list(problem.unknowns.values())
        # With a point to spare, the residual shows a source that the features cannot follow.
        count = features.degree + (2 if len(domain.bounds) < 3 else 1)
        self.sites = sites = Sites(domain, tree, list(system.conditions), count, system.materials)
        self.shape = (len(sites.low), len(problem.fields), features.width)
        self.groups = [Group(*placed, solids.balance(system)) for placed in self._placed(continues)]
        self.inside = [group.sampled for group in self.groups if group.kind == "equation"]
        for group in (g for g in self.groups if g.kind == "equation" and solids.is_solid(system)):
            group.count_more(solids.graded_moments(group.sampled, features.degree))
        self._joins = list(self._joined())
        self._parts: list[Group | Join] = [*self.groups, *self._joins]
        self._sampled = [g.sampled for g in self.groups] + [s for j in self._joins for s in j.sides]
        self.jacobian: SparseJacobian | None = None
        """The latest."""
        self._effort = effort.of_sampling(self._sampled, int(sites.cut.sum()))

    def _at(self, relations: Relations, site: Site) -> Sampled:
        return Sampled(relations, site, self.sites, self.features)

    def _placed(self, continues: bool) -> Iterator[tuple[Kind, Sampled]]:
        system, sites = self.system, self.sites
        yield from (("equation", self._at(system.equations, site)) for site in sites.inside)
        for place, relations in system.conditions.items():
            if not place.initial:
                yield from (("wall", self._at(relations, site)) for site in sites.walls[place])
            elif not continues:
                yield from (("start", self._at(relations, site)) for site in sites.start(place))
        for spot, relations in system.spots.items():
            kind: Kind = "start" if spot.axis == "t" else "point"
            yield from ((kind, self._at(relations, site)) for site in sites.spot(spot))
        for site in sites.start() if continues and system.handed else ():
            yield "start", self._at(system.pinning(*system.handed), site)
        for measured in system.problem.data:
            yield "data", self._pinned(measured.field, measured.points, measured.values)
        for field in system.floating:
            points = self._gauge()
            yield "gauge", self._pinned(field, points, points.new_zeros(len(points)))

    def _gauge(self) -> Tensor:
        """A field with no level is zero at one point, at all times."""
        problem, tree = self.system.problem, self.sites.tree
        point = gauge_point(problem)[None]
        if not problem.domain.timed:
            return point
        cuts, roots = (
            np.unique([tree.low[:, -1], tree.high[:, -1]]),
            unit_rule(self.features.degree + 1, 1)[0],
        )
        times = torch.from_numpy(cuts[:-1] + np.diff(cuts) * roots).view(-1, 1)
        return torch.cat([point.expand(len(times), -1), times], 1)

    def _pinned(self, field: str, points: Tensor, values: Tensor) -> Sampled:
        boxes = self.network().boxes(points).numpy()
        site = Site(boxes, points[:, None].numpy(), np.full((len(points), 1), 1 / len(points)))
        sampled = self._at(self.system.pinning(partial(field)), site)
        sampled.known[given(0)] = values[:, None].to(self.device)
        return sampled

    def _joined(self) -> Iterator[Join]:
        joins, degree = self.system.joins, solids.face_degree(self.system, self.features.degree)
        features = BoxFeatures(len(joins) - 1, degree, self.features.frequency)
        present = [(faces, sides) for faces in self.sites.faces if (sides := self._sides(faces))]
        count = max((sides[0].relations.count for _, sides in present), default=0)
        for faces, sides in present:
            unit = torch.from_numpy(faces.unit)
            yield Join(faces.axis, sides, features, unit, count, solids.balance(self.system))

    def _sides(self, faces: Faces) -> tuple[Sampled, Sampled] | None:
        """None if nothing joins them."""
        if not faces.meeting:
            own = self.system.joins[faces.axis]
            return (self._at(own, faces.below), self._at(own, faces.above)) if own else None
        relations, sites = self.system.at(faces.meeting), self.sites
        if not relations[0].count:
            return None
        below, above = map(self._at, relations, (faces.below, faces.above))
        below.far, above.far = above, below
        pairs = itertools.combinations_with_replacement(sites.domain.space, 2)
        if wanted := [a + b for a, b in pairs if bend(a + b) in relations[0].values.symbols]:
            signs = sites.signs[faces.below.boxes], sites.signs[faces.above.boxes]
            bends = sites.materials.bends(below.points, *signs, wanted)
            below.known, above.known = below.known | bends, above.known | bends
        return below, above

    def begin(self, start: float, before: Patchwork | None) -> None:
        """Let the tree's time count from `start`, and take the state at the end of `before`."""
        for sampled in self._sampled:
            sampled.delay(start)
        if before is None:
            return
        for sampled in (group.sampled for group in self.groups if group.kind == "start"):
            points = sampled.points.flatten(0, 1).to("cpu", copy=True)
            points[:, -1] = before.highs[0, -1]
            relations, handed = sampled.relations, self.system.handed
            found = before.derivatives(points, [relations.orders[s] for s in handed])
            found = found[range(len(handed)), :, [relations.columns[s] for s in handed]]
            if singular_parts(self.system.problem):  # whose strengths may switch just now
                points[:, -1] = start - _JUST_BEFORE * before.highs[0, -1]
                found += known_values(self.system.problem, points, handed, self.system.variables).T
            for number, values in enumerate(found):
                sampled.known[given(number)] = values.view_as(sampled.weights).to(self.device)
            self._effort += effort.of_reading(len(points) * len(handed), self.shape[2])

    def network(self, weights: Tensor | None = None) -> Patchwork:
        """On the CPU."""
        sites, degree, frequency = self.sites, self.features.degree, self.features.frequency
        materials, sides = sites.materials, None
        if materials.curved:
            signs = sites.signs[:, : len(materials.curved)]
            sides = Sides(sites.boxes, signs, materials.curved_signs)
        network = Patchwork(
            sites.tree, self.shape[1], degree, sites.filled, frequency, sites.frames, sides
        )
        if weights is not None:
            network.weight.data = weights.view(self.shape).to("cpu", copy=True)
        return network

    def projected(self, function: Function) -> Tensor:
        """The weights that come nearest to `function`, which may have any number of outputs."""
        parts = []
        for each in self.inside:
            values = function(each.points.flatten(0, 1).cpu()).to(self.device)
            values = values.view(*each.weights.shape, -1)
            shares = (each.weights / each.measure[:, None])[: len(each.features), :, None]
            means, tests = (shares * values).sum(1, keepdim=True), (shares * each.features).mT
            gram, right = tests @ each.features, tests @ (values - means)
            gram.diagonal(dim1=1, dim2=2).add_(_RIDGE)
            found = gram[0].inverse() @ right if len(gram) == 1 else torch.linalg.solve(gram, right)
            found[:, :1] += means
            parts.append(found.mT)
            self._effort += effort.of_reading(each.weights.numel(), self.shape[2])
        weights = parts[0].new_zeros(self.shape[0], *parts[0].shape[1:])
        weights[torch.cat([each.boxes for each in self.inside])] = torch.cat(parts)
        return weights.flatten(1)

    def _numbers(self, rate: float = 0.0) -> dict[sympy.Symbol, float]:
        """What is the same at every point."""
        unknowns = zip(map(variable, self.system.problem.unknowns), self.unknowns, strict=True)
        return {**self.system.variables, **dict(unknowns), RATE: rate}

    def reader(
        self, weights: Tensor, formulas: Callable[[Relations], Formulas], rate: float = 0.0
    ) -> Reader:
        numbers = self._numbers(rate)
        variables = {symbol: weights.new_tensor(value) for symbol, value in numbers.items()}
        return lambda s: s.evaluate(formulas(s.relations), weights.view(self.shape), variables)

    def linearise(self, weights: Tensor, rate: float = 0.0) -> SparseJacobian:
        self._effort, self.jacobian = self.spent(), None
        read, guards = self.reader(weights, lambda r: r.slopes, rate), self._guards(weights)
        slopes = {sampled: read(sampled) for sampled in self._sampled}
        self._weigh(slopes)
        for group in (each for each in self.groups if each.sampled.relations.guards.symbols):
            signs = guards(group.sampled).sign()
            group.signs = signs * (signs == signs[:1, :, :1]).all(2, True).all(0, True)
        rows = [group.jacobian(slopes, self.shape[1:]) for group in self.groups]
        none = Rows(rows[0].blocks[:0], rows[0].slopes[:0, :1])
        below, above = (
            Rows(torch.cat([p.blocks for p in parts]), torch.cat([p.slopes for p in parts]))
            for side in (0, 1)
            for parts in [[j.jacobian(slopes, self.shape[1:], side) for j in self._joins] or [none]]
        )
        positions = torch.from_numpy(self.sites.tree.low[self.sites.boxes])
        self.jacobian = self._sparse(positions, rows, (below, above))
        if self.jacobian.held > _OVERDRAFT * MOST_NUMBERS:
            raise Diverged('This patchwork would take over 4 GB. Try network.kind = "sine".')
        self._effort += effort.of_factors(self.jacobian, self.sites.cut.mean())
        return self.jacobian

    def _sparse(
        self, positions: Tensor, rows: list[Rows], links: tuple[Rows, Rows]
    ) -> SparseJacobian:
        return SparseJacobian(positions, rows, links)

    def _guards(self, weights: Tensor) -> Reader:
        return self.reader(weights, lambda relations: relations.guards)

    def _weigh(self, slopes: Slopes) -> None:
        sites, tree = self.sites, self.sites.tree
        strengths = self._given_units.new_zeros(self.shape[0], len(self.system.equations.terms))
        for sampled in self.inside:
            strengths[sampled.boxes] = sampled.strengths(slopes[sampled])
        widths, extent = map(
            strengths.new_tensor, (sites.high - sites.low, tree.highs[0] - tree.lows[0])
        )
        weighing = Weighing(
            self.system, strengths, self._given_units, widths, extent, self.features.degree
        )
        self.units = weighing.units
        """`(F,)`: the sizes by which the fields are measured."""
        for group in self.groups:
            group.weigh(weighing, slopes, DATA if group.kind == "data" else 1.0)
        for join in self._joins:
            join.weigh(weighing, slopes)

    def rows(self, read: Reader) -> Tensor:
        return torch.cat([part.rows(read) for part in self._parts])

    def of_kind(self, kind: Kind, weights: Tensor) -> Tensor:
        """Which rows belong to groups of this `kind`."""
        chosen = [group.sampled for group in self.groups if group.kind == kind]
        values = self.reader(weights, lambda relations: relations.values)
        return self.rows(
            lambda s: torch.full_like(values(s), math.nan if s in chosen else 0)
        ).isnan()

    def residual(self, weights: Tensor) -> Tensor:
        rows, guards = self.rows(self.reader(weights, lambda r: r.values)), self._guards(weights)
        crossed = (
            g.signs is not None and (guards(g.sampled) * g.signs < 0).any() for g in self.groups
        )
        return rows * math.nan if any(crossed) else rows

    def memory(self, change: Tensor) -> Tensor:
        read = self.reader(change, lambda relations: relations.memory)

        def zeros(sampled: Sampled) -> Tensor:
            return change.new_zeros(
                len(sampled.boxes), sampled.relations.count, sampled.weights.shape[1]
            )

        return self.rows(
            lambda sampled: read(sampled) if sampled in self.inside else zeros(sampled)
        )

    def samples(self, weights: Tensor) -> Tensor:
        """The fields in their units, as a vector with their mean square. A pressure counts 0."""
        factors = 1 / self.units / math.sqrt(sum(float(s.measure.sum()) for s in self.inside))
        if self.system.pressure is not None:
            factors[self.system.pressure] = 0
        scaled = weights.view(self.shape) * factors[:, None]
        parts = [each.fields(scaled) * each.weights.sqrt()[:, None] for each in self.inside]
        return torch.cat([part.flatten() for part in parts])

    def distance(self, change: Tensor) -> float:
        return float(self.samples(change).norm())

    def statistics(self, weights: Tensor) -> tuple[Tensor, Tensor]:
        """Each field's mean and its spread about that, on the CPU."""
        parts = [each.fields(weights.view(self.shape)) for each in self.inside]
        values = torch.cat([part.transpose(0, 1).flatten(1) for part in parts], 1)
        shares = torch.cat([each.weights.flatten() for each in self.inside])
        means = values @ shares / shares.sum()
        return means.cpu(), (
            (values - means[:, None]).square() @ shares / shares.sum()
        ).sqrt().cpu()

    def errors(self, weights: Tensor) -> Tensor:
        """`(boxes,)`: the mean square of the residuals in and around each, in the fields' units."""
        read, total = self.reader(weights, lambda r: r.values), weights.new_zeros(self.shape[0])
        for part in self._parts:
            for boxes, squares in part.errors(read):
                total.index_add_(0, boxes, squares)
        return total.cpu() / torch.from_numpy(self.sites.high - self.sites.low).prod(1)

    def spent(self) -> float:
        """The effort since the last call."""
        spent, self._effort = self._effort, 0.0
        if self.jacobian:
            spent += effort.of_solves(self.jacobian, len(self._sampled))
            self.jacobian.solves.clear()
        return spent
