"""Measured properties from `[tables]`, as functions that can be differentiated."""

import functools
import hashlib
import itertools
import math
from collections.abc import Collection, Iterable, Mapping, Sequence
from typing import Any, ClassVar, cast

import numpy as np
import sympy
import torch
from numpy.lib.stride_tricks import sliding_window_view
from torch import Tensor

from pde_core.errors import ProblemError
from pde_core.geometry.arrays import Floats

MAX_COEFFICIENTS = 1 << 24
_EVEN_BEND = 4
"""Neighbouring curvatures within this factor are smooth data; at a jump they change sign."""


class Interpolated(sympy.Function):  # type: ignore[misc]
    """A piecewise polynomial of its arguments. Each table and derivative is a subclass."""

    is_real = True
    knots: ClassVar[tuple[Tensor, ...]]
    """`(k + 1,)` for each argument."""
    coefficients: ClassVar[Tensor]
    """`(*(k + 2), *(degree + 1))`, highest power first; the outer pieces hold the end values."""

    @property
    def table(self) -> str:
        """Its name in the problem file."""
        return type(self).__name__.partition("#")[0]

    @classmethod
    def on_tensors(cls, *arguments: Tensor) -> Tensor:
        arguments = torch.broadcast_tensors(*arguments)
        *knots, coefficients = _moved(cast(Any, cls), arguments[0].device, arguments[0].dtype)
        # Under vmap only a copy is sure to be contiguous.
        pieces = [
            *map(torch.bucketize, (a.detach().contiguous().clone() for a in arguments), knots)
        ]
        value: Tensor = coefficients[tuple(pieces)]
        for index in reversed(range(len(arguments))):
            offset = arguments[index] - knots[index][(pieces[index] - 1).clamp(min=0)]
            offset = offset[(..., *[None] * index)]
            value = functools.reduce(lambda total, c: total * offset + c, value.unbind(-1))
        return value

    def fdiff(self, argindex: int = 1) -> sympy.Expr:
        axis = len(self.knots) + argindex - 1
        if (count := self.coefficients.shape[axis]) == 1:
            return sympy.S.Zero
        slopes = self.coefficients.movedim(axis, -1)[..., :-1] * torch.arange(count - 1, 0, -1)
        return _function(self.table, self.knots, slopes.movedim(-1, axis))(*self.args)


@functools.lru_cache(maxsize=64)
def _moved(table: Any, device: torch.device, dtype: torch.dtype) -> list[Tensor]:
    return [tensor.to(device, dtype) for tensor in (*table.knots, table.coefficients)]


def _function(name: str, knots: tuple[Tensor, ...], coefficients: Tensor) -> Any:
    # sympy's cache tells functions apart by name, so the name carries the contents.
    contents = b"".join(tensor.numpy().tobytes() for tensor in (*knots, coefficients))
    label = f"{name}#{hashlib.sha256(contents).hexdigest()[:16]}"
    members = {"knots": knots, "coefficients": coefficients}
    return _FUNCTIONS.setdefault(label, sympy.FunctionClass(label, (Interpolated,), members))


_FUNCTIONS: dict[str, Any] = {}


def slopes_along(ticks: Floats, values: Floats, axis: int, arguments: int, limited: bool) -> Floats:
    """At the ticks, for a Hermite cubic: monotone ones for one argument, and else a spline's."""
    from scipy.interpolate import CubicSpline, PchipInterpolator

    fit = PchipInterpolator if arguments == 1 else CubicSpline
    slopes: Floats = fit(ticks, values, axis)(ticks, 1)
    if arguments == 1 or not limited:
        return slopes
    return _limited(ticks, values.swapaxes(axis, -1), slopes.swapaxes(axis, -1)).swapaxes(axis, -1)


