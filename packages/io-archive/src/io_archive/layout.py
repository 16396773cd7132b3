"""Where the table is in a CSV file: its delimiter, its header and its first row."""

import csv
import re
from collections.abc import Collection, Iterator, Sequence
from itertools import islice

import attrs

from io_archive.errors import FormatError
from io_archive.numerals import marks

_DELIMITERS = ("\t", ";", ",", "|", None)
_LINES_SEARCHED = 200
_TITLE = re.compile(
    r"((?i:re|im)\(\w+\)|.*?)\s*(?:\[([^\[\]]*)\]|\(((?:[^()]|\([^()]*\))*)\))?(?:\s*@.*=.*)?", re.S
)
"""A name, its unit, and the time that COMSOL adds, as in `T (K) @ t=0`. `re(psi)` has no unit."""
_PLAIN_BRACKETS = str.maketrans("（）［］", "()[]")
_BETWEEN_TITLES = re.compile(r"(?<![@,])\t(?![(\[@]|[^(\[]*[)\]])")
COMMENT_MARK = re.compile(r"^(?:[#%!$*]|//)+ *")
# A spreadsheet's #N/A and #DIV/0! are bad values, not comments.
_COMMENT = re.compile(r"#(?![A-Z/0]{3,}[!?]?$)|%|!|//")

Row = tuple[int, list[str]]
"""A line number, from 1, and the cells of that line."""


@attrs.frozen
class Layout:
    delimiter: str | None
    """None stands for any run of blanks."""
    header: tuple[str, ...]
    skipped: int
    """The number of lines above the first row."""
    units: tuple[str, ...] = ()


def rows(lines: Sequence[str], delimiter: str | None, skipped: int = 0) -> Iterator[Row]:
    """The rows that are not blank, without padding and without empty cells at the end."""
    rest = islice(lines, skipped, None)
    reader = csv.reader(rest, delimiter=delimiter or " ", skipinitialspace=True)
    try:
        for row in reader:
            cells = list(map(str.strip, row if delimiter else _split_on_tabs(row)))
            while cells and not cells[-1]:
                cells.pop()
            if cells:
                yield skipped + reader.line_num, cells
    except csv.Error as error:
        raise FormatError(f"line {skipped + reader.line_num}: {error}") from None


def _split_on_tabs(row: list[str]) -> list[str]:
    return [part for cell in row for part in cell.split("\t") if part]


def is_remark(cells: list[str]) -> bool:
    return bool(_COMMENT.match(cells[0]))


def is_units(cells: list[str]) -> bool:
    """Whether a row could be `m, [K], 1/s`: no cell even starts like a number."""
    return not any(re.match(r"[-+−.,]*\d(?!/)", cell) for cell in cells)


def _titles(cells: list[str], delimiter: str | None) -> list[tuple[str, str]]:
    """Each column's name and unit, without a comment mark in front."""
    cells = [COMMENT_MARK.sub("", cells[0]), *cells[1:]]
    cells = [cell.translate(_PLAIN_BRACKETS) for cell in cells]
    cells = cells if delimiter else _BETWEEN_TITLES.split("\t".join(cells).strip())
    matches = filter(None, map(_TITLE.fullmatch, cells))
    return [(m[1].strip("# "), " ".join((m[2] or m[3] or "").split())) for m in matches]


def column_names(cells: list[str], delimiter: str | None) -> tuple[str, ...]:
    return tuple(name for name, _ in _titles(cells, delimiter))


def _units(header: list[str], below: list[str], delimiter: str | None) -> tuple[str, ...]:
    """Those in the header, or else in the row below it."""
    units = [unit for _, unit in _titles(header, delimiter)]
    if any(units) or not is_units(below):
        return tuple(units)
    below = below if delimiter else below[-len(units) :]
    return tuple(re.sub(r"^[#% ]*[\[(](.*)[\])]$|^[#%] *(?=.)", r"\1", cell) for cell in below)


def find_layout(lines: Sequence[str], names: Collection[str]) -> Layout:
    """The reading that finds the most of `names`, and then the most numbers under a header."""
    known = {name.casefold() for name in names}
    readings = [
        reading
        for delimiter in _DELIMITERS
        for reading in _readings(list(rows(lines[:_LINES_SEARCHED], delimiter)), delimiter, known)
    ]
    if not readings:
        raise FormatError(
            "there are no rows of numbers. Save the table as CSV in UTF-8, with the names of the "
            "columns in one line and the numbers under them."
        )
    return max(readings, key=lambda reading: reading[0])[1]


def _readings(
    sample: list[Row], delimiter: str | None, known: set[str]
) -> Iterator[tuple[tuple[int, ...], Layout]]:
    """Each row of text above the numbers as the header, and then no header, with their merits."""
    numeric = [[bool(marks(cell)) for cell in cells] for _, cells in sample]
    for index, (line, cells) in enumerate(sample):
        if all(numeric[index]):
            header = tuple(f"column {number + 1}" for number in range(len(cells)))
            found = _numbers_under(header, numeric[index:])
            yield (0, found, False), Layout(delimiter, header, line - 1)
            return
        header = column_names(cells, delimiter)
        matches = len(known & {name.casefold() for name in header})
        if (matches or not any(numeric[index])) and any(map(any, numeric[index + 1 :])):
            found = _numbers_under(header, numeric[index + 1 :])
            units = _units(cells, sample[index + 1][1], delimiter)
            yield (matches, found, True, line), Layout(delimiter, header, line, units)


def _numbers_under(header: Sequence[str], numeric: list[list[bool]]) -> int:
    fitting = (row for row in numeric if len(row) <= len(header))
    return sum(bool(name) and number for row in fitting for name, number in zip(header, row))
