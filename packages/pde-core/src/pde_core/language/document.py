"""The problem file as a TOML document: its keys, overrides and recipes."""

import copy
import itertools
import re
import tomllib
import unicodedata
from collections.abc import Callable, Mapping
from typing import Any

from pde_core.errors import ProblemError, located, refuse_unknown, suggestion
from pde_core.language.syntax import part_names

MAX_CHARACTERS = 200_000
METHOD_TABLES = ("network", "correction", "training", "simulate", "hybrid")
TABLES = (
    *("definitions", "domain", "shapes", "conditions", "exact", "unknowns", "data", "tables"),
    *("parameters", "quantities", "random", "eigen", "recipes", *METHOD_TABLES),
)
VALUES = ("title", "fields", "complex", "equations", "tolerance", "units", "show", "constraints")
UNIT_SYSTEMS = ("SI", "as written")
_GREEK_KEY = re.compile(r"^([ \t]*)(?=\w{0,64}[^\x00-\x7f])(\w+)(?=[ \t]*=)", re.MULTILINE)
"""TOML wants quotes around a key such as ν, which nobody expects."""
_PASTED = re.compile("[\u00a0\u2002-\u200b\u202f\u2013\u2212\u2018\u2019\u201c-\u201e]")
"""The spaces, dashes and quotes that a word processor or a web page puts in."""
_BARE_TEXT = re.compile(r"""\w+\s*=[^"']*(?:[*/^(]|(?<![\d.])[^\W\d])[^"']*""")
_BARE_PLACE = re.compile(r"\w+[, ]+\w")
_LONGEST_LINE = 80


def read_document(text: str, overrides: Mapping[str, str]) -> dict[str, Any]:
    return settled(parse_document(text), overrides)


def parse_document(text: str) -> dict[str, Any]:
    if len(text) > MAX_CHARACTERS:
        raise ProblemError(f"the file is over the limit of {MAX_CHARACTERS} characters")
    if not (text := text.removeprefix("\ufeff")).strip():
        raise ProblemError("the file is empty")
    try:
        return tomllib.loads(_GREEK_KEY.sub(r'\1"\2"', text))
    except (ValueError, RecursionError) as error:
        raise ProblemError(f"not valid TOML: {error}{_on_line(text, str(error))}") from None


def _on_line(text: str, error: str) -> str:
    """The line that a TOML `error` points to, and its usual faults."""
    if not (number := re.search(r"at line (\d+)", error)):
        return ""
    line = text.split("\n")[int(number[1]) - 1].strip(" \t\r")
    hint = ""
    if pasted := _PASTED.search(line):
        hint = f" It has a {unicodedata.name(pasted[0]).lower()}; retype that as a plain character."
    elif _BARE_TEXT.fullmatch(line.partition("#")[0]) and "overwrite" not in error:
        hint = " An expression or a name needs quotes around it."
    elif _BARE_PLACE.match(line):
        hint = " A key with spaces or commas needs quotes around it."
    return f", in {line[:_LONGEST_LINE]!r}.{hint}"


def settled(stated: Mapping[str, Any], overrides: Mapping[str, str]) -> dict[str, Any]:
    """A copy with `overrides` applied, and its chosen recipe merged under its own settings."""
    document = copy.deepcopy(dict(stated))
    _check_keys(document, (*VALUES, *TABLES))
    for key, value in overrides.items():
        _override(document, key.strip(), value.strip())
    _check_keys(document, (*VALUES, *TABLES))
    if document.get("units", "SI") not in UNIT_SYSTEMS:
        raise ProblemError('units: write "SI", to convert the units in CSV files, or "as written"')
    _merge_recipe(document)
    return document


def laid_over(values: Mapping[str, Any], keys: Mapping[str, Any]) -> dict[str, Any]:
    """`keys` add to the tables of `values`, and replace anything else, the data included."""
    both = [key for key in keys if isinstance(keys[key], Mapping) and key != "data"]
    added = {
        key: {**values[key], **keys[key]} for key in both if isinstance(values.get(key), Mapping)
    }
    return {**values, **keys, **added}


def listed_fields(document: Mapping[str, Any]) -> list[Any]:
    """The names of the real fields, before anything is checked. A complex one has two."""
    fields, split = (document.get(key, []) for key in ("fields", "complex"))
    fields, split = (each if isinstance(each, list) else [each] for each in (fields, split))
    return [part for name in fields for part in (part_names(name) if name in split else [name])]


def _check_keys(document: Mapping[str, Any], known: tuple[str, ...]) -> None:
    refuse_unknown(document, known)
    for key, value in document.items():
        if key in TABLES and not isinstance(value, dict):
            raise ProblemError(f"'{key}' must be a table, written [{key}]")


def _override(document: dict[str, Any], key: str, text: str) -> None:
    try:
        value = tomllib.loads(f"value = {text}")["value"]
    except (ValueError, RecursionError):
        value = text
    *path, last = key.split(".")
    if not path and key in document.get("parameters", {}):
        del document["parameters"][key]
        path = ["parameters" if isinstance(value, list) else "definitions"]
    if path == ["parameters"]:
        document.get("definitions", {}).pop(last, None)
    if not path:
        tables = [document.get(table, {}) for table in ("definitions", "unknowns", "parameters")]
        owners = [table for table in ("definitions", "unknowns") if key in document.get(table, {})]
        if not owners and key not in VALUES:
            known = [*itertools.chain(*tables), "tolerance"]
            raise ProblemError(
                f"--set {key}: there is no such definition. {suggestion(key, known)}"
                " A setting is named with its table, as in training.steps."
            )
        path = owners[:1]
    table = document
    for part in path:
        table = table.setdefault(part, {})
        if not isinstance(table, dict):
            raise ProblemError(f"--set {key}: '{part}' is not a table")
    table[last] = value


def _merge_recipe(document: dict[str, Any]) -> None:
    name = document.get("training", {}).pop("recipe", "none")
    recipes = {"none": {}, **document.get("recipes", {})}
    if not isinstance(name, str) or not isinstance(recipes.get(name), dict):
        raise ProblemError(
            f"training.recipe: the file has no [recipes.{name}]. {suggestion(str(name), recipes)}"
        )
    _check_keys(recipes[name], METHOD_TABLES)
    for table, settings in recipes[name].items():
        document[table] = _merged(copy.deepcopy(settings), document.get(table, {}))


def _merged(under: dict[str, Any], over: Mapping[str, Any]) -> dict[str, Any]:
    for key, value in over.items():
        nested = isinstance(value, dict) and isinstance(under.get(key), dict)
        under[key] = _merged(under[key], value) if nested else value
    return under


def texts_of(value: object, key: str) -> list[str]:
    texts: list[Any] = value if isinstance(value, list) else [value]
    if not texts or not all(isinstance(text, str) for text in texts):
        raise ProblemError(f"{key}: give a text in quotes, or a list of them")
    return texts


def read_entries(
    document: Mapping[str, Any], table: str, read: Callable[[str, Any], Any]
) -> dict[str, Any]:
    entries = {}
    for name, value in document.get(table, {}).items():
        with located(f"{table}.{name}"):
            entries[name] = read(name, value)
    return entries
