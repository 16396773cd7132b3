"""Nested tensors and primitives as a JSON value plus one block of bytes, and back.

Decoding builds only the types listed here, so no file can make it run code. torch is slow to
import, and is loaded with the first tensor.
"""

import math
from collections.abc import Mapping
from typing import Any

import attrs


@attrs.define
class Encoder:
    """Turns values into JSON values, and collects the bytes that they point to in `chunks`."""

    chunks: list[memoryview] = attrs.field(factory=list)
    size: int = 0

    def encode(self, value: Any) -> Any:
        match value:
            case None | bool() | int() | str():
                return value
            case float():
                return value if math.isfinite(value) else {"float": str(value)}
            case list():
                return [self.encode(item) for item in value]
            case tuple():
                return {"tuple": self.encode(list(value))}
            case Mapping():
                return {"dict": [self.encode(list(pair)) for pair in value.items()]}
            case bytes():
                return {"bytes": self._append(memoryview(value))}
        from io_archive.tensors import stored

        chunk, description = stored(value)
        return {"tensor": self._append(chunk), **description}

    def _append(self, chunk: memoryview) -> list[int]:
        self.chunks.append(chunk)
        self.size += len(chunk)
        return [self.size - len(chunk), self.size]


def decode(node: Any, block: memoryview) -> Any:
    """Undo `Encoder.encode`, with `block` its chunks end to end. Tensors are on the CPU."""
    match node:
        case None | bool() | int() | float() | str():
            return node
        case list():
            return [decode(item, block) for item in node]
        case {"float": str(text)}:
            return float(text)
        case {"tuple": list(items)}:
            return tuple(decode(items, block))
        case {"dict": list(pairs)}:
            return dict(decode(pairs, block))
        case {"bytes": [int(start), int(stop)]}:
            return bytes(block[start:stop])
        case {"tensor": [int(start), int(stop)], "dtype": dtype, "shape": shape, "order": order}:
            from io_archive.tensors import restored

            return restored(block[start:stop], dtype, shape, order)
    raise ValueError("a value is of no known type")
