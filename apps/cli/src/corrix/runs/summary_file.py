"""`summary.json`, written, read and put into words. `corrix show` needs no more, and no torch."""

from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import orjson

from io_archive import write_file
from pde_core import ProblemError
from pde_core.verdict.digits import with_error

VERDICTS = ("trusted", "doubtful", "failed")
WITH_ERRORS = {
    "quantities": "quantity_errors",
    "unknowns": "standard_errors",
    "eigenvalues": "eigenvalue_errors",
}
_JSON = orjson.OPT_INDENT_2 | orjson.OPT_APPEND_NEWLINE | orjson.OPT_SERIALIZE_NUMPY
_SAID_FIRST = ("title", "method", "verdict", "reasons", "choices", "version")


def write_summary(path: Path, summary: Mapping[str, Any]) -> None:
    """A number that is not finite becomes null, since JSON has no other way to say it."""
    write_file(path, orjson.dumps(summary, option=_JSON))


def as_saved(summary: Mapping[str, Any]) -> dict[str, Any]:
    """What reading it back would give."""
    return dict(orjson.loads(orjson.dumps(summary, option=_JSON)))


def read_summary(path: Path) -> dict[str, Any]:
    try:
        summary = dict(orjson.loads(path.read_bytes()))
        return summary | {key: summary[key] for key in ("verdict", "reasons")}
    except (ValueError, TypeError, KeyError):
        raise ProblemError(
            f"{path}: it is damaged. Remove it; `corrix resume` writes it again."
        ) from None


def describe(summary: Mapping[str, Any]) -> list[str]:
    """The verdict, its reasons and the figures, as lines of text."""
    lines = [f"verdict: {summary['verdict']}", *(f"  {reason}" for reason in summary["reasons"])]
    return lines + [f"{name}: {value}" for name, value in figures(summary)]


def figures(summary: Mapping[str, Any]) -> Iterator[tuple[str, str]]:
    shown = dict(summary)
    for values, errors in WITH_ERRORS.items():
        if values in shown and errors in shown:
            bars = dict(shown.pop(errors))
            shown[values] = {
                name: _with_bar(value, bars.pop(name, None))
                for name, value in shown[values].items()
            }
            shown[errors] = {name: bar for name, bar in bars.items() if name not in shown[values]}
    for name, value in shown.items():
        if name not in _SAID_FIRST and value not in (None, {}, []):
            yield name, _in_words(value)


def _with_bar(value: Any, bar: Any) -> Any:
    if isinstance(value, list):
        return [*map(_with_bar, value, bar)]
    return None if value is None else with_error(value, bar)


def _in_words(value: Any) -> str:
    if isinstance(value, Mapping):
        return ", ".join(f"{name} = {_in_words(item)}" for name, item in value.items())
    if isinstance(value, list | tuple):
        return f"[{', '.join(map(_in_words, value))}]"
    return f"{value:.6g}" if isinstance(value, float) else str(value)
