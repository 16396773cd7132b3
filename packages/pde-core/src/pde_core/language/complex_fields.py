"""The key `complex`: each field and quantity that is complex becomes two real ones."""

from collections.abc import Mapping, Sequence
from typing import Any

import attrs
import sympy

from pde_core.errors import ProblemError, located, suggestion
from pde_core.language.expressions import Scope
from pde_core.language.syntax import part_names

_LINEAR, _ORDERED = ("value", "integral", "mean"), ("max", "min")


def read_complex(listed: object, fields: Sequence[str]) -> dict[str, tuple[str, str]]:
    """For each complex field, the names of its parts."""
    names = listed if isinstance(listed, list) else [listed]
    for name in names:
        if not isinstance(name, str):
            raise ProblemError(f'complex: list the complex fields, as in complex = ["{fields[0]}"]')
        if name not in fields:
            raise ProblemError(f"complex: '{name}' is not a field. {suggestion(name, fields)}")
    return {name: part_names(name) for name in fields if name in names}


def real_quantities(table: Mapping[str, Any], scope: Scope) -> dict[str, Any]:
    """`[quantities]`, with `re(name)` and `im(name)` in place of each that is complex."""
    if not scope.imaginary:
        return dict(table)
    found: dict[str, dict[str, Any]] = {}
    for name in sorted(table, key=lambda name: isinstance(table[name], str)):
        earlier = {each: sympy.Dummy(real=True) for parts in found.values() for each in parts}
        with located(f"quantities.{name}"):
            if isinstance(table[name], str):
                known = attrs.evolve(scope, symbols={**scope.symbols, **earlier})
                entries: list[Any] = _part_texts(table[name], known)
            else:
                entries = _measured(table[name], scope)
        found[name] = dict(zip(part_names(name) if entries[1:] else [name], entries, strict=True))
    return {each: entry for name in table for each, entry in found[name].items()}


def _measured(entry: object, scope: Scope) -> list[Any]:
    for kind in (*_LINEAR, *_ORDERED):
        if isinstance(entry, Mapping) and isinstance(entry.get(kind), str):
            texts = _part_texts(entry[kind], scope)
            if texts[1:] and kind in _ORDERED:
                raise ProblemError(
                    f"complex numbers have no {kind}; take that of abs({entry[kind]})"
                )
            return [{**entry, kind: text} for text in texts]
    return [entry]


def _part_texts(text: str, scope: Scope) -> list[str]:
    return [*part_names(text)] if scope.parts(text)[1:] else [text]
