"""Forward jets: push a value and its derivatives through a plain module in one pass.

A `Jet` stands in for the input tensor. Each torch function that the module calls is answered by
a rule here, so a network is written once, with no thought of derivatives.
"""

import functools
import operator
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

import torch
from torch import Tensor

from pde_core.jets import elementary
from pde_core.jets.channels import Channel, chain_rule, closure, order, product_rule


class NoJetRule(NotImplementedError):
    """The module did something to its input that jets cannot follow."""


class Jet:
    """`parts[channel]` is a derivative of `parts[()]`, and broadcasts to its shape.

    A channel that is missing from `parts` is zero.
    """

    def __init__(self, channels: tuple[Channel, ...], parts: Mapping[Channel, Tensor]) -> None:
        self.channels = channels
        self.parts = parts

    @classmethod
    def seed(cls, points: Tensor, wanted: Iterable[Channel]) -> "Jet":
        """The jet of `points` `(n, d)` with respect to themselves."""
        channels = closure(wanted)
        eye = torch.eye(points.shape[-1], dtype=points.dtype, device=points.device)
        slopes: dict[Channel, Tensor] = {
            (c,): eye[c : c + 1] for c in range(len(eye)) if (c,) in channels
        }
        return cls(channels, {(): points, **slopes})

    def full(self, channel: Channel) -> Tensor:
        value = self.parts[()]
        part = self.parts[channel] if channel in self.parts else value.new_zeros(())
        return part if part.shape == value.shape else part.expand_as(value)

    def map(self, linear: Callable[[Tensor], Tensor]) -> "Jet":
        """Apply a linear function that acts on each element alone."""
        return Jet(self.channels, {channel: linear(part) for channel, part in self.parts.items()})

    def compose(self, tower: elementary.Tower) -> "Jet":
        """f(self), given the derivatives of f."""
        slopes = tower(self.parts[()], max(map(order, self.channels)))

        @functools.cache
        def product(factors: tuple[Channel, ...]) -> Tensor:
            last = self.parts[factors[-1]]
            return product(factors[:-1]) * last if factors[1:] else last

        parts: dict[Channel, Tensor] = {(): slopes[0]}
        for channel in self.channels[1:]:
            terms = [t for t in chain_rule(channel) if all(f in self.parts for f in t[1])]
            if degrees := sorted({len(factors) for _, factors in terms}):
                parts[channel] = _total(
                    (1, slopes[k] * _total((n, product(f)) for n, f in terms if len(f) == k))
                    for k in degrees
                )
        product.cache_clear()  # the recursion is a reference cycle, which would hold the tensors
        return Jet(self.channels, parts)

    def __add__(self, other: Any) -> "Jet":
        parts = dict(self.parts)
        for channel, part in other.parts.items() if isinstance(other, Jet) else [((), other)]:
            parts[channel] = parts[channel] + part if channel in parts else part
        return Jet(self.channels, parts)

    def __mul__(self, other: Any) -> "Jet":
        if not isinstance(other, Jet):
            return self.map(lambda part: part * other)
        parts = {}
        for channel in self.channels:
            if terms := [
                (count, self.parts[left] * other.parts[right])
                for count, left, right in product_rule(channel)
                if left in self.parts and right in other.parts
            ]:
                parts[channel] = _total(terms)
        return Jet(self.channels, parts)

    __radd__, __rmul__ = __add__, __mul__

    def __neg__(self) -> "Jet":
        return self.map(operator.neg)

    def __sub__(self, other: Any) -> "Jet":
        return self.__add__(-other)

    def __rsub__(self, other: Any) -> "Jet":
        return (-self).__add__(other)

    def __truediv__(self, other: Any) -> "Jet":
        return self * other**-1 if isinstance(other, Jet) else self.map(lambda part: part / other)

    def __rtruediv__(self, other: Any) -> "Jet":
        return (self**-1).__mul__(other)

    def __pow__(self, exponent: Any) -> "Jet":
        if not isinstance(exponent, int | float):
            raise NoJetRule("a power whose exponent is not a number")
        return self.compose(elementary.power(exponent))

    def __matmul__(self, matrix: Any) -> "Jet":
        if not isinstance(matrix, Tensor) or matrix.ndim != 2:
            raise NoJetRule("a product with anything but a matrix")
        return _linear(self, matrix.T)

    def __gt__(self, other: Any) -> Tensor:
        return self.__sub__(other).parts[()] > 0

    def __lt__(self, other: Any) -> Tensor:
        return self.__sub__(other).parts[()] < 0

    def __getitem__(self, index: Any) -> "Jet":
        keeps_rows = isinstance(index, tuple) and (index[0] is ... or index[0] == slice(None))
        if keeps_rows and all(part.shape[1:] == self.shape[1:] for part in self.parts.values()):
            return self.map(lambda part: part[index])
        return Jet(self.channels, {channel: self.full(channel)[index] for channel in self.parts})

    def __len__(self) -> int:
        return len(self.parts[()])

    def __getattr__(self, name: str) -> Any:
        if name in ("shape", "ndim", "dtype", "device", "size", "dim", "new_tensor"):
            return getattr(self.parts[()], name)
        if name.startswith("__"):
            raise AttributeError(name)
        return functools.partial(_rule(name), self)

    @classmethod
    def __torch_function__(
        cls, function: Any, types: Any, args: Sequence[Any] = (), kwargs: Any = None
    ) -> Any:
        return _rule(function.__name__)(*args, **kwargs or {})


