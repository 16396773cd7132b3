"""A failed compilation leaves the function as it is, and the cache holds only whole libraries."""

import os
import signal
import subprocess
import sys
import types
import warnings

import pytest
import torch

from pde_core import compiling
from pde_core.runtime import library_cache

pytestmark = pytest.mark.skipif(not compiling.available(), reason="nothing is compiled here")
X = torch.ones(3)


def doubled(x):
    return [2 * x]


def tripled(x):
    return [3 * x]


@pytest.fixture(autouse=True)
def tools(tmp_path, monkeypatch):
    """A compiler that writes a few bytes after raising its `faults`, and a loader for those."""
    from pde_core.runtime import inductor

    tools = types.SimpleNamespace(faults=[], builds=0, cache=tmp_path / "cache")

    def build(function, inputs, tiny, scratch):
        tools.builds += 1
        if tools.faults:
            raise RuntimeError("C++ compile error") from tools.faults.pop()
        (scratch / "library.so").write_bytes(b"a library")
        return scratch / "library.so"

    monkeypatch.setenv("CORRIX_CACHE", str(tools.cache))
    monkeypatch.setattr(compiling, "_failed", set())
    monkeypatch.setattr(inductor, "build", build)
    monkeypatch.setattr(inductor, "load", lambda library, *_: library.read_bytes())
    with warnings.catch_warnings():
        warnings.simplefilter("error", compiling.NotCompiled)
        yield tools


def test_a_failed_build_is_named_once_and_not_tried_again(tools):
    assert compiling.compiled(tripled, X) == b"a library"
    complaint = b"In file a.cpp:\ng++: error: unrecognized option '-std=c++20'\n"
    tools.faults.append(subprocess.CalledProcessError(1, "g++", complaint))
    with pytest.warns(compiling.NotCompiled, match="uncompiled.*unrecognized option"):
        assert compiling.compiled(doubled, X) is doubled
    assert compiling.compiled(doubled, X.double()) is doubled
    assert compiling.compiled(tripled, X) == b"a library"
    assert tools.builds == 2


def test_a_compiler_that_ctrl_c_kills_has_not_failed(tools):
    tools.faults.append(subprocess.CalledProcessError(-signal.SIGINT, "g++"))
    assert compiling.compiled(doubled, X) == b"a library"


def test_a_cache_that_cannot_be_made_is_found_before_building(tools):
    tools.cache.touch()
    assert not compiling.is_built(doubled, X)
    with pytest.warns(compiling.NotCompiled, match="cache"):
        assert compiling.compiled(doubled, X) is doubled
    assert tools.builds == 0


def test_a_library_that_does_not_load_is_done_without(monkeypatch):
    monkeypatch.setattr("pde_core.runtime.inductor.load", lambda *_: open("no such library"))  # noqa: PTH123, SIM115
    with pytest.warns(compiling.NotCompiled, match="no such library"):
        assert compiling.compiled(doubled, X) is doubled


@pytest.mark.parametrize("damaged", [b"", b"a lib", b"a librarz"])
def test_a_damaged_entry_is_built_again(tools, damaged):
    compiling.compiled(doubled, X)
    assert compiling.is_built(doubled, X)
    (entry,) = tools.cache.iterdir()
    entry.write_bytes(damaged)
    assert not compiling.is_built(doubled, X)
    assert compiling.compiled(doubled, X) == entry.read_bytes() == b"a library"


def test_an_entry_is_on_the_disk_before_it_has_its_name(tools, monkeypatch):
    seen = []
    monkeypatch.setattr(
        os, "fsync", lambda file: seen.append((os.fstat(file).st_size, [*tools.cache.glob("*.so")]))
    )
    compiling.compiled(doubled, X)
    assert seen == [(len(b"a library"), [])]


def test_a_full_cache_drops_its_least_used_entries_and_no_other_file(tools, monkeypatch):
    monkeypatch.setattr(library_cache, "MOST_BYTES", 30)
    library_cache.require_writable()
    (foreign := tools.cache / "libmine.so").write_bytes(bytes(100))
    for age, key in enumerate("abc"):
        os.utime(library_cache.keep(key * 64, bytes(10)), (age, age))
    assert library_cache.find("a" * 64)
    library_cache.keep("d" * 64, bytes(10))
    assert [key for key in "abcd" if library_cache.find(key * 64)] == ["a", "c", "d"]
    assert foreign.exists()


def test_an_untested_torch_meets_no_private_interface(monkeypatch):
    monkeypatch.setattr(torch, "__version__", "2.99.0")
    monkeypatch.delattr("pde_core.runtime.inductor")
    monkeypatch.setitem(sys.modules, "pde_core.runtime.inductor", None)
    assert compiling.compiled(doubled, X) is doubled and not compiling.is_built(doubled, X)
    assert "2.13" in compiling.obstacle()
