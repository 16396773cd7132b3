"""Compiled libraries on disk. Loading a damaged one could crash, so each name holds a checksum."""

import hashlib
import os
import tempfile
from contextlib import suppress
from pathlib import Path

import platformdirs

MOST_BYTES = 512 * 2**20
"""Room for about 150 libraries. Those unused for longest go first."""

_DIGITS = 32
_OURS = "[0-9a-f]" * _DIGITS + "*"
"""Entries, and what a kill has left of one. The folder may hold other files."""


def cache_folder() -> Path:
    return Path(os.environ.get("CORRIX_CACHE") or platformdirs.user_cache_dir("corrix"))


def require_writable() -> None:
    """Raise `OSError` before the work of building what could not be kept."""
    cache_folder().mkdir(parents=True, exist_ok=True)
    tempfile.TemporaryFile(dir=cache_folder()).close()


def find(key: str) -> Path | None:
    """The library for `key`, a hash in hexadecimal, if the cache holds a whole one."""
    with suppress(OSError):
        for path in cache_folder().glob(f"{key[:_DIGITS]}-*.so"):
            if path == _path(key, path.read_bytes()):
                with suppress(OSError):  # a cache that is read-only still serves
                    os.utime(path)
                return path
            path.unlink()
    return None


def keep(key: str, library: bytes) -> Path:
    path = _path(key, library)
    partial = path.with_suffix(f".{os.getpid()}.partial")
    try:
        with partial.open("wb") as file:
            file.write(library)
            file.flush()
            os.fsync(file.fileno())
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)
    with suppress(OSError):  # another process is at the same work
        _prune(path)
    return path


def _path(key: str, library: bytes) -> Path:
    checksum = hashlib.sha256(library).hexdigest()
    return cache_folder() / f"{key[:_DIGITS]}-{checksum[:_DIGITS]}.so"


def _prune(newest: Path) -> None:
    paths = [path for end in (".so", ".partial") for path in newest.parent.glob(_OURS + end)]
    total = 0
    for path in sorted(paths, key=lambda path: path.stat().st_mtime, reverse=True):
        total += path.stat().st_size
        if total > MOST_BYTES and path != newest:
            path.unlink()
