"""One instant of a problem in time, as a steady problem on a tree in space.

An implicit step writes each derivative in time as a multiple of the field, and a known part.
"""

import functools
from collections.abc import Mapping, Sequence
from typing import Any

import attrs
import sympy
import torch
from torch import Tensor

from affine_fourier import BoxFeatures, BoxTree, Patchwork
from pde_core.analysis.features import place_tests
from pde_core.analysis.surfaces import curved_in
from pde_core.formulas import evaluate
from pde_core.geometry import Place
from pde_core.problem import Problem
from pde_core.symbols import Partial, coordinate, partial, partials
from pinn_solver.patchwork import effort
from pinn_solver.patchwork.rows.model import Function, Model
from pinn_solver.patchwork.rows.relations import Relations, System
from pinn_solver.patchwork.rows.sampled import Sampled
from pinn_solver.patchwork.rows.sites import Sites

_STEP_RATE = sympy.Symbol("[step rate]", real=True)
"""1 / τ."""

_RIDGE = 1e-13
"""Keeps the features apart on a box that holds only a sliver of the region."""

Start = tuple[Place, Partial, sympy.Expr]
"""Where a field, or a rate of it, begins with the value of a formula."""


def _known_part(symbol: Partial) -> sympy.Symbol:
    return sympy.Symbol(f"known[{symbol.name}]", real=True)


def _in_space(symbol: Partial) -> Partial:
    return partial(symbol.field, symbol.axes.rstrip("t"))


def starts(problem: Problem) -> list[Start] | None:
    """The initial conditions, unless one of them gives no field or rate outright."""
    found: list[Start] = []
    for condition in (each for each in problem.conditions if each.place.initial):
        residual, known = condition.residual, {symbol for _, symbol, _ in found}
        symbols = partials(residual)
        symbol, *others = [each for each in symbols if each not in known] or symbols
        slope = residual.diff(symbol)
        if others or symbol.axes.strip("t") or slope.has(symbol):
            return None
        found.append((condition.place, symbol, -residual.xreplace({symbol: sympy.S.Zero}) / slope))
    return found


@attrs.frozen(eq=False)
class Stage:
    """At `time`, the nth derivative in time is the field over τⁿ, plus `known[n − 1]`."""

    time: float
    tau: float
    known: Tensor

    @classmethod
    def after(cls, time: float, tau: float, base: Tensor) -> "Stage":
        """That at which the rate of a state is (state − `base`) / τ."""
        known = -base / tau
        for level in range(1, len(known)):
            known[level] += known[level - 1] / tau
        return cls(time, tau, known)

    @classmethod
    def restored(cls, state: Mapping[str, Any], device: str) -> "Stage":
        return cls(state["time"], state["tau"], state["known"].to(device))

    def rates(self, weights: Tensor) -> Tensor:
        return torch.stack([weights / self.tau**n + each for n, each in enumerate(self.known, 1)])


