"""What a cell holds, Q(u) = ∫ capacity du, as a table that can also be read backwards."""

import math
from collections.abc import Sequence

import attrs
import numpy as np
import sympy
import torch

from pde_core.analysis.fronts import thresholds
from pde_core.formulas import Formulas
from pde_core.geometry.arrays import Floats
from pde_core.symbols import Partial, coordinate
from pde_solvers.grids.grid import Grid
from pde_solvers.stepping import Draws

_FAR = 1e8
"""How far a table reaches, in expected changes of the field."""

_KNOTS = 2048
"""For each of those spacings, at the first level."""

_OWN_SHARE = 0.1
"""The weight of the field itself in the variable, which lets that pass where Q is constant."""

_HUGE = 1e100


@attrs.frozen(eq=False)
class _Table:
    """Of one material. Each array ascends, and all are linear in each other between the knots."""

    cells: np.ndarray | slice
    values: Floats
    amounts: Floats
    variable: Floats


class Storage:
    """Gives a channel's value u and its amount Q from one variable, whose range is about 1.

    Newton's method fails in u where Q is steep, and in Q where it is flat, as in a saturated soil.
    The variable grows with both (Brenner and Cancès 2017), and with each of `drifts`, the fluxes
    that need no slope. Arrays are `(..., cells)`.
    """

    def __init__(
        self,
        capacity: sympy.Expr,
        drifts: Sequence[sympy.Expr],
        value: Partial,
        grid: Grid,
        draws: Draws,
        around: tuple[float, float],
        cusp: float,
        resolution: float,
    ) -> None:
        """The field is expected to stay within the two values `around`.

        Within `cusp` of a threshold there is no knot.
        """
        self._value, self._formulas = value, Formulas([capacity, *drifts])
        knots = _knots(
            thresholds(sympy.Tuple(capacity, *drifts), value),
            *around,
            cusp,
            round(_KNOTS * resolution),
        )
        places = torch.meshgrid(*grid.centres, indexing="ij")
        given = {coordinate(a.name): each.flatten() for a, each in zip(grid.axes, places)}
        given |= {symbol: draw.expand(math.prod(grid.cells)) for symbol, draw in draws.items()}
        samples = self._read(np.linspace(*around, 16), given).reshape(-1, math.prod(grid.cells))
        _, firsts, materials = np.unique(samples, True, True, axis=1)
        self._tables = [
            self._table(
                np.flatnonzero(materials == number) if firsts[1:].size else slice(None),
                {symbol: each[first, None] for symbol, each in given.items()},
                knots,
                around,
            )
            for number, first in enumerate(firsts)
        ]

    def variable(self, values: Floats) -> Floats:
        found = np.empty_like(values)
        for table in self._tables:
            own = values[..., table.cells]
            found[..., table.cells] = np.interp(own, table.values, table.variable)
        return found

    def read(self, variable: Floats) -> tuple[Floats, Floats]:
        """The values and the amounts. They are NaN beyond the table."""
        values, amounts = np.empty_like(variable), np.empty_like(variable)
        for table in self._tables:
            own = variable[..., table.cells]
            for found, known in ((values, table.values), (amounts, table.amounts)):
                found[..., table.cells] = np.interp(own, table.variable, known, np.nan, np.nan)
        return values, amounts

    def _read(self, values: Floats, given: dict[sympy.Symbol, torch.Tensor]) -> Floats:
        """`(formulas, values, places)`"""
        found = self._formulas(given | {self._value: torch.from_numpy(values)[:, None]})
        return torch.stack(found).nan_to_num(0).clamp(-_HUGE, _HUGE).numpy()

    def _table(
        self,
        cells: np.ndarray | slice,
        place: dict[sympy.Symbol, torch.Tensor],
        knots: Floats,
        around: tuple[float, float],
    ) -> _Table:
        middles, widths = (knots[1:] + knots[:-1]) / 2, np.diff(knots)
        amounts = self._read(middles, place)[0, :, 0] * widths
        near = (around[0] <= middles) & (middles <= around[1])
        drifts = abs(np.diff(self._read(knots, place)[1:, :, 0]))
        parts = [part / (part[near].sum() or 1) for part in (abs(amounts), *drifts)]
        variable = sum(parts) + _OWN_SHARE * widths / widths[near].sum()
        origin = int(near.argmax())
        return _Table(cells, knots, _summed(amounts, origin), _summed(variable, origin))


def _knots(marks: Sequence[float], low: float, high: float, cusp: float, count: int) -> Floats:
    """Even between `low` and `high`, ever wider beyond, and ever closer towards each mark."""
    size, reach = high - low, math.asinh(_FAR)
    outer = (low + high) / 2 + size * np.sinh(np.linspace(-reach, reach, count))
    steps = np.geomspace(cusp, size, count)
    close = [mark + np.concatenate([-steps, [0], steps]) for mark in marks]
    even = np.concatenate([np.linspace(low, high, 8 * count), outer])
    return np.unique(np.concatenate([even[(abs(even[:, None] - marks) > cusp).all(1)], *close]))


def _summed(steps: Floats, origin: int) -> Floats:
    """Outwards from the knot `origin`, so that what is far away costs no digits."""
    below = -np.cumsum(steps[:origin][::-1])[::-1]
    return np.concatenate([below, [0], np.cumsum(steps[origin:])])
