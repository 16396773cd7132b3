"""A solution over ranges of `[parameters]`, held at one value of each."""

from collections.abc import Mapping, Sequence

import attrs
import torch
from torch import Tensor

from pde_core.errors import ProblemError
from pde_core.geometry import Domain
from pde_core.running import Solution, variables_of
from pde_core.symbols import Partial


def middles(domain: Domain) -> dict[str, float]:
    """The middle of each range, on the scale on which it is sampled."""
    values = domain.beyond_space(
        torch.full((1, len(domain.bounds) - len(domain.space)), 0.5).numpy()
    )
    return dict(zip(domain.parameters, values[0].tolist(), strict=False))


@attrs.frozen
class Pinned:
    """A `Solution` whose points have no columns for the parameters."""

    solution: Solution
    domain: Domain
    values: Mapping[str, float]

    def __attrs_post_init__(self) -> None:
        for name in self.domain.parameters:
            low, high = self.domain.bounds[name]
            if not low <= self.values[name] <= high:
                raise ProblemError(f"{name} was solved from {low:g} to {high:g} only")

    @property
    def variables(self) -> object:
        return variables_of(self.solution)

    def partials(self, points: Tensor, wanted: Sequence[Partial]) -> dict[Partial, Tensor]:
        space, time = points.tensor_split([len(self.domain.space)], 1)
        held = points.new_tensor([self.values[name] for name in self.domain.parameters])
        points = torch.cat([space, held.expand(len(points), -1), time], 1)
        return self.solution.partials(points, wanted)
