"""Means and fluctuations along the periodic axes: what a turbulent flow can be held to."""

import attrs
import numpy as np
import sympy
import torch
from torch import Tensor

from inc_hybrid.hybrid.testbed import Testbed
from pde_core import Formulas, ProblemError, coordinate, located, suggestion
from pde_core.language.tables import read_table


def moments(states: Tensor, testbed: Testbed) -> Tensor:
    """The mean and the mean square `(batch, 2, channels, *cells)`, one cell wide if periodic."""
    dims = [dim for dim, axis in enumerate(testbed.grid.axes, 2) if axis.periodic]
    return torch.stack([each.mean(dims, True) for each in (states, states.square())], 1).double()


def profiles(moments: Tensor) -> Tensor:
    """The mean, and the root-mean-square fluctuation about it, in the shape of `moments`."""
    mean, square = moments.unbind(1)
    return torch.stack([mean, (square - mean.square()).clamp(min=1e-30).sqrt()], 1)


@attrs.frozen(eq=False)
class Targets:
    values: Tensor
    """Profiles `(2, channels, *cells)`."""
    given: Tensor
    """`(2, channels, 1, ...)`: which of them count."""

    @property
    def unit(self) -> Tensor:
        """`(channels, *cells)`: about the local fluctuation, but never near zero."""
        peak = self.values[1].flatten(1).amax(1).view(self.given.shape[1:])
        return (0.8 * self.values[1] + 0.2 * peak).clamp(min=1e-15)

    def gaps(self, moments: Tensor) -> Tensor:
        """What `moments` `(batch, 2, channels, *cells)` miss by, in that unit."""
        return (profiles(moments) - self.values) * self.given / self.unit

    def pulled(self, states: Tensor, moments: Tensor, share: float) -> Tensor:
        """`states`, whose `moments` are given, with their profiles that much nearer these."""
        found = profiles(moments)
        mean, fluctuation = found.unbind(1)
        wanted = torch.lerp(found, self.values, share * self.given)
        gain = (wanted[:, 1] / fluctuation).clamp(max=2)
        return torch.addcmul((wanted[:, 0] - gain * mean).to(states), gain.to(states), states)


def read_targets(testbed: Testbed, states: Tensor) -> Targets:
    """Those of `hybrid.statistics`, or else those of `states` `(n, channels, *cells)`."""
    values = profiles(moments(states, testbed).mean(0, keepdim=True))[0]
    stated = stated_profiles(testbed, tuple(states.shape[2:]))
    given = values.new_full((*values.shape[:2], *[1] * len(testbed.cells)), not stated)
    for place, profile in stated.items():
        values[place], given[place] = profile.to(values), 1
    return Targets(values, given)


def stated_profiles(testbed: Testbed, cells: tuple[int, ...]) -> dict[tuple[int, int], Tensor]:
    """By (0 for a mean or 1 for a fluctuation, channel): the table's values at the nodes."""
    problem, channels = testbed.problem, testbed.family.channels
    places = {name: (0, c) for c, name in enumerate(channels)}
    places |= {f"{name}_rms": (1, c) for c, name in enumerate(channels)}
    table, grid = testbed.settings.statistics or {}, testbed.family.grid(cells)
    others = [key for key in table if key not in places]
    lists = [key for key in table if key in places and isinstance(table[key], tuple)]
    if len(others) > bool(lists):
        raise ProblemError(
            f"hybrid.statistics: '{others[-1]}' is no statistic. {suggestion(others[-1], places)}"
        )
    found = {}
    for key in (key for key in table if key in places):
        with located(f"hybrid.statistics.{key}"):
            if key not in lists:
                expression = problem.parse(str(table[key]))
            elif others and np.shape(table[others[0]]) == np.shape(table[key]):
                columns = {name: np.array(table[name]) for name in (others[0], key)}
                profile = read_table(key, columns, others, limited=True)[1]
                expression = profile(problem.parse(others[0]))
            else:
                raise ProblemError("a list needs one as long that says where, such as y = [...]")
            lines = testbed.nodes(cells, places[key][1])
            across: dict[sympy.Symbol, Tensor] = {
                coordinate(axis.name): grid.along(a, lines[a])
                for a, axis in enumerate(grid.axes)
                if not axis.periodic
            }
            if not expression.free_symbols <= set(across):
                raise ProblemError("it may vary only along axes that are not periodic")
            found[places[key]] = Formulas([expression])(across)[0]
            if not found[places[key]].isfinite().all():
                raise ProblemError("it is not finite on the grid")
    return found