def _limited(ticks: Floats, values: Floats, slopes: Floats) -> Floats:
    """Hyman's filter along the last axis, so that a jump does not ring.

    Where the values bend evenly, as at a smooth peak, a slope may lie between its two secants.
    """
    before = [(0, 0)] * (values.ndim - 1)
    secants = np.diff(values) / np.diff(ticks)
    around = np.pad(secants, [*before, (1, 1)], "reflect", reflect_type="odd")
    least, most = (pick(around[..., :-1], around[..., 1:]) for pick in (np.minimum, np.maximum))
    low, high = 3 * most.clip(max=0), 3 * least.clip(min=0)
    if len(ticks) > 3:
        bends = np.diff(secants) / (ticks[2:] - ticks[:-2])
        near = sliding_window_view(np.pad(bends, [*before, (2, 2)], "reflect"), 3, -1)
        mildest = np.maximum(near.min(-1), -near.max(-1))
        smooth = _EVEN_BEND * mildest > np.abs(near).max(-1)
        low = np.where(smooth, np.minimum(low, least), low)
        high = np.where(smooth, np.maximum(high, most), high)
    return slopes.clip(low, high)


def read_table(
    name: str, columns: Mapping[str, Floats], known: Collection[str], limited: bool
) -> tuple[list[str], Any]:
    """The headers of the arguments, and a cubic through the table that is constant beyond it."""
    from scipy.interpolate import CubicHermiteSpline

    named = [header for header in columns if header.lower() == name.lower()]
    arguments = [header for header in columns if header in known and header not in named]
    if len(named) != 1 or not arguments:
        if len(columns) != 2:
            raise ProblemError(
                f"a table has a column for each argument, and one named {name}; this has"
                f" {', '.join(columns)}"
            )
        *arguments, value = sorted(columns, key=lambda header: header in named)
        named = [value]
    knots, values = _on_lattice(arguments, [columns[header] for header in (*arguments, *named)])
    for axis, ticks in enumerate(knots):
        values = np.stack([values, slopes_along(ticks, values, axis, len(knots), limited)], -1)
    for axis, ticks in enumerate(knots):
        values, slopes = np.moveaxis(values, len(knots), 0)
        ends = values.take([0, -1], axis)
        pieces = CubicHermiteSpline(ticks, values, slopes, axis).c
        pieces = np.pad(pieces, [(0, 0), (1, 1), *[(0, 0)] * (ends.ndim - 1)])
        pieces[-1, [0, -1]] = np.moveaxis(ends, axis, 0)
        values = np.moveaxis(pieces, (0, 1), (-1, axis))
    tensors = tuple(map(torch.tensor, knots))
    return arguments, _function(name, tensors, torch.tensor(np.ascontiguousarray(values)))


def _on_lattice(arguments: Sequence[str], columns: Sequence[Floats]) -> tuple[list[Floats], Floats]:
    rows = np.unique(np.stack(columns, 1), axis=0)
    if len(rows) > (most := MAX_COEFFICIENTS // 4 ** len(arguments)):
        raise ProblemError(
            f"it has {len(rows):,} rows, and a table of {', '.join(arguments)} may have {most:,}."
            " Keep fewer: a cubic goes through them"
        )
    knots = [np.unique(column) for column in rows.T[:-1]]
    shape = [len(ticks) for ticks in knots]
    if fault := _fault(arguments, rows, knots):
        each = f"'{arguments[0]}'" if len(knots) == 1 else f"combination of {', '.join(arguments)}"
        raise ProblemError(
            f"a table needs two full rows or more, and one value per {each}; {fault}"
        )
    return knots, rows[:, -1].reshape(shape)


def _fault(arguments: Sequence[str], rows: Floats, knots: Sequence[Floats]) -> str | None:
    """Why the sorted `rows` are no lattice of `knots`."""

    def at(point: Iterable[float]) -> str:
        return ", ".join(f"{name} = {value:.10g}" for name, value in zip(arguments, point))

    if not np.isfinite(rows).all():
        return f"the row with {at(rows[~np.isfinite(rows).all(1)][0])} is not all numbers"
    if (repeated := (np.diff(rows[:, :-1], axis=0) == 0).all(1)).any():
        return f"there are two for {at(rows[repeated.argmax()])}"
    if single := [name for name, ticks in zip(arguments, knots, strict=True) if len(ticks) < 2]:
        return f"{single[0]} does not vary"
    if math.prod(map(len, knots)) == len(rows):
        return None
    pairs = itertools.zip_longest(itertools.product(*knots), map(tuple, rows[:, :-1]))
    return f"there is none for {at(next(wanted for wanted, found in pairs if wanted != found))}"
