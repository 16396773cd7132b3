"""Versioned, checksummed archives of tensors and primitives.

    magic (8) | SHA-256 of the rest (32) | header length (8, little-endian) | JSON header | block

This frame never changes. What the header's `content` means is told by its `kind` and `version`.
"""

import hashlib
import json
from collections.abc import Callable, Collection, Mapping
from pathlib import Path
from typing import Any

import attrs

from io_archive.atomic import replacing
from io_archive.errors import FormatError
from io_archive.tree import Encoder, decode

MAGIC = b"\x89CORRIX\n"
_DIGEST, _LENGTH = 32, 8

Migration = Callable[[dict[str, Any]], dict[str, Any]]


@attrs.frozen
class ArchiveFormat:
    """One kind of archive. `migrations[i]` turns content of version i + 1 into the next version."""

    kind: str
    migrations: tuple[Migration, ...] = ()

    @property
    def version(self) -> int:
        return len(self.migrations) + 1

    def save(self, path: Path, content: Mapping[str, Any]) -> None:
        """Replace `path` atomically."""
        encoder = Encoder()
        header = {"kind": self.kind, "version": self.version, "content": encoder.encode(content)}
        text = json.dumps(header, separators=(",", ":")).encode()
        parts: list[bytes | memoryview] = [len(text).to_bytes(_LENGTH, "little"), text]
        parts += encoder.chunks
        digest = hashlib.sha256()
        for part in parts:
            digest.update(part)
        with replacing(path) as file:
            file.writelines([MAGIC, digest.digest(), *parts])

    def load(self, path: Path) -> dict[str, Any]:
        """The content, migrated to the current version."""
        version, content = self._read(path, None)
        for migrate in self.migrations[version - 1 :]:
            content = migrate(content)
        return content

    def peek(self, path: Path, keys: Collection[str]) -> dict[str, Any]:
        """Some entries of the content as they were written, with no migration."""
        return self._read(path, keys)[1]

    def _read(self, path: Path, keys: Collection[str] | None) -> tuple[int, dict[str, Any]]:
        body = _verified(path)
        end = _LENGTH + int.from_bytes(body[:_LENGTH], "little")
        try:
            header = json.loads(bytes(body[_LENGTH:end]))
            if not (refusal := self._refusal(header["kind"], header["version"])):
                pairs = [p for p in header["content"]["dict"] if keys is None or p[0] in keys]
                return header["version"], dict(decode(pairs, body[end:]))
        except (ValueError, TypeError, LookupError, ArithmeticError, RuntimeError) as error:
            raise FormatError(f"{path}: the archive is malformed ({error})") from None
        raise FormatError(f"{path}: {refusal}")

    def _refusal(self, kind: str, version: int) -> str | None:
        if kind != self.kind:
            return f"this is an archive of kind {kind!r}, not {self.kind!r}"
        if not isinstance(version, int) or version < 1:
            raise ValueError(f"there is no version {version!r}")
        if version > self.version:
            return (
                f"the archive has format version {version}, which is newer than this release "
                f"reads (up to {self.version}). Upgrade to open it."
            )
        return None


def _verified(path: Path) -> memoryview:
    """What follows the checksum."""
    with path.open("rb") as file:
        if not MAGIC.startswith(file.read(len(MAGIC))):
            raise FormatError(f"{path}: this is not a Corrix archive")
        digest, body = file.read(_DIGEST), file.read()
    if hashlib.sha256(body).digest() != digest:
        raise FormatError(
            f"{path}: the archive is truncated or damaged: its checksum does not match. "
            "Restore it from a copy, or run the problem again."
        )
    return memoryview(body)
