"""A problem with all that a patchwork derives from it once."""

import functools
from collections.abc import Mapping, Sequence
from typing import Any

import attrs
import numpy as np
import sympy
import torch
from torch import Tensor

from affine_fourier import BoxFeatures, Patchwork
from pde_core.analysis.features import Features, find_features
from pde_core.analysis.given import prescribes
from pde_core.analysis.singular_parts import point_sources
from pde_core.analysis.sketches import ties_all_times
from pde_core.formulas import evaluate
from pde_core.problem import Problem
from pde_core.runtime.settings import as_table
from pde_core.scaling import Scales
from pde_core.symbols import partial, variable
from pde_core.verdict.norm import Norm, Probes
from pinn_solver.patchwork.rows.point_sources import SolutionWithSources
from pinn_solver.patchwork.rows.relations import System
from pinn_solver.patchwork.settings import SHARED_KEYS, PatchworkSettings
from pinn_solver.patchwork.solution import PatchworkSolution
from pinn_solver.planning.pairing import Pair, find_pairs, named_pairs, time_scale
from pinn_solver.settings import CorrectionSettings, TrainingSettings

_PROBES = 4096
_TAU = 0.5
"""The first τ, over the problem's own time scale."""

_JITTER = 0.05
"""A seed other than 0 moves every cut off the middle by up to this share of its box."""


@attrs.frozen(eq=False, slots=False)
class Task:
    problem: Problem
    network: PatchworkSettings
    correction: CorrectionSettings
    training: TrainingSettings
    scales: Scales

    def tables(self) -> dict[str, dict[str, Any]]:
        """Its settings, as a problem file holds them."""
        training = {
            key: value for key, value in as_table(self.training).items() if key in SHARED_KEYS
        }
        return {
            "network": as_table(self.network),
            "correction": as_table(self.correction),
            "training": training,
        }

    @property
    def marches(self) -> bool:
        """Whether time goes in windows. Measurements, or a later moment, tie all times together."""
        moments = any("t" in place.at for place in self.problem.inner_places)
        return self.problem.domain.timed and not (ties_all_times(self.problem) or moments)

    @functools.cached_property
    def features(self) -> Features:
        return find_features(self.problem, self.scales.variables)

    @functools.cached_property
    def norm(self) -> Norm:
        return Norm(self.problem, Probes.of(self.problem.domain, self.features, count=_PROBES))

    @functools.cached_property
    def share(self) -> float:
        """Where a box is cut."""
        seed = self.training.seed
        return 0.5 + _JITTER * np.random.default_rng(seed).uniform(-1, 1) if seed else 0.5

    @functools.cached_property
    def pairs(self) -> list[Pair | None]:
        """For each equation, its field in pseudo-time. Only a steady nonlinear problem has any."""
        problem, names = self.problem, self.correction.pairs
        named = None if names is None else named_pairs(problem, self.scales, names)
        if problem.domain.timed or problem.is_linear:
            return []
        return named or [*(find_pairs(problem, self.scales) or ())]

    @property
    def has_pairs(self) -> bool:
        """Whether pseudo-time can choose among steady states. Data would do so themselves."""
        return bool(self.pairs) and all(self.pairs) and not self.problem.data

    @functools.cached_property
    def system(self) -> System:
        return System(self.problem, self.scales.variables, [*map(self._memory, self.pairs)])

    @property
    def rate(self) -> float:
        """1 / τ at a cold start, or 0 for no correction."""
        strength = 1.0 if self.correction.strength is None else self.correction.strength
        return strength / self.tau if any(self.pairs) else 0.0

    @functools.cached_property
    def tau(self) -> float:
        return self.correction.tau or _TAU * time_scale(self.problem, self.scales)

    def _memory(self, pair: Pair | None) -> sympy.Expr:
        """τ M. A pressure takes none, so that every step stays incompressible."""
        if pair is None or pair.inertia != 1:
            return sympy.S.Zero
        gamma = self.correction.gamma or 0.0
        gamma = gamma.get(pair.field, 0.0) if isinstance(gamma, Mapping) else gamma
        laplacian = sum(partial(pair.field, 2 * axis) for axis in self.problem.domain.space)
        smoothing = self.tau * gamma / (self.correction.tau_alpha or 1.0)
        return pair.lead * (partial(pair.field) - smoothing * laplacian)

    def box_features(self, degree: int) -> BoxFeatures:
        features = BoxFeatures(len(self.problem.coordinates), degree, self.network.frequency)
        return features.to(self.training.device)

    def degree(self, usual: int) -> int:
        """The setting, or else `usual` and more for equations of high order."""
        order = max(len(symbol.axes) for symbol in self.system.equations.symbols)
        return self.network.degree or usual + 2 * (order > 2)

    @property
    def units(self) -> Tensor:
        """The sizes that the problem leads one to expect of its fields."""
        return _vector([self.scales.sizes[field] for field in self.problem.fields])

    def start(self, points: Tensor) -> Tensor:
        """`(n, F)`: the guess or the initial values, and otherwise each field's level."""
        problem = self.problem
        values = (prescribes(c) for c in problem.conditions if c.place.initial and c.place.whole)
        given = {**self.scales.offsets, **dict(filter(None, values)), **problem.guess}
        numbers = {symbol: _vector(value) for symbol, value in self.scales.variables.items()}
        if problem.domain.timed:
            points = points.index_fill(
                1, torch.tensor(points.shape[1] - 1), problem.domain.bounds["t"][0]
            )
        formulas = [given[field] for field in problem.fields]
        return evaluate(problem, formulas, points, given=numbers).nan_to_num(0, 0, 0)

    def solution(self, network: Patchwork, unknowns: Sequence[float] = ()) -> PatchworkSolution:
        found = zip(map(variable, self.problem.unknowns), unknowns)
        kind = SolutionWithSources if point_sources(self.problem) else PatchworkSolution
        return kind(self.problem, network, {**self.scales.variables, **dict(found)})


def _vector(values: list[float] | float) -> Tensor:
    return torch.tensor(values, dtype=torch.float64)
