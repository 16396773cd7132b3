"""The one reader and writer of CSV."""

import csv
import io
import math
import re
from collections.abc import Collection, Iterable, Sequence

import numpy as np
import orjson

from io_archive import numerals
from io_archive.errors import FormatError
from io_archive.layout import Layout, Row, column_names, find_layout, is_remark, is_units, rows


def read_csv(
    data: bytes, names: Collection[str] = (), gaps: Collection[str] = ()
) -> dict[str, np.ndarray]:
    """The columns of numbers, by header and in order, as float64 arrays.

    A header that differs from one of `names` only in case takes that name, and such a column must
    have a number in every row. Any other column that does not is left out, unless the file
    would then have fewer than two. Without a header the columns are `column 1`, `column 2`, ...
    All values are finite, but for the empty cells of the names in `gaps`, which are NaN.
    """
    return read_csv_with_units(data, names, gaps)[0]


def read_csv_with_units(
    data: bytes, names: Collection[str] = (), gaps: Collection[str] = ()
) -> tuple[dict[str, np.ndarray], dict[str, str]]:
    """What `read_csv` gives, and the unit that the file states for each column that has one."""
    lines = text_lines(data)
    layout = find_layout(lines, names)
    header = [_known_name(title, names, layout.header) for title in layout.header]
    wanted, sparse = ([name in chosen for name in header] for chosen in (names, gaps))
    columns = _plain_columns(lines, layout, wanted) or _columns(lines, layout, sparse)
    table: dict[str, np.ndarray] = {}
    faults = []
    for name, column in zip(header, columns):
        if name in names and name in table:
            raise FormatError(f"two columns are named '{name}'. Rename or remove one.")
        if isinstance(column, str):
            faults.append(FormatError(f"column '{name}', {column}"))
            if name in names:
                raise faults[-1]
        elif name and not np.isnan(column).all():
            table.setdefault(name, column)
    if faults and len(table) < min(2, len(names) or 2):
        raise faults[0]
    # COMSOL states the unit of the coordinates above the header.
    lengths = re.findall(r"(?m)^\W+Length unit\W+(\w+)", "".join(lines[: layout.skipped]))
    units = {name: unit for unit in lengths for name in header if name.lower() in {*"xyzr"}}
    return table, units | {name: unit for name, unit in zip(header, layout.units) if unit}


def text_lines(data: bytes) -> list[str]:
    return io.TextIOWrapper(io.BytesIO(data), "utf-8-sig", "replace").readlines()


def _known_name(title: str, names: Collection[str], header: Sequence[str]) -> str:
    """An exact match comes first, since T and t may both be wanted."""
    near = [name for name in names if name.casefold() == title.casefold() and name not in header]
    return near[0] if title not in names and len(near) == 1 else title


def _plain_columns(lines: list[str], layout: Layout, wanted: list[bool]) -> list[np.ndarray | str]:
    """A regular table at the speed of C, or no columns if it needs a closer look."""
    line, first = next(rows(lines, layout.delimiter, layout.skipped))
    body: Iterable[str] = lines[layout.skipped :]
    if layout.delimiter == ";":
        # A point may group thousands here, so it is made unreadable.
        body = (text.replace(".", "?").replace(",", ".") for text in body)
    numeric = [needed or bool(numerals.marks(cell)) for needed, cell in zip(wanted, first)]
    if len(first) != len(wanted) or is_remark(first):
        return []
    types = [("", "f8" if number else "U1") for number in numeric]
    try:
        values = np.loadtxt(body, types, None, layout.delimiter, ndmin=1, quotechar='"')
    except ValueError:
        return []
    columns = [
        values[f"f{index}"].copy() if number else _fault(line, first[index])
        for index, number in enumerate(numeric)
    ]
    finite = all(isinstance(column, str) or np.isfinite(column).all() for column in columns)
    return columns if finite else []