class Frozen:
    """What all the instants of a problem share. A state is `(levels, boxes, F · M)`: the weights
    of the fields, and of as many of their rates as it takes to go on."""

    def __init__(self, problem: Problem, variables: Mapping[sympy.Symbol, float]) -> None:
        self.problem, self._variables = problem, variables
        self.rates = [symbol for symbol in partials(*problem.residuals) if "t" in symbol.axes]
        self.levels = max([1, *(symbol.axes.count("t") for symbol in self.rates)])
        velocity = problem.flow.velocity if problem.flow else ()
        self.forgetful = [
            column
            for column, field in enumerate(problem.fields)
            if field in velocity or not problem.time_orders.get(field)
        ]
        """The fields that may leave their start at once: a velocity, and those with no rate."""
        stepped = {
            s: _STEP_RATE ** s.axes.count("t") * _in_space(s) + _known_part(s) for s in self.rates
        }
        domain = problem.domain
        steady = attrs.evolve(
            problem,
            domain=attrs.evolve(domain, bounds={a: domain.bounds[a] for a in domain.space}),
            equations=tuple(
                attrs.evolve(
                    e, residual=e.residual.xreplace(stepped), written=e.written.xreplace(stepped)
                )
                for e in problem.equations
            ),
            conditions=tuple(
                attrs.evolve(c, residual=c.residual.xreplace(stepped))
                for c in problem.conditions
                if not c.place.initial
            ),
        )
        highest = [s for s in self.rates if s.axes == "t" * self.levels]
        inertias = [
            sympy.Add(*(e.residual.diff(s).xreplace(stepped) * _in_space(s) for s in highest))
            for e in problem.equations
        ]
        self.system = System(steady, variables, inertias)
        self.is_constant = self.system.linear and self.system.autonomous
        """Whether the slopes of a step depend on τ alone."""

    @property
    def carries_waves(self) -> bool:
        """Unless each field with a rate diffuses, or stays where it is."""
        problem = self.problem
        for symbols in (partials(equation.residual) for equation in problem.equations):
            rated = {symbol.field for symbol in symbols if "t" in symbol.axes}
            spreading = {s.field for s in symbols if len(s.axes.rstrip("t")) in (2, 4)}
            if rated and any(s.axes.strip("t") for s in symbols) and not rated & spreading:
                return not problem.flow
        return self.levels > 1

    @functools.cached_property
    def only_diffuses(self) -> bool:
        """Whether no mode can oscillate: there is one field, and nothing carries it."""
        residuals = (equation.residual for equation in self.problem.equations)
        odd = any(len(symbol.axes.rstrip("t")) % 2 for symbol in partials(*residuals))
        return len(self.problem.fields) == 1 and not odd

    @functools.cached_property
    def start_levels(self) -> tuple[sympy.Expr, ...]:
        """Of the curved surfaces on which the start jumps. The tree is cut on flat ones."""
        problem, given = self.problem, starts(self.problem) or ()
        tests = [test for place, _, _ in given for _, test in place_tests(problem, place.name)]
        parts = [*(formula for _, _, formula in given), *tests]
        return tuple(dict.fromkeys(level for part in parts for level in curved_in(part, problem)))

    def start(self, points: Tensor) -> Tensor:
        """`(n, levels · F)` at `points` in space. What no condition gives is 0."""
        problem = self.problem
        first = points.new_full((len(points), 1), problem.domain.bounds["t"][0])
        timed, zeros = torch.cat([points, first], 1), 0 * first[:, 0]
        wanted = [partial(f, "t" * level) for level in range(self.levels) for f in problem.fields]
        values = {symbol: points.new_tensor(value) for symbol, value in self._variables.items()}
        values |= dict.fromkeys(wanted, zeros)
        for place, symbol, formula in starts(problem) or ():
            found = evaluate(problem, [formula], timed, given=values)[:, 0]
            values[symbol] = found.where(place.holds("initial", points), values.get(symbol, zeros))
        return torch.stack([values[symbol] for symbol in wanted], 1)


def _lower_root(grams: Tensor) -> Tensor:
    diagonal = grams.diagonal(dim1=1, dim2=2)
    diagonal[:, 1:] += _RIDGE * diagonal.amax(1, keepdim=True)
    root: Tensor = torch.linalg.cholesky(grams)
    return root


