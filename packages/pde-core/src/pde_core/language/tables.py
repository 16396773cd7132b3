"""Measured properties from `[tables]`, as functions that can be differentiated."""

import functools
import hashlib
import math
from collections.abc import Collection, Mapping, Sequence
from typing import Any, ClassVar, cast

import numpy as np
import sympy
import torch
from numpy.typing import NDArray
from torch import Tensor

from pde_core.errors import ProblemError

MAX_COEFFICIENTS = 1 << 24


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


def cubic(arguments: int) -> Any:
    """With one argument it is monotone, and so never overshoots. With several it is a spline."""
    from scipy.interpolate import CubicSpline, PchipInterpolator

    return PchipInterpolator if arguments == 1 else CubicSpline


def read_table(
    name: str, columns: Mapping[str, NDArray[np.float64]], known: Collection[str]
) -> tuple[list[str], Any]:
    """The headers of the arguments, and a cubic through the table that is constant beyond it."""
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
        ends = values.take([0, -1], axis)
        fit = cubic(len(knots))
        pieces = np.pad(fit(ticks, values, axis).c, [(0, 0), (1, 1), *[(0, 0)] * (ends.ndim - 1)])
        pieces[-1, [0, -1]] = np.moveaxis(ends, axis, 0)
        values = np.moveaxis(pieces, (0, 1), (-1, axis))
    tensors = tuple(map(torch.tensor, knots))
    return arguments, _function(name, tensors, torch.tensor(np.ascontiguousarray(values)))


def _on_lattice(
    arguments: Sequence[str], columns: Sequence[NDArray[np.float64]]
) -> tuple[list[NDArray[np.float64]], NDArray[np.float64]]:
    rows = np.unique(np.stack(columns, 1), axis=0)
    knots = [np.unique(column) for column in rows.T[:-1]]
    shape = [len(ticks) for ticks in knots]
    repeated = (np.diff(rows[:, :-1], axis=0) == 0).all(1).any()
    if min(shape) < 2 or repeated or math.prod(shape) != len(rows) or not np.isfinite(rows).all():
        each = f"'{arguments[0]}'" if len(knots) == 1 else f"combination of {', '.join(arguments)}"
        raise ProblemError(f"a table needs two full rows or more, and one value per {each}")
    if len(rows) * 4 ** len(knots) > MAX_COEFFICIENTS:
        raise ProblemError(f"the limit is {MAX_COEFFICIENTS // 4 ** len(knots)} rows")
    return knots, rows[:, -1].reshape(shape)
