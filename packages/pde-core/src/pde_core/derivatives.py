"""Derivatives of a pointwise function: by jets, or by nested autograd where jets have no rule."""

import functools
from collections.abc import Callable, Iterable, Sequence
from typing import Any, TypeAlias

import sympy
import torch
from torch import Tensor

from pde_core.jets.channels import Channel, Laplacian
from pde_core.jets.jet import Jet, NoJetRule
from pde_core.structure import same
from pde_core.symbols import LAPLACIAN, SPACE, Partial, in_order, laplacian, partial, partials

Pointwise: TypeAlias = Callable[[Any], Any]
"""Points `(n, d)` to fields `(n, f)`, where each row depends on its own point alone."""


def derivatives(
    function: Pointwise, points: Tensor, wanted: Sequence[Channel]
) -> dict[Channel, Tensor]:
    """Each wanted derivative `(n, f)` of `function` at `points` `(n, d)`."""
    try:
        jet = function(Jet.seed(points, wanted))
    except (NoJetRule, TypeError):
        jet = None
    if not isinstance(jet, Jet):
        return {channel: _nested(function, channel)(points) for channel in wanted}
    _check_shape(jet.shape, points)
    return {channel: jet.full(channel) for channel in wanted}


def _check_shape(shape: Sequence[int], points: Tensor) -> None:
    if len(shape) != 2 or shape[0] != len(points):
        raise ValueError(f"the module must map points (n, d) to (n, fields), not {tuple(shape)}")


def _nested(function: Pointwise, channel: Channel) -> Pointwise:
    if isinstance(channel, Laplacian):
        return lambda points: sum(_nested(function, (c, c))(points) for c in channel.columns)

    def checked(points: Tensor) -> Any:
        _check_shape((value := function(points)).shape, points)
        return value

    def along(lower: Pointwise, column: int) -> Pointwise:
        total = torch.func.jacrev(lambda points: lower(points).sum(0))
        return lambda points: total(points)[..., column].T

    value: Pointwise = checked
    return functools.reduce(along, channel, value)


def collapse_laplacians(expression: sympy.Expr, space: Sequence[str]) -> sympy.Expr:
    """Write u_xx + u_yy as one symbol wherever only that sum occurs. It saves channels."""
    if len(space) < 2:
        return expression
    for field in {symbol.field for symbol in partials(expression)}:
        first, *others = (partial(field, 2 * axis) for axis in space)
        if expression.has(first) and all(
            same(expression.diff(first), expression.diff(other)) for other in others
        ):
            expression = expression.xreplace(
                {first: laplacian(field), **dict.fromkeys(others, sympy.S.Zero)}
            )
    return expression


class Partials:
    """Evaluates the symbols `wanted` for any function from `coordinates` to `fields`."""

    def __init__(
        self, coordinates: Sequence[str], fields: Sequence[str], wanted: Iterable[Partial]
    ) -> None:
        self.fields, wanted = list(fields), in_order(wanted)
        space = tuple(n for n, axis in enumerate(coordinates) if axis in SPACE)
        columns = {
            symbol: tuple(map(list(coordinates).index, symbol.axes))
            for symbol in wanted
            if symbol.axes != LAPLACIAN
        }
        seconds: list[Channel] = [(column, column) for column in space]
        if len(space) > 1 and not set(seconds) <= set(columns.values()):
            seconds = [Laplacian(space)]
        self.sums = {s: [columns[s]] if s in columns else seconds for s in wanted}
        self.channels = list(dict.fromkeys(c for terms in self.sums.values() for c in terms))

    def __call__(self, function: Pointwise, points: Tensor) -> dict[Partial, Tensor]:
        """The values `(n,)` at `points` `(n, d)`."""
        found = derivatives(function, points, self.channels)
        columns = {channel: values.unbind(1) for channel, values in found.items()}
        return {
            symbol: functools.reduce(
                torch.add, [columns[channel][self.fields.index(symbol.field)] for channel in terms]
            )
            for symbol, terms in self.sums.items()
        }
