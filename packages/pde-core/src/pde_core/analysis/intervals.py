"""Interval arithmetic: bounds on an expression over many boxes at once.

A sample can miss a narrow peak, but a bound cannot.
"""

import functools
import math
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
import sympy
import torch

from pde_core.language.shape_levels import Distance
from pde_core.language.tables import Interpolated
from pde_core.symbols import Exp, Where

Interval = tuple[Any, Any]
"""The lower and the upper bounds: numbers, or arrays of one shape."""

_ANYWHERE = (-math.inf, math.inf)


def _by_torch(name: str) -> Callable[[Any], Any]:
    return lambda values: getattr(torch, name)(torch.tensor(values)).numpy()


_MONOTONE: dict[Any, tuple[Callable[[Any], Any], Interval]] = {
    sympy.exp: (np.exp, _ANYWHERE),
    Exp: (np.exp, _ANYWHERE),
    sympy.log: (np.log, (0, math.inf)),
    sympy.sinh: (np.sinh, _ANYWHERE),
    sympy.tanh: (np.tanh, _ANYWHERE),
    sympy.asin: (np.arcsin, (-1, 1)),
    sympy.acos: (np.arccos, (-1, 1)),
    sympy.atan: (np.arctan, _ANYWHERE),
    sympy.asinh: (np.arcsinh, _ANYWHERE),
    sympy.acosh: (np.arccosh, (1, math.inf)),
    sympy.atanh: (np.arctanh, (-1, 1)),
    sympy.sign: (np.sign, _ANYWHERE),
    sympy.erf: (_by_torch("erf"), _ANYWHERE),
    sympy.erfc: (_by_torch("erfc"), _ANYWHERE),
}
"""Each function, and the arguments for which it is real."""


def enclosure(expression: sympy.Expr, ranges: Mapping[sympy.Symbol, Interval]) -> Interval:
    """Bounds on `expression` while each symbol stays in its range. They may be too wide.

    >>> x = sympy.Symbol("x", real=True)
    >>> [float(bound) for bound in enclosure(1 / (1 + x**2), {x: (-1.0, 3.0)})]
    [0.1, 1.0]
    """

    @functools.cache
    def bounds(node: sympy.Expr) -> Interval:
        if node.is_number:
            value = np.float64(float(node) if node.is_extended_real else math.nan)
            return value, value
        if node.is_Symbol:
            return tuple(np.asarray(end, float) for end in ranges[node])  # type: ignore[return-value]
        if node.is_Pow and node.exp.is_Number:
            return _power(bounds(node.base), float(node.exp))
        return _applied(node, [bounds(argument) for argument in node.args])

    with np.errstate(all="ignore"):
        return bounds(expression)


def _applied(node: sympy.Expr, arguments: list[Interval]) -> Interval:
    first = arguments[0]
    if node.is_Add:
        return sum(low for low, _ in arguments), sum(high for _, high in arguments)
    if node.is_Mul:
        return functools.reduce(_product, arguments)
    if node.is_Pow:
        return _monotone(sympy.exp, _product(arguments[1], _monotone(sympy.log, first)))
    if isinstance(node, Where):
        if node.args[1] == -node.args[2] == node.args[0]:
            return _size(first)
        return _branches(*arguments)
    if isinstance(node, Interpolated):
        return _tabulated(node, arguments)
    if isinstance(node, Distance):
        return _distant(node, arguments)
    match node.func:
        case sympy.Abs:
            return _size(first)
        case sympy.cosh:
            low, high = _size(first)
            return np.cosh(low), np.cosh(high)
        case sympy.sin:
            return _sine(first)
        case sympy.cos:
            return _cosine(first)
        case sympy.tan:
            return _product(_sine(first), _power(_cosine(first), -1))
        case sympy.cot:
            return _product(_cosine(first), _power(_sine(first), -1))
        case sympy.atan2:
            return _angle(*arguments)
    return _monotone(node.func, first)


def _hull(*values: Any) -> Interval:
    return functools.reduce(np.fmin, values), functools.reduce(np.fmax, values)


def _monotone(function: Any, argument: Interval) -> Interval:
    apply, real = _MONOTONE[function]
    return _hull(*(apply(np.clip(end, *real)) for end in argument))


def _product(a: Interval, b: Interval) -> Interval:
    return _hull(*(left * right for left in a for right in b))


def _size(argument: Interval) -> Interval:
    low, high = argument
    return np.maximum(np.maximum(low, -high), 0), np.maximum(-low, high)


def _power(base: Interval, exponent: float) -> Interval:
    if exponent % 2 == 0:
        base = _size(base)
    elif exponent % 1:
        base = np.maximum(base[0], 0), np.maximum(base[1], 0)
    low, high = _hull(*(end**exponent for end in base))
    pole = (exponent < 0) & (base[0] < 0) & (base[1] >= 0)
    return np.where(pole, -np.inf, low), np.where(pole, np.inf, high)


def _branches(level: Interval, a: Interval, b: Interval) -> Interval:
    either = _hull(*a, *b)
    low, high = (
        np.where(level[0] > 0, a[end], np.where(level[1] > 0, either[end], b[end]))
        for end in (0, 1)
    )
    return low, high


def _sine(angle: Interval) -> Interval:
    def passes(phase: float) -> Any:
        before, after = (np.floor((end - phase) / math.tau) for end in angle)
        return before != after

    low, high = _hull(*map(np.sin, angle))
    return np.where(passes(-math.pi / 2), -1, low), np.where(passes(math.pi / 2), 1, high)


def _cosine(angle: Interval) -> Interval:
    return _sine((angle[0] + math.pi / 2, angle[1] + math.pi / 2))


def _angle(y: Interval, x: Interval) -> Interval:
    low, high = _hull(*(np.arctan2(rise, run) for rise in y for run in x))
    on_cut = (x[0] < 0) & (y[0] < 0) & (y[1] >= 0)
    return np.where(on_cut, -math.pi, low), np.where(on_cut, math.pi, high)


def _distant(distance: Distance, arguments: list[Interval]) -> Interval:
    """A distance changes no faster than its point moves. Far off, it may be overstated by 20%."""
    middles = (torch.tensor((low + high) / 2) for low, high in arguments)
    value = distance.on_tensors(*middles).numpy()
    reach = 1.2 * np.sqrt(sum((high - low) ** 2 for low, high in arguments)) / 2
    return (value - reach, value + reach) if distance.along is None else (-1.0, 1.0)


def _tabulated(table: Interpolated, arguments: list[Interval]) -> Interval:
    """The values at two corners, and at the knots between them."""
    ends = np.broadcast_arrays(*(np.atleast_1d(end) for pair in arguments for end in pair))
    corners = (table.on_tensors(*map(torch.tensor, ends[side::2])).numpy() for side in (0, 1))
    low, high = (bound.copy() for bound in _hull(*corners))
    firsts, lasts = (
        np.column_stack(
            [np.searchsorted(k.numpy(), end) for k, end in zip(table.knots, ends[side::2])]
        )
        for side in (0, 1)
    )
    at_knots = table.coefficients.flatten(len(arguments))[..., -1].numpy()
    for box in np.flatnonzero((lasts > firsts).any(axis=1)):
        starts = np.minimum(firsts[box] + 1, lasts[box])
        inside = at_knots[tuple(map(slice, starts, lasts[box] + 1))]
        low[box], high[box] = min(low[box], inside.min()), max(high[box], inside.max())
    return low, high