def _columns(lines: list[str], layout: Layout, sparse: list[bool]) -> list[np.ndarray | str]:
    """Each column's numbers, or else its first fault."""
    body = _body(lines, layout)
    numbers = [line for line, _ in body]
    columns = [
        [cells[index] if index < len(cells) else "" for _, cells in body]
        for index in range(len(layout.header))
    ]
    proven = [numerals.proven_marks(column) for column in columns]
    in_file: set[str] = set().union(*proven)
    usual = "," if layout.delimiter == ";" else "."
    return [
        _column(numbers, column, own or in_file, usual, gaps)
        for column, own, gaps in zip(columns, proven, sparse)
    ]


def _body(lines: list[str], layout: Layout) -> list[Row]:
    width = len(layout.header)
    body = [
        (line, cells)
        for line, cells in rows(lines, layout.delimiter, layout.skipped)
        if not is_remark(cells)
        and (cells[0][:1].isdigit() or column_names(cells, layout.delimiter) != layout.header)
    ]
    while body and _is_footnote(body[-1], lines, width):
        body.pop()
    if body and width > 1 and is_units(body[0][1]):
        del body[0]
    if not body:
        raise FormatError("there are no rows of numbers under the header.")
    if not layout.delimiter and 2 < (longest := max(len(cells) for _, cells in body)) < width:
        raise FormatError(
            f"line {layout.skipped} has {width} names, but the rows have {longest} cells. "
            "Give each column a name of one word, or separate the cells with commas."
        )
    for line, cells in body:
        if len(cells) > width:
            raise FormatError(
                f"line {line} has {len(cells)} cells, but the table has {width} columns. "
                "If the numbers have decimal commas, separate the cells with semicolons."
            )
    return body


def _is_footnote(row: Row, lines: list[str], width: int) -> bool:
    """Words that do not fill a row, or that stand apart below a blank line."""
    line, cells = row
    words = cells[0][:1].isalpha() and not any(map(numerals.marks, cells))
    return words and (len(cells) < width or not lines[line - 2].strip(" \t\n,;"))


def _column(
    lines: list[int], cells: list[str], proven: set[str], usual: str, gaps: bool
) -> np.ndarray | str:
    mark = next(iter(proven)) if len(proven) == 1 else usual
    other = "," if mark == "." else "."
    values = np.full(len(cells), np.nan)
    for index, (line, cell) in enumerate(zip(lines, cells)):
        if gaps and not cell:
            continue
        number = numerals.value(cell, mark)
        if other in cell and len(proven) != 1 and numerals.marks(cell):
            return (
                f"line {line}: it is not clear whether the '{other}' in {cell!r} marks decimals or "
                "thousands. Save the file with one decimal mark and no thousands separators."
            )
        if number is None or not math.isfinite(number):
            return _fault(line, cell)
        values[index] = number
    return values


def _fault(line: int, cell: str) -> str:
    found = f"{cell[:40]!r} is not a finite number" if cell else "the cell is empty"
    return f"line {line}: {found}. Put a number there, or remove the row."


def csv_header(names: Sequence[str]) -> bytes:
    """One line. A name that a spreadsheet would take for a formula gets an apostrophe first."""
    line = io.StringIO()
    cells = ("'" + name if name.lstrip().startswith(tuple("=+-@")) else name for name in names)
    csv.writer(line, lineterminator="\n").writerow(cells)
    return line.getvalue().encode()


def csv_rows(values: np.ndarray) -> bytes:
    """Lines for `values` `(n, columns)`, each number in the fewest digits that read back exactly.

    Whole numbers have no fraction, and a value that is not finite is written `nan`.
    """
    if not len(values):
        return b""
    # A JSON matrix is CSV but for its brackets, and orjson prints ten times faster than NumPy.
    matrix = np.ascontiguousarray(values, dtype=np.float64)
    text = orjson.dumps(matrix, option=orjson.OPT_SERIALIZE_NUMPY)[2:-2].replace(b"],[", b"\n")
    return (text + b"\n").replace(b".0,", b",").replace(b".0\n", b"\n").replace(b"null", b"nan")
