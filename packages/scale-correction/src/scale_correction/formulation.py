"""From a problem and its settings to the objective and the batches of one time window."""

import functools
import math
from collections.abc import Mapping

import attrs
import sympy
import torch
from torch import Tensor

from pde_core.derivatives import Pointwise, collapse_laplacians
from pde_core.geometry import Domain, Stream
from pde_core.operators import interfaces
from pde_core.problem import Problem
from pde_core.scaling import Probe, Scales
from pde_core.structure import principal_part
from pde_core.symbols import coordinate, partial
from scale_correction import requirements
from scale_correction.ansatz import Ansatz
from scale_correction.objective import Equations, Objective, Relaxation, Rows
from scale_correction.plan import Plan
from scale_correction.requirements import Requirement, Sample
from scale_correction.sampling import Sampler


@attrs.frozen(slots=False)
class Formulation:
    plan: Plan
    window: Domain
    earlier: Pointwise | None
    """The fields of the window before, in float64 on the CPU."""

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
        return Sampler(self.window, training.cluster or 0.0, training.lattice, self.problem.points)

    @functools.cached_property
    def requirements(self) -> list[Requirement]:
        plan, problem, window = self.plan, self.plan.problem, self.window
        return [
            *requirements.conditions(problem, window, plan.built_in),
            *([requirements.handover(problem, window, self.earlier)] if self.earlier else []),
            *(
                ()
                if plan.periodic
                else requirements.seams(problem, window, plan.training.seam_order or 0)
            ),
            *requirements.materials(problem, window),
            *requirements.measurements(problem),
        ]

    def objective(self, ansatz: Ansatz, dtype: torch.dtype, corrected: bool = True) -> Objective:
        """It takes `ansatz` over, and converts it."""
        conditions = [self._rows(requirement) for requirement in self.requirements]
        equations = self._equations(corrected and bool(self.plan.correction.strength))
        return Objective(ansatz, equations, conditions, dtype, self.plan.training.device)

    def weight(self, requirement: Requirement) -> float:
        weights: Mapping[str, float] = self.plan.training.weights or {}
        return weights.get(requirement.name, weights[requirement.kind]) * requirement.share

    def batch(self, interior: Tensor, stream: Stream, count: int = 0) -> list[Sample]:
        """The `interior` points, and `count` points for each kind of condition."""
        dimensions, timed = len(self.window.coordinates), self.window.timed
        count = count or min(round(5 * len(interior) ** (1 - 1 / dimensions)), len(interior) // 2)
        batch = [{"points": interior}]
        for requirement in self.requirements:
            sample = requirement.draw(max(round(count * requirement.share), 4 + 4 * timed), stream)
            if requirement.place:
                sample["points"] = self._arranged(requirement, sample["points"])
            batch.append(sample)
        return batch

    def _arranged(self, requirement: Requirement, points: Tensor) -> Tensor:
        # Moving points along a wall could carry them out of a place that is part of one.
        whole = requirement.place is not None and requirement.place.whole
        return self.sampler.arranged(points) if whole else points

    def _rows(self, requirement: Requirement) -> Rows:
        probe, root = Probe(self.problem, requirement.place), math.sqrt(self.weight(requirement))
        scaled = self.plan.training.scale
        sizes = [probe.magnitude(e, self.scales) if scaled else 1 for e in requirement.expressions]
        return Rows(self.problem, requirement.expressions, [root / size for size in sizes])

    def _equations(self, corrected: bool) -> Equations:
        plan, probe = self.plan, Probe(self.problem)
        residuals, factors, relaxations = [], [], []
        for equation, pair in zip(self.problem.equations, plan.pairs, strict=True):
            residual = equation.residual / (pair.lead if pair else 1)
            if plan.training.scale and not residual.has(*self._rates):
                residual /= self._contrast(residual)
            size = probe.magnitude(residual, self.scales) if plan.training.scale else 1
            residuals.append(collapse_laplacians(residual, self.window.space))
            factors.append(math.sqrt((plan.training.weights or {})["equations"]) / size)
            if corrected:
                relaxations.append(
                    Relaxation(self.problem.fields[0], 0, 0)
                    if pair is None
                    else plan.relaxation(pair)
                )
        return Equations(self.problem, residuals, factors, relaxations, plan.singular.fade)

    @property
    def _rates(self) -> list[sympy.Symbol]:
        return [partial(field, "t" * n) for field in self.problem.fields for n in (1, 2)]

    def _contrast(self, residual: sympy.Expr) -> sympy.Expr:
        """A conductivity that jumps, over its mean. Dividing by it weighs all materials alike."""
        coefficient = residual.diff(principal_part(residual)[0])
        space = set(map(coordinate, self.window.space))
        if not interfaces(coefficient) or not coefficient.free_symbols <= space:
            return sympy.S.One
        values = Probe(self.problem)([coefficient], self.scales)[0]
        return coefficient / float(values.mean()) if (values * values[0] > 0).all() else sympy.S.One
