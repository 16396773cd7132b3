"""Settings tables as frozen attrs classes: each default and its meaning are written once."""

import json
import math
import types
import typing
from collections.abc import Callable, Mapping
from contextlib import suppress
from typing import Any, Literal, TypeVar

import attrs
import cattrs
import torch

from pde_core.errors import ProblemError, located, suggestion

T = TypeVar("T")
Validator = Callable[[Any, "attrs.Attribute[Any]", Any], Any]
_KINDS = {int: "a whole number", float: "a finite number", str: "text", bool: "true or false"}
_KINDS |= {tuple: "a list", dict: "a table"}
_NESTED: tuple[Any, ...] = (tuple, dict)


def setting(default: T, meaning: str, validator: Validator | None = None) -> T:
    """A documented field. A default of None means "derived from the problem"."""
    check: Any = attrs.validators.optional(validator) if validator else None
    return attrs.field(default=default, validator=check, metadata={"meaning": meaning})


def between(low: float, high: float = math.inf, *, exclusive: bool = False) -> Validator:
    """A number, or every number of a list or table, lies in this range."""

    def check(_: object, field: "attrs.Attribute[Any]", value: Any) -> None:
        values = value.values() if isinstance(value, Mapping) else value
        for item in values if isinstance(value, tuple | Mapping) else [value]:
            if not low <= item <= high or (exclusive and item == low):
                limit = f" and at most {high:g}" if high < math.inf else ""
                start = "above" if exclusive else "at least"
                raise ValueError(f"'{field.name}' must be {start} {low:g}{limit}, not {item}")

    return check


positive = between(0, exclusive=True)


def check_device(name: str, key: str) -> None:
    kind, _, index = name.partition(":")
    if name != "cpu" and not (kind == "cuda" and (index or "0").isdecimal()):
        raise ProblemError(f"{key}: {name!r} is neither cpu nor a CUDA device")
    if kind == "cuda" and int(index or 0) >= torch.cuda.device_count():
        raise ProblemError(f"{key}: there is no {name} here; use --device cpu")


def read_settings(cls: type[T], table: str, raw: Mapping[str, Any]) -> T:
    """Build `cls` from a TOML table. Nothing is coerced: 1.5 is no count, and "no" is no flag."""
    hints = typing.get_type_hints(cls)
    values = {}
    for key, value in raw.items():
        if key not in hints:
            raise ProblemError(f"unknown key '{table}.{key}'. {suggestion(key, hints)}")
        with located(f"{table}.{key}"):
            values[key] = _typed(value, hints[key])
    try:
        return cls(**values)
    except ValueError as error:
        raise ProblemError(f"[{table}]: {error.args[0]}") from None


def _typed(value: Any, hint: Any) -> Any:
    """Refuse a value of the wrong kind, which cattrs would coerce. Its items come back here."""
    kind = typing.get_origin(hint) or hint
    if kind in (types.UnionType, typing.Union):
        for option in (option for option in hint.__args__ if option is not types.NoneType):
            with suppress(ProblemError):
                return _typed(value, option)
        return _typed(value, hint.__args__[0])  # for its refusal
    if kind is Literal:
        if not isinstance(value, str) or value.lower() not in hint.__args__:
            raise ProblemError(f"{value!r} is not one of {', '.join(hint.__args__)}")
        return value.lower()
    number = type(value) in (int, float) and abs(value) < 1e308
    fits = {float: number, int: number and value % 1 == 0, tuple: isinstance(value, list | tuple)}
    if not fits.get(kind, isinstance(value, kind)):
        raise ProblemError(f"{value!r} must be {_KINDS[kind]}")
    return _CONVERTER.structure(value, hint) if kind in _NESTED else kind(value)


_CONVERTER = cattrs.BaseConverter(detailed_validation=False)
_CONVERTER.register_structure_hook_func(lambda h: typing.get_origin(h) not in _NESTED, _typed)
for _kind in (int, float, str):  # their own hooks come before any test
    _CONVERTER.register_structure_hook(_kind, _typed)


def filled(settings: T, **defaults: Any) -> T:
    """`settings`, with these values for the keys that the user left out."""
    given: Any = settings
    left_open = {key: value for key, value in defaults.items() if getattr(given, key) is None}
    whole: T = attrs.evolve(given, **left_open)
    return whole


def as_table(settings: Any) -> dict[str, Any]:
    """The TOML table that `read_settings` turns back into `settings`."""
    table = attrs.asdict(settings, filter=lambda _, value: value is not None)
    return dict(json.loads(json.dumps(table)))


def reference(cls: type[Any]) -> str:
    """A Markdown table of the keys, defaults and meanings of a settings class."""
    rows = ["| Key | Default | Meaning |", "|---|---|---|"]
    for field in attrs.fields(cls):
        default = "derived" if field.default is None else f"`{json.dumps(field.default)}`"
        rows.append(f"| `{field.name}` | {default} | {field.metadata['meaning']} |")
    return "\n".join(rows)
