"""Derivatives of elementary functions: `tower(z, n)` is `[f(z), f'(z), ..., f⁽ⁿ⁾(z)]`."""

import functools
import math
from collections.abc import Callable
from typing import TypeAlias

import torch
from numpy.polynomial import Polynomial
from torch import Tensor

from pde_core.language.algebra import SMOOTH

Tower: TypeAlias = Callable[[Tensor, int], list[Tensor]]


def _cycle(value: Tensor, slope: Callable[[], Tensor], sign: int, order: int) -> list[Tensor]:
    """For the solutions of f'' = sign · f."""
    tower = [value, slope()] if order else [value]
    while len(tower) <= order:
        tower.append(tower[-2] if sign > 0 else -tower[-2])
    return tower


@functools.cache
def _tanh_factor(order: int) -> list[float]:
    """The coefficients of q, highest first, in tanh⁽ⁿ⁾ = (1 − tanh²) · q(tanh)."""
    factor = Polynomial([1.0])
    for _ in range(order - 1):
        factor = (factor * Polynomial([1.0, 0.0, -1.0])).deriv()
    return [float(coefficient) for coefficient in factor.coef[::-1]]


def _from_tanh(value: Tensor, slope: Tensor, rate: float, order: int) -> list[Tensor]:
    """Derivatives 1 to `order` of a·tanh(rate·z), from tanh(rate·z) and the first of them."""
    tower = [slope]
    for n in range(2, order + 1):
        lead, *rest = (coefficient * rate ** (n - 1) for coefficient in _tanh_factor(n))
        factor = value * lead
        for index, coefficient in enumerate(rest):
            factor = factor * value if index else factor
            factor = factor + coefficient if coefficient else factor
        tower.append(slope * factor)
    return tower[:order]


def tanh(z: Tensor, order: int) -> list[Tensor]:
    value = 2 * (2 * z).sigmoid() - 1  # several times faster than torch's tanh on a CPU
    return [value, *_from_tanh(value, 1 - value * value, 1.0, order)] if order else [value]


def sigmoid(z: Tensor, order: int) -> list[Tensor]:
    value = z.sigmoid()
    if not order:
        return [value]
    return [value, *_from_tanh(2 * value - 1, value - value * value, 0.5, order)]


def silu(z: Tensor, order: int) -> list[Tensor]:
    gate = sigmoid(z, order)
    return [
        z * gate[0],
        *(torch.add(z * gate[n], gate[n - 1], alpha=n) for n in range(1, order + 1)),
    ]


def softplus(z: Tensor, order: int) -> list[Tensor]:
    value = torch.nn.functional.softplus(z, threshold=40)
    return [value, *sigmoid(z, order - 1)] if order else [value]


def erf(z: Tensor, order: int) -> list[Tensor]:
    tower = [z.erf(), 2 / math.sqrt(math.pi) * torch.exp(-z * z)]
    for n in range(1, order):  # Hermite's recurrence
        tower.append(-2 * z * tower[n] - 2 * (n - 1) * tower[n - 1])
    return tower[: order + 1]


def power(exponent: float) -> Tower:
    def tower(z: Tensor, order: int) -> list[Tensor]:
        factors = [math.prod(exponent - k for k in range(n)) for n in range(order + 1)]
        return [f * z ** (exponent - n) if f else 0 * z for n, f in enumerate(factors)]

    return tower


def by_autograd(function: Callable[[Tensor], Tensor]) -> Tower:
    """The tower of any elementwise function, for those that are too rare to write out."""

    def slope(lower: Callable[[Tensor], Tensor]) -> Callable[[Tensor], Tensor]:
        return torch.func.grad(lambda z: lower(z).sum())

    def tower(z: Tensor, order: int) -> list[Tensor]:
        functions = [function]
        for _ in range(order):
            functions.append(slope(functions[-1]))
        return [each(z) for each in functions]

    return tower


TOWERS: dict[str, Tower] = {
    "sin": lambda z, order: _cycle(z.sin(), z.cos, -1, order),
    "cos": lambda z, order: _cycle(z.cos(), lambda: -z.sin(), -1, order),
    "sinh": lambda z, order: _cycle(z.sinh(), z.cosh, 1, order),
    "cosh": lambda z, order: _cycle(z.cosh(), z.sinh, 1, order),
    "exp": lambda z, order: [z.exp()] * (order + 1),
    "log": lambda z, order: [z.log(), *power(-1)(z, order - 1)],
    "sqrt": power(0.5),
    "square": power(2),
    "reciprocal": power(-1),
    "erf": erf,
    "tanh": tanh,
    "sigmoid": sigmoid,
    "silu": silu,
    "softplus": softplus,
    "gelu": by_autograd(torch.nn.functional.gelu),
}
TOWERS |= {n: by_autograd(getattr(torch, n)) for n in (*SMOOTH, "abs", "log1p") if n not in TOWERS}
