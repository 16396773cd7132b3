"""The two ways in which a run can go wrong: bad input, and divergence."""

import difflib
from collections.abc import Collection, Iterable, Iterator
from contextlib import contextmanager


class ProblemError(ValueError):
    """The input is wrong. The message names the key, the cause and the fix."""


class Diverged(ArithmeticError):
    """A step gave non-finite numbers. It was rejected, so the run holds its last good state."""


def suggestion(name: str, known: Iterable[str]) -> str:
    """A sentence that offers the known name nearest to `name`, or else lists the known ones."""
    names = {other.lower(): other for other in known}
    if nearest := difflib.get_close_matches(name.lower(), names, n=1):
        return f"Did you mean '{names[nearest[0]]}'?"
    return f"Known: {', '.join(list(names.values())[:24]) or 'none'}."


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
