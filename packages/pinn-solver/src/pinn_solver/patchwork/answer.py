"""A patchwork beside its companion: the same tree with features of two degrees fewer.

Their difference is the companion's error. The ratio of their residuals scales it to the answer's.
"""

import contextlib
import math
from collections.abc import Mapping, Sequence
from typing import Any

import attrs
import torch
from torch import Tensor

from affine_fourier import Patchwork
from pde_core.errors import ProblemError
from pde_core.running import Companion
from pde_core.verdict.judgement import companion_errors
from pde_core.verdict.quantities import amounts
from pde_core.verdict.singularities import infinite_quantities
from pinn_solver.patchwork.fitting import Fit
from pinn_solver.patchwork.solution import network_state, restored_network
from pinn_solver.patchwork.task import Task

COMPANION = 2
"""The degrees that a companion lacks."""

_SAFETY, _FACTORS = 2.0, (0.1, 3.0)
"""On the sum of a geometric series, and the limits of the result."""

WHOLE_GAIN = 1 / (1 + _SAFETY)
"""That for which the error is the whole difference."""

_NOISE = 1e-7
"""A field that varies by under this share of the size expected of it is constant."""


@attrs.frozen(eq=False)
class Answer:
    network: Patchwork
    companion: Patchwork
    unknowns: list[list[float]]
    """Those of each."""
    gain: float
    """The answer's residual over the companion's."""
    worst: list[float]
    """Where the residual is largest."""
    errors: list[float] = attrs.field(factory=list)
    units: list[float] = attrs.field(factory=list)
    """By field: the relative error, and what it is relative to."""
    bars: dict[str, float] | None = None
    """The errors of the quantities, once they are measured."""
    excess: float = 0.0
    """The largest of those, and of the unknowns', over what passes."""
    deviations: list[float] = attrs.field(factory=list)
    """The standard errors of the unknowns."""
    doubts: list[str] = attrs.field(factory=list)
    draws: list[Patchwork] = attrs.field(factory=list)
    """Other answers that the data's noise would allow. Their unknowns follow the first two."""

    @property
    def factor(self) -> float:
        remaining = _SAFETY * self.gain / max(1 - self.gain, 1e-9)
        return min(max(remaining, _FACTORS[0]), _FACTORS[1])

    def error(self, tolerance: float) -> float:
        """The worst of the fields and quantities, on the scale of the fields' errors."""
        return max(*self.errors, self.excess * tolerance)

    def companions(self, task: Task) -> tuple[Companion, ...]:
        draws = (
            Companion(task.solution(network, unknowns), len(self.draws) ** -0.5)
            for network, unknowns in zip(self.draws, self.unknowns[2:], strict=True)
        )
        return Companion(task.solution(self.companion, self.unknowns[1]), self.factor), *draws

    def with_draws(self, draws: Sequence[Fit]) -> "Answer":
        unknowns = [*self.unknowns, *(each.unknowns for each in draws)]
        return attrs.evolve(self, draws=[each.network for each in draws], unknowns=unknowns)

    def with_errors(self, task: Task) -> "Answer":
        fields, norm = task.problem.fields, task.norm
        ours = norm.probes.read(task.solution(self.network, self.unknowns[0]), fields)
        others = [(c.factor, norm.probes.read(c.solution, fields)) for c in self.companions(task)]
        errors, units = [], norm.units(ours)
        for field in fields:
            parts = (
                each * norm.size(field, ours[field] - theirs[field]) for each, theirs in others
            )
            error = math.hypot(*parts)
            expected = task.scales.sizes[field]
            if not units[field] > min(_NOISE * expected, 100 * error):
                units[field] = expected
            errors.append(error / units[field] if math.isfinite(error) else math.inf)
        shares = (abs(other / own - 1) for own, other in zip(*self.unknowns[:2]) if own)
        excess = self.factor * max(shares, default=0.0) / task.problem.tolerance
        return attrs.evolve(self, errors=errors, units=[units[f] for f in fields], excess=excess)

    def with_quantities(self, task: Task) -> "Answer":
        problem = task.problem
        if not problem.quantities:
            return self
        # A quantity may hang on a singular point, and converge far more slowly than the residual.
        coarse, *draws = self.companions(task)
        companions = [attrs.evolve(coarse, factor=max(coarse.factor, 1.0)), *draws]
        with contextlib.suppress(ProblemError):  # the verdict says why they cannot be measured
            solution = task.solution(self.network, self.unknowns[0])
            found = amounts(problem, solution)
            bars = companion_errors(problem, companions, found)
            hopeless = infinite_quantities(problem, solution)
            finite = (name for name in found if name not in hopeless)
            excesses = (found[name].excess(bars[name], problem.tolerance) for name in finite)
            return attrs.evolve(self, bars=dict(bars), excess=max([self.excess, *excesses]))
        return self

    def as_state(self) -> dict[str, Any]:
        networks = {name: network_state(getattr(self, name)) for name in ("network", "companion")}
        draws = [*map(network_state, self.draws)]
        return attrs.asdict(self, recurse=False) | networks | {"draws": draws}

    @classmethod
    def restored(cls, state: Mapping[str, Any], task: Task) -> "Answer":
        networks = {
            name: restored_network(state[name], task.problem) for name in ("network", "companion")
        }
        draws = [restored_network(each, task.problem) for each in state.get("draws", ())]
        return cls(**{**state, **networks, "draws": draws})

    def sizes(self) -> Tensor:
        return torch.tensor(self.units, dtype=torch.float64)
