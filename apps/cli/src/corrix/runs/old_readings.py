"""The inputs of a run of archive version 2, rewritten so that they still read as they did."""

import re
from typing import Any

import numpy as np

from corrix.runs.csv_files import names_in
from io_archive.layout import find_layout, rows
from io_archive.tables import csv_header, csv_rows, read_csv, text_lines
from pde_core.geometry.outlines import is_lednicer

_OLD_UNIT = re.compile(r"\[[^\[\]]*\]$|\([^()]*\)$")
_NEW_COMMENT_MARK = re.compile(r'^([ \t"]*#* *)[%!$*/]')


def keep_old_readings(content: dict[str, Any], document: dict[str, Any]) -> None:
    """Units were dropped, tables were plain splines with constant ends, overlaps were voids."""
    files, shapes = content["source"]["files"], document.get("shapes", {}).values()
    document["units"] = "as written"
    for name, file in document.get("tables", {}).items():
        document["tables"][name] = {"file": file, "beyond": "constant", "overshoot": True}
    solids = [shape for shape in shapes if "stl" in shape]
    for shape in solids:
        shape["overlap"] = "void"
    for file in files.keys() - {shape["stl"] for shape in solids}:
        files[file] = _with_old_header(files[file], names_in(document, file))
        if any(shape.get("polygon") == file for shape in shapes):
            files[file] = _as_plain_corners(files[file], names_in(document, file))


def _with_old_header(data: bytes, names: set[str]) -> bytes:
    """Only `#` marked a comment, and between blanks each word but a unit named a column."""
    original = text_lines(data)
    lines = [_NEW_COMMENT_MARK.sub(r"\1_", line) for line in original]
    layout = find_layout(lines, names)
    if layout.header[0] != "column 1":
        (_, cells), *body = rows(lines, layout.delimiter, layout.skipped - 1)
        header = [_OLD_UNIT.sub("", cell).strip("# ") for cell in cells]
        if not layout.delimiter:
            header = list(filter(None, header))[: max(len(row) for _, row in body)]
        if tuple(header) != layout.header:
            words = (re.sub(r"\W", "_", name) for name in header)
            lines[layout.skipped - 1] = (layout.delimiter or " ").join(words) + "\n"
    return data if lines == original else "".join(lines).encode()


def _as_plain_corners(data: bytes, names: set[str]) -> bytes:
    """The counts of a Lednicer file were a corner. They stay one if they no longer add up."""
    columns = read_csv(data, names)
    corners = np.column_stack([columns[n] for n in ("xy" if {*"xy"} <= {*columns} else columns)])
    if not is_lednicer(corners):
        return data
    return csv_header(["x", "y"]) + csv_rows(np.vstack([corners, corners[-1:]]))
