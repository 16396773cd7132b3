"""Triangles from STL files, binary or text."""

import re

import numpy as np

from io_archive.errors import FormatError

_HEADER = 84
_FACET = np.dtype([("normal", "<f4", 3), ("corners", "<f4", (3, 3)), ("attribute", "<u2")])
_UNCOUNTED = (0, 2**32 - 1)
"""What a program leaves for the count if it writes facets as they come. Neither can be text."""
_VERTEX = re.compile(rb"^[ \t]*vertex\s+(\S+)\s+(\S+)\s+(\S+)", re.IGNORECASE | re.MULTILINE)


def read_stl(data: bytes) -> np.ndarray:
    """Corners `(triangles, 3, 3)` in float64. Stored normals are often wrong, and are ignored."""
    count = int.from_bytes(data[_HEADER - 4 : _HEADER], "little")
    if count in _UNCOUNTED:
        count = max(len(data) - _HEADER, 0) // _FACET.itemsize
    # Many binary files start with "solid" too, so the length decides. Text here would be read as
    # a count of over 150 million facets.
    if count and len(data) >= _HEADER + count * _FACET.itemsize:
        corners = np.frombuffer(data, _FACET, count, _HEADER)["corners"].astype(np.float64)
    else:
        corners = _text_corners(data)
    if not np.isfinite(corners).all():
        raise FormatError("a corner of a triangle is not a finite number. Export the part again.")
    return corners


def stl_text(triangles: np.ndarray) -> bytes:
    """A file of `triangles` `(n, 3, 3)`. Only the text form keeps every digit."""
    facet = "facet normal 0 0 0\nouter loop\n" + "vertex %r %r %r\n" * 3 + "endloop\nendfacet\n"
    facets = (facet % tuple(corners) for corners in triangles.reshape(-1, 9).tolist())
    return f"solid\n{''.join(facets)}endsolid\n".encode()


def _text_corners(data: bytes) -> np.ndarray:
    vertices = _VERTEX.findall(data.replace(b"\r", b"\n").replace(b",", b"."))
    if not vertices:
        raise FormatError("this is not an STL file with triangles, or it is cut short.")
    if len(vertices) % 3 or b"endsolid" not in data[-1000:].lower():
        raise FormatError("the STL file is cut short, or has a facet that is not a triangle.")
    try:
        return np.array(vertices).astype(np.float64).reshape(-1, 3, 3)
    except ValueError as error:
        raise FormatError(f"a vertex is not three numbers ({error}).") from None
