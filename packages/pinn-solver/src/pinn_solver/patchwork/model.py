"""The least-squares problem of one patchwork: equations, conditions, and jumps between boxes.

Plain least squares leaks heat, mass and force, and converges slowly to a wrong shape. So the mean
and the first moments of every group's residual, its balances, count far more than the rest.
"""

import math
from collections.abc import Callable, Iterator

import attrs
import numpy as np
import torch
from torch import Tensor

from affine_fourier import BoxFeatures, BoxTree, Patchwork
from pde_core.formulas import Formulas
from pde_core.symbols import partial, variable
from pinn_solver.deep.solution import gauge_point
from pinn_solver.patchwork import effort
from pinn_solver.patchwork.cut_boxes import unit_rule
from pinn_solver.patchwork.relations import RATE, System, given
from pinn_solver.patchwork.sampled import Sampled, Values
from pinn_solver.patchwork.sites import Faces, Site, Sites
from pinn_solver.patchwork.weighing import Weighing
from scale_correction import Rows, SparseJacobian

BALANCE = 1000.0
"""At 100 a slender cantilever bends half as far as it should; far more, and round-off shows."""

_WALLS = 3.0
_JOINS = 1.0
DATA = 1e-2
"""The weight of all measurements: too little to bend the equations towards their noise."""


@attrs.define(eq=False)
class _Group:
    """Rows in one box each. `axis` is the one that a wall with no normals lies across."""

    kind: str
    sampled: Sampled
    moments: Tensor
    units: Tensor = attrs.field(init=False)
    scales: Tensor = attrs.field(init=False)
    boosts: Tensor = attrs.field(init=False)
    signs: Tensor | None = None

    def rows(self, values: Tensor) -> Tensor:
        scaled = values * self.scales
        return torch.cat([scaled, scaled @ self.boosts.mT], 2).flatten()


@attrs.define(eq=False)
class _Join:
    """The jumps over some faces, projected on `tests` `(g, m, q)`: the features of a face."""

    axis: int
    sides: tuple[Sampled, Sampled]
    tests: Tensor
    units: Tensor = attrs.field(init=False)
    scales: Tensor = attrs.field(init=False)