class Instant(Model):
    def __init__(self, frozen: Frozen, tree: BoxTree, features: BoxFeatures, units: Tensor) -> None:
        super().__init__(frozen.system, tree, features, units)
        self.frozen = frozen
        self.passed: Tensor | None = None
        """`(n, boxes, F · M)`: earlier fields, for which `errors` answers too."""
        self._rates = {
            sampled: [s for s in frozen.rates if _known_part(s) in sampled.relations.values.symbols]
            for sampled in self._sampled
        }

    @property
    def of_correction(self) -> float:
        """The effort of one step of Newton's method on the latest factors."""
        assert self.jacobian
        return effort.of_correction(self.jacobian, len(self._sampled))

    def hold(self, stage: Stage) -> None:
        """Pose its equations, until the next call."""
        known, (time, rate) = stage.known, stage.known.new_tensor([stage.time, 1 / stage.tau])
        numbers = {coordinate("t"): time, _STEP_RATE: rate}
        for sampled, symbols in self._rates.items():
            sampled.known |= numbers
            for symbol in symbols:
                weights, own = known[symbol.axes.count("t") - 1].view(self.shape), _in_space(symbol)
                orders, column = sampled.relations.orders[own], sampled.relations.columns[own]
                values = sampled.fields(weights[:, column : column + 1], orders)[:, 0]
                sampled.known[_known_part(symbol)] = values * sampled._stretch[orders]

    @functools.cached_property
    def roots(self) -> Tensor:
        """`(boxes, M, M)`, upper triangular: from weights to those of orthonormal features."""
        grams = self.features.mixing.new_zeros(self.shape[0], self.shape[2], self.shape[2])
        for each in self.inside:
            shares = (each.weights / each.measure[:, None])[: len(each.features), :, None]
            grams[each.boxes] = (shares * each.features).mT @ each.features
        return _lower_root(grams).mT

    @functools.cached_property
    def shares(self) -> Tensor:
        """`(boxes,)`: of the region's volume."""
        measures = self.features.mixing.new_zeros(self.shape[0])
        for each in self.inside:
            measures[each.boxes] = each.measure
        return measures / measures.sum()

    def nearest(self, function: Function, rules: Sequence[Sampled] = ()) -> Tensor:
        """`(n, boxes, F · M)`: the weights nearest to a function with n · F outputs."""
        rules, (boxes, fields, width) = rules or self.inside, self.shape
        found = [function(each.points.flatten(0, 1).cpu()).to(self.device) for each in rules]
        level = found[0][0]  # an offset would drown the rest in round-off
        grams, right = (level.new_zeros(boxes, width, size) for size in (width, len(level)))
        for each, values in zip(rules, found, strict=True):
            tests = (each.features * each.weights[..., None]).mT
            grams.index_add_(0, each.boxes, tests @ each.features)
            right.index_add_(0, each.boxes, tests @ (values - level).view(*each.weights.shape, -1))
            self._effort += effort.of_reading(each.weights.numel(), width + len(level) * width // 4)
        weights = torch.cholesky_solve(right, _lower_root(grams))
        weights[:, 0] += level
        return weights.mT.reshape(boxes, -1, fields * width).transpose(0, 1)

    def first_state(self) -> Tensor:
        """Where the start jumps inside a box, a rule on each side keeps what it holds in all."""
        frozen, sites = self.frozen, self.sites
        if not frozen.start_levels:
            return self.nearest(frozen.start)
        curved = tuple(dict.fromkeys([*sites.materials.curved, *frozen.start_levels]))
        materials = attrs.evolve(sites.materials, curved=curved)
        parted = Sites(sites.domain, sites.tree, [], self.features.degree + 2, materials)
        network, none, parts = self.network(), Relations(self.system.problem, []), []
        for site in parted.inside:
            rows = network.boxes(torch.from_numpy(site.points[:, 0])).numpy()
            parts.append(self._at(none, attrs.evolve(site, boxes=rows, unit=None)))
        return self.nearest(frozen.start, parts)

    def holding(self, fields: Tensor) -> Patchwork:
        """A network with n · F outputs, for `fields` `(n, boxes, F · M)`."""
        network = self.network()
        network.weight.data = (
            fields.transpose(0, 1).reshape(self.shape[0], -1, self.shape[2]).cpu().contiguous()
        )
        return network

    def counted(self) -> Tensor:
        """`(F,)`: the factors that put the fields in their units. A pressure only follows."""
        factors = 1 / self.units
        if self.system.pressure is not None:
            factors[self.system.pressure] = 0
        return factors

    def errors(self, weights: Tensor) -> Tensor:
        """A short step leaves little residual however coarse the tree, so they include what the
        next two degrees would hold, judging by the last four."""
        fields = weights[None] if self.passed is None else torch.cat([self.passed, weights[None]])
        scaled = fields.view(-1, *self.shape) * self.counted()[:, None]
        squares = torch.einsum("bij,nbfj->nbfi", self.roots, scaled).square().amax(0).sum(1)
        below_top = (self.features.degree - self.features.multiples.sum(1)) // 2
        last, before = (squares[:, below_top == pair].sum(1) for pair in (0, 1))
        beyond = last * (last / before).nan_to_num(0).clamp(max=1)
        return super().errors(weights) + beyond.cpu()
