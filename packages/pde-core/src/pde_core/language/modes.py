"""A file with `[eigen]`, written out once for each mode: `w` becomes `w_1`, `w_2` and so on.

So do the eigenvalue, and every definition and quantity that depends on either.
"""

import re
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

from pde_core.errors import ProblemError
from pde_core.language.document import listed_fields
from pde_core.language.syntax import NAME

_VALUE_NAME = re.compile(rf"(?<![\w.])(?>{NAME.pattern})(?!\s*\()")
"""A name that is no exponent of a number, and no function."""

_NAMING = ("definitions", "tables", "quantities")
_NOT_FORMULAS = ("at", "over")


def of_mode(name: str, number: int) -> str:
    """The name that a field, or anything that depends on one, has in a mode. They count from 1."""
    return f"{name}_{number}"


def with_modes(document: Mapping[str, Any], value: str, count: int, guess: float) -> dict[str, Any]:
    """`document` for `count` modes at once, whose eigenvalues are unknowns."""
    numbers, fields = range(1, count + 1), listed_fields(document)
    own = {value, *fields, *(name for table in _NAMING for name in document.get(table, {}))}
    modal = _dependents(document, {value, *fields}, own)
    for name in sorted(modal):
        if taken := own & {of_mode(name, number) for number in numbers}:
            raise ProblemError(f"'{min(taken)}' is kept for '{name}' in a mode; rename it")

    def in_mode(entry: Any, number: int) -> Any:
        def renamed(match: re.Match[str]) -> str:
            stem = _stem(match[0], own)
            return of_mode(stem, number) + match[0][len(stem) :] if stem in modal else match[0]

        if isinstance(entry, Mapping):
            return {k: v if k in _NOT_FORMULAS else in_mode(v, number) for k, v in entry.items()}
        if isinstance(entry, list):
            return [in_mode(each, number) for each in entry]
        return _VALUE_NAME.sub(renamed, entry) if isinstance(entry, str) else entry

    def repeated(texts: Any) -> list[Any]:
        listed = texts if isinstance(texts, list) else [texts]
        return [in_mode(text, number) for number in numbers for text in listed]

    def entries(table: str) -> Iterator[tuple[str, Any]]:
        for name, entry in document.get(table, {}).items():
            if name in modal:
                yield from ((of_mode(name, number), in_mode(entry, number)) for number in numbers)
            else:
                yield name, entry

    lists = {key: repeated(document[key]) for key in ("fields", "equations")}
    if "show" in document:
        lists["show"] = list(dict.fromkeys(repeated(document["show"])))
    return {
        **document,
        **lists,
        **{table: dict(entries(table)) for table in ("definitions", "quantities")},
        "conditions": {k: repeated(v) for k, v in document.get("conditions", {}).items()},
        "unknowns": {of_mode(value, number): guess for number in numbers},
    }


def _dependents(document: Mapping[str, Any], names: set[str], own: set[str]) -> set[str]:
    """`names`, and the definitions and quantities that hold any of them, at any remove."""
    entries = (entry for table in _NAMING for entry in document.get(table, {}).items())
    holds = [(name, {_stem(each, own) for each in _names_in(entry)}) for name, entry in entries]
    while more := {name for name, held in holds if held & names} - names:
        names = names | more
    return names


def _names_in(entry: Any) -> Iterable[str]:
    if isinstance(entry, Mapping):
        entry = [value for key, value in entry.items() if key not in _NOT_FORMULAS]
    if isinstance(entry, list):
        return [name for each in entry for name in _names_in(each)]
    return _VALUE_NAME.findall(entry) if isinstance(entry, str) else ()


def _stem(name: str, own: set[str]) -> str:
    """What `name` is a derivative of, or else itself. `w_2` is a mode's, and no derivative."""
    stem, _, axes = name.rpartition("_")
    return stem if name not in own and stem in own and not axes.isdecimal() else name
