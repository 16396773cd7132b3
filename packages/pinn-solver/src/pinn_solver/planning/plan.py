"""Everything that training needs to know about a problem, once its settings are filled in."""

import functools

import attrs
import numpy as np
import sympy
from torch import Tensor

from affine_fourier import NetworkSettings
from pde_core import Domain, Flow, Problem, evaluate, partials
from pde_core.analysis.crowding import Crowding
from pde_core.analysis.features import Features, find_features
from pde_core.analysis.sides import NOTICEABLE
from pde_core.geometry.landmarks import Corner, Hole
from pde_core.ranks import ALONE, Ranks
from pde_core.scaling import Probe, Scales
from pinn_solver.deep.hard_conditions import BuiltIn, build_in
from pinn_solver.deep.shape_inputs import fade, landmarks
from pinn_solver.deep.singular_inputs import Singular, singular_inputs
from pinn_solver.loss.materials import Materials, find_materials
from pinn_solver.loss.objective import Relaxation
from pinn_solver.planning.pairing import Pair, find_pairs, named_pairs
from pinn_solver.settings import CorrectionSettings, TrainingSettings

_MOST_BREAKS = 16  # the default budget pays for about so many windows


@attrs.frozen
class Phase:
    optimizer: str
    share: float
    points: int


@attrs.frozen(slots=False)
class Plan:
    problem: Problem
    training: TrainingSettings
    correction: CorrectionSettings
    scales: Scales
    network: NetworkSettings = attrs.field(factory=NetworkSettings)
    ranks: Ranks = ALONE

    @property
    def flow(self) -> Flow | None:
        return self.problem.flow

    @functools.cached_property
    def phases(self) -> list[Phase]:
        training = self.training
        names = training.optimizer or ()
        names = (names,) if isinstance(names, str) else names
        points = training.points or 0
        counts = (points,) * len(names) if isinstance(points, int) else points
        return list(map(Phase, names, training.shares or (), counts))

    @functools.cached_property
    def pairs(self) -> list[Pair | None]:
        if self.correction.pairs is not None:
            return named_pairs(self.problem, self.scales, self.correction.pairs)
        found = find_pairs(self.problem, self.scales, None if self.training.scale else 1.0)
        return [found[index] if found else None for index in range(len(self.problem.equations))]

    @functools.cached_property
    def diffusivities(self) -> dict[str, float]:
        return {pair.field: pair.diffusivity for pair in self.pairs if pair}

    @functools.cached_property
    def output_scales(self) -> Scales:
        """The offsets and sizes of the network's outputs."""
        if self.training.scale:
            return self.scales
        zeros, ones = (dict.fromkeys(self.problem.fields, value) for value in (0.0, 1.0))
        return attrs.evolve(self.scales, offsets=zeros, sizes=ones)

    @functools.cached_property
    def built_in(self) -> BuiltIn:
        return build_in(
            self.problem, self.output_scales, self.training.exact or (), self.training.layer or 0.0
        )

    @functools.cached_property
    def singular(self) -> Singular:
        diffusivities = self.diffusivities if self.training.singular_inputs else {}
        return singular_inputs(self.problem, self.scales, diffusivities, self.training.layer or 0.0)

    @functools.cached_property
    def landmarks(self) -> tuple[list[Hole], list[Corner]]:
        return landmarks(self.problem.domain) if self.training.shape_inputs else ([], [])

    @functools.cached_property
    def fade(self) -> sympy.Expr:
        """Multiplies a residual once for each order in space."""
        around = fade(self.problem.domain, *self.landmarks) if any(self.landmarks) else 1
        return self.singular.fade * around

    @functools.cached_property
    def materials(self) -> Materials:
        crowding = self.crowding(self.problem.domain, training=True)
        return find_materials(self.problem, self.scales, crowding, self.training.narrow_features)

    @functools.cached_property
    def features(self) -> Features:
        return find_features(self.problem, self.scales.variables)

    def crowding(self, window: Domain, training: bool = False) -> Crowding:
        """In `training`, layers count only after a sudden start along a line.

        Others may not be there, or are singular points whose residual would take over the loss.
        A flow's have points of their own.
        """
        wanted = self.training.narrow_features or not training
        sudden = window.timed and len(window.space) < 2 and bool(self.features["t"].layers)
        layers = sudden if training else not self.flow
        return Crowding.of(window, self.features if wanted else {}, layers)

    @functools.cached_property
    def breaks(self) -> list[float]:
        """The start, the times at which a window must end since a term jumps, and the end."""
        start, end = self.problem.domain.bounds.get("t", (0.0, 1.0))
        wanted = self.training.narrow_features and self.training.windows == 0
        edges = self.features["t"].edges if wanted else ()
        return [start, *edges, end] if len(edges) <= _MOST_BREAKS else [start, end]

    def share(self, start: float, end: float) -> float:
        """Of the run's work, that of these times. A short pulse takes as much as a long rest."""
        ends = np.interp([start, end], self.breaks, np.linspace(0, 1, len(self.breaks)))
        return float(ends[1] - ends[0])

    @functools.cached_property
    def has_several_states(self) -> bool:
        """Whether it may: it is steady and nonlinear, and no data choose among them."""
        problem = self.problem
        slopes = [r.diff(symbol) for r in problem.residuals for symbol in partials(r)]
        return not (problem.domain.timed or problem.data) and bool(partials(*slopes))

    @property
    def has_start(self) -> bool:
        """Whether the network is fitted to `start`: to a guess, or to a rest that is a solution.

        A random network would seed all the growing modes of such a rest, and end between states.
        """
        problem = self.problem
        if problem.guess or not self.has_several_states:
            return bool(problem.guess)
        crowding = self.crowding(problem.domain)
        relations = [(Probe(problem, None, crowding), e.residual) for e in problem.equations]
        relations += [(Probe(problem, c.place, crowding), c.residual) for c in problem.conditions]
        return all(
            probe([r], self.scales, {})[0].abs().max()
            < NOTICEABLE * probe.magnitude(r, self.scales)
            for probe, r in relations
        )

    def start(self, points: Tensor) -> Tensor:
        """The fields `(n, fields)` that a steady solve starts from: the guess, or the offsets."""
        starts = [self.problem.guess.get(f, self.scales.offsets[f]) for f in self.problem.fields]
        return evaluate(self.problem, starts, points)

    def relaxation(self, pair: Pair) -> Relaxation:
        settings = self.correction
        assert isinstance(settings.gamma, dict)
        strength, gamma = settings.strength or 0.0, settings.gamma[pair.field]
        return Relaxation(
            pair.field,
            strength * pair.inertia / (settings.tau or 1.0),
            strength * gamma / (settings.tau_alpha or 1.0),
        )