def _total(terms: Iterable[tuple[int, Tensor]]) -> Tensor:
    (count, total), *rest = sorted(terms, key=lambda term: term[0])
    total = total if count == 1 else count * total
    for count, term in rest:
        total = torch.add(total, term, alpha=count)
    return total


def _linear(jet: Jet, weight: Tensor, bias: Tensor | None = None) -> Jet:
    """One matrix product serves every channel that varies from point to point."""
    if not isinstance(jet, Jet) or isinstance(weight, Jet) or isinstance(bias, Jet):
        raise NoJetRule("a linear layer whose weights depend on the input")
    rows = jet.shape[:-1]
    varying = [c for c, part in jet.parts.items() if part.shape[:-1] == rows]
    parts = {
        channel: part.expand(*part.shape[:-1], jet.shape[-1]) @ weight.T
        for channel, part in jet.parts.items()
        if channel not in varying
    }
    if len(varying) == 1:
        parts[()] = jet.parts[()] @ weight.T
    else:
        stacked = torch.stack([jet.full(channel) for channel in varying]) @ weight.T
        parts.update(zip(varying, stacked.unbind(), strict=True))
    product = Jet(jet.channels, parts)
    return product if bias is None else product + bias


def _lifted(items: Sequence[Any]) -> tuple[list[Jet], list[Channel]]:
    """`items` as jets, and the channels in which any of them is not zero."""
    like = next(item for item in items if isinstance(item, Jet))
    jets = [
        item
        if isinstance(item, Jet)
        else Jet(like.channels, {(): torch.as_tensor(item, dtype=like.dtype, device=like.device)})
        for item in items
    ]
    return jets, [c for c in like.channels if any(c in jet.parts for jet in jets)]


def _joined(join: Callable[..., Tensor]) -> Callable[..., Jet]:
    def rule(items: Sequence[Any], *args: Any, **kwargs: Any) -> Jet:
        jets, channels = _lifted(items)
        parts = {c: join([jet.full(c) for jet in jets], *args, **kwargs) for c in channels}
        return Jet(jets[0].channels, parts)

    return rule


def _rearranged(linear: Callable[..., Any]) -> Callable[..., Any]:
    """The rule for a linear function that depends on the shape. It may give several tensors."""

    def rule(jet: Jet, *args: Any, **kwargs: Any) -> Any:
        parts = {channel: linear(jet.full(channel), *args, **kwargs) for channel in jet.parts}
        if isinstance(parts[()], Tensor):
            return Jet(jet.channels, parts)
        pieces = zip(*parts.values(), strict=True)
        return tuple(Jet(jet.channels, dict(zip(parts, piece, strict=True))) for piece in pieces)

    return rule


def _where(test: Tensor, a: Any, b: Any) -> Jet:
    (yes, no), channels = _lifted([a, b])
    return Jet(yes.channels, {c: torch.where(test, yes.full(c), no.full(c)) for c in channels})


def _atan2(a: Any, b: Any) -> Jet:
    """The angle at the point itself, plus the small turn away from it."""
    (y, x), _ = _lifted([a, b])
    y0, x0 = y.parts[()], x.parts[()]
    turn = (y * x0 - x * y0) / (x * x0 + y * y0)
    return turn.compose(elementary.TOWERS["atan"]) + torch.atan2(y0, x0)


def _elementwise(name: str) -> Callable[..., Jet]:
    usual = {"softplus": (1, 20), "gelu": ("none",), "silu": (False,)}.get(name, ())

    def rule(jet: Jet, *args: Any, **kwargs: Any) -> Jet:
        if (options := (*args, *kwargs.values())) != usual[: len(options)]:
            raise NoJetRule(f"{name} with {options}")
        return jet.compose(elementary.TOWERS[name])

    return rule


def _binary(forward: str, reflected: str) -> Callable[..., Jet]:
    def rule(a: Any, b: Any, **options: Any) -> Jet:
        jet, name, other = (a, forward, b) if isinstance(a, Jet) else (b, reflected, a)
        if options or not hasattr(jet, name):
            raise NoJetRule(name)
        result: Jet = getattr(jet, name)(other)
        return result

    return rule


_REARRANGING = (
    "reshape view flatten squeeze unsqueeze unbind split chunk sum mean to clone contiguous"
)
_RULES: dict[str, Callable[..., Any]] = {
    "linear": _linear,
    "where": _where,
    "atan2": _atan2,
    "neg": operator.neg,
    "div": _binary("__truediv__", "__rtruediv__"),
    **{n: _binary(f"__{n}__", f"__r{n}__") for n in ("add", "sub", "mul", "pow", "matmul")},
    **{name: _joined(getattr(torch, name)) for name in ("cat", "concat", "stack", "hstack")},
    **{name: _rearranged(getattr(Tensor, name)) for name in _REARRANGING.split()},
    **{name: _elementwise(name) for name in elementary.TOWERS},
}


def _rule(name: str) -> Callable[..., Any]:
    if name not in _RULES:
        raise NoJetRule(name)
    return _RULES[name]
