"""The two ways in which a run can go wrong: bad input, and divergence."""

import difflib
from collections.abc import Collection, Iterable, Iterator
from contextlib import contextmanager


class ProblemError(ValueError):
    """The input is wrong. The message names the key, the cause and the fix."""


class Diverged(ArithmeticError):
    """A step gave non-finite numbers. It was rejected, so the run holds its last good state."""


def nearest(name: str, known: Iterable[str]) -> str | None:
    """The known name that `name` may be a slip for.

    Names of one or two letters are all alike, so there only the case may differ.

    >>> nearest("viscocity", ["viscosity"]), nearest("re", ["Re"]), nearest("i", ["pi"])
    ('viscosity', 'Re', None)
    """
    names = {other.lower(): other for other in known}
    if name.lower() in names:
        return names[name.lower()]
    long = (other for other in names if max(len(name), len(other)) > 2)
    found = difflib.get_close_matches(name.lower(), [*long], n=1)
    return names[found[0]] if found else None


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
