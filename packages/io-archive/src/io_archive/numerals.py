"""Numbers as spreadsheets write them, with a decimal point or a decimal comma."""

import re
from collections.abc import Iterable

_SIGNS = str.maketrans({"−": "-", "–": "-", "D": "e", "d": "e", "E": "e"})
_SPACERS = " '’\u00a0\u202f"


def _numeral(mark: str, grouper: str) -> re.Pattern[str]:
    grouped = rf"[1-9]\d{{0,2}}(?:[{grouper}{_SPACERS}]\d{{3}})+"
    return re.compile(rf"[+-]?(?:(?:{grouped}|\d+)(?:[{mark}]\d*)?|[{mark}]\d+)(?:e[+-]?\d+)?")


_NUMERALS = {".": _numeral(".", ","), ",": _numeral(",", ".")}
_PLAIN = {
    ".": str.maketrans("", "", "," + _SPACERS),
    ",": str.maketrans(",", ".", "." + _SPACERS),
}


def marks(cell: str) -> str:
    """The decimal marks with which `cell` is a number: none for text, and both for 12 or 1,234."""
    cell = cell.translate(_SIGNS)
    return "".join(mark for mark, numeral in _NUMERALS.items() if numeral.fullmatch(cell))


def proven_marks(cells: Iterable[str]) -> set[str]:
    """The decimal marks that some cell cannot be read without."""
    return {found for found in map(marks, cells) if len(found) == 1}


def value(cell: str, mark: str) -> float | None:
    """`cell` read with the decimal `mark`, or None if it is no such number."""
    cell = cell.translate(_SIGNS)
    return float(cell.translate(_PLAIN[mark])) if _NUMERALS[mark].fullmatch(cell) else None
