import struct

import numpy as np
import pytest

from io_archive.errors import FormatError
from io_archive.stl import read_stl

TRIANGLES = np.arange(18).reshape(2, 3, 3) / 4 - 1
BINARY = b"solid, but binary".ljust(80) + struct.pack("<I", 2)
BINARY += b"".join(struct.pack("<12fH", 0, 0, 0, *corners.flat, 0) for corners in TRIANGLES)
FACET = (
    "facet normal 0 0 0\n outer loop\n" + 3 * "  vertex {:e} {:e} {:e}\n" + " endloop\nendfacet\n"
)
TEXT = ("solid vertex test\n" + 2 * FACET + "endsolid\n").format(*TRIANGLES.flat).encode()


@pytest.mark.parametrize(
    "data",
    [BINARY, BINARY + b"\n", TEXT, TEXT.upper().replace(b"\n", b"\r\n"), TEXT.replace(b".", b",")],
    ids=["binary", "padded", "text", "capitals", "decimal commas"],
)
def test_every_form_gives_the_triangles(data):
    assert np.array_equal(read_stl(data), TRIANGLES)


@pytest.mark.parametrize("count", [b"\0" * 4, b"\xff" * 4])
def test_facets_that_were_not_counted_are_read_to_the_end(count):
    assert np.array_equal(read_stl(BINARY[:80] + count + BINARY[84:]), TRIANGLES)


@pytest.mark.parametrize("data", [b"", BINARY[:-1], TEXT[: TEXT.rindex(b"facet normal")]])
def test_a_file_cut_short_is_refused(data):
    with pytest.raises(FormatError, match="cut short"):
        read_stl(data)


@pytest.mark.parametrize("word", [b"nan", b"one"])
def test_corners_must_be_numbers(word):
    with pytest.raises(FormatError, match="number"):
        read_stl(TEXT.replace(b"-1.000000e+00", word))
