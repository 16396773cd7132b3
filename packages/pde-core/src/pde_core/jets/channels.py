"""Which derivatives a jet carries, and the combinatorics of the chain and product rules."""

import functools
import itertools
from collections import Counter
from collections.abc import Iterable, Iterator
from typing import TypeAlias

import attrs


@attrs.frozen
class Laplacian:
    """The sum of the second derivatives along these input columns, carried as one channel."""

    columns: tuple[int, ...]


Channel: TypeAlias = tuple[int, ...] | Laplacian
"""A derivative, as the sorted input columns that it is taken along. `()` is the value."""


def closure(wanted: Iterable[Channel]) -> tuple[Channel, ...]:
    """`wanted` and every lower derivative that is needed to carry them, lowest first."""
    needed: set[Channel] = {()}
    for channel in wanted:
        needed.update(left for _, left, _ in product_rule(channel))
    return tuple(sorted(needed, key=lambda channel: (order(channel), repr(channel))))


def order(channel: Channel) -> int:
    return 2 if isinstance(channel, Laplacian) else len(channel)


@functools.cache
def product_rule(channel: Channel) -> list[tuple[int, Channel, Channel]]:
    """Leibniz: (ab)[channel] is the sum of count · a[left] · b[right]."""
    if isinstance(channel, Laplacian):
        return [(1, channel, ()), (1, (), channel), *((2, (c,), (c,)) for c in channel.columns)]
    splits = Counter(
        tuple(
            tuple(column for column, side in zip(channel, sides, strict=True) if side == half)
            for half in (0, 1)
        )
        for sides in itertools.product((0, 1), repeat=len(channel))
    )
    return [(count, left, right) for (left, right), count in splits.items()]


@functools.cache
def chain_rule(channel: Channel) -> list[tuple[int, tuple[Channel, ...]]]:
    """Faà di Bruno: f(z)[channel] is the sum of count · f⁽ᵏ⁾(z) · Π z[part], over k parts."""
    if isinstance(channel, Laplacian):
        return [(1, (channel,)), *((1, ((c,), (c,))) for c in channel.columns)]
    counts = Counter(tuple(sorted(parts)) for parts in _partitions(channel))
    return [(count, parts) for parts, count in counts.items()]


def _partitions(columns: tuple[int, ...]) -> Iterator[list[tuple[int, ...]]]:
    if not columns:
        yield []
        return
    for parts in _partitions(columns[1:]):
        yield [columns[:1], *parts]
        for index, part in enumerate(parts):
            yield [*parts[:index], columns[:1] + part, *parts[index + 1 :]]