class Model:
    """A `scale_correction.SparseModel`. Its vector is the output weights, and then the unknowns."""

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
        self.units = units.to(self.device, copy=True)
        self.units[system.velocity] = self.units[system.velocity].norm()
        count = features.degree + (2 if len(domain.bounds) < 3 else 1)
        self.sites = sites = Sites(domain, tree, list(system.conditions), count)
        self.shape = (len(sites.low), len(problem.fields), features.width)
        self.widths = torch.from_numpy(sites.high - sites.low).to(self.device)
        self._extent = torch.from_numpy(tree.highs[0] - tree.lows[0]).to(self.device)
        self.groups = [
            _Group(kind, sampled, sampled.moments()) for kind, sampled in self._placed(continues)
        ]
        self.inside = [group.sampled for group in self.groups if group.kind == "equation"]
        self._face_features = BoxFeatures(
            len(domain.bounds) - 1, features.degree, features.frequency
        )
        self._joins = [self._join(faces) for faces in sites.faces if system.joins[faces.axis]]
        relations = max((join.sides[0].relations.count for join in self._joins), default=1)
        self._link_shape = (relations, self._face_features.width)
        self.jacobians: list[SparseJacobian] = []
        """Only the latest is kept."""
        self.holds_unknowns = False
        self._effort = effort.of_sampling(
            [s.weights.numel() for s in self._all()], features.width, len(sites.cut.nonzero()[0])
        )

    def _placed(self, continues: bool) -> Iterator[tuple[str, Sampled]]:
        system, sites, problem = self.system, self.sites, self.system.problem
        placed = [("equation", system.equations, sites.inside)]
        for place, relations in system.conditions.items():
            if not place.initial:
                placed.append(("wall", relations, sites.walls[place]))
            elif not continues:
                placed.append(("start", relations, sites.start(place)))
        if continues and system.handed:
            placed.append(("start", system.pinning(*system.handed), sites.start()))
        for kind, relations, where in placed:
            yield from ((kind, Sampled(relations, site, sites, self.features)) for site in where)
        for measured in problem.data:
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
        cuts = np.unique([tree.low[:, -1], tree.high[:, -1]])
        times = (
            cuts[:-1, None] + np.diff(cuts)[:, None] * unit_rule(self.features.degree + 1, 1)[0].T
        )
        return torch.cat([point.expand(times.size, -1), torch.from_numpy(times).view(-1, 1)], 1)

    def _pinned(self, field: str, points: Tensor, values: Tensor) -> Sampled:
        boxes = self.network().boxes(points).numpy()
        site = Site(boxes, points[:, None].numpy(), np.full((len(points), 1), 1 / len(points)))
        sampled = Sampled(self.system.pinning(partial(field)), site, self.sites, self.features)
        sampled.known[given(0)] = values[:, None].to(self.device)
        return sampled

    def _join(self, faces: Faces) -> _Join:
        relations = self.system.joins[faces.axis]
        assert relations is not None
        below, above = (
            Sampled(relations, s, self.sites, self.features) for s in (faces.below, faces.above)
        )
        roots = below.weights.sqrt()[..., None]
        basis = self._face_features(torch.from_numpy(2 * faces.unit - 1)).to(self.device)
        tests = torch.linalg.qr(basis * roots[: len(basis)]).Q * roots
        missing = self._face_features.width - tests.shape[2]
        return _Join(faces.axis, (below, above), torch.nn.functional.pad(tests, (0, missing)).mT)

    def _all(self) -> list[Sampled]:
        return [g.sampled for g in self.groups] + [s for join in self._joins for s in join.sides]

    def begin(self, start: float, before: Patchwork | None) -> None:
        """Let the tree's time count from `start`, and take the state at the end of `before`."""
        for sampled in self._all():
            sampled.delay(start)
        for sampled in (g.sampled for g in self.groups if g.kind == "start" and before):
            assert before is not None
            points = sampled.points.flatten(0, 1).cpu().clone()
            points[:, -1] = before.highs[0, -1]
            relations, handed = sampled.relations, self.system.handed
            found = before.derivatives(points, [relations.orders[s] for s in handed])
            for number, symbol in enumerate(handed):
                values = found[number, :, relations.columns[symbol]]
                sampled.known[given(number)] = values.view_as(sampled.weights).to(self.device)

    def network(self, vector: Tensor | None = None) -> Patchwork:
        """On the CPU."""
        sites, features = self.sites, self.features
        network = Patchwork(
            sites.tree,
            self.shape[1],
            features.degree,
            sites.filled,
            features.frequency,
            sites.frames,
        )
        if vector is not None:
            network.weight.data = self.weights(vector).to("cpu", copy=True)
        return network

    def weights(self, vector: Tensor) -> Tensor:
        return vector[: math.prod(self.shape)].view(self.shape)

    def unknowns(self, vector: Tensor) -> Tensor:
        return vector[math.prod(self.shape) :]

    def projected(self, function: Callable[[Tensor], Tensor], unknowns: Tensor) -> Tensor:
        """The vector nearest to `function`, which takes points `(n, d)` to fields `(n, F)`."""
        weights = self.widths.new_zeros(self.shape)
        for each in self.inside:
            values = (
                function(each.points.flatten(0, 1).cpu())
                .to(self.device)
                .view(*each.weights.shape, -1)
            )
            shares = (each.weights / each.measure[:, None])[: len(each.features), :, None]
            means = (shares * values).sum(1, keepdim=True)
            tests = (shares * each.features).mT
            gram = tests @ each.features
            gram.diagonal(dim1=1, dim2=2).add_(1e-12)
            right = tests @ (values - means)
            found = gram[0].inverse() @ right if len(gram) == 1 else torch.linalg.solve(gram, right)
            found[:, :1] += means
            weights[each.boxes] = found.mT
            self._effort += effort.of_reading(each.weights.numel(), self.shape[2])
        return torch.cat([weights.flatten(), unknowns.to(self.device)])

    def variables(self, vector: Tensor, rate: float = 0.0) -> Values:
        numbers = {
            s: vector.new_tensor(v) for s, v in {**self.system.variables, RATE: rate}.items()
        }
        return numbers | dict(
            zip(map(variable, self.system.problem.unknowns), self.unknowns(vector))
        )

    def linearise(self, weights: Tensor, rate: float = 0.0) -> SparseJacobian:
        self._retire()
        state, variables = self.weights(weights), self.variables(weights, rate)
        slopes = {s: s.evaluate(s.relations.slopes, state, variables) for s in self._all()}
        self._weigh({sampled: sampled.strengths(each) for sampled, each in slopes.items()})
        self._scale_of_unknowns = self.unknowns(weights).abs()
        rows = []
        for group in self.groups:
            sampled, (groups, count, points) = group.sampled, group.scales.shape
            block = state.new_zeros(groups, count, points + group.boosts.shape[1], *self.shape[1:])
            sampled.jacobian(slopes[sampled], group.scales, block[:, :, :points])
            block = block.flatten(3)
            block[:, :, points:] = group.boosts[:, None] @ block[:, :, :points]
            rows.append(Rows(sampled.boxes, block.flatten(1, 2)))
            if sampled.relations.guards.symbols:
                signs = sampled.evaluate(sampled.relations.guards, state, variables).sign()
                group.signs = signs * (signs == signs[:1, :, :1]).all(2, True).all(0, True)
        columns = []
        for number in range(len(self.unknowns(weights))):
            column = self._rows(weights, lambda s: s.relations.by_unknowns, number)
            columns.append(0 * column if self.holds_unknowns else column)
        positions = torch.from_numpy(self.sites.tree.low[self.sites.filled])
        jacobian = SparseJacobian(
            positions, rows, (self._ends(slopes, 0), self._ends(slopes, 1)), columns
        )
        self.jacobians = [jacobian]
        self._effort += effort.of_factors(jacobian)
        return jacobian

    def _ends(self, slopes: dict[Sampled, Tensor], side: int) -> Rows:
        size, parts = math.prod(self.shape[1:]), []
        for join in self._joins:
            sampled = join.sides[side]
            groups, points = sampled.weights.shape
            block = self.widths.new_zeros(groups, self._link_shape[0], points, *self.shape[1:])
            sampled.jacobian(slopes[sampled], torch.ones_like(join.units)[..., None], block)
            projected = join.tests[:, None] @ block.flatten(3)
            parts.append((projected * ((1 - 2 * side) * join.scales[..., None])).flatten(1, 2))
        empty = self.widths.new_zeros(0, math.prod(self._link_shape), size)
        boxes = [join.sides[side].boxes for join in self._joins]
        return Rows(torch.cat([self.inside[0].boxes[:0], *boxes]), torch.cat([empty, *parts]))

    def _weigh(self, strengths: dict[Sampled, Tensor]) -> None:
        inner = self.widths.new_zeros(self.shape[0], len(self.system.equations.terms))
        for sampled in self.inside:
            inner[sampled.boxes] = strengths[sampled]
        weighing = Weighing(
            self.system, inner, self.units, self.widths, self._extent, self.features.degree
        )
        self.field_units = weighing.units
        for group in self.groups:
            sampled, boxes = group.sampled, group.sampled.boxes
            group.boosts = BALANCE * group.moments
            if group.kind == "equation":
                group.units, weight = weighing.equations[boxes], weighing.stiffness[boxes]
                group.boosts[:, 0] *= weighing.leakiness[boxes, None].sqrt()
            elif group.kind in ("wall", "start"):
                group.units = weighing.on_surface(sampled.relations, strengths[sampled], boxes)
                weight = _WALLS**2 * (weighing.admittance[boxes] * self._facing(sampled)).sum(1)
            else:
                sizes = weighing.units if group.kind == "data" else weighing.sizes[boxes]
                group.units = (1 / sizes[..., sampled.relations.term_fields]).expand(len(boxes), 1)
                group.boosts = group.boosts[:, :0]
                weight = torch.full_like(sampled.measure, DATA**2 if group.kind == "data" else 1.0)
            group.scales = (
                group.units[..., None] * (weight[:, None] * sampled.weights).sqrt()[:, None]
            )
        boosts = self.widths.new_ones(self._link_shape[1])
        boosts[: self.widths.shape[1]] = BALANCE
        for join in self._joins:
            units = [weighing.on_surface(s.relations, strengths[s], s.boxes) for s in join.sides]
            scales = [
                u * weighing.admittance[s.boxes, join.axis, None].sqrt()
                for u, s in zip(units, join.sides)
            ]
            padding = (0, self._link_shape[0] - units[0].shape[1])
            join.units = torch.minimum(*units)
            join.scales = (
                _JOINS
                * torch.nn.functional.pad((scales[0] * scales[1]).sqrt(), padding)[..., None]
                * boosts
            )

    def _facing(self, sampled: Sampled) -> Tensor:
        """`(g, d)`: the mean squares of the components of a wall's normal, or of the start's."""
        facing = torch.zeros_like(sampled.half)
        if sampled.normals is None:
            facing[:, -1] = 1
        else:
            squares = sampled.weights[:, None] @ sampled.normals.square()
            facing[:, : squares.shape[2]] = squares[:, 0] / sampled.measure[:, None]
        return facing

    def _rows(
        self, vector: Tensor, formulas: Callable[[Sampled], Formulas], part: int = 0
    ) -> Tensor:
        state, variables = self.weights(vector), self.variables(vector)

        def values(sampled: Sampled) -> Tensor:
            count = sampled.relations.count
            return sampled.evaluate(formulas(sampled), state, variables)[:, part * count :][
                :, :count
            ]

        pieces = [group.rows(values(group.sampled)) for group in self.groups]
        for join in self._joins:
            jumps = (values(join.sides[0]) - values(join.sides[1])) @ join.tests.mT
            padding = (0, 0, 0, self._link_shape[0] - jumps.shape[1])
            pieces.append((torch.nn.functional.pad(jumps, padding) * join.scales).flatten())
        return torch.cat(pieces)

    def residual(self, weights: Tensor) -> Tensor:
        rows = self._rows(weights, lambda sampled: sampled.relations.values)
        state, variables = self.weights(weights), self.variables(weights)
        for group in self.groups:
            if group.signs is not None:
                guards = group.sampled.evaluate(group.sampled.relations.guards, state, variables)
                if (guards * group.signs < 0).any():
                    return rows * math.nan
        return rows

    def memory(self, change: Tensor) -> Tensor:
        state, variables = self.weights(change), self.variables(change)
        rows = torch.cat(
            [
                group.rows(group.sampled.evaluate(self.system.equations.memory, state, variables))
                for group in self.groups[: len(self.inside)]
            ]
        )
        parts = (*self.jacobians[0].rows, self.jacobians[0].links[0])
        return torch.nn.functional.pad(
            rows, (0, sum(p.slopes.shape[:2].numel() for p in parts) - len(rows))
        )

    def samples(self, vector: Tensor) -> Tensor:
        """The fields in their units, times √weight, as one vector. It leaves out a pressure."""
        factors = 1 / self.field_units / math.sqrt(sum(float(s.measure.sum()) for s in self.inside))
        if self.system.pressure is not None:
            factors[self.system.pressure] = 0
        state = self.weights(vector)
        parts = [
            s.fields(state) * factors[:, None] * s.weights.sqrt()[:, None] for s in self.inside
        ]
        return torch.cat([part.flatten() for part in parts])

    def mass(self, weights: Tensor) -> Tensor:
        """The gradient of half the square of `samples`, by the output `weights`."""
        with torch.enable_grad():
            vector = weights.flatten().detach().requires_grad_()
            return torch.autograd.grad(self.samples(vector).square().sum() / 2, vector)[0].view(
                len(weights), -1
            )

    def distance(self, change: Tensor) -> float:
        unknowns = self.unknowns(change)
        shares = unknowns / torch.maximum(
            self._scale_of_unknowns[: len(unknowns)], 1e-3 * unknowns.abs()
        )
        return math.hypot(float(self.samples(change).norm()), float(shares.nan_to_num(0).norm()))

    def moments(self, vector: Tensor) -> tuple[Tensor, Tensor]:
        """Each field's mean and its spread about that, on the CPU."""
        state = self.weights(vector)
        values = torch.cat([s.fields(state).transpose(0, 1).flatten(1) for s in self.inside], 1)
        weights = torch.cat([s.weights.flatten() for s in self.inside])
        weights = weights / weights.sum()
        means = values @ weights
        return means.cpu(), ((values - means[:, None]).square() @ weights).sqrt().cpu()

    def errors(self, vector: Tensor) -> Tensor:
        """`(N,)`: the mean square of the residuals in and around each box, in field units."""
        state, variables = self.weights(vector), self.variables(vector)
        volumes = self.widths.prod(1)
        total = torch.zeros_like(volumes)

        def add(sampled: Sampled, values: Tensor, thickness: Tensor | float) -> None:
            squares = (values.square().sum(1) * sampled.weights).sum(1)
            total.index_add_(0, sampled.boxes, squares * thickness / volumes[sampled.boxes])

        def values(sampled: Sampled) -> Tensor:
            return sampled.evaluate(sampled.relations.values, state, variables)

        for group in self.groups:
            sampled = group.sampled
            if group.kind == "equation":
                add(sampled, values(sampled) * group.units[..., None], 1.0)
            elif group.kind in ("wall", "start"):
                thickness = 1 / (self._facing(sampled).sqrt() / (2 * sampled.half)).sum(1)
                add(sampled, values(sampled) * group.units[..., None], thickness)
        for join in self._joins:
            jumps = (values(join.sides[0]) - values(join.sides[1])) * join.units[..., None]
            for sampled in join.sides:
                add(sampled, jumps, sampled.half[:, join.axis])
        return total.cpu()

    def misfit(self, vector: Tensor) -> Tensor:
        """The norm of the measurements' rows."""
        state, variables = self.weights(vector), self.variables(vector)
        rows = [
            group.rows(group.sampled.evaluate(group.sampled.relations.values, state, variables))
            for group in self.groups
            if group.kind == "data"
        ]
        return torch.cat([vector[:0], *rows]).square().sum().sqrt()

    def spent(self) -> float:
        """The effort since the last call."""
        for jacobian in self.jacobians:
            self._effort += effort.of_solves(jacobian, len(self._all()))
            jacobian.solves.clear()
        spent, self._effort = self._effort, 0.0
        return spent

    def _retire(self) -> None:
        self._effort, self.jacobians = self.spent(), []
