"""From a problem and its settings to the objective and the batches of one time window."""

import functools
import math
from collections.abc import Mapping

import attrs
import sympy
import torch
from torch import Tensor

from pde_core import Domain, Probe, Problem, Scales, Stream, partial, partials
from pde_core.derivatives import Pointwise, collapse_laplacians
from pde_core.language.operators import interfaces
from pde_core.structure import space_order
from pinn_solver.deep.ansatz import Ansatz
from pinn_solver.deep.shape_inputs import specks
from pinn_solver.loss import requirements
from pinn_solver.loss.balances import Balance, find_balances
from pinn_solver.loss.objective import Equations, Objective, Relaxation, Rows
from pinn_solver.loss.poles import fenced, magnitude
from pinn_solver.loss.requirements import Requirement, Sample
from pinn_solver.loss.sampling import Sampler
from pinn_solver.planning.plan import Plan
from scale_correction.gauss_newton import Term

_WALL_DENSITY = 5  # of a wall's points, over that of the interior's along a line
_WALLS_OF_MANY = 2
"""Above three dimensions most of a box lies near its walls. The conditions then get this many times
the interior's points, which made a Poisson problem in six thrice as accurate as a half did."""
_FEWEST = 4  # points of a condition, and twice as many in time


@attrs.frozen(slots=False)
class Formulation:
    plan: Plan
    window: Domain
    earlier: Pointwise | None
    """The fields of the window before, in float64 on the CPU."""
    trust: float = 1.0
    """Multiplies the weight of the data."""
    balance: float = 0.0
    """The factor on the balances, or 0 for none."""

    @functools.cached_property
    def problem(self) -> Problem:
        return attrs.evolve(self.plan.problem, domain=self.window)

    @functools.cached_property
    def scales(self) -> Scales:
        scales = self.plan.scales
        return scales.during(*self.window.bounds["t"]) if self.window.timed else scales

    @functools.cached_property
    def sampler(self) -> Sampler:
        training = self.plan.training
        return Sampler(
            self.window,
            training.cluster or 0.0,
            training.lattice,
            self.problem.points,
            self.plan.singular.corners,
            training.layer or 0.0,
            specks(self.window, self.plan.landmarks[0]),
            self.plan.crowding(self.window, training=True),
        )

    @functools.cached_property
    def requirements(self) -> list[Requirement]:
        plan, problem, window = self.plan, self.plan.problem, self.window
        return [
            *requirements.conditions(problem, window, plan.built_in),
            *([requirements.handover(problem, self.sampler, self.earlier)] if self.earlier else []),
            *(
                ()
                if plan.network.periodic
                else requirements.seams(problem, window, plan.training.seam_order or 0)
            ),
            *requirements.joints(problem, window, plan.materials),
            *requirements.measurements(problem),
        ]

    @functools.cached_property
    def balances(self) -> list[Balance]:
        places = [requirement.place for requirement in self.requirements]
        return find_balances(self.plan, places)

    def balance_terms(self, objective: Objective, stretch: Tensor) -> list[Term]:
        return (
            [b.of(objective, stretch, self.balance) for b in self.balances] if self.balance else []
        )

    def objective(self, ansatz: Ansatz, dtype: torch.dtype, training: bool = True) -> Objective:
        """It takes `ansatz` over, and converts it. For `training` it is corrected and fenced."""
        conditions = [self._rows(requirement) for requirement in self.requirements]
        equations = self._equations(training)
        return Objective(ansatz, equations, conditions, dtype, self.plan.training.device)

    def masses(self) -> Rows:
        """Each equation's field, scaled as its residual is: what changes in pseudo-time."""
        pressure = self.plan.flow.pressure if self.plan.flow else None
        fields = [
            fade * partial(pair.field) if pair and pair.field != pressure else sympy.S.Zero
            for pair, fade in zip(self.plan.pairs, self._fades, strict=True)
        ]
        return Rows(self.problem, fields, self._factors)

    def weight(self, requirement: Requirement) -> float:
        weights: Mapping[str, float] = self.plan.training.weights or {}
        share = self.trust if requirement.kind == "data" else requirement.share
        return weights.get(requirement.name, weights[requirement.kind]) * share

    @property
    def wall_ratio(self) -> int:
        """The points of the conditions over the interior's, if that is fixed; else 0."""
        return _WALLS_OF_MANY if len(self.window.space) > 3 else 0

    def batch(self, interior: Tensor, stream: Stream, count: int = 0) -> list[Sample]:
        """The `interior` points, and `count` points for each kind of condition."""
        on_a_wall = len(interior) ** (1 - 1 / len(self.window.coordinates))
        if self.wall_ratio and not count:
            count = self.wall_ratio * len(interior) // (2 if self.window.timed else 1)
        count = count or min(round(_WALL_DENSITY * on_a_wall), len(interior) // 2)
        fewest = 2 * _FEWEST if self.window.timed else _FEWEST
        batch = [{"points": interior}]
        for requirement in self.requirements:
            sample = requirement.draw(max(round(count * requirement.share), fewest), stream)
            # Moving points along a wall could carry them out of a place that is part of one.
            if requirement.place and requirement.place.whole:
                sample["points"] = self.sampler.arranged(sample["points"])
            if requirement.place:
                sample["points"] = self.sampler.crowded(sample["points"], requirement.place)
            batch.append(sample)
        return batch

    def _rows(self, requirement: Requirement) -> Rows:
        probe, root = Probe(self.problem, requirement.place), math.sqrt(self.weight(requirement))
        scaled = self.plan.training.scale
        expressions = [self._levelled(e) if scaled else e for e in requirement.expressions]
        sizes = [probe.magnitude(e, self.scales) if scaled else 1 for e in expressions]
        return Rows(self.problem, expressions, [root / size for size in sizes])

    def _levelled(self, expression: sympy.Expr) -> sympy.Expr:
        """A condition on slopes alone as one on flux, or a good conductor could leak unseen."""
        symbols = partials(expression)
        flatness = self.scales.flatness.get(symbols[0].field, 1)
        sloped = all(s.axes.strip("t") and s.field == symbols[0].field for s in symbols)
        bare = not any(interfaces(expression.diff(symbol)) for symbol in symbols)
        return expression / flatness if sloped and bare else expression

    @functools.cached_property
    def _oriented(self) -> list[sympy.Expr]:
        pairs = zip(self.problem.equations, self.plan.pairs, strict=True)
        return [equation.residual / (pair.lead if pair else 1) for equation, pair in pairs]

    @functools.cached_property
    def _factors(self) -> list[float]:
        problem, training = self.problem, self.plan.training
        sizes = [
            magnitude(problem, self.scales, r) if training.scale else 1 for r in self._oriented
        ]
        return [math.sqrt((training.weights or {})["equations"]) / size for size in sizes]

    @property
    def _fades(self) -> list[sympy.Expr]:
        return [self.plan.fade ** space_order(e.residual) for e in self.problem.equations]

    def _equations(self, training: bool) -> Equations:
        plan, problem, relaxations = self.plan, self.problem, []
        residuals = [collapse_laplacians(r, self.window.space) for r in self._oriented]
        if training and plan.has_several_states:
            residuals = [fenced(problem, self.scales, residual) for residual in residuals]
        if training and plan.correction.strength:
            idle = Relaxation(problem.fields[0], 0, 0)
            relaxations = [plan.relaxation(pair) if pair else idle for pair in plan.pairs]
        return Equations(problem, residuals, self._factors, relaxations, self._fades)
