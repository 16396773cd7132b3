import errno
import hashlib
import json
import math
import os

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from io_archive.archive import MAGIC, ArchiveFormat
from io_archive.errors import FormatError
from io_archive.tensors import DTYPES

FORMAT = ArchiveFormat("test")


@pytest.fixture(scope="module")
def path(tmp_path_factory):
    return tmp_path_factory.mktemp("archives") / "state.archive"


leaves = st.none() | st.booleans() | st.integers() | st.floats() | st.text() | st.binary()
trees = st.recursive(
    leaves,
    lambda inner: (
        st.lists(inner)
        | st.tuples(inner, inner)
        | st.dictionaries(st.integers() | st.text(), inner)
    ),
    max_leaves=12,
)


@given(tree=trees)
def test_primitives_keep_their_values_and_types(path, tree):
    content = {"tree": tree, "extremes": [math.inf, -math.inf, math.nan, -0.0, 2**80]}
    FORMAT.save(path, content)
    assert repr(FORMAT.load(path)) == repr(content)


@pytest.mark.parametrize("dtype", DTYPES.values(), ids=list(DTYPES))
@pytest.mark.parametrize("shape", [(), (0, 3), (5,), (2, 3, 4)])
def test_tensors_come_back_exactly_on_the_cpu(path, device, dtype, shape):
    tensor = (100 * torch.rand(shape, device=device)).to(dtype)
    FORMAT.save(path, {"tensor": tensor})
    torch.testing.assert_close(FORMAT.load(path)["tensor"], tensor.cpu(), rtol=0, atol=0)


@given(order=st.permutations(range(3)))
def test_the_memory_layout_is_kept(path, device, order):
    tensor = torch.rand(2, 3, 4, device=device).permute(order)
    FORMAT.save(path, {"tensor": tensor})
    loaded = FORMAT.load(path)["tensor"]
    assert loaded.stride() == tensor.stride()
    assert torch.equal(loaded, tensor.cpu())


def test_views_are_stored_as_what_they_show(path):
    base = torch.randn(4, 4, dtype=torch.complex64, requires_grad=True)
    views = [base[::2, 1], base.conj(), base[0].expand(3, 4), base.conj().imag]
    FORMAT.save(path, {"views": views})
    assert all(map(torch.equal, FORMAT.load(path)["views"], views))


def test_objects_are_refused_and_the_old_archive_stays(path):
    FORMAT.save(path, {"step": 1})
    with pytest.raises(TypeError, match="not builtin_function"):
        FORMAT.save(path, {"step": print})
    assert FORMAT.load(path) == {"step": 1}


def test_a_full_disk_leaves_the_old_archive_and_no_litter(path, monkeypatch):
    def full(_):
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    FORMAT.save(path, {"step": 1})
    monkeypatch.setattr(os, "fsync", full)
    with pytest.raises(OSError, match="No space.*state.archive"):
        FORMAT.save(path, {"step": 2})
    assert FORMAT.load(path) == {"step": 1}
    assert list(path.parent.iterdir()) == [path]


def test_every_truncation_and_a_flipped_bit_in_every_byte_are_refused(path):
    FORMAT.save(path, {"weights": torch.ones(3)})
    whole = path.read_bytes()
    for index, byte in enumerate(whole):
        path.write_bytes(whole[:index])
        with pytest.raises(FormatError, match="state.archive.*truncated"):
            FORMAT.load(path)
        path.write_bytes(whole[:index] + bytes([byte ^ 1 << index % 8]) + whole[index + 1 :])
        with pytest.raises(FormatError, match="damaged|not a Corrix archive"):
            FORMAT.load(path)


def test_foreign_files_and_other_kinds_are_refused(path):
    torch.save({"step": 1}, path)
    with pytest.raises(FormatError, match="not a Corrix archive"):
        FORMAT.load(path)
    ArchiveFormat("other").save(path, {})
    with pytest.raises(FormatError, match="kind 'other'"):
        FORMAT.load(path)


def test_migrations_run_in_order_from_the_stored_version_and_never_backwards(path):
    steps = (lambda old: {"n": old["n"] + 1}, lambda old: {"n": old["n"] * 10})
    newest = ArchiveFormat("test", steps)
    for known, expected in enumerate([30, 20, 2]):
        ArchiveFormat("test", steps[:known]).save(path, {"n": 2})
        assert newest.load(path) == {"n": expected}
    with pytest.raises(FormatError, match="version 3, which is newer"):
        FORMAT.load(path)


def write_by_the_documented_layout(path, value, block=b""):
    header = json.dumps({"kind": "test", "version": 1, "content": {"dict": [["value", value]]}})
    body = len(header).to_bytes(8, "little") + header.encode() + block
    path.write_bytes(MAGIC + hashlib.sha256(body).digest() + body)


def test_the_documented_layout_is_read(path):
    tensor = {"tensor": [0, 6], "dtype": "uint8", "shape": [3, 2], "order": [1, 0]}
    write_by_the_documented_layout(path, tensor, bytes(range(6)))
    assert FORMAT.load(path)["value"].tolist() == [[0, 2, 4], [1, 3, 5]]


@pytest.mark.parametrize(
    "value",
    [
        {"class": "Network"},
        {"tensor": [0, 0], "dtype": "object", "shape": [0], "order": [0]},
        {"tensor": [0, 8], "dtype": "float64", "shape": [10**12], "order": [0]},
    ],
)
def test_a_right_checksum_does_not_excuse_wrong_content(path, value):
    write_by_the_documented_layout(path, value, bytes(8))
    with pytest.raises(FormatError, match="malformed"):
        FORMAT.load(path)
