"""Keys that stand under the wrong header. In TOML a key belongs to the last header above it."""

import re
from collections.abc import Collection, Iterator, Mapping
from typing import Any

from pde_core.axes import OPTIONS
from pde_core.language.document import METHOD_TABLES, TABLES, VALUES

_HOMES = {
    **dict.fromkeys(VALUES, ""),
    **dict.fromkeys(OPTIONS, "domain"),
    **dict.fromkeys(("initial", "final", "boundary"), "conditions"),
}


def slipped_keys(document: Mapping[str, Any], tables: Collection[str] = TABLES) -> list[str]:
    """A sentence for each in `tables`. A name that some expression uses is the user's own."""
    texts = _texts({key: document[key] for key in document if key != "title"})
    used = set(re.findall(r"\w+", " ".join(texts)))
    said = []
    for table in tables:
        for header, key, value in _entries(table, document.get(table, {})):
            is_arithmetic = header == "quantities" and isinstance(value, str)
            is_own = key in used or is_arithmetic or _is_setting(header, key)
            if _HOMES.get(key, header) != header and not is_own:
                home = f"under [{_HOMES[key]}]" if _HOMES[key] else "above the first [header]"
                said.append(f"{header}.{key}: it has no effect under [{header}]. Move it {home}.")
    return said


def _is_setting(header: str, key: str) -> bool:
    """Methods have keys of the same names: `network.periodic`, and `initial` among the weights."""
    of_method = header.partition(".")[0] in (*METHOD_TABLES, "recipes")
    return of_method and (key not in VALUES or header.endswith(".weights"))


def _entries(header: str, table: Mapping[str, Any]) -> Iterator[tuple[str, str, object]]:
    for key, value in table.items():
        if isinstance(value, Mapping):
            yield from _entries(f"{header}.{key}", value)
        else:
            yield header, key, value


def _texts(value: object) -> Iterator[str]:
    """Also the keys of conditions, whose tests are expressions."""
    if isinstance(value, str):
        yield value
    elif isinstance(value, Mapping):
        yield from (key for key in value if " " in key)
        yield from _texts([*value.values()])
    elif isinstance(value, list):
        for each in value:
            yield from _texts(each)
