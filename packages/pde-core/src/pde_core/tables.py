"""Measured properties from `[tables]`, as functions that can be differentiated."""

from collections.abc import Collection, Mapping
from typing import Any, ClassVar

import numpy as np
import sympy
import torch
from numpy.typing import NDArray
from torch import Tensor

from pde_core.errors import ProblemError


class Interpolated(sympy.Function):  # type: ignore[misc]
    """A piecewise polynomial of one argument. Each table and derivative is a subclass."""

    is_real = True
    knots: ClassVar[Tensor]
    """`(k + 1,)`"""
    coefficients: ClassVar[Tensor]
    """`(degree + 1, k + 2)`, highest power first; the outer pieces hold the end values."""

    @classmethod
    def on_tensors(cls, argument: Tensor) -> Tensor:
        knots = cls.knots.to(argument)
        piece = torch.bucketize(argument.detach().contiguous(), knots)
        offset = argument - knots[(piece - 1).clamp(min=0)]
        value = torch.zeros_like(argument)
        for coefficient in cls.coefficients.to(argument)[:, piece]:
            value = value * offset + coefficient
        return value

    def fdiff(self, argindex: int = 1) -> sympy.Expr:
        if len(self.coefficients) == 1:
            return sympy.S.Zero
        powers = torch.arange(len(self.coefficients) - 1, 0, -1)[:, None]
        slope = _function(f"{type(self).__name__}'", self.knots, self.coefficients[:-1] * powers)
        return slope(*self.args)


def _function(name: str, knots: Tensor, coefficients: Tensor) -> Any:
    # sympy's cache tells functions apart by name, so the name carries the contents.
    contents = hash((*knots.tolist(), *coefficients.flatten().tolist()))
    label = f"{name.partition('#')[0]}#{contents:x}"
    members = {"knots": knots, "coefficients": coefficients}
    return _FUNCTIONS.setdefault(label, sympy.FunctionClass(label, (Interpolated,), members))


_FUNCTIONS: dict[str, Any] = {}


def read_table(
    name: str, columns: Mapping[str, NDArray[np.float64]], known: Collection[str]
) -> tuple[str, Any]:
    """The header of the argument, and a monotone cubic through the table's two columns.

    It is constant outside the table's range, and never overshoots inside.
    """
    from scipy.interpolate import PchipInterpolator

    named = [header for header in columns if header.lower() == name.lower()]
    arguments = [header for header in columns if header in known and header not in named]
    if len(named) == len(arguments) == 1:
        columns = {header: columns[header] for header in (*arguments, *named)}
    if len(columns) != 2:
        raise ProblemError(
            f"a table has two columns, its argument and its value; this has {', '.join(columns)}"
        )
    argument, value = sorted(columns, key=lambda header: header.lower() == name.lower())
    rows = np.unique(np.stack([columns[argument], columns[value]], 1), axis=0)
    if len(rows) < 2 or not np.isfinite(rows).all() or (np.diff(rows[:, 0]) == 0).any():
        raise ProblemError(f"a table needs two full rows or more, and one value per '{argument}'")
    coefficients = np.pad(PchipInterpolator(*rows.T).c, ((0, 0), (1, 1)))
    coefficients[-1, [0, -1]] = rows[[0, -1], 1]
    return argument, _function(name, torch.tensor(rows[:, 0]), torch.tensor(coefficients))
