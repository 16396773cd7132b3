"""Everything that training needs to know about a problem, once its settings are filled in."""

import functools

import attrs
import sympy

from affine_fourier import NetworkSettings
from pde_core.geometry.landmarks import Corner, Hole
from pde_core.problem import Problem
from pde_core.ranks import ALONE, Ranks
from pde_core.scaling import Scales
from pde_core.structure import Flow, find_flow
from pinn_solver.deep.hard_conditions import BuiltIn, build_in
from pinn_solver.deep.shape_inputs import fade, landmarks
from pinn_solver.deep.singular_inputs import Singular, singular_inputs
from pinn_solver.loss.materials import Materials, find_materials
from pinn_solver.loss.objective import Relaxation
from pinn_solver.planning.pairing import Pair, find_pairs, named_pairs
from pinn_solver.settings import CorrectionSettings, TrainingSettings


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

    @functools.cached_property
    def flow(self) -> Flow | None:
        return find_flow(self.problem)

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
        return find_materials(self.problem, self.scales)

    def relaxation(self, pair: Pair) -> Relaxation:
        settings = self.correction
        assert isinstance(settings.gamma, dict)
        strength, gamma = settings.strength or 0.0, settings.gamma[pair.field]
        return Relaxation(
            pair.field,
            strength * pair.inertia / (settings.tau or 1.0),
            strength * gamma / (settings.tau_alpha or 1.0),
        )
