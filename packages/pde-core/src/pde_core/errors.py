"""The two ways in which a run can go wrong: bad input, and divergence."""

import difflib
from collections.abc import Collection, Iterable, Iterator
from contextlib import contextmanager

_TELLING = 3
"""Shorter names all resemble each other, so there only the case of letters may differ."""
_ALIKE = 0.75
"""The least share of their letters that two names have in common: three of four."""


class ProblemError(ValueError):
    """The input is wrong. The message names the key, the cause and the fix."""


class Diverged(ArithmeticError):
    """A step gave non-finite numbers. It was rejected, so the run holds its last good state."""


def nearest(name: str, known: Iterable[str]) -> str | None:
    """The one known name that `name` may be a slip for, an abbreviation of, or the long form of.

    >>> [nearest(name, ["viscosity", "lap", "Re"]) for name in ("viscocity", "laplace", "re")]
    ['viscosity', 'lap', 'Re']
    >>> nearest("i", ["pi"]), nearest("psi", ["pi"]), nearest("z_min", ["x_min", "y_min"])
    (None, None, None)
    """
    likeness = {other: _likeness(name.lower(), other.lower()) for other in known}
    best = [other for other in likeness if likeness[other] == max(_ALIKE, *likeness.values())]
    return best[0] if len(best) == 1 else None


def _likeness(one: str, other: str) -> float:
    short, long = sorted((one, other), key=len)
    if len(short) < _TELLING:
        return float(one == other)
    ratio = difflib.SequenceMatcher(None, one, other).ratio()
    return max(ratio, _ALIKE) if long.startswith(short) or sorted(one) == sorted(other) else ratio


def suggestion(name: str, known: Iterable[str]) -> str:
    """A sentence that offers the known name nearest to `name`, or else lists the known ones."""
    names = list(dict.fromkeys(known))
    if meant := nearest(name, names):
        return f"Did you mean '{meant}'?"
    return f"Known: {', '.join(names[:24]) or 'none'}."


def refuse_unknown(keys: Iterable[str], known: Collection[str]) -> None:
    for key in keys:
        if key not in known:
            raise ProblemError(f"unknown key '{key}'. {suggestion(key, known)}")


@contextmanager
def located(key: str) -> Iterator[None]:
    """Put `key` in front of the message of a `ProblemError` raised inside."""
    try:
        yield
    except ProblemError as error:
        raise ProblemError(f"{key}: {error}") from None
